"""Refuses the programs that XLA's way of calling MPI would give wrong results.

XLA asks for the communicator of some devices when it first needs one, by a split of the world that
only those devices' processes make. Nothing in the call says which devices are meant. So all
processes must make their splits together, or some would be paired with the others' next one.
"""

import math
import re
from collections.abc import Iterator
from typing import Any

from sennit.errors import Error

_GLOO = "Without sennit.jax.install(), JAX uses Gloo, which can run it."
_MOST_ITEMS = 2**31 - 1  # XLA gives MPI an int
# In a compiled program: "%name = f32[2,3]{1,0} all-reduce(", or a tuple of such shapes.
_COLLECTIVE = re.compile(
    r"= (\S.*?) (all-reduce|all-gather|reduce-scatter|all-to-all|collective-permute)(?:-start)?\("
)
_SHAPE = re.compile(r"[a-z]+(\d*)\w*\[([\d,]*)\]")


def _refusal(reason: str) -> Error:
    return Error(f"sennit: {reason}", "invalid_argument")


class Checker:
    def __init__(self) -> None:
        self.processes = 0  # in the job, once it has been joined
        # The partitions of the devices that earlier programs use on every process.
        self._known: set[tuple[tuple[int, ...], str]] = set()

    def check_source(self, module: Any, devices: list[Any]) -> None:
        processes = {device.process_index for device in devices}
        if len(processes) < len(devices):
            raise _refusal(
                "a program spans several CPU devices of one process, but JAX on Sennit serves one"
                f" for each. Start a process for each device. {_GLOO}"
            )
        if len(processes) < self.processes:
            raise _refusal(
                f"a program spans {len(processes)} of the {self.processes} processes, but JAX on"
                f" Sennit needs all. Give the mesh another axis for the rest. {_GLOO}"
            )
        if self.processes < 4:  # no partition has two groups of several
            return
        order = tuple(device.id for device in devices)
        uses = {((order, groups), is_sure) for groups, is_sure in _partitions(module)}
        if any(not is_sure and groups not in self._known for groups, is_sure in uses):
            raise _refusal(
                "the first collective over one axis of a mesh is inside a cond, a switch or a"
                " while_loop, which some processes may skip. First run a program that has a"
                " collective over that axis outside them, such as one psum."
            )
        self._known |= {groups for groups, _ in uses}


def _partitions(module: Any) -> Iterator[tuple[str, bool]]:
    """Yields the groups of each collective that has several, and whether all are sure to run it."""
    functions = {
        op.attributes["sym_name"].value: op.operation
        for op in module.body.operations
        if op.operation.name == "func.func"
    }
    waiting, called = [(functions["main"], True)], set()
    while waiting:
        op, is_sure = waiting.pop()
        if "replica_groups" in op.attributes:
            groups = op.attributes["replica_groups"]
            if getattr(groups.type, "shape", [2])[0] > 1:
                yield str(groups), is_sure
        if (
            op.name == "func.call"
            and (call := (op.attributes["callee"].value, is_sure)) not in called
        ):
            called.add(call)
            waiting.append((functions[call[0]], is_sure))
        if op.name in ("stablehlo.case", "stablehlo.if"):
            is_sure = False
        elif op.name == "stablehlo.while":
            is_sure = is_sure and _starts_alike(op)
        blocks = (block for region in op.regions for block in region.blocks)
        waiting += [(inner.operation, is_sure) for block in blocks for inner in block.operations]


def _starts_alike(loop: Any) -> bool:
    """Returns true if the loop's first test depends on constants alone, as a scan's does."""
    test = loop.regions[0].blocks[0]
    first = dict(zip(test.arguments, loop.operands, strict=True))

    def is_constant(value: Any) -> bool:
        owner = first.get(value, value).owner
        return hasattr(owner, "operation") and owner.operation.name == "stablehlo.constant"

    steps = [op.operation for op in test.operations if op.operation.name != "stablehlo.constant"]
    is_simple = [op.name for op in steps] == ["stablehlo.compare", "stablehlo.return"]
    return is_simple and all(map(is_constant, steps[0].operands))


def check_sizes(executable: Any) -> None:
    """Refuses a collective whose count would overflow. XLA counts some in bytes."""
    memory = executable.get_compiled_memory_stats()
    if memory.output_size_in_bytes + memory.temp_size_in_bytes <= _MOST_ITEMS:
        return
    for shapes, name in _COLLECTIVE.findall(executable.hlo_modules()[0].to_string()):
        in_bytes = name in ("all-to-all", "collective-permute")
        for bits, extents in _SHAPE.findall(shapes):
            count = math.prod(int(extent) for extent in extents.split(",") if extent)
            if count * (max(int(bits or 8) // 8, 1) if in_bytes else 1) > _MOST_ITEMS:
                unit = "bytes" if in_bytes else "elements"
                raise _refusal(
                    f"a program's {name} has 2^31 {unit} or more, which XLA cannot pass to"
                    f" Sennit. Split the array. {_GLOO}"
                )
