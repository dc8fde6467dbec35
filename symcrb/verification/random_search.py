"""Hypothesis's part of the search for a counterexample: what it draws, and what it minimises."""

from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
import sympy as sp
from hypothesis import strategies as st
from scipy.optimize import minimize

from symcrb.compiler.kernels import Program
from symcrb.errors import SymcrbError
from symcrb.verification import boundaries
from symcrb.verification.candidates import SIMPLE, fitted
from symcrb.verification.domain import Domain, Point, SymbolRange
from symcrb.verification.exact_form import as_typed
from symcrb.verification.exploring import Assessment, find
from symcrb.verification.step import ClaimStep

_DRAWS, _DRAWS_TO_CROSS = 100, 300
_MOST_TO_CROSS = 3
_BRANCHED = (sp.Piecewise, sp.Abs, sp.sign, sp.Heaviside, sp.Max, sp.Min, sp.floor, sp.ceiling)
# Numbers are built from integers, since `hypothesis.target` climbs in steps of at least 1.
_DETAIL = 997  # a prime, so that an ordinary value is no round one
_TEN = Fraction(10)
_signs = st.sampled_from((1, -1))
_ordinary = st.integers(-10 * _DETAIL, 10 * _DETAIL).map(lambda k: 1 + Fraction(k, _DETAIL))
_shares = st.integers(1, _DETAIL - 1).map(lambda k: Fraction(k, _DETAIL))
_magnitudes = st.integers(-12, 12).map(_TEN.__pow__)
_gaps = st.builds(lambda sign, k: sign * _TEN**-k, _signs, st.integers(1, 15))
_anywhere = st.one_of(
    st.sampled_from(SIMPLE),
    _ordinary,
    st.builds(lambda sign, share: sign * (10 + 60 * share), _signs, _shares),  # a far tail
    st.builds(lambda value, unit: value * unit, _ordinary, _magnitudes),
    st.builds(lambda value, sign, k: value + sign * 10**k, _ordinary, _signs, st.integers(1, 12)),
    st.integers(-1000, 1000).map(Fraction),
)


def explore(
    step: ClaimStep,
    domain: Domain,
    switches: boundaries.Switches,
    tried: Sequence[Point],
    fails: Callable[[Point], bool],
    seed: int,
) -> bool:
    """Whether it found a point that fails. `tried` are those at which the step held so far."""
    marks = {
        symbol: boundaries.marks(switches.every, tried[0], span) if tried else []
        for symbol, span in domain.spans.items()
    }
    points = _points(domain, marks)
    is_ordered = step.relation != "=" and step.is_scalar and not step.has_integrals
    margins = [as_typed(step.sign * (step.left[0] - step.right[0]))] * is_ordered
    heights = _FloatValues(margins or switches.sharp, domain)

    def judge(point: Point) -> Assessment:
        # An inequality is likeliest to fail where it is tight, and an equation where its
        # switches meet.
        values = heights([point])
        sizes = np.arcsinh(values) if margins else np.log(np.abs(values) + 1e-300)
        return Assessment(fails(point), -float(sizes.sum()) if values.size else None)

    if find(points, judge, seed, _DRAWS) is not None:
        return True
    for margin in _uncrossed(step, domain, tried)[:_MOST_TO_CROSS]:
        beyond = _lowest(_FloatValues([margin], domain), points, domain, seed)
        if fails(beyond):
            return True
    return False


class _FloatValues:
    """Expressions in float64, by expression and point. What is undefined counts as 1e300."""

    def __init__(self, exprs: Sequence[sp.Expr], domain: Domain) -> None:
        self.symbols = domain.symbols
        try:
            self.program = Program(exprs, self.symbols) if exprs else None
        except SymcrbError:
            self.program = None

    def __call__(self, points: Sequence[Point]) -> np.ndarray:
        if self.program is None:
            return np.empty((0, len(points)))
        columns = np.array([[point[s] for point in points] for s in self.symbols], float)
        with np.errstate(all="ignore"):
            return np.nan_to_num(np.real(self.program.plain(*columns)), nan=1e300)


