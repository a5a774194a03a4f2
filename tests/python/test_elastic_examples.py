"""The examples in which a rank is killed and another joins."""

import re
import sys
import sysconfig
from pathlib import Path

from namespaces import finish
from ranks import ROOT, load_adapter, python


def test_ddp_ends_with_the_weights_of_an_undisturbed_run():
    output = python(ROOT / "examples/elastic_ddp.py")
    assert output.count("lost rank 0") == 2 and "worker-3 is rank 0 from step 25" in output
    assert "all 641 weights have the same bits" in output


def test_torchft_goes_on_without_a_replica_and_takes_a_new_one_in(sandbox):
    load_adapter()
    lighthouse = Path(sysconfig.get_path("scripts"), "torchft_lighthouse")
    quick = ["--join_timeout_ms=100", "--heartbeat_timeout_ms=2000"]
    sandbox.host.start("sh", "-c", 'exec "$@" 2>/dev/null', "sh", lighthouse, "--min_replicas=1",
                       "--bind=127.0.0.1:29510", *quick)  # fmt: skip

    def start(port):
        # It hosts its own store, as torchrun would, and says its pid in the sandbox.
        program = f"""if True:
            import os, runpy, torch.distributed as dist
            store = dist.TCPStore("127.0.0.1", {port}, is_master=True, wait_for_workers=False)
            print("pid", os.getpid(), flush=True)
            runpy.run_path({str(ROOT / "examples/torchft_ddp.py")!r}, run_name="__main__")
        """
        variables = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "RANK": 0, "WORLD_SIZE": 1}
        variables |= {"TORCHFT_LIGHTHOUSE": "http://127.0.0.1:29510", "RUST_LOG": "error"}
        options = ["--host=127.0.0.1", "--steps=100000"]
        return sandbox.host.start(sys.executable, "-c", program, *options, **variables)

    def next_line(replica, pattern):
        for line in replica.stdout:
            print(line, end="")
            if found := re.match(pattern, line):
                return found
        raise AssertionError(finish(replica))

    def check_that_they_agree(survivor, newcomer):
        step = int(next_line(newcomer, r"step (\d+): 2 replicas")[1]) + 3
        lines = [next_line(one, f"step {step}: .*")[0] for one in (survivor, newcomer)]
        assert lines[0] == lines[1]

    first, second = start(29601), start(29602)
    pid = next_line(first, r"pid (\d+)")[1]
    check_that_they_agree(first, second)
    sandbox.host.sh(f"kill -KILL {pid}")
    next_line(second, r"step \d+: 1 replicas")
    check_that_they_agree(second, start(29603))
