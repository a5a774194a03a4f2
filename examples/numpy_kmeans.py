"""Clusters points that are spread over ranks, with NumPy and no torch.

mpirun -np 4 python examples/numpy_kmeans.py      # or torchrun, or srun
"""

import numpy as np
from numpy.typing import NDArray

import sennit

Points = NDArray[np.float64]

TRUE_CENTRES = np.array([[-4.0, 0.0], [0.0, 5.0], [4.0, -1.0]])
POINTS_PER_CENTRE = 10_000


def cluster(group: sennit.Group, points: Points, centres: Points) -> tuple[Points, int]:
    """Lloyd's algorithm over all ranks' points. Returns the centres and the number of steps."""
    steps = 0
    while True:
        steps += 1
        nearest = np.linalg.norm(points[:, None] - centres, axis=2).argmin(axis=1)
        membership = np.eye(len(centres))[nearest]
        counts = membership.sum(axis=0)
        counting = group.all_reduce(counts, async_op=True)
        sums = membership.T @ points
        group.all_reduce(sums)
        counting.wait()
        # Every rank has the same bits, so all of them stop at the same step.
        before, centres = centres, sums / counts[:, None]
        if np.array_equal(before, centres):
            return centres, steps


def main() -> None:
    with sennit.Group.from_environment() as group:
        random = np.random.default_rng(group.rank)
        points = random.normal(TRUE_CENTRES.repeat(POINTS_PER_CENTRE, axis=0))
        guesses = points[::POINTS_PER_CENTRE].copy()
        group.broadcast(guesses, root=0)
        centres, steps = cluster(group, points, guesses)
        if group.rank == 0:
            error = np.abs(centres - TRUE_CENTRES).max()
            print(
                f"{group.size} ranks clustered {group.size * len(points)} points in {steps} steps"
            )
            print(f"the centres are within {error:.3f} of the true ones")


if __name__ == "__main__":
    main()
