"""Groups whose members change, with CUDA tensors."""

import os
import signal

import torch
import torch.distributed as dist
from harness import PATHS, SkippedError, check, expect_all, expect_error


def gather_handles(me):
    if not hasattr(dist, "_reconfigure"):
        raise SkippedError(f"torch {torch.__version__} has no reconfigure interface")
    handles = [None] * me.size
    dist.all_gather_object(handles, dist._get_reconfigure_handle())
    return handles


def check_members(me, members):
    """`members` are the ranks that they started with."""
    rank, size = dist.get_rank(), dist.get_world_size()
    assert (rank, size) == (members.index(me.rank), len(members))
    for count in (4, 100_000):
        dist.all_reduce(x := me.full(count, 10**me.rank))
        expect_all(x, sum(10**member for member in members))
    shift = [
        dist.P2POp(dist.isend, me.full(4, me.rank), (rank + 1) % size),
        dist.P2POp(dist.irecv, inbox := me.full(4, -1), (rank - 1) % size),
    ]
    for work in dist.batch_isend_irecv(shift):
        work.wait()
    expect_all(inbox, members[rank - 1])


def change(me, uuid, handles, members):
    if me.rank in members:
        dist._reconfigure(uuid, [handles[member] for member in members]).wait()
        check_members(me, members)


def lose_rank_0(me):
    """The others are left with a failed call on the GPU."""
    if me.rank == 0:
        me.hear("ready 1")
        me.hear("ready 2")
        os.kill(os.getpid(), signal.SIGKILL)
    me.tell(f"ready {me.rank}")

    def call():
        dist.all_reduce(me.full(4, 1))
        torch.cuda.synchronize()
        dist.barrier()

    expect_error(["rank 0"], call)


@check(3, ways=PATHS)
def members_leave_and_return(me):
    handles = gather_handles(me)
    for uuid, members in enumerate([[0, 1, 2], [2, 0], [1, 2, 0]]):
        change(me, uuid, handles, members)


@check(3, backend="nccl", ways=PATHS, bound=True)
def members_leave_and_return_in_stream_order(me):
    members_leave_and_return(me)


@check(3, backend="nccl", ways=PATHS, dying=0)
def survivors_reconfigure(me):
    handles = gather_handles(me)
    check_members(me, [0, 1, 2])
    lose_rank_0(me)
    change(me, 0, handles, [2, 1])


@check(3, backend="nccl", ways=PATHS, dying=0)
def survivors_shrink(me):
    check_members(me, [0, 1, 2])
    lose_rank_0(me)
    dist.shrink_group([0])
    check_members(me, [1, 2])


@check(backend="nccl", ways=["staged"])
def a_graph_from_before_a_change_is_not_replayed(me):
    def captured():
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            dist.all_reduce(x)
        graph.replay()
        return graph

    handles, x = gather_handles(me), me.full(4, 1)
    check_members(me, [0, 1])
    old = captured()
    expect_all(x, 2)
    change(me, 0, handles, [1, 0])
    expect_error(["reconfigured"], old.replay)
    captured()
    expect_all(x, 4)
