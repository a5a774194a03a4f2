"""Draws jobs' ranks against time."""

import statistics
import textwrap
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, MaxNLocator
from numpy.typing import NDArray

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
    edges = np.linspace(start, end, _COLUMNS + 1)
    rows = len(job.ranks)
    image = np.array([_pixels(row, edges) for row in job.ranks])
    extent = start, end, rows - 0.5, -0.5
    # With more ranks than pixels, "nearest" could skip the very rank that differs.
    blend = "nearest" if rows <= 256 else "antialiased"
    axes.imshow(image, extent=extent, aspect="auto", interpolation=blend)
    if rows <= 64:
        axes.hlines(np.arange(rows + 1) - 0.5, start, end, "white", lw=min(5, 60 / rows))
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
    axes.set(xlim=extent[:2], ylim=extent[2:], xlabel="seconds into the job", ylabel="rank")
    axes.set_title(textwrap.fill(job.verdict, 125), loc="left", fontsize=9, parse_math=False)
    axes.spines[:].set_visible(False)


def _pixels(row: Rank, edges: NDArray[np.float64]) -> NDArray[np.float64]:
    """Mixes each column's colours by the time that the rank spent on each. The rest is white."""
    times = np.array([(call.arrived, call.heard, call.ended) for call in row.calls]).reshape(-1, 3)
    known = np.array([[times[:, 0].min(initial=edges[-1]), row.last_seen_seconds or 0]])
    alive = _share(known, edges)
    in_calls = _share(times[:, [0, 2]], edges)
    moving = _share(times[:, 1:], edges)
    shares = np.stack([np.maximum(alive - in_calls, 0), in_calls - moving, moving], axis=1)
    ink = 1 - np.array([to_rgb(colour) for colour in _COLOURS.values()])
    return np.clip(1 - shares @ ink, 0, 1)


def _share(spans: NDArray[np.float64], edges: NDArray[np.float64]) -> NDArray[np.float64]:
    """Returns the fraction of each column that any of the spans covers."""
    if not len(spans):
        return np.zeros(len(edges) - 1)
    spans = spans[np.argsort(spans[:, 0])]
    # A running maximum cuts each span down to what no earlier one covers.
    points = np.maximum.accumulate(spans.ravel())
    lengths = np.diff(points, prepend=points[0])
    lengths[::2] = 0
    covered = np.interp(edges, points, np.cumsum(lengths))
    return np.asarray(np.diff(covered) / np.diff(edges), np.float64)
