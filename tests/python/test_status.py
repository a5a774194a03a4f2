"""`sennit status` finds jobs with no preparation, and says who holds them up."""

import json
import re
import sys

import pytest
from rich.console import Console

from namespaces import SENNIT
from sennit.status import jobs, table

RANK = """
import os, sys, sennit
address, rank, size, name = sys.argv[1:]
print(os.getpid(), flush=True)
group = sennit.Group.from_address(address, int(rank), int(size), name=name)
for line in sys.stdin:
    print(flush=True)
    exec(line)
"""


class Rank:
    """A process that runs each line that it is told."""

    def __init__(self, host, folder, rank, size, name="world"):
        self.process = host.start(sys.executable, "-c", RANK, f"file://{folder}", rank, size, name)
        self.pid = int(self.process.stdout.readline())

    def tell(self, line):
        """Returns once the rank is about to run the line."""
        print(line, file=self.process.stdin, flush=True)
        self.process.stdout.readline()


def start_job(hosts, folder, name="world"):
    ranks = [Rank(host, folder, rank, len(hosts), name) for rank, host in enumerate(hosts)]
    for rank in ranks:
        rank.tell("group.barrier()")
    for rank in ranks:
        rank.tell("pass")
    return ranks


def look_until(host, is_settled):
    """The first look that `is_settled`. pytest's timeout ends a vain wait."""
    while True:
        process = host.start(*SENNIT, "status", "--json")
        found = json.loads(process.communicate()[0])
        assert process.returncode == (0 if found["healthy"] else 1)
        if is_settled(found):
            return found


def states(job):
    return [row["state"] for row in job["ranks"]]


def test_no_job(sandbox):
    assert sandbox.host.run(*SENNIT, "status") == "No job of yours was found on this host.\n"


def test_a_late_rank_beside_a_healthy_job_in_another_namespace(sandbox, tmp_path):
    host, name = sandbox.host, "[bold]\x1b[2J"
    stuck = start_job([host] * 3, tmp_path, name)
    healthy = start_job([sandbox.add_host()] * 2, tmp_path, "other")
    for rank in stuck[:2]:
        rank.tell("group.all_reduce(bytearray(5))")

    first, second = look_until(host, lambda found: not found["healthy"])["jobs"]
    assert re.findall(r"rank \d+", first["verdict"]) == ["rank 2"]
    assert states(first) == ["waiting", "waiting", "running"]
    assert first["ranks"][0]["call"] == "all_reduce(uint8[5], SUM)"
    assert first["ranks"][0]["site"] == "<string>:1"
    assert second["healthy"]
    assert [row["pid"] for row in second["ranks"]] == [rank.pid for rank in healthy]

    table = host.run(*SENNIT, "status", status=1)
    assert "\x1b" not in table
    row = rf"1 .* {stuck[1].pid} +waiting +\[bold\].* #2 all_reduce.* at <string>:1 .* s +rank 2"
    assert re.search(row, table)


def test_an_absent_rank_shows_its_stack(sandbox, tmp_path):
    waiting, absent = start_job([sandbox.host] * 2, tmp_path)
    absent.tell("def load_batch(): sys.stdin.read()")
    absent.tell("import threading; threading.Timer(1000, int).start()")
    absent.tell("load_batch()")
    waiting.tell("group.barrier()")
    (job,) = look_until(sandbox.host, lambda found: found["jobs"][0]["ranks"][1]["stack"])["jobs"]
    assert (job["blamed"], job["ranks"][0]["stack"]) == ([1], None)
    assert job["ranks"][1]["stack"][0] == "load_batch (<string>:1)"
    assert "rank 1 is in:\n  load_batch" in sandbox.host.run(*SENNIT, "status", status=1)


def test_a_straggler_is_named_and_its_job_is_healthy(sandbox, tmp_path):
    ranks = start_job(sandbox.two_hosts(), tmp_path)
    for rank, pause in zip(ranks, (0.01, 0.2), strict=True):
        rank.tell("import time")
        rank.tell(f"for _ in range(20): time.sleep({pause}); group.barrier()")
    for rank in ranks:
        rank.tell("pass")
    (job,) = look_until(sandbox.host, lambda found: True)["jobs"]
    assert (job["healthy"], job["straggler"], job["slow_link"]) == (True, 1, None)
    assert re.match(r"rank 1 .* is a straggler: .* \d\d% of the job's time", job["verdict"])


def test_a_frozen_rank_is_shown_once_and_so_is_a_frozen_job(sandbox, tmp_path):
    partly = start_job(sandbox.two_hosts(), tmp_path)
    (wholly,) = start_job([sandbox.host], tmp_path, "other")
    sandbox.host.sh(f"kill -STOP {partly[0].pid} {wholly.pid}")
    first, second = look_until(sandbox.host, lambda found: True)["jobs"]
    assert states(first) == ["frozen", "running"]
    assert re.match(r"rank 0 .* frozen", first["verdict"])
    assert [(row["pid"], row["state"]) for row in second["ranks"]] == [(wholly.pid, "frozen")]


