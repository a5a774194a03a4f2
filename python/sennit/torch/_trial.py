"""Tries a torch that is newer than any that Sennit knows: the adapter must compile and pass a test.

The verdict is kept beside the adapter, so that no later process waits a minute for it.
"""

import functools
import os
import subprocess
import sys
from datetime import timedelta

import torch
from torch.distributed import PrefixStore, Store

import sennit
from sennit.torch import _releases, compilation
from sennit.torch.errors import BackendError

_PASSED = "passed"
_TEST_SECONDS = 120
_LINES_KEPT = 12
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
            f"sennit: Sennit {sennit.__version__} does not work with torch {torch.__version__},"
            f" which is newer than it knows. Update Sennit, or use torch {_releases.KNOWN}."
            f" `sennit build` tries again.\n{reason}",
            "incompatible",
        )


@functools.cache
def own_failure() -> str:
    """Returns why this process cannot use its newer torch, or "" if it can."""
    return _try(False)


def any_failure(store: Store, rank: int, size: int, timeout: timedelta) -> str:
    """Returns the first reason that any rank has. All call this, and get the same."""
    keys = PrefixStore(f"sennit/trial/{os.environ.get('TORCHELASTIC_RESTART_COUNT')}", store)
    patience = max(timeout, _VOTE_TIME)
    keys.set(str(rank), f"on rank {rank}, {own_failure()}" if own_failure() else _PASSED)
    if rank == 0:
        keys.wait(names := [str(other) for other in range(size)], patience)
        verdicts = (keys.get(name).decode() for name in names)
        keys.set("all", next((verdict for verdict in verdicts if verdict != _PASSED), _PASSED))
    keys.wait(["all"], patience)
    return "" if (verdict := keys.get("all").decode()) == _PASSED else verdict


def notice() -> None:
    compilation.say(
        f"torch {torch.__version__} is newer than Sennit {sennit.__version__} knows"
        f" ({_releases.KNOWN}). It has passed a short test, and is used."
    )


def _try(afresh: bool) -> str:
    try:
        kept = compilation.library().with_suffix(".verdict")
        if afresh or not kept.exists():
            if not compilation.is_built():  # a lack of tools is no verdict on this torch
                compilation._compiler(), compilation._python_headers()
            with compilation.locked(kept.with_suffix(".trial")):
                if afresh or not kept.exists():
                    (partial := kept.with_suffix(".partial")).write_text(_judge())
                    partial.replace(kept)
        return "" if (verdict := kept.read_text()) == _PASSED else verdict
    except BackendError as error:
        return str(error).removeprefix("sennit: ")


def _judge() -> str:
    try:
        compilation.build()
    except BackendError as error:
        return str(error).removeprefix("sennit: ")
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
        raise BackendError(f"sennit: its self-test took over {_TEST_SECONDS} s") from None
    if result.returncode == 0:
        return _PASSED
    last_lines = "\n".join(result.stderr.splitlines()[-_LINES_KEPT:])
    return f"its self-test ended with status {result.returncode}.\n{last_lines}"
