"""Integrals in mpmath, with error bounds, by double-exponential quadrature."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import mpmath
import numpy as np
from mpmath.libmp import NoConvergence

from symcrb.compiler.kernels import ball
from symcrb.compiler.kernels.series import Term, edges, summed, tolerance
from symcrb.special.elimination import Ball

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


def integral(at: Term, ceiling: Ceiling, first: Ball, last: Ball, marks: Sequence[Any]) -> Ball:
    """On each piece between the marks, the step is halved until two levels agree."""
    if last.value < first.value:
        result = integral(at, ceiling, last, first, marks)
        return Ball(-result.value, result.error)
    slivers = ball.ZERO
    for end, inward in ((first, 4), (last, -4)):
        if end.error:
            height = at(end.value, inward * end.error)
            slivers += 8 * end.error * (abs(height.value) + height.error)

    pieces = [_Piece(at, *ends) for ends in pairwise(edges(first.value, last.value, marks))]
    while True:
        total, _ = summed([piece.total for piece in pieces])
        if not mpmath.isfinite(total.value):
            return ball.LOST if ball.is_lost(total) else ball.UNDEFINED
        allowed = tolerance() * mpmath.fsum(piece.size for piece in pieces)
        unsettled = [piece for piece in pieces if not piece.is_settled(allowed / len(pieces))]
        if not unsettled:
            change = mpmath.fsum(piece.change for piece in pieces)
            return Ball(total.value, change + 2 * total.error + slivers + allowed / 1024)
        for piece in unsettled:
            piece.refine(ceiling, negligible=mpmath.ldexp(allowed, -20))


class _Piece:
    """The trapezoid rule in t, with a step of 2**-level, on one stretch of the range."""

    def __init__(self, at: Term, lo: Any, hi: Any) -> None:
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
        (value, error), size = summed(self.terms)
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
        """It is measured from the nearer finite end."""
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


def is_odd(at: Term, first: Ball, last: Ball, marks: Sequence[Any]) -> bool:
    """Whether the integral vanishes by symmetry, which quadrature would take minutes to show."""
    lo, hi = sorted((first.value, last.value))
    inner = edges(lo, hi, marks)[1:-1]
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
