"""Conditional ML after thresholding orthogonal columns, where each entry is a problem of its own.

Lengths are in units of an entry's noise. An estimate keeps the sign, or phase, of the MSL, and
its length t comes from the MSL's length y and bias b: `t + b(t) = y`, or steps towards that.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from symcrb.compiler.integration import Nodes, Pieces, integrate
from symcrb.errors import AccuracyError, NoFormulaError
from symcrb.model.estimators import as_cml
from symcrb.model.linear.design import require_full_size
from symcrb.model.linear.points import Points
from symcrb.moments.linear.orthogonal_threshold import separable_cell, separable_errors
from symcrb.moments.linear.refinement import Fields
from symcrb.moments.linear.rules import Everything, Threshold
from symcrb.moments.linear.truncated_normal_blocks import ball
from symcrb.moments.quadrature.numbers import Estimate
from symcrb.moments.request import Request

if TYPE_CHECKING:
    from symcrb.moments.linear.problem import LinearProblem
    from symcrb.moments.linear.results import LinearCell, LinearErrors

_MOST_ITERATIONS = 100


def is_entrywise(problem: LinearProblem, points: Points) -> bool:
    thresholded = isinstance(problem.rule, Threshold | Everything) and not problem.nuisance
    return thresholded and points.design.orthogonal


def radii(problem: LinearProblem, points: Points) -> np.ndarray:
    """(points, M): the threshold, in each entry's units."""
    level = problem.rule.level(points.constants) if isinstance(problem.rule, Threshold) else 0.0
    return (level / points.noise)[:, None] / points.design.norms


def _bias(parts: int, length: np.ndarray, radius: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """b(t), which is odd, and the slope of `t + b(t)`, which is the conditional variance."""
    side = ball(parts, np.abs(length), radius, True, False)
    return np.sign(length) * side.mean[..., 0], side.cov[..., 0, 0]


def shrunk(parts: int, seen: np.ndarray, radius: np.ndarray, steps: int | None) -> np.ndarray:
    """The estimate's length, for flat arrays of lengths `seen` beyond `radius`."""
    length = seen.copy()
    for _ in range(steps or 0):
        length = seen - _bias(parts, length, radius)[0]
    if steps:
        return length
    lo, hi, rows = np.zeros_like(seen), seen.copy(), np.arange(len(seen))
    for _ in range(_MOST_ITERATIONS):
        if not rows.size:
            return length
        here = length[rows]
        bias, slope = _bias(parts, here, radius[rows])
        excess = here - seen[rows] + bias
        lo[rows], hi[rows] = np.where(excess > 0, (lo[rows], here), (here, hi[rows]))
        newton = here - excess / slope
        inside = (lo[rows] <= newton) & (newton <= hi[rows])
        length[rows] = np.where(inside, newton, (lo[rows] + hi[rows]) / 2)
        rows = rows[np.abs(excess) > 1e-13 * seen[rows]]
    raise AccuracyError("the conditional likelihood equation did not settle at these values")


class _Moments(NamedTuple):
    """Given that the entry is selected, as arrays (points, M), for a positive true value."""

    bias: np.ndarray
    square: np.ndarray  # of the error
    gradient: np.ndarray  # of the estimate's mean
    doubt: np.ndarray  # the error of each, relative to its natural size


def _moments(problem: LinearProblem, estimator: Any, points: Points, rtol: float) -> _Moments:
    if (cml := as_cml(estimator)) is None:
        raise NoFormulaError("")
    if not is_entrywise(problem, points) or points.design.parts == 2:
        raise NoFormulaError("CML is integrated only for thresholding of real, orthogonal columns")
    lengths = np.abs(points.theta) * points.design.norms / points.noise[:, None]
    table = np.stack([lengths.ravel(), radii(problem, points).ravel()])
    (length, radius), where = np.unique(table, axis=1, return_inverse=True)
    shift, peak = _bias(1, length, radius)[0], np.maximum(length, radius)

    def integrand(rows: np.ndarray, anchor: np.ndarray, offset: np.ndarray) -> Nodes:
        offset = np.clip(offset, -1e100, 1e100)
        seen, noise = anchor + offset, anchor - length[rows] + offset
        # Less its value at the peak, so that a far tail keeps its digits.
        log_weight = -(anchor - peak[rows] + offset) * (noise + (peak - length)[rows]) / 2
        near = log_weight > -800
        size = np.abs(seen)
        size[near] = shrunk(1, size[near], radius[rows][near], cml.steps)
        error = np.sign(seen) * size - length[rows]
        values = np.array([np.ones_like(error), error, error**2, error * (noise - shift[rows])])
        return Nodes(log_weight, values, 1e-15 * np.abs(log_weight), 1e-13 * np.abs(values))

    count, infinity = len(length), np.full(len(length), np.inf)
    ends = np.r_[-infinity, radius, peak], np.r_[-radius, peak, infinity]
    totals = integrate(integrand, Pieces(np.tile(np.arange(count), 3), *ends, count), 4, rtol / 100)
    doubt = (totals.error / totals.size).sum(axis=0) + 1e-15 * peak
    if not (doubt <= rtol).all():
        raise AccuracyError(f"quadrature cannot reach a relative error of {rtol:g} for CML here")
    columns = (*(totals.value[1:] / totals.value[0]), doubt)
    return _Moments(*(column[where.reshape(lengths.shape)] for column in columns))


def conditional_errors(errors: LinearErrors, points: Points, request: Request) -> Fields:
    found = _moments(errors.problem, errors.estimator, points, request.rtol)

    def estimated(above: Any) -> tuple[np.ndarray, np.ndarray]:
        above.doubt = above.doubt + found.doubt
        risk, bound = found.square - found.bias**2, found.gradient**2 / above.along
        bias = above.scale * found.bias * above.direction * (points.theta != 0)
        return risk if errors.kind == "risk" else bound, bias

    return separable_errors(errors, points, request, estimated)


def conditional_cell(
    cell: LinearCell, estimator: Any, expect: Any, points: Points, request: Request
) -> Fields:
    problem = cell.problem
    if cell.event is not None or expect is not None:
        raise NoFormulaError("")
    found = _moments(problem, estimator, points, request.rtol)
    mask, true = np.isin(np.arange(points.design.size), cell.support), list(problem.true)
    fields = separable_cell(cell, False, points, request)
    empty: Any = fields["log_probability"]
    mask = np.where(np.isneginf(empty.value)[:, None], np.nan, mask)
    scale = mask * points.noise[:, None] / points.design.norms
    bias = scale * found.bias * np.sign(points.theta), scale * found.doubt * np.sqrt(found.square)

    def gradient(*diagonals: np.ndarray) -> Estimate:
        require_full_size(points.design.size, "the bias gradient", "Use a bound's diagonal")
        selector = np.eye(points.design.size)[:, true]
        return Estimate(*((mask * diagonal)[..., None] * selector for diagonal in diagonals))

    return {
        **fields,
        "bias": Estimate(*(part[..., None] for part in bias)),
        "bias_gradient": partial(gradient, found.gradient - 1, found.doubt * (1 + found.square)),
    }
