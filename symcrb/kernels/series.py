"""Integrals and sums in mpmath, with error bounds. A term is `at(anchor, offset)`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import mpmath
from mpmath.libmp import NoConvergence

from symcrb.kernels import ball
from symcrb.special.elimination import Ball

Term = Callable[[Any, Any], Ball]
_SLACK_BITS = 55  # fewer than the least that a caller adds to the precision that it needs
_MOST_TERMS = 100_000
_SHORT = 2032  # terms that are always summed in full; a run ends here


def _tolerance() -> Any:
    return mpmath.ldexp(1, _SLACK_BITS - mpmath.mp.prec)


def _summed(terms: Sequence[Ball]) -> tuple[Ball, Any]:
    """Their sum, and the sum of their sizes."""
    size = mpmath.fsum((term.value for term in terms), absolute=True)
    error = mpmath.fsum(term.error for term in terms) + mpmath.ldexp(size, 4 - mpmath.mp.prec)
    value = mpmath.fsum(term.value for term in terms)
    return (ball.LOST if any(map(ball.is_lost, terms)) else Ball(value, error)), size


def _edges(lo: Any, hi: Any, marks: Sequence[Any]) -> list[Any]:
    return sorted({lo, hi, *(mark for mark in marks if lo < mark < hi)})


def integral(at: Term, first: Ball, last: Ball, marks: Sequence[Any]) -> Ball:
    """Double-exponential quadrature between the marks, halving the step until two levels agree."""
    if last.value < first.value:
        result = integral(at, last, first, marks)
        return Ball(-result.value, result.error)
    pieces = list(pairwise(_edges(first.value, last.value, marks)))
    slivers = ball.ZERO
    for end, inward in ((first, 4), (last, -4)):
        if end.error:
            height = at(end.value, inward * end.error)
            slivers += 8 * end.error * (abs(height.value) + height.error)

    walks = [(piece, side) for piece in pieces for side in (1, -1)]
    starts = [_walk(at, piece, side) for piece, side in walks]
    terms, previous = [term for start in starts for term in start], None
    for level in range(2, mpmath.mp.prec.bit_length() + 4):
        step = mpmath.ldexp(1, -level)
        for (piece, side), start in zip(walks, starts, strict=True):
            odd = range(1, len(start) << (level - 1), 2)
            terms += [_node(at, *piece, side * k * step) for k in odd]
        (value, error), size = _summed(terms)
        if not mpmath.isfinite(value):
            return ball.LOST if any(map(ball.is_lost, terms)) else ball.UNDEFINED
        value, error, size = value * step, error * step, size * step
        change = mpmath.inf if previous is None else abs(value - previous)
        if change <= _tolerance() * size + 4 * error:
            return Ball(value, change + 2 * error + slivers + _tolerance() * size / 1024)
        previous = value
    raise NoConvergence("the integrand is too rough, or oscillates too fast")


def is_odd(at: Term, first: Ball, last: Ball, marks: Sequence[Any]) -> bool:
    """Whether the integral vanishes by symmetry, which quadrature would take minutes to show."""
    lo, hi = sorted((first.value, last.value))
    inner = _edges(lo, hi, marks)[1:-1]
    if mpmath.isinf(lo) != mpmath.isinf(hi) or first.error != last.error or lo == hi:
        return False
    if first.error and lo != -hi:
        return False
    with mpmath.extraprec(3000):
        for centre in inner if mpmath.isinf(lo) else [(lo + hi) / 2]:
            reaches = [abs(mark - centre) for mark in inner]
            reaches += [mpmath.ldexp(1, k) for k in range(-40, 41, 2)] + [(hi - lo) / 2]
            offsets = (r * share for r in reaches for share in (0.61, 0.9999, 1.0001))
            pairs = (
                ball.add(at(centre, d), at(centre, -d)) for d in offsets if 0 < d < hi - centre
            )
            if all(not ball.is_lost(pair) and pair.may_be_zero() for pair in pairs):
                return True
    return False


def _walk(at: Term, piece: tuple[Any, Any], side: int) -> list[Ball]:
    """Nodes half a unit apart, from the middle of a piece until they no longer count."""
    terms = [_node(at, *piece, ball.ZERO)] if side > 0 else [Ball(ball.ZERO, ball.ZERO)]
    for k in range(1, 2 * mpmath.mp.prec.bit_length() + 12):
        terms.append(_node(at, *piece, mpmath.mpf(side * k) / 2))
        *before, latest = (abs(term.value) + term.error for term in terms)
        if not mpmath.isfinite(latest):
            return terms
        if (
            k >= 6
            and latest <= mpmath.ldexp(max(before), -mpmath.mp.prec)
            and (max(before) or k > 12)
        ):
            return terms
    raise NoConvergence("the integrand does not die away")


def _node(at: Term, lo: Any, hi: Any, t: Any) -> Ball:
    """The integrand times dx/dt. The node is measured from the nearer finite end."""
    grown, rate = mpmath.exp(mpmath.pi * mpmath.sinh(t) / 2), mpmath.pi * mpmath.cosh(t) / 2
    if mpmath.isinf(lo) or mpmath.isinf(hi):
        anchor, offset = (hi, -grown) if mpmath.isinf(lo) else (lo, grown)
        weight = grown * rate
    else:
        small = grown**-2 if t > 0 else grown**2
        distance = (hi - lo) * small / (1 + small)
        anchor, offset = (hi, -distance) if t > 0 else (lo, distance)
        weight = 2 * rate * distance / (1 + small)
    hidden = max(0, mpmath.mag(anchor) - mpmath.mag(offset)) if anchor else 0
    with mpmath.extraprec(min(hidden, 100 * mpmath.mp.prec)):
        term = at(anchor, offset)
    return Ball(term.value * weight, term.error * weight)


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
    for start, stop in pairwise(_edges(lo, hi, whole)):
        length = stop - start
        ends = ((start, 1, mpmath.ceil(length / 2)), (stop - 1, -1, mpmath.floor(length / 2)))
        rays += [ray for ray in ends if mpmath.isfinite(ray[0]) and ray[2]]
    runs: list[Ball] = []
    for ray in sorted(rays, key=lambda ray: -abs(at(ray[0], ball.ZERO).value)):
        runs += _ray(at, *ray, size=_summed(runs)[1], rough=rough)
    (value, error), _ = _summed(runs)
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
        run, run_size = _summed([term(k) for k in range(start, stop)])
        runs.append(run)
        size, start = size + run_size, stop
        if not mpmath.isfinite(run.value):
            break
        if in_full:
            continue
        if run_size <= _tolerance() * size / 1024 and (run_size or start >= _SHORT):
            return [*runs, Ball(ball.ZERO, 1024 * run_size)]
        if mpmath.isinf(length) and start == _SHORT:
            far = abs(term(2**60).value)
            if not far < abs(term(start).value) + abs(term(start + 1).value):
                raise NoConvergence("the terms do not die away")
            if far > mpmath.ldexp(size, -6000):  # they fall like a power, and no faster
                return [_accelerated(term, size, _summed(runs)[0].error)]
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
        head, _ = _summed([term(k) for k in range(skipped)])
        rest = mpmath.nsum(
            lambda k: term(k).value,
            [skipped, mpmath.inf],
            strict=True,
            tol=_tolerance() * size / 1024,
            **options,
        )
        sums.append(head.value + rest)
    if abs(sums[0] - sums[1]) > _tolerance() * size:
        raise NoConvergence("the extrapolations disagree")
    return Ball(sums[0], 2 * _tolerance() * size + 1024 * noise)
