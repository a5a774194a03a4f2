"""Makes XLA ask for each communicator at a moment when its members are known.

bindings/jax/communicators.hpp says why. A rehearsal involves no other process.
"""

import ctypes
import hashlib
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from sennit.errors import Error
from sennit.jax import _changed, _programs

_TAG_BYTES = 5


class Rehearsals:
    def __init__(self, library: ctypes.CDLL, rank: int) -> None:
        self._library, self._rank = library, rank
        # Each group's devices, by its ranks.
        self._done: dict[tuple[int, ...], tuple[Any, ...]] = {}
        self._lock = threading.Lock()
        self._thread = threading.local()

    def prepare(self, executable: Any, devices: list[Any]) -> None:
        """Rehearses the communicators that this process has in a program."""
        if hasattr(self._thread, "is_rehearsing"):
            return
        is_one_each = len({device.process_index for device in devices}) == len(devices)
        for places in _programs.groups_in(executable.hlo_modules()[0].to_string(), len(devices)):
            members = tuple(devices[place] for place in places)
            ranks = tuple(device.process_index for device in members)
            with self._lock:
                # XLA runs each device on a thread of its own, so their calls would have no order.
                if not is_one_each or self._done.get(ranks, members) != members:
                    raise Error(
                        "sennit: collectives use several CPU devices of one process, but JAX on"
                        " Sennit serves one for each. Start a process for each device."
                        f" {_programs.GLOO}",
                        "invalid_argument",
                    )
                if self._rank in ranks and ranks not in self._done:
                    # A new thread is outside any trace or mesh that the caller is in.
                    with ThreadPoolExecutor(1) as thread:
                        thread.submit(self._rehearse, members, ranks, devices).result()
                    self._done[ranks] = members

    def _rehearse(
        self, members: tuple[Any, ...], ranks: tuple[int, ...], devices: list[Any]
    ) -> None:
        import numpy as np

        self._thread.is_rehearsing = True
        # XLA asks for a group of one only in a program that has other devices too.
        rows = np.array(members if len(members) > 1 else devices).reshape(-1, len(members))
        mesh, spec = Mesh(rows, ("row", "member")), PartitionSpec(("row", "member"))
        mapped = jax.shard_map(
            lambda x: jax.lax.psum(x, "member"), mesh=mesh, in_specs=spec, out_specs=spec
        )
        own = jax.device_put(np.zeros(1, np.int32), members[ranks.index(self._rank)])
        data = jax.make_array_from_single_device_arrays(
            (rows.size,), NamedSharding(mesh, spec), [own]
        )
        program = jax.jit(mapped).lower(data).compile()
        digest = hashlib.sha256(repr([device.id for device in members]).encode()).digest()
        tag = ctypes.c_int64(int.from_bytes(digest[:_TAG_BYTES], "little"))
        self._library.sennit_jax_rehearse((ctypes.c_int * len(ranks))(*ranks), len(ranks), tag)
        try:
            program(data).block_until_ready()
        finally:
            status = self._library.sennit_jax_end_rehearsal()
        if status != 0:
            raise _changed("XLA has left out a collective that it was given")
