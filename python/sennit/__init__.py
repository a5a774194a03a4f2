"""Sennit: collective communication, and a backend for torch.distributed.

Importing this package never imports torch. torch finds the backend through an entry point.
"""

import atexit
import sys
from importlib import import_module
from importlib.metadata import version
from typing import TYPE_CHECKING

from sennit import _library, settings
from sennit._store import Store
from sennit.errors import Error
from sennit.torch import ADAPTER_MODULE

__all__ = [
    "NOBODY",
    "Error",
    "Group",
    "MessageInfo",
    "Store",
    "Work",
    "__version__",
    "spawn",
    "wait_any",
]
__version__ = version("sennit")


class _LastAtExit:
    """Prepares the native modules for exit, after every exit handler, since those may use groups.

    The work is done in `__del__`: handlers that were registered earlier run later than this one,
    but Python frees no handler until all have run.
    """

    is_due = False

    def __call__(self) -> None:
        self.is_due = True
        # An interactive interpreter keeps the last exception too, and goes on.
        has_core = any(name in sys.modules for name in ("sennit._core", ADAPTER_MODULE))
        error = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
        if has_core and error is not None and settings.text("SENNIT_RECORD"):
            _library.note_exception(error)

    def __del__(self) -> None:
        for name in ("sennit._core", ADAPTER_MODULE) if self.is_due else ():
            if module := sys.modules.get(name):
                module.prepare_for_exit(hasattr(sys, "last_value"))


atexit.register(_LastAtExit())

if TYPE_CHECKING:
    from sennit._core import Work
    from sennit._group import NOBODY, Group, MessageInfo, wait_any
    from sennit._spawn import spawn
else:
    # Loaded lazily: every `import torch` imports this package, and should not load the library.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'sennit' has no attribute {name!r}")
        module = import_module("sennit._spawn" if name == "spawn" else "sennit._group")
        return globals().setdefault(name, getattr(module, name))

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
