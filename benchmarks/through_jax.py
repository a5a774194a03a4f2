"""Times JAX's psum on Sennit and on Gloo.

A process can have only one of them. So two jobs live side by side, and are told to run by turns.
The output is as in against_mpi4py.py.
"""

import multiprocessing
import os
import socket
import statistics
import sys
import time
from multiprocessing.connection import Connection

SIZES = [8, 1 << 10, 1 << 17, 1 << 24]
PAIRS = 15
BATCH_SECONDS = 0.1


def be_rank(backend: str, address: str, rank: int, ranks: int, orders: Connection) -> None:
    """Answers each (bytes, repeats) with the seconds for one jitted psum."""
    os.environ.update(JAX_PLATFORMS="cpu")
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        del os.environ[name]  # JAX's coordinator would be reached through it
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Gloo prints as it connects
    if backend == "sennit":
        import sennit.jax

        sennit.jax.install()
    import jax
    import numpy as np
    from jax.sharding import Mesh, NamedSharding, PartitionSpec

    jax.distributed.initialize(address, ranks, rank, coordinator_bind_address=address)
    mesh, spec = Mesh(np.array(jax.devices()), ("i",)), PartitionSpec("i")
    psum = jax.jit(
        jax.shard_map(lambda x: jax.lax.psum(x, "i"), mesh=mesh, in_specs=spec, out_specs=spec)
    )
    for size, repeats in iter(orders.recv, None):
        own = np.ones(size // 4, np.float32)
        x = jax.make_array_from_process_local_data(NamedSharding(mesh, spec), own)
        assert (np.asarray(psum(x).addressable_data(0)) == ranks).all()
        psum(x).block_until_ready()
        began = time.perf_counter()
        for _ in range(repeats):
            psum(x).block_until_ready()
        orders.send((time.perf_counter() - began) / repeats)


def start(backend: str, ranks: int) -> list[Connection]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    context, pipes = multiprocessing.get_context("spawn"), []
    for rank in range(ranks):
        ours, theirs = context.Pipe()
        with theirs:
            context.Process(target=be_rank, args=(backend, address, rank, ranks, theirs)).start()
        pipes.append(ours)
    return pipes


def seconds_each(job: list[Connection], size: int, repeats: int) -> float:
    for pipe in job:
        pipe.send((size, repeats))
    return max(float(pipe.recv()) for pipe in job)


def main() -> None:
    jobs = [start(backend, int(sys.argv[1])) for backend in ("sennit", "gloo")]
    for size in SIZES:
        repeats = [max(int(BATCH_SECONDS / seconds_each(job, size, 5)), 3) for job in jobs]
        pairs = [
            [seconds_each(job, size, count) for job, count in zip(jobs, repeats, strict=True)]
            for _ in range(PAIRS)
        ]
        own = statistics.median(one for one, _ in pairs)
        speed_up = statistics.median(other / one for one, other in pairs)
        print(f"psum {size} {own * 1e6:.3f} {speed_up:.3f}", flush=True)
    for pipe in (pipe for job in jobs for pipe in job):
        pipe.send(None)


if __name__ == "__main__":
    main()
