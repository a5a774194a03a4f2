"""Sennit's errors as torch programs catch them."""

from torch.distributed import DistBackendError

from sennit.errors import Error


class BackendError(Error, DistBackendError):
    """What the backend raises: both a sennit.Error and a torch.distributed.DistBackendError."""


class ArgumentError(BackendError, ValueError):
    """A refused call. Programs expect a RuntimeError from Gloo and a ValueError from NCCL."""


def from_core(message: bytes, cause: str, ranks: list[int]) -> BackendError:
    """The exception for an error of the C++ core. The adapter calls this."""
    kind = ArgumentError if cause == "invalid_argument" else BackendError
    return kind(message.decode(errors="backslashreplace"), cause, ranks)
