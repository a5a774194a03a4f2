"""Runs a function on the members of a sennit.Group."""

import tempfile
from contextlib import contextmanager

import numpy as np
import pytest

import ranks
import sennit

TIMEOUT = 90


def run(size, body, **options):
    """Returns what body(group) returns on each rank. The options are those of ranks.run."""
    joined = []  # so that no rank learns anything from another's group being collected

    with tempfile.TemporaryDirectory() as folder:

        def be_member(rank):
            joined.append(
                sennit.Group.from_address(f"file://{folder}", rank, size, timeout=TIMEOUT)
            )
            return body(joined[0])

        return ranks.run(size, be_member, backend=False, **options)


def numbered(rank, *shape, dtype=np.float32):
    """Small integers, distinct in every element and on every rank."""
    return (np.arange(np.prod(shape, dtype=int)) * 8 + rank + 1).astype(dtype).reshape(shape)


def total(size, *shape):
    return sum(numbered(rank, *shape) for rank in range(size))


def check_usable(group):
    group.all_reduce(data := numbered(group.rank, 5))
    np.testing.assert_array_equal(data, total(group.size, 5))


@contextmanager
def failing(cause, match=None, at_fault=None):
    with pytest.raises(sennit.Error, match=match) as caught:
        yield
    assert caught.value.cause == cause, caught.value
    assert at_fault is None or caught.value.ranks == at_fault, caught.value
