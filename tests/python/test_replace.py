"""With SENNIT_REPLACE, Sennit serves programs that ask for others; without it, it does not."""

from datetime import timedelta

import pytest
import torch
import torch._dynamo
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.nn.parallel import DistributedDataParallel

import sennit
from ranks import check_all_reduce, python, run
from training import assert_same_weights, model, train

ON = {"SENNIT_REPLACE": "1"}


def served_by(group=None):
    return (group or dist.group.WORLD)._get_backend(torch.device("cpu")).name()


@pytest.mark.parametrize("asked", ["gloo", "nccl", "cpu:gloo,cuda:nccl", None])
def test_every_group_of_a_program_is_replaced(asked):
    def body(rank):
        assert dist.get_backend() == (asked or "undefined")
        mesh = init_device_mesh("cpu", (2, 1))
        tuned = dist.new_group(backend="nccl", pg_options=object())
        for group in (
            None,
            dist.new_group(),
            dist.new_group(backend="gloo"),
            tuned,
            mesh.get_group(0),
        ):
            assert served_by(group) == "sennit"
            check_all_reduce(group)
        assert dist.get_backend(tuned) == "nccl"
        dist.monitored_barrier(timeout=timedelta(minutes=1))
        assert_same_weights(train(DistributedDataParallel(model()), [rank]), train(model(), [0, 1]))
        dist.destroy_process_group()

    run(2, body, backend=asked, env=ON)


@pytest.mark.parametrize(
    ("value", "backend"), [(" 'Yes' ", "sennit"), ("ON", "sennit"), ("", "gloo"), ("off", "gloo")]
)
def test_spellings(value, backend):
    assert run(1, lambda rank: served_by(), backend="gloo", env={"SENNIT_REPLACE": value}) == [
        backend
    ]


def test_a_bad_value_is_named():
    def body(rank):
        with pytest.raises(sennit.Error, match="SENNIT_REPLACE is 'maybe'"):
            dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)

    run(1, body, backend=False, env={"SENNIT_REPLACE": "maybe"})


@pytest.mark.parametrize("asked", ["gloo", "cpu:gloo"])
def test_one_group_beside_a_gloo_world(asked):
    def body(rank):
        ours = dist.new_group(backend="sennit")
        assert (served_by(), dist.group.WORLD.name(), served_by(ours)) == ("gloo", "gloo", "sennit")
        for group in (None, ours, None):
            check_all_reduce(group)
            dist.monitored_barrier(group) if asked == "gloo" else dist.barrier(group)

    run(2, body, backend=asked)


def test_replacing_under_torch_distributed_debug_detail(tmp_path):
    def body(rank):
        dist.set_debug_level_from_env()
        dist.init_process_group("gloo", f"file://{tmp_path}/store", world_size=2, rank=rank)
        assert served_by() == "sennit"
        assert_same_weights(train(DistributedDataParallel(model()), [rank]), train(model(), [0, 1]))
        dist.monitored_barrier()
        dist.destroy_process_group()

    run(2, body, backend=False, env=ON | {"TORCH_DISTRIBUTED_DEBUG": "DETAIL"})


def test_sennit_named_for_each_device():
    def body(rank):
        assert_same_weights(train(DistributedDataParallel(model()), [rank]), train(model(), [0, 1]))
        assert dist.group.WORLD.name() == "custom"

    run(2, body, backend="cpu:sennit,cuda:sennit")


def test_an_unchanged_script_under_torchrun(tmp_path):
    script = tmp_path / "train.py"
    script.write_text(
        "import torch, torch.distributed as dist\n"
        "dist.init_process_group('gloo')\n"
        "x = torch.tensor([1, 10], dtype=torch.int16) + dist.get_rank()  # Gloo has no int16\n"
        "dist.all_reduce(x)\n"
        "print(f'sum {x.tolist()}\\n', end='')\n"
    )
    launch = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    assert python(*launch, "--nproc-per-node=2", script, env=ON).count("sum [3, 21]") == 2
