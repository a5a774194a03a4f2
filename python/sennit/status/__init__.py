"""`sennit status`: shows what every rank of this user's jobs is doing."""

import json
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from typing import Annotated

import typer
from rich import box
from rich.console import Group, RenderableType
from rich.live import Live
from rich.table import Column, Table

from sennit._terminal import console, rank_list, text
from sennit.status.jobs import Job, Rank, Survey, survey

_WATCH_PERIOD = 2.0
_STYLES = {"running": "green", "waiting": "yellow", "joining": "yellow", "left": "dim"}


def status(
    watch: Annotated[
        bool, typer.Option("--watch", help="Look again every two seconds, until Ctrl-C.")
    ] = False,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print each look as one line of JSON.")
    ] = False,
) -> None:
    """Show what each rank of your jobs on this host is doing, and whom it waits for.

    The exit status is 1 if a job is held up or has failed.
    """
    if watch:
        with suppress(KeyboardInterrupt):
            _watch(as_json)
        return
    found = survey()
    _print(found, as_json)
    raise typer.Exit(0 if found.healthy else 1)


def _watch(as_json: bool) -> None:
    def surveys() -> Iterator[Survey]:
        while True:
            yield survey()
            time.sleep(_WATCH_PERIOD)

    screen = console()
    if as_json or not screen.is_terminal:
        for found in surveys():
            _print(found, as_json)
        return
    with Live(console=screen, auto_refresh=False) as live:
        for found in surveys():
            live.update(Group(text(time.strftime("%X"), "dim"), *_drawing(found)), refresh=True)


def _print(found: Survey, as_json: bool) -> None:
    if as_json:
        print(json.dumps({"healthy": found.healthy, **asdict(found)}), flush=True)
    else:
        console().print(Group(*_drawing(found)))


def _drawing(found: Survey) -> Iterator[RenderableType]:
    for job in found.jobs:
        # The verdict comes first, since a table may be longer than the screen.
        yield text(job.verdict, "bold green" if job.healthy else "bold red")
        yield _table(job)
    if not found.jobs:
        yield text("No job of yours was found on this host.")
    yield from map(text, found.notes)


def _table(job: Job) -> Table:
    headings = ("rank", "host", "pid", "state", "group", "call", "for", "waiting for")
    columns = (
        Column(heading, justify="right" if heading in ("rank", "pid", "for") else "left")
        for heading in headings
    )
    table = Table(*columns, box=box.SIMPLE_HEAD, collapse_padding=True)
    for column in table.columns:
        column.overflow = "fold"
    for row in job.ranks:
        table.add_row(
            text("?" if row.rank is None else row.rank),
            text(row.host),
            text(row.pid),
            text(row.state, _STYLES.get(row.state, "bold red")),
            text(row.group or ""),
            text(_call(row), "" if row.state == "waiting" else "dim"),
            text("" if row.milliseconds is None else _duration(row.milliseconds / 1000)),
            text(rank_list(row.waiting_for) if row.waiting_for else ""),
        )
    return table


def _call(row: Rank) -> str:
    if row.call is None:
        return ""
    call = row.call if row.number is None else f"#{row.number} {row.call}"
    if row.state != "waiting":
        return f"last: {call}"
    return call if row.site is None else f"{call} at {row.site}"


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
