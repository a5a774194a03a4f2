"""A small array library on libcuda.so.1, and a program that makes calls on its arrays."""

import ctypes
from ctypes import byref, c_size_t, c_uint64, c_void_p

import numpy as np
from numpy.testing import assert_array_equal

import sennit

cuda = ctypes.CDLL("libcuda.so.1")
capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class TensorHead(ctypes.Structure):
    _fields_ = (("data", c_uint64), ("memory", ctypes.c_int32), ("device", ctypes.c_int32))


def call(function, *arguments):
    assert getattr(cuda, function)(*arguments) == 0, function


class GpuArray:
    """`view` picks its elements from memory that holds `values`. Filling that is left pending."""

    device = 0

    def __init__(self, values, view=lambda whole: whole):
        self._mirror, self._view, self._memory = np.array(values, order="C"), view, c_uint64()
        call("cuMemAlloc_v2", byref(self._memory), c_size_t(self._mirror.nbytes))
        self._upload()

    def _upload(self):
        size = c_size_t(self._mirror.nbytes)
        call("cuMemcpyHtoDAsync_v2", self._memory, self._mirror.ctypes, size, None)

    def whole(self):
        size = c_size_t(self._mirror.nbytes)
        call("cuMemcpyDtoHAsync_v2", self._mirror.ctypes, self._memory, size, None)
        return self._mirror

    def copy(self, order):
        return GpuArray(self._view(self.whole()))

    def __setitem__(self, index, other):
        self._view(self.whole())[index] = other._view(other.whole())
        self._upload()

    def __dlpack_device__(self):
        return 2, self.device

    def __dlpack__(self, *, stream):
        assert stream == 1
        capsule = self._view(self._mirror).__dlpack__()
        head = TensorHead.from_address(capsule_pointer(capsule, b"dltensor"))
        head.data += self._memory.value - self._mirror.ctypes.data
        head.memory, head.device = self.__dlpack_device__()
        return capsule


def main():
    with sennit.Group.from_environment() as group:
        rank, context = group.rank, c_void_p()
        GpuArray.device = rank
        call("cuInit", 0)
        call("cuDevicePrimaryCtxRetain", byref(context), rank)
        call("cuCtxPushCurrent_v2", context)
        values = np.arange(3000.0).reshape(-1, 3)

        group.all_reduce(dense := GpuArray(values + rank))
        assert_array_equal(dense.whole(), 2 * values + 1)

        columns = GpuArray(values + rank, lambda whole: whole[:, 1:])
        group.all_reduce(columns, async_op=True).wait()
        assert_array_equal(columns.whole()[:, 1:], 2 * values[:, 1:] + 1)
        group.all_reduce(columns, async_op=True)
        group.all_reduce(columns)
        assert_array_equal(columns.whole()[:, 1:], 8 * values[:, 1:] + 4)
        assert_array_equal(columns.whole()[:, 0], values[:, 0] + rank)

        parts = [GpuArray(0 * values.T, np.transpose) for _ in range(2)]
        group.all_gather(GpuArray(values + rank), parts)
        assert_array_equal([part.whole().T for part in parts], [values, values + 1])

        sending = group.send(GpuArray(values + rank), 1 - rank, async_op=True)
        group.recv(dense, 1 - rank)
        sending.wait()
        assert_array_equal(dense.whole(), values + 1 - rank)
        group.send_recv(dense, 1 - rank, dense, 1 - rank)
        assert_array_equal(dense.whole(), values + rank)
        print("right")


if __name__ == "__main__":
    main()
