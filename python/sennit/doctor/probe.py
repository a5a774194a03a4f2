"""Runs the program sennit-doctor, whose main.cpp describes the exchange."""

import json
import math
import os
import re
import subprocess
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from sennit import settings
from sennit._programs import locate
from sennit.doctor.report import Finding
from sennit.errors import Error

_PROGRAM = "sennit-doctor"
_WARNING = re.compile(r"^.*?sennit: warning: ", re.MULTILINE)


def ask(mode: str) -> tuple[Any, list[str]]:
    """Runs the program, and returns its answer and the warnings that the core gave meanwhile."""
    # Descriptors stay open, since a launcher passes some of its information through them.
    result = subprocess.run([locate(_PROGRAM), mode], capture_output=True, close_fds=False)
    warnings = _WARNING.split(result.stderr.decode(errors="replace"))[1:]
    return _parse(result.stdout, result.returncode), [warning.strip() for warning in warnings]


class LinkTest:
    """One rank of a test of links, which starts at once. Use it as a context manager."""

    def __init__(
        self,
        findings: list[Finding],
        timeout: float,
        place: tuple[str, int, int] | None,
        variables: dict[str, str] | None = None,
    ) -> None:
        """`place` is an address, a rank and a size, or None to use the launcher's."""
        # The core's warnings would only repeat the report.
        environment = {**os.environ, "SENNIT_LOG": settings.text("SENNIT_LOG") or "error"}
        environment |= variables or {}
        # A cut link should be reported as unreachable before the call's timeout expires.
        if not settings.text("SENNIT_UNREACHABLE_SECONDS"):
            environment["SENNIT_UNREACHABLE_SECONDS"] = str(timeout / 2)
        arguments = ["links", math.ceil(timeout * 1000), *(place or ())]
        self._process = subprocess.Popen(
            [locate(_PROGRAM), *map(str, arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environment,
            close_fds=False,
        )
        self._tell(list(map(asdict, findings)))

    def __enter__(self) -> "LinkTest":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.communicate()

    def reports(self) -> list[Any]:
        """Returns the reports that this rank is to show. Raises if the group cannot form."""
        assert self._process.stdout is not None
        line = self._process.stdout.readline()
        return list(_parse(line, 0 if line else self._process.wait())["reports"])

    def conclude(self, healthy: bool) -> bool:
        """Returns whether the job is healthy, given whether this rank's reports were."""
        self._tell(healthy)
        return self._process.wait() == 0

    def _tell(self, value: object) -> None:
        assert self._process.stdin is not None
        with (
            suppress(BrokenPipeError),
            open(self._process.stdin.fileno(), "w", closefd=False) as pipe,
        ):
            print(json.dumps(value), file=pipe)


def _parse(output: bytes, status: int) -> Any:
    if not output.endswith(b"\n"):
        ending = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
        raise Error(f"{_PROGRAM} {ending}. Check the limits that `ulimit -a` shows.")
    answer = json.loads(output.decode(errors="replace"))
    if "error" in answer:
        raise Error(answer["error"], answer["cause"])
    return answer
