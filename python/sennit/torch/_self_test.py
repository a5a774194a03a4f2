"""A short test of the adapter at a given path, on two ranks. It fails by its exit status."""

import ctypes
import os
import shutil
import signal
import sys
import tempfile
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

import sennit.torch
from sennit.torch import _releases, compilation

_PR_SET_PDEATHSIG = 1


def expect(got: object, wanted: object) -> None:
    if (found := got.tolist() if isinstance(got, torch.Tensor) else got) != wanted:
        raise AssertionError(f"a call gave {found}, where {wanted} is right")


def check_calls(rank: int) -> None:
    own = torch.tensor([1.0, 2.0]) + 10 * rank
    dist.all_reduce(x := own.clone())
    expect(x, [12, 14])
    dist.all_reduce(x := own.bfloat16(), dist.ReduceOp.MAX, async_op=True).get_future().wait()
    expect(x, [11, 12])
    dist.broadcast(x := own.clone(), 1)
    expect(x, [11, 12])
    dist.all_gather(parts := [torch.zeros(2), torch.zeros(2)], own)
    expect(torch.cat(parts), [1, 2, 11, 12])
    dist.reduce_scatter(x := torch.zeros(1), list(own.split(1)))
    expect(x, [12 + 2 * rank])
    dist.all_to_all_single(x := torch.zeros(2), own)
    expect(x, [1 + rank, 11 + rank])
    sending = dist.isend(own, 1 - rank)
    dist.recv(x, 1 - rank)
    expect(x, [11 - 10 * rank, 12 - 10 * rank])
    expect(sending is not None and sending.wait(), True)
    subgroup: Any = dist.new_group([0, 1])
    dist.barrier(subgroup)

    model = torch.nn.Linear(2, 1, bias=False)
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    parallel(own).sum().backward()
    expect(model.weight.grad, [[6, 7]])


def main() -> None:
    _releases.NEWEST = _releases.of(torch.__version__)  # or its groups would start a trial too
    sennit.torch.register()
    torch.set_num_threads(1)
    compilation.load(Path(sys.argv[1]))
    os.environ["SENNIT_REPLACE"] = "1"
    folder = tempfile.mkdtemp()
    rank = int((child := os.fork()) == 0)
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    for backend in ("sennit", "gloo"):
        dist.init_process_group(
            backend, f"file://{folder}/{backend}", timedelta(seconds=60), 2, rank
        )
        expect(sennit.torch.serves(), True)
        check_calls(rank)
        dist.destroy_process_group()
    if child:
        expect(os.waitpid(child, 0)[1], 0)
        shutil.rmtree(folder)


if __name__ == "__main__":
    main()
