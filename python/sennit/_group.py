"""Groups that need no torch, for NumPy arrays and anything with DLPack or the buffer protocol."""

from __future__ import annotations

import enum
import os
from array import array
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Final, Literal, Protocol, TypeAlias, overload

from sennit import _core
from sennit._checks import Seconds, handle_list, integer, seconds
from sennit._core import Work
from sennit._store import GroupStore, Store
from sennit.errors import Error


class _HasDLPack(Protocol):
    def __dlpack_device__(self) -> object: ...


class _HasBuffer(Protocol):
    def __buffer__(self, flags: int, /) -> memoryview: ...


Array: TypeAlias = _HasDLPack | _HasBuffer
Parts: TypeAlias = Array | Sequence[Array]
Op: TypeAlias = (
    Literal["sum", "product", "min", "max", "avg", "premul_sum", "band", "bor", "bxor"]
    | Callable[[Any, Any], Any]
)

_TIMEOUT = 1800.0
_NO_COLOR = -(2**63)  # which integer() refuses

is_spawned = False  # this process is one of the ranks that spawn() has started


class _Nobody(enum.Enum):
    NOBODY = enum.auto()

    def __repr__(self) -> str:
        return "sennit.NOBODY"


# The neighbour at an edge: a message to it or from it ends at once, and moves nothing.
NOBODY: Final = _Nobody.NOBODY


@dataclass(frozen=True, slots=True)
class MessageInfo:
    """What `Group.probe` tells of a message. An object has the dtype "object", and a count of 1."""

    source: int
    tag: int
    count: int
    nbytes: int
    dtype: str


def wait_any(works: Iterable[Work], timeout: Seconds | None = None) -> int:
    """Waits until one of `works` has ended, well or badly, and returns the index of the first.

    After `timeout` it raises with the cause still_pending, and the calls go on.
    """
    given = list(works) if isinstance(works, Iterable) else None
    if given is None or not all(isinstance(work, Work) for work in given):
        raise Error("sennit: wait_any takes a list of sennit.Work", "invalid_argument")
    return _core.wait_any(given, None if timeout is None else seconds(timeout))


def _source(source: int | None) -> int:
    return _core.ANY_SOURCE if source is None else integer("source", source)


def _tag(tag: int | None) -> int:
    return _core.ANY_TAG if tag is None else integer("tag", tag, 64)


