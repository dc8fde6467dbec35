"""mpmath's working precision: the loop that raises it, and a separate one for each thread.

mpmath keeps one precision for the process, and sympy raises and restores it in the course of
almost anything, even comparing two numbers. A lock could not cover the user's own sympy calls.
So importing this gives each thread its own, as `decimal` does.
"""

import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, TypeVar

import mpmath
from mpmath.libmp import gammazeta

MOST_EXTRA_BITS = 40_000  # past this, one value takes minutes
T = TypeVar("T")


def at_rising_precision(
    attempt: Callable[[int], T | None], bits: int, extras: Iterable[int]
) -> T | None:
    """The first result of `attempt(extra)`, run with `bits + extra` bits; None if there is none."""
    for extra in extras:
        if extra > MOST_EXTRA_BITS:
            break
        with mpmath.workprec(bits + extra):
            if (result := attempt(extra)) is not None:
                return result
    return None


_mp = mpmath.mp
_Context = type(_mp)
_LIBRARIES = ("mpmath.", "sympy.", "symcrb.")  # whose changes of precision are temporary


class _Settings(threading.local):
    """mpmath's private attributes. A thread starts from what the program itself last assigned."""

    assigned = _mp.prec, _mp.dps
    rounding = _mp._prec_rounding[1]

    def __init__(self) -> None:
        self._prec, self._dps = self.assigned
        self._prec_rounding = [self._prec, self.rounding]
        self.real, self.complex = (
            [kind, object.__new__, self._prec_rounding] for kind in (_mp.mpf, _mp.mpc)
        )


_settings = _Settings()


def _per_thread(name: str) -> property:
    # With the owner as getattr's default, a read runs no Python code. Every operation does one.
    return property(
        partial(getattr, _settings, name), lambda _, value: setattr(_settings, name, value)
    )


def _passed_on(public: property) -> property:
    def assign(context: Any, value: int) -> None:
        public.__set__(context, value)
        if not sys._getframe(1).f_globals.get("__name__", "").startswith(_LIBRARIES):
            _Settings.assigned = context.prec, context.dps

    return public.setter(assign)


class _ThreadContext(_Context):  # type: ignore[misc, valid-type]
    _prec, _dps, _prec_rounding = map(_per_thread, ("_prec", "_dps", "_prec_rounding"))
    prec, dps = _passed_on(_Context.prec), _passed_on(_Context.dps)

    def __new__(cls) -> Any:
        return _Context()  # `mp.clone()` must not share these settings


class _GrowingCache(dict[int, Any]):
    """One thread may add to it while another loops over it."""

    def __iter__(self) -> Iterator[int]:
        return iter(list(self.keys()))


gammazeta.gamma_taylor_cache = _GrowingCache()
_mp.__class__ = _ThreadContext
_mp.mpf._ctxdata = _mp.constant._ctxdata = _per_thread("real")
_mp.mpc._ctxdata = _per_thread("complex")
