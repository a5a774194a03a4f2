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

from ranks import ROOT, run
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