def test_a_link_shows_its_paths_and_its_faults(sandbox, tmp_path):
    hosts = sandbox.two_hosts()
    sandbox.add_second_link(hosts)
    ranks = start_job(hosts, tmp_path)
    hosts[1].firewall("iifname net1 drop")
    for line in ("group.barrier()", "pass"):
        for rank in ranks:
            rank.tell(line)

    (job,) = look_until(hosts[0], lambda found: found["healthy"])["jobs"]
    (link,) = job["ranks"][0]["links"]
    in_use = {path["interface"]: path["connections"] for path in link["paths"]}
    assert (link["peer"], link["checksum_failures"], in_use) == (1, 0, {"net1": 0, "net2": 1})
    assert link["reconnections"] >= 1
    output = hosts[0].run(*SENNIT, "status")
    assert re.search(r"0 to 1 +net1 to 10.77.0.2: [a-z ]+ [12] +0\s+net2 to 10.78.0.2", output)


def test_an_idle_job_whose_path_has_failed_is_healthy(sandbox, tmp_path):
    hosts = sandbox.two_hosts()
    sandbox.add_second_link(hosts)
    start_job(hosts, tmp_path)
    hosts[0].sh("sleep 2")
    for host in hosts:
        host.firewall("iifname net1 drop")
    hosts[0].sh("sleep 6")
    assert "net1 to 10.77.0.2: nothing is acknowledged" in hosts[0].run(*SENNIT, "status")


def test_ranks_that_are_still_joining_share_a_table(sandbox, tmp_path):
    for rank in (0, 2):
        Rank(sandbox.host, tmp_path, rank, 3)
    found = look_until(sandbox.host, lambda found: str(found).count("'joining'") == 2)
    (job,) = found["jobs"]
    assert job["verdict"].endswith("this host has ranks 0, 2")


def test_a_namespace_that_may_not_be_entered_is_mentioned(sandbox, tmp_path):
    (rank,) = start_job([sandbox.add_host()], tmp_path)
    rank.tell("pass")
    weakly = ["setpriv", "--bounding-set=-sys_admin"]
    assert f"Not shown: pid {rank.pid}, in a network" in sandbox.host.run(
        *weakly, *SENNIT, "status"
    )


@pytest.mark.parametrize("answer", ["[]", "{", '{"ranks": [{}]}'])
def test_an_answer_that_cannot_be_read_is_mentioned(sandbox, answer):
    server = f"""
import os, socket
listener = socket.socket(socket.AF_UNIX)
listener.bind(f"\\0sennit-status-{{os.geteuid()}}-77-5")
listener.listen()
print(flush=True)
listener.accept()[0].send({answer.encode()})
"""
    sandbox.host.start(sys.executable, "-c", server).stdout.readline()
    assert "Not shown: pid 77, whose answer" in sandbox.host.run(*SENNIT, "status")


def test_watch_follows_a_job_until_ctrl_c(sandbox, tmp_path):
    ranks = start_job([sandbox.host] * 2, tmp_path)
    watch = sandbox.host.start(
        "sh", "-c", 'echo $$; exec "$@"', "sh", *SENNIT, "status", "--watch", "--json"
    )
    pid = int(watch.stdout.readline())
    looks = map(json.loads, watch.stdout)
    assert next(looks)["healthy"]
    ranks[1].tell("group.barrier()")
    assert any(not look["healthy"] for look in looks)
    sandbox.host.sh(f"kill -INT {pid}")
    assert watch.wait() == 0


def drawn(ranks):
    screen = Console(width=120)
    with screen.capture() as captured:
        screen.print(*table.draw(ranks))
    return [" ".join(line.split()) for line in captured.get().splitlines()]


def row_of(rank, state, call, number=None, waiting_for=()):
    waited = 3000 + rank if state == "waiting" else None
    host = f"h{rank // 8}"
    return jobs.Rank(rank, host, rank, state, "g", call, number, waited, None, [*waiting_for])


def test_a_thousand_ranks_fit_one_screen_with_the_odd_ones_first():
    ranks = [row_of(rank, "waiting", "barrier()", 7, [rank ^ 1]) for rank in range(1000)]
    ranks[412] = row_of(412, "running", "barrier()", 6)
    ranks[900] = row_of(900, "frozen", None)
    assert drawn(ranks)[3:-1] == [
        "900 h112 900 frozen g",
        "412 h51 412 running g last: #6 barrier()",
        "0-411, 413-899, 901-999 125 hosts waiting g #7 barrier() 4.0 s ranks 412, 900",
    ]


def test_a_thousand_ranks_that_all_differ_fit_one_screen():
    lines = drawn([row_of(rank, "waiting", "barrier()", rank + 1) for rank in range(1000)])
    assert len(lines) < 20
    assert lines[-1].startswith("and 992 more ranks")
    ring = [row_of(rank, "waiting", f"recv(source={rank + 1})") for rank in range(1000)]
    assert drawn(ring)[3:-1] == ["0-999 125 hosts waiting g recv(...) 4.0 s"]
