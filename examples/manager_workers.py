"""Counts primes: a manager hands out ranges, and each worker asks for more when it is done.

python examples/manager_workers.py      # it starts its own processes
"""

import math
from collections import Counter

import sennit

MANAGER = 0


def count_primes(numbers: range) -> int:
    return sum(n > 1 and all(n % d for d in range(2, math.isqrt(n) + 1)) for n in numbers)


def manage(group: sennit.Group, tasks: list[range]) -> Counter[int]:
    """Returns how many primes each worker found."""
    found: Counter[int] = Counter()
    for task in [*tasks, *[None] * (group.size - 1)]:  # None sends a worker home
        worker = group.probe().source
        found[worker] += group.recv_object(worker)
        group.send_object(task, worker)
    return found


def work(group: sennit.Group) -> None:
    group.send_object(0, MANAGER)
    while (task := group.recv_object(MANAGER)) is not None:
        group.send_object(count_primes(task), MANAGER)


def be_rank(group: sennit.Group, limit: int) -> Counter[int] | None:
    if group.rank == MANAGER:
        return manage(group, [range(low, min(low + 1000, limit)) for low in range(0, limit, 1000)])
    work(group)
    return None


if __name__ == "__main__":
    found = sennit.spawn(be_rank, 4, limit=100_000)[MANAGER]
    assert found is not None
    print(f"{len(found)} workers found {found.total()} primes")
