"""A confidence interval after selection, and its coverage."""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import replace
from functools import cached_property, partial
from numbers import Real

import numpy as np
import sympy as sp
from scipy import optimize
from sympy.logic.boolalg import Boolean

from symcrb.algebra.singular import Pinned
from symcrb.errors import LimitError, ModelError, NoFormulaError
from symcrb.estimators import EstimatorLike
from symcrb.model.names import Given
from symcrb.moments.declared.exact import Exact
from symcrb.moments.declared.regions import Region
from symcrb.moments.declared.simulation import sample_cell
from symcrb.moments.declared.sweep import Route, Sweep
from symcrb.moments.estimates import CellQuery
from symcrb.moments.formula.unsolved import is_closed
from symcrb.moments.quadrature.numbers import Wanted
from symcrb.moments.quadrature.special_points import Values
from symcrb.moments.request import Method, Options, Request
from symcrb.moments.result import Estimate, Result
from symcrb.problem.display import notebook, published
from symcrb.problem.problem import Problem
from symcrb.topics.intervals.change_points import ChangePoints
from symcrb.topics.intervals.curve import Between, Curve, ParameterLine, ParameterLines, Worst
from symcrb.topics.intervals.infimum import lowest
from symcrb.topics.intervals.jumps import BUDGETS, Jumps
from symcrb.topics.intervals.rule import (
    IntervalRule,
    read_rule,
    read_target,
    with_regions,
)

_FEW_JUMPS = 8  # up to this many, the grid closes in on each
_RATIO, _STEPS = 4.0, 40
_MOST_WIDENINGS = 2  # widenings after which the coverage still vanishes at infinity
_RTOL, _NOISE = 1e-11, 1e-7


class ConfidenceInterval:
    """A closed interval for one parameter, reported after the problem's selection.

    `rule` is a half-width about the estimate, or a pair `(lower, upper)`, in the observations and
    known constants. `{support: rule}` gives each cell its own, with `otherwise` for the rest. The
    estimate is 0 where the parameter is not selected. Pairs need no estimator: pass None.
    """

    def __init__(
        self,
        problem: Problem,
        estimator: EstimatorLike | None,
        rule: IntervalRule,
        *,
        param: sp.Symbol | None = None,
    ) -> None:
        source = with_regions(problem)
        position = read_target(source, param)
        self._source, self.param = source, source.params[position]
        self._ends, self._names = read_rule(source, estimator, rule, position)
        self._target = target = source.model.truth[position]
        self._events = [
            region & (lower <= target) & (target <= upper) for region, lower, upper in self._ends
        ]
        self._cells = list(map(self._cell, self._events))

    @cached_property
    def coverage(self) -> sp.Expr:
        """The probability that the interval holds the parameter."""
        return published("the coverage", self._names, self._formula)

    def evaluate(
        self,
        values: Given,
        *,
        method: Method = "auto",
        rtol: float | None = None,
        seed: int = 0,
        executor: Executor | None = None,
    ) -> Result:
        """`.coverage` at the values, which broadcast."""
        bound = self._source.bind(values, self._names)

        def sampled(part: Values, request: Request, pinned: Pinned) -> Result:
            covers = self._cell(sp.Or(*self._events))
            found = sample_cell(covers, CellQuery(covers.support), None, part, request, pinned)
            coverage = Estimate(found.probability, found.error.probability)
            return Result("sampling", {"coverage": coverage})

        exact = partial(self._exact, offset=0)
        return self._source.sweep(exact, sampled, bound, Options(method, rtol, seed, executor))

    def infimum(self, values: Given, *, between: Between = None) -> Result:
        """The lowest `.coverage`, over the one parameter that `values` leaves out.

        It is attained at `.at` if `.side` is 0, and else approached from above (1) or below (-1).
        `between=(low, high)` narrows the parameter's range. The other values broadcast.
        """
        return ParameterLines(self._source, self._names, values, between).each(
            self._lowest, "coverage"
        )

    def shortest(
        self,
        width: sp.Symbol | str,
        level: float,
        values: Given,
        *,
        between: Between = None,
    ) -> Result:
        """The least positive `.value` of the constant `width` that makes the infimum `level`.

        The interval must grow with that constant. `.at` and `.side` tell where it binds.
        """
        if not (isinstance(level, Real) and 0 < level < 1):
            raise ModelError(f"level must be a number between 0 and 1, such as 0.95, not {level!r}")
        constant = self._constant(width, values)

        def search(line: ParameterLine) -> tuple[Worst, str]:
            methods = []

            def infimum(value: float) -> Worst:
                worst, method = self._lowest(replace(line, fixed={**line.fixed, constant: value}))
                methods.append(method)
                return worst

            return _least_width(infimum, float(level), constant.name), methods[-1]

        return ParameterLines(self._source, self._names, values, between).each(search, "value")

    def _exact(self, values: Values, request: Request, pinned: Pinned, offset: int) -> Result:
        """An `offset` of 1 makes the tolerance absolute, which spares mpmath the far tails."""

        def wanted(closed: bool, pinned: Pinned) -> dict[str, Wanted]:
            cells = [cell.moments(closed, pinned) for cell in self._cells]
            total = sp.Add(offset, *(cell.probability for cell in cells))
            provisos = set().union(*(cell.law.provisos for cell in cells))
            return {"coverage": Wanted(total, strict=False, provisos=provisos)}

        exact = Exact(wanted, values, request, pinned)
        value, error = exact.found["coverage"]
        exact.pass_on(np.isnan(value))
        return Result(request.method, {"coverage": Estimate(value - offset, error)})

    def _searched(self, values: Given, method: str) -> Estimate:
        routes: dict[str, Route] = {method: partial(self._exact, offset=1)}
        sweep = Sweep(routes, self._source.model.divisors, Options(method))
        found = sweep.evaluate(self._source.bind(values, self._names))
        return Estimate(found.coverage, found.error.coverage)

    def _constant(self, width: sp.Symbol | str, values: Given) -> sp.Symbol:
        used = sp.Tuple(*self._statistics).free_symbols - self._source.model.inputs
        constants = {s.name: s for s in self._names.twins.values() if s in used}
        if str(width) not in constants:
            raise ModelError(f"{width} is not among the interval's constants, {sorted(constants)}")
        if str(width) in map(str, values):
            raise ModelError(f"{width} is to be found, so it takes no value")
        return constants[str(width)]

    def _lowest(self, line: ParameterLine) -> tuple[Worst, str]:
        curve, change_points = Curve(line, self._searched), self._change_points
        curve(change_points.grid(line)[:1])  # finds the method, and any value that is missing
        marks = np.r_[change_points.crossings(line), change_points.kinks(line)]
        # Along any other parameter the event stands still, so its probability is smooth.
        source = self._jumps if line.symbol == self._target else Jumps(self._source.model, [])
        jumps, runs = source.on(line, BUDGETS[curve.method], marks)
        if len(jumps) <= _FEW_JUMPS:
            marks = np.r_[marks, jumps.mean(axis=1)]
        grid = change_points.grid(line, marks)
        worst = lowest(curve, grid, far=not source.counts, jumps=jumps, runs=runs)
        return worst._replace(value=min(max(worst.value, 0.0), 1.0)), curve.method

    @cached_property
    def _change_points(self) -> ChangePoints:
        shapes = sp.Tuple(*self._source.regions.values(), *self._statistics)
        try:
            formula = self._formula()
        except NoFormulaError as reason:
            raise NoFormulaError(
                f"an infimum needs a formula or quadrature, but {reason}"
            ) from None
        return ChangePoints(
            self._source.model, shapes, formula if is_closed(formula) else sp.S.Zero
        )

    @cached_property
    def _jumps(self) -> Jumps:
        return Jumps(self._source.model, self._statistics)

    @property
    def _statistics(self) -> list[sp.Expr]:
        return [end for _, lower, upper in self._ends for end in (lower, upper)]

    def _cell(self, event: Boolean) -> Region:
        return Region(
            self._source.model, tuple(range(len(self._source.params))), event, self._names
        )

    def _formula(self) -> sp.Expr:
        return sp.Add(*(cell.moments(True).probability for cell in self._cells))

    def _repr_latex_(self) -> str | None:
        return notebook(lambda: {"coverage": self.coverage})

    def __repr__(self) -> str:
        return f"<confidence interval for {self.param}>"


