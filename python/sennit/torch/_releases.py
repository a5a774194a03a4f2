"""The releases of torch that Sennit knows. This module does not import torch."""

import re

OLDEST = (2, 11)
NEWEST: tuple[int, ...] = (2, 15)
KNOWN = "{}.{} to {}.{}".format(*OLDEST, *NEWEST)


def of(version: str) -> tuple[int, ...]:
    """Returns (2, 16) for "2.16.0a0+cpu"."""
    return tuple(int(number) for number in re.findall(r"\d+", version)[:2])


def is_newer(version: str) -> bool:
    return of(version) > NEWEST
