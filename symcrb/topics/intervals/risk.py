"""The supremum of an estimator's risk."""

from collections.abc import Mapping

import sympy as sp
from numpy.typing import ArrayLike

from symcrb.errors import NoFormulaError
from symcrb.estimators import EstimatorLike
from symcrb.model.names import Given
from symcrb.moments.request import Options
from symcrb.moments.result import Estimate, Result
from symcrb.problem.problem import Problem
from symcrb.topics.intervals.change_points import ChangePoints
from symcrb.topics.intervals.curve import Between, Curve, ParameterLine, ParameterLines, Worst
from symcrb.topics.intervals.infimum import lowest
from symcrb.topics.intervals.rule import with_regions


def worst_risk(
    problem: Problem,
    estimator: EstimatorLike,
    values: Given,
    *,
    between: Between = None,
) -> Result:
    """The supremum `.mse_trace` of the risk, over the one parameter that `values` leaves out.

    It is attained at `.at` if `.side` is 0, and else approached from above (1) or below (-1).
    `between=(low, high)` narrows the parameter's range. The other values broadcast.
    """
    source = with_regions(problem)
    risk = Problem.of(source).risk(estimator)
    try:
        estimates = [entry for cell in source.sums(risk.bound).estimates for entry in cell.column]
    except NoFormulaError as reason:
        raise NoFormulaError(
            f"a worst case needs the estimate as a formula, but {reason}"
        ) from None
    change_points = ChangePoints(source.model, sp.Tuple(*source.regions.values(), *estimates))

    def negated(point: Mapping[str, ArrayLike], method: str) -> Estimate:
        result = source.evaluate_bound(risk.bound, point, Options(method))
        return Estimate(-result.mse_trace, result.error.mse_trace)

    def search(line: ParameterLine) -> tuple[Worst, str]:
        curve = Curve(line, negated, is_probability=False)
        grid = change_points.grid(line, change_points.crossings(line))
        worst = lowest(curve, grid, far=not source.model.has_counts)
        return worst._replace(value=-worst.value), curve.method

    return ParameterLines(source, risk.names, values, between).each(search, "mse_trace")
