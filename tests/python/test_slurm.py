"""Jobs that a real Slurm starts, on three nodes that are namespaces."""

import json
import shutil
import sys
import time

import pytest

from namespaces import PATIENCE, Sandbox
from ranks import load_adapter

pytestmark = pytest.mark.slow

NODES = ["n1", "n2", "n3"]
CONFIGURATION = """
ClusterName=test
SlurmctldHost=n1(10.77.0.1)
SlurmUser=root
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
ReturnToService=2
StateSaveLocation={folder}
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
SlurmdSpoolDir={folder}/%n
SlurmdLogFile={folder}/%n.log
SlurmctldLogFile={folder}/controller.log
NodeName=n[1-3] NodeAddr=10.77.0.[1-3] CPUs=2
PartitionName=all Nodes=ALL Default=YES
"""
PROGRAM = """
import json, socket, numpy, sennit
world = sennit.Group.from_environment(timeout=60)
data = numpy.random.default_rng(world.rank).normal(size=300_000).astype("f4")
world.all_reduce(data)
a, b, c, d, e = (numpy.random.default_rng(r).normal(size=300_000).astype("f4") for r in range(5))
assert (data == (a + b) + (c + d) + e).all()
hosts = world.gather_object(socket.gethostname(), 0)
world.rank or print("hosts", json.dumps(hosts))
"""
TORCH_PROGRAM = """
import os, torch, torch.distributed as dist
rank = int(os.environ["SLURM_PROCID"])
dist.init_process_group("sennit", "tcp://10.77.0.1:29500", rank=rank, world_size=3)
dist.all_reduce(x := torch.tensor([10**rank]))
print("sum", x.item())
"""


@pytest.fixture(scope="module")
def srun(tmp_path_factory):
    if not all(map(shutil.which, ("slurmctld", "slurmd", "srun"))):
        pytest.skip("needs Slurm: apt-get install slurmctld slurmd slurm-client")
    folder = tmp_path_factory.mktemp("slurm")
    (folder / "slurm.conf").write_text(CONFIGURATION.format(folder=folder))
    (folder / "hosts").write_text(
        "127.0.0.1 localhost\n" + "".join(f"10.77.0.{n[1]} {n}\n" for n in NODES)
    )
    variables = {"SLURM_CONF": folder / "slurm.conf"}
    with Sandbox() as sandbox:
        head = sandbox.host
        head.run("mount", "--bind", folder / "hosts", "/etc/hosts")  # within the sandbox
        head.sh("ip link add net1 type bridge")
        for index, name in enumerate(NODES, 1):
            host = head if index == 1 else sandbox.add_host()
            if index > 1:
                head.sh(
                    f"ip link add {name} master net1 up type veth peer name net1 netns {host.pid}"
                )
            host.sh(f"ip address add 10.77.0.{index}/24 dev net1; ip link set net1 up")
            for daemon in ["slurmctld -D"] * (index == 1) + [f"slurmd -D -N {name}"]:
                script = f"hostname {name} && exec {daemon} >/dev/null 2>&1"
                host.start("unshare", "--uts", "sh", "-c", script, **variables)
        deadline = time.monotonic() + PATIENCE
        while head.run("sh", "-c", "sinfo -h -t idle -o %D; true", **variables).strip() != "3":
            assert time.monotonic() < deadline, (folder / "controller.log").read_text()
            time.sleep(0.2)

        def run(options, program, status=0, **more):
            words = ["srun", "--nodes=3", *options.split(), sys.executable, "-c", program]
            return head.run(*words, status=status, **variables, **more)

        yield run


def hosts_in(output):
    return json.loads(output.split("hosts ")[1].splitlines()[0])


@pytest.mark.parametrize(("distribution", "hosts"), [("block", "11223"), ("cyclic", "12312")])
def test_a_job_needs_no_settings(srun, distribution, hosts):
    output = srun(f"--ntasks=5 --distribution={distribution}", PROGRAM)
    assert hosts_in(output) == [f"n{digit}" for digit in hosts]


def test_an_arbitrary_distribution_needs_rank_0s_host(srun, tmp_path):
    hosts = ["n3", "n1", "n2", "n3", "n1"]
    (listed := tmp_path / "hosts").write_text("\n".join(hosts) + "\n")
    options = "--ntasks=5 --distribution=arbitrary"
    assert "set MASTER_ADDR" in srun(options, PROGRAM, status=1, SLURM_HOSTFILE=listed)
    assert hosts_in(srun(options, PROGRAM, SLURM_HOSTFILE=listed, MASTER_ADDR="n3")) == hosts


def test_a_torch_job(srun):
    load_adapter()
    assert srun("--ntasks=3", TORCH_PROGRAM).count("sum 111") == 3
