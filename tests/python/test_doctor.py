"""`sennit doctor` names the cause of each fault, on one machine and between two."""

import json
import re
import sys

import pytest

from namespaces import SENNIT, finish
from sennit._terminal import console
from sennit.doctor import drawing, links

DOCTOR = [*SENNIT, "doctor"]
FIREWALL = "iifname net1 tcp dport != 40000-40019 tcp flags & (syn|ack) == syn drop"


def start_job(hosts, *options, master="10.77.0.1", **variables):
    variables |= {"WORLD_SIZE": len(hosts), "MASTER_ADDR": master, "MASTER_PORT": 29500}
    return [
        host.start(*DOCTOR, *options, RANK=rank, SENNIT_HOST=f"host{host.pid}", **variables)
        for rank, host in enumerate(hosts)
    ]


def job(hosts, *options, status=0, **variables):
    """Each rank's output."""
    return [finish(process, status) for process in start_job(hosts, *options, **variables)]


def faults(output):
    findings = json.loads(output)["findings"]
    return "\n".join(finding["text"] for finding in findings if finding["level"] == "fault")


def test_alone(sandbox):
    output = sandbox.host.run(*DOCTOR, SENNIT_STORE_SECRET="hush", SENNIT_PROTS="1", CXX="")
    assert re.search(r"ok +two local ranks +shm, [\d.]+ us, [\d.]+ GB/s", output)
    assert re.search(r"warning +settings +SENNIT_PROTS is not a setting", output)
    assert re.search(r"ok +torch +2\.", output)
    assert "Loopback only" in output
    assert "hush" not in output


def test_alone_each_fault_says_how_to_mend_it(sandbox, tmp_path):
    variables = {"SENNIT_LINKS": "pigeon", "CXX": "no-c++", "SENNIT_CACHE": tmp_path, "RANK": 1}
    limited = ["prlimit", "--fsize=4096"]
    text = faults(sandbox.host.run(*limited, *DOCTOR, "--json", status=1, **variables))
    for advice in ("from shm, rdma and tcp", "apt install g++", "WORLD_SIZE is not", "ulimit -f"):
        assert advice in text


def test_the_one_working_interface_among_decoys(sandbox):
    hosts = sandbox.two_hosts()
    for index, host in enumerate(hosts):
        for name, address in (("docker0", "172.17.0.1/16"), ("eth0", f"10.66.0.{index + 1}/24")):
            host.sh(
                f"ip link add {name} type veth peer name {name}x; ip link set {name}x up;"
                f" ip address add {address} dev {name}; ip link set {name} up"
            )
    first, *others = job(hosts * 2, "--json")
    assert others == [""] * 3
    report = json.loads(first)
    assert len(report["links"]) == 12
    for link in report["links"]:
        is_local = link["rank"] % 2 == link["peer"] % 2
        assert (link["kind"], link["interface"]) == (("shm", None) if is_local else ("tcp", "net1"))
        assert link["checked_bytes"] == 64 << 20
        assert link["bandwidth"] > 0 and link["microseconds"] > 0
    assert "docker0 172.17.0.1: not tried: this host has the same address" in first
    assert "eth0 10.66.0.2: no answer" in first
    assert "net1 10.77.0.2: works, and is used" in first


def test_ipv6_only(sandbox):
    output, _ = job(sandbox.two_hosts(("fd77::1/64", "fd77::2/64")), master="fd77::1")
    assert "IPv6 only" in output
    assert output.count("tcp net1") == 2
    assert output.endswith("No fault found\n")


def test_a_firewall_is_named_and_a_port_range_gets_through(sandbox, tmp_path):
    hosts = sandbox.two_hosts()
    for host in hosts:
        host.firewall(FIREWALL)
    options = ["--json", "--timeout=2"]
    at_the_store = start_job(hosts, *options)
    between_ranks = start_job(hosts, *options, f"--address=file://{tmp_path}")
    first, *rest = (finish(process, 1) for process in at_the_store + between_ranks)
    assert "rank 1 did not join" in faults(first)
    assert "SENNIT_PORTS" in first
    for output in rest:
        assert re.search(
            r"10\.77\.0\.[12] is up .* a firewall drops .*SENNIT_PORTS", faults(output)
        )
    job(hosts, SENNIT_PORTS="40000-40019")


def test_an_interface_that_does_not_exist(sandbox):
    for output in job(sandbox.two_hosts(), "--json", status=1, SENNIT_INTERFACES="eth7"):
        assert re.fullmatch(r'SENNIT_INTERFACES="eth7" matches no .* net1 .*', faults(output))


