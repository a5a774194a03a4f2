"""`sennit report`, on stored records and on new ones. The C++ tests judge its verdicts."""

import json
import os
import pty
import re
import subprocess
import sys
import tarfile
from datetime import datetime, timezone
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed as dist
from matplotlib.image import imread
from rich.console import Console, Group

import sennit
from ranks import ROOT, run
from sennit.report import records, table


@pytest.fixture
def stored(tmp_path):
    """Rank 1 was 30 ms late in each of 20 steps, and then rank 2 was killed."""
    with tarfile.open(ROOT / "tests/record/format-1.tar.gz") as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            (tmp_path / Path(member.name).name).write_bytes(archive.extractfile(member).read())
    return tmp_path


def report(*words, status, **options):
    command = [sys.executable, "-m", "sennit", "report", *words]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    result = subprocess.run(command, text=True, **options)
    assert result.returncode == status, result
    return result


def test_json_and_text(stored):
    (job,) = json.loads(report(stored, "--json", status=1).stdout)["jobs"]
    assert (job["cause"], job["blamed"], job["straggler"]) == ("dead", [2], 1)
    assert [row["state"] for row in job["ranks"]] == ["failed", "failed", "died"]
    assert job["ranks"][2]["last_call"] == "all_gather(float64[3])"
    shown = report(stored, status=1)
    assert job["verdict"] in shown.stdout
    assert re.search(r"0 +node0 .* #27 barrier\(\), unfinished", shown.stdout)
    assert shown.stderr == ""


def test_a_missing_record_keeps_its_row_and_a_foreign_name_stays_text(stored):
    (stored / "rank0").unlink()
    (stored / os.fsdecode(b"[bold]\x1b[2J\xff")).write_text("x")
    shown = report(stored, "--trace", stored / "t", "--plot", stored / "p.svg", status=1).stdout
    assert re.search(r"0 +no record", shown)
    assert "has no record of rank 0" in shown
    assert "[bold]" in shown
    assert "\x1b" not in shown


def test_a_trace_has_each_wait_inside_its_call(stored):
    report(stored, "--trace", stored / "trace.json", status=1)
    events = json.loads((stored / "trace.json").read_text())["traceEvents"]
    (first,) = (e["pid"] for e in events if e.get("args", {}).get("name", "").startswith("rank 0"))
    own = [event for event in events if event["pid"] == first and event["ph"] == "X"]
    steps = [index for index, event in enumerate(own) if "all_reduce" in event["name"]]
    assert len(steps) == 20
    for call, wait in ((own[index], own[index + 1]) for index in steps):
        assert (wait["name"], wait["ts"]) == ("waiting for rank 1", call["ts"])
        assert 20e3 < wait["dur"] <= call["dur"]


def test_a_plot_shows_the_straggler_waiting_least(stored):
    report(stored, "--plot", stored / "plot.png", status=1)
    image = imread(stored / "plot.png")[..., :3]
    waiting = (np.abs(image - np.array([0xE6, 0x9F, 0]) / 255).sum(axis=2) < 0.05).mean(axis=1)
    in_rows = waiting[waiting > 0.1]
    first, second, third = (np.median(part) for part in np.array_split(in_rows, 3))
    assert second < third < first


def test_what_cannot_be_done_is_said_in_one_line(stored):
    (stored / "empty").mkdir()
    for words, text in [
        ([stored / "none"], "No such file"),
        ([stored / "empty"], "holds no record"),
        ([stored, "--trace", stored / "none/t.json"], "cannot write"),
        ([stored, "--plot", stored / "plot.xyz"], "not supported"),
    ]:
        (line,) = report(*words, status=2).stderr.splitlines()
        assert text in line


def test_a_terminal_gets_a_progress_bar(stored):
    screen, terminal = pty.openpty()
    report(stored, status=1, stderr=terminal, env=os.environ | {"TERM": "xterm"})
    assert b"Reading records" in os.read(screen, 1 << 16)
    for descriptor in screen, terminal:
        os.close(descriptor)


def test_a_large_job_fits_one_screen_with_the_rank_at_fault_first():
    rows = [
        records.Rank(rank, "died", f"h{rank // 8}", rank, "barrier()", "world", rank % 50 + 1)
        for rank in range(1000)
    ]
    job = records.Job("1", 0, "late", [777], None, None, "verdict", "", rows)
    screen = Console(width=120, record=True)
    screen.print(Group(*table.draw(records.Report([job], ["a note"] * 100))))
    lines = screen.export_text().splitlines()
    assert len(lines) < 30
    assert lines[5].split()[0] == "777"


@pytest.mark.parametrize("raisers", [[1], [0, 1]])
def test_an_uncaught_exception_fails_the_job_though_no_call_does(raisers, tmp_path):
    program = f"""import sys, sennit
group = sennit.Group.from_address("file://{tmp_path}/store", int(sys.argv[1]), 2)
group.barrier()
if group.rank in {raisers}: raise OSError("the user's data")
"""
    env = os.environ | {"SENNIT_RECORD": str(tmp_path / "record")}
    ranks = [subprocess.Popen([sys.executable, "-c", program, rank], env=env) for rank in "01"]
    assert [rank.wait() for rank in ranks] == [int(rank in raisers) for rank in (0, 1)]
    (job,) = json.loads(report("--json", status=1, env=env).stdout)["jobs"]
    assert (job["cause"], job["blamed"]) == ("departed", raisers)
    assert job["verdict"].endswith("ended with an uncaught OSError at <string>:4")


def test_a_nan_through_torch_is_raised_recorded_and_logged(tmp_path, capfd):
    def body(rank):
        with pytest.raises(sennit.Error) as caught:
            dist.all_reduce(torch.tensor([1, torch.nan if rank == 1 else 2], dtype=torch.half))
        return caught.value.cause, caught.value.ranks, os.getpid()

    began = datetime.now(timezone.utc).replace(microsecond=0)
    env = {"SENNIT_CHECK_NAN": "1", "SENNIT_RECORD": str(tmp_path), "SENNIT_LOG": "info"}
    values = run(2, body, env=env)
    assert [value[:2] for value in values] == [("nan", [1])] * 2
    (job,) = json.loads(report(tmp_path, "--json", status=1).stdout)["jobs"]
    assert (job["cause"], job["blamed"]) == ("nan", [1])
    where = re.escape(f"{os.uname().nodename}:{values[1][2]} [rank1]")
    time = re.search(rf"^(\S+)Z {where} sennit: info: ", capfd.readouterr().err, re.M)[1]
    assert began <= datetime.fromisoformat(f"{time}+00:00") <= datetime.now(timezone.utc)
