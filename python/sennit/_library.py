"""Calls the core through ctypes, for code that runs with either native module or with neither."""

import ctypes
import functools
from pathlib import Path


@functools.cache
def core() -> ctypes.CDLL:
    return ctypes.CDLL(str(Path(__file__).with_name("libsennit.so")))


def note_exception(error: BaseException) -> None:
    """Notes in any record that the program ends with `error`, and where that was raised."""
    site, trace = "an unknown line", error.__traceback__
    while trace is not None:
        site, trace = f"{trace.tb_frame.f_code.co_filename}:{trace.tb_lineno}", trace.tb_next
    texts = (text.encode(errors="backslashreplace") for text in (type(error).__name__, site))
    core().sennit_detail_note_exception(*texts)
