"""How failures reach Python, and how survivors carry on."""

import inspect
import os
import signal
import threading
from datetime import timedelta

import pytest
import torch
import torch._dynamo
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch._C._distributed_c10d import ErrorType
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.distributed.distributed_c10d import (
    _set_pg_timeout,
)
from torch.nn.parallel import DistributedDataParallel

from faults import after_all_have_joined, fails
from ranks import check_all_reduce, event, numbered, run
from training import batch, loss, model

SHORT = timedelta(seconds=1)


WAYS_TO_WAIT = {
    "blocking": dist.all_reduce,
    "wait": lambda x: dist.all_reduce(x, async_op=True).wait(),
    "strided": lambda x: dist.all_reduce(x.t(), async_op=True).wait(),
    "future": lambda x: dist.all_reduce(x, async_op=True).get_future().wait(),
    "functional": lambda x: functional.all_reduce(x, "sum", dist.group.WORLD).wait(),
}


@pytest.mark.parametrize("way", WAYS_TO_WAIT)
def test_a_disagreement_has_one_class_however_it_is_waited_for(way):
    def body(rank):
        with fails("disagreement", [2], r'group "default_pg"'):
            WAYS_TO_WAIT[way](numbered(rank, 2, 5 if rank == 2 else 2))

    run(3, body)


def test_a_failed_call_raises_each_time_it_is_asked():
    def body(rank):
        after_all_have_joined(victim=1)
        work = dist.all_reduce(numbered(rank, 4), async_op=True)
        future = work.get_future()
        for ask in (work.wait, work.wait, work.result, future.wait, future.value):
            with fails("dead", [1]):
                ask()
        assert work.get_future_result().wait() != 0

    run(2, body, dying=[1])


def test_a_death_reaches_ddp_with_its_fields():
    def body(rank):
        network = DistributedDataParallel(model())
        output = network(batch(0, [rank]))
        after_all_have_joined(victim=1)
        with fails("dead", [1]):
            loss(output).backward()

    run(3, body, dying=[1])


def test_ranks_are_named_by_their_global_numbers():
    def body(rank):
        group = dist.new_group([1, 2])
        after_all_have_joined(victim=2)
        if rank == 1:
            with fails("dead", [2], "rank 2"):
                dist.barrier(group)

    run(3, body, dying=[2])


def test_a_long_wait_names_the_line_that_is_waiting():
    def body(rank):
        dist.barrier()
        if rank == 0:
            dist.group.WORLD.set_timeout(SHORT)
            with fails("late", [1], f"test_failures.py:{inspect.currentframe().f_lineno + 1}"):
                dist.all_reduce(torch.ones(1))

    run(2, body)


@pytest.mark.parametrize("hook", [None, default_hooks.fp16_compress_hook])
def test_ctrl_c_in_the_backward_pass_of_ddp(hook):
    def body(rank):
        network = DistributedDataParallel(model())
        if hook:
            network.register_comm_hook(None, hook)
        output = network(batch(0, [rank]))
        if rank == 0:
            with pytest.raises(KeyboardInterrupt):
                threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
                loss(output).backward()

    run(2, body, timeout=timedelta(hours=1))


def test_a_backward_pass_that_waits_in_vain_is_named_by_its_line():
    def body(rank):
        network = DistributedDataParallel(model())
        output = network(batch(0, [rank]))
        if rank == 0:
            dist.group.WORLD.set_timeout(SHORT)
            with fails("late", [1], f"test_failures.py:{inspect.currentframe().f_lineno + 1}"):
                loss(output).backward()

    run(2, body)


def test_the_backend_tells_whether_its_group_has_failed():
    def body(rank):
        backend = dist.group.WORLD._get_backend(torch.device("cpu"))
        assert backend.get_error() == ErrorType.SUCCESS
        after_all_have_joined(victim=1)
        with fails("dead", [1]):
            dist.barrier()
        assert backend.get_error() == ErrorType.REMOTE_ERROR

    run(2, body, dying=[1])


@pytest.mark.parametrize("scope", ["call", "group"])
def test_timeouts(scope):
    def body(rank):
        dist.barrier()
        if rank == 0:
            options = dist.AllreduceOptions()
            if scope == "call":
                options.timeout = SHORT
            else:
                _set_pg_timeout(SHORT)
            with fails("late", [1]):
                dist.group.WORLD.allreduce([torch.ones(1)], options).wait()

    run(2, body, timeout=timedelta(hours=1))


@pytest.mark.parametrize("way", ["blocking", "wait", "strided", "recv", "join"])
def test_ctrl_c(way):
    ways = WAYS_TO_WAIT | {
        "recv": lambda x: dist.recv(x, 1),
        "join": lambda x: dist.new_group(),
    }

    def body(rank):
        if rank == 0:
            with pytest.raises(KeyboardInterrupt):
                threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
                ways[way](torch.ones(2, 2))

    run(2, body, timeout=timedelta(hours=1))


def test_an_interrupted_call_fails_the_group_for_the_others():
    interrupted = event()

    def body(rank):
        if rank == 0:
            signal.signal(signal.SIGALRM, signal.default_int_handler)
            signal.setitimer(signal.ITIMER_REAL, 1)
            with pytest.raises(KeyboardInterrupt):
                dist.barrier()
            interrupted.set()
        else:
            interrupted.wait()
            with fails("interrupted", [0]):
                dist.barrier()
                dist.barrier()

    run(2, body)


def test_monitored_barrier_names_the_absent():
    def body(rank):
        dist.monitored_barrier()
        if rank == 0:
            with fails("late", [1, 3], "Ranks 1, 3 failed to pass monitoredBarrier"):
                dist.monitored_barrier(timeout=SHORT, wait_all_ranks=True)
        elif rank == 2:
            with fails("late", [1], "rank 1 did not reach monitoredBarrier"):
                dist.monitored_barrier(timeout=SHORT)
        check_all_reduce()

    run(4, body)
