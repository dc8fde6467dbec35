"""Time limits, for work that cannot be counted: some sympy calls never return."""

import ctypes
import os
import threading
import time
from collections.abc import Callable, Hashable
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from enum import Enum
from functools import lru_cache, partial
from typing import Any, TypeVar

import mpmath

import symcrb.precision  # noqa: F401
from symcrb.errors import NoFormulaError

T = TypeVar("T")

HURRIED = ContextVar("hurried", default=False)  # set while sampling would do instead
REMEMBERED_SECONDS = 600  # so that a loop of calls does not wait for the same expiry each time
_POLL, _REPEAT = 0.05, 0.25  # seconds


class TimeLimit(Enum):
    """Seconds of the calling thread's CPU time, and the work that they are for."""

    DECLARATION = 3, "reading a declaration"
    DECLARATION_FAULTS = 2, "seeking faults in a declaration"
    MINORS = 2, "factoring the minors of a covariance"
    INVERSE = 1.5, "inverting a symbolic matrix"
    LIMIT = 5, "taking the limit of a 0/0"
    CLOSED_FORM = 3, "seeking a closed form"
    DERIVATION = 30, "deriving a moment"
    HURRIED_DERIVATION = 5, "deriving a moment, where sampling would do,"
    LIKELIHOOD = 10, "solving the likelihood equations"
    PEAK_SEARCH = 10, "seeking a likelihood's maximum at 1,024 nodes"
    LINEAR_REGIONS = 20, "writing the regions of a linear problem"
    DOUBLE_INTEGRAL = 8, "the first point of a double integral"
    TURNS = 15, "finding where the selection changes, over the range of a prior,"
    QUADRATURE_POINT = 60, "one point of quadrature in mpmath"

    KERNEL_POINT = 60, "one point of a kernel in mpmath"
    FUNCTION_VALUE = 5, "one value of a function in mpmath"
    CODE_CHECK_POINT = 5, "checking generated code at one point"
    RANK = 10, "testing a matrix for singularity"

    SIMPLIFYING = 1, "simplifying a formula for display"
    DOCUMENT_STEP = 16, "deriving one formula of a document"
    DOCUMENT = 90, "writing the formulas out"

    FACTORING = 3, "factoring a formula"
    FACTORISATION = 30, "factorising an exponential family"
    STATISTIC_LAW = 10, "finding the law of a sufficient statistic"
    RAO_BLACKWELL = 40, "conditioning on a sufficient statistic"
    POSTERIOR = 8, "seeking the posterior in closed form"
    POSTERIOR_CENTRE = 4, "solving for a posterior median or mode"
    BAYES_RISK = 120, "one point of a Bayes risk"
    NOISE_LAW = 60, "quadrature over the law of the noise"
    INTERVAL_END = 5, "expanding an end of an interval"
    KINK = 5, "solving for a kink"
    ASYMPTOTE = 5, "one stage of the approach to a limit"
    WORST_CASE = 300, "the search along one symbol"

    CLAIM = 20, "building the claim"
    PROOF = 3, "seeking a proof"
    SEARCH = 10, "seeking a counterexample"
    SEARCH_WITH_INTEGRALS = 45, "seeking a counterexample among integrals"
    SEARCH_POINT = 1, "one point of a claim"
    SEARCH_POINT_WITH_INTEGRALS = 20, "one point of a claim with integrals"
    SCREENING = 12, "screening a claim in float64"
    DIVERGENCE = 1, "testing an integral for divergence"
    SHRINKING = 4, "simplifying a counterexample"
    DIAGNOSIS = 8, "diagnosing a false claim"
    DIAGNOSIS_WITH_INTEGRALS = 3, "diagnosing a false claim with integrals"
    AUDIT = 90, "the audit"
    AUDIT_JOB = 10, "one comparison of the audit"
    AUDIT_QUICK_JOB = 2, "one quick comparison of the audit"
    AUDIT_SHRINKING = 10, "simplifying the values at which an audit fails"

    def __init__(self, seconds: float, work: str) -> None:
        self.seconds, self.work = seconds, work  # type: ignore[misc]  # mypy takes it for a member

    def overrun(self, seconds: float | None = None) -> str:
        return f"{self.work} took more than {seconds or self.seconds:g} seconds"

    def attempt(self, work: Callable[[], T], seconds: float | None = None) -> T | None:
        """`work()`, or None if time runs out. `seconds` is for a limit that varies with the job."""
        try:
            return self.require(work, _Overrun, seconds=seconds)
        except _Overrun:
            return None

    def require(
        self,
        work: Callable[[], T],
        refusal: type[Exception] = NoFormulaError,
        remedy: str = "",
        seconds: float | None = None,
    ) -> T:
        """`work()`, or the refusal if time runs out."""
        seconds = seconds or self.seconds
        if finished := within(seconds, lambda: [work()]):
            return finished[0]
        sentence = self.overrun(seconds)
        _note({sentence: self})
        raise refusal(f"{sentence}. {remedy}" if remedy else sentence)


