"""Hugging Face's Trainer, Lightning, DeepSpeed and Ray Train run on Sennit."""

import sys
from importlib.util import find_spec

import pytest

from launchers import launch
from ranks import ROOT, load_adapter

pytestmark = pytest.mark.slow

QUIET = {"OMP_NUM_THREADS": 1, "HF_HUB_OFFLINE": 1, "RAY_USAGE_STATS_ENABLED": 0}


@pytest.mark.parametrize(
    ("job", "package", "variables"),
    [
        ("trainer", "accelerate", {"SENNIT_REPLACE": 1}),
        ("lightning", "lightning", {}),
        ("deepspeed", "deepspeed", {"DS_ACCELERATOR": "cpu"}),
        ("ray_train", "ray", {}),
    ],
)
def test_two_ranks_train_with(job, package, variables, sandbox, tmp_path):
    if not find_spec(package):
        pytest.skip("needs the frameworks: pip install '.[frameworks]'")
    load_adapter()
    host, _ = sandbox.two_hosts()  # Ray needs an address other than loopback's
    starts_its_own = job in ("lightning", "ray_train")
    command = [sys.executable, ROOT / "tests/python/framework_jobs.py", job]
    command = command if starts_its_own else [*launch("torchrun", 2), *command]
    output = host.run("env", f"--chdir={tmp_path}", *command, **QUIET, **variables)
    assert output.count("served True of 2, fitted [2.0, -3.0, 0.5]") == 2
