"""sennit.spawn starts ranks, and gives its caller their results or their first fault."""

import re
import textwrap
from pathlib import Path

import pytest

from ranks import ROOT, python

PROGRAM = """
import os, signal, sys, threading, time, traceback
import sennit

class Stubborn(Exception):
    def __init__(self, one, two):
        super().__init__(one + two)

def work(group, fault):
    with group:
        pids = group.all_gather_object(os.getpid())
        if group.rank == 1:
            print("pids", *pids)
            exec(fault)
        group.barrier()

if __name__ == "__main__":
    for fault in sys.argv[1:]:
        try:
            sennit.spawn(work, 3, fault)
        except Exception as error:
            print("raised", getattr(error, "cause", ""), repr(error), str(error.__cause__)[:10])
"""
FAULTS = {
    "{}['label']": r"raised  KeyError\('label'\) on rank 1:",
    "raise Stubborn('a', 'b')": "raised aborted .*rank 1 raised .*Stubborn: ab.* on rank 1:",
    "sys.exit(3)": r"raised aborted .*rank 1 called sys.exit\(3\)",
    "os.kill(os.getpid(), signal.SIGKILL)": r"raised dead .*rank 1 \(pid \d+\) was killed",
    "group.all_reduce(bytearray(1))": "raised disagreement",
}


def test_the_first_fault_is_raised_and_no_rank_lives_on(tmp_path):
    (program := tmp_path / "main.py").write_text(PROGRAM)
    output = python(program, *FAULTS)
    lines = [line for line in output.splitlines() if line.startswith("raised")]
    for pattern, line in zip(FAULTS.values(), lines, strict=True):
        assert re.match(pattern, line), line
    pids = " ".join(re.findall(r"^pids (.*)", output, re.M)).split()
    assert len(pids) == 3 * len(FAULTS)
    assert not [pid for pid in pids if Path("/proc", pid).exists()]


@pytest.mark.parametrize(
    ("call", "text"),
    [("spawn(f, 2)", "interactive session"), ("spawn(print, 0)", "must be 1 or more")],
)
def test_what_cannot_be_started_is_refused(call, text):
    program = textwrap.dedent(f"""
        import sennit
        def f(group): pass
        sennit.{call}
    """)
    assert text in python("-c", program, status=1)


def test_the_example():
    assert "3 workers found 9592 primes" in python(ROOT / "examples/manager_workers.py")
