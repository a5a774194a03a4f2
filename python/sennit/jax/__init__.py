"""Runs JAX's collectives between CPU processes on Sennit.

jaxlib can load an MPI library at run time. Sennit gives it a small one of its own.
"""

import ctypes
import functools
import importlib.util
import mmap
import os
import re
import sys
from pathlib import Path

from sennit.errors import Error

__all__ = ["install"]

_LIBRARY = Path(__file__).parents[1] / "libsennit_jax.so"


@functools.cache
def install() -> None:
    """Makes JAX use Sennit in Gloo's place. Call it before importing JAX, on every process.

    Raises:
        Error: If JAX has been imported, or if its jaxlib is one that Sennit cannot serve.
    """
    if any(name in sys.modules for name in ("jax", "jaxlib._jax")):
        raise Error(
            "sennit: sennit.jax.install() must come before JAX is imported, since jaxlib chooses"
            " its library as it loads. Move the call above that import, and above those of"
            " packages that import JAX.",
            "invalid_argument",
        )
    library = ctypes.CDLL(str(_LIBRARY))
    _check_names(library)
    # Other programs that this one starts must not inherit the variable.
    earlier = os.environ.get("MPITRAMPOLINE_LIB")
    os.environ["MPITRAMPOLINE_LIB"] = str(_LIBRARY)
    try:
        from sennit.jax import _patches
    finally:
        os.environ.pop("MPITRAMPOLINE_LIB")
        os.environ.update({} if earlier is None else {"MPITRAMPOLINE_LIB": earlier})
    _patches.apply(library)


def _check_names(library: ctypes.CDLL) -> None:
    """jaxlib would end the process if a name that it looks up were missing."""
    spec = importlib.util.find_spec("jaxlib")
    if spec is None or spec.origin is None:
        raise Error("sennit: JAX is not installed. Try `pip install jax`.", "invalid_argument")
    wanted: set[bytes] = set()
    if (path := Path(spec.origin).with_name("libjax_common.so")).exists():
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as text:
            wanted = set(re.findall(rb"MPIX?ABI_\w+(?=\0)", text))
    missing = sorted(name.decode() for name in wanted if not hasattr(library, name.decode()))
    if missing or not wanted:
        raise _changed(f"it needs {', '.join(missing[:3])}" if missing else "it has no MPI inside")


def _changed(how: str) -> Error:
    """The error for a release of JAX that Sennit cannot serve."""
    return Error(
        f"sennit: this release of JAX has changed its interface: {how}. Update Sennit, or use an"
        " earlier JAX. Without sennit.jax.install(), JAX uses Gloo.",
        "incompatible",
    )
