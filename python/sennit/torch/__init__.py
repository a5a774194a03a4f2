"""The torch.distributed backend "sennit".

torch imports this module while it is itself being imported, so it must not import torch.
"""

import os
from datetime import timedelta
from importlib import import_module
from typing import TYPE_CHECKING

from sennit.torch import _releases

if TYPE_CHECKING:
    from torch._C import _distributed_c10d as c10d

__all__ = ["ProcessGroup", "register", "serves"]

# The compiled adapter's name in sys.modules.
ADAPTER_MODULE = "sennit_adapter"
NO_PLAIN_TEXT = (
    "SENNIT_SECRET is set, so this job is not left on Gloo or NCCL, which do not encrypt"
)

# The part that replaces other backends is last, so that it is installed only if all others are.
_PARTS = ("_backend", "_patches", "_elastic", "_batches", "_flight_recorder", "_replacing")
_registration_error: Exception | None = None


def register() -> None:
    """Makes the backend known to torch.distributed. Safe to repeat.

    torch calls this by itself, unless TORCH_DEVICE_BACKEND_AUTOLOAD is 0.
    """
    import torch.distributed as dist

    if not dist.is_available() or "sennit" in dist.Backend.backend_list:
        return
    try:
        for name in _PARTS:
            import_module(f"sennit.torch.{name}").install()
    except Exception as error:
        import torch

        if not _releases.is_newer(torch.__version__):
            raise
        _give_up(error)


def _give_up(error: Exception) -> None:
    """A torch that has changed too much must still be importable, and keep its own backends."""
    import torch
    import torch.distributed as dist

    from sennit import _library, settings
    from sennit.errors import Error

    global _registration_error
    _registration_error = error
    problem = f"torch {torch.__version__} is newer than Sennit knows, and has changed ({error!r})"

    def refuse(*_: object, **__: object) -> None:
        raise Error(
            f"sennit: {problem}. Update Sennit, or use torch {_releases.KNOWN}.", "incompatible"
        )

    if "sennit" not in dist.Backend.backend_list:
        dist.Backend.register_backend("sennit", refuse, extended_api=True, devices=["cpu", "cuda"])
    if not settings.flag("SENNIT_REPLACE"):
        return
    if settings.text("SENNIT_SECRET"):
        problem = f"{NO_PLAIN_TEXT}: {problem}"
        dist.init_process_group = dist.distributed_c10d.init_process_group = refuse
    elif os.environ.get("RANK", "0") == "0":
        text = f"this job is not served by Sennit, though SENNIT_REPLACE is set: {problem}."
        _library.core().sennit_detail_warn(text.encode(errors="backslashreplace"))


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
