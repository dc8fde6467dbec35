"""The maximum of a likelihood in one unknown, as a function of one statistic, for quadrature.

At each node the score is scanned over the unknown's whole range. Every peak is enclosed between
scores whose signs are beyond rounding, and the highest one wins.
"""

from collections.abc import Collection, Sequence
from functools import lru_cache, partial

import numpy as np
import sympy as sp

from symcrb.algebra.logs import derivative
from symcrb.algebra.singular import nodes
from symcrb.algebra.terms import cleaned, depends, polynomial, spanned, terms
from symcrb.compiler.kernels.approx import EPS, Approx
from symcrb.compiler.kernels.compiler import compile_engine
from symcrb.compiler.kernels.engine import Engine
from symcrb.compiler.kernels.operations import Implicit, Operation
from symcrb.compiler.kernels.tolerance import Tolerance
from symcrb.deadline import TimeLimit
from symcrb.errors import NoFormulaError
from symcrb.model.sample import SampleSum
from symcrb.moments.formula.sums import with_unknowns_outside
from symcrb.moments.formula.unsolved import is_closed
from symcrb.special import NormalGap, NormalWindow, stable_tails
from symcrb.special.ball import Ball

_STEP = sp.Dummy("step", real=True)  # the unknown, less its origin
# The scan: at these distances from the origin and the ends, and near each zero of a residual.
_DISTANCES = 1.03 * 2.0 ** np.r_[-1000:-100:50, -100:100, 100:1001:50]
_NEAR_ONE = 1 + np.outer([-1, 1], 2.0 ** -np.arange(1, 48, 2)).ravel()
_ROWS, _BLOCK = 1 << 10, 1 << 15  # nodes in one search, and steps in one run of a kernel


def argmax(
    log_likelihood: sp.Expr,
    log_probability: sp.Expr,
    unknown: sp.Symbol,
    ends: Sequence[sp.Expr],
    observed: Collection[sp.Symbol],
) -> sp.Expr:
    """Where `log_likelihood - log_probability` is greatest, between the ends or at one."""
    if not is_closed(log_probability) or derivative(log_probability, unknown).has(sp.Derivative):
        raise NoFormulaError("the selection probability or its slope has no closed form")
    log_likelihood = with_unknowns_outside(log_likelihood, [unknown])
    if any(total.has(unknown) for total in log_likelihood.atoms(SampleSum)):
        raise NoFormulaError("the likelihood needs the whole sample, and not one sum")
    # Measured from the data, a location keeps its digits far from zero.
    residuals = [derivative(log_likelihood, unknown), *nodes(log_likelihood)]
    zeros = (_zero(node, unknown) for node in residuals if node.is_Add or node.is_Mul)
    origin = next((zero for zero in zeros if zero.has(*observed)), sp.S.Zero)
    moved = {unknown: origin + _STEP}
    parts = terms(log_likelihood.xreplace(moved), _STEP).items()
    height = sp.Add(*(cleaned(c) * atom for atom, c in parts if atom != 1))
    # Folded, a maximum of two equal sides cancels, where rounding would leave its slope in doubt.
    height -= log_probability.replace(lambda n: isinstance(n, sp.Max | sp.Min), sp.piecewise_fold)
    slots: dict[sp.Expr, sp.Symbol] = {}
    hollow = _hollowed(sp.Tuple(height.xreplace(moved), *(end - origin for end in ends)), slots)
    statistics = [part for part in (origin, *slots) if part.has(*observed)]
    used = sp.Tuple(*statistics).free_symbols.intersection(observed)
    if len(used) > 1 and len(spanned(statistics, used)[1]) > 1:
        raise NoFormulaError("the likelihood depends on the data through more than one statistic")
    return origin + _function(hollow, tuple(slots.values()))(*slots)


def _zero(residual: sp.Expr, unknown: sp.Symbol) -> sp.Expr:
    line = polynomial(residual, unknown)
    return -line[0] / line[1] if line and len(line) == 2 else sp.S.Zero


def _hollowed(expr: sp.Basic, slots: dict[sp.Expr, sp.Symbol]) -> sp.Basic:
    """With a symbol for each largest part that is free of the step, such as `x - threshold`."""
    if isinstance(expr, sp.Expr) and expr.free_symbols and not depends(expr, _STEP):
        sign = "positive" if expr.is_positive else "real"
        return slots.setdefault(expr, sp.Symbol(f"slot {len(slots)}", **{sign: True}))
    if expr.is_Add and len(line := polynomial(expr, _STEP) or []) == 2:
        return _hollowed(line[0], slots) + _hollowed(line[1], slots) * _STEP
    if isinstance(expr, NormalWindow | NormalGap):
        order, mean, sigma, *cuts = expr.args
        shift = terms(mean, _STEP).get(sp.S.One, 0)
        cuts = [cut if cut.is_infinite else cut - shift for cut in cuts]
        expr = expr.func(order, cleaned(mean - shift), sigma, *cuts)
    return expr.func(*(_hollowed(arg, slots) for arg in expr.args)) if expr.args else expr


@lru_cache(maxsize=64)
def _function(parts: sp.Tuple, slots: tuple[sp.Symbol, ...]) -> type[Implicit]:
    return type("argmax", (Implicit,), {"operation": _PeakSearch(*parts, slots=slots)})


