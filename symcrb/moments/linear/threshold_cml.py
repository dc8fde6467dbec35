"""Conditional ML after thresholding orthogonal columns, where each entry is a problem of its own.

Lengths are in units of an entry's noise. An estimate keeps the sign, or phase, of the MSL, and
its length t comes from the MSL's length y and bias b: `t + b(t) = y`, or steps towards that.
"""

from __future__ import annotations

import numpy as np

from symcrb.compiler.integration import Nodes, Pieces, integrate
from symcrb.errors import AccuracyError
from symcrb.model.linear.points import Points
from symcrb.moments.estimates import EntryMoments
from symcrb.moments.linear.truncated_normal_blocks import ball

_MOST_ITERATIONS = 100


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


def entry_moments(points: Points, steps: int | None, rtol: float) -> EntryMoments:
    """For real columns."""
    lengths = np.abs(points.theta) * points.design.norms / points.noise[:, None]
    table = np.stack([lengths.ravel(), points.radii.ravel()])
    (length, radius), where = np.unique(table, axis=1, return_inverse=True)
    shift, peak = _bias(1, length, radius)[0], np.maximum(length, radius)

    def integrand(rows: np.ndarray, anchor: np.ndarray, offset: np.ndarray) -> Nodes:
        offset = np.clip(offset, -1e100, 1e100)
        seen, noise = anchor + offset, anchor - length[rows] + offset
        # Less its value at the peak, so that a far tail keeps its digits.
        log_weight = -(anchor - peak[rows] + offset) * (noise + (peak - length)[rows]) / 2
        near = log_weight > -800
        size = np.abs(seen)
        size[near] = shrunk(1, size[near], radius[rows][near], steps)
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
    return EntryMoments(*(column[where.reshape(lengths.shape)] for column in columns))