def _least_width(infimum: Callable[[float], Worst], level: float, name: str) -> Worst:
    """The constant, with the place where the coverage is lowest just short of it."""
    seen: dict[float, Worst] = {}

    def excess(width: float) -> float:
        if width not in seen:
            seen[width] = infimum(width)
            _require_rising(seen, name)
        return seen[width].value - level

    width, shrink = 1.0, excess(1.0) >= 0
    for step in range(_STEPS):
        previous, width = width, width / _RATIO if shrink else width * _RATIO
        if (excess(width) >= 0) != shrink:
            # With counts the infimum jumps with the width, and Brent's method then bisects.
            optimize.brentq(excess, previous, width, xtol=1e-300, rtol=_RTOL, maxiter=500)
            return _bracketed(seen, level)
        if step >= _MOST_WIDENINGS and np.isinf(seen[width].at) and seen[width].value < _NOISE:
            break
    worst = seen[width]
    if shrink:
        return worst._replace(value=0.0, error=width)
    raise LimitError(
        f"no {name} up to {width:g} is honest: the coverage still falls to {worst.value:.3g} at "
        f"{worst.at:g}. Let the width grow with the estimate, or narrow the range with between="
    )


def _bracketed(seen: dict[float, Worst], level: float) -> Worst:
    enough = min(width for width, worst in seen.items() if worst.value >= level)
    short = max(width for width in seen if width < enough)
    # Rounded up, since jumps that nearly meet were taken to meet.
    return seen[short]._replace(value=enough * (1 + _RTOL), error=3 * _RTOL * enough)


def _require_rising(seen: dict[float, Worst], name: str) -> None:
    if (np.diff([seen[width].value for width in sorted(seen)]) < -_NOISE).any():
        raise ModelError(f"the lowest coverage must rise with {name}, as it does with a half-width")
