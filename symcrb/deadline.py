"""A time limit for sympy calls, some of which never return."""

import ctypes
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import mpmath

T = TypeVar("T")

_POLL, _REPEAT = 0.05, 0.25  # seconds


@dataclass(eq=False)
class _Limit:
    """Two flags stand in for a lock, which an interruption could leave held."""

    thread: int
    due: float
    cpu_due: float  # so that a busy machine does not change what is derived
    error: type[BaseException]
    running: bool = True
    firing: bool = False


_limits: set[_Limit] = set()
_watchers: list[threading.Thread] = []


def _watch() -> None:
    while True:
        time.sleep(_POLL)
        for limit in _limits.copy():
            if time.monotonic() > limit.due and time.process_time() > limit.cpu_due:
                limit.firing = True
                if limit.running:
                    error = ctypes.py_object(limit.error)
                    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(limit.thread), error)
                else:
                    _limits.discard(limit)
                limit.due, limit.firing = time.monotonic() + _REPEAT, False  # it may be swallowed


def within(seconds: float, work: Callable[[], T]) -> T | None:
    """Return `work()`, or None once it has had that much of both wall and CPU time.

    Calls may nest. Unlike an alarm signal this works in any thread and on Windows.
    """

    class Expired(BaseException):
        """Not an Exception, so that sympy's own handlers let it through."""

    if not (_watchers and _watchers[-1].is_alive()):  # none yet, or this is a forked process
        watcher = threading.Thread(target=_watch, daemon=True)
        watcher.start()
        _watchers.append(watcher)
    precision = mpmath.mp.prec
    dues = time.monotonic() + seconds, time.process_time() + seconds
    limit = _Limit(threading.get_ident(), *dues, Expired)
    try:
        try:
            _limits.add(limit)
            return work()
        finally:
            limit.running = False
            while limit.firing:
                time.sleep(0)
            _limits.discard(limit)  # a call, so that an interruption still pending lands here
    except Expired:
        mpmath.mp.prec = precision
        return None
