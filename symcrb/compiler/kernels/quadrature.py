"""Sums and integrals in mpmath, with error bounds. A term is `at(anchor, offset)`."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import mpmath
import numpy as np
from mpmath.libmp import NoConvergence

from symcrb.special import ball
from symcrb.special.ball import Ball

Summand = Callable[[Any, Any], Ball]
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


def series(at: Summand, first: Ball, last: Ball, marks: Sequence[Any], *, rough: bool) -> Ball:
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


def _ray(at: Summand, origin: Any, step: int, length: Any, *, size: Any, rough: bool) -> list[Ball]:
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


# From anchors and offsets in float64, a bound on the log of the integrand's size.
Ceiling = Callable[[np.ndarray, np.ndarray], np.ndarray]
# From t, a node's distance from the end of its piece, and the derivative of that.
Map = Callable[[float], tuple[Any, Any]]
_FIRST_TRUSTED_LEVEL = 5  # two coarser rules could agree by missing the same bump
_FADED_BY = 32  # half steps of `_fading`, which reach 9e6


class _Node(NamedTuple):
    anchor: Any
    offset: Any
    weight: Any


def integral(at: Summand, ceiling: Ceiling, first: Ball, last: Ball, marks: Sequence[Any]) -> Ball:
    """Tanh-sinh quadrature between the marks, halving the step until two levels agree."""
    if last.value < first.value:
        return -integral(at, ceiling, last, first, marks)
    slivers = ball.ZERO
    for end, inward in ((first, 4), (last, -4)):
        if end.error:
            height = at(end.value, inward * end.error)
            slivers += 8 * end.error * (abs(height.value) + height.error)

    pieces = [_Piece(at, *ends) for ends in pairwise(_edges(first.value, last.value, marks))]
    while True:
        total, _ = _summed([piece.total for piece in pieces])
        if not mpmath.isfinite(total.value):
            return ball.LOST if ball.is_lost(total) else ball.UNDEFINED
        allowed = _tolerance() * mpmath.fsum(piece.size for piece in pieces)
        unsettled = [piece for piece in pieces if not piece.is_settled(allowed / len(pieces))]
        if not unsettled:
            change = mpmath.fsum(piece.change for piece in pieces)
            return Ball(total.value, change + 2 * total.error + slivers + allowed / 1024)
        for piece in unsettled:
            piece.refine(ceiling, negligible=mpmath.ldexp(allowed, -20))


class _Piece:
    """The trapezoid rule in t, with a step of 2**-level, on one stretch of the range."""

    def __init__(self, at: Summand, lo: Any, hi: Any) -> None:
        self.at, self.lo, self.hi = at, lo, hi
        self.level, self.change = 1, mpmath.inf
        self.map: Map = _finite if mpmath.isfinite(hi - lo) else _fading
        outward = self._fading_walk() if self.map is _fading else self._walk(1)
        if not outward:
            self.map = _lasting
            outward = self._walk(1)
        inward = self._walk(-1)[1:]
        self.reach = -len(inward), len(outward) - 1  # in half steps
        self.terms = [*inward, *outward]
        self._add_up()

    def is_settled(self, allowed: Any) -> bool:
        return self.level >= _FIRST_TRUSTED_LEVEL and self.change <= allowed + 4 * self.total.error

    def refine(self, ceiling: Ceiling, negligible: Any) -> None:
        """Halve the step. A node that float64 shows to be negligible only adds to the error."""
        if self.level > mpmath.mp.prec.bit_length() + 2:
            raise NoConvergence("the integrand is too rough, or oscillates too fast")
        start, stop = (end << self.level for end in self.reach)
        self.level += 1
        nodes = [self._node(k / 2**self.level) for k in range(start + 1, stop, 2)]
        skipped = _log_sizes(nodes, ceiling) < float(mpmath.log(negligible))
        for node, skip in zip(nodes, skipped, strict=True):
            self.terms.append(Ball(ball.ZERO, negligible) if skip else self._term(node))
        previous = self.total.value
        self._add_up()
        self.change = abs(self.total.value - previous)

    def _add_up(self) -> None:
        (value, error), size = _summed(self.terms)
        step = mpmath.ldexp(1, -self.level)
        self.total, self.size = Ball(value * step, error * step), size * step

    def _walk(self, side: int) -> list[Ball]:
        """Nodes half a unit apart, from the middle until they no longer count."""
        terms: list[Ball] = []
        for k in range(2 * mpmath.mp.prec.bit_length() + 12):
            terms.append(self._term(self._node(side * k / 2)))
            if not mpmath.isfinite(terms[-1].value + terms[-1].error):
                return terms
            if k >= 6 and _has_faded(terms) and (k > 12 or _highest(terms)):
                return terms
        raise NoConvergence("the integrand does not die away")

    def _fading_walk(self) -> list[Ball]:
        """As `_walk` outward, but empty unless the integrand has faded early."""
        terms = [self._term(self._node(k / 2)) for k in range(_FADED_BY + 1)]
        finite = all(mpmath.isfinite(term.value + term.error) for term in terms)
        return terms if finite and _highest(terms) and _has_faded(terms) else []

    def _node(self, t: float) -> _Node:
        """The node at t, as an offset from the nearer finite end."""
        distance, weight = _mapped(self.map, t, mpmath.mp.prec)
        from_top = mpmath.isinf(self.lo)
        if self.map is _finite:
            length, from_top = self.hi - self.lo, t > 0
            distance, weight = distance * length, weight * length
        return _Node(self.hi, -distance, weight) if from_top else _Node(self.lo, distance, weight)

    def _term(self, node: _Node) -> Ball:
        anchor, offset, weight = node
        hidden = max(0, mpmath.mag(anchor) - mpmath.mag(offset)) if anchor else 0
        # Constants are worked out once for each precision, so there should be few precisions.
        with mpmath.extraprec(min(-(-hidden // 32) * 32, 100 * mpmath.mp.prec)):
            term = self.at(anchor, offset)
        return Ball(term.value * weight, term.error * weight)


def _highest(terms: Sequence[Ball]) -> Any:
    return max(abs(term.value) + term.error for term in terms)


def _has_faded(terms: Sequence[Ball]) -> bool:
    return _highest(terms[-1:]) <= mpmath.ldexp(_highest(terms[:-1]), -mpmath.mp.prec)


def _log_sizes(nodes: Sequence[_Node], ceiling: Ceiling) -> np.ndarray:
    """Bounds for the terms; infinite where float64 cannot place the node."""
    anchor, offset, weight = np.array(nodes, dtype=float).reshape(-1, 3).T
    placed = (np.abs(offset) > 1e-6 * np.abs(anchor) + 1e-300) & (weight < 1e300)
    sizes = np.full(len(nodes), np.inf)
    sizes[placed] = ceiling(anchor[placed], offset[placed]) + np.log(weight[placed])
    return sizes


@lru_cache(maxsize=20_000)
def _mapped(mapping: Map, t: float, bits: int) -> tuple[Any, Any]:
    with mpmath.workprec(bits):
        return mapping(t)


def _finite(t: float) -> tuple[Any, Any]:
    """For a piece of unit length."""
    small = mpmath.exp(-mpmath.pi * mpmath.sinh(abs(t)))
    distance = small / (1 + small)
    return distance, mpmath.pi * mpmath.cosh(t) * distance / (1 + small)


def _lasting(t: float) -> tuple[Any, Any]:
    """For a half line on which the integrand falls like a power."""
    distance = mpmath.exp(mpmath.pi * mpmath.sinh(t) / 2)
    return distance, distance * mpmath.pi * mpmath.cosh(t) / 2


def _fading(t: float) -> tuple[Any, Any]:
    """For a half line on which it falls exponentially, where `_lasting` needs far more nodes."""
    pull = mpmath.exp(-t)
    distance = mpmath.exp(t - pull)
    return distance, distance * (1 + pull)


def is_odd(at: Summand, first: Ball, last: Ball, marks: Sequence[Any]) -> bool:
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
            pairs = (at(centre, d) + at(centre, -d) for d in offsets if 0 < d < hi - centre)
            if all(not ball.is_lost(pair) and pair.may_be_zero() for pair in pairs):
                return True
    return False
