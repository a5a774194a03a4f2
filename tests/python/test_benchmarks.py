"""The arithmetic behind the published figures, and that the benchmarks through torch run."""

import runpy
import subprocess

import pytest

from ranks import ROOT

results = runpy.run_path(str(ROOT / "benchmarks/results.py"))
OUTPUTS = {
    "one": "a 8 1.0 9.0\na 8 2.0 4.0\na 8 3.0 0.1\nnoise 1\na 2048 10.0 0.9 1.1\n",
    "other": "a 8 5.0 8.0\na 2048 20.0 0.25 0.75\n",
}


def test_a_cell_is_the_median_round_against_its_best_rival():
    lines = results["report"](results["best_rivals"](OUTPUTS)).splitlines()
    assert lines[0] == "| | 8 B | 2 KiB |"
    assert lines[2] == "| a | 2.00 (4.00) | 20 (0.25) |"
    assert lines[4] == "a 2 KiB: 0.25 of other's speed, and 0.75 of bare code's"
    assert lines[5] == "Mean 1.00. 1 of 2 cells lose. The worst is a 2 KiB, at 0.25."


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("gloo --rounds 1 --only broadcast --plot speed.png", "of 6 cells lose"),
        ("jax --rounds 1", "of 4 cells lose"),
        ("habits", "with a receive pending"),
        ("latency", "99th percentile"),
        ("ddp", "steps/s"),
        ("recovery --ranks 3 --rounds 1", "Sennit | shrink_group"),
    ],
)
def test_a_benchmark_runs(words, expected, tmp_path):
    command = [ROOT / "scripts/benchmark", *words.split()]
    assert expected in subprocess.check_output(command, text=True, cwd=tmp_path)
    assert ("--plot" in words) == (tmp_path / "speed.png").exists()
