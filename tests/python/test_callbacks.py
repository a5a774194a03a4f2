"""Which calls a callback's collectives pair with. Signatures are equal, so only values tell."""

import random
import threading
import time

import pytest
import torch
import torch.distributed as dist

from ranks import PATIENCE, event, run


class Sums:
    def __init__(self, count):
        self.tensors = [torch.full((4,), 1.0 + i) for i in range(count)]

    def post(self, i, group=None):
        return dist.all_reduce(self.tensors[i], group=group, async_op=True)

    def future(self, i, group=None):
        return self.post(i, group).get_future()

    def check(self):
        assert [t[0].item() for t in self.tensors] == [
            2.0 + 2 * i for i in range(len(self.tensors))
        ]


def skewed(attach, count):
    """Rank 0 attaches before any call has ended, and rank 1 once `settle` has waited."""
    attached = event()

    def body(rank):
        sums = Sums(count)
        if rank == 1:
            assert attached.wait(PATIENCE)
        futures = attach(sums, lambda future: future.wait() if rank == 1 else None)
        last = sums.post(count - 1)
        attached.set()
        last.wait()
        torch.futures.wait_all(futures)
        sums.check()

    run(2, body)


@pytest.mark.parametrize("method", ["then", "add_done_callback"])
def test_two_futures_and_then_two_callbacks(method):
    def attach(sums, settle):
        first, second = sums.future(0), sums.future(1)
        settle(second)
        getattr(second, method)(lambda _: sums.post(2).wait())
        getattr(first, method)(lambda _: sums.post(3).wait())
        return []

    skewed(attach, 5)


def test_a_chain_keeps_its_order_among_other_calls():
    def attach(sums, settle):
        first = sums.future(0)
        settle(first)
        second = first.then(lambda _: sums.future(1).then(lambda _: sums.post(2).wait()).wait())
        sums.post(3)
        return [second.then(lambda _: sums.post(4).wait())]

    skewed(attach, 6)


def test_a_callback_on_collected_futures():
    def attach(sums, settle):
        both = torch.futures.collect_all([sums.future(0), sums.future(1)])
        sums.post(2)
        settle(both)
        return [both.then(lambda _: sums.post(3).wait())]

    skewed(attach, 5)


@pytest.mark.parametrize("waits_for", ["work", "future", "callback"])
def test_a_callback_may_wait_for_something_later(waits_for):
    attached = event()

    def body(rank):
        sums, later = Sums(4), []
        if rank == 1:
            assert attached.wait(PATIENCE)
            for i in range(4):
                sums.post(i).wait()
            return sums.check()
        first = sums.future(0).then(lambda _: later[0].wait() and sums.post(2).wait())
        if waits_for == "callback":
            later.append(torch.futures.collect_all([first_call := sums.future(1)]).then(bool))
            assert not first_call.done()
        else:
            later.append(sums.post(1) if waits_for == "work" else sums.future(1))
        last = sums.post(3)
        attached.set()
        last.wait()
        assert first.wait()
        return sums.check()

    run(2, body)


def test_callbacks_of_two_groups_call_a_third_in_the_order_attached():
    def body(rank):
        groups = [dist.new_group([0, 1]) for _ in range(2)]
        draw = random.Random(rank)

        def callback(sums, i):
            time.sleep((i + rank) % 2 / 1000)
            return sums.post(2 + i).wait()

        for _ in range(100):
            sums, results = Sums(4), []
            for i, future in enumerate([sums.future(i, groups[i]) for i in range(2)]):
                if draw.random() < 0.5:
                    future.wait()
                results.append(future.then(lambda _, sums=sums, i=i: callback(sums, i)))
            torch.futures.wait_all(results)
            sums.check()

    run(2, body)


def test_a_callback_that_races_with_the_program_is_an_error():
    def body(rank):
        sums, trigger = Sums(2), torch.futures.Future()
        trigger.then(lambda _: sums.post(0))
        if rank == 0:
            trigger.set_result(None)
        work = sums.post(1)
        if rank == 1:
            trigger.set_result(None)
        with pytest.raises(dist.DistBackendError, match="which part of the program"):
            work.wait()

    run(2, body)


def test_futures_behave_as_torchs_do():
    attached = event()

    def body(rank):
        if rank == 1:
            assert attached.wait(PATIENCE)
        sums, seen = Sums(1), threading.Event()
        future = sums.future(0)
        same = future.then(lambda given: given is future)
        failed = future.then(lambda _: 1 / 0)
        assert future.add_done_callback(lambda _: seen.set()) is None
        with pytest.raises(TypeError):
            future.then(3)
        attached.set()
        assert same.wait()
        with pytest.raises(RuntimeError, match="ZeroDivisionError"):
            failed.then(lambda given: given.value()).wait()
        assert seen.wait(PATIENCE)
        sums.check()

    run(2, body)


