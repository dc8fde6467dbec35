"""A time limit for sympy calls, some of which never return."""

import ctypes
import os
import threading
import time
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import mpmath

import symcrb.precision  # noqa: F401

T = TypeVar("T")

HURRIED = ContextVar("hurried", default=False)  # set while sampling would do instead
_POLL, _REPEAT = 0.05, 0.25  # seconds


@dataclass(eq=False)
class _Limit:
    """Two flags stand in for a lock, which an interruption could leave held."""

    thread: int
    clock: Callable[[], float]  # CPU time, so that other work does not change what is derived
    due: float
    error: type[BaseException]
    running: bool = True
    firing: bool = False


# By process id, since a forked process inherits neither the watcher nor the threads' clocks.
_watched: dict[int, set[_Limit]] = {}


def _own_clock() -> Callable[[], float]:
    """This thread's CPU time, for the watcher to read. macOS and Windows offer no such clock."""
    if not hasattr(time, "pthread_getcpuclockid"):
        return time.process_time
    return partial(time.clock_gettime, time.pthread_getcpuclockid(threading.get_ident()))


def _watch(limits: set[_Limit]) -> None:
    while True:
        time.sleep(_POLL)
        for limit in limits.copy():
            limit.firing = True
            if not limit.running:
                limits.discard(limit)
            elif (now := limit.clock()) > limit.due:
                error = ctypes.py_object(limit.error)
                ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(limit.thread), error)
                limit.due = now + _REPEAT  # it may be swallowed
            limit.firing = False


def within(seconds: float, work: Callable[[], T]) -> T | None:
    """Return `work()`, or None once this thread has spent that much CPU time on it.

    Calls may nest. Unlike an alarm signal this works in any thread and on Windows.
    """

    class Expired(BaseException):
        """Not an Exception, so that sympy's own handlers let it through."""

    fresh: set[_Limit] = set()
    if (limits := _watched.setdefault(os.getpid(), fresh)) is fresh:
        threading.Thread(target=_watch, args=(limits,), daemon=True).start()
    precision, clock = mpmath.mp.prec, _own_clock()
    limit = _Limit(threading.get_ident(), clock, clock() + seconds, Expired)
    try:
        try:
            limits.add(limit)
            return work()
        finally:
            limit.running = False
            while limit.firing:
                time.sleep(0)
            limits.discard(limit)  # a call, so that an interruption still pending lands here
    except Expired:
        return None
    finally:
        mpmath.mp.prec = precision
