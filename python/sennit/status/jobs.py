"""Asks this host's ranks, and puts their answers together into jobs."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, fields
from pathlib import Path

from sennit._terminal import rank_list
from sennit.status import desks
from sennit.status.desks import Desk

_MOST_AT_ONCE = 256


@dataclass
class Rank:
    """A row of the table. Only the pid is known of a process that no answer speaks of."""

    rank: int | None
    host: str
    pid: int
    state: str
    group: str | None = None
    call: str | None = None
    number: int | None = None
    milliseconds: int | None = None
    site: str | None = None
    waiting_for: list[int] = field(default_factory=list)


@dataclass
class Job:
    """One table. `job` identifies it, once its ranks have all joined."""

    job: str | None
    healthy: bool
    verdict: str
    ranks: list[Rank]


@dataclass
class Survey:
    """This user's jobs, and a note for each kind of process that could not be asked."""

    jobs: list[Job]
    notes: list[str]

    @property
    def healthy(self) -> bool:
        return all(job.healthy for job in self.jobs)


class _Answers:
    def __init__(self) -> None:
        self.jobs: dict[str, Job] = {}
        self.joining: dict[str, Job] = {}  # by verdict, which names the group and its size
        self.described: set[str] = set()  # the identities of the processes in those jobs
        self.silent: list[Desk] = []
        self.barred: list[Desk] = []
        self.garbled: list[Desk] = []

    def ask(self, asked: list[Desk]) -> None:
        with ThreadPoolExecutor(_MOST_AT_ONCE) as pool:
            for desk, answer in [(desk, pool.submit(desk.read)) for desk in asked]:
                try:
                    self._add(answer.result())
                except TimeoutError:
                    self.silent.append(desk)
                except PermissionError:
                    self.barred.append(desk)
                except (ValueError, KeyError, TypeError):
                    self.garbled.append(desk)

    def undescribed(self, among: list[Desk]) -> list[Desk]:
        return [desk for desk in among if desk.process not in self.described]

    def _add(self, answer: bytes) -> None:
        if not answer:
            return
        document = json.loads(answer.decode(errors="replace"))
        rows = document["ranks"]
        ranks = [Rank(**{part.name: row[part.name] for part in fields(Rank)}) for row in rows]
        job = Job(document["job"], document["healthy"], document["verdict"], ranks)
        self.described.update(row["process"] for row in rows)
        if job.job is not None:
            if job.job not in self.jobs or self.jobs[job.job].healthy:
                self.jobs[job.job] = job
        elif job.verdict in self.joining:
            self.joining[job.verdict].ranks += ranks
        elif ranks:
            self.joining[job.verdict] = job


def survey() -> Survey:
    """Takes at most about five seconds, however many processes are frozen."""
    everyone = desks.find()
    own = [desk for desk in everyone if desk.user == os.geteuid()]
    # Each question goes round a whole job, and siblings are usually of one job: ask one first.
    eldest = list({_parent(desk.pid): desk for desk in reversed(own)}.values())
    answers = _Answers()
    answers.ask(eldest)
    answers.ask(answers.undescribed([desk for desk in own if desk not in eldest]))

    for job in answers.joining.values():
        job.ranks.sort(key=lambda row: row.rank or 0)
        job.verdict += f"; this host has {rank_list(row.rank or 0 for row in job.ranks)}"
    jobs = [*answers.jobs.values(), *answers.joining.values()]
    jobs.sort(key=lambda job: min(row.pid for row in job.ranks))
    if silent := answers.undescribed(answers.silent):
        rows = [Rank(None, os.uname().nodename, desk.pid, "frozen") for desk in silent]
        verdict = f"no answer from {_pids(silent)}: stopped by a signal or a debugger, or starved"
        jobs.append(Job(None, False, verdict, rows))

    notes = []
    if barred := answers.undescribed(answers.barred):
        notes.append(
            f"Not shown: {_pids(barred)}, in a network namespace that you may not enter."
            " Run this command inside it."
        )
    if garbled := answers.undescribed(answers.garbled):
        notes.append(
            f"Not shown: {_pids(garbled)}, whose answer could not be read."
            " Run the `sennit` command of the job's own environment."
        )
    if not own and everyone:
        notes.append("Other users have ranks here. A rank answers only its own user.")
    return Survey(jobs, notes)


def _pids(processes: list[Desk]) -> str:
    pids = sorted({desk.pid for desk in processes})
    return f"pid{'s' if len(pids) > 1 else ''} {', '.join(map(str, pids))}"


def _parent(pid: int) -> bytes | None:
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1]
    except (OSError, IndexError):
        return None
