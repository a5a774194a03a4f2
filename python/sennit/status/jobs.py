"""Asks this host's ranks, and puts their answers together into jobs."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from sennit._paths import TcpLink
from sennit._terminal import rank_list
from sennit.status import client, stacks
from sennit.status.client import StatusServer

_MOST_AT_ONCE = 256
_MOST_PIDS = 12
_MOST_STACKS = 3


@dataclass
class Rank:
    """A row of the table. Only the pid is known of a process that is in no answer."""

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
    links: list[TcpLink] = field(default_factory=list)
    unlisted_links: int = 0
    stack: list[str] | None = None

    @classmethod
    def parse(cls, row: Any) -> "Rank":
        """A job of an earlier release says nothing of its links."""
        known = {part.name: row[part.name] for part in fields(cls) if part.name in row}
        known["links"] = [TcpLink.parse(link) for link in row.get("links", [])]
        return cls(**known)


@dataclass
class Job:
    """One table. `job` identifies it, once its ranks have all joined."""

    job: str | None
    healthy: bool
    verdict: str
    ranks: list[Rank]
    blamed: list[int] = field(default_factory=list)
    straggler: int | None = None
    slow_link: list[int] | None = None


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
        self.absent: dict[str, list[Rank]] = {}  # by identity: blamed, and in no call
        self.silent: list[StatusServer] = []
        self.barred: list[StatusServer] = []
        self.garbled: list[StatusServer] = []

    def ask(self, asked: list[StatusServer]) -> None:
        with ThreadPoolExecutor(_MOST_AT_ONCE) as pool:
            for server, answer in [(server, pool.submit(server.read)) for server in asked]:
                try:
                    self._add(answer.result())
                except TimeoutError:
                    self.silent.append(server)
                except PermissionError:
                    self.barred.append(server)
                except (ValueError, KeyError, TypeError):
                    self.garbled.append(server)

    def undescribed(self, among: list[StatusServer]) -> list[StatusServer]:
        return [server for server in among if server.process not in self.described]

    def _add(self, answer: bytes) -> None:
        if not answer:
            return
        document = json.loads(answer.decode(errors="replace"))
        rows = document["ranks"]
        ranks = [Rank.parse(row) for row in rows]
        # A job of an earlier release says nothing of the last three.
        job = Job(
            document["job"],
            document["healthy"],
            document["verdict"],
            ranks,
            document.get("blamed", []),
            document.get("straggler"),
            document.get("slow_link"),
        )
        for rank, row in zip(ranks, rows, strict=True):
            if rank.rank in job.blamed and rank.state == "running":
                self.absent.setdefault(row["process"], []).append(rank)
        self.described.update(row["process"] for row in rows)
        if job.job is not None:
            if job.job not in self.jobs or self.jobs[job.job].healthy:
                self.jobs[job.job] = job
        elif job.verdict in self.joining:
            self.joining[job.verdict].ranks += ranks
        elif ranks:
            self.joining[job.verdict] = job


def survey() -> Survey:
    """Takes at most about ten seconds, however many processes are frozen."""
    everyone = client.find_servers()
    own = [server for server in everyone if server.user == os.geteuid()]
    # A server queries its whole job, and processes with one parent are usually in one job. So ask
    # one child of each parent first, and then only the servers that no answer has described.
    first = list({_parent(server.pid): server for server in reversed(own)}.values())
    answers = _Answers()
    answers.ask(first)
    answers.ask(answers.undescribed([server for server in own if server not in first]))

    for job in answers.joining.values():
        job.ranks.sort(key=lambda row: row.rank or 0)
        job.verdict += f"; this host has {rank_list(row.rank or 0 for row in job.ranks)}"
    jobs = [*answers.jobs.values(), *answers.joining.values()]
    jobs.sort(key=lambda job: min(row.pid for row in job.ranks))
    if silent := answers.undescribed(answers.silent):
        rows = [Rank(None, os.uname().nodename, server.pid, "frozen") for server in silent]
        verdict = f"no answer from {_pids(silent)}: stopped by a signal or a debugger, or starved"
        jobs.append(Job(None, False, verdict, rows))

    notes = []
    absent = [server for server in own if server.process in answers.absent][:_MOST_STACKS]
    for server, stack in zip(absent, stacks.of(absent), strict=True):
        for row in answers.absent[server.process]:
            row.stack = stack.frames
        if stack.trouble and stack.trouble not in notes:
            notes.append(stack.trouble)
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


def _pids(processes: list[StatusServer]) -> str:
    pids = sorted({server.pid for server in processes})
    shown = ", ".join(map(str, pids[:_MOST_PIDS]))
    rest = f", and {len(pids) - _MOST_PIDS} more" if len(pids) > _MOST_PIDS else ""
    return f"pid{'s' if len(pids) > 1 else ''} {shown}{rest}"


def _parent(pid: int) -> bytes | None:
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1]
    except (OSError, IndexError):
        return None