class _Overrun(Exception):
    pass


Expiries = dict[str, TimeLimit]  # by the sentence that reports each
_LOGS = ContextVar[tuple[Expiries, ...]]("logs", default=())


def noting(expired: Expiries, work: Callable[[], T]) -> T:
    """`work()`. Each limit that it runs into is added to `expired`."""
    context = copy_context()  # so that an interruption leaves nothing to reset
    context.run(_LOGS.set, (*_LOGS.get(), expired))
    return context.run(work)


def _note(expired: Expiries) -> None:
    for log in _LOGS.get():
        log.update(expired)


def kept(derive: Callable[..., T], size: int | None = None) -> Callable[..., T]:
    """`lru_cache` for work that may run into a time limit. It keeps a NoFormulaError too.

    An outcome that ran into one reports that at each use. It is derived again for a caller with
    more time, and for any caller after a while.
    """
    slots: Callable[..., list[_Kept]] = lru_cache(size)(lambda *args: [])

    def recalled(*args: Hashable) -> T:
        slot = slots(*args)
        if not slot or slot[0].is_stale:
            expired: Expiries = {}
            try:
                slot[:] = [_Kept(noting(expired, partial(derive, *args)), expired)]
            except NoFormulaError as refusal:
                slot[:] = [_Kept(refusal, expired)]
        _note(slot[0].expired)
        if isinstance(value := slot[0].value, NoFormulaError):
            raise value.with_traceback(None)
        return value

    return recalled


@dataclass(frozen=True)
class _Kept:
    value: Any
    expired: Expiries
    since: float = field(default_factory=time.monotonic)

    @property
    def is_stale(self) -> bool:
        if TimeLimit.HURRIED_DERIVATION in self.expired.values() and not HURRIED.get():
            return True
        return bool(self.expired) and time.monotonic() > self.since + REMEMBERED_SECONDS


@dataclass(eq=False)
class _Timer:
    """Two flags stand in for a lock, which an interruption could leave held."""

    thread: int
    clock: Callable[[], float]  # CPU time, so that other work does not change what is derived
    due: float
    error: type[BaseException]
    running: bool = True
    firing: bool = False


# By process id, since a forked process inherits neither the watcher nor the threads' clocks.
_watched: dict[int, set[_Timer]] = {}


def _own_clock() -> Callable[[], float]:
    """This thread's CPU time, for the watcher to read. macOS and Windows offer no such clock."""
    if not hasattr(time, "pthread_getcpuclockid"):
        return time.process_time
    return partial(time.clock_gettime, time.pthread_getcpuclockid(threading.get_ident()))


def _watch(limits: set[_Timer]) -> None:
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

    fresh: set[_Timer] = set()
    if (limits := _watched.setdefault(os.getpid(), fresh)) is fresh:
        threading.Thread(target=_watch, args=(limits,), daemon=True).start()
    precision, clock = mpmath.mp.prec, _own_clock()
    limit = _Timer(threading.get_ident(), clock, clock() + seconds, Expired)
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
