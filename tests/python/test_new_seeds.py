"""The randomised C++ programs, which CI runs on fixed seeds, pass on this run's seed too."""

import shutil

import pytest

from programs import ROOT, built, run

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]

CHAOS_PROGRAMS = 240


def test_random_calls(seed):
    options = ["--gtest_filter=*.MatchOneProcess*", "--gtest_repeat=10", "--gtest_shuffle"]
    run(built("collectives/test_collectives"), *options, f"--gtest_random_seed={seed}")


@pytest.mark.parametrize(
    "mode", [[], ["network"], ["elastic"]], ids=["one fault", "network", "elastic"]
)
def test_chaos(seed, mode):
    first = seed * CHAOS_PROGRAMS
    run(built("chaos/chaos"), *mode, first, first + CHAOS_PROGRAMS - 1, 12)


def test_the_order_of_gpu_streams(seed):
    run(built("cuda/test_cuda"), TEST_GPU=f"seed={seed}")


@pytest.mark.skipif(not shutil.which("clang++"), reason="needs Clang, for libFuzzer")
def test_fuzzing(seed):
    run(ROOT / "scripts/fuzz", f"-seed={seed}", "-runs=-1", "-max_total_time=60")
