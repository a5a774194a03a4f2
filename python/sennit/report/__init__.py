"""`sennit report`: says what became of the jobs that kept a record in a folder."""

import json
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, NoReturn

import typer
from rich.console import Console, Group
from rich.progress import MofNCompleteColumn, Progress

from sennit._terminal import console, text
from sennit.errors import Error
from sennit.report import records, table
from sennit.report.trace import write_trace


def report(
    folder: Annotated[
        Path,
        typer.Argument(
            metavar="FOLDER",
            help="The folder of the records.",
            envvar="SENNIT_RECORD",
            readable=False,
        ),
    ],
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON.")] = False,
    trace: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write the calls to this file, for ui.perfetto.dev."),
    ] = None,
    plot: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Draw ranks against time in this PNG, SVG or PDF file."),
    ] = None,
) -> None:
    """Say who died, who was absent, where ranks disagreed and who was slow.

    The exit status is 1 if a job has failed, and 2 if there is no record.
    """
    if plot is not None and find_spec("matplotlib") is None:
        _give_up("--plot needs Matplotlib: run `pip install matplotlib`")
    if any(path is not None and path.suffix == ".record" for path in (trace, plot)):
        _give_up("a file whose name ends in .record may be a record, and is not overwritten")
    folder = folder.expanduser()
    errors = Console(stderr=True)
    columns = *Progress.get_default_columns()[:2], MofNCompleteColumn()
    try:
        with Progress(
            *columns, console=errors, transient=True, disable=not errors.is_terminal
        ) as progress:
            task = progress.add_task("Reading records", total=None)
            found = records.read(
                folder,
                trace is not None or plot is not None,
                lambda done, total: progress.update(task, completed=done, total=total),
            )
    except Error as error:
        _give_up(str(error))

    if as_json:
        print(json.dumps(found.as_json()))
    else:
        console().print(Group(*table.draw(found)))
    if not found.jobs:
        _give_up(f"{folder} holds no record. Run a job with SENNIT_RECORD set to that folder.")
    try:
        if trace is not None:
            write_trace(found.jobs, trace)
        if plot is not None:
            from sennit.report.plot import write_plot

            write_plot(found.jobs, plot)
    except OSError as error:
        _give_up(f"cannot write {error.filename or 'the file'}: {error.strerror}")
    except ValueError as error:  # from Matplotlib, for an unknown suffix
        _give_up(f"cannot draw {plot}: {error}")
    raise typer.Exit(1 if any(job.cause for job in found.jobs) else 0)


def _give_up(message: str) -> NoReturn:
    Console(stderr=True, soft_wrap=True).print(text(f"sennit: {message}"))
    raise typer.Exit(2)
