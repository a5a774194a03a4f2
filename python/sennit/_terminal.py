"""Terminal output that the commands share."""

from collections.abc import Iterable
from itertools import groupby

from rich.console import Console
from rich.text import Text

# Output that goes to a file or a pipe is not wrapped.
_UNLIMITED_WIDTH = 10_000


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
