"""Sums in mpmath, with error bounds. A term is `at(anchor, offset)`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import mpmath
from mpmath.libmp import NoConvergence

from symcrb.compiler.kernels import ball
from symcrb.special.elimination import Ball

Term = Callable[[Any, Any], Ball]
_SLACK_BITS = 55  # fewer than the least that a caller adds to the precision that it needs
_MOST_TERMS = 100_000
_SHORT = 2032  # terms that are always summed in full; a run ends here


def tolerance() -> Any:
    return mpmath.ldexp(1, _SLACK_BITS - mpmath.mp.prec)


def summed(terms: Sequence[Ball]) -> tuple[Ball, Any]:
    """Their sum, and the sum of their sizes."""
    size = mpmath.fsum((term.value for term in terms), absolute=True)
    error = mpmath.fsum(term.error for term in terms) + mpmath.ldexp(size, 4 - mpmath.mp.prec)
    value = mpmath.fsum(term.value for term in terms)
    return (ball.LOST if any(map(ball.is_lost, terms)) else Ball(value, error)), size


def edges(lo: Any, hi: Any, marks: Sequence[Any]) -> list[Any]:
    return sorted({lo, hi, *(mark for mark in marks if lo < mark < hi)})


def total(at: Term, first: Ball, last: Ball, marks: Sequence[Any], *, rough: bool) -> Ball:
    """A sum. As in sympy, one that runs backwards is minus the sum of the terms in between.

    Long stretches are walked from the marks until the terms no longer count, unless it is `rough`.
    """
    if first.error or last.error:
        return ball.LOST
    if not all(mpmath.isinf(end.value) or mpmath.isint(end.value) for end in (first, last)):
        return ball.UNDEFINED
    lo, hi = sorted((first.value, last.value + 1))
    whole = [mpmath.floor(mark) + k for mark in marks for k in (0, 1) if mpmath.isfinite(mark)]
    rays = []
    for start, stop in pairwise(edges(lo, hi, whole)):
        length = stop - start
        ends = ((start, 1, mpmath.ceil(length / 2)), (stop - 1, -1, mpmath.floor(length / 2)))
        rays += [ray for ray in ends if mpmath.isfinite(ray[0]) and ray[2]]
    runs: list[Ball] = []
    for ray in sorted(rays, key=lambda ray: -abs(at(ray[0], ball.ZERO).value)):
        runs += _ray(at, *ray, size=summed(runs)[1], rough=rough)
    (value, error), _ = summed(runs)
    if not any(map(ball.is_lost, runs)) and not mpmath.isfinite(value):
        error = ball.ZERO
    return Ball(value if first.value <= last.value else -value, error)


def _ray(at: Term, origin: Any, step: int, length: Any, *, size: Any, rough: bool) -> list[Ball]:
    """Sums of runs of terms, each up to twice as long as the last."""

    def term(k: Any) -> Ball:
        return at(origin + step * k, ball.ZERO)

    in_full = length <= _SHORT or (rough and mpmath.isfinite(length))
    runs, start = [], 0
    while start < length:
        stop = int(min(length, start + min(start + 16, _SHORT)))
        run, run_size = summed([term(k) for k in range(start, stop)])
        runs.append(run)
        size, start = size + run_size, stop
        if not mpmath.isfinite(run.value):
            break
        if in_full:
            continue
        if run_size <= tolerance() * size / 1024 and (run_size or start >= _SHORT):
            return [*runs, Ball(ball.ZERO, 1024 * run_size)]
        if mpmath.isinf(length) and start == _SHORT:
            far = abs(term(2**60).value)
            if not far < abs(term(start).value) + abs(term(start + 1).value):
                raise NoConvergence("the terms do not die away")
            if far > mpmath.ldexp(size, -6000):  # they fall like a power, and no faster
                return [_accelerated(term, size, summed(runs)[0].error)]
        if start > _MOST_TERMS:
            raise NoConvergence("too many terms count")
    return runs


def _accelerated(term: Callable[..., Ball], size: Any, noise: Any) -> Ball:
    """A slow series, if extrapolating it from two different starts gives one answer."""
    if not abs(term(2**60).value) < abs(term(2**30).value):
        raise NoConvergence("the terms do not die away")
    alternates = (term(_SHORT).value * term(_SHORT + 1).value).real < 0
    options: dict[str, Any] = {"method": "alternating" if alternates else "richardson"}
    sums = []
    for skipped in (0, 8):
        head, _ = summed([term(k) for k in range(skipped)])
        rest = mpmath.nsum(
            lambda k: term(k).value,
            [skipped, mpmath.inf],
            strict=True,
            tol=tolerance() * size / 1024,
            **options,
        )
        sums.append(head.value + rest)
    if abs(sums[0] - sums[1]) > tolerance() * size:
        raise NoConvergence("the extrapolations disagree")
    return Ball(sums[0], 2 * tolerance() * size + 1024 * noise)
