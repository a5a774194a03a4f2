"""torch's reconfigure interface: the members of a group change, and the object stays."""

import gc
import os
import tempfile
import threading
import time
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch._C._distributed_c10d import ErrorType
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

import ranks
from faults import after_all_have_joined, die, fails
from ranks import GROUP_TIMEOUT, check_all_reduce, event, numbered

ALL = [0, 1, 2]


class Process:
    """Processes keep their numbers, while their ranks change."""

    def __init__(self, number, size, folder, backend):
        self.number = number
        self.store = dist.FileStore(f"{folder}/store", -1)
        dist.init_process_group(
            backend,
            store=self.store,
            rank=number,
            world_size=size,
            timeout=GROUP_TIMEOUT,
            enable_reconfigure=True,
        )
        self.group = dist.group.WORLD
        self.backend = self.group._get_backend(torch.device("cpu"))
        self.store.set(f"handle/{number}", dist._get_reconfigure_handle())

    def handles(self, members):
        return [self.store.get(f"handle/{member}").decode() for member in members]

    def regroup(self, uuid, members, timeout=GROUP_TIMEOUT):
        dist._reconfigure(uuid, self.handles(members), timeout=timeout).wait()

    def check(self, members):
        rank, size = members.index(self.number), len(members)
        assert dist.group.WORLD is self.group
        assert (dist.get_rank(), dist.get_world_size()) == (rank, size)
        assert dist.get_process_group_ranks(self.group) == list(range(size))
        check_all_reduce()
        dist.broadcast(first := torch.tensor([self.number]), 0)
        assert first.item() == members[0]
        sending = self.backend.send([numbered(self.number, 20_000)], (rank + 1) % size, 0)
        self.backend.recv([inbox := torch.empty(20_000)], (rank - 1) % size, 0).wait()
        sending.wait()
        assert torch.equal(inbox, numbered(members[rank - 1], 20_000))

    def enter(self, uuid, members):
        if self.number in members:
            self.regroup(uuid, members)
            self.check(members)

    def meet(self, name, members):
        """A barrier that does not pass through the backend."""
        self.store.set(f"{name}/{self.number}", "")
        self.store.wait([f"{name}/{member}" for member in members])


def run(size, body, backend="sennit", env=None, **options):
    with tempfile.TemporaryDirectory() as folder:
        return ranks.run(
            size,
            lambda number: body(Process(number, size, folder, backend)),
            backend=False,
            env={"SENNIT_REPLACE": str(int(backend != "sennit"))} | (env or {}),
            **options,
        )


# For each history, the groups that exist side by side after each change.
HISTORIES = {
    "the same members": [[ALL], [ALL]],
    "without the last": [[ALL], [[0, 1]]],
    "without the middle one": [[ALL], [[0, 2]]],
    "without the first": [[ALL], [[1, 2]]],
    "in another order": [[ALL], [[2, 0, 1]]],
    "alone, together and alone": [[[0], [1], [2]], [ALL], [[0], [1], [2]]],
    "late joiners": [[[0]], [[0, 1]], [ALL]],
    "two groups merge": [[[0], [1, 2]], [ALL]],
    "one leaves and returns": [[ALL], [[0, 1]], [ALL], [[1, 2]], [ALL]],
}


@pytest.mark.parametrize("history", HISTORIES)
@pytest.mark.parametrize(("backend", "links"), [("sennit", "shm"), ("gloo", "tcp")])
def test_members_change(history, backend, links):
    def body(me):
        assert dist._supports_reconfigure() and me.backend.supports_reconfigure
        assert me.backend.name() == "sennit"
        for uuid, groups in enumerate(HISTORIES[history]):
            for members in groups:
                me.enter(uuid, members)
        me.meet("end", ALL)
        dist.destroy_process_group()

    run(3, body, backend, {"SENNIT_LINKS": links})


@pytest.mark.parametrize("backend", ["nccl", "cpu:gloo,cuda:nccl"])
def test_in_nccls_place(backend):
    run(2, lambda me: [me.enter(uuid, [uuid, 1 - uuid]) for uuid in (0, 1)], backend)


def test_a_set_of_handles_gets_one_order():
    def body(me):
        dist._reconfigure(0, set(me.handles(ALL))).wait()
        me.check(sorted(ALL, key=me.handles(ALL).__getitem__))

    run(3, body)


def test_a_group_has_no_members_until_it_is_reconfigured():
    def body(me):
        with fails("closed", [], r"Call reconfigure\(\) first"):
            dist.barrier()
        me.enter(0, [0, 1])

    run(2, body)


def test_a_group_that_was_made_in_the_usual_way_can_be_reconfigured():
    def body(rank):
        handles = [None] * 2
        dist.all_gather_object(handles, dist._get_reconfigure_handle())
        dist._reconfigure(0, handles[::-1]).wait()
        assert dist.get_rank() == 1 - rank
        check_all_reduce()

    ranks.run(2, body)


