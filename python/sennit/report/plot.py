"""Draws jobs' ranks against time."""

import math
import statistics
import textwrap
from collections.abc import Iterable
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, MaxNLocator

from sennit.report.records import Job, Rank

_MOST_JOBS = 4
_COLUMNS = 1600
# A plot goes back for about this many calls of each rank, so that single steps can be seen.
_CALLS_SHOWN = 120
_COLOURS = {"own work": "#d5dbe1", "waiting for a peer": "#e69f00", "moving data": "#0072b2"}
_ALARM = "#c1121f"


def write_plot(jobs: list[Job], path: Path) -> None:
    """Draws the end of each of the last few jobs."""
    jobs = jobs[-_MOST_JOBS:]
    heights = [1.1 + min(0.3 * len(job.ranks), 7) for job in jobs]
    figure = Figure(figsize=(10, sum(heights) + 0.5), dpi=160, layout="constrained")
    panels = figure.subplots(len(jobs), squeeze=False, height_ratios=heights)[:, 0]
    for job, axes in zip(jobs, panels, strict=True):
        _draw(job, axes)
    keys: list[Patch | Line2D] = [Patch(color=c, label=label) for label, c in _COLOURS.items()]
    if any(row.state == "died" for job in jobs for row in job.ranks):
        keys.append(Line2D([], [], color=_ALARM, marker="x", ls="", label="last sign of life"))
    if any(job.named for job in jobs):
        keys.append(Line2D([], [], color=_ALARM, marker="<", ls="", label="named in the verdict"))
    figure.legend(handles=keys, loc="outside lower center", ncols=len(keys), frameon=False)
    figure.savefig(path, format=None if path.suffix else "png")


def _draw(job: Job, axes: Axes) -> None:
    end = max(row.last_seen_seconds or 0 for row in job.ranks)
    starts = [row.calls[-_CALLS_SHOWN:][0].arrived for row in job.ranks if row.calls]
    start = min(statistics.median_low(starts or [0]), end - 1e-3)
    end += 0.02 * (end - start)
    rows = len(job.ranks)
    columns = _COLUMNS if rows <= 256 else _COLUMNS // 4
    image = [_pixels(row, start, end, columns) for row in job.ranks]
    extent = start, end, rows - 0.5, -0.5
    # With more ranks than pixels, "nearest" could skip the very rank that differs.
    blend = "nearest" if rows <= 256 else "antialiased"
    axes.imshow(image, extent=extent, aspect="auto", interpolation=blend)
    if rows <= 64:
        axes.hlines(
            [edge - 0.5 for edge in range(rows + 1)], start, end, "white", lw=min(5, 60 / rows)
        )
    named = job.named
    for index, row in enumerate(job.ranks):
        if row.state == "died":
            axes.plot(row.last_seen_seconds or 0, index, "x", color=_ALARM, ms=min(7, 200 / rows))
        if row.rank in named:
            axes.plot(
                1.01, index, "<", color=_ALARM, clip_on=False, transform=axes.get_yaxis_transform()
            )

    def label(index: float, _: object) -> str:
        return str(job.ranks[int(index)].rank) if 0 <= index < rows else ""

    axes.yaxis.set_major_locator(MaxNLocator(16, integer=True, min_n_ticks=1))
    axes.yaxis.set_major_formatter(FuncFormatter(label))
    axes.ticklabel_format(axis="x", useOffset=False)
    axes.set(xlim=extent[:2], ylim=extent[2:], xlabel=f"seconds into job {job.job}", ylabel="rank")
    slowness = [line for line in job.details.splitlines() if line.startswith("Before that")]
    title = "\n".join(textwrap.fill(line, 125) for line in [job.verdict, *slowness])
    axes.set_title(title, loc="left", fontsize=9, parse_math=False)
    axes.spines[:].set_visible(False)


def _pixels(row: Rank, start: float, end: float, columns: int) -> list[list[float]]:
    """Mixes each column's colours by the time that the rank spent on each. The rest is white."""

    def shares(spans: Iterable[tuple[float, float]]) -> list[float]:
        """Returns the fraction of each column that any of the spans covers."""
        found, covered, scale = [0.0] * columns, 0.0, columns / (end - start)
        for since, until in sorted(spans):
            left, right = (
                max((since - start) * scale, covered),
                min((until - start) * scale, columns),
            )
            for column in range(int(left), math.ceil(right)):
                found[column] += max(min(right, column + 1) - max(left, column), 0)
            covered = max(covered, right)
        return found

    first = min((call.arrived for call in row.calls), default=end)
    alive = shares([(first, row.last_seen_seconds or 0)])
    in_calls = shares((call.arrived, call.ended) for call in row.calls)
    moving = shares((call.heard, call.ended) for call in row.calls)
    inks = list(
        zip(*([1 - part for part in to_rgb(one)] for one in _COLOURS.values()), strict=True)
    )
    return [
        [
            min(max(1 - (lived - held) * own - (held - moved) * wait - moved * data, 0), 1)
            for own, wait, data in inks
        ]
        for lived, held, moved in zip(alive, in_calls, moving, strict=True)
    ]
