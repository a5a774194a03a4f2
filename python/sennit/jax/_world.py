"""Joins the job's processes through the key-value store of JAX's coordinator, by the C API."""

import ctypes
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_int64, c_size_t, c_void_p
from typing import Any

from sennit import _library
from sennit.errors import Error

_Set = CFUNCTYPE(c_int, c_void_p, c_char_p, c_void_p, c_size_t)
_Get = CFUNCTYPE(c_int, c_void_p, c_char_p, c_int64, POINTER(c_char_p), POINTER(c_size_t))


class _Store(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("context", c_void_p), ("set", _Set), ("get", _Get))


class _GroupOptions(ctypes.Structure):
    """The first two fields of sennit_group_options."""

    _fields_ = (("size", c_size_t), ("name", c_char_p))


class _Coordinator:
    def __init__(self, client: Any) -> None:
        self.client = client
        self.value = b""  # the last that was read, which Sennit copies
        self.raised: BaseException | None = None  # no exception can cross the C API

    def set(self, _: object, key: bytes, value: int, length: int) -> int:
        try:
            data = ctypes.string_at(value, length)
            self.client.key_value_set_bytes(key.decode(), data, allow_overwrite=True)
        except BaseException as error:
            self.raised = error
        return self.raised is not None

    def get(self, _: object, key: bytes, patience_ms: int, value: Any, length: Any) -> int:
        try:
            self.value = self.client.blocking_key_value_get_bytes(key.decode(), max(patience_ms, 1))
            value[0], length[0] = self.value, len(self.value)
        except BaseException as error:
            if not str(error).startswith("DEADLINE_EXCEEDED"):
                self.raised = error
        return self.raised is not None


def join(client: Any, rank: int, size: int) -> c_void_p:
    """Returns the sennit_group of all processes."""
    core, coordinator, group = _library.core(), _Coordinator(client), c_void_p()
    store = _Store(ctypes.sizeof(_Store), None, _Set(coordinator.set), _Get(coordinator.get))
    options = _GroupOptions(ctypes.sizeof(_GroupOptions), b"jax")
    status = core.sennit_group_from_store(
        ctypes.byref(store), rank, size, ctypes.byref(options), ctypes.byref(group)
    )
    if status == 0:
        return group
    core.sennit_last_error.restype = core.sennit_status_name.restype = c_char_p
    message = core.sennit_last_error().decode(errors="backslashreplace")
    raise coordinator.raised or Error(message, core.sennit_status_name(status).decode())
