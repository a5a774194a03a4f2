"""The checks that scripts/gpu-check makes through torch: `torch_checks.py NAME cuda|cpu`.

Ranks are forked before CUDA is touched, and take the GPUs in turn. With `cpu`, all but the few
lines that only CUDA has are rehearsed on CPU tensors.
"""

import faulthandler
import itertools
import multiprocessing
import os
import signal
import statistics
import sys
import tempfile
import time
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import nn

import sennit
import sennit.torch
from sennit.torch import compilation

CHECKS = {}
# A rank that is stuck for this long shows where, before its process is stopped from outside.
STUCK_SECONDS = 75


def check(ranks=2, dying=None):
    def register(body):
        CHECKS[body.__name__] = (body, ranks, dying)
        return body

    return register


class Rank:
    def __init__(self, rank, size, kind):
        self.rank, self.size, self.on_gpu = rank, size, kind == "cuda"
        self.api = torch.get_device_module(kind)
        self.device = torch.device("cpu")
        if self.on_gpu:
            self.device = torch.device("cuda", rank % torch.cuda.device_count())
            torch.cuda.set_device(self.device)

    def full(self, count, value, dtype=torch.float32):
        return torch.full((count,), value, dtype=dtype, device=self.device)

    def hold_up_stream(self):
        if self.on_gpu:
            torch.cuda._sleep(100_000_000)  # cycles: about 50 ms

    def say(self, *words):
        if self.rank == 0:
            print(*words)


def expect_all(tensor, value):
    assert bool((tensor == value).all()), f"expected {value}, got {tensor}"


def expect_error(words, call):
    try:
        call()
    except sennit.Error as error:
        assert all(word in str(error) for word in words), error
    else:
        raise AssertionError(f"no error that says {words}")


@check()
def inventory(me):
    me.say(f"torch {torch.__version__}, CUDA {torch.version.cuda}, Python {sys.version.split()[0]}")
    me.say(f"{me.api.device_count()} of {torch.cuda.get_device_name() if me.on_gpu else 'CPU'}")
    os.environ["SENNIT_LOG"] = "info"
    x = me.full(3, 1)
    dist.all_reduce(x, group=dist.new_group())
    expect_all(x, me.size)


def _calls(rank, size):
    """Each collective, as a function of two tensors of `size` rows, and of its options."""
    rows = [(rank + other) % 2 for other in range(size)]
    return {
        "all_reduce": lambda a, b, **o: dist.all_reduce(a, **o),
        "reduce": lambda a, b, **o: dist.reduce(a, 1, **o),
        "broadcast": lambda a, b, **o: dist.broadcast(a, 1, **o),
        "all_gather": lambda a, b, **o: dist.all_gather(list(b), a[0], **o),
        "all_gather_flat": lambda a, b, **o: dist.all_gather_into_tensor(b, a[:1], **o),
        "reduce_scatter": lambda a, b, **o: dist.reduce_scatter(b[0], list(a), **o),
        "reduce_scatter_flat": lambda a, b, **o: dist.reduce_scatter_tensor(b[:1], a, **o),
        "gather": lambda a, b, **o: dist.gather(a[0], list(b) if rank == 1 else None, 1, **o),
        "scatter": lambda a, b, **o: dist.scatter(b[0], list(a) if rank == 1 else None, 1, **o),
        "all_to_all": lambda a, b, **o: dist.all_to_all(list(b), list(a), **o),
        "all_to_all_uneven": lambda a, b, **o: dist.all_to_all_single(
            b[: sum(rows)], a[: sum(rows)], rows, rows, **o
        ),
        "coalesced": lambda a, b, async_op: dist.group.WORLD.allreduce_coalesced([a, b]),
        "ring": lambda a, b, async_op: dist.batch_isend_irecv(
            [
                dist.P2POp(dist.isend, a, (rank + 1) % size),
                dist.P2POp(dist.irecv, b, (rank - 1) % size),
            ]
        ),
    }


