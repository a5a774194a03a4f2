"""The NumPy example and the doctor run under each launcher, and the manual's snippets run."""

import re
import sys
from pathlib import Path

import pytest

import sennit
from launchers import LAUNCHERS, launch
from ranks import ROOT, run_programs


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_the_numpy_example(launcher):
    (output,) = run_programs(
        [*launch(launcher, 3), sys.executable, ROOT / "examples/numpy_kmeans.py"]
    )
    assert "3 ranks clustered 90000 points" in output
    assert float(re.search(r"within ([\d.]+)", output)[1]) < 0.05


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_the_doctor(launcher):
    (output,) = run_programs([*launch(launcher, 2), sys.executable, "-m", "sennit", "doctor"])
    assert output.count("all 2 directions carried checked data") == 1


def test_the_c_example_builds_against_the_package(tmp_path):
    package = Path(sennit.__file__).parent
    flags = [f"-I{package}/include", f"-L{package}", f"-Wl,-rpath,{package}", "-lsennit"]
    strict = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
    run_programs(["cc", *strict, ROOT / "examples/c/heat.c", *flags, "-o", tmp_path / "heat"])
    (output,) = run_programs([*launch("Slurm's variables", 3), tmp_path / "heat"])
    assert output == "3 ranks find a mean of 50.00 degrees\n"


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_snippets_of(page, tmp_path):
    """A page's snippets, one after another, are a program for two ranks."""
    snippets = re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)
    assert snippets
    (program := tmp_path / "snippets.py").write_text("\n".join([*snippets, "print('the end')"]))
    (output,) = run_programs([*launch("torchrun", 2), sys.executable, program])
    assert output.count("the end") == 2
