"""Where JAX is changed: it joins the world as it starts MPI, and checks each program."""

import ctypes
import functools
import inspect
from importlib import import_module
from typing import Any

import jax

from sennit.jax import _changed, _programs, _world


def _find(module: str, name: str) -> tuple[Any, Any]:
    try:
        return import_module(module), getattr(import_module(module), name)
    except (ImportError, AttributeError):
        raise _changed(f"{module}.{name} has gone") from None


def apply(library: ctypes.CDLL) -> None:
    native, make_collectives = _find("jaxlib._jax", "make_mpi_collectives")
    compiler, compile_program = _find("jax._src.compiler", "compile_or_get_cached")
    _, job = _find("jax._src.distributed", "global_state")
    signature = inspect.signature(compile_program)
    if not {"backend", "computation", "executable_devices"} <= set(signature.parameters):
        raise _changed("compile_or_get_cached has other parameters")
    if not all(hasattr(job, name) for name in ("client", "process_id", "num_processes")):
        raise _changed("global_state has other attributes")
    checker = _programs.Checker()

    @functools.cache
    def join() -> None:
        library.sennit_jax_set_world(_world.join(job.client, job.process_id, job.num_processes))
        checker.processes = job.num_processes

    def make_joined_collectives() -> Any:
        join()
        return make_collectives()

    @functools.wraps(compile_program)
    def compile_checked(*arguments: Any, **options: Any) -> Any:
        given = signature.bind(*arguments, **options).arguments
        devices = list(given["executable_devices"])
        if given["backend"].platform != "cpu" or len(devices) < 2 or checker.processes == 0:
            return compile_program(*arguments, **options)
        checker.check_source(given["computation"], devices)
        executable = compile_program(*arguments, **options)
        _programs.check_sizes(executable)
        return executable

    native.make_mpi_collectives = make_joined_collectives
    compiler.compile_or_get_cached = compile_checked
    jax.config.update("jax_cpu_collectives_implementation", "mpi")
