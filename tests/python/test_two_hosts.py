"""The DDP example trains across two hosts, however it is launched. Hosts are network namespaces."""

import os
import re
import subprocess
import sys

import pytest

from ranks import ROOT, run_programs

EXAMPLE = ROOT / "examples/ddp_digits.py"
FIRST_HOST = "10.99.0.1"
# Unless they are told which interface to use, the hosts must find each other by themselves.
UNSET = {"SENNIT_INTERFACES": "", "GLOO_SOCKET_IFNAME": "", "NCCL_SOCKET_IFNAME": ""}

SPAWN = f"""
import runpy, sys, torch, torch.distributed as dist

def train(rank, url):
    dist.init_process_group("sennit", url, world_size=4, rank=rank)
    result = example["train"](dist.group.WORLD, 5)
    weights = torch.nn.utils.parameters_to_vector(result.model.parameters())
    print(f"accuracy {{result.accuracy:.1%}} weights {{hash(tuple(weights.tolist()))}}\\n", end="")
    dist.destroy_process_group()

def be_rank(local_rank, host, urls):
    for url in urls:
        train(2 * host + local_rank, url)

if __name__ == "__main__":
    torch.multiprocessing.spawn(be_rank, (int(sys.argv[1]), sys.argv[2:]), nprocs=2)
else:
    example = runpy.run_path({str(EXAMPLE)!r})
"""


@pytest.fixture
def hosts():
    """The words that run a command on each of two hosts, which one link joins."""

    def ip(command):
        subprocess.run(["ip", *command.split()], check=True, capture_output=True)

    names, made = [f"sennit-{os.getpid()}-{index}" for index in range(2)], []
    try:
        try:
            for name in names:
                ip(f"netns add {name}")
                made.append(name)
        except (OSError, subprocess.CalledProcessError) as error:
            pytest.skip(f"needs iproute2 and the right to make network namespaces: {error}")
        ip(f"-n {names[0]} link add wire type veth peer name wire netns {names[1]}")
        for name, address in zip(names, (FIRST_HOST, "10.99.0.2"), strict=True):
            ip(f"-n {name} address add {address}/24 dev wire")
            ip(f"-n {name} link set wire up")
            ip(f"-n {name} link set lo up")
        yield [["ip", "netns", "exec", name, sys.executable] for name in names]
    finally:
        for name in made:
            ip(f"netns delete {name}")


def accuracies(outputs):
    return [float(found) for found in re.findall(r"accuracy ([\d.]+)%", "".join(outputs))]


def test_two_torchrun_commands(hosts):
    launch = f"-m torch.distributed.run --nnodes 2 --nproc-per-node 2 --master-addr {FIRST_HOST}"
    options = ["--backends", "sennit", "--epochs", "5"]
    commands = [
        [*on_host, *launch.split(), f"--node-rank={index}", EXAMPLE, *options]
        for index, on_host in enumerate(hosts)
    ]
    outputs = run_programs(*commands, env=UNSET)
    assert "4 ranks" in outputs[0]
    (accuracy,) = accuracies(outputs)
    assert accuracy > 85


def test_spawn_with_each_kind_of_address(hosts, tmp_path):
    urls = ["env://", f"tcp://{FIRST_HOST}:29501", f"file://{tmp_path}/store"]
    (program := tmp_path / "spawn.py").write_text(SPAWN)
    commands = [[*on_host, program, str(index), *urls] for index, on_host in enumerate(hosts)]
    env = UNSET | {"MASTER_ADDR": FIRST_HOST, "MASTER_PORT": "29502"}
    outputs = run_programs(*commands, env=env)
    assert [accuracy > 85 for accuracy in accuracies(outputs)] == [True] * 4 * len(urls)
    assert len(set(re.findall(r"weights (\S+)", "".join(outputs)))) == 1
