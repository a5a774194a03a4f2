"""`sennit bench`: runs the C++ benchmark, and shows what it measures as a table or a plot."""

import json
import os
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path
from typing import Annotated, NoReturn

import typer
from rich import box
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from rich.table import Column, Table

import sennit
from sennit._programs import locate

_PLOT_SUFFIXES = (".png", ".svg", ".pdf")


@dataclass(frozen=True)
class Cell:
    """One operation at one size, as sennit-bench reports it. Bandwidths are in bytes a second."""

    operation: str
    size: int
    microseconds: float
    algorithm_bandwidth: float
    bus_bandwidth: float
    wrong: int


def bench(
    operations: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[OPERATION]...",
            help="From all_reduce, broadcast, all_gather, reduce_scatter, all_to_all and ping_pong,"
            " which run by default, and reduce, gather, scatter and barrier.",
            show_default=False,
        ),
    ] = None,
    ranks: Annotated[int, typer.Option(metavar="N", help="How many processes to run.")] = 2,
    link: Annotated[
        str | None, typer.Option(metavar="shm|rdma|tcp", help="The only link to use.")
    ] = None,
    device: Annotated[
        str,
        typer.Option(metavar="cpu|cuda", help="Where the buffers are. Ranks take GPUs in turn."),
    ] = "cpu",
    dtype: Annotated[
        str, typer.Option(metavar="NAME", help="The type of the elements.")
    ] = "float32",
    sizes: Annotated[
        list[str] | None,
        typer.Option(
            metavar="LIST",
            help="Bytes in a rank's largest buffer, such as 8,1k,4 MiB. K, KB and KiB are all 1024."
            " A range such as 1K..1M goes up by doubling.  [default: 8,1K,16K,256K,4M,64M]",
        ),
    ] = None,
    plain: Annotated[
        bool, typer.Option("--plain", help="Print only the operation, bytes and microseconds.")
    ] = False,
    plot: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Also draw the results in this .png, .svg or .pdf file."),
    ] = None,
) -> None:
    """Time Sennit's calls between processes on this host, and check their results."""
    command = [str(_program()), "--ranks", str(ranks), "--device", device, "--dtype", dtype]
    if link is not None:
        command += ["--link", link]
    if sizes is not None:
        command += ["--sizes", " ".join(sizes)]
    command += operations or []

    if plain:
        if plot is not None:
            _fail("--plain prints times and nothing else: leave out either it or --plot")
        os.execv(command[0], [*command, "--plain"])
    if plot is not None:
        _check_can_plot(plot)

    title = f"{dtype}, {ranks} rank{'s' if ranks != 1 else ''}{f' over {link}' if link else ''}"
    if device != "cpu":
        title += f" on {device}"
    cells, status = _measure(command)
    if cells:
        Console().print(_table(cells, title))
    if status != 0:
        raise typer.Exit(status if status > 0 else 128 - status)
    if plot is not None:
        _draw(cells, title, plot)


def _fail(message: str) -> NoReturn:
    typer.echo(f"sennit bench: {message}", err=True)
    raise typer.Exit(2)


def _program() -> Path:
    try:
        return locate("sennit-bench")
    except sennit.Error as error:
        _fail(str(error).removeprefix("sennit: "))


def _measure(command: list[str]) -> tuple[list[Cell], int]:
    """Runs the benchmark, and returns the finished cells and the program's exit status."""
    cells = []
    console = Console(stderr=True)
    # Redrawn only between cells, since a thread that animated it would disturb the ranks.
    progress = Progress(
        *Progress.get_default_columns()[:2],
        MofNCompleteColumn(),
        console=console,
        auto_refresh=False,
        transient=True,
        disable=not console.is_terminal,
    )
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            with progress:
                task = progress.add_task("Measuring", total=None)
                for line in process.stdout or ():
                    fields = json.loads(line)
                    progress.update(task, total=fields.pop("cells"), advance=1, refresh=True)
                    cells.append(Cell(**fields))
        except BaseException:
            process.kill()
            raise
    return cells, process.returncode


def _size_text(size: int) -> str:
    for unit, shift in (("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if size > 0 and size % (1 << shift) == 0:
            return f"{size >> shift} {unit}"
    return f"{size} B"


def _by_operation(cells: list[Cell]) -> dict[str, list[Cell]]:
    return {name: list(run) for name, run in groupby(cells, lambda cell: cell.operation)}


def _table(cells: list[Cell], title: str) -> Table:
    figures = ("size", "time\n(us)", "algorithm\n(GB/s)", "bus\n(GB/s)", "wrong")
    table = Table(
        "operation",
        *(Column(heading, justify="right") for heading in figures),
        title=title,
        box=box.HORIZONTALS,
    )
    for operation, run in _by_operation(cells).items():
        for cell in run:
            table.add_row(
                operation if cell is run[0] else "",
                _size_text(cell.size),
                f"{cell.microseconds:,.2f}",
                f"{cell.algorithm_bandwidth / 1e9:.2f}",
                f"{cell.bus_bandwidth / 1e9:.2f}",
                str(cell.wrong),
                style="bold red" if cell.wrong else None,
            )
        table.add_section()
    return table


def _check_can_plot(path: Path) -> None:
    """Exits if the plot cannot be drawn. Called before the measuring, which may be long."""
    if path.suffix.lower() not in _PLOT_SUFFIXES:
        _fail(f"cannot draw {path}: end its name with one of {', '.join(_PLOT_SUFFIXES)}")
    if not path.parent.is_dir():
        _fail(f"cannot write {path}: there is no directory {path.parent}")
    if find_spec("matplotlib") is None:
        _fail("--plot needs Matplotlib: run `pip install matplotlib`")


def _draw(cells: list[Cell], title: str, path: Path) -> None:
    from matplotlib.figure import Figure

    curves = _by_operation([cell for cell in cells if cell.size > 0])
    if not curves:
        _fail("a barrier has no sizes to plot: name another operation too")
    panels: dict[str, Callable[[Cell], float]] = {
        "time per call (us)": lambda cell: cell.microseconds,
        "bus bandwidth (GB/s)": lambda cell: cell.bus_bandwidth / 1e9,
    }
    figure = Figure(figsize=(11, 4.2), layout="constrained")
    figure.suptitle(f"Sennit: {title}")
    for index, (label, value) in enumerate(panels.items(), start=1):
        axes = figure.add_subplot(1, len(panels), index, xlabel="size", ylabel=label)
        for operation, run in curves.items():
            run.sort(key=lambda cell: cell.size)
            axes.plot([cell.size for cell in run], list(map(value, run)), ".-", label=operation)
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter(lambda size, _: _size_text(int(size)))
        axes.tick_params("x", labelsize="small")
        axes.grid(alpha=0.3)
    figure.axes[0].set_yscale("log")
    figure.axes[0].legend()
    try:
        figure.savefig(path, dpi=150)
    except OSError as error:
        _fail(f"cannot write {path}: {error.strerror}")
