"""Draws a report: the findings, the ranks' matrix and a closing line."""

from collections.abc import Iterator

from rich import box
from rich.console import RenderableType
from rich.table import Column, Table
from rich.text import Text

from sennit._terminal import rank_list, text
from sennit.doctor.report import Link, Report

_STYLES = {"ok": "green", "warning": "yellow", "slow": "yellow"}
_BAD = "bold red"
# A matrix of more ranks has one letter for each link, and no figures.
_MOST_RANKS_IN_FULL = 16
_COLUMN_WIDTH = 13
_WIDEST = 120


def draw(report: Report, width: int) -> Iterator[RenderableType]:
    yield _findings(report)
    if report.links and report.size <= _MOST_RANKS_IN_FULL:
        columns = max(min(width, _WIDEST) // _COLUMN_WIDTH - 1, 1)
        for first in range(0, report.size, columns):
            yield _matrix(report, range(report.size)[first : first + columns])
    elif report.links:
        yield from _letters(report)
    counts = {level: report.count(level) for level in ("fault", "warning")}
    totals = [f"{n} {level}{'s' if n > 1 else ''}" for level, n in counts.items() if n]
    yield text(", ".join(totals) or "No fault found", "bold green" if report.healthy else _BAD)


def figures(link: Link) -> list[str]:
    """Returns a link's kind as text, with its latency and bandwidth if it works."""
    kind = "tls" if link.tcp and link.tcp.encrypted else link.kind
    paths = link.tcp.paths if link.tcp else []
    in_use = [one.interface for one in paths if one.connections and one.rdma == (kind == "rdma")]
    way = " ".join(
        part for part in (kind, *dict.fromkeys(in_use or [link.interface or ""])) if part
    )
    if link.microseconds is None or link.bandwidth is None:
        return [way]
    return [way, f"{link.microseconds:.1f} us", f"{link.bandwidth / 1e9:.2f} GB/s"]


def _findings(report: Report) -> Table:
    table = Table.grid(Column(), Column(), Column(overflow="fold"), padding=(0, 2))
    for finding in report.findings:
        is_general = len(finding.ranks) in (0, report.size) and finding.topic != "links"
        where = "" if is_general or not finding.ranks else f", {rank_list(finding.ranks)}"
        level = text(finding.level, _STYLES.get(finding.level, _BAD))
        table.add_row(level, text(finding.topic + where, "bold"), text(finding.text))
    return table


def _matrix(report: Report, peers: range) -> Table:
    links = {(link.rank, link.peer): link for link in report.links}
    table = Table("from \\ to", *map(str, peers), box=box.SQUARE, show_lines=True)
    for rank, host in report.hosts.items():
        table.add_row(text(f"{rank}\n{host}"), *(_cell(links.get((rank, peer))) for peer in peers))
    return table


def _cell(link: Link | None) -> Text:
    if link is None:
        return text("")
    if link.state == "ok":
        return text("\n".join(figures(link)))
    return text("\n".join([link.state.upper(), *figures(link)]), _STYLES.get(link.state, _BAD))


def _letters(report: Report) -> Iterator[Text]:
    rows = {rank: [text(".")] * report.size for rank in report.hosts}
    for link in report.links:
        letter = {"slow": "!", "failed": "X"}.get(link.state) or (link.kind or "?")[0]
        rows[link.rank][link.peer] = text(letter, _STYLES.get(link.state, _BAD))
    yield text("\nFrom each row to each column: s shared memory, r RDMA, t TCP, ! slow, X failed")
    for rank, row in rows.items():
        yield Text.assemble(f"{rank:5} ", *row, text(f" {report.hosts[rank]}"))
    for kind in ("shm", "rdma", "tcp"):
        working = [link for link in report.links if link.kind == kind and link.bandwidth]
        if working:
            middle = sorted(working, key=lambda link: link.bandwidth or 0)[len(working) // 2]
            yield text(f"A middling link: {', '.join(figures(middle))}")
