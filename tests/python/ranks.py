"""Runs a function on several ranks. They are forked, because importing torch takes seconds."""

import functools
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from contextlib import suppress
from datetime import timedelta
from multiprocessing.connection import wait
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

from sennit.torch import compilation

ROOT = Path(__file__).parents[2]
# Only a hang reaches these, however busy the machine is.
PATIENCE = 120
GROUP_TIMEOUT = timedelta(seconds=90)

# A thread pool does not survive a fork.
torch.set_num_threads(1)
_fork = multiprocessing.get_context("fork")


@functools.cache
def load_adapter():
    compilation.build()
    compilation.load()


def numbered(rank, *shape, dtype=torch.float32):
    """Small integers, so that sums are exact, and distinct in every element and on every rank."""
    count = torch.Size(shape).numel()
    return (torch.arange(count) * 8 + rank + 1).to(dtype).reshape(shape)


def total(size, *shape, dtype=torch.float32):
    """The sum of `numbered` over `size` ranks."""
    return sum(numbered(rank, *shape, dtype=dtype) for rank in range(size))


def check_all_reduce(group=None):
    """The group can sum."""
    x = numbered(dist.get_rank(group), 5)
    dist.all_reduce(x, group=group)
    assert torch.equal(x, total(dist.get_world_size(group), 5))


def event():
    """A signal between ranks that does not pass through the backend. Make it before they start."""
    return _fork.Event()


def run(size, body, *, backend="sennit", timeout=GROUP_TIMEOUT, env=None, dying=()):
    """Returns what body(rank) returns on each rank, and fails if any raises, hangs or dies.

    The ranks have joined a world on `backend`, unless that is False. Those in `dying` must end
    their process instead of returning. The others stay until all are done, so that no rank learns
    anything from another's exit.
    """
    load_adapter()
    with tempfile.TemporaryDirectory() as folder:

        def be_rank(rank, report):
            os.setpgid(0, 0)
            os.environ.update(env or {})
            signal.signal(signal.SIGINT, signal.default_int_handler)
            torch.set_num_threads(1)  # remakes torch's pool now, before two threads race to
            try:
                if backend is not False:
                    dist.init_process_group(backend, f"file://{folder}/store", timeout, size, rank)
                outcome = pickle.dumps((None, body(rank)))
            except BaseException:
                outcome = pickle.dumps((traceback.format_exc(), None))
            report.send_bytes(outcome)
            time.sleep(PATIENCE)

        processes, reports = [], {}
        try:
            for rank in range(size):
                receiver, sender = _fork.Pipe(duplex=False)
                with sender:
                    processes.append(_fork.Process(target=be_rank, args=(rank, sender)))
                    processes[-1].start()
                reports[receiver] = rank
            return _collect(reports, processes, dying)
        finally:
            for process in processes:
                _kill_group(process.pid)
                process.kill()
            for process in processes:
                process.join()


def _collect(reports, processes, dying):
    values = [None] * len(reports)
    deadline = time.monotonic() + PATIENCE
    while reports:
        ready = wait(reports, deadline - time.monotonic())
        assert ready, f"ranks {sorted(reports.values())} hang"
        for report in ready:
            rank = reports.pop(report)
            try:
                with report:
                    failure, values[rank] = pickle.loads(report.recv_bytes())
            except EOFError:
                processes[rank].join()
                assert rank in dying, f"rank {rank} died with status {processes[rank].exitcode}"
                continue
            if failure:
                pytest.fail(f"rank {rank}: {failure}", pytrace=False)
            assert rank not in dying, f"rank {rank} lives"
    return values


def _kill_group(leader):
    with suppress(ProcessLookupError):
        os.killpg(leader, signal.SIGKILL)


def run_programs(*commands, env=None, status=0):
    """Runs commands side by side, checks how they end, and returns each one's output."""
    load_adapter()
    env = os.environ | {"OMP_NUM_THREADS": "1"} | (env or {})
    processes, outputs = [], []
    with tempfile.TemporaryDirectory() as folder:
        logs = [Path(folder, f"{index}.log") for index in range(len(commands))]
        try:
            for command, log in zip(commands, logs, strict=True):
                with log.open("w") as file:
                    options = {"stdout": file, "stderr": file, "start_new_session": True}
                    processes.append(subprocess.Popen(command, env=env, cwd=folder, **options))
            for process in processes:
                process.wait(2 * PATIENCE)
        finally:
            for process, log in zip(processes, logs, strict=False):
                _kill_group(process.pid)
                process.wait()
                outputs.append(log.read_text(errors="replace"))
                print(outputs[-1])  # pytest shows it after a failure
    assert [process.returncode for process in processes] == [status] * len(commands)
    return outputs


def python(*arguments, **options):
    """Runs a fresh interpreter, and returns its output."""
    return run_programs([sys.executable, *arguments], **options)[0]
