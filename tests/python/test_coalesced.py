"""A coalesced all_reduce sends its short tensors ahead, and is still one call for each tensor."""

from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

from ranks import PATIENCE, check_all_reduce, event, numbered, run, total

both_links = pytest.mark.parametrize("link", ["shm", "tcp"])
# More than a ring or a channel's credit holds, with long and empty ones among them.
COUNTS = [70_000 if i % 331 == 0 else i % 300 for i in range(1000)]
DTYPES = [torch.float32, torch.int64, torch.float64]


def inputs_of(rank):
    return [numbered(rank, count, dtype=DTYPES[i % 3]) + i for i, count in enumerate(COUNTS)]


@both_links
@pytest.mark.parametrize("one_by_one", [(), (0,), (1, 2)])
def test_it_pairs_with_itself_and_with_single_calls(link, one_by_one):
    def body(rank):
        tensors = inputs_of(rank)
        if rank in one_by_one:
            for tensor in tensors:
                dist.all_reduce(tensor)
        else:
            dist.group.WORLD.allreduce_coalesced(tensors).wait()
        for i, tensor in enumerate(tensors):
            assert torch.equal(tensor, total(3, COUNTS[i], dtype=tensor.dtype) + 3 * i), i
        check_all_reduce()

    run(3, body, env={"SENNIT_LINKS": link})


@both_links
def test_lists_of_the_same_total_length_that_differ_are_a_disagreement(link):
    def body(rank):
        counts = [4] * 20 + ([3, 5] if rank == 2 else [5, 3]) + [4] * 20
        tensors = [numbered(rank, count) for count in counts]
        with pytest.raises(
            dist.DistBackendError, match=r"(?s)call #21 .*float32\[5\].*float32\[3\]"
        ) as caught:
            dist.group.WORLD.allreduce_coalesced(tensors).wait()
        assert (caught.value.cause, caught.value.ranks) == ("disagreement", [2])

    run(3, body, env={"SENNIT_LINKS": link})


def test_a_timeout_blames_the_rank_that_is_late():
    has_timed_out = event()

    def body(rank):
        group = dist.new_group(timeout=timedelta(seconds=2))
        if rank == 1:
            assert has_timed_out.wait(PATIENCE)
            return
        with pytest.raises(dist.DistBackendError, match=r"not made the call.*all_reduce") as caught:
            group.allreduce_coalesced([torch.ones(4), torch.ones(4)]).wait()
        has_timed_out.set()
        assert caught.value.ranks == [1]

    run(2, body)
