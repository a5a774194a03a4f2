"""Runs the program sennit-report, whose main.cpp describes its output."""

import json
import subprocess
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from sennit._programs import locate
from sennit.errors import Error


class Call(NamedTuple):
    """Times are in seconds from the start of the job."""

    name: str
    group: str | None
    number: int | None
    began: float  # on its device
    arrived: float  # when the rank began to wait for it
    heard: float  # from all its peers, of which `awaited` took longest
    ended: float
    awaited: int | None
    outcome: str  # "done", "failed" or "unfinished"


@dataclass
class Rank:
    """A row of the table. Only the first two are known of a rank that has no record."""

    rank: int
    state: str
    host: str | None = None
    pid: int | None = None
    last_call: str | None = None
    group: str | None = None
    number: int | None = None
    finished: bool | None = None
    waited_seconds: float | None = None
    last_seen_seconds: float | None = None
    calls: list[Call] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.calls = [Call(*call) for call in self.calls]


@dataclass
class Job:
    job: str
    started: float  # in seconds from 1970
    cause: str | None
    blamed: list[int]
    straggler: int | None
    slow_link: list[int] | None
    verdict: str
    details: str
    ranks: list[Rank]

    @property
    def named(self) -> set[int]:
        """The ranks that are at fault, or slow."""
        stragglers = [] if self.straggler is None else [self.straggler]
        return {*self.blamed, *(self.slow_link or ()), *stragglers}


@dataclass
class Report:
    """The jobs, oldest first, and a note for each file or rank that is lacking."""

    jobs: list[Job]
    notes: list[str]

    def as_json(self) -> dict[str, Any]:
        def row(rank: Rank) -> dict[str, Any]:
            return {name: value for name, value in vars(rank).items() if name != "calls"}

        jobs = [vars(job) | {"ranks": list(map(row, job.ranks))} for job in self.jobs]
        return {"jobs": jobs, "notes": self.notes}


def read(folder: Path, with_calls: bool, on_progress: Callable[[int, int], None]) -> Report:
    """Calls `on_progress` with the number of files that have been read, and of all."""
    answer: dict[str, Any] = {}
    command = [locate("sennit-report"), folder, *["calls"] * with_calls]
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE) as process:
        for line in process.stdout or ():
            answer = json.loads(line) if line.endswith(b"\n") else {}
            if "done" in answer:
                on_progress(answer["done"], answer["all"])
    if "jobs" not in answer:
        raise Error(answer.get("error", f"sennit-report ended with status {process.returncode}"))
    jobs = [Job(**job | {"ranks": [Rank(**row) for row in job["ranks"]]}) for job in answer["jobs"]]
    return Report(jobs, answer["notes"])
