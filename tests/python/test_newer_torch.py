"""A torch that is newer than Sennit knows is tried, and a job survives if that fails."""

import sys

import pytest

from ranks import load_adapter, python
from sennit.torch import ADAPTER_MODULE

# Each argument is one rank's compiler. This torch passes for a later release.
JOB = """
import os, sys, torch, torch.distributed as dist, sennit, sennit.torch
torch.__version__ = "3.0.0a1+next"
folder, backend, *compilers = sys.argv[1:]
store = f"file://{folder}/store{os.getpid()}"
rank = int((child := os.fork()) == 0)
os.environ.update(CXX=compilers[rank], SENNIT_CACHE=f"{folder}/cache{rank}", SENNIT_REPLACE="1")
try:
    dist.init_process_group(backend, store, world_size=2, rank=rank)
    dist.all_reduce(x := torch.tensor([10**rank]), group=dist.new_group([0, 1]))
    dist.barrier()
    print(f"sum {x.item()} on Sennit: {sennit.torch.serves()}", flush=True)
except sennit.Error as error:
    print(error.cause, error, flush=True)
child and os.waitpid(child, 0)
os._exit(0)
"""


@pytest.fixture
def job(tmp_path):
    """Runs two ranks, each with a cache of its own, and a script in its compiler's place."""
    load_adapter()
    scripts = {
        "good": f'cp "{sys.modules[ADAPTER_MODULE].__file__}" "$OUTPUT"',
        "rubbish": 'echo rubbish >"$OUTPUT"',
        "failing": 'echo "error: no member named allreduce" >&2; exit 1',
    }
    for name, script in scripts.items():
        (path := tmp_path / name).write_text(f"#!/bin/sh\nfor OUTPUT; do :; done\n{script}\n")
        path.chmod(0o755)
    return lambda backend, *names: python(
        "-c", JOB, tmp_path, backend, *(tmp_path / name for name in names)
    )


def test_one_that_passes_is_used_with_one_notice(job):
    output = job("gloo", "good", "good")
    assert output.count("sum 11 on Sennit: True") == 2
    assert output.count("has passed a short test") == 1 and "warning" not in output


def test_a_failure_on_one_rank_leaves_all_on_gloo_with_one_warning(job):
    output = job("gloo", "failing", "missing")
    assert output.count("sum 11 on Sennit: False") == 2
    assert output.count("sennit: warning") == 1 and "did not compile" in output
    # The failure is kept. The lack of a compiler is not, and one is found now.
    output = job("sennit", "good", "rubbish")
    assert output.count("incompatible sennit: Sennit 0.1.0 does not work with torch 3.0.0a1") == 2
    assert "no member named allreduce" in output and "its self-test ended" in output


def test_one_whose_python_side_has_changed_can_still_be_imported():
    program = """
import torch, torch.distributed as dist, sennit.torch
torch.__version__ = "2.99.0"
del torch._C._distributed_c10d._DistributedBackendOptions
sennit.torch.register()
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
dist.barrier()
dist.new_group(backend="sennit")
"""
    env = {"TORCH_DEVICE_BACKEND_AUTOLOAD": "0", "SENNIT_REPLACE": "1"}
    output = python("-c", program, env=env, status=1)
    assert output.count("sennit: warning") == 1 and "Update Sennit, or use torch 2.11" in output
