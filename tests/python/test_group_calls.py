"""sennit.Group's calls give the right values, on every kind of array."""

import array
import ctypes
import gc
import weakref

import ml_dtypes
import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import ranks
from groups import check_usable, failing, numbered, run, total

SIZE = 3
SHAPE = (4, 5)


def misaligned(values):
    memory = np.zeros(values.nbytes + 1, np.uint8)[1:].view(values.dtype).reshape(values.shape)
    memory[...] = values
    return memory


def spread(values):
    """Every other element of a larger array, backwards."""
    memory = np.full([2 * extent for extent in values.shape], -1).astype(values.dtype)
    view = memory[(slice(None, None, -2),) * values.ndim]
    view[...] = values
    return view


class OnlyDLPack:
    """An array of a library that knows only the first version of DLPack."""

    def __init__(self, values):
        self.values = np.asfortranarray(values)

    def __dlpack__(self):
        return self.values.__dlpack__()

    def __dlpack_device__(self):
        return self.values.__dlpack_device__()

    def __array__(self, dtype=None, copy=None):
        return self.values


KINDS = {
    "dense": np.array,
    "column-major": np.asfortranarray,
    "spread": spread,
    "rows of a wider array": lambda values: np.concatenate([values, values], -1)[..., : SHAPE[-1]],
    "misaligned": misaligned,
    "torch": torch.tensor,
    "torch, transposed": lambda values: torch.from_numpy(np.asfortranarray(values)),
    "old DLPack": OnlyDLPack,
    "memoryview": lambda values: memoryview(spread(values)),
}


