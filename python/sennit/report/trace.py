"""Writes jobs' calls in the Trace Event Format, which Perfetto and chrome://tracing read."""

import json
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

from sennit.report.records import Call, Job, Rank

# A shorter wait gets no slice of its own.
_SHORTEST_WAIT = 1e-4


def write_trace(jobs: list[Job], path: Path) -> None:
    """Each rank is a process. All jobs are on one axis, which starts with the first."""
    pids = count(1)
    with path.open("w") as file:
        separator = '{"displayTimeUnit":"ms","traceEvents":[\n'
        for job in jobs:
            suffix = f" of job {job.job}" if len(jobs) > 1 else ""
            for row in job.ranks:
                for event in _events(row, next(pids), job.started - jobs[0].started, suffix):
                    file.write(separator + json.dumps(event, separators=(",", ":")))
                    separator = ",\n"
        file.write("\n]}\n")


def _events(row: Rank, pid: int, start: float, suffix: str) -> Iterator[dict[str, Any]]:
    def piece(name: str, track: int, since: float, until: float) -> dict[str, Any]:
        first, last = round(1e6 * (start + since), 3), round(1e6 * (start + until), 3)
        times = {"ts": first, "dur": round(last - first, 3)}
        return {"name": name, "ph": "X", "pid": pid, "tid": track, **times}

    where = "no record" if row.host is None else f"host {row.host}, pid {row.pid}"
    name = f"rank {row.rank} ({where}){suffix}"
    yield {"name": "process_name", "ph": "M", "pid": pid, "args": {"name": name}}
    yield {"name": "process_sort_index", "ph": "M", "pid": pid, "args": {"sort_index": pid}}
    for track, call in _on_tracks(row.calls):
        details = {
            "group": call.group,
            "number": call.number,
            "outcome": call.outcome,
            "waited_ms": round(1e3 * (call.heard - call.arrived), 3),
            "waited_for": call.awaited,
            "data_ms": round(1e3 * (call.ended - call.heard), 3),
        }
        yield piece(call.name, track, call.began, call.ended) | {"args": details}
        if call.heard - call.arrived >= _SHORTEST_WAIT:
            whom = "" if call.awaited is None else f" for rank {call.awaited}"
            yield piece(f"waiting{whom}", track, call.arrived, call.heard)


def _on_tracks(calls: list[Call]) -> Iterator[tuple[int, Call]]:
    """Slices on one track may not overlap, so each call goes on the first that is free."""
    ends: list[float] = []
    for call in sorted(calls, key=lambda call: call.began):
        track = next((track for track, end in enumerate(ends) if end <= call.began), len(ends))
        ends[track : track + 1] = [call.ended]
        yield track + 1, call
