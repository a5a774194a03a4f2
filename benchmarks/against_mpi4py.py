"""Times the Python API and mpi4py by turns, in the same processes. An MPI's launcher starts it.

Each line is an operation, its bytes, Sennit's microseconds per call, and the speed-up.
"""

import statistics
import sys
import time
from collections.abc import Callable, Iterator

import numpy as np
from mpi4py import MPI

import sennit

SIZES = [8, 1 << 10, 1 << 17, 1 << 24]
PAIRS = 21
BATCH_SECONDS = 0.01

Call = Callable[[], object]


def cases(world: sennit.Group, size: int) -> Iterator[tuple[str, Call, Call]]:
    mpi = MPI.COMM_WORLD
    data = np.zeros(size // 4, np.float32)
    yield "all_reduce", lambda: world.all_reduce(data), lambda: mpi.Allreduce(MPI.IN_PLACE, data)
    value = {"step": 1, "blob": bytes(size)}
    yield "broadcast_object", lambda: world.broadcast_object(value, 0), lambda: mpi.bcast(value, 0)


def seconds_each(world: sennit.Group, call: Call, repeats: int) -> float:
    """The slowest rank's mean."""
    world.barrier()
    began = time.perf_counter()
    for _ in range(repeats):
        call()
    world.all_reduce(elapsed := np.array([time.perf_counter() - began]), "max")
    return float(elapsed[0]) / repeats


def main() -> None:
    world = sennit.Group.from_environment()
    for size in SIZES:
        for name, ours, theirs in cases(world, size):
            if name not in (sys.argv[1:] or [name]):
                continue
            warm = [seconds_each(world, call, 3) for call in (ours, theirs) * 2]
            repeats = max(int(BATCH_SECONDS / max(warm[2:])), 1)
            pairs = [
                [seconds_each(world, call, repeats) for call in (ours, theirs)]
                for _ in range(PAIRS)
            ]
            own = statistics.median(one for one, _ in pairs)
            speed_up = statistics.median(other / one for one, other in pairs)
            if world.rank == 0:
                print(f"{name} {size} {own * 1e6:.3f} {speed_up:.3f}", flush=True)


if __name__ == "__main__":
    main()
