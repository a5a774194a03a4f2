"""`sennit doctor`: checks this machine, or every link of a job."""

import json
import sys
from dataclasses import asdict, replace
from typing import Annotated

import typer
from rich.console import Group

from sennit import settings
from sennit._terminal import console
from sennit.doctor import drawing, joining, links, machine, probe
from sennit.doctor.report import Finding, Report
from sennit.errors import Error

# SLURM_PROCID is left out: a Slurm batch script has it too, though it is not a rank.
_SIGNS_OF_A_JOB = ("RANK", "WORLD_SIZE", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_STEP_NUM_TASKS")


def doctor(
    as_json: Annotated[bool, typer.Option("--json", help="Print one line of JSON.")] = False,
    timeout: Annotated[
        float,
        typer.Option(
            min=1, max=86400, metavar="SECONDS", help="Seconds to wait for a rank or a link."
        ),
    ] = 30,
    address: Annotated[
        str | None,
        typer.Option(
            metavar="URL", help="Where a job's ranks meet: tcp://host:port or file://directory."
        ),
    ] = None,
) -> None:
    """Check this machine, and say how to mend each fault.

    Started like a job, by torchrun, mpirun or srun, check and time every link between its ranks.

    The exit status is 1 if there is a fault.
    """
    if not timeout >= 1:
        raise typer.BadParameter("it is not a number", param_hint="--timeout")
    rank, size, findings = 0, 1, []
    if address is not None or any(map(settings.text, _SIGNS_OF_A_JOB)):
        try:
            launch, _ = probe.ask("launch")
            rank, size = launch["rank"], launch["size"]
        except Error as error:
            findings = [Finding("launcher", "fault", str(error))]
    if size == 1:
        healthy = _show(Report(findings + machine.alone(timeout)), as_json)
    else:
        healthy = _as_a_job(rank, size, address, timeout, as_json)
    raise typer.Exit(0 if healthy else 1)


def _as_a_job(rank: int, size: int, address: str | None, timeout: float, as_json: bool) -> bool:
    findings = machine.for_any_rank()
    # If no group can form to gather the reports, each rank shows its own.
    own = Report([replace(finding, ranks=[rank]) for finding in findings], size)
    if any(finding.level == "fault" and finding.topic != "shared memory" for finding in findings):
        return _show(own, as_json)  # only shared memory has a fallback
    place = None if address is None else (address, rank, size)
    with probe.LinkTest(findings, timeout, place) as test:
        try:
            reports = test.reports()
        except Error as error:
            own.findings += joining.explain(error, rank)
            return _show(own, as_json)
        return test.conclude(bool(reports) and _show(links.judge(reports, size), as_json))


def _show(report: Report, as_json: bool) -> bool:
    if as_json:
        output = json.dumps({"healthy": report.healthy, **asdict(report)}) + "\n"
    else:
        screen = console()
        with screen.capture() as capture:
            screen.print(Group(*drawing.draw(report, screen.width)))
        output = "".join(f"{line.rstrip()}\n" for line in capture.get().splitlines())
    # Written in one piece, since other ranks may be writing their reports.
    sys.stdout.write(output)
    sys.stdout.flush()
    return report.healthy
