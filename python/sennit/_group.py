"""Groups that need no torch, for NumPy arrays and anything with DLPack or the buffer protocol."""

from __future__ import annotations

import operator
import os
from array import array
from collections.abc import Iterable, Sequence
from datetime import timedelta
from typing import Literal, Protocol, TypeAlias

from sennit import _core
from sennit._core import Work
from sennit._store import GroupStore, Store
from sennit.errors import Error


class _HasDLPack(Protocol):
    def __dlpack_device__(self) -> object: ...


class _HasBuffer(Protocol):
    def __buffer__(self, flags: int, /) -> memoryview: ...


Array: TypeAlias = _HasDLPack | _HasBuffer
Parts: TypeAlias = Array | Sequence[Array]
Op: TypeAlias = Literal["sum", "product", "min", "max", "avg", "premul_sum", "band", "bor", "bxor"]
Seconds: TypeAlias = float | timedelta

_TIMEOUT = 1800.0


def _seconds(timeout: Seconds) -> float:
    if isinstance(timeout, timedelta):
        return timeout.total_seconds()
    if not hasattr(timeout, "__float__"):
        message = f"the timeout is {timeout!r}, but must be a number of seconds or a timedelta"
        raise Error(f"sennit: {message}", "invalid_argument")
    return float(timeout)


def _integer(role: str, value: int, bits: int = 32) -> int:
    if hasattr(value, "__index__") and operator.index(value).bit_length() < bits:
        return operator.index(value)
    message = f"the {role} is {value!r}, but must be an integer of at most {bits} bits"
    raise Error(f"sennit: {message}", "invalid_argument")


def _handles(given: Iterable[str]) -> list[str]:
    """Its errors show no handle, since those hold tokens. A set's order differs between ranks."""
    if isinstance(given, Iterable) and not isinstance(given, str | bytes):
        handles = list(given)
        if all(isinstance(handle, str) for handle in handles):
            return sorted(handles) if isinstance(given, set | frozenset) else handles
    raise Error("sennit: the handles must be a list of str, one for each rank", "invalid_argument")


