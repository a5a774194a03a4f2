"""Groups that are made from a list of handles."""

import os
import signal
import time

import numpy as np
import pytest

import ranks
from groups import TIMEOUT, check_usable, failing
from groups import run as run_group
from sennit import Group


@pytest.fixture
def run(tmp_path):
    """Runs body(number, handles) on processes that have published their handles, and no group."""

    def published(path):
        while not path.exists():
            time.sleep(0.005)
        return path.read_text()

    def start(size, body, **options):
        def be_process(number):
            draft = tmp_path / f"{number}.draft"
            draft.write_text(Group.own_handle())
            draft.rename(tmp_path / str(number))
            return body(number, [published(tmp_path / str(one)) for one in range(size)])

        return ranks.run(size, be_process, backend=False, **options)

    return start


def test_a_newcomer_takes_the_place_of_the_dead(run):
    joined = [ranks.event() for _ in range(3)]

    def body(number, handles):
        if number != 3:
            group = Group.from_handles(handles[:3], 0, timeout=TIMEOUT)
            check_usable(group)
            joined[number].set()
            if number == 0 and all(one.wait() for one in joined):
                os.kill(os.getpid(), signal.SIGKILL)
            with failing("dead", at_fault=[0]):
                group.barrier()
        group = Group.from_handles([handles[3], *handles[1:3]], 1, timeout=TIMEOUT)
        assert (group.rank, group.size) == (number % 3, 3)
        assert Group.own_handle() == handles[number]
        check_usable(group)
        check_usable(group.split(group.rank % 2))
        group.close()

    run(4, body, dying=[0])


def test_names_keep_groups_of_one_epoch_apart(run):
    def body(number, handles):
        groups = [Group.from_handles(handles, 7, name=name, timeout=TIMEOUT) for name in "ab"]
        for value in (0, 1) if number == 0 else (1, 0):
            x = np.array([value if number == 0 else -1])
            groups[value].send(x, 1) if number == 0 else groups[value].recv(x, 0)
            assert x[0] == value

    run(2, body)


def test_a_group_from_a_store_and_one_from_handles_work_side_by_side():
    def body(world):
        own = np.frombuffer(Group.own_handle().encode().ljust(4096), np.uint8)
        world.all_gather(own, everyones := np.empty((2, 4096), np.uint8))
        handles = {row.tobytes().decode().strip() for row in everyones}
        group = Group.from_handles(handles, -(2**62), timeout=TIMEOUT)
        assert group.rank == sorted(handles).index(Group.own_handle())
        check_usable(group)
        check_usable(world)

    run_group(2, body)


def test_wrong_arguments_are_refused_and_show_no_handle(run):
    def body(number, handles):
        own = handles[number]
        altered = own[:40] + ("0" if own[40] != "0" else "1") + own[41:]
        for given, epoch, words in [
            (own, 0, "must be a list of str"),
            ([own.encode()], 0, "must be a list of str"),
            (None, 0, "must be a list of str"),
            ([own, altered], 0, "handle 1 of the list is not one of Sennit's"),
            ([own, own + "00"], 0, "handle 1 of the list is not one of Sennit's"),
            ([handles[1 - number]], 0, "own handle is not among the 1"),
            (handles, "0", "the epoch is '0'"),
            (handles, 2**63, "the epoch"),
        ]:
            with failing("invalid_argument", f"(?s)^(?!.*{own[10:30]}).*{words}"):
                Group.from_handles(given, epoch)
        group = Group.from_handles([f"{one}\n" for one in handles], 0, timeout=TIMEOUT)
        with failing("invalid_argument", "epoch 0 was already used"):
            Group.from_handles(handles, 0)
        check_usable(group)

    run(2, body)


def test_a_forked_child_has_a_handle_of_its_own(run):
    def body(number, handles):
        reader, writer = os.pipe()
        if (child := os.fork()) == 0:
            os.write(writer, Group.own_handle().encode())
            check_usable(Group.from_handles([*handles, Group.own_handle()], 0, timeout=TIMEOUT))
            os._exit(0)
        childs = os.read(reader, 4096).decode()
        check_usable(Group.from_handles([*handles, childs], 0, timeout=TIMEOUT))
        assert os.waitpid(child, 0)[1] == 0

    run(1, body)