def _uncrossed(step: ClaimStep, domain: Domain, tried: Sequence[Point]) -> list[sp.Expr]:
    """Switches that were positive at every point, or were negative and have been negated.

    One in a single symbol has been followed along its whole line, so it has no other side.
    """
    if not tried or not step.entries.has(*_BRANCHED):
        return []
    sharp = boundaries.switches(as_typed(step.entries), domain, tried[0]).sharp
    joint = [switch for switch in sharp if len(switch.free_symbols) > 1]
    rows = zip(joint, _FloatValues(joint, domain)(tried), strict=False)
    return [
        side * switch
        for switch, row in rows
        for side in (1, -1)
        if ((side * row >= 0) | (row == 1e300)).all() and not (side * switch).is_nonnegative
    ]


def _lowest(heights: _FloatValues, points: st.SearchStrategy, domain: Domain, seed: int) -> Point:
    """Hypothesis gets near the minimum, a symbol at a time, and Nelder-Mead finishes."""
    seen: list[tuple[float, Point]] = []

    def height(point: Any) -> float:
        return float(np.arcsinh(heights([point])[0, 0]))

    def crosses(point: Point) -> Assessment | None:
        if not domain.admits(point):
            return None
        seen.append((value := height(point), point))
        return Assessment(value < 0, -value)

    def at(place: np.ndarray) -> Point:
        spans = domain.spans.values()
        return {s.symbol: fitted(s, Fraction(x)) for s, x in zip(spans, place, strict=True)}

    if (crossed := find(points, crosses, seed, _DRAWS_TO_CROSS)) is not None or not seen:
        return crossed or at(np.ones(len(domain.spans)))
    _, best = min(seen, key=lambda trial: trial[0])
    start = np.array([best[symbol] for symbol in domain.spans], float)
    options = {"maxfev": _DRAWS_TO_CROSS, "xatol": 0, "fatol": 0}
    return at(minimize(lambda x: height(at(x)), start, method="Nelder-Mead", options=options).x)


class _Tie(NamedTuple):
    """A value that is equal or opposite to another symbol's, or nearly."""

    other: sp.Symbol
    ratio: Fraction


def _points(domain: Domain, marks: Mapping[sp.Symbol, Sequence[Fraction]]) -> st.SearchStrategy:
    """Within the spans, though not always within the condition. `marks` deserve a close look."""

    def tied(drawn: dict[sp.Symbol, Fraction | _Tie]) -> Point:
        point = {s: Fraction(1) if isinstance(v, _Tie) else v for s, v in drawn.items()}
        point |= {s: point[v.other] * v.ratio for s, v in drawn.items() if isinstance(v, _Tie)}
        return {symbol: fitted(domain.spans[symbol], value) for symbol, value in point.items()}

    values = {
        symbol: _values(span, marks.get(symbol, ()), [s for s in domain.spans if s != symbol])
        for symbol, span in domain.spans.items()
    }
    return st.fixed_dictionaries(values).map(tied)


def _values(
    span: SymbolRange, marks: Sequence[Fraction], others: Sequence[sp.Symbol]
) -> st.SearchStrategy[Fraction | _Tie]:
    options: list[st.SearchStrategy] = [_anywhere.map(lambda value: fitted(span, value))]
    if span.is_bounded:
        options.append(_shares.map(lambda share: span.low + share * (span.high - span.low)))
    if places := [*marks, *span.ends]:
        near = st.tuples(st.sampled_from(places), _gaps | st.just(0))
        options.append(near.map(lambda pair: pair[0] + pair[1] * (abs(pair[0]) or 1)))
    if others:
        ratios = st.builds(lambda sign, gap: sign * (1 + gap), _signs, st.just(0) | _gaps)
        options.append(st.builds(_Tie, st.sampled_from(others), ratios))
    return st.one_of(options)
