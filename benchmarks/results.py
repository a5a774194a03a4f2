"""The speed-ups of a grid of operations and sizes, as a table and as a plot."""

import re
import statistics
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Timing:
    rival: str
    microseconds: float  # Sennit's
    speed_up: float
    over_bare: float | None


Grid = dict[str, dict[int, Timing]]  # by operation, and then by bytes
LINE = re.compile(r"^(\w+) (\d+) ([\d.]+) ([\d.]+)(?: ([\d.]+))?$", re.MULTILINE)


def best_rivals(outputs: dict[str, str]) -> Grid:
    """Takes each cell's median round against each rival, and keeps the least speed-up."""
    grid: Grid = defaultdict(dict)
    for rival, output in outputs.items():
        rounds = defaultdict(list)
        for name, size, own, speed_up, bare in LINE.findall(output):
            timing = Timing(rival, float(own), float(speed_up), float(bare) if bare else None)
            rounds[name, int(size)].append(timing)
        for (name, size), timings in rounds.items():
            middle = sorted(timings, key=lambda one: one.speed_up)[(len(timings) - 1) // 2]
            if size not in grid[name] or middle.speed_up < grid[name][size].speed_up:
                grid[name][size] = middle
    return grid


def size_text(size: int) -> str:
    power = min((size.bit_length() - 1) // 10, 2)
    return f"{size >> 10 * power} {('B', 'KiB', 'MiB')[power]}"


def figure_text(value: float) -> str:
    return f"{value:,.{0 if value >= 10 else 2}f}"


def report(grid: Grid) -> str:
    """A Markdown table of microseconds and speed-ups, the cells that lose, and the mean."""
    sizes = list(next(iter(grid.values())))
    lines = ["| | " + " | ".join(map(size_text, sizes)) + " |", "|---|" + "---:|" * len(sizes)]
    for name, row in grid.items():
        texts = (f"{figure_text(t.microseconds)} ({figure_text(t.speed_up)})" for t in row.values())
        lines.append(f"| {name} | " + " | ".join(texts) + " |")
    lines.append("")
    cells = {f"{name} {size_text(size)}": row[size] for name, row in grid.items() for size in row}
    losing = {name: timing for name, timing in cells.items() if timing.speed_up < 1}
    for name, timing in losing.items():
        bare = f", and {timing.over_bare:.2f} of bare code's" if timing.over_bare else ""
        lines.append(f"{name}: {timing.speed_up:.2f} of {timing.rival}'s speed{bare}")
    mean = statistics.geometric_mean(timing.speed_up for timing in cells.values())
    worst = min(cells, key=lambda name: cells[name].speed_up)
    lines.append(
        f"Mean {mean:.2f}. {len(losing)} of {len(cells)} cells lose. "
        f"The worst is {worst}, at {cells[worst].speed_up:.2f}."
    )
    return "\n".join(lines)


def plot(grid: Grid, title: str, path: Path) -> None:
    from matplotlib.colors import LogNorm
    from matplotlib.figure import Figure

    speed_ups = [[timing.speed_up for timing in row.values()] for row in grid.values()]
    widest = max(2, *(max(value, 1 / value) for row in speed_ups for value in row))
    figure = Figure(figsize=(7, 1.2 + 0.36 * len(grid)), layout="constrained")
    axes = figure.subplots()
    # The colours' range is wider than the data's, so that black text stays legible.
    shades = LogNorm(widest**-1.5, widest**1.5)
    axes.imshow(speed_ups, cmap="RdBu", norm=shades, aspect="auto")
    for y, row in enumerate(speed_ups):
        for x, value in enumerate(row):
            axes.text(x, y, figure_text(value), ha="center", va="center")
    sizes = next(iter(grid.values()))
    axes.set_xticks(range(len(sizes)), [size_text(size) for size in sizes])
    axes.set_yticks(range(len(grid)), list(grid))
    axes.set_title(title)
    figure.savefig(path, dpi=110)
