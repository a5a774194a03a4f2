"""Calls a program's own reduction operator, on arrays like those that it passed."""

import array
import sys
import traceback
from collections.abc import Callable
from typing import Any

from sennit.errors import Error

_LONGEST_REASON = 400
# These reduce one array. Given two, `sum` would return a wrong result, and no error.
_NAMES = {"sum": "sum", "prod": "product", "min": "min", "max": "max", "mean": "avg"}


class Combiner:
    def __init__(self, function: Callable[[Any, Any], Any], model: Any) -> None:
        name = getattr(function, "__name__", "")
        if name in _NAMES and getattr(function, "__module__", "") in ("builtins", "numpy"):
            raise Error(
                f"sennit: the op is the function {name}, which does not combine two arrays."
                f' Write "{_NAMES[name]}", in quotes.',
                "invalid_argument",
            )
        self._function, self._model = function, model

    def __call__(self, low: bytearray, high: bytearray) -> object:
        """Returns the reduction, or the text of an error, which goes to every rank."""
        try:
            operand = self._like_model(low)
            expected = _form(operand)
            result = self._function(operand, self._like_model(high))
            if (found := _form(result)) == expected:
                return result
            return f"its operator returned {_escaped(found)}, but was given {_escaped(expected)}"
        except BaseException as error:
            site = traceback.extract_tb(error.__traceback__)[-1]
            reason = traceback.format_exception_only(error)[0].strip()
            return _escaped(f"its operator raised {reason}, at {site.filename}:{site.lineno}")

    def _like_model(self, raw: bytearray) -> Any:
        model = self._model
        if hasattr(model, "__array_interface__") and hasattr(model, "dtype"):
            return sys.modules["numpy"].frombuffer(raw, model.dtype).reshape(model.shape)
        if hasattr(model, "requires_grad"):
            return sys.modules["torch"].frombuffer(raw, dtype=model.dtype).reshape(model.shape)
        if isinstance(model, array.array):
            return array.array(model.typecode, raw)
        view: Any = memoryview(model)
        return memoryview(raw).cast(view.format, view.shape)


def _form(value: Any) -> str:
    """The dtype and the shape of an array, or else the type of what is none."""
    if hasattr(value, "dtype") and hasattr(value, "shape"):
        return f"{value.dtype} shaped {tuple(value.shape)}"
    try:
        view = memoryview(value)
    except TypeError:
        return "None" if value is None else f"a {type(value).__name__}"
    return f"a buffer of format {view.format!r} shaped {view.shape}"


def _escaped(text: str) -> str:
    kept = text[:_LONGEST_REASON]
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in kept)