def test_a_link_that_is_cut_from_the_start(sandbox):
    hosts = sandbox.two_hosts()
    for host in hosts:
        host.firewall("iifname net1 drop")
    _, output = job(hosts, "--json", "--timeout=1", status=1)
    assert "nothing at all comes back from 10.77.0.1: the link is cut" in faults(output)


def test_a_link_that_is_cut_while_in_use_fails_only_its_pairs(sandbox):
    near, far = sandbox.two_hosts()
    far.firewall("iifname net1 quota over 2 mbytes drop")
    first, _, last = job([near, near, far], status=1, SENNIT_UNREACHABLE_SECONDS=1)
    assert re.search(r"(?s)fault +links, ranks 0, 2 .*rank 2 .*cut while in use", first)
    assert (first.count("FAILED"), first.count("GB/s")) == (2, 2)
    assert "cannot reach rank 0" in last


def test_an_encrypted_link_with_two_paths_and_an_altered_byte(sandbox):
    hosts = sandbox.two_hosts()
    sandbox.add_second_link(hosts)
    once = "quota over 1 mbytes meta length > 1000 limit rate 1/hour burst 1 packets"
    hosts[1].firewall(f"meta l4proto tcp {once} @th,4000,32 set 0x41424344")
    first, _ = job(hosts, SENNIT_SECRET="hush")
    assert re.search(r"ok +encryption +TLS 1\.3", first)
    assert re.search(r"(?s)warning +links, rank 1 +to rank 0: .*Checksum\s+failures:\s+1\.", first)
    assert first.count("tls net1 net2") == 2
    assert "hush" not in first


def test_a_secret_without_openssl_is_an_error(sandbox):
    libraries = "$(ldconfig -p | grep -o '/.*/libssl[.]so[.][34]$')"
    sandbox.host.sh(f"for library in {libraries}; do mount --bind /dev/null $library; done")
    text = faults(sandbox.host.run(*DOCTOR, "--json", status=1, SENNIT_SECRET="hush"))
    assert "SENNIT_SECRET is set, which needs OpenSSL 3" in text
    join = "import sennit; sennit.Group.from_address('tcp://127.0.0.1:29400', 0, 1)"
    output = sandbox.host.run(sys.executable, "-c", join, status=1, SENNIT_SECRET="hush")
    assert "SENNIT_SECRET is set, which needs OpenSSL 3" in output
    sandbox.host.run(sys.executable, "-c", join)


def test_a_path_that_loses_large_packets(sandbox):
    """Rank 0 gives up first, after which its host refuses rank 1's connections."""
    hosts = sandbox.two_hosts()
    hosts[1].firewall("iifname net1 meta length > 1400 drop")
    place = {"WORLD_SIZE": 2, "MASTER_ADDR": "10.77.0.1", "MASTER_PORT": 29500}
    ranks = [
        host.start(*DOCTOR, "--json", f"--timeout={4 + 2 * rank}", RANK=rank, **place)
        for rank, host in enumerate(hosts)
    ]
    for process in ranks:
        assert "MTU" in faults(finish(process, 1))


def reports_of(size, change):
    """A job's reports, in which every link is alike but for what change(rank, peer) gives."""
    usual = {"way": "TCP", "interface": "eth0", "checked_bytes": 64 << 20, "routes": []}
    usual |= {"microseconds": 20, "bandwidth": 1e9, "cause": "", "error": ""}
    counts = {"reconnections": 0, "checksum_failures": 0}
    usual["tcp"] = {"peer": 0, "paths": [], **counts, "encrypted": False, "down": False}
    return [
        {
            "rank": rank,
            "host": "[b]\x1b",
            "findings": [],
            "links": [usual | {"peer": i} | change(rank, i) for i in range(size) if i != rank],
        }
        for rank in range(size)
    ]


@pytest.mark.parametrize(("size", "slow", "failed"), [(12, "SLOW", "FAILED"), (40, "!", "X")])
def test_slow_and_failed_pairs_are_marked(size, slow, failed, capsys):
    odd = {(1, 11): {"bandwidth": 1e8}, (2, 3): {"microseconds": 900}, (3, 2): {"bandwidth": 6e8}}
    odd[4, 5] = {"cause": "dead", "error": "it died"}
    report = links.judge(reports_of(size, lambda *pair: odd.get(pair, {})), size)
    marked = {(link.rank, link.peer): link.state for link in report.links if link.state != "ok"}
    assert marked == {(1, 11): "slow", (2, 3): "slow", (4, 5): "failed"}
    _, *matrix, verdict = drawing.draw(report, 80)
    console().print(*matrix)
    drawn = capsys.readouterr().out.replace("! slow, X failed", "")
    assert (drawn.count(slow), drawn.count(failed), "\x1b" in drawn) == (2, 1, False)
    assert verdict.plain == "1 fault, 2 warnings"
