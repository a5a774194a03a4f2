"""SENNIT_REPLACE: serves the groups that ask for Gloo or NCCL, and warns of any that it cannot."""

import functools
import os
import re
from contextvars import ContextVar
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch._C import _distributed_c10d
from torch.distributed import ProcessGroup
from torch.distributed import distributed_c10d as c10d

from sennit import _library, settings
from sennit.torch import NO_PLAIN_TEXT, _backend, _releases
from sennit.torch._backend import NAME, Request
from sennit.torch._patches import Arguments, Original, wrap
from sennit.torch.errors import BackendError

_RIVALS = {"gloo", "nccl", "nccl2", "nccl-lazy", "nccl-legacy"}
_CLASSES = {"gloo": "ProcessGroupGloo", "nccl": "ProcessGroupNCCL"}

# True while torch makes a group that Sennit does not replace, which must get torch's own backends.
_is_left_alone = ContextVar("is_left_alone", default=False)

# Whether the default group's ranks found that Sennit can serve a newer torch, if they voted on it.
_world_vote: bool | None = None


def install() -> None:
    wrap(
        "_new_process_group_helper",
        _new_group,
        needs="backend backend_options store group_name group_rank group_size timeout",
    )
    for label, name in _CLASSES.items():
        if rival := getattr(_distributed_c10d, name, None):
            _replace_constructor(rival, label)


def _is_on() -> bool:
    # The core warns of misspelt settings. It is loaded only if a variable looks like one of
    # Sennit's.
    if any(re.match("sen+[ie]t", name, re.IGNORECASE) for name in os.environ):
        _library.core().sennit_detail_warn_of_unknown_settings()
    return settings.flag("SENNIT_REPLACE")


@functools.cache
def _warn(what: str, why: str) -> None:
    text = f"{what} is not served by Sennit, though SENNIT_REPLACE is set: {why}."
    if settings.text("SENNIT_SECRET"):
        text += " So it is not encrypted."
    _library.core().sennit_detail_warn(text.encode(errors="backslashreplace"))


def _passes_vote(store: Any, rank: int, size: int, timeout: object) -> bool:
    """A newer torch must pass its trial on every member, or all stay on torch's own backends.

    Whether a group votes depends on the program alone, since a restarted process has no history.
    One that has no `store` to meet through decides alone.
    """
    from sennit.torch import _trial

    patience = timeout if isinstance(timeout, timedelta) else timedelta()
    failure = (
        _trial.own_failure() if store is None else _trial.any_failure(store, rank, size, patience)
    )
    if not failure:
        return True
    problem = f"torch {torch.__version__} is newer than Sennit knows, and {failure}"
    if settings.text("SENNIT_SECRET"):
        raise BackendError(f"sennit: {NO_PLAIN_TEXT}: {problem}", "incompatible")
    if rank == 0 or store is None:
        reason = problem.splitlines()[0].rstrip(".")
        _warn("this job", f"{reason}. It stays on Gloo or NCCL. `sennit build` says more")
    return False


def _can_serve(arguments: Arguments, is_world: bool) -> bool:
    global _world_vote
    if not _releases.is_newer(torch.__version__):
        return True
    if _world_vote is not None:
        return _world_vote
    store, rank = arguments["store"], arguments["group_rank"]
    if arguments.get("enable_reconfigure") or store is None:
        store = None
    elif rank is None:  # this process is not a member
        return True
    else:
        store = dist.PrefixStore(str(arguments["group_name"]), store)
    passes = _passes_vote(store, rank, arguments["group_size"], arguments["timeout"])
    if is_world:
        _world_vote = passes
    return passes


