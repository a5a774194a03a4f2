"""The torch.distributed backend "sennit".

torch imports this module while it is itself being imported, so it must not import torch.
"""

from datetime import timedelta
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch._C import _distributed_c10d as c10d

__all__ = ["ProcessGroup", "register", "serves"]

# The compiled adapter's name in sys.modules.
ADAPTER_MODULE = "sennit_adapter"


def register() -> None:
    """Makes the backend known to torch.distributed. Safe to repeat.

    torch calls this by itself, unless TORCH_DEVICE_BACKEND_AUTOLOAD is 0.
    """
    import torch.distributed as dist

    if dist.is_available() and "sennit" not in dist.Backend.backend_list:
        from sennit.torch import (
            _backend,
            _batches,
            _elastic,
            _flight_recorder,
            _patches,
            _replacing,
        )

        for part in (_backend, _patches, _elastic, _replacing, _batches, _flight_recorder):
            part.install()


def serves(group: object = None) -> bool:
    """Whether Sennit serves every device of a process group, or is the given backend.

    None means the default group. The answer is False if there is none, or if the caller is not a
    member of `group`.
    """
    from sennit.torch import _backend

    return _backend.serves(group)


def ProcessGroup(  # noqa: N802 - it stands where torch's classes do
    store: "c10d.Store", rank: int, size: int, timeout: timedelta = timedelta(minutes=30)
) -> "c10d.ProcessGroup":
    """Joins the `size` ranks that meet through `store`. It needs no default group.

    Groups that are made at the same time need different stores, or different PrefixStores of one.
    """
    from sennit.torch import _backend

    register()
    return _backend.process_group(store, rank, size, timeout)
