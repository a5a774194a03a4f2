"""Keeps torch's own records of a group right when that is shrunk or reconfigured."""

import functools
import sys
from typing import Any

from torch.distributed import ProcessGroup
from torch.distributed import distributed_c10d as c10d

from sennit.torch import ADAPTER_MODULE
from sennit.torch._backend import attach, serves
from sennit.torch._patches import Arguments, Original, wrap
from sennit.torch.errors import ArgumentError


def install() -> None:
    wrap("_finalize_shrunk_group", _finalize_shrunk_group)
    wrap("_create_shrunk_process_group", _create_shrunk_group)
    group_class: Any = ProcessGroup
    if original := getattr(group_class, "reconfigure", None):
        group_class.reconfigure = functools.partialmethod(_reconfigure, original)


def _finalize_shrunk_group(original: Original, arguments: Arguments) -> object:
    """The survivors may have left out more ranks than this one did.

    torch also takes the excluded ranks for global ones here, though they are the group's own.
    """
    if kept := getattr(arguments["new_backend"], "_ranks_before_shrinking", None):
        ranks = c10d.get_process_group_ranks(arguments["group_info"]["process_group"])
        arguments["excluded_ranks_set"] = set(ranks) - {ranks[rank] for rank in kept}
    group = original(**arguments)
    if kept and isinstance(group, ProcessGroup) and group is c10d.GroupMember.WORLD:
        _renumber_world(group)
    return group


def _create_shrunk_group(original: Original, arguments: Arguments) -> object:
    """torch connects anew to a store that may have died.

    It also marks the group as Gloo's or NCCL's, and DDP would cast the backend to their class.
    """
    backend, metadata = arguments["new_backend"], arguments["metadata"]
    if not serves(backend):
        return original(**arguments)
    store = sys.modules[ADAPTER_MODULE].shared_store(metadata["store"])
    group = original(**arguments | {"metadata": metadata | {"store": store}})
    attach(group, backend)
    return group


def _reconfigure(group: ProcessGroup, original: Original, *args: Any, **kwargs: Any) -> object:
    """torch's tables of ranks would stay as they were."""
    if not serves(group) or group not in c10d._world.pg_group_ranks:
        return original(group, *args, **kwargs)
    if group is not c10d.GroupMember.WORLD:  # its new members might have no global ranks
        message = "sennit: reconfigure the default group, and then make this one again"
        raise ArgumentError(message, "invalid_argument")
    work = original(group, *args, **kwargs)
    _renumber_world(group)
    return work


def _renumber_world(world: ProcessGroup) -> None:
    """Gives the members of every group the global ranks that they have now.

    One that is no longer in the world gets a negative number, which no call can name.
    """
    tables = c10d._world.pg_group_ranks
    tables[world] = {rank: rank for rank in range(world.size())}
    global_ranks = {process: rank for rank, process in enumerate(_processes_of(world))}
    for group in tables:
        if (
            isinstance(group, ProcessGroup)
            and serves(group)
            and (processes := _processes_of(group))
        ):
            tables[group] = {global_ranks.get(p, ~rank): rank for rank, p in enumerate(processes)}
    _forget_meshes()


def _processes_of(group: ProcessGroup) -> list[int]:
    backend: Any = group._get_backend(group._device_types[0])
    return list(backend._processes)


def _forget_meshes() -> None:
    """DTensor's caches would take a new mesh for an old one of the same shape."""
    if redistribution := sys.modules.get("torch.distributed.tensor._redistribute"):
        from torch.distributed.tensor.debug import _clear_sharding_prop_cache

        _clear_sharding_prop_cache()
        redistribution._gen_transform_infos.cache_clear()
        redistribution.clear_redistribute_planner_cache()
