"""Checks Sennit with CUDA tensors, on real GPUs or under scripts/pretend-gpus.

It needs nothing but torch, since a machine with a GPU may lack pytest. The status is 77 if every
check was skipped.
"""

import argparse
import multiprocessing
import os
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, as_completed

import calls  # noqa: F401  (each of these adds its checks)
import clients  # noqa: F401
import elastic  # noqa: F401
import nccl_programs  # noqa: F401
import reported  # noqa: F401
import stream_order  # noqa: F401
import streams  # noqa: F401
import sweep  # noqa: F401
from harness import CHECKS, attempt, prepare

ALL_SKIPPED = 77


def main():
    parser = argparse.ArgumentParser(prog="torch_checks", description=__doc__)
    parser.add_argument("names", nargs="*", help="run only the checks whose names start so")
    parser.add_argument("--list", action="store_true", help="only print their names")
    parser.add_argument("--jobs", type=int, default=min(len(os.sched_getaffinity(0)), 4))
    options = parser.parse_args()
    for prefix in options.names:
        if not any(name.startswith(prefix) for name in CHECKS):
            parser.error(f"no check is called {prefix!r}")
    names = [name for name in CHECKS if name.startswith(tuple(options.names) or "")]
    if options.list:
        return print(*names, sep="\n")

    prepare()
    counts = Counter()
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("fork")) as pool:
        attempts = {pool.submit(attempt, name): name for name in names}
        for ended in as_completed(attempts):
            name, (verdict, seconds, text) = attempts[ended], ended.result()
            counts[verdict] += 1
            lines = (f"  {line}" for line in text.splitlines())
            print(f"{verdict:8}{name} ({seconds:.0f} s)", *lines, sep="\n", flush=True)
    print(f"{counts['ok']} passed, {counts['FAILED']} failed, {counts['skipped']} skipped")
    return 1 if counts["FAILED"] else 0 if counts["ok"] else ALL_SKIPPED


if __name__ == "__main__":
    sys.exit(main())
