"""Survivors carry on without the ranks that have died."""

import socket
import threading
import time
from datetime import timedelta

import pytest
import torch
import torch._dynamo
import torch.distributed as dist
from torch.distributed.distributed_c10d import SHRINK_ABORT, SHRINK_DEFAULT, shrink_group
from torch.nn.parallel import DistributedDataParallel

from faults import after_all_have_joined, die, fails
from ranks import GROUP_TIMEOUT, check_all_reduce, event, run
from training import assert_same_weights, model, train

GRID = [[[0, 1], [2, 3]], [[0, 2], [1, 3]]]


def check_members(own, members, group=None):
    """The group consists of `members`, in that order, by the numbers that they started with."""
    seen = [None] * dist.get_world_size(group)
    dist.all_gather_object(seen, own, group)
    assert seen == members and members[dist.get_rank(group)] == own
    check_all_reduce(group)


def lose(victim):
    after_all_have_joined(victim)
    with fails("dead", [victim]):
        dist.barrier()


@pytest.mark.parametrize("flags", [SHRINK_DEFAULT, SHRINK_ABORT])
def test_survivors_shrink_the_world_and_train_on(flags):
    noticed = {0: event(), 2: event()}

    def body(rank):
        after_all_have_joined(victim=1)
        with fails("dead", [1]):
            dist.barrier()
        noticed[rank].set()
        noticed[2 - rank].wait()

        shrink_group([1], shrink_flags=flags)
        assert (dist.get_rank(), dist.get_world_size()) == (rank // 2, 2)
        network = train(DistributedDataParallel(model()), [rank])
        assert_same_weights(network, train(model(), [0, 2]))
        check_all_reduce(dist.new_group())
        dist.destroy_process_group()

    run(3, body, dying=[1])


def test_survivors_make_a_new_group():
    def body(rank):
        after_all_have_joined(victim=2)
        with fails("dead", [2]):
            dist.barrier()
        check_all_reduce(dist.new_group([0, 1], use_local_synchronization=True))

    run(3, body, dying=[2])


@pytest.mark.parametrize("backend", ["sennit", "gloo"])
@pytest.mark.parametrize("links", ["shm", "tcp"])
def test_rank_0_dies_with_the_store_and_then_each_of_its_successors(backend, links):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        url = f"tcp://127.0.0.1:{probe.getsockname()[1]}"

    def body(rank):
        dist.init_process_group(backend, url, GROUP_TIMEOUT, 4, rank)
        for first in (1, 2, 3):
            lose(0)
            shrink_group([0])
            members = list(range(first, 4))
            check_members(rank, members)
            check_members(rank, members, dist.new_group())
            last = dist.new_group([len(members) - 1])
            if rank == 3:
                check_members(rank, [3], last)
        dist.destroy_process_group()

    env = {"SENNIT_REPLACE": "1", "SENNIT_LINKS": links}
    run(4, body, backend=False, env=env, dying=[0, 1, 2])


def test_a_rank_dies_while_the_others_shrink():
    shrinking = {rank: event() for rank in (0, 2, 4)}

    def body(rank):
        lose(1)
        if rank == 3:
            for other in shrinking.values():
                other.wait()
            time.sleep(0.1)
            die()
        shrinking[rank].set()
        shrink_group([1])
        check_members(rank, [0, 2, 4])
        assert dist.get_process_group_ranks(dist.group.WORLD) == [0, 1, 2]

    run(5, body, dying=[1, 3])


def test_survivors_that_blame_different_ranks_agree():
    def body(rank):
        dist.barrier()
        if rank in (1, 2):
            return
        shrink_group([1] if rank == 0 else [2])
        check_members(rank, [0, 3, 4])

    run(5, body)


def test_a_rank_that_another_has_excluded_is_told_so():
    def body(rank):
        dist.barrier()
        if rank == 3:
            return
        if rank == 2:
            with fails("disagreement", [2], "has been left out"):
                shrink_group([3])
        else:
            shrink_group([2, 3])
            check_members(rank, [0, 1])

    run(4, body)


def test_a_survivor_that_stays_away_is_named_and_can_be_excluded_too():
    def body(rank):
        lose(3)
        if rank == 1:
            return
        dist.distributed_c10d._set_pg_timeout(timedelta(seconds=1))
        with fails("late", [1], "has not made the call"):
            shrink_group([3])
        dist.distributed_c10d._set_pg_timeout(GROUP_TIMEOUT)
        shrink_group([1, 3])
        check_members(rank, [0, 2])

    run(4, body, dying=[3])


def test_a_subgroup_shrinks_and_keeps_its_global_ranks():
    def body(rank):
        group = dist.new_group([1, 2, 3])
        lose(2)
        if rank != 0:
            group = shrink_group([1], group)
            assert dist.get_process_group_ranks(group) == [1, 3]
            check_members(rank, [1, 3], group)

    run(4, body, dying=[2])


def test_a_model_whose_backward_pass_failed_can_be_wrapped_again():
    def body(rank):
        network = model()
        parallel = DistributedDataParallel(network)
        after_all_have_joined(victim=0)
        with fails("dead", [0]):
            train(parallel, [rank])
        shrink_group([0])
        parallel = DistributedDataParallel(network)
        assert_same_weights(train(parallel, [rank]), train(model(), [1, 2]))

    run(3, body, dying=[0])


def test_a_message_from_before_is_never_received_after():
    def body(rank):
        if rank == 0:
            dist.send(torch.tensor([1]), 1)
        lose(2)
        shrink_group([2])
        x = torch.tensor([2 - 2 * rank])
        dist.send(x, 1) if rank == 0 else dist.recv(x, 0)
        assert x.item() == 2

    run(3, body, dying=[2])


def test_a_rank_that_was_left_out_says_so_after_its_excluder_has_died():
    told = event()

    def body(rank):
        lose(3)
        if rank == 0:
            threading.Thread(target=lambda: told.wait() and die()).start()
            shrink_group([1, 3])
        elif rank == 1:
            with fails("disagreement", [1]):
                shrink_group([3])
            told.set()
        else:
            told.wait()
            time.sleep(0.2)
            shrink_group([0, 3])
            check_members(rank, [2])

    run(4, body, dying=[0, 3])


def test_abort_ends_a_shrink_that_waits():
    def body(rank):
        lose(2)
        if rank == 0:
            threading.Timer(0.3, dist.group.WORLD.abort).start()
            with fails("closed", [], "aborted"):
                shrink_group([2], shrink_flags=SHRINK_ABORT)

    run(3, body, dying=[2])


@pytest.mark.parametrize("call", ["all_reduce", "recv"])
def test_a_rank_that_waits_in_another_group_for_a_survivor_is_released(call):
    def body(rank):
        row, column = (dist.new_subgroups_by_enumeration(lists)[0] for lists in GRID)
        after_all_have_joined(victim=3)
        with fails("dead", [3]):
            dist.all_reduce(x := torch.ones(1), group=column)
            dist.recv(x, 1, row) if call == "recv" and rank == 0 else dist.all_reduce(x, group=row)
        shrink_group([3])
        check_members(rank, [0, 1, 2])

    run(4, body, dying=[3])
