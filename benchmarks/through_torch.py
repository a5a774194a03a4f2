"""The benchmarks that go through torch.distributed. scripts/benchmark runs it under torchrun."""

import itertools
import statistics
import subprocess
import sys
import time
import warnings
from array import array
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import cast

import torch
import torch.distributed as dist
import torch.testing._internal.distributed.fake_pg  # registers the backend "fake"
from torch import nn
from torch.distributed import _functional_collectives as functional
from torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks import noop_hook
from torch.nn.parallel import DistributedDataParallel

Call = Callable[[], object]
Group = dist.ProcessGroup
Contender = tuple[Call, Callable[[], AbstractContextManager[None]]]  # a call and its setting


def new_group(backend: str) -> Group:
    return cast(Group, dist.new_group(backend=backend))


def say(text: str) -> None:
    if dist.get_rank() == 0:
        print(text, flush=True)


def time_batch(call: Call, calls: int) -> float:
    """Seconds per call, on the slowest rank."""
    dist.barrier()
    start = time.perf_counter()
    for _ in range(calls):
        call()
    seconds = torch.tensor((time.perf_counter() - start) / calls)
    dist.all_reduce(seconds, dist.ReduceOp.MAX)
    return seconds.item()


def time_by_turns(contenders: list[Contender], seconds: float = 0.01) -> list[list[float]]:
    """Nine samples of each contender's microseconds per call, from batches of `seconds` or so."""
    batches = []
    for call, setting in contenders:
        with setting():
            time_batch(call, 2)
            # A few calls say little on a busy machine, so the batch grows until it lasts.
            batch = 2
            while time_batch(call, batch) * batch < seconds:
                batch *= 2
            batches.append(batch)
    samples: list[list[float]] = [[] for _ in contenders]
    for _ in range(9):
        for (call, setting), batch, times in zip(contenders, batches, samples, strict=True):
            with setting():
                times.append(time_batch(call, batch) * 1e6)
    return samples


def median_ratio(above: list[float], below: list[float]) -> float:
    return statistics.median(one / other for one, other in zip(above, below, strict=True))


