"""Tries a torch that is newer than any that Sennit knows: the adapter must compile and pass a test.

The verdict is kept beside the adapter, so that no later process waits a minute for it.
"""

import functools
import hashlib
import os
import subprocess
import sys
import time
from array import array
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import torch
from torch.distributed import Store

import sennit.torch
from sennit.torch import _releases, compilation
from sennit.torch.errors import BackendError

_TEST_SECONDS = 120
_LINES_KEPT = 12
# A failure may be the host's, as when memory is short, so it is not kept for good.
_FAILURE_SECONDS = 3600
# How long a rank waits for the others' verdicts, at least.
_VOTE_TIME = timedelta(minutes=10)
# The test is a job of its own, on this host.
_NOT_INHERITED = ("SENNIT_", "TORCHELASTIC_", "MASTER_", "RANK", "WORLD_SIZE", "LOCAL_RANK")


def is_needed() -> bool:
    return _releases.is_newer(torch.__version__)


def require(*, afresh: bool = False) -> None:
    """Raises unless this torch is a known one, or passes."""
    if is_needed() and (reason := _try(afresh) if afresh else own_failure()):
        raise BackendError(
            f"sennit: torch {torch.__version__} is newer than Sennit {sennit.__version__} knows,"
            f" and {reason}\nMend that and run `sennit build`, or else update Sennit, or use torch"
            f" {_releases.KNOWN}.",
            "incompatible",
        )


@functools.cache
def own_failure() -> str:
    """Returns why this process cannot use its newer torch, or "" once its adapter is loaded."""
    return _try(False)


def any_failure(store: Store, rank: int, size: int, timeout: timedelta) -> str:
    """Returns the first reason that any rank has. All call this, and get the same.

    They meet in a group of the core's, which does not depend on torch's release.
    """
    patience = max(timeout, _VOTE_TIME)
    try:
        with sennit.Group(store, rank, size, name="trial of torch", timeout=patience) as group:
            first = array("q", [rank if own_failure() else size])
            group.all_reduce(first, "min")
            if first[0] == size:
                return ""
            return f"on rank {first[0]}, {group.broadcast_object(own_failure(), first[0])}"
    except sennit.Error as error:
        raise BackendError(str(error), error.cause, error.ranks) from None


def kept_verdict() -> str | None:
    """Returns "" if this torch has passed, the reason if it has just failed, and otherwise None."""
    if _pass_file().exists():
        return ""
    with suppress(OSError):
        if time.time() - _failure_file().stat().st_mtime < _FAILURE_SECONDS:
            return _failure_file().read_text(errors="replace")
    return None


@functools.cache
def notice() -> None:
    compilation.say(
        f"torch {torch.__version__} is newer than Sennit {sennit.__version__} knows"
        f" ({_releases.KNOWN}). It has passed a short test, and is used."
    )


def _pass_file() -> Path:
    return compilation.library().with_suffix(".passed")


def _failure_file() -> Path:
    """Another compiler gets another try."""
    compiler = hashlib.sha256(os.environb.get(b"CXX", b"")).hexdigest()[:8]
    return compilation.library().with_suffix(f".{compiler}.failed")


def _try(afresh: bool) -> str:
    if sennit.torch._registration_error is not None:
        return f"it has changed ({sennit.torch._registration_error!r})."
    try:
        reason = None if afresh else kept_verdict()
        if reason is None:
            if not compilation.is_built():  # a lack of tools is no verdict on this torch
                compilation._compiler(), compilation._python_headers()
            with compilation.locked(_pass_file().with_suffix(".trial")):
                if afresh or (reason := kept_verdict()) is None:
                    _keep(reason := _judge())
        if not reason:
            compilation.build()
            compilation.load()
        return reason
    except BackendError as error:
        return str(error).removeprefix("sennit: ")


def _keep(reason: str) -> None:
    for file in (_pass_file(), _failure_file()):
        file.unlink(missing_ok=True)
    (partial := _pass_file().with_suffix(".partial")).write_text(reason, errors="replace")
    partial.replace(_failure_file() if reason else _pass_file())


def _judge() -> str:
    try:
        compilation.build()
    except BackendError as error:
        return str(error).removeprefix("sennit: ")
    compilation.say("testing the adapter on two processes")
    # An adapter that does not suit this torch may crash, so the test has a process of its own.
    variables = {
        name: text for name, text in os.environ.items() if not name.startswith(_NOT_INHERITED)
    }
    variables |= {"SENNIT_INTERFACES": "lo"}
    variables |= {"CUDA_VISIBLE_DEVICES": "", "NCCL_IB_DISABLE": "1"}
    try:
        result = subprocess.run(
            [sys.executable, "-m", "sennit.torch._self_test", str(compilation.library())],
            env=variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_TEST_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return f"its self-test took over {_TEST_SECONDS} s."
    if result.returncode == 0:
        return ""
    last_lines = "\n".join(result.stderr.splitlines()[-_LINES_KEPT:])
    return f"its self-test ended with status {result.returncode}.\n{last_lines}"
