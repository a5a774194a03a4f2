"""Fits a line with JAX, on data that is spread over CPU processes.

torchrun --nproc-per-node 2 examples/jax_regression.py      # or mpirun, or srun
"""

import os

import sennit.jax

sennit.jax.install()  # before JAX is imported

import jax  # noqa: E402
import numpy as np  # noqa: E402
from jax.sharding import Mesh, NamedSharding, PartitionSpec  # noqa: E402

TRUE_WEIGHTS = np.array([2.0, -3.0, 0.5], np.float32)


@jax.jit
def step(weights: jax.Array, x: jax.Array, y: jax.Array) -> jax.Array:
    """The mean is over every process's rows, so XLA puts an all_reduce here."""
    gradient: jax.Array = jax.grad(lambda w: ((x @ w - y) ** 2).mean())(weights)
    return weights - 0.2 * gradient


def main() -> None:
    if "MASTER_ADDR" in os.environ and "RANK" in os.environ:  # JAX knows the other launchers
        address = f"{os.environ['MASTER_ADDR']}:{int(os.environ['MASTER_PORT']) + 1}"
        jax.distributed.initialize(address, int(os.environ["WORLD_SIZE"]), int(os.environ["RANK"]))
    else:
        jax.distributed.initialize()
    by_rows = NamedSharding(Mesh(np.array(jax.devices("cpu")), ("rows",)), PartitionSpec("rows"))
    own_x = np.random.default_rng(jax.process_index()).normal(size=(256, 3)).astype(np.float32)
    x = jax.make_array_from_process_local_data(by_rows, own_x)
    y = jax.make_array_from_process_local_data(by_rows, own_x @ TRUE_WEIGHTS)

    weights = jax.numpy.zeros(3)
    for _ in range(50):
        weights = step(weights, x, y)
    fitted = np.asarray(weights).round(3)
    if jax.process_index() == 0:
        print(f"{jax.process_count()} processes fitted {fitted.tolist()}")


if __name__ == "__main__":
    main()
