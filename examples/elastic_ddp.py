"""Trains with DDP twice: undisturbed, and while rank 0 is killed and a new process takes its place.

python examples/elastic_ddp.py

The main process stands in for a launcher. It starts the workers, and says who belongs to the group.
"""

import itertools
import multiprocessing
import os
import signal
import sys
import tempfile
from dataclasses import dataclass
from multiprocessing.connection import wait
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import sennit

RANKS, STEPS, FATAL_STEP = 3, 60, 25


@dataclass
class Progress:
    model: nn.Module
    optimizer: torch.optim.Optimizer
    step: int = 0


def catch_up(progress: Progress) -> None:
    """Copies the state of the rank that is furthest. A failed step may have ended on some ranks."""
    steps = torch.empty(dist.get_world_size(), dtype=torch.int64)
    dist.all_gather(list(steps.split(1)), torch.tensor([progress.step]))
    state = [progress.model.state_dict(), progress.optimizer.state_dict()]
    dist.broadcast_object_list(state, src=int(steps.argmax()))
    progress.model.load_state_dict(state[0])
    progress.optimizer.load_state_dict(state[1])
    progress.step = int(steps.max())


def train(progress: Progress, fatal_step: int | None) -> None:
    network = DistributedDataParallel(progress.model)
    while progress.step < STEPS:
        # A batch belongs to a step and a rank, whichever process holds that rank.
        generator = torch.Generator().manual_seed(progress.step * RANKS + dist.get_rank())
        x = torch.randn(32, 8, generator=generator)
        progress.optimizer.zero_grad()
        loss = nn.functional.mse_loss(network(x), x.sin().sum(dim=1, keepdim=True))
        if progress.step == fatal_step:
            os.kill(os.getpid(), signal.SIGKILL)
        loss.backward()
        progress.optimizer.step()
        progress.step += 1


def work(folder: Path, name: str, first_epoch: int, fatal_step: int | None) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 64), nn.Tanh(), nn.Linear(64, 1))
    progress = Progress(model, torch.optim.Adam(model.parameters(), lr=0.01))

    store = dist.FileStore(str(folder / "store"))
    dist.init_process_group("sennit", store=store, rank=0, world_size=1, enable_reconfigure=True)
    store.set(f"handle/{name}", dist._get_reconfigure_handle())
    for epoch in itertools.count(first_epoch):
        members = store.get(f"members/{epoch}").decode().split()
        handles = [store.get(f"handle/{member}").decode() for member in members]
        try:
            dist._reconfigure(epoch, handles).wait()
            catch_up(progress)
            print(f"  {name} is rank {dist.get_rank()} from step {progress.step}\n", end="")
            train(progress, fatal_step)
            break
        except sennit.Error as error:
            if error.cause not in ("dead", "departed"):
                raise
            print(f"  {name} lost rank {error.ranks[0]} in step {progress.step}\n", end="")
    if dist.get_rank() == 0:
        torch.save(nn.utils.parameters_to_vector(model.parameters()), folder / "weights")
    dist.destroy_process_group()


def launch(folder: Path, fatal_step: int | None) -> torch.Tensor:
    """Runs a job, replaces any worker that is killed, and returns the final weights."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch._dynamo"])  # which DDP imports, slowly
    store = dist.FileStore(str(folder / "store"))
    names = (f"worker-{number}" for number in itertools.count())

    def start(epoch: int, fatal_step: int | None = None) -> multiprocessing.process.BaseProcess:
        name = next(names)
        arguments = (folder, name, epoch, fatal_step)
        worker = context.Process(target=work, name=name, args=arguments, daemon=True)
        worker.start()
        return worker

    workers = [start(0, fatal_step if rank == 0 else None) for rank in range(RANKS)]
    for epoch in itertools.count():
        store.set(f"members/{epoch}", " ".join(worker.name for worker in workers))
        ended = wait([worker.sentinel for worker in workers])
        rank = next(rank for rank, worker in enumerate(workers) if worker.sentinel in ended)
        workers[rank].join()
        if workers[rank].exitcode == 0:
            break
        if workers[rank].exitcode != -signal.SIGKILL:
            sys.exit(f"{workers[rank].name} failed")
        workers[rank] = start(epoch + 1)
    for worker in workers:
        worker.join()
    weights: torch.Tensor = torch.load(folder / "weights")
    return weights


def main() -> None:
    results = []
    for title, fatal_step in [("Undisturbed:", None), ("With a kill:", FATAL_STEP)]:
        print(title, flush=True)
        with tempfile.TemporaryDirectory() as folder:
            results.append(launch(Path(folder), fatal_step))
    if not torch.equal(*results):
        sys.exit("The weights differ.")
    print(f"After {STEPS} steps, all {results[0].numel()} weights have the same bits.")


if __name__ == "__main__":
    main()