@pytest.mark.parametrize("async_op", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_every_call(kind, async_op):
    make = KINDS[kind]

    def body(group):
        rank = group.rank
        one, many = numbered(rank, *SHAPE), numbered(rank, SIZE, *SHAPE)
        everyones = np.stack([numbered(other, *SHAPE) for other in range(SIZE)])

        def check(call, output, expected, *arguments):
            work = call(*arguments, async_op=async_op)
            work.wait()
            assert work.done()
            assert_array_equal(np.asarray(output), expected, call.__name__)

        check(group.all_reduce, x := make(one), total(SIZE, *SHAPE), x)
        check(group.reduce, x := make(one), total(SIZE, *SHAPE) if rank == 1 else one, x, 1)
        check(group.broadcast, x := make(one), everyones[2], x, 2)
        check(group.all_gather, x := make(0 * many), everyones, make(one), x)
        check(group.gather, x := make(many), everyones if rank == 1 else many, make(one), x, 1)
        check(group.scatter, x := make(one), numbered(1, SIZE, *SHAPE)[rank], make(many), x, 1)
        check(group.reduce_scatter, x := make(one), total(SIZE, SIZE, *SHAPE)[rank], make(many), x)
        columns = np.stack([numbered(other, SIZE, *SHAPE)[rank] for other in range(SIZE)])
        check(group.all_to_all, x := make(0 * many), columns, make(many), x)
        group.send(make(one), (rank + 1) % SIZE, async_op=async_op)
        check(group.recv, x := make(0 * one), everyones[rank - 1], x, (rank - 1) % SIZE)
        group.barrier(async_op=async_op).wait()

    run(SIZE, body)


def test_lists_of_parts_may_differ_in_length():
    def body(group):
        rank, everyone = group.rank, range(SIZE)
        parts = [spread(np.zeros(other, np.float32)) for other in everyone]
        group.all_gather(numbered(rank, rank), parts)
        assert all(np.array_equal(parts[other], numbered(other, other)) for other in everyone)

        group.reduce_scatter(tuple(numbered(rank, other) for other in everyone), parts[rank])
        assert_array_equal(parts[rank], total(SIZE, rank))

        received = [np.zeros(2 * other + rank, np.float32) for other in everyone]
        group.all_to_all([numbered(rank, 2 * rank + other) for other in everyone], received)
        assert all(np.array_equal(received[i], numbered(i, 2 * i + rank)) for i in everyone)

        group.gather(
            numbered(rank, 2), parts := list(np.zeros((SIZE, 2), "f")) if rank else None, 2
        )
        group.scatter(parts if rank == 2 else None, back := np.zeros(2, np.float32), 2)
        assert_array_equal(back, numbered(rank, 2))

    run(SIZE, body)


def test_operators():
    def body(group):
        inputs = np.stack([numbered(rank, 7, dtype=np.int32) for rank in range(SIZE)])
        ufuncs = {"sum": np.add, "product": np.multiply, "min": np.minimum, "max": np.maximum}
        ufuncs |= {"band": np.bitwise_and, "bor": np.bitwise_or, "bxor": np.bitwise_xor}
        for op, ufunc in ufuncs.items():
            group.all_reduce(x := inputs[group.rank].copy(), op)
            assert_array_equal(x, ufunc.reduce(inputs), op)
        group.all_reduce(x := numbered(group.rank, 7), "avg")
        assert_array_equal(x, inputs.mean(0))
        group.all_reduce(x := numbered(group.rank, 7), "premul_sum", factor=group.rank)
        assert_array_equal(x, np.arange(SIZE) @ inputs)

    run(SIZE, body)


def test_numpy_and_torch_agree_about_every_dtype():
    names = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64"
    names += " complex64 complex128 bfloat16 float8_e4m3fn float8_e4m3fnuz float8_e5m2"
    names += " float8_e5m2fnuz float8_e8m0fnu"

    def body(group):
        for name in names.split():
            values = np.array([1, 2, 4])
            if group.rank == 0:
                data = spread(values.astype(getattr(ml_dtypes, name, name)))
                group.all_reduce(data)
                result = data.astype(complex)
            else:
                group.all_reduce(data := torch.tensor(values).to(getattr(torch, name)))
                result = data.to(torch.complex128)
            assert_array_equal(result, [1, 1, 1] if name == "bool" else 2 * values, name)

    run(2, body)


def test_any_plain_data_can_be_moved():
    dtypes = ["datetime64[s]", "U3", ">i4", np.longdouble, [("Oxygen", "i2"), ("b", "f8")]]

    def body(group):
        for dtype in dtypes:
            group.broadcast(data := spread(numbered(group.rank, 6, dtype=int).astype(dtype)), 0)
            assert_array_equal(data, numbered(0, 6, dtype=int).astype(dtype))
            with failing("invalid_argument", "can be moved but not reduced"):
                group.all_reduce(data)
        group.all_gather(b"ab" if group.rank else b"cd", text := bytearray(4))
        assert text == b"cdab"
        own = array.array("d", [1, 2]) if group.rank else (ctypes.c_double * 2)(10, 20)
        group.all_reduce(own)
        assert list(own) == [11, 22]

    run(2, body)


def test_empty_and_zero_dimensional_arrays_and_parameters():
    def body(group):
        group.all_reduce(np.zeros((3, 0))[::2])
        group.all_reduce(torch.zeros(0, 2))
        group.all_reduce(scalar := np.array(group.rank + 1.0))
        group.all_gather(np.int16(group.rank + 5), both := np.zeros(2, np.int16))
        group.all_reduce(weight := torch.nn.Parameter(torch.tensor(group.rank + 2.0)))
        assert (scalar, both.tolist(), weight.item()) == (3, [5, 6], 5)

    run(2, body)


def test_a_strided_call_writes_nothing_else():
    def body(group):
        group.all_reduce(view := spread(numbered(group.rank, 300, 70, 3)))
        assert_array_equal(view, total(2, 300, 70, 3))
        assert np.count_nonzero(view.base == -1) == view.base.size - view.size

    run(2, body)


def test_calls_on_one_strided_array_keep_their_order():
    posted = ranks.event()

    def body(group):
        data = spread(numbered(group.rank, 6))
        if group.rank == 1:
            posted.wait()
        group.all_reduce(data, async_op=True)
        group.all_reduce(data, async_op=True)
        posted.set()
        group.all_reduce(data)
        assert_array_equal(data, 4 * total(2, 6))

    run(2, body)


def test_a_pending_call_keeps_its_arrays_and_outlives_its_work():
    def body(group):
        if group.rank == 1:
            group.barrier()
            group.send(numbered(1, 6), 0, tag=-7)
            group.send(numbered(2, 6), 0, tag=8)
            return
        group.recv(kept := spread(numbered(0, 6)), 1, tag=-7, async_op=True)
        work = group.recv(dropped := numbered(0, 6), tag=8, async_op=True)
        dropped = weakref.ref(dropped)
        with failing("still_pending", "recv"):
            work.wait(timeout=0.01)
        assert (work.done(), work.source, dropped() is None) == (False, None, False)
        group.barrier()
        work.wait()
        assert work.source == 1
        del work
        gc.collect()
        assert dropped() is None
        while not np.array_equal(kept, numbered(1, 6)):
            pass

    run(2, body)


def test_only_what_is_written_must_be_writable():
    def body(group):
        frozen = np.broadcast_to(np.float32(group.rank + 1), 4)
        group.broadcast(data := frozen if group.rank == 0 else np.zeros(4, np.float32), 0)
        assert_array_equal(data, 1)
        group.reduce(data, 1)
        assert_array_equal(data, group.rank + 1)

    run(2, body)


def test_a_wrong_argument_is_named_and_harms_nothing():
    def body(group):
        fine, frozen = numbered(0, 4), numbered(0, 4)
        frozen.flags.writeable = False
        both = np.zeros(8, np.float32)
        refusals = {
            "all_reduce: the array is read-only": lambda: group.all_reduce(frozen),
            "recv: the array is read-only": lambda: group.recv(b"1234", 0, async_op=True),
            "the output's part 1 is read-only": lambda: group.all_gather(fine, [fine, frozen]),
            "elements that share memory": lambda: group.all_reduce(torch.zeros(1).expand(3)),
            "is a list, but must be an array": lambda: group.all_reduce([1.0]),
            "the output is None": lambda: group.gather(fine, None, group.rank),
            "the input has no parts": lambda: group.all_to_all([], both),
            "Python objects": lambda: group.broadcast(np.array([None]), 0),
            "or pointers": lambda: group.broadcast(np.array(["a"], np.dtypes.StringDType()), 0),
            "does not share its memory": lambda: group.all_reduce(torch.eye(2).to_sparse()),
            "negated lazily": lambda: group.all_reduce(torch.tensor([1j]).conj().imag),
            "'mean', but must be one of sum, product": lambda: group.all_reduce(fine, "mean"),
            "only the op premul_sum": lambda: group.all_reduce(fine, factor=2),
            "BAND has no meaning for float32": lambda: group.all_reduce(fine, "band"),
            "root is 2": lambda: group.broadcast(fine, 2),
            "is float64": lambda: group.all_gather(fine, both.astype(float)),
            "do not divide": lambda: group.all_gather(fine, both[:7]),
            "number of seconds": lambda: group.barrier().wait(float("nan")),
        }
        for message, call in refusals.items():
            with failing("invalid_argument", message):
                call()
        assert_array_equal(frozen, fine)
        check_usable(group)

    run(2, body)


def test_split():
    def body(group):
        with group.split(group.rank % 2, key=-group.rank) as half:
            half.all_gather(np.array(group.rank), members := np.zeros(half.size, int))
            assert members[half.rank] == group.rank
        with group.split(0) as again:
            assert again.rank == group.rank
            check_usable(again)
        return members.tolist()

    assert run(5, body) == [[4, 2, 0], [3, 1]] * 2 + [[4, 2, 0]]


def test_scans_outputs_and_unequal_parts():
    def body(group):
        rank = group.rank
        group.scan(sums := numbered(rank, 4, 3).T)
        group.scan(lower := numbered(rank, 4, 3), "max", exclusive=True, async_op=True).wait()
        assert np.array_equal(sums.T, total(rank + 1, 4, 3))
        assert np.array_equal(lower, numbered(rank - 1, 4, 3) if rank else np.full((4, 3), -np.inf))
        (given := numbered(rank, 4, 3)).flags.writeable = False
        group.all_reduce(given, output=lower)
        assert np.array_equal(lower, total(3, 4, 3))
        parts = [np.zeros(size * 20_000, np.float32) for size in range(3)]
        group.gather(numbered(rank, rank * 20_000), parts, 1)
        group.scatter(parts, back := np.zeros(rank * 20_000, np.float32), 1)
        assert np.array_equal(back, numbered(rank, rank * 20_000))
        rest = group.split(None if rank == 1 else -1)
        return rest and (rest.rank, rest.size)

    assert run(3, body) == [(0, 2), None, (1, 2)]
