"""One process of a JAX job of four. It checks what runs on Sennit, and what is refused."""

import os
import sys

import numpy as np
import pytest

import sennit.jax

sennit.jax.install()

import jax  # noqa: E402
from jax import lax  # noqa: E402
from jax.sharding import Mesh, NamedSharding, PartitionSpec  # noqa: E402

address, rank = sys.argv[1], int(sys.argv[2])
jax.distributed.initialize(address, 4, rank, coordinator_bind_address=address)
assert "MPITRAMPOLINE_LIB" not in os.environ
line = Mesh(np.array(jax.devices()), ("i",))
grid = Mesh(np.array(jax.devices()).reshape(2, 2), ("i", "j"))
inputs = np.random.default_rng(0).normal(size=(4, 8, 5000)).astype(np.float32)


def mapped(function, mesh):
    spec = PartitionSpec(mesh.axis_names)
    return jax.jit(
        jax.shard_map(function, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False)
    )


def on_each(function, mesh=line):
    sharding = NamedSharding(mesh, PartitionSpec(mesh.axis_names))
    results = mapped(function, mesh)(jax.make_array_from_process_local_data(sharding, inputs[rank]))
    return jax.tree.map(lambda result: np.asarray(result.addressable_data(0)), results)


def calls(x):
    return (
        lax.psum(x, "i"),
        lax.pmin(x, "i"),
        lax.all_gather(x, "i", tiled=True),
        lax.all_to_all(x, "i", 0, 0, tiled=True),
        lax.psum_scatter(x, "i", tiled=True),
        lax.ppermute(x, "i", [(r, (r + 1) % 4) for r in range(4)]),
    )


a, b, c, d = inputs
total, shares = (a + b) + (c + d), np.split(inputs, 4, axis=1)[rank]
expected = [total, inputs.min(0), np.concatenate(inputs), np.concatenate(shares)]
expected += [np.split(total, 4)[rank], inputs[rank - 1]]
for got, wanted in zip(on_each(calls), expected, strict=True):
    np.testing.assert_array_equal(got, wanted)


def in_first_row(x):
    return lax.cond(lax.axis_index("i") == 0, lambda y: lax.psum(y, "j"), lambda y: y, x)


row = inputs[rank // 2 * 2] + inputs[rank // 2 * 2 + 1]
with pytest.raises(sennit.Error, match="inside a cond"):
    on_each(in_first_row, grid)
twice = on_each(lambda x: lax.fori_loop(0, 2, lambda _, y: lax.psum(y, "j"), x), grid)
np.testing.assert_array_equal(twice, 2 * row)
np.testing.assert_array_equal(on_each(in_first_row, grid), row if rank < 2 else inputs[rank])

if rank < 2:
    with pytest.raises(sennit.Error, match="spans 2 of the 4 processes"):
        on_each(lambda x: lax.psum(x, "i"), Mesh(np.array(jax.devices()[:2]), ("i",)))
huge = jax.ShapeDtypeStruct((4, 1 << 29), np.float32)
with pytest.raises(sennit.Error, match=r"collective-permute has 2\^31 bytes"):
    mapped(lambda x: lax.ppermute(x, "i", [(0, 1)]), line).lower(huge).compile()

with pytest.raises(Exception, match=r"(?s)sennit: ranks disagree.*rank 3: +all_reduce.*MAX"):
    on_each(lambda x: (lax.pmax if rank == 3 else lax.psum)(x, "i"))
print("right")