@check(ranks=3)
def collectives(me):
    """Every call leaves the same bits on the device as on the CPU, gaps between elements too."""
    generator = torch.Generator().manual_seed(me.rank)
    dtypes = [torch.float32, torch.bfloat16, torch.int16, torch.bool, torch.complex64, torch.int64]
    cells = itertools.product(_calls(me.rank, me.size).items(), (False, True), (1, 2), (7, 40_001))
    for number, ((name, call), async_op, step, count) in enumerate(cells):
        dtype = dtypes[(number + number // 8) % len(dtypes)]
        start = (torch.randn(2, me.size, count * step, generator=generator) * 9).to(dtype)
        results = []
        for device in (me.device, "cpu"):
            whole = start.to(device, copy=True)
            works = call(whole[0, :, ::step], whole[1, :, ::step], async_op=async_op)
            for work in filter(None, works if isinstance(works, list) else [works]):
                work.wait()
            results.append(whole.cpu())
        assert torch.equal(*results), f"{name}, {dtype}[{count}], step {step}, async {async_op}"

    sparse = torch.sparse_coo_tensor([[me.rank, 5]], [1.0, 2.0], (6,), device=me.device)
    dist.all_reduce(sparse, async_op=True).wait()
    assert sparse.to_dense().tolist() == [1, 1, 1, 0, 0, 6]
    empty = me.full(0, 0)
    dist.all_reduce(empty)
    dist.barrier()


@check()
def streams(me):
    """Calls come after slow producers on any stream, and outlive their tensors' names."""
    for stream, step, async_op in itertools.product((None, me.api.Stream()), (1, 2), (False, True)):
        with me.api.stream(stream):
            x = me.full(1 << 20, 0)[::step]
            me.hold_up_stream()
            x += 1
            if work := dist.all_reduce(x, async_op=async_op):
                work.wait()
            expect_all(x, me.size)

            me.hold_up_stream()
            x += me.rank
            dist.send(x, 1) if me.rank == 0 else dist.recv(x, 0)
            expect_all(x, me.size)

    def double_and_reduce(future):
        me.hold_up_stream()
        doubled = future.value()[0] * 2
        dist.all_reduce(doubled)
        me.hold_up_stream()
        return doubled + 1

    for _ in range(3):
        work = dist.all_reduce(me.full(1000, 1), async_op=True)
        expect_all(work.get_future().then(double_and_reduce).wait(), 2 * me.size**2 + 1)

    # The input's memory would be reused at once, if the call did not hold on to it.
    if me.rank == 1:
        time.sleep(0.1)
    output = me.full(me.size << 20, 0)
    dist.all_gather_into_tensor(output, me.full(1 << 20, 7), async_op=True)
    litter = [me.full(1 << 20, -1) for _ in range(4)]
    dist.barrier()
    expect_all(output, 7)
    expect_all(torch.cat(litter), -1)


@check()
def late_rank(me):
    """While a call waits, the GPU loads a new kernel, frees memory and fills its launch queue."""
    x = me.full(1 << 20, 1)
    dist.all_reduce(x)
    if me.rank == 1:
        dist.recv(torch.empty(1), 0)
    work = dist.all_reduce(x, async_op=True)
    if me.rank == 0:
        y = torch.linspace(1, 2, 1 << 22, device=me.device).lgamma().cumsum(0)[:8].clone()
        if me.on_gpu:
            torch.cuda.empty_cache()
        for _ in range(5000):
            y += 1
        me.api.synchronize()
        assert not work.is_completed()
        dist.send(torch.empty(1), 1)
    work.wait()
    expect_all(x, me.size**2)


@check()
def reported_cases(me):
    """send and recv, int16, 5,000 and 10,000 floats, and small CPU messages beside 4 GiB."""
    x = me.full(10, me.rank + 1, torch.int16)
    dist.send(x, 1) if me.rank == 0 else dist.recv(x, 0)
    dist.all_reduce(x)
    expect_all(x, 2)
    for count in (5000, 10_000):
        dist.all_reduce(x := me.full(count, 1))
        expect_all(x, me.size)

    free = torch.tensor([torch.cuda.mem_get_info()[0] if me.on_gpu else 0])
    dist.all_reduce(free, dist.ReduceOp.MIN)
    count = (1 << 32) + 5 if free.item() > 20 << 30 else 1 << 20
    me.say(f"the large tensor has {count} bytes")
    for paths in ("staged", "staged,device,nccl"):
        os.environ["SENNIT_CUDA_PATHS"] = paths
        group = dist.new_group()
        large = me.full(count, me.rank + 1, torch.uint8)
        large[-1] = 10
        work = dist.all_reduce(large, group=group, async_op=True)
        for _ in range(100):
            dist.all_reduce(small := torch.ones(2), group=group)
            expect_all(small, me.size)
        work.wait()
        for part in large[:-1].split(1 << 28):
            expect_all(part, 3)
        expect_all(large[-1], 20)
        del large, work, part


def _model(device):
    torch.manual_seed(0)
    layers = [nn.Sequential(nn.Linear(256, 256), nn.Tanh()) for _ in range(4)]
    return nn.Sequential(*layers).to(device)


def _trained(model, ranks, device):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5, momentum=0.5)
    for step in range(5):
        seeds = [torch.Generator().manual_seed(100 * step + rank) for rank in ranks]
        batch = torch.cat([torch.randn(8, 256, generator=seed) for seed in seeds]).to(device)
        optimizer.zero_grad()
        (model(batch) - 1).square().mean().backward()
        optimizer.step()
    whole = [p.full_tensor() if hasattr(p, "full_tensor") else p for p in model.parameters()]
    return nn.utils.parameters_to_vector(whole).detach()


def _expect_same_as_one_process(me, model, tolerance=1e-4):
    alone = _trained(_model(me.device), range(me.size), me.device)
    torch.testing.assert_close(_trained(model, [me.rank], me.device), alone, rtol=0, atol=tolerance)


def _ddp(me, group):
    from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook

    for hook in (None, fp16_compress_hook):
        model = nn.parallel.DistributedDataParallel(
            _model(me.device), process_group=group, bucket_cap_mb=0.25
        )
        if hook:
            model.register_comm_hook(group, hook)
        _expect_same_as_one_process(me, model, 1e-3 if hook else 1e-4)


@check()
def ddp(me):
    _ddp(me, None)


@check()
def ddp_by_nccl(me):
    """The ranks pass for two hosts, so that NCCL takes them even on one GPU."""
    os.environ.update(NCCL_HOSTID=f"host{me.rank}", NCCL_IB_DISABLE="1", NCCL_NVLS_ENABLE="0")
    os.environ["SENNIT_CUDA_PATHS"] = "nccl"
    _ddp(me, dist.new_group())


@check()
def nccl_script(me):
    """What a script that was written for NCCL does, under SENNIT_REPLACE."""
    from torch.distributed.algorithms.ddp_comm_hooks import powerSGD_hook

    store = dist.PrefixStore("again", dist.distributed_c10d._get_default_store())
    dist.destroy_process_group()
    os.environ["SENNIT_REPLACE"] = "1"
    bound = {"device_id": me.device} if me.on_gpu else {}
    backend = "nccl" if me.on_gpu else "gloo"
    dist.init_process_group(backend, store=store, rank=me.rank, world_size=me.size, **bound)
    group = dist.split_group(split_ranks=[[0, 1]]) if me.on_gpu else dist.new_group()

    model = nn.parallel.DistributedDataParallel(
        nn.Linear(64, 64).to(me.device), process_group=group
    )
    state = powerSGD_hook.PowerSGDState(group, start_powerSGD_iter=2)
    model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    for _ in range(4):
        model.zero_grad()
        model(me.full(64, me.rank + 1)).sum().backward()
    torch.testing.assert_close(model.module.weight.grad, me.full(64, 1.5).expand(64, 64))

    inbox = me.full(8, 0)[::2]
    future = dist.irecv(inbox, 1 - me.rank).get_future()
    dist.send(me.full(4, me.rank + 1), 1 - me.rank)
    expect_all(future.wait()[0], 2 - me.rank)


@check()
def fsdp2(me):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    mesh = init_device_mesh(me.device.type, (me.size,))
    model = _model(me.device)
    for module in [*model, model]:
        fully_shard(module, mesh=mesh)
    _expect_same_as_one_process(me, model)


@check()
def mistakes(me):
    group = dist.new_group()
    x = me.full(3 + me.rank, 1)
    expect_error(["disagree", "float32[3]", "float32[4]"], lambda: dist.all_reduce(x, group=group))
    x = me.full(4, 1)
    if me.on_gpu:
        group = dist.new_group()
        mixed = x.cpu() if me.rank == 0 else x
        expect_error(["CPU", "CUDA"], lambda: dist.all_reduce(mixed, group=group))
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            x += 0
            expect_error(["CUDA graph"], lambda: dist.all_reduce(x))
            expect_error(["CUDA graph"], lambda: dist.all_reduce(x[::2], async_op=True))
    dist.all_reduce(x)
    expect_all(x, me.size)


@check(dying=1)
def death(me):
    x = me.full(1 << 20, 1)
    dist.all_reduce(x)
    dist.barrier()
    if me.rank == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    expect_error(["rank 1", "died"], lambda: dist.all_reduce(x, async_op=True).wait())
    expect_all(me.full(3, 1) * 2, 2)


def _microseconds(me, call):
    """The median of at least five calls, on the slowest rank."""
    times = []
    for _ in range(52):
        me.api.synchronize()
        dist.barrier()
        start = time.perf_counter()
        call()
        me.api.synchronize()
        dist.all_reduce(took := torch.tensor(time.perf_counter() - start), dist.ReduceOp.MAX)
        times.append(took.item())
        if len(times) >= 7 and sum(times[2:]) > 0.3:
            break
    return statistics.median(times[2:]) * 1e6


@check()
def sweep(me):
    groups = {"gloo": dist.new_group(backend="gloo"), "best": dist.new_group()}
    os.environ["SENNIT_CUDA_PATHS"] = "staged"
    groups["staged"] = dist.new_group()
    me.say(f"all_reduce of float32 between {me.size} ranks, in us; the best path is the default")
    headings = ("bytes", "gloo", "staged", "gloo/staged", "best", "gloo/best", "best GB/s")
    me.say(*(f"{heading:>11}" for heading in (*headings, "copy GB/s")))
    for size in (4096 << shift for shift in range(0, 17 if me.on_gpu else 3, 2)):
        x, y = me.full(size // 4, 0), me.full(size // 4, 0)
        gloo, best, staged = (
            _microseconds(me, lambda x=x, group=group: dist.all_reduce(x, group=group))
            for group in groups.values()
        )
        # One rank alone, ten times over so that the wait for the end counts for little.
        copy = _microseconds(me, lambda x=x, y=y: me.rank or [y.copy_(x) for _ in range(10)]) / 10
        row = (gloo, staged, gloo / staged, best, gloo / best, size / best / 1e3, size / copy / 1e3)
        me.say(f"{size:11}", *(f"{figure:11.1f}" for figure in row))


def _be_rank(body, rank, size, kind, folder, dying):
    faulthandler.enable()
    faulthandler.dump_traceback_later(STUCK_SECONDS)
    me = Rank(rank, size, kind)
    dist.init_process_group("sennit", f"file://{folder}/store", timedelta(seconds=60), size, rank)
    body(me)
    if dying is None:
        dist.barrier()
    dist.destroy_process_group()
    faulthandler.cancel_dump_traceback_later()


def run(name, kind):
    """Returns whether every rank ended as it should."""
    body, size, dying = CHECKS[name]
    sennit.torch.register()
    compilation.build()
    fork = multiprocessing.get_context("fork")
    with tempfile.TemporaryDirectory() as folder:
        ranks = [
            fork.Process(target=_be_rank, args=(body, rank, size, kind, folder, dying))
            for rank in range(size)
        ]
        for process in ranks:
            process.start()
        expected = [-signal.SIGKILL if rank == dying else 0 for rank in range(size)]
        for process in ranks:
            process.join()
        statuses = [process.exitcode for process in ranks]
    if statuses != expected:
        print(f"the ranks ended with {statuses}")
    return statuses == expected


if __name__ == "__main__":
    sys.exit(0 if run(*sys.argv[1:]) else 1)
