"""Raises the errors of calls that returned before they ran: at a replay, and at destruction."""

import functools
import sys
from typing import Any

import torch
from torch.distributed import distributed_c10d as c10d

from sennit.torch import ADAPTER_MODULE


@functools.cache
def install() -> None:
    adapter = sys.modules[ADAPTER_MODULE]
    graph_class: Any = torch.cuda.CUDAGraph
    capture_end, replay = graph_class.capture_end, graph_class.replay

    @functools.wraps(capture_end)
    def note_groups(graph: Any, *args: object, **kwargs: object) -> object:
        graph._sennit_backends = [(one, one._changes) for one in adapter.take_capturing()]
        return capture_end(graph, *args, **kwargs)

    @functools.wraps(replay)
    def check_and_replay(graph: object, *args: object, **kwargs: object) -> object:
        for backend, changes in getattr(graph, "_sennit_backends", ()):
            backend._check_replay(changes)
        return replay(graph, *args, **kwargs)

    graph_class.capture_end, graph_class.replay = note_groups, check_and_replay


def destroy(original: Any, arguments: dict[str, Any]) -> None:
    """Raises, once the groups are gone, an error that has only been printed so far."""
    group = arguments["group"]
    is_world = group is None or group is c10d.GroupMember.WORLD
    groups = [one for one in c10d._world.pg_map if is_world or one is group]
    backends: list[Any] = [
        one._get_backend(device) for one in groups for device in one._device_types
    ]
    del groups
    original(**arguments)
    adapter = sys.modules.get(ADAPTER_MODULE)
    for backend in backends:
        if adapter is not None and type(backend) is adapter.Backend:
            backend._raise_if_unseen()