@pytest.mark.parametrize("victim", ALL)
def test_a_newcomer_takes_the_place_of_the_dead(victim):
    def body(me):
        me.enter(0, ALL)
        if me.number != 3:
            check_all_reduce(dist.new_group())
            after_all_have_joined(victim)
            with fails("dead", [victim]):
                dist.barrier()
            assert me.backend.get_error() != ErrorType.SUCCESS
        me.enter(1, [3 if number == victim else number for number in ALL])
        assert me.backend.get_error() == ErrorType.SUCCESS
        dist.monitored_barrier()
        check_all_reduce(dist.new_group())

    run(4, body, dying=[victim])


def test_after_abort():
    def body(me):
        me.enter(0, ALL)
        me.meet("checked", ALL)
        me.backend.abort()
        assert me.backend.get_error() == ErrorType.SUCCESS
        me.enter(1, ALL)

    run(3, body)


def test_after_a_timeout():
    def body(me):
        me.enter(0, ALL)
        if me.number != 0:
            me.backend.set_timeout(timedelta(seconds=0.5))
            with fails("late", [0]):
                dist.all_reduce(torch.ones(4))
            assert me.backend.get_error() == ErrorType.TIMEOUT
            me.backend.set_timeout(GROUP_TIMEOUT)
        me.meet("timed out", ALL)
        me.enter(1, ALL)

    run(3, body)


def test_wrong_arguments_leave_the_group_as_it_was():
    def body(me):
        me.enter(0, [0, 1])
        own, other = me.handles([me.number, 1 - me.number])
        for uuid, handles, words in [
            (0, [own], "uuid 0 was already used"),
            (1, [], "own handle is not among the 0"),
            (1, [other], "own handle is not among the 1"),
            (1, [own, own], "handles 0 and 1 of the list both belong to one process"),
            (1, [own, other[:-2]], "handle 1 of the list is not one of Sennit's"),
            (1, ["", own], "handle 0 of the list is not one of Sennit's"),
        ]:
            with fails("invalid_argument", [], words):
                dist._reconfigure(uuid, handles).wait()
            me.check([0, 1])
        me.enter(1, [1, 0])

    run(2, body)


def test_a_change_that_times_out_names_the_absent_rank_and_can_be_tried_again():
    def body(me):
        if me.number != 2:
            me.enter(0, [0, 1])
            with fails("late", [2]):
                me.regroup(1, ALL, timedelta(seconds=1))
            with fails("late", [2]):
                dist.barrier()
        me.meet("timed out", ALL)
        me.enter(2, ALL)

    run(3, body)


@pytest.mark.parametrize("when", ["before", "during"])
def test_a_list_with_a_dead_process_fails_without_a_timeout(when):
    def body(me):
        me.meet("published", ALL)
        if me.number == 1:
            time.sleep(0.3 if when == "during" else 0)
            die()
        time.sleep(0.3 if when == "before" else 0)
        with fails("dead", [1]):
            me.regroup(0, ALL)
        me.enter(1, [0, 2])

    run(3, body, dying=[1])


def test_lists_that_differ_are_an_error():
    def body(me):
        with pytest.raises(dist.DistBackendError) as caught:
            me.regroup(0, [0, 2, 1] if me.number == 2 else ALL)
        assert caught.value.cause == "disagreement", caught.value
        me.enter(1, ALL)

    run(3, body)


def test_nothing_from_before_a_change_is_taken_for_what_comes_after():
    def body(me):
        me.enter(0, [0, 1])
        if me.number == 0:
            dist.send(torch.tensor([-1]), 1)
            left = [
                dist.isend(torch.full((100_000,), -1), 1),
                dist.all_reduce(torch.full((5,), -1.0), async_op=True),
            ]
        else:
            left = [dist.irecv(torch.zeros(1), 0, tag=7)]
        me.enter(1, [0, 1])
        for work in left:
            with pytest.raises(dist.DistBackendError):
                work.wait()
        for count, tag in [(1, 0), (100_000, 0), (1, 7)]:
            x = torch.full((count,), 1 - me.number)
            dist.send(x, 1, tag=tag) if me.number == 0 else dist.recv(x, 0, tag=tag)
            assert x.eq(1).all()

    run(2, body)


def test_a_change_ends_another_threads_wait():
    def body(me):
        me.enter(0, [0, 1])
        if me.number == 1:
            return me.enter(1, [1, 0])
        errors = []

        def wait():
            try:
                dist.barrier()
            except dist.DistBackendError as error:
                errors.append(error)

        before = me.group._get_sequence_number_for_group()
        thread = threading.Thread(target=wait)
        thread.start()
        while me.group._get_sequence_number_for_group() == before:
            time.sleep(0.01)
        time.sleep(0.1)
        me.regroup(1, [1, 0])
        thread.join()
        assert errors
        me.check([1, 0])

    run(2, body)