def _new_group(original: Original, arguments: Arguments) -> object:
    global _world_vote
    if is_world := not dist.is_initialized():
        _world_vote = None
    asked, is_on = arguments["backend"], _is_on()
    config = c10d.BackendConfig(asked)
    backends = set(config.get_device_backend_map().values())
    if NAME in backends or is_on:
        _backend.devices()
    if not is_on or not backends <= {*_RIVALS, NAME}:
        if is_on and backends & _RIVALS:
            _warn(f"a group that asks for {str(asked)!r}", "it also names another backend")
        return _leave_alone(original, arguments)
    if NAME not in backends and not _can_serve(arguments, is_world):
        return _leave_alone(original, arguments)

    # The options that are dropped here tune NCCL's communicators.
    request = Request(
        label=asked if asked in _RIVALS else NAME,
        replaces=bool(backends & _RIVALS),
        is_high_priority_stream=getattr(
            arguments["backend_options"], "is_high_priority_stream", False
        ),
        passes_for=_CLASSES["gloo"] if asked == "gloo" else "",
        is_lazy=backends <= _RIVALS - {"gloo"} and arguments.get("device_id") is None,
        replaces_nccl=config.get_device_backend_map().get("cuda") in _RIVALS - {"gloo"},
    )
    group, store = original(**arguments | {"backend": NAME, "backend_options": request})
    if isinstance(group, ProcessGroup):
        # Programs branch on get_backend(), so it answers what they asked for.
        c10d._world.pg_map[group] = (asked, store)
        c10d._world.pg_backend_config[group] = str(c10d.BackendConfig(asked))
    return group, store


def _leave_alone(original: Original, arguments: Arguments) -> object:
    token = _is_left_alone.set(True)
    try:
        group, store = original(**arguments)
    finally:
        _is_left_alone.reset(token)
    # Before 2.14, once any plugin is registered, torch gives "cpu:gloo" no default backend.
    asked = arguments["backend"]
    if ":" in asked and isinstance(group, ProcessGroup) and group.name() == "undefined":
        if _backend.is_ours(group):
            group._set_default_backend(ProcessGroup.BackendType.CUSTOM)
        elif ":gloo" in asked:
            group._set_default_backend(ProcessGroup.BackendType.GLOO)
    return group, store


def _replace_constructor(rival: Any, label: str) -> None:
    """Makes constructing `rival` give a Sennit backend.

    The class itself is changed, since a program may have imported it under any name.
    """
    allocate = rival.__new__

    def new(cls: type, *args: Any, **kwargs: Any) -> object:
        if _is_left_alone.get() or not _is_on():
            return allocate(cls)
        if cls is not rival:
            _warn(
                f"the class {cls.__qualname__}",
                f"a subclass may rely on {rival.__name__}'s own methods",
            )
            return allocate(cls)
        return _construct(label, *args, **kwargs) or allocate(cls)

    rival.__new__ = staticmethod(new)


def _construct(
    label: str,
    store: _distributed_c10d.Store,
    rank: int,
    size: int,
    options: Any = None,
    *,
    timeout: Any = None,
    enable_reconfigure: bool = False,
    **_tuning: object,
) -> object:
    """Joins a group with the arguments of torch's constructors: options or a timeout.

    Returns None if Sennit cannot serve this torch.
    """
    if timeout is None:
        timeout = getattr(options, "_timeout", options)
    if timeout is None:
        timeout = c10d._get_default_timeout(dist.Backend(label))
    awaits_reconfigure = enable_reconfigure or getattr(options, "enable_reconfigure", False)
    meeting = None if awaits_reconfigure else store
    if _releases.is_newer(torch.__version__) and not _passes_vote(meeting, rank, size, timeout):
        return None
    request = Request(
        label=label,
        replaces=True,
        is_high_priority_stream=getattr(options, "is_high_priority_stream", False),
        passes_for=_CLASSES[label],
        is_lazy=label == "nccl",
        replaces_nccl=label == "nccl",
        awaits_reconfigure=awaits_reconfigure,
    )
    ranks = getattr(options, "global_ranks_in_group", ())
    name = getattr(options, "group_name", "") or _CLASSES[label]
    return _backend.join(store, rank, size, name, ranks, timeout, request)
