"""The commands that start a program on several ranks of this host."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

LAUNCHERS = ["torchrun", "Open MPI", "MPICH", "Slurm's variables"]

# What srun gives the tasks of a step on one node.
_SRUN = """
size=$1; shift
for rank in $(seq 0 $((size - 1))); do
  SLURM_PROCID=$rank SLURM_NTASKS=$size SLURM_STEP_NUM_TASKS=$size SLURM_JOB_ID=$$ \\
    SLURM_STEP_ID=0 SLURM_STEP_NUM_NODES=1 SLURM_STEP_NODELIST=localhost "$@" &
  tasks="$tasks $!"
done
for task in $tasks; do wait $task || status=1; done
exit ${status:-0}
"""


def _mpirun(signature):
    """The first on the PATH whose version has `signature`, or else skips the test."""
    for folder in os.get_exec_path():
        for name in ("mpirun", "mpirun.openmpi", "mpirun.mpich"):
            if program := shutil.which(Path(folder, name)):
                version = subprocess.run([program, "--version"], capture_output=True, text=True)
                if signature in version.stdout:
                    return program
    pytest.skip(f"needs the mpirun of {signature} on the PATH")


def launch(launcher, size):
    """The words that go before a program's."""
    if launcher == "torchrun":
        options = ["--master-addr=127.0.0.1", f"--nproc-per-node={size}", "--no-python"]
        return [sys.executable, "-m", "torch.distributed.run", *options]
    if launcher == "Open MPI":
        return [_mpirun("Open MPI"), "--allow-run-as-root", "--oversubscribe", "-np", str(size)]
    if launcher == "MPICH":
        return [_mpirun("HYDRA"), "-hosts", "127.0.0.1", "-np", str(size)]
    return ["sh", "-c", _SRUN, "srun", str(size)]
