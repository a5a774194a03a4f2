"""In NCCL's place: programs that rely on stream order and on graphs, and how they fail."""

import functools
import os
import signal
import time
from datetime import timedelta

import torch
import torch.distributed as dist
from harness import CONTROL, PATHS, check, expect_all, expect_error, hold_up_stream

on_each_path = functools.partial(check, backend="nccl", ways=PATHS)
as_on_nccl = functools.partial(check, backend="nccl", ways=[*PATHS, CONTROL])
ENQUEUED = 100


def warm_up(me, group=None):
    dist.all_reduce(me.full(1, 0), group=group)
    torch.cuda.synchronize()


def exchange(inbox, outbox, peer):
    return dist.batch_isend_irecv(
        [dist.P2POp(dist.irecv, inbox, peer), dist.P2POp(dist.isend, outbox, peer)]
    )


@as_on_nccl()
def a_late_peer_does_not_hold_the_host(me):
    warm_up(me)
    x, inbox, seen = me.full(4, 1), me.full(4, 0), []
    exchange(inbox, x, 1 - me.rank)[0].wait()  # torch's NCCL connects the pair here
    torch.cuda.synchronize()
    if me.rank == 1:
        me.hear("issued")
    dist.all_reduce(x)
    work = dist.all_reduce(x, async_op=True)
    doubled = work.get_future().then(lambda future: seen.append(1) or future.value()[0] * 2)
    (batch,) = exchange(inbox, x, 1 - me.rank)  # which comes after the collective
    assert seen and (me.rank == 1 or not work.is_completed())
    batch.wait()
    total = doubled.wait() + inbox
    me.tell("issued")
    expect_all(total, 12)
    assert work.get_future_result().wait() == 0 and work.is_completed()


@as_on_nccl()
def a_barrier_waits_for_the_stream(me):
    warm_up(me)
    on_host, x = torch.zeros(4).pin_memory(), me.full(4, 1)
    hold_up_stream()
    on_host.copy_(x, non_blocking=True)
    dist.barrier()
    expect_all(on_host.clone(), 1)


@check(backend="nccl", ways=["staged"])
def a_profiled_call_opens_no_other_context(me):
    warm_up(me)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        hold_up_stream()
        dist.all_reduce(me.full(4, 1), async_op=True)
        torch.cuda.synchronize()
        time.sleep(0.1)  # for the helper that ends the event, and is the last to hold the call
    assert any(event.name == "nccl:all_reduce" for event in profile.events())


@on_each_path()
def views_keep_their_order_and_their_memory(me):
    warm_up(me)
    for chance in range(10):
        whole = me.full(64, chance)
        if chance == 0:
            hold_up_stream()
        dist.all_reduce(whole[::2], async_op=True)
        dist.all_reduce(whole[::2].unsqueeze(0), async_op=True)
        dist.all_reduce(whole)  # it is ordered after the unpacking of those two
        dist.all_reduce(me.full(64, 5)[::2], async_op=True)
        litter = me.full(64, -1)
        torch.cuda.synchronize()
        expect_all(whole[::2], 8 * chance)
        expect_all(litter, -1)


@on_each_path()
def memory_does_not_grow_as_the_host_runs_ahead(me):
    warm_up(me)
    before = torch.cuda.memory_allocated()
    if me.rank == 1:
        me.hear("issued")
    for _ in range(20):
        dist.all_reduce(me.full(1000, 1), async_op=True).wait()
    assert torch.cuda.memory_allocated() == before
    me.tell("issued")


def _replays_take_new_data(me):
    warm_up(me)
    x, gathered, inbox = me.full(8, 0), me.full(16, 0), me.full(8, 0)
    exchange(inbox, x, 1 - me.rank)[0].wait()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = x + 1
        dist.all_reduce(y)
        dist.all_gather_into_tensor(gathered, y * (me.rank + 1), async_op=True).wait()
        for work in exchange(inbox, x, 1 - me.rank):
            work.wait()
    for step in range(8):
        x.fill_(10 * step + me.rank)
        graph.replay()
        dist.all_reduce(ordinary := me.full(3, step))
        total = 20 * step + 3
        assert gathered.tolist() == [total] * 8 + [2 * total] * 8
        expect_all(inbox, 10 * step + 1 - me.rank)
        expect_all(ordinary, 2 * step)


