"""The NumPy example and the doctor run under each launcher, and the manual's snippets run."""

import re
import sys

import pytest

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


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_snippets_of(page, tmp_path):
    """A page's snippets, one after another, are a program for two ranks."""
    snippets = re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)
    assert snippets
    (program := tmp_path / "snippets.py").write_text("\n".join([*snippets, "print('the end')"]))
    (output,) = run_programs([*launch("torchrun", 2), sys.executable, program])
    assert output.count("the end") == 2
