"""`sennit status`: shows what every rank of this user's jobs is doing."""

import json
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from typing import Annotated

import typer
from rich.console import Group, RenderableType
from rich.live import Live

from sennit._terminal import console, text
from sennit.status import table
from sennit.status.jobs import Survey, survey

_WATCH_PERIOD = 2.0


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
        is_slow = job.straggler is not None or job.slow_link
        colour = "red" if not job.healthy else "yellow" if is_slow else "green"
        yield text(job.verdict, f"bold {colour}")
        yield from table.draw(job.ranks)
        yield from table.draw_stacks(job.ranks)
        yield from table.draw_links(job.ranks)
    if not found.jobs:
        yield text("No job of yours was found on this host.")
    yield from map(text, found.notes)
