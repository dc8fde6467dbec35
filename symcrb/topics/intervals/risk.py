"""The supremum of an estimator's risk."""

from collections.abc import Mapping
from typing import Any

import sympy as sp

from symcrb.errors import NoFormulaError
from symcrb.moments.quadrature.numbers import Estimate
from symcrb.moments.result import Result
from symcrb.problem.problem import Problem
from symcrb.topics.intervals.change_points import Landmarks
from symcrb.topics.intervals.curve import Curve, Line, Lines, Worst
from symcrb.topics.intervals.rule import with_regions
from symcrb.topics.intervals.search import lowest


def worst_risk(
    problem: Problem, estimator: Any, values: Mapping[Any, Any], *, between: Any = None
) -> Result:
    """The supremum `.mse_trace` of the risk, over the one parameter that `values` leaves out.

    It is attained at `.at` if `.side` is 0, and else approached from above (1) or below (-1).
    `between=(low, high)` narrows the parameter's range. The other values broadcast.
    """
    problem = with_regions(problem)
    risk = problem.risk(estimator)
    try:
        estimates = [entry for cell in risk.estimates.values() for entry in cell.column]
    except NoFormulaError as reason:
        raise NoFormulaError(
            f"a worst case needs the estimate as a formula, but {reason}"
        ) from None
    landmarks = Landmarks(problem.model, sp.Tuple(*problem.regions.values(), *estimates))

    def negated(point: Mapping[str, Any], method: str) -> Estimate:
        result = risk.evaluate(point, method=method)
        return Estimate(-result.mse_trace, result.error.mse_trace)

    def search(line: Line) -> tuple[Worst, str]:
        curve = Curve(line, negated, is_probability=False)
        grid = landmarks.grid(line, landmarks.crossings(line))
        worst = lowest(curve, grid, far=not problem.model.has_counts)
        return worst._replace(value=-worst.value), curve.method

    return Lines(problem, risk.names, values, between).each(search, "mse_trace")