class Group:
    """This process's membership of a group of ranks.

    Every member must make the same collective calls in the same order. A call reads its arrays in
    row-major order, whatever their strides, and writes only its outputs. Where it takes a part for
    each rank, that is one array to be cut into equal parts, or a list of arrays.

    An `op` is the name of an operator, or a function `op(low, high)` that returns the reduction of
    two whole arrays, the first of which stands for the lower ranks.

    Every call on arrays returns a Work. With `async_op` it returns at once, and its arrays must
    be left alone until the Work is done. Only a collective on a GPU array that is not contiguous
    may still block.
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
        rank, size, timeout = integer("rank", rank), integer("size", size), seconds(timeout)
        self._core = _core.Group.from_store(GroupStore(store, name), rank, size, name, timeout)
        self._name, self._timeout = name, timeout

    @classmethod
    def from_environment(
        cls, *, name: str = "world", timeout: Seconds = _TIMEOUT, or_alone: bool = False
    ) -> Group:
        """Joins the job that torchrun, mpirun or srun started.

        With `or_alone`, a process that no launcher started gets a group of one.
        """
        if is_spawned and or_alone:
            message = "this process is a rank of sennit.spawn: use the group that the function got"
            raise Error(f"sennit: {message}", "invalid_argument")
        timeout = seconds(timeout)
        return cls._of(_core.Group.from_environment(name, timeout, bool(or_alone)), name, timeout)

    @classmethod
    def from_address(
        cls, address: str, rank: int, size: int, *, name: str = "world", timeout: Seconds = _TIMEOUT
    ) -> Group:
        """Joins the ranks that meet at "tcp://host:port" of rank 0, or at "file://directory"."""
        rank, size, timeout = integer("rank", rank), integer("size", size), seconds(timeout)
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
        epoch, timeout = integer("epoch", epoch, 64), seconds(timeout)
        core = _core.Group.from_handles(handle_list(handles), epoch, name, timeout)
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
        self,
        data: Array,
        op: Op = "sum",
        *,
        output: Array | None = None,
        factor: float = 1.0,
        async_op: bool = False,
    ) -> Work:
        """Replaces `data` with its reduction over all ranks, or else writes that to `output`.

        `factor` goes with "premul_sum".
        """
        if output is None:
            return self._core.all_reduce(data, op, factor, bool(async_op))
        return self._core.all_reduce_into(data, output, op, factor, bool(async_op))

    def scan(
        self,
        data: Array,
        op: Op = "sum",
        *,
        exclusive: bool = False,
        factor: float = 1.0,
        async_op: bool = False,
    ) -> Work:
        """Replaces `data` with its reduction over the ranks up to this one.

        An `exclusive` scan leaves this rank out, and gives rank 0 the operator's identity.
        """
        return self._core.scan(data, op, factor, bool(exclusive), bool(async_op))

    def reduce(
        self, data: Array, root: int, op: Op = "sum", *, factor: float = 1.0, async_op: bool = False
    ) -> Work:
        """Replaces the root's `data` with the reduction over all ranks."""
        return self._core.reduce(data, integer("root", root), op, factor, bool(async_op))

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
        return self._core.broadcast(data, integer("root", root), bool(async_op))

    def all_gather(self, input: Array, output: Parts, *, async_op: bool = False) -> Work:
        """Copies each rank's `input` to its part of every rank's `output`."""
        return self._core.all_gather(input, output, bool(async_op))

    def gather(
        self, input: Array, output: Parts | None, root: int, *, async_op: bool = False
    ) -> Work:
        """Copies each rank's `input` to its part of the root's `output`. Others may pass None."""
        return self._core.gather(input, output, integer("root", root), bool(async_op))

    def scatter(
        self, input: Parts | None, output: Array, root: int, *, async_op: bool = False
    ) -> Work:
        """Copies each part of the root's `input` to that rank's `output`. Others may pass None."""
        return self._core.scatter(input, output, integer("root", root), bool(async_op))

    def all_to_all(self, input: Parts, output: Parts, *, async_op: bool = False) -> Work:
        """Copies part j of rank i's `input` to part i of rank j's `output`."""
        return self._core.all_to_all(input, output, bool(async_op))

    def barrier(self, *, async_op: bool = False) -> Work:
        """Ends once every rank has called it."""
        return self._core.barrier(bool(async_op))

    def send(
        self, data: Array, destination: int | _Nobody, *, tag: int = 0, async_op: bool = False
    ) -> Work:
        """Sends `data` to the `recv` with the same tag, dtype and number of elements.

        A send of over 64 KiB ends only when it has been received.
        """
        if destination is NOBODY:
            return _core.done_work()
        destination, tag = integer("destination", destination), integer("tag", tag, 64)
        return self._core.send(data, destination, tag, bool(async_op))

    def recv(
        self,
        data: Array,
        source: int | _Nobody | None = None,
        *,
        tag: int | None = 0,
        async_op: bool = False,
    ) -> Work:
        """Receives into `data`. A `source` or a `tag` of None accepts any; the Work says which."""
        if source is NOBODY:
            return _core.done_work()
        return self._core.recv(data, _source(source), _tag(tag), bool(async_op))

    def send_recv(
        self,
        input: Array,
        destination: int | _Nobody,
        output: Array,
        source: int | _Nobody | None,
        *,
        tag: int = 0,
    ) -> Work:
        """Sends and receives at once, so that ranks that do it in a ring never wait for each other.

        The arrays may overlap, or be the same. Returns the Work of the receive.
        """
        if destination is NOBODY:
            return self.recv(output, source, tag=integer("tag", tag, 64))
        if source is NOBODY:
            self.send(input, destination, tag=tag)
            return _core.done_work()
        destination, tag = integer("destination", destination), integer("tag", tag, 64)
        return self._core.send_recv(input, destination, output, _source(source), tag)

    @overload
    def probe(
        self, source: int | None = None, *, tag: int | None = None, timeout: None = None
    ) -> MessageInfo: ...

    @overload
    def probe(
        self, source: int | None = None, *, tag: int | None = None, timeout: Seconds
    ) -> MessageInfo | None: ...

    def probe(
        self, source: int | None = None, *, tag: int | None = None, timeout: Seconds | None = None
    ) -> MessageInfo | None:
        """Waits for the message that such a receive would get, describes it, and leaves it.

        Returns None if there is a `timeout`, which may be 0, and no message has come by then.
        """
        limit = None if timeout is None else seconds(timeout)
        found = self._core.probe(_source(source), _tag(tag), limit)
        return found and MessageInfo(*found)

    # These pickle their objects. Whoever can send one can run code in its receiver.

    def broadcast_object(self, value: object, root: int) -> Any:
        """Returns a copy of the root's `value`. Other ranks may pass anything."""
        return self._core.broadcast_object(value, integer("root", root))

    def all_gather_object(self, value: object) -> list[Any]:
        """Returns a copy of each rank's `value`."""
        return self._core.all_gather_object(value, 0)

    def gather_object(self, value: object, root: int) -> list[Any] | None:
        """Returns a copy of each rank's `value` on the root, and None elsewhere."""
        return self._core.gather_object(value, integer("root", root))

    def scatter_object(self, values: Sequence[object] | None, root: int) -> Any:
        """Returns a copy of this rank's item of the root's `values`. Others may pass None."""
        return self._core.scatter_object(values, integer("root", root))

    def all_to_all_object(self, values: Sequence[object]) -> list[Any]:
        """Returns a copy of this rank's item of each rank's `values`."""
        return self._core.all_to_all_object(values, 0)

    def send_object(
        self, value: object, destination: int | _Nobody, *, tag: int = 0, async_op: bool = False
    ) -> Work:
        """Sends `value`, as it is now, to a `recv_object`. A large one waits for that."""
        if destination is NOBODY:
            return _core.done_work()
        destination, tag = integer("destination", destination), integer("tag", tag, 64)
        return self._core.send_object(value, destination, tag, bool(async_op))

    def recv_object(self, source: int | _Nobody | None = None, *, tag: int | None = 0) -> Any:
        """Returns the next object from `source`. None accepts any source, or any tag."""
        return None if source is NOBODY else self._core.recv_object(_source(source), _tag(tag))

    @overload
    def split(self, color: int, key: int = 0, *, name: str | None = None) -> Group: ...

    @overload
    def split(
        self, color: int | None, key: int = 0, *, name: str | None = None
    ) -> Group | None: ...

    def split(self, color: int | None, key: int = 0, *, name: str | None = None) -> Group | None:
        """Returns the group of the members that give the same `color`, or None if that is None.

        They are ranked by `key`, and then by their rank in this group. Every member calls this.
        Members of one color must give the same name.
        """
        color = _NO_COLOR if color is None else integer("color", color, 64)
        choices = array("q", [0, 0] * self.size)
        self.all_gather(array("q", [color, integer("key", key, 64)]), choices)
        if color == _NO_COLOR:
            return None
        ranks = [rank for rank in range(self.size) if choices[2 * rank] == color]
        ranks.sort(key=lambda rank: choices[2 * rank + 1])
        return self.subgroup(ranks, name=name or f"{self._name}/{color}")

    def subgroup(self, ranks: Iterable[int], *, name: str | None = None) -> Group:
        """Returns the group of the members in `ranks`, ranked in the order given.

        Exactly those members call this, and all give the same name. It works after this group has
        failed or been closed, so survivors can carry on.
        """
        name = name or f"{self._name}/subgroup"
        ranks = [integer("rank", rank) for rank in ranks]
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
