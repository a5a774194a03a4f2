"""Orders the callbacks of torch's futures where the program attaches them.

torch runs a callback at once if its future is done, and otherwise whenever that gets done. So the
collectives that callbacks issue would have different orders on different ranks. The adapter cannot
see a callback being attached, so this module wraps torch's Future.

A future's anchor says which of Sennit's calls it waits for. A callback on such a future reserves a
place in their sequence. It is then attached to a private future, its gate, which a helper thread
completes when the callback's turn has come.
"""

import functools
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch._C._distributed_c10d import Work

from sennit.torch import ADAPTER_MODULE

# torch's stubs leave out most of what is used here.
_Future: Any = torch._C.Future
_Callback = Callable[[Any], object]

_add_done_callback, _wait = _Future.add_done_callback, _Future.wait
_anchors: weakref.WeakKeyDictionary[object, Any] = weakref.WeakKeyDictionary()


@functools.cache
def _adapter() -> Any:
    """Returns the adapter, also to destructors that run once `sys.modules` has been cleared."""
    return sys.modules[ADAPTER_MODULE]


@functools.cache
def install() -> None:
    _adapter()
    for owner, name, replacement in (
        (Work, "get_future", _get_future),
        (Work, "get_future_result", _get_future),
        (torch._C, "_collect_all", _collect_all),
        (_Future, "then", _attach),
        (_Future, "add_done_callback", _attach),
        (_Future, "wait", _make_way_and_wait),
    ):
        _wrap(owner, name, replacement)


def _wrap(owner: object, name: str, replacement: Callable[..., object]) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapped(*args: object, **kwargs: object) -> object:
        return replacement(original, *args, **kwargs)

    setattr(owner, name, wrapped)


def _get_future(original: Callable[[Work], object], work: Work) -> object:
    future = original(work)
    if (anchor := _adapter().anchor_of(work)) is not None:
        _anchors[future] = anchor
    return future


def _collect_all(original: Callable[[list[object]], object], futures: list[object]) -> object:
    collected = original(futures)
    anchors = [_anchors.get(future) for future in futures]
    if any(anchors):
        _anchors[collected] = _adapter().anchor_of_all(anchors)
    return collected


def _make_way_and_wait(original: Callable[[object], object], future: object) -> object:
    if (anchor := _anchors.get(future)) is not None:
        anchor.before_wait()
    return original(future)


def _attach(original: Callable[[Any, _Callback], Any], future: Any, callback: _Callback) -> object:
    if not callable(callback):
        return original(future, callback)  # which refuses it
    if (anchor := _anchors.get(future)) is not None:
        anchor.before_attach()
    # A callback that attaches another to its own result can neither wait for that nor order it.
    if anchor is None or (not future.done() and anchor.waits_for_caller()):
        anchor = _adapter().Anchor()
    turn = _adapter().Turn(anchor, _name_of(callback))
    if not turn.has_home:
        result = original(future, functools.partial(turn.run, callback))
    elif _is_done_within(future, turn.patience):
        result = original(future, functools.partial(turn.run, callback))
        anchor = turn.anchor_after_run()
    else:
        gate = _Future(anchor.devices)
        result = original(gate, functools.partial(_call_back, turn, callback, future))
        # In this order, an interruption never leaves a place that cannot become ready.
        _add_done_callback(future, turn.set_ready)
        anchor = turn.reserve(functools.partial(gate.set_result, None))
    if result is not None and future in _anchors:
        _anchors[result] = anchor
    return result


def _name_of(callback: object) -> str:
    """Names a callback's code, without a path or an address, which could differ between ranks."""
    while isinstance(callback, functools.partial):
        callback = callback.func
    code = getattr(callback, "__code__", None)
    name = getattr(callback, "__qualname__", type(callback).__qualname__)
    return f"{name!a}:{getattr(code, 'co_firstlineno', 0)}"


def _is_done_within(future: Any, seconds: float | None) -> bool:
    if seconds is None:
        with suppress(Exception):  # the callback finds any error in the future
            future.wait()
    elif seconds > 0 and not future.done():
        done = threading.Event()
        _add_done_callback(future, lambda _: done.set())
        done.wait(seconds)
    return bool(future.done())


def _call_back(turn: Any, callback: _Callback, future: object, _gate: object) -> object:
    # The future is done. This orders the gate's streams after the work that produced its value.
    with suppress(Exception):
        _wait(future)
    return turn.run(callback, future)
