"""Draws a job's ranks, and their links, as tables that fit one screen."""

from collections.abc import Iterator

from rich import box
from rich.console import RenderableType
from rich.table import Column, Table
from rich.text import Text

from sennit._terminal import duration, rank_list, rank_table, text
from sennit.status.jobs import Rank

_MOST_RUNS = 3
_MOST_LINKS = 8
_MOST_FRAMES = 12
_STYLES = {"running": "green", "waiting": "yellow", "joining": "yellow", "left": "dim"}


def draw(ranks: list[Rank]) -> Iterator[RenderableType]:
    """Yields the table, and a line about any ranks for which it has no room."""
    headings = "rank", "host", "pid", "state", "group", "call", "for", "waiting for"
    numeric = "rank", "pid", "for"
    yield from rank_table(ranks, headings, numeric, _sets_of, _cells, "`sennit status --json`")


def draw_stacks(ranks: list[Rank]) -> Iterator[RenderableType]:
    """Yields the innermost frames of each rank whose Python stack is known."""
    for row in ranks:
        if row.stack:
            yield text(f"rank {row.rank} is in:", "bold")
            yield from (text(f"  {frame}") for frame in row.stack[:_MOST_FRAMES])
            if rest := len(row.stack[_MOST_FRAMES:]):
                yield text(f"  and {rest} more frames, which `sennit status --json` lists.")


def draw_links(ranks: list[Rank]) -> Iterator[RenderableType]:
    """Yields a table of the links over a network. Those that have had trouble come first."""
    links = [(row.rank, link) for row in ranks for link in row.links]
    links.sort(key=lambda entry: (not entry[1].down, not entry[1].has_had_trouble))
    if not links:
        return
    table = Table(
        "link",
        Column("paths", overflow="fold"),
        Column("reconnections", justify="right"),
        Column("checksum failures", justify="right"),
        box=box.SIMPLE_HEAD,
        collapse_padding=True,
    )
    for rank, link in links[:_MOST_LINKS]:
        style = "bold red" if link.down else "yellow" if link.has_had_trouble else ""
        name = f"{rank} to {link.peer}{', TLS' * link.encrypted}{', down' * link.down}"
        paths = "\n".join(path.describe() for path in link.paths)
        cells = name, paths, link.reconnections, link.checksum_failures
        table.add_row(*(text(cell, style) for cell in cells))
    yield table
    if rest := len(links[_MOST_LINKS:]):
        yield text(f"and {rest} more links, which `sennit status --json` lists.")


def _sets_of(ranks: list[Rank]) -> list[list[Rank]]:
    """Faulty ranks come first, then those that are in no call, and then the smallest sets."""
    sets: dict[tuple[object, ...], list[Rank]] = {}
    for row in ranks:
        # Messages differ by their peers, so only their kind is compared.
        call = row.call if row.number is not None else (row.call or "").partition("(")[0]
        sets.setdefault((row.state, row.group, call, row.number, row.site), []).append(row)
    order = {"running": 1, "left": 2, "joining": 3, "waiting": 3}
    return sorted(sets.values(), key=lambda alike: (order.get(alike[0].state, 0), len(alike)))


def _cells(alike: list[Rank]) -> list[Text]:
    first = alike[0]
    numbers = {row.rank for row in alike if row.rank is not None}
    hosts = {row.host for row in alike}
    waits = [row.milliseconds for row in alike if row.milliseconds is not None]
    awaited = {rank for row in alike for rank in row.waiting_for}
    if len(alike) > 1:
        awaited -= numbers
    return [
        text(rank_list(numbers, _MOST_RUNS).partition(" ")[2] or "?"),
        text(first.host if len(hosts) == 1 else f"{len(hosts)} hosts"),
        text(first.pid if len(alike) == 1 else ""),
        text(first.state, _STYLES.get(first.state, "bold red")),
        text(first.group or ""),
        text(_call(alike), "" if first.state == "waiting" else "dim"),
        text(duration(max(waits) / 1000) if waits else ""),
        text(rank_list(awaited, _MOST_RUNS) if awaited else ""),
    ]


def _call(alike: list[Rank]) -> str:
    row = alike[0]
    if row.call is None:
        return ""
    call = row.call if row.number is None else f"#{row.number} {row.call}"
    if any(other.call != row.call for other in alike):
        call = call.partition("(")[0] + "(...)"
    if row.state != "waiting":
        return f"last: {call}"
    return call if row.site is None else f"{call} at {row.site}"
