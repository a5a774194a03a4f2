"""The time from a kill until all survivors have ended an all_reduce. Arguments: ranks, rounds."""

import multiprocessing
import os
import random
import signal
import socket
import statistics
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from multiprocessing.queues import Queue

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import TCPStore
from torch.distributed import distributed_c10d as c10d

from sennit.torch import compilation

TIMEOUT = timedelta(seconds=120)
# On Gloo, a rank that is not the victim's neighbour in the ring stays in its call for this long.
CALL_TIMEOUT = timedelta(seconds=2)
FORK = multiprocessing.get_context("fork")


@dataclass(frozen=True)
class Contender:
    backend: str
    shrinks: bool  # instead of reconfiguring
    is_told: bool  # the survivors are idle, and are told of the kill at once

    def __str__(self) -> str:
        way = "shrink_group" if self.shrinks else "reconfigure"
        return f"{'told' if self.is_told else 'in a call'} | {self.backend.title()} | {way}"


CONTENDERS = [
    Contender(backend, shrinks, is_told)
    for is_told in (False, True)
    for backend, shrinks in [("gloo", False), ("sennit", False), ("sennit", True)]
]


@dataclass(frozen=True)
class Job:
    """The survivors know the victim beforehand, so that no coordinator's time is counted."""

    contender: Contender
    size: int
    victim: int
    port: int
    times: "Queue[float]"
    news: tuple[int, int]  # a pipe that gets a byte for each rank

    def be_rank(self, rank: int) -> None:
        store = TCPStore("127.0.0.1", self.port, timeout=TIMEOUT)

        def handles_of_all(turn: int) -> list[str]:
            store.set(f"{turn}/{rank}", c10d._get_reconfigure_handle())
            return [store.get(f"{turn}/{other}").decode() for other in range(self.size)]

        backend, shrinks = self.contender.backend, self.contender.shrinks
        dist.init_process_group(
            backend, None, TIMEOUT, self.size, rank, store, enable_reconfigure=not shrinks
        )
        if not shrinks:
            c10d._reconfigure(0, handles_of_all(0), timeout=TIMEOUT).wait()
            handles = handles_of_all(1)
            del handles[self.victim]
        dist.all_reduce(torch.ones(256))
        self.times.put(time.monotonic())
        if self.contender.is_told:
            os.read(self.news[0], 1)
        else:
            options = c10d.AllreduceOptions()
            options.timeout = CALL_TIMEOUT
            with suppress(RuntimeError):
                while True:
                    c10d._get_default_group().allreduce([torch.ones(256)], options).wait()
        if shrinks:
            c10d.shrink_group([self.victim])
        else:
            c10d._reconfigure(1, handles, timeout=TIMEOUT).wait()
        dist.all_reduce(x := torch.ones(256))
        ended = time.monotonic()
        assert x.eq(self.size - 1).all()
        self.times.put(ended)
        signal.pause()


def serve_store(listener: socket.socket) -> None:
    port, descriptor = listener.getsockname()[1], listener.fileno()
    _store = TCPStore(
        "127.0.0.1", port, is_master=True, wait_for_workers=False, master_listen_fd=descriptor
    )
    signal.pause()


def milliseconds(contender: Contender, size: int, victim: int) -> float:
    """Starts a job, whose store is in a process of its own since Gloo needs that to live."""
    times: Queue[float] = FORK.Queue()
    with socket.create_server(("127.0.0.1", 0), backlog=size) as listener:
        port = listener.getsockname()[1]
        server = FORK.Process(target=serve_store, args=(listener,))
        server.start()
    job = Job(contender, size, victim, port, times, os.pipe())
    ranks = [FORK.Process(target=job.be_rank, args=(rank,)) for rank in range(size)]
    try:
        for process in ranks:
            process.start()
        for _ in ranks:
            times.get(timeout=TIMEOUT.seconds)
        time.sleep(0.5)
        killed = time.monotonic()
        ranks[victim].kill()
        os.write(job.news[1], bytes(size))
        return 1e3 * (max(times.get(timeout=TIMEOUT.seconds) for _ in ranks[1:]) - killed)
    finally:
        # Stopped first, so that none reports another's end.
        for ending in (signal.SIGSTOP, signal.SIGKILL):
            for child in multiprocessing.active_children():
                assert child.pid is not None
                os.kill(child.pid, ending)
        for child in multiprocessing.active_children():
            child.join()
        for end in job.news:
            os.close(end)


def main() -> None:
    size, rounds = map(int, sys.argv[1:])
    compilation.build()
    compilation.load()
    samples: dict[Contender, list[float]] = {contender: [] for contender in CONTENDERS}
    for _ in range(rounds):
        victim = random.randrange(size)
        for contender, times in samples.items():
            times.append(milliseconds(contender, size, victim))
    print(f"Milliseconds from a kill to the next all_reduce: {size} ranks, {rounds} rounds.\n")
    print("| Survivors are | Backend | Change | Median | Least | Most |")
    print("|---|---|---|---:|---:|---:|")
    for contender, times in samples.items():
        figures = (statistics.median(times), min(times), max(times))
        print(f"| {contender} |", *(f"{figure:.1f} |" for figure in figures))


if __name__ == "__main__":
    main()
