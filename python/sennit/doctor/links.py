"""Turns the ranks' reports of their links into findings."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import median_high, median_low
from typing import Any, Literal

from sennit._paths import TcpLink
from sennit._terminal import rank_list
from sennit.doctor.report import Finding, Link, Report

# How many times worse than the usual link of its kind a link must be to be called slow. Pairs are
# measured side by side, so they disturb each other a little.
_SLOW_FACTOR = 4
# Below this, a latency says more about which cores the ranks ran on than about the link.
_HARMLESS_MICROSECONDS = 50


def judge(reports: list[Any], size: int) -> Report:
    hosts = {report["rank"]: report["host"] for report in reports}
    entries = [(report["rank"], entry) for report in reports for entry in report["links"]]
    links = [_link(rank, entry) for rank, entry in entries]
    findings = [
        *_merged(reports),
        *(_routes(hosts, rank, entry) for rank, entry in entries if entry["routes"]),
        *_failures(entries),
        *_mended(links),
        *_mark_slow(links, hosts),
    ]
    if 0 not in hosts:
        text = "this rank cannot reach rank 0, whose report shows the other ranks' links"
        findings.append(Finding("links", "warning", text, list(hosts)))
    if all(link.state != "failed" for link in links):
        text = f"all {len(links)} directions carried checked data of 4 bytes to 64 MiB"
        findings.append(Finding("links", "ok", text))
    return Report(findings, size, hosts, links)


def _link(rank: int, entry: Any) -> Link:
    failed = bool(entry["error"])
    over_network: Literal["rdma", "tcp"] = "rdma" if entry["way"].startswith("RDMA") else "tcp"
    return Link(
        rank,
        entry["peer"],
        "failed" if failed else "ok",
        None if not entry["way"] else over_network if entry["tcp"] else "shm",
        entry["interface"] or None,
        entry["checked_bytes"],
        None if failed else entry["microseconds"],
        None if failed else entry["bandwidth"],
        TcpLink.parse(entry["tcp"]) if entry["tcp"] else None,
    )


def _merged(reports: list[Any]) -> list[Finding]:
    """Returns the ranks' findings about their machines, with identical findings merged."""
    ranks = defaultdict(list)
    for report in reports:
        for finding in report["findings"]:
            ranks[finding["topic"], finding["level"], finding["text"]].append(report["rank"])
    topics = [topic for topic, _, _ in ranks]
    return [Finding(*key, ranks[key]) for key in sorted(ranks, key=lambda k: topics.index(k[0]))]


def _routes(hosts: dict[int, str], rank: int, entry: Any) -> Finding:
    peer = entry["peer"]
    lines = [f"to rank {peer} on {hosts.get(peer, 'another host')}:"]
    paths = entry["tcp"]["paths"] if entry["tcp"] else []
    for route in entry["routes"]:
        used = any(path["remote"] == route["address"] and path["connections"] for path in paths)
        outcome = route["problem"] or ("works, and is used" if used else "works")
        lines.append(f"  {route['interface']} {route['address']}: {outcome}")
    if any(route["problem"] for route in entry["routes"]) and not entry["error"]:
        lines.append("Sennit passes over those that do not work. Nothing needs to be set.")
    return Finding("routes", "ok", "\n".join(lines), [rank])


def _failures(entries: list[tuple[int, Any]]) -> Iterator[Finding]:
    by_pair: dict[tuple[int, ...], Any] = {}
    for rank, entry in entries:
        pair = tuple(sorted((rank, entry["peer"])))
        # Prefers the error of the end that gave up first. The other end only saw an abort.
        if entry["error"] and (pair not in by_pair or by_pair[pair]["cause"] == "aborted"):
            by_pair[pair] = entry
    for pair, entry in sorted(by_pair.items()):
        checked = entry["checked_bytes"]
        when = (
            f"after it carried {checked} bytes a message" if checked else "before it carried data"
        )
        lines = [f"the link failed {when}: {entry['error']}"]
        if checked and entry["cause"] == "unreachable":
            lines.append("It was cut while in use: check the cable, the switch and any firewall.")
        yield Finding("links", "fault", "\n".join(lines), list(pair))


def _mended(links: list[Link]) -> Iterator[Finding]:
    for link in links:
        if link.state == "failed" or not link.tcp or not link.tcp.has_had_trouble:
            continue
        faults = [path for path in link.tcp.paths if path.fault]
        if faults and all(path.rdma and not path.bytes_sent for path in faults):
            lines = [f"to rank {link.peer}: TCP is used, since RDMA could not be set up."]
            lines += (f"  {path.describe()}" for path in faults)
            yield Finding("links", "warning", "\n".join(lines), [link.rank])
            continue
        lines = [
            f"to rank {link.peer}: all data arrived, but the network has faults. Reconnections:"
            f" {link.tcp.reconnections}. Checksum failures: {link.tcp.checksum_failures}.",
            *(f"  {path.describe()}" for path in link.tcp.paths),
            "Look at the interfaces' error counts (`ip -s link`), the cables and any firewall.",
        ]
        yield Finding("links", "warning", "\n".join(lines), [link.rank])


def _mark_slow(links: list[Link], hosts: dict[int, str]) -> Iterator[Finding]:
    alike = defaultdict(list)
    for link in links:
        if link.state == "ok":
            is_local = link.interface == "lo" or link.kind == "shm"
            alike[link.kind, is_local].append(link)
    for group in alike.values():
        bandwidth = median_high(link.bandwidth or 0 for link in group)
        latency = median_low(link.microseconds or 0 for link in group)
        slow = defaultdict(list)
        for link in group:
            is_narrow = (link.bandwidth or 0) * _SLOW_FACTOR < bandwidth
            is_late = (link.microseconds or 0) > _SLOW_FACTOR * latency + _HARMLESS_MICROSECONDS
            if is_narrow or is_late:
                link.state = "slow"
                slow[link.rank].append(link.peer)
        for rank, peers in slow.items():
            text = (
                f"slow to {rank_list(peers)}, where such links usually give {latency:.1f} us and"
                f" {bandwidth / 1e9:.2f} GB/s.\nLook for other load on {hosts[rank]}, and at the"
                " interfaces' speed and error counts (`ethtool`, `ip -s link`)."
            )
            yield Finding("links", "warning", text, [rank])
