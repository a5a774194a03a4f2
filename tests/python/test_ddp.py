"""DistributedDataParallel and its options give the weights that one process gets."""

import random
import runpy
import time

import pytest
import sklearn.datasets  # noqa: F401  (slow to import: once here, not in every rank)
import torch
import torch._dynamo
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

from ranks import PATIENCE, ROOT, event, run
from training import STEPS, WIDTH, assert_same_weights, batch, loss, model, sgd, train, weights

pytestmark = pytest.mark.parametrize("size", [2, 3])


def ddp(module, **options):
    """With a bucket for about every layer, so that several calls are in flight."""
    return DistributedDataParallel(module, bucket_cap_mb=0.0005, **options)


@pytest.mark.parametrize("options", [{}, {"gradient_as_bucket_view": True}, {"static_graph": True}])
def test_plain(size, options):
    def body(rank):
        network = train(ddp(model(), **options), [rank])
        assert_same_weights(network, train(model(), range(size)))
        return weights(network).tolist()

    first, *others = run(size, body)
    assert all(other == first for other in others)


def test_the_digits_example(size):
    example = runpy.run_path(str(ROOT / "examples/ddp_digits.py"))

    def body(rank):
        together, alone = (example["train"](group, 3) for group in (dist.group.WORLD, None))
        assert_same_weights(together.model, alone.model, 1e-4)
        assert together.accuracy > 0.7

    run(size, body)


def test_sparse_gradients(size):
    class Lookup(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = model(1)
            self.table = nn.Embedding(50, WIDTH, sparse=True)

        def forward(self, x):
            return self.layers(self.table((x.abs() * 10).long() % 50))

    def trained(network, ranks):
        return train(network, ranks, torch.optim.SGD(network.parameters(), lr=5))

    def body(rank):
        network = trained(ddp(Lookup()), [rank])
        assert network.module.table.weight.grad.is_sparse
        assert_same_weights(network, trained(Lookup(), range(size)))

    run(size, body)


def test_parameters_unused_on_some_ranks(size):
    class Experts(nn.Module):
        def __init__(self, ranks):
            super().__init__()
            self.experts, self.ranks = model(4), ranks

        def forward(self, x):
            shares = zip(self.ranks, x.chunk(len(self.ranks)), strict=True)
            return torch.cat([self.experts[rank](share) for rank, share in shares])

    def body(rank):
        network = train(ddp(Experts([rank]), find_unused_parameters=True), [rank])
        assert_same_weights(network, train(Experts(range(size)), range(size)))

    run(size, body)


def test_join_with_uneven_inputs(size):
    def body(rank):
        network = ddp(model())
        with network.join(divide_by_initial_world_size=False):
            train(network, [rank], steps=2 + rank)

        reference = model()
        optimizer = sgd(reference.parameters())
        for step in range(size + 1):
            optimizer.zero_grad()
            loss(reference(batch(step, [r for r in range(size) if step < 2 + r]))).backward()
            optimizer.step()
        assert_same_weights(network, reference)

    run(size, body)


def test_fp16_hook(size):
    def body(rank):
        network = ddp(model())
        network.register_comm_hook(None, default_hooks.fp16_compress_hook)
        assert_same_weights(train(network, [rank]), train(model(), range(size)), 1e-3)

    run(size, body)


def test_power_sgd_hook_whose_callbacks_issue_collectives(size):
    def trained(ranks, group):
        network = ddp(model(), process_group=group)
        state = powerSGD_hook.PowerSGDState(group, start_powerSGD_iter=2, min_compression_rate=1)
        network.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
        # Each rank's callbacks then fall at other points of its backward pass.
        delays = random.Random(dist.get_rank())
        for parameter in network.parameters():
            parameter.register_hook(lambda _: time.sleep(delays.random() / 1000))
        return train(network, ranks, steps=2 * STEPS)

    def body(rank):
        alone, _ = dist.new_subgroups(1)
        # PowerSGD is linear in the gradients, so one rank with the whole batch is the reference.
        assert_same_weights(trained([rank], dist.group.WORLD), trained(range(size), alone), 1e-4)

    run(size, body)


class Checkpointed(nn.Module):
    """Runs one layer's backward pass within the model's, or none if `index` is None."""

    def __init__(self, index):
        super().__init__()
        self.layers, self.index = model(), index

    def forward(self, x):
        x = x.requires_grad_()
        for index, layer in enumerate(self.layers):
            x = checkpoint(layer, x, use_reentrant=True) if index == self.index else layer(x)
        return x


@pytest.mark.parametrize(
    ("backend", "checkpointed"), [("sennit", None), ("sennit", 0), ("sennit", 2), ("gloo", None)]
)
def test_statistics_count_a_wait_for_a_late_rank_as_communication(size, backend, checkpointed):
    steps, delay = 3, 0.5
    computed = [event() for _ in range(steps)]

    def body(rank):
        # Sennit's waits in this model must leave no mark on the next model's figures.
        train(ddp(model()), [rank])
        network = ddp(Checkpointed(checkpointed), process_group=dist.new_group(backend=backend))
        last_gradients = []

        def note_last_gradient(_):
            time.sleep(0.01)
            last_gradients.append(time.time_ns())
            if rank == 0:
                computed[len(last_gradients) - 1].set()

        network.module.layers[0][0].weight.register_hook(note_last_gradient)
        late_starts, statistics = [], []
        for step in range(steps):
            output = network(batch(step, [rank]))
            statistics.append(network._get_ddp_logging_data())
            if rank == 1:
                assert computed[step].wait(PATIENCE)
                time.sleep(delay)
            late_starts.append(time.time_ns())
            loss(output).backward()
        network(batch(steps, [rank]))  # a forward pass publishes the figures of the step before
        statistics.append(network._get_ddp_logging_data())
        return last_gradients, late_starts, statistics[1:]

    (last_gradients, _, statistics), (_, late_starts, _), *_ = run(size, body)
    for last_gradient, late_start, data in zip(
        last_gradients, late_starts, statistics, strict=True
    ):
        forward_start = data["forward_compute_time_start"]
        compute_start, comm_start = (data[f"backward_{x}_time_start"] for x in ("compute", "comm"))
        compute_end, comm_end = (data[f"backward_{x}_time_end"] for x in ("compute", "comm"))
        assert compute_start < last_gradient < compute_end < late_start < comm_end
        assert data["forward_compute_time"] == compute_start - forward_start
        assert data["backward_compute_time"] == compute_end - compute_start
        assert data["backward_comm_time"] == comm_end - comm_start
        assert data["backward_compute_comm_overlap_time"] == compute_end - comm_start


def test_zero_redundancy_optimizer(size):
    def body(rank):
        network = ddp(model())
        optimizer = ZeroRedundancyOptimizer(
            network.parameters(), torch.optim.SGD, lr=0.5, momentum=0.5
        )
        assert_same_weights(train(network, [rank], optimizer), train(model(), range(size)))
        optimizer.consolidate_state_dict(to=0)
        if rank == 0:
            assert len(optimizer.state_dict()["state"]) == len(list(network.parameters()))

    run(size, body)