class _PeakSearch(Operation):
    def __init__(self, height: sp.Expr, *ends: sp.Expr, slots: Sequence[sp.Symbol]) -> None:
        zeros = {_zero(node, _STEP) for node in height.atoms(sp.Add)} - {0}
        self.places = compile_engine([*ends, *sp.ordered(zeros)], slots)
        self.height, self.score = (
            compile_engine([stable_tails(f)], (*slots, _STEP))
            for f in (height, derivative(height, _STEP))
        )

    def guarded(self, *args: Approx) -> Approx:
        shape = np.broadcast_shapes(*(arg.value.shape for arg in args))
        found = np.empty((2, int(np.prod(shape))))
        for start in range(0, found.shape[1], _ROWS):
            block = found[:, start : start + _ROWS]
            given = [arg.at(slice(start, start + _ROWS)) for arg in args]
            block[:] = TimeLimit.PEAK_SEARCH.require(partial(self._highest, given, block.shape[1]))
        value, error = found.reshape(2, *shape)
        return Approx(value, EPS, error)

    def precise(self, args: Sequence[Ball], decisive: bool) -> Ball:
        raise NoFormulaError("float64 does not locate the likelihood's maximum closely enough")

    def _highest(self, args: Sequence[Approx], count: int) -> tuple[np.ndarray, np.ndarray]:
        """The place, and an error that covers every peak that rounding cannot rule out."""
        places, _ = self.places.guarded(args, Tolerance(), {})
        rows, left, right = self._peaks(args, *(np.full(count, p.value)[:, None] for p in places))
        endless = np.isinf(right - left)
        within = np.where(endless, np.clip(0, left, right), left / 2 + right / 2)
        (level, error), best = _estimate(self.height, args, rows, within), np.full(count, -np.inf)
        np.fmax.at(best, rows, level - error)
        may_win = ~(level + error < best[rows])
        # An endless enclosure about the origin is only a node that is too far out for float64.
        if (may_win & endless & (within != 0)).any():
            raise NoFormulaError("the estimate runs off to infinity for some of the data")
        low, high = np.full(count, np.inf), np.full(count, -np.inf)
        np.minimum.at(low, rows[may_win], left[may_win])
        np.maximum.at(high, rows[may_win], right[may_win])
        return low / 2 + high / 2, np.where(low <= high, high - low, np.inf)

    def _peaks(
        self, args: Sequence[Approx], lo: np.ndarray, hi: np.ndarray, *zeros: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each peak's row, and the two sides of its enclosure."""
        far, near = np.tile(_DISTANCES, (len(lo), 1)), (zero * _NEAR_ONE for zero in zeros)
        grid = np.hstack([-far, far, np.where(lo, lo + far, hi), hi - far, *near])
        grid = np.c_[lo, np.sort(np.where((lo < grid) & (grid < hi), grid, hi)), hi]
        signs = self._signs(args, np.arange(len(lo)), grid, lo, hi)
        signs[:, [0, -1]] = 1, -1  # so that an end can be a peak
        sure = np.maximum.accumulate(np.where(signs != 0, np.arange(grid.shape[1]), 0), axis=1)
        rows, k = np.nonzero((np.take_along_axis(signs, sure, 1)[:, :-1] > 0) & (signs[:, 1:] < 0))
        left, right = grid[rows, sure[rows, k]], grid[rows, k + 1]
        due = np.flatnonzero(np.isfinite(right - left))
        while due.size:
            a, b = left[due, None], right[due, None]
            points = _rank(_rank(a) + (_rank(b) // 8 - _rank(a) // 8) * np.arange(1, 8)).view(float)
            signs = self._signs(args, rows[due], points, a, b)
            right[due] = np.where(signs < 0, points, b).min(axis=1)
            left[due] = np.where((signs > 0) & (points < right[due, None]), points, a).max(axis=1)
            due = due[(left[due] > a[:, 0]) | (right[due] < b[:, 0])]
        return rows, left, right

    def _signs(
        self, args: Sequence[Approx], rows: np.ndarray, steps: np.ndarray, *ends: np.ndarray
    ) -> np.ndarray:
        """Of the score, with a row of steps for each of `rows`; 0 in doubt or beyond the ends."""
        i, j = np.nonzero((ends[0] < steps) & (steps < ends[1]))
        score, error = _estimate(self.score, args, rows[i], steps[i, j])
        signs = np.zeros(steps.shape)
        signs[i, j] = np.where(np.abs(score) > error, np.sign(score), 0)
        return signs


def _rank(x: np.ndarray) -> np.ndarray:
    """A double's place among all doubles, and the reverse. Steps in it favour no unit."""
    bits = x.view(np.int64)
    return np.where(bits < 0, np.iinfo(np.int64).min - bits, bits)


def _estimate(f: Engine, args: Sequence[Approx], rows: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Values and errors, which allow for the errors of the arguments."""
    found = np.empty((2, rows.size))
    for block in (slice(start, start + _BLOCK) for start in range(0, rows.size, _BLOCK)):
        given = [*(arg.at(rows[block]) for arg in args), Approx(steps[block])]
        (result,), _ = f.guarded(given, Tolerance(0.5), {})
        found[0, block], found[1, block] = result.value, result.reported_error()
    return found
