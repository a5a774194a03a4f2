"""Makes XLA ask for each communicator at a moment when its members are known.

bindings/jax/communicators.hpp says why. A rehearsal involves no other process.
"""

import ctypes
import hashlib
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from sennit.errors import Error
from sennit.jax import _programs

_TAG_BYTES = 5


class Rehearsals:
    def __init__(self, library: ctypes.CDLL, rank: int) -> None:
        self._library, self._rank = library, rank
        self._done: set[tuple[Any, ...]] = set()
        self._lock = threading.Lock()
        self._thread = threading.local()

    def prepare(self, executable: Any, devices: list[Any]) -> None:
        """Rehearses the communicators that this process has in a program."""
        if hasattr(self._thread, "is_rehearsing"):
            return
        for places in _programs.groups_in(executable.hlo_modules()[0].to_string(), len(devices)):
            members = tuple(devices[place] for place in places)
            ranks = [device.process_index for device in members]
            if len(set(ranks)) < len(ranks):
                raise Error(
                    "sennit: a collective spans several CPU devices of one process, but JAX on"
                    f" Sennit serves one for each. Start a process for each device."
                    f" {_programs.GLOO}",
                    "invalid_argument",
                )
            if self._rank not in ranks or members in self._done:
                continue
            # A new thread is outside any trace or mesh that the caller is in.
            with self._lock, ThreadPoolExecutor(1) as thread:
                if members not in self._done:
                    thread.submit(self._rehearse, members, ranks).result()
                    self._done.add(members)

    def _rehearse(self, members: tuple[Any, ...], ranks: list[int]) -> None:
        self._thread.is_rehearsing = True
        mesh, spec = Mesh(np.array(members), ("i",)), PartitionSpec("i")
        mapped = jax.shard_map(
            lambda x: jax.lax.psum(x, "i"), mesh=mesh, in_specs=spec, out_specs=spec
        )
        own = jax.device_put(np.zeros(1, np.int32), members[ranks.index(self._rank)])
        data = jax.make_array_from_single_device_arrays(
            (len(ranks),), NamedSharding(mesh, spec), [own]
        )
        program = jax.jit(mapped).lower(data).compile()
        digest = hashlib.sha256(repr([device.id for device in members]).encode()).digest()
        tag = ctypes.c_int64(int.from_bytes(digest[:_TAG_BYTES], "little"))
        self._library.sennit_jax_rehearse((ctypes.c_int * len(ranks))(*ranks), len(ranks), tag)
        program(data).block_until_ready()
