"""Every test of PyTorch's own distributed_test that can run on a CPU passes, or is listed."""

import json
import re
from pathlib import Path

import pytest

from ranks import python

EXCEPTIONS = {
    "test_ddp_logging_data_cpu": 'DDP\'s logger calls every backend from outside torch "custom"',
}

# The suite knows most about Gloo, so Sennit takes its place. Each later pass is for the tests that
# were skipped for the reason given.
PASSES = {3: None, 4: "world size of 4", 8: "small world size"}
# A test may be skipped in every pass if it needs a GPU or torchvision, or torch has turned it off.
EXCUSES = re.compile(
    "(?i)cuda|nccl|accelerator|torchvision|flak|currently failing|github.com/pytorch"
)


@pytest.mark.timeout(900)
def test_distributed_test(tmp_path):
    outcomes = {}
    for size, lifted in PASSES.items():
        names = [
            name
            for name, (state, why) in outcomes.items()
            if state == "skipped" and re.search(lifted, why)
        ]
        report = tmp_path / f"{size}.json"
        if names or not outcomes:
            python(Path(__file__).with_name("torch_suite.py"), "gloo", str(size), report, *names)
            outcomes |= json.loads(report.read_text())

    def those(wanted):
        return {name: why for name, (state, why) in outcomes.items() if state == wanted}

    failed, passed, skipped = those("failed"), those("passed"), those("skipped")
    print(f"{len(passed)} passed, {len(failed)} failed, {len(skipped)} skipped")
    assert failed.keys() == EXCEPTIONS.keys(), "\n".join(failed.values())
    assert {name: why for name, why in skipped.items() if not EXCUSES.search(why)} == {}
    assert len(passed) >= 120
