"""Terminal output that the commands share."""

from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import TypeVar

from rich import box
from rich.console import Console, RenderableType
from rich.table import Column, Table
from rich.text import Text

# Output that goes to a file or a pipe is not wrapped.
_UNLIMITED_WIDTH = 10_000
# A larger job has a row for each set of ranks that are alike.
_MOST_RANKS = 16
_MOST_SETS = 8

_Rank = TypeVar("_Rank")


def console() -> Console:
    """Returns a console for standard output."""
    screen = Console()
    return screen if screen.is_terminal else Console(width=_UNLIMITED_WIDTH)


def text(value: object, style: str = "") -> Text:
    """Returns `value` as literal text, in which markup and escape sequences have no effect."""
    characters = (c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in str(value))
    return Text("".join(characters), style)


def rank_list(ranks: Iterable[int], most_runs: int = 12) -> str:
    """Formats ranks as "rank 3" or "ranks 0-2, 5". A long list ends in ", and 40 more"."""
    ordered = sorted(set(ranks))
    grouped = groupby(enumerate(ordered), lambda entry: entry[1] - entry[0])
    runs = [[rank for _, rank in run] for _, run in grouped]
    spans = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs[:most_runs]]
    if rest := sum(map(len, runs[most_runs:])):
        spans.append(f"and {rest} more")
    return f"rank{'s' if len(ordered) > 1 else ''} {', '.join(spans)}"


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def rank_table(
    ranks: list[_Rank],
    headings: tuple[str, ...],
    numeric: tuple[str, ...],
    sets_of: Callable[[list[_Rank]], list[list[_Rank]]],
    cells_of: Callable[[list[_Rank]], list[Text]],
    lister: str,
) -> Iterator[RenderableType]:
    """Yields a table that fits one screen, and a line about any ranks that it lacks."""
    is_small = len(ranks) <= _MOST_RANKS
    sets = [[rank] for rank in ranks] if is_small else sets_of(ranks)
    shown = len(sets) if is_small else _MOST_SETS
    columns = (
        Column(heading, justify="right" if heading in numeric else "left", overflow="fold")
        for heading in headings
    )
    table = Table(*columns, box=box.SIMPLE_HEAD, collapse_padding=True)
    for alike in sets[:shown]:
        table.add_row(*cells_of(alike))
    yield table
    if rest := sum(map(len, sets[shown:])):
        yield text(f"and {rest} more ranks, which {lister} lists.")
