"""Places near which a curve can change fast, and points that look at them on every scale."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache

import numpy as np
import sympy as sp

from symcrb.algebra.inequalities import Above, thresholds
from symcrb.algebra.kinks import switches
from symcrb.compiler.kernels import Program
from symcrb.deadline import TimeLimit
from symcrb.errors import NoFormulaError
from symcrb.model.model import Model
from symcrb.model.sample import Repeated, SampleSum
from symcrb.moments.formula.conditioned import Conditioned
from symcrb.moments.formula.law import where
from symcrb.moments.quadrature.numbers import Wanted, numbers
from symcrb.special.rounding import Ceiling, Floor
from symcrb.topics.intervals.curve import ParameterLine

_FINEST, _WIDEST = 2.0**-20, 2.0**6  # of a change point's size, and of the largest size


class ChangePoints:
    """`shapes` holds the regions and the statistics; `formula` is the curve's own, if known."""

    def __init__(self, model: Model, shapes: sp.Tuple, formula: sp.Expr = sp.S.Zero) -> None:
        self.model, self.shapes, self.formula = model, shapes, formula
        self._kinks = cache(self._solve_kinks)
        self._log_variances = cache(self._derive_log_variances)
        self._crossings = cache(self._find_crossings)

    def crossings(self, line: ParameterLine) -> np.ndarray:
        """Where each test in the regions or the statistics is as likely to pass as to fail."""
        found = [np.empty(0)]
        for log_variance in self._log_variances():
            used = tuple((s, v) for s, v in line.fixed.items() if s in log_variance.free_symbols)
            found.append(self._crossings(log_variance, line.symbol, line.lo, line.hi, used))
        return np.concatenate(found)

    def kinks(self, line: ParameterLine) -> np.ndarray:
        """Where the formula passes from one case to another."""
        kinks = self._kinks(line.symbol)
        found = np.array([float(plain(kink, line.fixed)) for kink in kinks])
        return found[line.holds(found)]

    def grid(self, line: ParameterLine, marks: Iterable[float] = ()) -> np.ndarray:
        """Points at doubling distances from zero, from each mark and from a finite end."""
        ends = [end for end in (line.lo, line.hi) if np.isfinite(end)]
        marks = np.unique([*marks, *ends])
        laws = (observation.log_density for observation in self.model.observations)
        typed = sp.Tuple(self.shapes, *laws).atoms(sp.Rational, sp.Float)
        copies = {o.size for o in self.model.observations if isinstance(o, Repeated)}
        given = [value for symbol, value in line.fixed.items() if symbol not in copies]
        sizes = np.abs([1.0, *map(float, typed), *given, *ends])
        sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
        reach = _WIDEST * max(sizes.max(), np.abs(marks).max(initial=0))
        points = [np.linspace(line.lo, line.hi, 17) if len(ends) == 2 else np.empty(0)]
        for mark in (0.0, *marks):
            nearest, furthest = (abs(mark), abs(mark)) if mark else (sizes.min(), reach)
            distances = 2.0 ** np.arange(np.floor(np.log2(_FINEST * nearest)), np.log2(furthest))
            points.append(mark + np.r_[0, distances, -distances])
        found = np.unique(np.concatenate(points))
        return found[line.holds(found)]

    def _solve_kinks(self, symbol: sp.Symbol) -> list[sp.Expr]:
        found: set[sp.Expr] = set()
        for gap in switches(self.formula, symbol):
            if gap.free_symbols <= self.formula.free_symbols and not gap.has(Floor, Ceiling):
                # One that cannot be solved for shows as a bend, on which the search closes in.
                with suppress(NoFormulaError):
                    solved = TimeLimit.KINK.attempt(lambda: thresholds(gap > 0, symbol, False))  # noqa: B023
                    found |= {edge.args[0] for edge in (solved or sp.true).atoms(Above)}
        return list(sp.ordered(found))

    def _derive_log_variances(self) -> list[sp.Expr]:
        """log P (1 - P) for each test. It peaks at P = 1/2, and keeps a slope far from there."""
        sums = {node: sp.Dummy(real=True) for node in self.shapes.atoms(SampleSum)}
        scalars = [s for o in self.model.observations if o.single is o for s in o.symbols]
        hidden, back = self.shapes.xreplace(sums), {dummy: node for node, dummy in sums.items()}
        gaps = set().union(*(switches(hidden, x) for x in (*scalars, *back)))
        log_variances = []
        for gap in sp.ordered({gap.xreplace(back) for gap in gaps}):
            with suppress(NoFormulaError):
                laws = [Conditioned(self.model.observations, t, True) for t in (gap > 0, gap <= 0)]
                log_variances.append(
                    sp.Add(*(where(w.possible, w.log_probability, -sp.oo) for w in laws))
                )
        return log_variances

    def _find_crossings(
        self, log_variance: sp.Expr, symbol: sp.Symbol, lo: float, hi: float, fixed: tuple
    ) -> np.ndarray:
        line = ParameterLine(symbol, lo, hi, dict(fixed))

        def height(points: np.ndarray) -> np.ndarray:
            wanted = {"log": Wanted(log_variance, strict=False)}
            return numbers(wanted, line.values(points), 1e-4)["log"].value

        points = self.grid(line)
        level = height(points)
        rises = level[1:-1] > level[:-2] + 1e-6
        (peaks,) = np.nonzero(rises & (level[1:-1] + 1e-6 >= level[2:]))
        left, right = points[peaks], points[peaks + 2]
        rows = np.arange(peaks.size)
        for _ in range(20 if peaks.size else 0):
            trial = np.linspace(left, right, 9, axis=-1)
            level = height(trial)
            top = np.clip(level.argmax(axis=-1), 1, 7)
            left, right = trial[rows, top - 1], trial[rows, top + 1]
            if (level.min(axis=-1) > level.max(axis=-1) - 1).all():
                break
        return (left + right) / 2


@cache
def _program(expr: sp.Expr) -> Program:
    return Program([expr], sorted(expr.free_symbols, key=str))


def plain(expr: sp.Expr, values: Mapping) -> np.ndarray:
    """In float64, and NaN where it is undefined."""
    program = _program(expr)
    with np.errstate(all="ignore"):
        (value,) = program.plain(*(np.asarray(values[s], dtype=float) for s in program.args))
    return value
