"""A time limit for sympy calls, some of which never return."""

import ctypes
import threading
from collections.abc import Callable
from typing import TypeVar

import mpmath

T = TypeVar("T")


class _Expired(BaseException):
    """Not an Exception, so that sympy's own handlers let it through."""


def _raise_in(thread: int, error: type[BaseException] | None) -> None:
    pending = None if error is None else ctypes.py_object(error)
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), pending)


def within(seconds: float, work: Callable[[], T]) -> T | None:
    """Return `work()`, or None if it runs out of time. Calls may nest.

    Unlike an alarm signal this works in any thread and on Windows.
    """

    class Expired(_Expired):
        pass

    caller, precision = threading.get_ident(), mpmath.mp.prec
    finished, lock = threading.Event(), threading.Lock()

    def watch() -> None:
        delay = seconds
        while not finished.wait(delay):
            with lock:
                if not finished.is_set():
                    _raise_in(caller, Expired)
            delay = 0.25  # again, in case a bare `except` swallowed it

    try:
        try:
            threading.Thread(target=watch, daemon=True).start()
            return work()
        finally:
            with lock:
                finished.set()
    except Expired:
        finished.set()
        mpmath.mp.prec = precision
        return None
