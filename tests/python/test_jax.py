"""JAX's collectives between CPU processes."""

import re
import socket
import sys
from importlib.util import find_spec

import pytest

from ranks import ROOT, python, run_programs

pytestmark = pytest.mark.skipif(not find_spec("jax"), reason="needs JAX")
# JAX's coordinator speaks gRPC, which would go through a proxy if one were named.
ENV = {"JAX_PLATFORMS": "cpu", "no_grpc_proxy": "127.0.0.1"}
INSTALL = "import sennit.jax; sennit.jax.install()"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def test_a_job_of_four():
    program = [sys.executable, ROOT / "tests/python/jax_job.py", f"127.0.0.1:{free_port()}"]
    outputs = run_programs(*([*program, str(rank)] for rank in range(4)), env=ENV)
    assert all("right" in output for output in outputs)


def test_the_example():
    env = ENV | {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port() - 1)}
    example = [sys.executable, ROOT / "examples/jax_regression.py"]
    outputs = run_programs(*(["env", f"RANK={rank}", *example] for rank in range(2)), env=env)
    assert "2 processes fitted [2.0, -3.0, 0.5]" in outputs[0]


def test_a_call_that_comes_too_late_is_refused():
    assert "must come before JAX is imported" in python("-c", f"import jax; {INSTALL}", status=1)


@pytest.mark.parametrize(
    ("contents", "text"),
    [(b"MPIABI_Wait\0MPIABI_Teleport\0", "it needs MPIABI_Teleport."), (b"?", "it has no MPI")],
)
def test_a_jaxlib_that_has_changed_is_refused(contents, text, tmp_path):
    (package := tmp_path / "jaxlib").mkdir()
    (package / "__init__.py").touch()
    (package / "libjax_common.so").write_bytes(contents)
    assert text in python("-c", INSTALL, env={"PYTHONPATH": str(tmp_path)}, status=1)


def test_an_exception_on_one_process_ends_the_others_waits():
    program = f"""{INSTALL}
import sys, jax
from jax.experimental.multihost_utils import sync_global_devices
address, rank = "127.0.0.1:{free_port()}", int(sys.argv[1])
jax.distributed.initialize(address, 2, rank, coordinator_bind_address=address)
sync_global_devices("first")
assert rank == 0
sync_global_devices("second")
"""
    commands = ([sys.executable, "-c", program, str(rank)] for rank in range(2))
    assert re.search(r"sennit: rank 1 .* aborted", run_programs(*commands, env=ENV, status=1)[0])


def test_collectives_on_two_devices_of_one_process_are_refused():
    program = f"""{INSTALL}
import sys, jax, numpy as np, pytest
from jax.sharding import Mesh, PartitionSpec
address, rank = "127.0.0.1:{free_port()}", int(sys.argv[1])
jax.config.update("jax_num_cpu_devices", 2)
jax.distributed.initialize(address, 2, rank, coordinator_bind_address=address)
def prepare(devices):
    mesh, spec = Mesh(devices, ("process", "local")), PartitionSpec("process", "local")
    mapped = jax.shard_map(mesh=mesh, in_specs=spec, out_specs=spec)
    psum = jax.jit(mapped(lambda x: jax.lax.psum(x, "process")))
    psum.lower(jax.ShapeDtypeStruct((2, 2), np.float32)).compile()
grid = np.array(jax.devices()).reshape(2, 2)
prepare(grid[:, :1])
for devices in (grid, grid[:, 1:]):
    pytest.raises(sennit.Error, prepare, devices).match("several CPU devices")
print("refused")
"""
    commands = ([sys.executable, "-c", program, str(rank)] for rank in range(2))
    assert all("refused" in output for output in run_programs(*commands, env=ENV))


@pytest.mark.parametrize(
    ("groups", "expected"),
    [
        ("{{0,3},{2,1}}", [[0, 3], [2, 1]]),
        ("{}", [[0, 1, 2, 3]]),
        ("[2,2]<=[2,2]T(1,0)", [[0, 2], [1, 3]]),
        ("mesh['a'=2,'b'=2] {'a'}", [[0, 2], [1, 3]]),
        ("mesh['a'=2,'b'=2], device_ids=(0,1,3,2) {'b','a'}", [[0, 3, 1, 2]]),
        ("mesh['a'=4], device_ids=([2,2]T(1,0)) {'a':(2)2}", [[0, 2], [1, 3]]),
    ],
)
def test_each_way_of_writing_groups_is_read(groups, expected):
    from sennit.jax._programs import groups_in

    line = f"%a = f32[2]{{0}} all-reduce(%b), channel_id=1, replica_groups={groups}, to_apply=%add"
    assert list(groups_in(line, 4)) == expected