@as_on_nccl()
def replays_take_new_data(me):
    _replays_take_new_data(me)


@check(ways=PATHS)
def a_group_in_the_host_wait_can_capture(me):
    _replays_take_new_data(me)
    x = me.full(64, 1)
    hold_up_stream()
    dist.all_reduce(x[::2])
    assert torch.cuda.current_stream().query()
    expect_all(x[::2], 2)


@as_on_nccl(bound=True)
def a_tensor_parallel_decoding_step(me):
    """Two layers split by columns and rows, and a vocabulary that is split among the ranks."""
    width, words, generator = 16, 32, torch.Generator().manual_seed(1)

    def weights(*shape):  # small integers, so that sums are exact in any order
        return torch.randint(-2, 3, shape, generator=generator).float()

    embedding, head = weights(words, width), weights(width, words)
    layers = [(weights(width, 2 * width), weights(2 * width, width)) for _ in range(2)]

    def decode(token, embedding, layers, head, reduce, gather):
        hidden = embedding.index_select(0, token)
        for up, down in layers:
            hidden = (hidden + reduce((hidden @ up).relu() @ down)) % 7
        return gather(hidden @ head).argmax(-1)

    def reduce(partial):
        dist.all_reduce(partial)
        return partial

    def gather(logits):
        dist.all_gather_into_tensor(whole := logits.new_empty(me.size, words // me.size), logits)
        return whole.view(1, words)

    def own(matrix, dim):
        return matrix.chunk(me.size, dim)[me.rank].contiguous().to(me.device)

    token, expected = torch.tensor([3], device=me.device), torch.tensor([3])
    shards = (embedding.to(me.device), [(own(u, 1), own(d, 0)) for u, d in layers], own(head, 1))
    decode(token, *shards, reduce, gather)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        token.copy_((decode(token, *shards, reduce, gather) * 5 + token + 1) % words)
    tokens, wanted = [], []
    for _ in range(12):
        graph.replay()
        tokens.append(token.clone())
        following = decode(expected, embedding, layers, head, torch.clone, torch.clone)
        wanted.append(expected := (following * 5 + expected + 1) % words)
    assert torch.cat(tokens).tolist() == torch.cat(wanted).tolist()
    assert len(set(torch.cat(wanted).tolist())) > 3


@on_each_path()
def ranks_that_replay_different_graphs_get_an_error(me):
    warm_up(me)
    x, graphs = me.full(4, 1), [torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()]
    for graph in graphs:
        with torch.cuda.graph(graph):
            dist.all_reduce(x)
    graphs[me.rank].replay()
    assert x.isnan().all()
    expect_error(["captured call 1", "captured call 2"], graphs[0].replay)
    me.skips_barrier = True


@check(backend="nccl", ways=["staged"])
def what_needs_the_host_cannot_be_captured(me):
    warm_up(me)
    x, sparse = me.full(4, 1), torch.ones(4).to_sparse().to(me.device)
    scaled = dist._make_nccl_premul_sum(me.full(1, 3))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        expect_error(["sparse", "captured"], lambda: dist.all_reduce(sparse))
        expect_error(["PREMUL_SUM", "captured"], lambda: dist.all_reduce(x, scaled))
        dist.all_reduce(x, dist._make_nccl_premul_sum(3.0))
    graph.replay()
    expect_all(x, 6)


def _fail_half_way(me, go_wrong, words):
    warm_up(me)
    me.skips_barrier = True
    rows = torch.ones(ENQUEUED, 4, device=me.device)
    for row in rows[: ENQUEUED if me.rank == 0 else ENQUEUED // 2]:
        last = dist.all_reduce(row, async_op=True)
    if me.rank == 0:
        me.tell("issued")
    else:
        me.hear("issued")
        torch.cuda.synchronize()
        time.sleep(0.2)  # for rank 0's GPU to finish those calls too
        go_wrong()
    torch.cuda.synchronize()
    expect_all(rows[: ENQUEUED // 2], 2)
    assert me.rank == 1 or rows[ENQUEUED // 2 :].isnan().all()
    expect_error(words, last.wait)
    expect_error(words, lambda: dist.all_reduce(rows))
    expect_all(me.full(4, 1) + 1, 2)
    assert words[0] in (me.folder / "log").read_text()


@on_each_path()
def a_mismatch_among_enqueued_calls(me):
    _fail_half_way(me, lambda: dist.all_reduce(me.full(5, 1)), ["float32[4]", "float32[5]"])


@on_each_path(dying=1)
def a_kill_among_enqueued_calls(me):
    _fail_half_way(me, lambda: os.kill(os.getpid(), signal.SIGKILL), ["died", "rank 1"])


@on_each_path(dying=1)
def a_stop_among_enqueued_calls(me):
    def stop():
        (me.folder / "pid").write_text(str(os.getpid()))
        os.kill(os.getpid(), signal.SIGSTOP)

    warm_up(me)
    dist.group.WORLD._get_backend(me.device)._set_default_timeout(timedelta(seconds=3))
    _fail_half_way(me, stop, ["frozen", "rank 1"])
    os.kill(int((me.folder / "pid").read_text()), signal.SIGKILL)


@check(backend="nccl", ways=["staged"])
def a_wait_that_raises_orders_the_stream(me):
    warm_up(me)
    me.skips_barrier = True
    x = me.full(4 + me.rank, 1)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(20):  # until well after the hosts have found the mismatch
            hold_up_stream()
        work = dist.all_reduce(x, async_op=True)
    expect_error(["float32[4]", "float32[5]"], lambda: work.wait(timedelta(seconds=30)))
    assert x.isnan().all()


@check(backend="nccl", ways=["staged"])
def destroying_raises_what_nothing_else_has(me):
    warm_up(me, group := dist.new_group())
    dist.all_reduce(me.full(4 + me.rank, 1), group=group)
    expect_error(["float32[4]", "float32[5]"], lambda: dist.destroy_process_group(group))
    assert group not in dist.distributed_c10d._world.pg_map


@check(backend="nccl", ways=["staged"])
def a_graph_of_a_destroyed_group_is_not_replayed(me):
    warm_up(me, group := dist.new_group())
    x, graph = me.full(4, 1), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        dist.all_reduce(x, group=group)
    hold_up_stream()
    graph.replay()
    dist.destroy_process_group(group)
    expect_all(x, 2)
    expect_error(["has been destroyed"], graph.replay)


@check(backend="nccl", ways=["staged"])
def a_setting_brings_back_the_host_wait(me):
    for name, value in (("SENNIT_CUDA_WAIT", "host"), ("TORCH_NCCL_BLOCKING_WAIT", "1")):
        os.environ[name] = value
        warm_up(me, group := dist.new_group())
        del os.environ[name]
        hold_up_stream()
        dist.all_reduce(me.full(4, 1), group=group)
        assert torch.cuda.current_stream().query()


@check(backend="nccl", ways=["staged"])
def destroying_finishes_a_receive_that_was_waited_for(me):
    warm_up(me, group := dist.new_group())
    x = me.full(100_000, me.rank)
    if me.rank == 1:
        time.sleep(0.3)
    dist.send(x, 0, group) if me.rank == 1 else dist.recv(x, 1, group)
    dist.destroy_process_group(group)
    expect_all(x, 1)


@check(backend="nccl", ways=["staged"])
def a_live_graph_does_not_reorder_messages(me):
    warm_up(me)
    first, second, graph = me.full(4, me.rank), me.full(4, 2 * me.rank), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        dist.all_reduce(me.full(1, 1))
    if me.rank == 1:
        hold_up_stream()
        works = [*dist.batch_isend_irecv([dist.P2POp(dist.isend, first, 0)]), dist.isend(second, 0)]
    else:
        works = [dist.irecv(first, 1), dist.irecv(second, 1)]
    for work in works:
        work.wait()
    assert (first[0].item(), second[0].item()) == (1, 2)


@check(backend="nccl", ways=["staged"])
def a_refused_batch_leaves_the_group_usable(me):
    warm_up(me)
    x, peer = me.full(4, 1), 1 - me.rank
    expect_error(["recv"], lambda: exchange(me.full(1, 0).expand(4), x, peer))
    dist.all_reduce(x)
    dist.send(x, peer)
    dist.recv(inbox := me.full(4, 0), peer)
    expect_all(inbox, 2)
