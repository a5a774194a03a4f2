"""torch's other ways of training in parallel give the results that one process gets."""

import pytest
import torch
import torch._dynamo
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
import torch.distributed.checkpoint as checkpoint
import torch.distributed.nn.functional as differentiable
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import PipelineStage, Schedule1F1B, ScheduleGPipe
from torch.distributed.tensor import Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

from ranks import numbered, run, total
from training import assert_same_weights, batch, loss, model, train

sizes = pytest.mark.parametrize("size", [2, 3])


def sharded(network, mesh):
    for module in [*network, network]:
        fully_shard(module, mesh=mesh)
    return network


@sizes
def test_fsdp2(size):
    def body(rank):
        network = train(sharded(model(), init_device_mesh("cpu", (size,))), [rank])
        assert_same_weights(network, train(model(), range(size)))

    run(size, body)


@sizes
def test_tensor_parallel_layers(size):
    def body(rank):
        plan = {"0.0": ColwiseParallel(), "1.0": RowwiseParallel()}
        network = parallelize_module(model(2), init_device_mesh("cpu", (size,)), plan)
        assert_same_weights(train(network, [0]), train(model(2), [0]))

    run(size, body)


def test_dtensor_on_a_2x2_mesh():
    def body(rank):
        mesh = init_device_mesh("cpu", (2, 2))
        a, b = numbered(0, 5, 6), numbered(1, 6, 7)
        # Only the first rank's values count.
        left = distribute_tensor(a + rank, mesh, [Shard(0), Shard(1)])
        right = distribute_tensor(b + rank, mesh, [Replicate(), Shard(0)])
        product = left @ right
        assert product.placements == (Shard(0), Partial())
        for placements in ([Shard(0), Shard(1)], [Shard(1), Shard(0)], [Replicate(), Replicate()]):
            assert torch.equal(product.redistribute(mesh, placements).full_tensor(), a @ b)

    run(4, body)


def test_hybrid_sharding_on_a_2x2_mesh():
    def body(rank):
        mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("replicate", "shard"))
        assert_same_weights(train(sharded(model(), mesh), [rank]), train(model(), range(4)))

    run(4, body)


@sizes
@pytest.mark.parametrize("schedule", [ScheduleGPipe, Schedule1F1B])
def test_pipelining(size, schedule):
    def body(rank):
        x, layer, reference = batch(0, range(4)), model(size)[rank], model(size)
        stage = PipelineStage(layer, rank, size, torch.device("cpu"))
        pipeline = schedule(stage, n_microbatches=4, loss_fn=lambda output, _: loss(output))
        pipeline.step(*([x] if rank == 0 else []), target=x if rank == size - 1 else None)
        loss(reference(x)).backward()
        for ours, theirs in zip(layer.parameters(), reference[rank].parameters(), strict=True):
            torch.testing.assert_close(ours.grad, theirs.grad)

    run(size, body)


@sizes
def test_a_checkpoint_saved_in_the_background_while_training(size, tmp_path):
    def body(rank):
        mesh = init_device_mesh("cpu", (size,))
        network = train(sharded(model(), mesh), [rank])
        saving = checkpoint.async_save(
            network.state_dict(), checkpoint_id=tmp_path / "saved", process_group=dist.new_group()
        )
        train(network, [rank])
        saving.result()

        reference, restored = train(model(), range(size)), sharded(model(), mesh)
        checkpoint.load(restored.state_dict(), checkpoint_id=tmp_path / "saved")
        assert_same_weights(restored, reference)
        dcp_to_torch_save(tmp_path / "saved", tmp_path / f"{rank}.pt")
        torch.testing.assert_close(torch.load(tmp_path / f"{rank}.pt"), reference.state_dict())

    run(size, body)


@sizes
def test_object_collectives(size):
    objects = [{"rank": rank, "text": "x" * 1000 * rank} for rank in range(size)]

    def body(rank):
        gathered, on_root, one = [None] * size, [None] * size, [None]
        dist.all_gather_object(gathered, objects[rank])
        assert gathered == objects
        dist.gather_object(objects[rank], on_root if rank == 1 else None, dst=1)
        assert on_root == (objects if rank == 1 else [None] * size)
        dist.scatter_object_list(one, objects, src=0)
        assert one == [objects[rank]]
        dist.broadcast_object_list(one, src=1)
        assert one == [objects[1]]
        if rank == 0:
            dist.send_object_list(objects[:1], dst=1)
        elif rank == 1:
            assert dist.recv_object_list(one, src=0) == 0
            assert one == objects[:1]

    run(size, body)


@sizes
@pytest.mark.parametrize(
    "compiler", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)]
)
def test_functional_collectives_under_torch_compile(size, compiler):
    def program(x, group):
        summed = functional.all_reduce(x * 2, "sum", group)
        share = functional.reduce_scatter_tensor(x, "max", 0, group)
        swapped = functional.all_to_all_single(x, None, None, group)
        return summed + 1, functional.all_gather_tensor(share, 0, group) + 1, swapped + 1

    def body(rank):
        compiled = torch.compile(program, backend=compiler, fullgraph=True)
        summed, largest, swapped = compiled(numbered(rank, size, 4), dist.group.WORLD)
        assert torch.equal(summed, 2 * total(size, size, 4) + 1)
        assert torch.equal(largest, numbered(size - 1, size, 4) + 1)
        assert torch.equal(
            swapped, torch.stack([numbered(r, size, 4)[rank] + 1 for r in range(size)])
        )

    run(size, body)


@sizes
def test_gradients_flow_through_collectives(size):
    def body(rank):
        x = numbered(rank, 4).requires_grad_()
        gathered = differentiable.all_gather(x)
        sum((part * numbered(rank, 4)).sum() for part in gathered).backward()
        assert torch.equal(x.grad, total(size, 4))

    run(size, body)
