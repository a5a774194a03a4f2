"""What the doctor has found. `--json` prints exactly this."""

from dataclasses import dataclass, field
from typing import Literal

from sennit._paths import TcpLink

Level = Literal["ok", "warning", "fault"]


@dataclass
class Finding:
    """One thing that was checked. For a warning or a fault, the text says how to mend it."""

    topic: str
    level: Level
    text: str
    ranks: list[int] = field(default_factory=list)  # in a job, the ranks to which it applies


@dataclass
class Link:
    """One direction between two ranks."""

    rank: int
    peer: int
    state: Literal["ok", "slow", "failed"]
    kind: Literal["shm", "tcp", "rdma"] | None  # none if it never connected
    interface: str | None
    checked_bytes: int  # the largest message that crossed intact
    microseconds: float | None
    bandwidth: float | None  # in bytes a second
    tcp: TcpLink | None = None


@dataclass
class Report:
    findings: list[Finding]
    size: int = 1
    hosts: dict[int, str] = field(default_factory=dict)  # by rank, for the ranks that reported
    links: list[Link] = field(default_factory=list)

    def count(self, level: Level) -> int:
        return sum(finding.level == level for finding in self.findings)

    @property
    def healthy(self) -> bool:
        return self.count("fault") == 0
