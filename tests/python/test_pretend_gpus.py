"""CUDA tensors through torch, on pretended GPUs. The checks themselves are in tests/cuda."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import sennit
from ranks import ROOT

pytestmark = pytest.mark.timeout(900)

CHECKS = ROOT / "tests/cuda/torch_checks"
OWN_PYTHON_FIRST = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


def run(*command, status=0, **variables):
    result = subprocess.run(
        command,
        env=os.environ | OWN_PYTHON_FIRST | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    print(result.stdout)  # pytest shows it after a failure
    assert result.returncode == status
    return result.stdout


def pretending(*command, **options):
    return run(ROOT / "scripts/pretend-gpus", *command, **options)


@pytest.mark.gpus
def test_the_pretence_shows_mistakes():
    assert "all shown" in pretending("python", ROOT / "tests/cuda/pretend/self_test.py")


@pytest.mark.gpus
def test_a_command_keeps_its_arguments_and_status_and_gets_the_gpus_it_asks_for():
    program = "import sys, torch; print(sys.argv[1:], torch.cuda.device_count()); sys.exit(5)"
    output = pretending("python", "-c", program, "a b", "$c", TEST_GPU="gpus=3", status=5)
    assert "['a b', '$c'] 3" in output


@pytest.mark.gpus
@pytest.mark.parametrize(
    "part", ["calls", "streams", "stream_order", "clients", "nccl_programs", "reported", "elastic"]
)
def test_checks(part):
    assert pretending("python", CHECKS, part).endswith(" 0 failed, 0 skipped\n")


@pytest.mark.gpus
def test_every_rank_of_uneven_hosts_tells_nccl_the_interface():
    output = pretending("python", ROOT / "tests/cuda/pretend/uneven_hosts.py")
    assert output.count("=net1") == 6


@pytest.mark.gpus
def test_a_job_whose_last_call_fails_unseen_does_not_succeed():
    launch = ["torchrun", "--master-addr=127.0.0.1", "--nproc-per-node=2"]
    script = ROOT / "tests/cuda/pretend/unraised.py"
    output = pretending(*launch, script, status=1, SENNIT_REPLACE="1")
    assert "the script has ended" in output and "ranks disagree" in output


@pytest.mark.gpus
def test_the_ddp_example_reaches_the_accuracy_of_the_cpu():
    def accuracy(device):
        launch = ["torchrun", "--master-addr=127.0.0.1", "--nproc-per-node=2"]
        options = ["--backends", "sennit", "--device", device]
        output = pretending(*launch, ROOT / "examples/ddp_digits.py", *options, TEST_GPU="lag=50")
        return float(re.search(r"accuracy ([\d.]+)%", output)[1])

    assert accuracy("cuda") == accuracy("cpu") > 97


# Each fault's file in the adapter, the text that it replaces, its own text, and the check that must
# catch it.
FAULTS = {
    "a call starts before its stream": (
        "streams.hpp",
        "device.is_cuda() ? current_cuda_stream",
        "device.is_cuda() && !PLANTED ? current_cuda_stream",
        "streams/calls_wait_for_their_stream/staged",
    ),
    "a blocking call does not wait for its stream": (
        "streams.cpp",
        "stream = stream_object(device)) stream",
        "stream = stream_object(device); stream && !PLANTED) stream",
        "streams/a_blocking_call_is_done",
    ),
    "a helper does not wait for its stream": (
        "streams.cpp",
        "    }\n    stream->synchronize();",
        "    }\n    if (!PLANTED) stream->synchronize();",
        "streams/a_wait_is_done",
    ),
    "no record_stream": (
        "streams.cpp",
        "if (!tensor.is_sparse())",
        "if (!tensor.is_sparse() || PLANTED)",
        "streams/sparse_entries",
    ),
    "no stream guard for the future": (
        "work.cpp",
        "guard(side_stream(work->device()))",
        "guard(PLANTED ? std::nullopt : side_stream(work->device()))",
        "streams/callbacks_run_on_their_gpu/staged",
    ),
    "no device guard for a barrier's future": (
        "callbacks.cpp",
        "on_gpu(gpu)",
        "on_gpu(PLANTED ? std::nullopt : gpu)",
        "streams/a_barriers_callback",
    ),
    "a helper heeds other threads' captures": (
        "streams.cpp",
        "detail::run_beside_captures(",
        "(PLANTED ? +[](const std::function<void()>& f) { f(); } : detail::run_beside_captures)(",
        "streams/calls_end_while_another_thread_captures/staged",
    ),
}


@pytest.fixture(scope="module")
def faulty_sennit(tmp_path_factory):
    """The variables for a copy of Sennit in which FAULT chooses one of the faults by its number."""
    folder = tmp_path_factory.mktemp("faulty")
    shutil.copytree(Path(sennit.__file__).parent, folder / "sennit")
    for number, (name, sound, faulty, _) in enumerate(FAULTS.values()):
        file = folder / "sennit/torch/adapter" / name
        text = file.read_text()
        assert text.count(sound) == 1, sound
        planted = f'(std::atoi(std::getenv("FAULT")) == {number})'
        file.write_text(text.replace(sound, faulty.replace("PLANTED", planted)))
    return {"PYTHONPATH": str(folder), "SENNIT_CACHE": str(folder)}


@pytest.mark.slow
def test_the_faulty_copy_is_otherwise_sound(faulty_sennit):
    pretending(
        "python", CHECKS, *(fault[-1] for fault in FAULTS.values()), FAULT="-1", **faulty_sennit
    )


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught(fault, faulty_sennit):
    number, check = str(list(FAULTS).index(fault)), FAULTS[fault][-1]
    output = pretending("python", CHECKS, check, FAULT=number, status=1, **faulty_sennit)
    assert output.endswith("0 passed, 1 failed, 0 skipped\n")


SUITE_EXCEPTIONS = dict.fromkeys(
    [
        "test_monitored_barrier_allreduce_hang",
        "test_monitored_barrier_allreduce_hang_wait_all_ranks",
    ],
    "it wants NCCL's words, which say that a wait that ran out has failed the group",
)


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_pytorchs_distributed_test_as_nccl(seed, tmp_path):
    def outcomes_on(size, *names):
        suite, report = Path(__file__).with_name("torch_suite.py"), tmp_path / f"{size}.json"
        pretending("python", suite, "nccl", str(size), report, *names, TEST_GPU=f"seed={seed}")
        return json.loads(report.read_text())

    outcomes = outcomes_on(2)
    needs_four = re.compile("world size of 4|at least 4 CUDA")
    outcomes |= outcomes_on(
        4, *(name for name, (_, why) in outcomes.items() if needs_four.search(why))
    )
    print(Counter(state for state, _ in outcomes.values()))
    failed = {name: why for name, (state, why) in outcomes.items() if state == "failed"}
    assert failed.keys() == SUITE_EXCEPTIONS.keys(), "\n".join(failed.values())
    assert sum(state == "passed" for state, _ in outcomes.values()) >= 150


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_gpu_check(seed, tmp_path):
    def gpu_check(*arguments, **options):
        script = ROOT / "scripts/gpu-check"
        return run(sys.executable, script, "--build", tmp_path, *arguments, **options)

    output = gpu_check("--rehearse", "--seconds=1500", TEST_GPU=f"gpus=1 seed={seed}")
    assert re.search(r"^ok +torch/reported", output, re.M) and " 0 failed" in output

    output = gpu_check("core/driver", "torch/inventory", status=77, CUDA_VISIBLE_DEVICES="")
    assert "0 passed, 0 failed, 2 skipped. Nothing ran on a GPU." in output

    assert "add --resume" in gpu_check("--rehearse", "core/driver", "--seconds=0.001", status=75)
    assert "other GPUs" in gpu_check("core/driver", "--resume", status=1)
    assert "1 passed, 0 failed, 0 skipped" in gpu_check("--rehearse", "core/driver", "--resume")
