"""Draws a report for the terminal, with a table for each job that fits one screen."""

import time
from collections.abc import Iterator
from functools import partial

from rich.console import RenderableType
from rich.text import Text

from sennit._terminal import duration, rank_list, rank_table, text
from sennit.report.records import Job, Rank, Report

_MOST_RUNS = 3
_MOST_NOTES = 12
_STYLES = {"running": "green", "left": "dim", "no record": "yellow"}


def draw(report: Report) -> Iterator[RenderableType]:
    for job in report.jobs:
        started = time.strftime("%F %T", time.gmtime(job.started))
        ranks = f"{len(job.ranks)} rank{'s' * (len(job.ranks) > 1)}"
        yield text(f"Job {job.job}, of {ranks}, started {started} UTC", "dim")
        yield text(
            job.verdict, f"bold {'red' if job.cause else 'yellow' if job.named else 'green'}"
        )
        if job.details:
            yield text(job.details)
        yield from _draw_ranks(job)
    yield from map(text, report.notes[:_MOST_NOTES])
    if rest := len(report.notes[_MOST_NOTES:]):
        yield text(f"and {rest} more notes, which --json lists.")


def _draw_ranks(job: Job) -> Iterator[RenderableType]:
    headings = "rank", "host", "pid", "state", "last seen", "group", "last call", "waited"
    numeric = "rank", "pid", "last seen", "waited"
    sets_of = partial(_sets_of, job.named)
    yield from rank_table(job.ranks, headings, numeric, sets_of, _cells, "--json")


def _sets_of(named: set[int], ranks: list[Rank]) -> list[list[Rank]]:
    """The ranks that the verdict names come first, and then the smallest sets."""
    sets: dict[tuple[object, ...], list[Rank]] = {}
    for row in ranks:
        # Messages differ by their peers, so only their kind is compared.
        call = row.last_call if row.number else (row.last_call or "").partition("(")[0]
        key = row.rank in named, row.state, row.group, call, row.number, row.finished
        sets.setdefault(key, []).append(row)
    return sorted(sets.values(), key=lambda alike: (alike[0].rank not in named, len(alike)))


def _cells(alike: list[Rank]) -> list[Text]:
    first = alike[0]
    hosts = {row.host for row in alike}
    call = first.last_call or ""
    if any(row.last_call != first.last_call for row in alike):
        call = call.partition("(")[0] + "(...)"
    if first.number is not None:
        call = f"#{first.number} {call}"

    def longest(seconds: list[float | None]) -> Text:
        known = [one for one in seconds if one is not None]
        return text(duration(max(known)) if known else "")

    return [
        text(rank_list((row.rank for row in alike), _MOST_RUNS).partition(" ")[2]),
        text(first.host or "" if len(hosts) == 1 else f"{len(hosts)} hosts"),
        text(first.pid or "" if len(alike) == 1 else ""),
        text(first.state, _STYLES.get(first.state, "bold red")),
        longest([row.last_seen_seconds for row in alike]),
        text(first.group or ""),
        text(call + ", unfinished" * (first.finished is False)),
        longest([row.waited_seconds for row in alike]),
    ]
