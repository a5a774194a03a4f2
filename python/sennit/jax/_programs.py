"""Finds the collectives of a compiled program, in the text of its HLO."""

import math
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from sennit.errors import Error

if TYPE_CHECKING:
    import numpy as np

GLOO = "Without sennit.jax.install(), JAX uses Gloo, which can run it."
_MOST_ITEMS = 2**31 - 1  # XLA gives MPI an int

# "%name = f32[2,3]{1,0} all-reduce(%operand), ...", or likewise with a tuple of shapes.
_COLLECTIVE = re.compile(
    r"= (\S.*?) (all-reduce|all-gather|reduce-scatter|all-to-all|collective-permute)"
    r"(?:-start)?\((.*)"
)
_SHAPE = re.compile(r"[a-z]+(\d*)\w*\[([\d,]*)\]")
_LISTED = re.compile(r"replica_groups=\{(\{[\d,{} ]*\})\}")
# An order of the devices: 0, 1, 2... in an array of some shape, which may be transposed.
_ORDER = r"\[([\d,]+)\](?:T\(([\d,]+)\))?"
_COUNTED = re.compile(rf"replica_groups=\[\d+,(\d+)\]<={_ORDER}")
_ALONG_AXES = re.compile(
    rf"replica_groups=mesh\[(.*?)\](?:, device_ids=\((?:{_ORDER}|([\d,]+))\))? \{{(.*?)\}}"
)


def groups_in(text: str, devices: int) -> Iterator[list[int]]:
    """Yields the members of each group, by their places among the program's `devices`.

    One that this misses or misreads gives an error when XLA asks for it, and never a wrong result.
    """
    for shapes, name, rest in _COLLECTIVE.findall(text):
        _check_size(name, shapes)
        if listed := _LISTED.search(rest):
            yield from map(_numbers, re.findall(r"\{(.*?)\}", listed[1]))
        elif counted := _COUNTED.search(rest):
            yield from _order(counted[2], counted[3]).reshape(-1, int(counted[1])).tolist()
        elif mesh := _ALONG_AXES.search(rest):
            yield from _along_axes(mesh, devices)
        else:
            yield list(range(devices))


def _numbers(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", text)]


def _order(
    shape: str, transposition: str | None
) -> "np.ndarray[tuple[int, ...], np.dtype[np.int_]]":
    import numpy as np

    ids = np.arange(math.prod(_numbers(shape))).reshape(_numbers(shape))
    return ids.transpose(_numbers(transposition)) if transposition else ids


def _along_axes(mesh: re.Match[str], devices: int) -> list[list[int]]:
    """Reads "mesh['x'=2,'y'=4] {'y'}". An axis "'y':(2)2" is the part of 'y' after its first 2."""
    import numpy as np

    axes, shape, transposition, listed, chosen = mesh.groups()
    ids = (
        _order(shape, transposition)
        if shape
        else np.array(_numbers(listed) if listed else range(devices))
    )
    sizes = {name: int(size) for name, size in re.findall(r"'(.*?)'=(\d+)", axes)}
    steps = {name: math.prod([*sizes.values()][i + 1 :]) for i, name in enumerate(sizes)}
    offsets = np.zeros(1, int)  # of a group's members from its first, in the mesh's order
    is_first = np.ones(devices, bool)
    for name, before, part in re.findall(r"'(.*?)'(?::\((\d+)\)(\d+))?", chosen):
        size = int(part or sizes[name])
        step = steps[name] * sizes[name] // (int(before or 1) * size)
        offsets = np.add.outer(offsets, np.arange(size) * step).ravel()
        is_first &= np.arange(devices) // step % size == 0
    groups: list[list[int]] = ids.ravel()[np.add.outer(np.flatnonzero(is_first), offsets)].tolist()
    return groups


def _check_size(name: str, shapes: str) -> None:
    """Refuses a collective whose count would overflow. XLA counts some in bytes."""
    in_bytes = name in ("all-to-all", "collective-permute")
    for bits, extents in _SHAPE.findall(shapes):
        item = max(int(bits or 8) // 8, 1) if in_bytes else 1
        if math.prod(_numbers(extents)) * item > _MOST_ITEMS:
            raise Error(
                f"sennit: a program's {name} has 2^31 {'bytes' if in_bytes else 'elements'} or"
                f" more, which XLA cannot pass to Sennit. Split the array. {GLOO}",
                "invalid_argument",
            )
