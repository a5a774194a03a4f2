"""Kills ranks, and checks the errors that torch's calls raise."""

import os
import pickle
import signal
from contextlib import contextmanager

import pytest
import torch
import torch.distributed as dist

import sennit


@contextmanager
def fails(cause, ranks, match=None):
    with pytest.raises(dist.DistBackendError, match=match) as caught:
        yield
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert isinstance(error, sennit.Error)
        assert (error.cause, error.ranks) == (cause, ranks), str(error)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def after_all_have_joined(victim):
    """Kills `victim` once the others need nothing more from it."""
    if dist.get_rank() != victim:
        return dist.send(torch.ones(1), victim)
    for _ in range(dist.get_world_size() - 1):
        dist.recv(torch.ones(1))
    die()
