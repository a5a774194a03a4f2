"""Probes, halo exchanges, and waits for any of several calls."""

import os
import signal
import threading
import time

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import sennit
from faults import die
from groups import TIMEOUT, check_usable, failing, numbered, run


def test_a_probe_describes_arrays_and_objects():
    def body(group):
        group.send(np.zeros((2, 3), np.int16), 0, tag=4)
        group.send_object(None, 0)
        assert group.probe() == sennit.MessageInfo(0, 4, 6, 12, "int16")
        assert group.probe(0, tag=0, timeout=0) == sennit.MessageInfo(0, 0, 1, 4, "object")
        assert group.probe(tag=9, timeout=0.01) is None
        assert group.recv(np.empty(6, np.int16), tag=None).tag == 4

    run(1, body)


@pytest.mark.parametrize("timeout", [None, 0, 0.01])
@pytest.mark.parametrize("source", [1, None])
def test_a_probe_sees_a_death(source, timeout):
    def body(group):
        if group.rank:
            group.recv(np.empty(1), 0)
            die()
        group.send(np.zeros(1), 1)
        with failing("dead", r"probe\(source=", [1]):
            while True:
                group.probe(source, timeout=timeout)

    run(2, body, dying=[1])


def test_a_rank_that_has_left_fails_only_what_cannot_go_on_without_it():
    def body(group):
        if group.rank == 1:
            return group.close()
        if group.rank == 2:
            group.recv(np.empty(1), 0)
            return group.send(np.ones(1), 0) and None
        assert group.probe(1, timeout=0.5) is None
        works = [group.recv(np.empty(1), source, async_op=True) for source in (1, 2)]
        assert sennit.wait_any(works) == 0
        with failing("departed", at_fault=[1]):
            works.pop(0).wait()
        group.send(np.ones(1), 2)
        assert sennit.wait_any(works) == 0 and works[0].source == 2
        with failing("departed", at_fault=[1]):
            group.probe(1)

    run(3, body)


def test_ctrl_c_ends_a_probe_or_a_wait_for_any_and_the_group_goes_on():
    def body(group):
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        work = group.recv(np.empty(1), 0, tag=1, async_op=True)
        for wait in (group.probe, lambda: sennit.wait_any([work])):
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, 0.05)
                wait()
        check_usable(group)

    run(1, body)


def test_a_wait_for_any_is_no_deadlock_while_one_rank_can_still_send(capfd):
    def body(group):
        if group.rank == 0:
            inbox = np.zeros((2, 2))
            works = [group.recv(inbox[:, r - 1], r, async_op=True) for r in (1, 2)]
            assert sennit.wait_any(works) == 1 and inbox.tolist() == [[0, 1], [0, 1]]
            group.send(np.ones(1), 1)
        elif group.rank == 1:
            group.recv(np.empty(1), 0)
        else:
            while "still waiting" not in os.pread(2, 1 << 16, 0).decode():
                time.sleep(0.05)
            group.send(np.ones(2), 0)

    run(3, body, env={"SENNIT_WARN_SECONDS": "1"})
    log = capfd.readouterr().err
    assert "rank 2 " in log and "is alive but" in log and "deadlock" not in log, log


def test_send_recv():
    def body(group):
        rank = group.rank
        ahead, behind = (rank + 1) % 3, (rank - 1) % 3
        ring = numbered(rank, 100_001)
        assert group.send_recv(ring[:-1], ahead, ring[1:], None, tag=2).source == behind
        assert_array_equal(ring[1:], numbered(behind, 100_000))
        left, right = (r if 0 <= r < 3 else sennit.NOBODY for r in (rank - 1, rank + 1))
        grid = numbered(rank, 50_000, 2)
        assert group.send_recv(grid[:, 1], right, grid[:, 0], left).source == (
            rank - 1 if rank else None
        )
        assert_array_equal(grid[:, 0], numbered(max(rank - 1, 0), 50_000, 2)[:, int(rank > 0)])
        with failing("invalid_argument", "the source is 3"):
            group.send_recv(ring[:1], rank, ring[1:2], 3)
        assert group.probe(rank, timeout=0) is None
        assert group.send(ring, sennit.NOBODY).done() and group.recv_object(sennit.NOBODY) is None

    run(3, body)


def test_a_manager_whose_other_workers_are_idle_sees_a_death():
    def body(group):
        if group.rank == 1:
            group.recv_object(0)
            die()
        began = time.monotonic()
        with failing("dead", at_fault=[1]):
            group.recv_object(0) if group.rank else (group.send_object("task", 1), group.probe())
        assert time.monotonic() - began < TIMEOUT / 2

    run(3, body, dying=[1])


def test_a_wait_for_any_sees_that_a_matched_sender_has_left():
    def body(group):
        data = np.zeros(1 << 20)
        if group.rank:
            group.send(data, 0, async_op=True)
            return group.close()
        with failing("departed"):
            sennit.wait_any([group.recv(data, 1, tag=1, async_op=True)])
            (lost := group.recv(data, 1, async_op=True)).done() or sennit.wait_any([lost])
            lost.wait()

    run(2, body)


def test_a_message_with_another_tag_is_mentioned():
    def body(group):
        if group.rank:
            group.send_object(None, 0, tag=11)
            return group.close()
        with failing("departed", "tag 11 has come from rank 1, but this call takes only tag 0"):
            group.recv_object(1)

    run(2, body)


def test_polling_for_a_rank_that_has_left_gets_one_warning(capfd):
    def body(group):
        while group.rank == 0 and b"keeps probing" not in os.pread(2, 1 << 16, 0):
            assert group.probe(1, timeout=0) is None
        group.probe(1, timeout=0)
        group.close()

    run(2, body)
    assert capfd.readouterr().err.count("keeps probing") == 1


@pytest.mark.parametrize("pause", ["probe", "wait", "wait_any", "the manager's other thread"])
def test_a_manager_survives_a_death_while_a_worker_will_go_on(pause):
    seconds, data = 3, np.zeros(1)

    def work(group):
        if pause == "probe":
            return group.probe(0, timeout=seconds)
        task = group.recv(data, 0, async_op=True)
        if "thread" in pause:
            return task.wait()
        with failing("still_pending"):
            task.wait(seconds) if pause == "wait" else sennit.wait_any([task], seconds)

    def hand_out(group):
        group.send(data, 1)
        time.sleep(seconds)
        group.send(data, 2)

    def body(group):
        if group.rank == 1:
            group.recv(data, 0)
            die()
        if group.rank == 2:
            work(group)
            group.send_object("result", 0)
            return
        if "thread" in pause:
            threading.Thread(target=hand_out, args=[group]).start()
        else:
            group.send(data, 1)
        assert group.recv_object() == "result"

    run(3, body, dying=[1])