def test_a_nested_callback_that_races_with_the_program_is_an_error():
    def attach(sums, settle):
        first, done = sums.future(0), torch.futures.Future()
        settle(first)
        if first.done():
            done.set_result(None)
        first.then(lambda _: done.then(lambda _: sums.post(1)))
        return []

    with pytest.raises(BaseException, match="which part of the program"):
        skewed(attach, 3)


def test_a_callback_from_another_thread_that_races_is_an_error():
    def body(rank):
        sums, trigger = Sums(2), torch.futures.Future()
        thread = threading.Thread(target=trigger.then, args=[lambda _: sums.post(0)])
        thread.start()
        thread.join()
        if rank == 0:
            trigger.set_result(None)
        work = sums.post(1)
        with pytest.raises(dist.DistBackendError, match="which part of the program"):
            work.wait()

    run(2, body)


def test_callbacks_that_only_some_ranks_attach_do_no_harm():
    def body(rank):
        other, began = dist.new_group([0, 1]), time.monotonic()
        for _ in range(20):
            sums, idle = Sums(2), torch.futures.Future()
            idle.then(bool)
            first = sums.future(0)
            if rank == 0:
                first.add_done_callback(lambda _: None)
            first.then(lambda _, sums=sums: sums.post(1, other).wait()).wait()
            idle.set_result(None)
            sums.check()
        assert time.monotonic() - began < 20, "each step has waited for the idle callback"

    run(2, body)


def test_one_rank_may_call_from_a_callback_what_another_calls_directly():
    def body(rank):
        other = dist.new_group([0, 1])
        for step in range(300):
            sums = Sums(3)
            first = sums.future(0).then(bool)
            first.wait()
            if rank == step % 2:
                sums.post(1, other).wait()
                sums.post(2).wait()
            else:
                first.then(lambda _, sums=sums: sums.post(1, other).wait()).wait()
                sums.post(2).wait()
            sums.check()

    run(2, body)


def test_waiting_for_a_later_callback_has_one_order_though_that_may_have_ended():
    attached = [event(), event()]

    def body(rank):
        sums, later = Sums(5), []
        early = sums.future(0)
        if rank == 0:
            early.wait()
        # Neither rank's call can end before both have attached.
        if rank == 2:
            assert all(one.wait(PATIENCE) for one in attached)
            for i in (1, 3, 2, 4):
                sums.post(i).wait()
        else:
            sums.future(1).then(lambda _: later[0].wait() and sums.post(2).wait())
            sums.post(3)
            later.append(early.then(bool))
            last = sums.post(4)
            attached[rank].set()
            last.wait()
        assert [t[0].item() for t in sums.tensors] == [3, 6, 9, 12, 15]

    run(3, body)


def test_a_callback_may_attach_another_to_its_own_result():
    attached = event()

    def body(rank):
        sums, seen = Sums(1), threading.Event()
        if rank == 1:
            assert attached.wait(PATIENCE)
            return sums.post(0).wait()
        result = sums.future(0).then(lambda _: child.add_done_callback(lambda _: seen.set()))
        child = result.then(bool)
        attached.set()
        return seen.wait(PATIENCE)

    assert run(2, body) == [True, True]


@pytest.mark.parametrize("thrower", [0, 1])
def test_a_callback_that_raises_before_its_collective_is_an_error(thrower):
    def attach(sums, settle):
        first = sums.future(0)
        settle(first)
        first.then(lambda _: 1 / (dist.get_rank() - thrower) and sums.post(1))
        return []

    with pytest.raises(BaseException, match="a callback raised an exception"):
        skewed(attach, 3)


def test_callbacks_that_raise_and_skip_nothing_do_no_harm():
    def attach(sums, settle):
        first = sums.future(0)
        settle(first)
        first.then(lambda _: 1 / 0)
        first.then(lambda _: sums.post(1))
        first.then(lambda _: 1 / dist.get_rank())
        return []

    skewed(attach, 3)


def test_a_thread_that_waits_for_futures_is_not_held_by_their_callback():
    def body(rank):
        other = dist.new_group()
        for _ in range(20):
            has_waited, has_attached = threading.Event(), torch.zeros(1)
            if rank == 1:  # so that rank 0's calls are pending when it attaches
                dist.recv(has_attached, 0)
            futures = [
                dist.all_reduce(torch.ones(1), group=group, async_op=True).get_future()
                for group in (None, other)
            ]
            if rank == 0:
                released = torch.futures.collect_all(futures).then(
                    lambda _, e=has_waited: e.wait(5)
                )
                dist.send(has_attached, 1)
            for future in futures:
                future.wait()
            has_waited.set()
            assert rank == 1 or released.wait()

    run(2, body)
