"""Hypothesis's part of the search for a counterexample, and what it is told to climb."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np
import sympy as sp
from hypothesis.strategies import SearchStrategy
from scipy.optimize import minimize

from symcrb.compiler.kernels import Program
from symcrb.errors import SymcrbError
from symcrb.verification import boundaries, strategies
from symcrb.verification.candidates import fitted
from symcrb.verification.decimals import as_typed
from symcrb.verification.domain import Domain, Point
from symcrb.verification.exploring import Outcome, find
from symcrb.verification.step import Step

_DRAWS, _DRAWS_TO_CROSS = 100, 300
_MOST_TO_CROSS = 3
_BRANCHED = (sp.Piecewise, sp.Abs, sp.sign, sp.Heaviside, sp.Max, sp.Min, sp.floor, sp.ceiling)


def explore(
    step: Step,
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
    points = strategies.points(domain, marks)
    is_ordered = step.relation != "=" and step.is_scalar and not step.has_integrals
    margins = [as_typed(step.sign * (step.left[0] - step.right[0]))] * is_ordered
    heights = _Heights(margins or switches.sharp, domain)

    def judge(point: Point) -> Outcome:
        # An inequality is likeliest to fail where it is tight, and an equation where its
        # switches meet.
        values = heights([point])
        sizes = np.arcsinh(values) if margins else np.log(np.abs(values) + 1e-300)
        return Outcome(fails(point), -float(sizes.sum()) if values.size else None)

    if find(points, judge, seed, _DRAWS) is not None:
        return True
    for margin in _uncrossed(step, domain, tried)[:_MOST_TO_CROSS]:
        beyond = _lowest(_Heights([margin], domain), points, domain, seed)
        if fails(beyond):
            return True
    return False


class _Heights:
    """Expressions in float64, by expression and point. What is undefined counts as vast."""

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


def _uncrossed(step: Step, domain: Domain, tried: Sequence[Point]) -> list[sp.Expr]:
    """Switches that were positive at every point, or were negative and have been negated.

    One in a single symbol has been followed along its whole line, so it has no other side.
    """
    if not tried or not step.entries.has(*_BRANCHED):
        return []
    sharp = boundaries.switches(as_typed(step.entries), domain, tried[0]).sharp
    joint = [switch for switch in sharp if len(switch.free_symbols) > 1]
    rows = zip(joint, _Heights(joint, domain)(tried), strict=False)
    return [
        side * switch
        for switch, row in rows
        for side in (1, -1)
        if ((side * row >= 0) | (row == 1e300)).all() and not (side * switch).is_nonnegative
    ]


def _lowest(heights: _Heights, points: SearchStrategy, domain: Domain, seed: int) -> Point:
    """Hypothesis finds the valley. It moves one symbol at a time, so a simplex follows it down."""
    seen: list[tuple[float, Point]] = []

    def height(point: Any) -> float:
        return float(np.arcsinh(heights([point])[0, 0]))

    def crosses(point: Point) -> Outcome | None:
        if not domain.admits(point):
            return None
        seen.append((value := height(point), point))
        return Outcome(value < 0, -value)

    def at(place: np.ndarray) -> Point:
        spans = domain.spans.values()
        return {s.symbol: fitted(s, Fraction(x)) for s, x in zip(spans, place, strict=True)}

    if (crossed := find(points, crosses, seed, _DRAWS_TO_CROSS)) is not None or not seen:
        return crossed or at(np.ones(len(domain.spans)))
    _, best = min(seen, key=lambda trial: trial[0])
    start = np.array([best[symbol] for symbol in domain.spans], float)
    options = {"maxfev": _DRAWS_TO_CROSS, "xatol": 0, "fatol": 0}
    return at(minimize(lambda x: height(at(x)), start, method="Nelder-Mead", options=options).x)
