"""CUDA arrays in sennit.Group, and the doctor's view of GPUs, on the test driver."""

import json
import sys

import pytest

from launchers import launch
from ranks import ROOT, python, run_programs


@pytest.fixture
def driver(tmp_path):
    """The variables that make a process use it."""
    folder = ROOT / "build/wheel/tests/cuda/doubles"
    if not (folder / "libcuda.so.1").exists():
        pytest.skip("needs the test driver: run scripts/test")
    return {"LD_LIBRARY_PATH": str(folder), "XDG_CACHE_HOME": str(tmp_path)}


@pytest.mark.parametrize("path", ["staged", "device"])
def test_calls_on_dlpack_capsules(driver, path):
    command = [*launch("Slurm's variables", 2), sys.executable, ROOT / "tests/python/gpu_arrays.py"]
    (output,) = run_programs(
        command, env=driver | {"TEST_GPU": "gpus=2", "SENNIT_CUDA_PATHS": path}
    )
    assert output.count("right") == 2


def test_the_doctor_names_the_pair_whose_link_loses_data(driver):
    program = "import sys; sys.modules['torch'] = None; import sennit.__main__"
    variables = driver | {"TEST_GPU": "gpus=3 lose=2>1 above=32768"}
    report = json.loads(python("-c", program, "doctor", "--json", env=variables, status=1))
    links = {f["level"]: f["text"] for f in report["findings"] if f["topic"] == "peer links"}
    assert links["ok"].startswith("0-1, 0-2: ")
    assert links["fault"].startswith("1-2: ")
    assert "IOMMU" in links["fault"]
