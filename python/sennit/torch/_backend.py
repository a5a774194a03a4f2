"""Makes the backend of each new process group, loading the adapter for the first."""

import os
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from types import ModuleType
from typing import SupportsIndex, cast

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import Backend, ProcessGroup, Store, _DistributedBackendOptions

from sennit.torch import ADAPTER_MODULE, _flight_recorder
from sennit.torch.errors import ArgumentError

NAME = "sennit"

# A counter in the group's store, which rises for as long as any member is compiling.
_COMPILING = "sennit/compiling"
_BEAT_SECONDS = 0.25
# Caps timeouts at a thousand years. Much more would overflow on its way to C++.
_LONGEST_SECONDS = 1000 * 365 * 86400


@dataclass(frozen=True)
class Request:
    """The backend and the options that the program asked for."""

    label: str = NAME  # the backend's name, or Sennit's if it named several or none
    replaces: bool = False
    is_high_priority_stream: bool = False
    passes_for: str = ""  # the torch class, if any, for which isinstance() is true
    is_lazy: bool = False
    replaces_nccl: bool = False
    awaits_reconfigure: bool = False  # the group has no members until it is reconfigured


def install() -> None:
    devices = ["cpu", "cuda"] if torch.version.cuda else ["cpu"]
    dist.Backend.register_backend(NAME, _create, extended_api=True, devices=devices)


def devices() -> list[str]:
    """Returns the device types that a new group serves.

    "cuda" is dropped if there is no GPU, since torch puts its own tensors on the GPU for a backend
    that lists it. Counting GPUs may start CUDA, so it is not done on import.
    """
    listed = dist.Backend.backend_capability[NAME]
    if "cuda" in listed and torch.cuda.device_count() == 0:
        listed.remove("cuda")
    return listed


def is_ours(group: object) -> bool:
    """Returns True if `group` is a process group in which Sennit serves any device."""
    return isinstance(group, ProcessGroup) and any(map(serves, _backends_of(group)))


def serves(group: object) -> bool:
    if group is None:
        group = dist.group.WORLD
    if isinstance(group, ProcessGroup):
        return is_ours(group) and all(map(serves, _backends_of(group)))
    if isinstance(group, Backend):
        with suppress(RuntimeError):  # a backend need not have a name
            return group.name() == NAME
        return False
    if group is None or group == dist.GroupMember.NON_GROUP_MEMBER:
        return False
    raise TypeError(f"sennit: {group!r} is neither a process group nor a backend")


def process_group(store: Store, rank: int, size: int, timeout: timedelta) -> ProcessGroup:
    backend = join(store, rank, size, "ProcessGroup", (), timeout, Request())
    group = ProcessGroup(store, rank, size)
    attach(group, backend)
    return group


def attach(group: ProcessGroup, backend: Backend) -> None:
    for device in devices():
        group._register_backend(torch.device(device), ProcessGroup.BackendType.CUSTOM, backend)
    group._set_default_backend(ProcessGroup.BackendType.CUSTOM)


def join(
    store: Store,
    rank: int,
    size: int,
    name: str,
    global_ranks: Sequence[int],
    timeout: timedelta,
    request: Request,
    parent: Backend | None = None,
) -> Backend:
    """Joins a group through `store`, or if there is a `parent`, as its members `global_ranks`."""
    from sennit.torch import _compound_calls, _futures, _graphs

    timeout = _checked(store, rank, size, timeout)
    adapter = _load_adapter(store, is_speaker=rank == 0 and not any(global_ranks[:1]))
    _compound_calls.install()
    _futures.install()
    _graphs.install()
    adapter.keep_flight_record(_flight_recorder.length())
    gloo_is_lazy = os.environ.get("TORCH_GLOO_LAZY_INIT", "").lower() in (
        "1",
        "y",
        "yes",
        "t",
        "true",
    )
    backend: Backend = adapter.join(
        store,
        rank=rank,
        size=size,
        name=name,
        global_ranks=global_ranks,
        timeout=timeout,
        parent=parent,
        **vars(request) | {"is_lazy": request.is_lazy or gloo_is_lazy},
    )
    return backend


def _checked(store: object, rank: object, size: object, timeout: object) -> timedelta:
    """Refuses arguments of the wrong type, and returns the timeout as the adapter takes it."""
    for name, value, kind, wanted in (
        ("store", store, Store, "a torch.distributed.Store"),
        ("rank", rank, SupportsIndex, "an integer"),
        ("size", size, SupportsIndex, "an integer"),
        ("timeout", timeout, (timedelta, int, float), "a timedelta"),
    ):
        if not isinstance(value, kind):
            message = f"sennit: a group's {name} is {value!r}, but must be {wanted}"
            raise ArgumentError(message, "invalid_argument")
    seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else cast(float, timeout)
    return timedelta(seconds=min(_LONGEST_SECONDS, max(0.0, seconds)))


def _backends_of(group: ProcessGroup) -> list[Backend]:
    return [group._get_backend(device) for device in group._device_types]


def _create(group: _DistributedBackendOptions, options: object) -> Backend:
    if not isinstance(options, Request):
        options = Request(
            is_high_priority_stream=getattr(options, "is_high_priority_stream", False)
        )
    options = replace(options, awaits_reconfigure=getattr(group, "enable_reconfigure", False))
    ranks = group.global_ranks_in_group
    name, parent = (group.group_id, _changed_world()) if ranks else ("default_pg", None)
    return join(
        group.store, group.group_rank, group.group_size, name, ranks, group.timeout, options, parent
    )


def _changed_world() -> Backend | None:
    """Returns the default group's backend, if that has been shrunk or reconfigured.

    Its store may then have died, and a newcomer has another store and other names for its groups.
    """
    for backend in _backends_of(dist.group.WORLD) if dist.group.WORLD else ():
        if getattr(backend, "_changes", 0) or getattr(backend, "_ranks_before_shrinking", ()):
            return backend
    return None


def _load_adapter(store: Store, is_speaker: bool) -> ModuleType:
    from sennit.torch import _trial, compilation

    if ADAPTER_MODULE not in sys.modules:
        if _trial.is_needed() or not compilation.is_built():
            with _beating(store):
                _trial.require()
                compilation.build()
        compilation.load()
    if _trial.is_needed() and is_speaker:
        _trial.notice()
    return sys.modules[ADAPTER_MODULE]


@contextmanager
def _beating(store: Store) -> Iterator[None]:
    done = threading.Event()

    def beat() -> None:
        with suppress(dist.DistError):  # joining will report a broken store
            while not done.wait(_BEAT_SECONDS):
                store.add(_COMPILING, 1)

    thread = threading.Thread(target=beat, name="sennit-compiling")
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
