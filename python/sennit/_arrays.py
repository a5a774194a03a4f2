"""Calls an array's own library for the native module, where a plain buffer is not enough."""

from collections.abc import Iterator
from typing import Any

# DLPack's device types for CUDA and CUDA managed memory.
_CUDA_MEMORY = (2, 13)
_LEGACY_DEFAULT_STREAM = 1


def export(array: Any) -> object:
    """Returns a DLPack capsule, or else a buffer and the name of its true dtype.

    Raises:
        BufferError: With a message that completes "the input ...".
    """
    if hasattr(array, "__array_interface__") and hasattr(array, "view"):
        # NumPy has no buffer format for dates, or for the bfloat16 and float8 of ml_dtypes.
        if array.dtype.hasobject:
            raise BufferError("holds Python objects or pointers, not plain data")
        return array.view(f"V{array.dtype.itemsize}"), array.dtype.name
    if not hasattr(array, "__dlpack__"):
        what = "None" if array is None else f"a {type(array).__name__}"
        raise BufferError(f"is {what}, but must be an array with DLPack or the buffer protocol")
    try:
        return _capsule(_detached(array))
    except (BufferError, RuntimeError, ValueError) as error:
        raise BufferError(f"does not share its memory: {error}") from None


def fields_with_gaps(array: Any) -> list[tuple[int, int]] | None:
    """Returns the (offset, length) runs of a NumPy record's fields, or None if it has no gaps."""
    dtype = getattr(array, "dtype", None)
    if dtype is None or not hasattr(dtype, "fields"):
        return None
    runs: list[tuple[int, int]] = []
    for start, end in sorted(_leaves(dtype, 0)):
        if runs and start <= runs[-1][1]:
            runs[-1] = (runs[-1][0], max(runs[-1][1], end))
        else:
            runs.append((start, end))
    return None if runs == [(0, dtype.itemsize)] else [(start, end - start) for start, end in runs]


def _leaves(dtype: Any, start: int) -> Iterator[tuple[int, int]]:
    if dtype.base.fields is None:
        yield start, start + dtype.itemsize
    elif dtype.subdtype is None:
        for field, offset, *_ in dtype.fields.values():
            yield from _leaves(field, start + offset)
    else:
        for offset in range(0, dtype.itemsize, dtype.base.itemsize or 1):
            yield from _leaves(dtype.base, start + offset)


def dense_copy(array: Any) -> object:
    """Returns a row-major copy of a GPU array, or the array if its library has no known way."""
    if hasattr(array, "contiguous"):
        dense = (alias := _detached(array)).contiguous()
        return alias.clone() if dense is alias else dense
    return array.copy(order="C") if hasattr(array, "copy") else array


def copy(to: Any, source: Any) -> None:
    _detached(to)[...] = _detached(source)


def _detached(array: Any) -> Any:
    """Returns an alias that autograd ignores, and that keeps memory after `array.data = ...`."""
    return array.detach() if hasattr(array, "requires_grad") else array


def _capsule(array: Any) -> object:
    # torch exports a lazily negated view as if it were not negated.
    if hasattr(array, "is_neg") and array.is_neg():
        raise BufferError("it is negated lazily. Pass the result of resolve_neg().")
    # The array's library makes `stream`, on which the call starts, wait for the array's pending
    # work.
    on_gpu = array.__dlpack_device__()[0] in _CUDA_MEMORY
    stream = {"stream": _LEGACY_DEFAULT_STREAM} if on_gpu else {}
    try:
        return array.__dlpack__(max_version=(1, 0), **stream)
    except TypeError:
        return array.__dlpack__(**stream)
