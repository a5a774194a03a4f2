"""Objects, and operators that are written in Python."""

import array
import os
import resource
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

from groups import check_usable, failing, run
from ranks import python


def test_collectives_of_objects():
    things = [None, {"rate": 0.1, "layers": (1, 2)}, os.urandom(1 << 20)]

    def body(group):
        rank = group.rank
        for root, thing in enumerate(things):
            assert (
                group.broadcast_object(thing if rank == root else threading.Lock(), root) == thing
            )
        assert group.broadcast_object(things[1], 0) is not things[1]
        assert group.all_gather_object(things[rank]) == things
        assert group.gather_object(things[rank], 1) == (things if rank == 1 else None)
        assert group.scatter_object(things if rank == 2 else None, 2) == things[rank]
        assert group.all_to_all_object([(rank, to) for to in range(3)]) == [
            (r, rank) for r in range(3)
        ]
        group.broadcast_object(np.arange(5), 0)[0] = 1  # an array arrives writable

    run(3, body)


def test_threads_that_receive_objects_each_get_whole_ones():
    def body(group):
        if group.rank:
            for size in range(60):
                group.send_object(bytes([size]) * (size * 3000), 0, tag=size)
            return None
        got = []

        def receive():
            got.extend(group.recv_object(tag=None) for _ in range(30))

        threads = [threading.Thread(target=receive) for _ in range(4)]
        for method in ("start", "join"):
            for thread in threads:
                getattr(thread, method)()
        return sorted(got) == sorted([bytes([size]) * (size * 3000) for size in range(60)] * 2)

    assert run(3, body)[0]


def test_what_cannot_be_sent_is_refused_and_the_group_goes_on():
    def body(group):
        for text, call in {
            "cannot be pickled": lambda: group.all_gather_object(threading.Lock()),
            "send_object: the object cannot": lambda: group.send_object(lambda: 0, 0),
            "has 3 objects, but the group has 2": lambda: group.scatter_object("abc", group.rank),
            "must be a sequence": lambda: group.all_to_all_object({0: 1, 1: 2}),
            "the root is 2": lambda: group.gather_object(1, 2),
            "has no identity": lambda: group.scan(np.ones(1), np.add, exclusive=True),
            'Write "sum", in quotes': lambda: group.all_reduce(np.ones(1), sum),
        }.items():
            with failing("invalid_argument", text):
                call()
        check_usable(group)

    run(2, body)


@pytest.mark.parametrize(
    ("calls", "text"),
    [
        (
            (lambda g: g.broadcast_object(1, 0), lambda g: g.broadcast(np.zeros(8, "u1"), 0)),
            r"broadcast\(object, root=0",
        ),
        ((lambda g: g.send(b"\x80\x05N.", 1), lambda g: g.recv_object(0)), "expects an object"),
        ((lambda g: g.send_object(None, 1), lambda g: g.recv(bytearray(4), 0)), "sends an object"),
        (
            (lambda g: g.all_reduce(np.ones(1)), lambda g: g.all_reduce(np.ones(1), np.add)),
            "a function",
        ),
    ],
)
def test_a_mismatch_is_named(calls, text):
    def body(group):
        with failing("disagreement", text):
            calls[group.rank](group)
            group.barrier()

    run(2, body)


def test_an_operator_gets_arrays_like_the_callers():
    def body(group):
        def lopsided(low, high):
            assert (type(low), type(high)) == (type(data), type(data))
            return 2 * low + high

        for make in (np.array, torch.tensor):
            data = make([[10**group.rank, 0], [0, 0], [1, 1]]).T
            group.all_reduce(data, lopsided, async_op=True).wait()
            assert data.tolist() == [[124, 0, 7], [0, 0, 7]]
        data = np.array(10**group.rank)
        group.scan(data, lopsided)
        assert data == [1, 12, 124][group.rank]
        data = np.zeros(group.rank, int)
        group.reduce_scatter([np.full(size, 10**group.rank) for size in range(3)], data, lopsided)
        assert_array_equal(data, [124] * group.rank)
        group.reduce(
            words := array.array("i", [group.rank, -group.rank]), 1, lambda *both: max(both)
        )
        assert group.rank != 1 or words.tolist() == [2, -2]
        group.all_reduce(
            np.array([b"ab"[group.rank % 2 :]], "S2"),
            lambda *both: max(both),
            output=(text := np.zeros(1, "S2")),
        )
        assert text[0] == b"b"

    run(3, body)


@pytest.mark.parametrize(
    ("function", "text"),
    [
        (
            lambda low, high: {}["\x1b[2J"],
            r"raised KeyError: '\\x1b\[2J', at .*test_objects.py:\d+",
        ),
        (lambda low, high: low / high, r"returned float64 shaped \(1,\), but was given int64"),
        (lambda low, high: "text", "returned a str"),
    ],
)
@pytest.mark.parametrize("call", ["reduce", "scan"])
def test_a_faulty_operator_is_named_on_every_rank(call, function, text):
    def body(group):
        arguments = (0,) * (call == "reduce")
        op = function if group.rank == {"reduce": 0, "scan": 2}[call] else np.add
        with failing("aborted", text, [{"reduce": 0, "scan": 2}[call]]):
            getattr(group, call)(np.array([3]), *arguments, op=op)

    run(3, body)


@pytest.mark.slow  # the exit gives the operator seconds to return
def test_a_program_can_exit_while_its_operator_runs(tmp_path):
    program = f"""
import os, signal, time, numpy, sennit
def stuck(low, high):
    os.kill(os.getpid(), signal.SIGINT)
    while True:
        time.sleep(0.01)
rank = int(os.fork() == 0)
group = sennit.Group.from_address("file://{tmp_path}", rank, 2)
try:
    group.all_reduce(numpy.ones(1), stuck)
except (KeyboardInterrupt, sennit.Error):
    rank or os.wait()
"""
    assert "Fatal" not in python("-c", program)


def test_an_object_that_does_not_fit_fails_only_its_group():
    def body(group):
        other = group.split(0)
        check_usable(other)
        with failing("system", "memory", [0]):
            if group.rank:
                group.recv(np.empty(1), 0)
                group.send_object(bytes(200 << 20), 0)
            else:
                used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
                resource.setrlimit(resource.RLIMIT_AS, (used + (150 << 20), -1))
                group.send(np.ones(1), 1)
                group.recv_object(1)
        check_usable(other)

    run(2, body)
