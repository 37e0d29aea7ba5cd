"""States the order that Python's queues, events and futures give to threads.

The GIL orders nothing, and newer Pythons build their locks from atomics that no probe sees.
"""

import functools
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future, thread
from typing import Any

from racecheck_adapter import probe

_Method = Callable[..., Any]


def _releasing(method: _Method) -> _Method:
    @functools.wraps(method)
    def release_and_call(self: object, /, *arguments: Any, **keywords: Any) -> Any:
        probe.release(id(self))
        return method(self, *arguments, **keywords)

    return release_and_call


def _acquiring(method: _Method, *, fails_with_false: bool = False) -> _Method:
    @functools.wraps(method)
    def call_and_acquire(self: object, /, *arguments: Any, **keywords: Any) -> Any:
        result = method(self, *arguments, **keywords)
        if not (fails_with_false and result is False):
            probe.acquire(id(self))
        return result

    return call_and_acquire


def _acquiring_if_true(method: _Method) -> _Method:
    return _acquiring(method, fails_with_false=True)


def _acquiring_first(method: _Method) -> _Method:
    @functools.wraps(method)
    def acquire_and_call(self: object, /, *arguments: Any, **keywords: Any) -> Any:
        probe.acquire(id(self))
        return method(self, *arguments, **keywords)

    return acquire_and_call


_WRAPPERS: list[tuple[type, str, Callable[[_Method], _Method]]] = [
    (queue.Queue, "put", _releasing),
    (queue.Queue, "get", _acquiring),
    (queue.Queue, "task_done", _releasing),
    (queue.Queue, "join", _acquiring),
    (threading.Event, "set", _releasing),
    (threading.Event, "wait", _acquiring_if_true),
    (threading.Event, "is_set", _acquiring_if_true),
    (threading.Condition, "notify", _releasing),
    (threading.Condition, "wait", _acquiring_if_true),
    (threading.Condition, "wait_for", _acquiring_if_true),
    (threading.Semaphore, "release", _releasing),
    (threading.BoundedSemaphore, "release", _releasing),
    (threading.Semaphore, "acquire", _acquiring_if_true),
    (threading.Semaphore, "__enter__", _acquiring),
    (threading.Barrier, "wait", _releasing),
    (threading.Barrier, "wait", _acquiring),
    (Future, "set_result", _releasing),
    (Future, "set_exception", _releasing),
    (Future, "result", _acquiring),
    (Future, "exception", _acquiring),
    (Future, "done", _acquiring_if_true),
    # What a pool's `submit` hands to its worker.
    (thread._WorkItem, "__init__", _releasing),
    (thread._WorkItem, "run", _acquiring_first),
]


def follow() -> None:
    for owner, name, wrap in _WRAPPERS:
        setattr(owner, name, wrap(getattr(owner, name)))
