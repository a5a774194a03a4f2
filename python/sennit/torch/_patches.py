"""Wraps the few functions of torch.distributed that know Gloo and NCCL by name.

Each leaves the groups of other backends as they would be without it.
"""

import functools
import inspect
import sys
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import ProcessGroup
from torch.distributed import distributed_c10d as c10d

from sennit.torch import ADAPTER_MODULE, _graphs
from sennit.torch._backend import is_ours, serves

# Each wrapper gets torch's function and the call's arguments, by name and with their defaults.
Arguments = dict[str, Any]
Original = Callable[..., Any]


def install() -> None:
    wrap("destroy_process_group", _graphs.destroy)
    wrap("_get_split_source", _split_source)
    wrap("_get_pg_default_device", _default_device)
    if torch.__version__ < "2.14":
        wrap("monitored_barrier", _monitored_barrier)
        wrap("_set_pg_timeout", _set_timeout)
    for wrapper in (_register_backend, _set_default_backend, _get_backend_name):
        _wrap_method(wrapper)


def _is_idle() -> bool:
    """No group is Sennit's until the adapter is loaded. This spares a torch that has changed."""
    return ADAPTER_MODULE not in sys.modules


def _wrap_method(wrapper: Callable[..., object]) -> None:
    original = getattr(ProcessGroup, wrapper.__name__)

    @functools.wraps(original)
    def wrapped(group: ProcessGroup, *args: object, **kwargs: object) -> object:
        if _is_idle():
            return original(group, *args, **kwargs)
        return wrapper(group, original, *args, **kwargs)

    setattr(ProcessGroup, wrapper.__name__, wrapped)


def wrap(name: str, wrapper: Callable[[Original, Arguments], object], needs: str = "") -> None:
    """A wrapper that must run before the adapter is loaded lists the parameters that it `needs`."""
    # An unsupported torch may lack the function, and must still be importable.
    if (original := getattr(c10d, name, None)) is None:
        return
    if needs and (gone := set(needs.split()) - set(inspect.signature(original).parameters)):
        raise TypeError(f"{name} has no parameter {min(gone)}")

    @functools.wraps(original)
    def wrapped(*args: object, **kwargs: object) -> object:
        if not needs and _is_idle():
            return original(*args, **kwargs)
        call = inspect.signature(original).bind(*args, **kwargs)
        call.apply_defaults()
        return wrapper(original, call.arguments)

    for module in (c10d, dist):
        if getattr(module, name, None) is original:
            setattr(module, name, wrapped)


def _split_source(original: Original, arguments: Arguments) -> object:
    """torch would hand Sennit's backend to NCCL, as the communicator to split a new group from."""
    source = original(**arguments)
    return None if source is not None and serves(source) else source


def _default_device(original: Original, arguments: Arguments) -> object:
    """Checkpoint code puts its tensors there, so in NCCL's place it must be the GPU."""
    group = arguments["group"] or c10d._get_default_group()
    config = c10d._world.pg_backend_config.get(group, "")
    is_for_gpus = "cuda:" in config and "cpu:" not in config
    if is_for_gpus and is_ours(group) and torch.cuda.is_available():
        return torch.device("cuda")
    return original(**arguments)


def _monitored_barrier(original: Original, arguments: Arguments) -> object:
    group: Any = arguments["group"] or c10d._get_default_group()
    timeout = arguments["timeout"]
    if not is_ours(group):
        return original(**arguments)
    if timeout is None:
        timeout = dist.default_pg_timeout
    elif isinstance(timeout, float):
        timeout = timedelta(seconds=timeout)
    return group.monitored_barrier(timeout, wait_all_ranks=arguments["wait_all_ranks"])


def _set_timeout(original: Original, arguments: Arguments) -> object:
    group = arguments["group"] or c10d._get_default_group()
    return group.set_timeout(arguments["timeout"]) if is_ours(group) else original(**arguments)


def _register_backend(
    group: ProcessGroup, original: Original, device: Any, backend_type: Any, backend: Any = None
) -> None:
    """DDP casts a backend that is registered as Gloo or NCCL to their class."""
    if backend_type.name in ("GLOO", "NCCL") and backend is not None and serves(backend):
        if group.name() == backend_type.name.lower():
            group._set_default_backend(ProcessGroup.BackendType.CUSTOM)
        backend_type = ProcessGroup.BackendType.CUSTOM
    original(group, device, backend_type, backend)


def _set_default_backend(group: ProcessGroup, original: Original, backend_type: Any) -> None:
    device = torch.device("cuda" if backend_type.name == "NCCL" else "cpu")
    is_replaced = device in group._device_types and serves(group._get_backend(device))
    if is_replaced and backend_type.name in ("GLOO", "NCCL"):
        backend_type = ProcessGroup.BackendType.CUSTOM
    original(group, backend_type)


def _get_backend_name(group: ProcessGroup, original: Original) -> object:
    """ShardedTensor takes any name but Gloo's to mean that there is a GPU."""
    if not serves(group):
        return original(group)
    asked = c10d._world.pg_map.get(group, ("",))[0]
    if asked in ("gloo", "nccl"):
        return str(asked)
    return original(group) if torch.device("cuda") in group._device_types else "gloo"
