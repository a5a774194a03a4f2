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
np.testing.assert_array_equal(on_each(in_first_row, grid), row if rank < 2 else inputs[rank])
if rank < 3:
    part = Mesh(np.array(jax.devices()[:3]), ("i",))
    np.testing.assert_array_equal(on_each(lambda x: lax.psum(x, "i"), part), (a + b) + c)


def along_both(x):
    return lax.all_gather(2 * x, "j", tiled=True), lax.psum(2 * lax.psum(x, "j"), "i")


column = Mesh(np.array(jax.devices()).reshape(4, 1), ("i", "j"))
for got, wanted in zip(on_each(along_both, column), (inputs[rank], total), strict=True):
    np.testing.assert_array_equal(got, 2 * wanted)

# XLA chooses these collectives. The meshes share some of their groups, and not others.
table = np.arange(64.0).reshape(8, 8) ** 2
for order in ([0, 1, 2, 3], [0, 1, 3, 2], [0, 2, 3, 1]):
    mesh = Mesh(np.array(jax.devices())[order].reshape(2, 2), ("i", "j"))
    sharding = NamedSharding(mesh, PartitionSpec("i", "j"))
    x = jax.make_array_from_callback(table.shape, sharding, table.__getitem__)
    sums = jax.jit(lambda x: (x.sum(0), x.sum(1), x.sum(), x @ x.T))(x)
    for got, wanted in zip(
        sums, (table.sum(0), table.sum(1), table.sum(), table @ table.T), strict=True
    ):
        (shard,) = got.addressable_shards
        np.testing.assert_allclose(shard.data, wanted[shard.index], 1e-6)

huge = jax.ShapeDtypeStruct((4, 1 << 29), np.float32)
with pytest.raises(sennit.Error, match=r"collective-permute has 2\^31 bytes"):
    mapped(lambda x: lax.ppermute(x, "i", [(0, 1)]), line).lower(huge).compile()

with pytest.raises(Exception, match=r"(?s)sennit: ranks disagree.*rank 3: +all_reduce.*MAX"):
    on_each(lambda x: (lax.pmax if rank == 3 else lax.psum)(x, "i"))
print("right")
