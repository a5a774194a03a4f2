"""Hosts that are network namespaces, inside a sandbox that shows no other process or network."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

# Only a hang reaches this, however busy the machine is.
PATIENCE = 120
SENNIT = [sys.executable, "-m", "sennit"]
_HOLD = ["sh", "-c", "ip link set lo up && echo $$ && exec cat"]
_INHERITED = ("SENNIT_", "GLOO_", "NCCL_", "SLURM_", "MASTER_", "RANK", "WORLD_SIZE")


def clean_environment(**variables):
    """This process's, without the variables of a launcher or of Sennit's network settings."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(_INHERITED)}
    own = {"SENNIT_CACHE": os.environ.get("SENNIT_CACHE", ""), "NCCL_IB_DISABLE": "1"}
    return kept | own | {name: str(value) for name, value in variables.items()}


class Host:
    def __init__(self, sandbox, words, pid):
        self._sandbox, self._words, self.pid = sandbox, words, pid

    def start(self, *command, **variables):
        process = subprocess.Popen(
            [*self._words, *map(str, command)],
            env=clean_environment(**variables),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self._sandbox.processes.append(process)
        return process

    def run(self, *command, status=0, **variables):
        return finish(self.start(*command, **variables), status)

    def sh(self, script):
        self.run("sh", "-ec", script)

    def firewall(self, rule):
        """Adds a rule for incoming packets."""
        chain = f"chain c {{ type filter hook input priority 0; {rule}; }}"
        self.run("nft", f"table inet t {{ {chain}; }}")


def finish(process, status=0):
    """The output of a process, which must end with `status`."""
    output, _ = process.communicate(timeout=PATIENCE)
    print(output)  # pytest shows it after a failure
    assert process.returncode == status
    return output


class Sandbox:
    """Leaving it ends every process that was started in it."""

    def __enter__(self):
        command = ["unshare", "--net", "--pid", "--fork", "--mount-proc", *_HOLD]
        self._holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        if not self._holder.stdout.readline():
            self._holder.communicate()
            pytest.skip("needs iproute2 and the right to make namespaces")
        children = Path(f"/proc/{self._holder.pid}/task/{self._holder.pid}/children")
        first = int(children.read_text())
        self.processes = []
        self._enter = ["nsenter", f"--target={first}", "--pid", "--mount", "--net"]
        self.host = Host(self, self._enter, 1)
        return self

    def __exit__(self, *_):
        # The namespace's first process ends with its input, and takes all the others with it.
        self._holder.stdin.close()
        for process in [*self.processes, self._holder]:
            with process:
                process.send_signal(signal.SIGCONT)  # nsenter stops when its child does
                process.wait()

    def add_host(self):
        pid = int(self.host.start("unshare", "--net", *_HOLD).stdout.readline())
        return Host(self, [*self._enter, "nsenter", f"--target={pid}", "--net"], pid)

    def two_hosts(self, addresses=("10.77.0.1/24", "10.77.0.2/24")):
        """Joined by one link, called net1 on both, and by nothing else."""
        hosts = [self.host, self.add_host()]
        hosts[0].sh(f"ip link add net1 type veth peer name net1 netns {hosts[1].pid}")
        for host, address in zip(hosts, addresses, strict=True):
            at_once = "nodad" if ":" in address else ""
            host.sh(f"ip address add {address} dev net1 {at_once}; ip link set net1 up")
        return hosts

    def add_second_link(self, hosts):
        hosts[0].sh(f"ip link add net2 type veth peer name net2 netns {hosts[1].pid}")
        for index, host in enumerate(hosts):
            host.sh(f"ip address add 10.78.0.{index + 1}/24 dev net2; ip link set net2 up")


@pytest.fixture
def sandbox():
    with Sandbox() as made:
        yield made