class Group:
    """This process's membership of a group of ranks.

    Every member must make the same collective calls in the same order. A call reads its arrays in
    row-major order, whatever their strides, and writes only its outputs. Where it takes a part for
    each rank, that is one array to be cut into equal parts, or a list of arrays.

    Every call returns a Work. With `async_op` it returns at once, and its arrays must be left alone
    until the Work is done. Only a collective on a GPU array that is not contiguous may still block.
    """

    __slots__ = ("__weakref__", "_core", "_name", "_timeout")

    def __init__(
        self,
        store: Store,
        rank: int,
        size: int,
        *,
        name: str = "world",
        timeout: Seconds = _TIMEOUT,
    ) -> None:
        """Joins the `size` ranks that meet through `store`, and returns when all have.

        Args:
            name: Appears in messages. Groups that are made at the same time need different names.
            timeout: The seconds for which joining, or a call, may go without progress.
        """
        rank, size, timeout = _integer("rank", rank), _integer("size", size), _seconds(timeout)
        self._core = _core.Group.from_store(GroupStore(store, name), rank, size, name, timeout)
        self._name, self._timeout = name, timeout

    @classmethod
    def from_environment(cls, *, name: str = "world", timeout: Seconds = _TIMEOUT) -> Group:
        """Joins the job that torchrun, mpirun or srun started."""
        timeout = _seconds(timeout)
        return cls._of(_core.Group.from_environment(name, timeout), name, timeout)

    @classmethod
    def from_address(
        cls, address: str, rank: int, size: int, *, name: str = "world", timeout: Seconds = _TIMEOUT
    ) -> Group:
        """Joins the ranks that meet at "tcp://host:port" of rank 0, or at "file://directory"."""
        rank, size, timeout = _integer("rank", rank), _integer("size", size), _seconds(timeout)
        core = _core.Group.from_address(os.fsencode(address), rank, size, name, timeout)
        return cls._of(core, name, timeout)

    @staticmethod
    def own_handle() -> str:
        """Returns the text by which other processes can make a group with this one.

        It is the same for the life of the process. Whoever has it can connect, so publish it only
        within the job.
        """
        return _core.Group.own_handle()

    @classmethod
    def from_handles(
        cls, handles: Iterable[str], epoch: int, *, name: str = "world", timeout: Seconds = _TIMEOUT
    ) -> Group:
        """Joins the processes whose handles are given, ranked in that order. It needs no store.

        All must give the same handles, `name` and `epoch`. A process can use an epoch only once
        with each name, even if that attempt fails.
        """
        epoch, timeout = _integer("epoch", epoch, 64), _seconds(timeout)
        core = _core.Group.from_handles(_handles(handles), epoch, name, timeout)
        return cls._of(core, name, timeout)

    @classmethod
    def _of(cls, core: _core.Group, name: str, timeout: float) -> Group:
        group = cls.__new__(cls)
        group._core, group._name, group._timeout = core, name, timeout
        return group

    @property
    def rank(self) -> int:
        """This member's number, from 0."""
        return self._core.rank

    @property
    def size(self) -> int:
        """The number of members."""
        return self._core.size

    def all_reduce(
        self, data: Array, op: Op = "sum", *, factor: float = 1.0, async_op: bool = False
    ) -> Work:
        """Replaces `data` with its reduction over all ranks. `factor` goes with "premul_sum"."""
        return self._core.all_reduce(data, op, factor, bool(async_op))

    def reduce(
        self, data: Array, root: int, op: Op = "sum", *, factor: float = 1.0, async_op: bool = False
    ) -> Work:
        """Replaces the root's `data` with the reduction over all ranks."""
        return self._core.reduce(data, _integer("root", root), op, factor, bool(async_op))

    def reduce_scatter(
        self,
        input: Parts,
        output: Array,
        op: Op = "sum",
        *,
        factor: float = 1.0,
        async_op: bool = False,
    ) -> Work:
        """Gives each rank the reduction of its own part of every rank's `input`."""
        return self._core.reduce_scatter(input, output, op, factor, bool(async_op))

    def broadcast(self, data: Array, root: int, *, async_op: bool = False) -> Work:
        """Copies the root's `data` to every other rank's."""
        return self._core.broadcast(data, _integer("root", root), bool(async_op))

    def all_gather(self, input: Array, output: Parts, *, async_op: bool = False) -> Work:
        """Copies each rank's `input` to its part of every rank's `output`."""
        return self._core.all_gather(input, output, bool(async_op))

    def gather(
        self, input: Array, output: Parts | None, root: int, *, async_op: bool = False
    ) -> Work:
        """Copies each rank's `input` to its part of the root's `output`. Others may pass None."""
        return self._core.gather(input, output, _integer("root", root), bool(async_op))

    def scatter(
        self, input: Parts | None, output: Array, root: int, *, async_op: bool = False
    ) -> Work:
        """Copies each part of the root's `input` to that rank's `output`. Others may pass None."""
        return self._core.scatter(input, output, _integer("root", root), bool(async_op))

    def all_to_all(self, input: Parts, output: Parts, *, async_op: bool = False) -> Work:
        """Copies part j of rank i's `input` to part i of rank j's `output`."""
        return self._core.all_to_all(input, output, bool(async_op))

    def barrier(self, *, async_op: bool = False) -> Work:
        """Ends once every rank has called it."""
        return self._core.barrier(bool(async_op))

    def send(self, data: Array, destination: int, *, tag: int = 0, async_op: bool = False) -> Work:
        """Sends `data` to the `recv` with the same tag, dtype and number of elements."""
        destination, tag = _integer("destination", destination), _integer("tag", tag, 64)
        return self._core.send(data, destination, tag, bool(async_op))

    def recv(
        self, data: Array, source: int | None = None, *, tag: int = 0, async_op: bool = False
    ) -> Work:
        """Receives into `data`. With no `source`, accepts any rank; Work.source says which."""
        source = None if source is None else _integer("source", source)
        return self._core.recv(data, source, _integer("tag", tag, 64), bool(async_op))

    def split(self, color: int, key: int = 0, *, name: str | None = None) -> Group:
        """Returns the group of the members that give the same `color`.

        They are ranked by `key`, and then by their rank in this group. Every member calls this.
        Members of one color must give the same name.
        """
        color, key = _integer("color", color, 64), _integer("key", key, 64)
        choices = array("q", [0, 0] * self.size)
        self.all_gather(array("q", [color, key]), choices)
        ranks = [rank for rank in range(self.size) if choices[2 * rank] == color]
        ranks.sort(key=lambda rank: choices[2 * rank + 1])
        return self.subgroup(ranks, name=name or f"{self._name}/{color}")

    def subgroup(self, ranks: Iterable[int], *, name: str | None = None) -> Group:
        """Returns the group of the members in `ranks`, ranked in the order given.

        Exactly those members call this, and all give the same name. It works after this group has
        failed or been closed, so survivors can carry on.
        """
        name = name or f"{self._name}/subgroup"
        ranks = [_integer("rank", rank) for rank in ranks]
        return self._of(self._core.subgroup(ranks, name, self._timeout), name, self._timeout)

    def close(self) -> None:
        """Gives pending calls a few seconds to finish, then leaves the group. Safe to repeat."""
        self._core.close()

    def abort(self) -> None:
        """Fails the group on every member, and leaves it at once."""
        self._core.abort()

    def __enter__(self) -> Group:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        """Closes the group, or aborts it if an exception other than SystemExit ends the block."""
        if kind is None or issubclass(kind, SystemExit):
            self.close()
        else:
            self.abort()

    def __repr__(self) -> str:
        return f"<sennit.Group {self._name!r}: rank {self.rank} of {self.size}>"
