"""A torch that is newer than Sennit knows is tried, and a job survives if that fails."""

import os
import sys

import pytest

from ranks import load_adapter, python
from sennit.torch import ADAPTER_MODULE

# Each argument is one rank's compiler. This torch passes for a later release.
START = """
import os, sys, torch, torch.distributed as dist, sennit, sennit.torch
torch.__version__ = "3.0.0a1+next"
folder, backend, *compilers = sys.argv[1:]
store = f"{folder}/store{os.getpid()}"
rank = int((child := os.fork()) == 0)
os.environ.update(CXX=compilers[rank], SENNIT_CACHE=f"{folder}/cache{rank}", SENNIT_REPLACE="1")
os.environ["TORCHELASTIC_RESTART_COUNT"] = str(rank)  # each node counts its own
"""
JOB = """
if "fake" in backend:
    import torch.testing._internal.distributed.fake_pg
try:
    dist.init_process_group(backend, f"file://{store}", world_size=2, rank=rank)
    group = dist.new_group([0, 1], backend="gloo")
    dist.all_reduce(x := torch.tensor([10**rank]), group=group)
    dist.barrier(group)
    print(f"sum {x.item()} on Sennit: {sennit.torch.serves(group)}", flush=True)
except sennit.Error as error:
    print(error.cause, error, flush=True)
"""
END = """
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
    # So that it is a newer torch to the self-test too.
    (tmp_path / "sitecustomize.py").write_text(
        "from sennit.torch import _releases; _releases.NEWEST = (2, 0)"
    )

    def run(backend, *names, program=JOB, **env):
        compilers = (tmp_path / name for name in names)
        env["PYTHONPATH"] = str(tmp_path)
        return python("-c", START + program + END, tmp_path, backend, *compilers, env=env)

    return run


def test_one_that_passes_is_used_while_every_rank_has_its_adapter(job, tmp_path):
    output = job("gloo", "good", "good")
    assert output.count("sum 11 on Sennit: True") == 2
    assert output.count("has passed a short test") == 1 and "warning" not in output
    # Rank 0 has made a group before, and rank 1 has not.
    constructing = """
if rank == 0:
    dist.ProcessGroupGloo(dist.HashStore(), 0, 1)
(group := dist.ProcessGroupGloo(dist.FileStore(store, 2), rank, 2)).barrier().wait()
print("served by", group.name(), flush=True)
"""
    assert job("gloo", "failing", "failing", program=constructing).count("served by sennit") == 2

    next(tmp_path.glob("cache1/*.so")).unlink()
    assert job("cpu:gloo,xpu:fake", "good", "failing").count("sum 11 on Sennit: False") == 2


def test_a_failure_on_one_rank_leaves_all_on_gloo_with_one_warning(job, tmp_path):
    output = job("gloo", "failing", "missing")
    assert output.count("sum 11 on Sennit: False") == 2
    assert output.count("sennit: warning") == 1 and "did not compile" in output
    # The failure is kept. The lack of a compiler is not, and one is found now.
    (tmp_path / "failing").write_bytes((tmp_path / "rubbish").read_bytes())
    output = job("sennit", "failing", "rubbish")
    assert output.count("incompatible sennit: torch 3.0.0a1+next is newer than Sennit") == 2
    assert "no member named allreduce" in output and "its self-test ended" in output

    os.utime(next(tmp_path.glob("cache0/*.failed")), (0, 0))
    output = job("gloo", "failing", "rubbish", SENNIT_SECRET="a secret")
    assert output.count("SENNIT_SECRET is set, so this job is not left on Gloo") == 2
    assert "on rank 0, its self-test ended" in output


CHANGES = {
    "a class has gone": "del torch._C._distributed_c10d._DistributedBackendOptions",
    "a parameter is renamed": """
helper = dist.distributed_c10d._new_process_group_helper
dist.distributed_c10d._new_process_group_helper = lambda *given, **named: helper(*given, **named)
""",
}


@pytest.mark.parametrize("change", CHANGES)
def test_one_whose_python_side_has_changed_can_still_be_imported(change):
    program = f"""
import torch, torch.distributed as dist, sennit.torch
torch.__version__ = "2.99.0"
{CHANGES[change]}
sennit.torch.register()
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
dist.barrier()
dist.new_group(backend="sennit")
"""
    env = {"TORCH_DEVICE_BACKEND_AUTOLOAD": "0", "SENNIT_REPLACE": "1"}
    output = python("-c", program, env=env, status=1)
    assert (
        output.count("sennit: warning") == 1
        and "update sennit, or use torch 2.11" in output.lower()
    )
