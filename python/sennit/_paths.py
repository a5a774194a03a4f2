"""The paths and faults of a network link, as `sennit status` and `sennit doctor` show them."""

from dataclasses import dataclass
from typing import Any


@dataclass
class NetworkPath:
    """A pair of addresses, or of RDMA ports, on which a link has had connections."""

    interface: str  # the rank's own
    remote: str
    connections: int
    bytes_sent: int
    fault: str  # why it is not in use, if it is not
    rdma: bool = False

    def describe(self) -> str:
        count = f" ({self.connections} connections)" if self.connections > 1 else ""
        way = f"RDMA {self.interface}" if self.rdma else self.interface
        way += f" to {self.remote}" if self.remote else ""
        return f"{way}{count}{f': {self.fault}' if self.fault else ''}"


@dataclass
class TcpLink:
    """One rank's view of its connections to another. The counts run from when they first met."""

    peer: int
    paths: list[NetworkPath]
    reconnections: int
    checksum_failures: int
    encrypted: bool
    down: bool

    @classmethod
    def parse(cls, entry: Any) -> "TcpLink":
        return cls(**entry | {"paths": [NetworkPath(**path) for path in entry["paths"]]})

    @property
    def has_had_trouble(self) -> bool:
        counts = self.reconnections + self.checksum_failures
        return self.down or counts > 0 or any(path.fault for path in self.paths)
