"""`sennit bench`, run as a user runs it."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from sennit import bench

COMMAND = [sys.executable, "-m", "sennit", "bench"]
DEFAULT = ["all_reduce", "broadcast", "all_gather", "reduce_scatter", "all_to_all", "ping_pong"]
OTHERS = ["reduce", "gather", "scatter", "barrier"]


def run(*arguments, **variables):
    environment = {**os.environ, "COLUMNS": "100", **variables}
    return subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, env=environment)


def output_of(*arguments):
    result = run(*arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout


def cells_of(*arguments):
    lines = subprocess.check_output([bench._program(), *arguments], text=True).splitlines()
    return [json.loads(line) for line in lines]


def test_plain_prints_the_standard_sizes():
    lines = output_of("--plain", "--ranks", "2", "--link", "shm", "broadcast").splitlines()
    assert all(re.fullmatch(r"broadcast \d+ \d+\.\d{3}", line) for line in lines)
    assert [int(line.split()[1]) for line in lines] == [8, 2**10, 2**14, 2**18, 2**22, 2**26]


def test_six_operations_run_by_default():
    assert [cell["operation"] for cell in cells_of("--sizes", "8")] == DEFAULT


@pytest.mark.parametrize("link", ["shm", "tcp"])
def test_every_operation_is_right_when_sizes_do_not_divide(link):
    cells = cells_of("--ranks", "3", "--link", link, "--sizes", "100004", *OTHERS, *DEFAULT)
    assert [(cell["operation"], cell["wrong"]) for cell in cells] == [
        (operation, 0) for operation in DEFAULT + OTHERS
    ]


@pytest.mark.parametrize("dtype", ["int8", "float8_e5m2", "bfloat16", "float16", "complex128"])
def test_sums_are_checked_in_other_dtypes(dtype):
    (cell,) = cells_of("--ranks", "3", "--dtype", dtype, "--sizes", "4K", "reduce_scatter")
    assert cell["wrong"] == 0


def test_sizes_and_lists_as_people_type_them():
    sizes = ["--sizes", "1KiB, 2k 3 kB,", "1.5", "KB", "8 bytes .. 16B"]
    cells = cells_of("--ranks", "1", "AllReduce, all-gather", *sizes[:4], "--sizes", sizes[4])
    assert [(cell["operation"], cell["size"]) for cell in cells] == [
        (name, size)
        for name in ("all_reduce", "all_gather")
        for size in (1024, 2048, 3072, 1536, 8, 16)
    ]


def test_bandwidths_follow_from_size_and_time():
    cells = cells_of("--ranks", "4", "--sizes", "64K..128K", "all_reduce")
    assert [cell["size"] for cell in cells] == [2**16, 2**17]
    for cell in cells:
        bandwidth = cell["size"] / cell["microseconds"] * 1e6
        assert cell["algorithm_bandwidth"] == pytest.approx(bandwidth, rel=1e-3)
        assert cell["bus_bandwidth"] == pytest.approx(1.5 * bandwidth, rel=1e-3)


@pytest.mark.parametrize(
    ("dtype", "element_bytes"), [("bf16", 2), ("FP16", 2), ("fp32", 4), ("fp64", 8)]
)
def test_a_size_too_small_for_the_ranks_counts_the_bytes_that_were_timed(dtype, element_bytes):
    (cell,) = cells_of("--ranks", "2", "--dtype", dtype, "--sizes", "1", "all_reduce")
    timed = cell["algorithm_bandwidth"] * cell["microseconds"] / 1e6
    assert timed == pytest.approx(2 * element_bytes, rel=1e-2)


def test_the_table_has_a_row_for_each_cell():
    table = output_of("--sizes", "8,1K", "all_reduce")
    assert "float32, 2 ranks" in table
    assert re.search(r"all_reduce +8 B( +[\d.,]+){3} +0 *\n +1 KiB( +[\d.,]+){3} +0", table)


def test_a_plot_is_drawn(tmp_path):
    pytest.importorskip("matplotlib")
    plot = tmp_path / "plot.svg"
    output_of("--sizes", "8,1K", "--plot", str(plot), "all_gather")
    assert "all_gather" in plot.read_text()


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ("all_produce", "choose from all_reduce"),
        ("--ranks 0", "from 1 to"),
        ("--ranks 1 ping_pong", "--ranks 2"),
        ("--link pigeon", "shm, rdma or tcp"),
        ("--dtype float", "float32"),
        ("--sizes 4X", "such as 8, 16K"),
        ("--sizes ,", "such as 8, 16K"),
        ("--sizes 1.5", "such as 8, 16K"),
        ("--sizes 1,024", "no commas inside"),
        ("--sizes 1M..1K", "smaller size first"),
        ("--ranks 1000 --sizes 1024G", "smaller --sizes"),
        ("--plot plot.txt", ".png"),
        ("--plot missing/plot.png", "no directory missing"),
        ("--plain --plot plot.png", "leave out"),
    ],
)
def test_bad_arguments_are_explained(arguments, advice):
    result = run(*arguments.split())
    assert (result.returncode, result.stdout) == (2, "")
    assert advice in result.stderr


def test_a_failing_rank_ends_the_run_with_its_message(tmp_path):
    result = run("--ranks", "3", SENNIT_LOG="loud", TMPDIR=str(tmp_path))
    assert result.returncode == 1
    assert len(re.findall(r"rank \d failed: .*SENNIT_LOG", result.stderr)) == 1
    assert list(tmp_path.iterdir()) == []


@contextmanager
def long_run():
    """Yields the program, once it is measuring, and its ranks' process ids."""
    command = [bench._program(), "--sizes", ",".join(["8"] * 100)]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            assert process.stdout.readline()
            children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text()
            yield process, [int(pid) for pid in children.split()]
        finally:
            process.kill()


def test_ranks_are_pinned_to_cores_of_their_own():
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs two cores")
    with long_run() as (_, ranks):
        first, second = (os.sched_getaffinity(pid) for pid in ranks)
    assert len(first) == len(second) == 1
    assert first != second


def test_a_killed_rank_ends_the_run():
    with long_run() as (process, ranks):
        os.kill(ranks[1], signal.SIGKILL)
        assert process.wait(timeout=10) == 1
        assert "rank 1" in process.stderr.read()


def test_ranks_die_with_the_program():
    with long_run() as (process, _):
        process.kill()
        start = time.monotonic()
        process.stdout.read()  # ends when the last rank has closed it
        assert time.monotonic() - start < 10
