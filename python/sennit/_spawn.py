"""Runs a function on several processes of this host, with no launcher."""

import ctypes
import multiprocessing
import os
import pickle
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from sennit import _group
from sennit._checks import integer
from sennit._group import Group
from sennit.errors import Error

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")

_PR_SET_PDEATHSIG = 1
# An error with one of these causes follows from what another rank did. That rank gets this many
# seconds to report a fault of its own.
_ECHOES = ("dead", "departed", "aborted")
_ECHO_PATIENCE = 2.0


class RankTraceback(Exception):  # noqa: N818
    """The cause of an exception that `spawn` raises: where that was raised, and on which rank."""


@dataclass
class _Report:
    """How a rank's function ended. Its value is pickled apart, since loading that can fail."""

    value: bytes  # the result, or the exception
    trace: str | None = None  # if it raised


def spawn(
    function: Callable[Concatenate[Group, _Parameters], _Result],
    size: int,
    /,
    *arguments: _Parameters.args,
    **options: _Parameters.kwargs,
) -> list[_Result]:
    """Calls `function(group, *arguments, **options)` on `size` new processes. Returns the results.

    Each process imports the program's main module afresh, so call this under
    `if __name__ == "__main__":`. The function, its arguments and its results are pickled.

    Raises:
        Exception: The first that a rank raised, with the rank and its traceback as the cause. If a
            rank died first, an Error that names it. No rank lives on after either.
    """
    if (size := integer("size", size)) < 1:
        raise Error(f"sennit: the size is {size}, but must be 1 or more", "invalid_argument")
    task = _pickled_task(function, arguments, options)
    context = multiprocessing.get_context("spawn")
    processes: list[BaseProcess] = []
    pipes: list[Connection] = []
    with tempfile.TemporaryDirectory(prefix="sennit-") as folder:
        # A rank that fails to start would never read a long task from a pipe.
        Path(folder, "task").write_bytes(task)
        try:
            for rank in range(size):
                pipe, theirs = context.Pipe(duplex=False)
                pipes.append(pipe)
                with theirs:
                    given = (folder, rank, size, os.getpid(), theirs)
                    process = context.Process(target=_be_rank, args=given, name=f"rank {rank}")
                    process.start()
                processes.append(process)
            results = _collect(processes, pipes)
            for started in processes:
                started.join()
            return results
        finally:
            # All stop before any dies, so that none sees another's death and prints an error.
            for signal_number in (signal.SIGSTOP, signal.SIGKILL):
                for started in processes:
                    if started.pid is not None and started.is_alive():
                        os.kill(started.pid, signal_number)
            for started in processes:
                started.join()
            for pipe in pipes:
                pipe.close()


def _pickled_task(function: object, *arguments: object) -> bytes:
    is_in_main = getattr(function, "__module__", None) == "__main__"
    main_file = getattr(sys.modules["__main__"], "__file__", "<stdin>")
    try:
        if not callable(function):
            raise TypeError(f"a {type(function).__name__} is no function")
        if is_in_main and main_file == "<stdin>":
            raise TypeError("new processes cannot import a notebook or an interactive session")
        return pickle.dumps((function, *arguments))
    except Exception as error:
        raise Error(
            f"sennit: spawn cannot pass on the function and its arguments: {error}. Each must"
            " be picklable, so define the function at the top level of a file.",
            "invalid_argument",
        ) from error


def _be_rank(folder: str, rank: int, size: int, parent: int, pipe: Connection) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        return
    os.set_inheritable(pipe.fileno(), False)
    # What a rank has printed must not die with it.
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(line_buffering=True)
    try:
        function, arguments, options = pickle.loads(Path(folder, "task").read_bytes())
        _group.is_spawned = True
        group = Group.from_address(f"file://{folder}", rank, size)
        report = _Report(pickle.dumps(function(group, *arguments, **options)))
    except BaseException as error:
        # The group stays open, so that this fault causes no errors on other ranks.
        pipe.send(_report_of(error, rank))
        while True:
            time.sleep(60)
    group.close()
    pipe.send(report)


def _report_of(error: BaseException, rank: int) -> _Report:
    trace = "".join(traceback.format_exception(error)).rstrip()
    if isinstance(error, SystemExit):
        error = _stand_in(rank, f"called sys.exit({error.code!r}), and so gave no result")
    try:
        return _Report(pickle.dumps(error), trace)
    except Exception:
        return _Report(b"", trace)


def _stand_in(rank: int, what: str, cause: str = "aborted") -> Error:
    return Error(f"sennit: rank {rank} {what}", cause, [rank])


def _collect(processes: list[BaseProcess], pipes: list[Connection]) -> list[Any]:
    results: list[Any] = [None] * len(pipes)
    waiting = set(range(len(pipes)))
    echo: Error | None = None
    deadline = float("inf")
    while waiting and (left := deadline - time.monotonic()) > 0:
        # A rank's own children may keep its pipe open, so a death is also looked for now and then.
        ready = wait([pipes[rank] for rank in waiting], min(left, 0.25))
        ended = (rank for rank in waiting if pipes[rank] in ready or not processes[rank].is_alive())
        for rank in sorted(ended):
            waiting.remove(rank)
            results[rank], fault = _outcome(rank, processes[rank], pipes[rank])
            if fault is None:
                continue
            if not (
                isinstance(fault, Error) and fault.cause in _ECHOES and rank not in fault.ranks
            ):
                raise fault
            echo, deadline = echo or fault, min(deadline, time.monotonic() + _ECHO_PATIENCE)
        if echo is not None and waiting.isdisjoint(echo.ranks):
            break
    if echo is not None:
        raise echo
    return results


def _outcome(rank: int, process: BaseProcess, pipe: Connection) -> tuple[Any, BaseException | None]:
    """Returns a rank's result, or its fault."""
    try:
        if not pipe.poll():
            raise EOFError
        report: _Report = pipe.recv()
    except (EOFError, OSError):
        process.join(_ECHO_PATIENCE)
        status = process.exitcode or 0
        how = (
            f"was killed: {signal.strsignal(-status)}"
            if status < 0
            else f"exited with status {status}"
        )
        if status == 1:
            how += '.\nIf it failed to start, call spawn under `if __name__ == "__main__":`.'
        return None, _stand_in(rank, f"(pid {process.pid}) {how}", "dead")
    if report.trace is None:
        return pickle.loads(report.value), None
    try:
        fault = pickle.loads(report.value)
    except Exception:
        fault = _stand_in(rank, f"raised {report.trace.splitlines()[-1]}")
    fault.__cause__ = RankTraceback(f"on rank {rank}:\n{report.trace}")
    return None, fault