def operations(size: int, group: Group) -> dict[str, Call]:
    rank, ranks = dist.get_rank(), dist.get_world_size()
    part = torch.zeros(max(size // 4 // ranks, 1))
    data, other = part.repeat(ranks), part.repeat(ranks)
    roots = itertools.cycle(range(ranks))
    turns = {0: (dist.send, dist.recv), 1: (dist.recv, dist.send)}.get(rank, ())
    return {
        "all_reduce": lambda: dist.all_reduce(data, group=group),
        "broadcast": lambda: dist.broadcast(data, next(roots), group),
        "all_gather": lambda: dist.all_gather_into_tensor(data, part, group),
        "reduce_scatter": lambda: dist.reduce_scatter_tensor(part, data, group=group),
        "all_to_all": lambda: dist.all_to_all_single(other, data, group=group),
        "ping_pong": lambda: [turn(data, 1 - rank, group) for turn in turns],
    }


def gloo() -> None:
    groups = [new_group(name) for name in ("sennit", "gloo")]
    for size in (8, 1 << 10, 16 << 10, 256 << 10, 4 << 20, 64 << 20):
        calls = [operations(size, group) for group in groups]
        for name in dict.fromkeys(sys.argv[2:] or calls[0]):
            own, rivals = time_by_turns([(one[name], nullcontext) for one in calls])
            say(f"{name} {size} {statistics.median(own):.3f} {median_ratio(rivals, own):.3f}")


@contextmanager
def busy_machine() -> Iterator[None]:
    spinners = [subprocess.Popen(["sh", "-c", "while true; do true; done"]) for _ in range(2)]
    try:
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()


def habits_on(group: Group) -> dict[str, Contender]:
    after, before = ((group.rank() + step) % group.size() for step in (1, -1))
    short, long, inbox = torch.zeros(256), torch.zeros(1 << 18), torch.zeros(1 << 18)
    many = [short.clone() for _ in range(100)]
    strided = long.view(512, 512)[:, :256]

    def blocking(data: torch.Tensor) -> Call:
        return lambda: dist.all_reduce(data, group=group)

    def post() -> dist.Work:
        return dist.all_reduce(short, group=group, async_op=True)

    def shift() -> None:
        receive = dist.P2POp(dist.irecv, inbox, before, group)
        for work in dist.batch_isend_irecv([receive, dist.P2POp(dist.isend, long, after, group)]):
            work.wait()

    @contextmanager
    def pending_receive() -> Iterator[None]:
        work = group.recv([torch.zeros(1)], before, 1)
        yield
        group.send([torch.zeros(1)], after, 1).wait()
        work.wait()

    calls: dict[str, Call] = {
        "1 KiB, blocking": blocking(short),
        "1 KiB, waiting for its Work": lambda: post().wait(),
        "1 KiB, waiting for its future": lambda: post().get_future().wait(),
        "1 KiB, functional": lambda: functional.wait_tensor(
            functional.all_reduce(short, "sum", group)
        ),
        "100 of 1 KiB, coalesced": lambda: dist.all_reduce_coalesced(many, group=group),
        "512 KiB, strided": blocking(strided),
        "1 MiB by `batch_isend_irecv`": shift,
    }
    contenders: dict[str, Contender] = {name: (call, nullcontext) for name, call in calls.items()}
    return contenders | {
        "1 KiB, with a receive pending": (blocking(short), pending_receive),
        "1 KiB, beside two busy programs a rank": (blocking(short), busy_machine),
        "1 MiB, beside the same": (blocking(long), busy_machine),
    }


def habits() -> None:
    sennits, gloos = (habits_on(new_group(name)) for name in ("sennit", "gloo"))
    say("| Call | µs | Cost beside a blocking 1 KiB | Speed-up over Gloo |\n|---|---:|---:|---:|")
    for name in sennits:
        plain, own, rivals = time_by_turns(
            [sennits["1 KiB, blocking"], sennits[name], gloos[name]], 0.05
        )
        figures = (statistics.median(own), median_ratio(own, plain), median_ratio(rivals, own))
        say(f"| {name} | " + " | ".join(f"{figure:.1f}" for figure in figures) + " |")


def latency() -> None:
    data = torch.zeros(2)
    groups = {name: new_group(name) for name in ("sennit", "fake")}
    times: dict[str, list[int]] = {name: [] for name in groups}
    # A list that grew would take a page fault every 128 calls, and that would be the percentile.
    batch = array("q", range(2000))
    for _, name in itertools.product(range(50), groups):
        dist.barrier()
        for call in range(len(batch)):
            start = time.perf_counter_ns()
            dist.all_reduce(data, group=groups[name])
            batch[call] = time.perf_counter_ns() - start
        times[name] += batch
    for name, samples in times.items():
        percentiles = [value / 1e3 for value in statistics.quantiles(samples, n=100)]
        label = "Sennit" if name == "sennit" else "no backend"
        say(
            f"{label:10} median {percentiles[49]:.2f} us   99th percentile {percentiles[98]:.2f} us"
        )


def training_step(backend: str | None) -> Call:
    """A step of a language model with 5.3 million weights, on 256 tokens for each rank."""
    words, width = 4096, 256
    layer = nn.TransformerEncoderLayer(width, 4, 4 * width, dropout=0, batch_first=True)
    encoder = nn.TransformerEncoder(layer, 4)
    model = DistributedDataParallel(
        nn.Sequential(nn.Embedding(words, width), encoder, nn.Linear(width, words)),
        process_group=new_group(backend or "sennit"),
    )
    if backend is None:
        model.register_comm_hook(None, noop_hook)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    tokens, targets = torch.randint(words, (2, 4, 64))

    def step() -> None:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(tokens).flatten(0, 1), targets.flatten()).backward()
        optimizer.step()

    return step


def ddp() -> None:
    backends = {"Sennit": "sennit", "Gloo": "gloo", "no communication": None}
    times = time_by_turns([(training_step(name), nullcontext) for name in backends.values()], 0.5)
    for name, own in zip(backends, times, strict=True):
        rate, speed_up = 1e6 / statistics.median(own), median_ratio(times[1], own)
        say(f"{name:17} {rate:5.1f} steps/s, {speed_up:.2f} times Gloo's")


def main() -> None:
    warnings.simplefilter("ignore", FutureWarning)
    torch.set_num_threads(1)
    dist.init_process_group("sennit")
    {"gloo": gloo, "habits": habits, "latency": latency, "ddp": ddp}[sys.argv[1]]()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
