"""Keeps torch's own records of a group right when that is shrunk or reconfigured."""

import functools
import sys
from typing import Any

from torch.distributed import ProcessGroup
from torch.distributed import distributed_c10d as c10d

from sennit.torch import ADAPTER_MODULE
from sennit.torch._backend import attach, serves
from sennit.torch._patches import Arguments, Original, wrap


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
    return original(**arguments)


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
    """torch's table of a group's ranks would stay as it was."""
    work = original(group, *args, **kwargs)
    if serves(group) and group is c10d.GroupMember.WORLD:
        c10d._world.pg_group_ranks[group] = {rank: rank for rank in range(group.size())}
    return work