def test_a_callback_from_before_a_change_cannot_call_the_group_after_it():
    attached = event()

    def body(me):
        me.enter(0, [0, 1])
        running, changed = threading.Event(), threading.Event()

        def late(_):
            running.set()
            changed.wait()
            for call in (dist.all_reduce, lambda x: dist.send(x, 1)):
                with fails("closed", [], "since this callback was attached"):
                    call(torch.full((5,), 1000.0))

        if me.number == 0:
            future = dist.all_reduce(torch.ones(1), async_op=True).get_future().then(late)
            attached.set()
            running.wait()
        else:
            attached.wait()
            dist.all_reduce(torch.ones(1))
        me.regroup(1, [0, 1])
        changed.set()
        if me.number == 0:
            future.wait()
        me.check([0, 1])
        dist.barrier(async_op=True).get_future().then(lambda _: check_all_reduce()).wait()

    run(2, body)


def test_a_call_that_overlaps_a_change_fails():
    tried = event()

    def body(me):
        me.enter(0, [0, 1])
        if me.number == 1:
            tried.wait()
            return me.enter(1, [1, 0])
        thread = threading.Thread(target=me.regroup, args=(1, [1, 0]))
        thread.start()
        while me.backend._changes < 2:
            time.sleep(0.01)
        with pytest.raises(dist.DistBackendError, match=r"reconfiguring|since this call began"):
            dist.broadcast(torch.zeros(8)[::2], 0)
        tried.set()
        thread.join()
        me.check([1, 0])

    run(2, body)


def test_a_rank_that_waits_in_another_group_for_a_survivor_is_released():
    def body(me):
        me.enter(0, ALL)
        pair = dist.new_group([0, 1])
        after_all_have_joined(victim=2)
        with fails("dead", [2]):
            dist.barrier(pair if me.number == 0 else None)
        me.enter(1, [0, 1])

    run(3, body, dying=[2])


def test_other_groups_keep_their_members_under_their_new_global_ranks():
    def body(me):
        me.enter(0, ALL)
        pair = dist.new_group([0, 1])
        me.enter(1, [2, 1, 0])
        if me.number != 2:
            assert dist.get_rank(pair) == me.number
            dist.broadcast(x := torch.tensor([me.number]), src=2, group=pair)
            assert x.item() == 0

    run(3, body)


def test_dtensor_forgets_the_meshes_of_before():
    def body(me):
        for uuid, members in enumerate([ALL, [1, 2, 0]]):
            me.enter(uuid, members)
            mesh = init_device_mesh("cpu", (3,))
            whole = distribute_tensor(torch.arange(6.0), mesh, [Replicate()]) + 1
            assert whole.redistribute(mesh, [Shard(0)]).full_tensor().tolist() == [1, 2, 3, 4, 5, 6]

    run(3, body)


def test_only_the_default_group_is_reconfigured():
    def body(me):
        me.enter(0, [0, 1])
        group = dist.new_group()
        with fails("invalid_argument", [], "reconfigure the default group"):
            dist._reconfigure(1, [dist._get_reconfigure_handle(group)], group=group)
        check_all_reduce(group)

    run(2, body)


def test_a_shrunk_group_keeps_its_links_when_it_is_reconfigured():
    def body(rank):
        _old = dist.group.WORLD
        dist.barrier()
        if rank == 0:
            return
        dist.shrink_group([0])
        check_all_reduce()
        before, handles = descriptors(), [None] * 2
        dist.all_gather_object(handles, dist._get_reconfigure_handle())
        dist._reconfigure(0, handles[::-1]).wait()
        check_all_reduce()
        assert descriptors() <= before

    ranks.run(3, body)


def descriptors():
    targets = set()
    for path in Path("/proc/self/fd").iterdir():
        with suppress(FileNotFoundError):
            targets.add(str(path.readlink()))
    return targets


@pytest.mark.parametrize("links", ["shm", "tcp"])
def test_survivors_keep_their_links(links):
    changing = event()

    def body(me):
        me.enter(0, [0, 1])
        me.meet("linked", ALL)
        if me.number == 2:
            changing.wait()
            return me.enter(2, ALL)
        before = descriptors()
        me.enter(1, [1, 0])
        assert descriptors() <= before
        me.meet("compared", [0, 1])
        before = descriptors()
        changing.set()
        me.enter(2, ALL)
        assert descriptors() >= before

    run(3, body, env={"SENNIT_LINKS": links})


def test_nothing_leaks_across_a_thousand_changes():
    def held():
        gc.collect()
        mappings = Path("/proc/self/maps").read_text().count("\n")
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        threads = len(list(Path("/proc/self/task").iterdir()))
        return len(descriptors()), threads, mappings, pages * os.sysconf("SC_PAGE_SIZE")

    def body(me):
        lists = [ALL, [2, 0], [1, 2, 0], [1, 2]]
        handles = [me.handles(members) for members in lists]
        figures = []
        for uuids in (range(200), range(200, 1200)):
            for uuid in uuids:
                if me.number in lists[uuid % 4]:
                    dist._reconfigure(uuid, handles[uuid % 4]).wait()
                    check_all_reduce()
            me.meet(uuids, ALL)
            figures.append(held())
        growth = [after - before for before, after in zip(*figures, strict=True)]
        print(figures)
        # The allowances are for what is still being closed, and for the allocator.
        assert all(a <= b for a, b in zip(growth, (2, 1, 8, 512 << 10), strict=True)), figures

    run(3, body)
