"""Where JAX is changed: it joins the world as it starts MPI, and prepares each program."""

import atexit
import ctypes
import functools
import inspect
import sys
from importlib import import_module
from typing import Any

import jax

from sennit.jax import _changed, _world
from sennit.jax._rehearsal import Rehearsals


def _find(module: str, name: str) -> tuple[Any, Any]:
    try:
        return import_module(module), getattr(import_module(module), name)
    except (ImportError, AttributeError):
        raise _changed(f"{module}.{name} has gone") from None


def _abort_after_exception(library: ctypes.CDLL) -> None:
    """JAX's own exit handler comes later, and waits for processes that may be waiting for this."""
    if hasattr(sys, "last_value") and not hasattr(sys, "ps1"):
        library.sennit_jax_abort()


def apply(library: ctypes.CDLL) -> None:
    native, make_collectives = _find("jaxlib._jax", "make_mpi_collectives")
    compiler, compile_program = _find("jax._src.compiler", "compile_or_get_cached")
    _, job = _find("jax._src.distributed", "global_state")
    signature = inspect.signature(compile_program)
    if not {"backend", "executable_devices"} <= set(signature.parameters):
        raise _changed("compile_or_get_cached has other parameters")
    if not all(hasattr(job, name) for name in ("client", "process_id", "num_processes")):
        raise _changed("global_state has other attributes")
    rehearsals: Rehearsals | None = None  # until the world is joined

    def make_joined_collectives() -> Any:
        nonlocal rehearsals
        if rehearsals is None:
            library.sennit_jax_set_world(_world.join(job.client, job.process_id, job.num_processes))
            rehearsals = Rehearsals(library, job.process_id)
            atexit.register(_abort_after_exception, library)
        return make_collectives()

    @functools.wraps(compile_program)
    def compile_and_prepare(*arguments: Any, **options: Any) -> Any:
        given = signature.bind(*arguments, **options).arguments
        executable = compile_program(*arguments, **options)
        devices = list(given["executable_devices"])
        if rehearsals is not None and given["backend"].platform == "cpu" and len(devices) > 1:
            rehearsals.prepare(executable, devices)
        return executable

    native.make_mpi_collectives = make_joined_collectives
    compiler.compile_or_get_cached = compile_and_prepare
    jax.config.update("jax_cpu_collectives_implementation", "mpi")
