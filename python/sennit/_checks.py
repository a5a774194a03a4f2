"""Checks of the plain arguments of the Python API."""

import operator
from collections.abc import Iterable
from datetime import timedelta
from typing import TypeAlias

from sennit.errors import Error

Seconds: TypeAlias = float | timedelta


def seconds(timeout: Seconds) -> float:
    if isinstance(timeout, timedelta):
        return timeout.total_seconds()
    if not hasattr(timeout, "__float__"):
        message = f"the timeout is {timeout!r}, but must be a number of seconds or a timedelta"
        raise Error(f"sennit: {message}", "invalid_argument")
    return float(timeout)


def integer(role: str, value: int, bits: int = 32) -> int:
    try:
        if (number := operator.index(value)).bit_length() < bits:
            return number
    except TypeError:
        pass
    message = f"the {role} is {value!r}, but must be an integer of at most {bits} bits"
    raise Error(f"sennit: {message}", "invalid_argument")


def handle_list(given: Iterable[str]) -> list[str]:
    """Its errors show no handle, since those hold tokens. A set's order differs between ranks."""
    if isinstance(given, Iterable) and not isinstance(given, str | bytes):
        handles = list(given)
        if all(isinstance(handle, str) for handle in handles):
            return sorted(handles) if isinstance(given, set | frozenset) else handles
    raise Error("sennit: the handles must be a list of str, one for each rank", "invalid_argument")
