"""Newton's method on many concave problems at once, some of which may have no maximum."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from symcrb.errors import AccuracyError

# From rows and their points (unknowns, rows) to heights, slopes, and minus the Hessians. The rows
# are on the last axis, and one point may stand for all.
Local = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]]
_MOST_STEPS = 300
ROUGH, FINE = 0.3, 1e-4  # twice the gain that a last step may bring
_LEVEL = 1e-9  # the same, where the height has levelled out
_STEADY = 0.3  # the change in the log determinant of the curvature, over one step
_FLAT = 1e-12  # a curvature, where the usual one is 1


class Summits(NamedTuple):
    """With the rows on the last axis."""

    points: np.ndarray
    heights: np.ndarray  # suprema
    escapes: np.ndarray  # the direction in which the height rises for ever, or else zero
    doubts: np.ndarray  # of the heights, generously


def ascend(local: Local, starts: np.ndarray, count: int, near: float) -> Summits:
    """Near a peak the curvature settles. On the way to infinity it falls at every step."""
    rows = np.arange(count)
    points, steps = starts + np.zeros(count), np.zeros((len(starts), count))
    heights, volumes = np.full(count, -np.inf), np.full(count, np.nan)
    escapes, doubts, there = np.zeros_like(points), np.zeros(count), starts
    for _ in range(_MOST_STEPS):
        height, slope, curvature = local(rows, there)
        step, pivots = _solved(curvature, slope)
        gain, volume = np.einsum("in,in->n", step, slope), np.log(pivots).sum(axis=0)
        rounding = 1e-9 + 1e-12 * np.abs(height)
        better = np.isfinite(height + gain) & (height >= heights[rows] - rounding)
        change, flat = volume - volumes[rows], (pivots < 100 * _FLAT).any(axis=0)
        arrived = better & (gain < near) & (np.abs(change) < _STEADY) & ~flat
        escaped = better & (gain < _LEVEL) & ((change < -_STEADY) | flat)
        points[:, rows] = np.where(better, there + step * arrived, points[:, rows])
        heights[rows] = np.where(better, height + arrived * gain / 2, heights[rows])
        steps[:, rows] = np.where(better, step, steps[:, rows] / 4)
        volumes[rows] = np.where(better, volume, np.nan)
        doubts[rows] = gain
        escapes[:, rows[escaped]] = step[:, escaped]
        if not (rows := rows[~(arrived | escaped)]).size:
            return Summits(points, heights, escapes, doubts)
        there = points[:, rows] + steps[:, rows]
    raise AccuracyError(
        "the likelihood of some draws rises without limit, or float64 cannot resolve its maximum"
    )


def _solved(matrices: np.ndarray, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Solutions and pivots, by elimination along the batch. LAPACK fails all if one is singular."""
    matrices, vectors, size = matrices.copy(), vectors.copy(), len(vectors)
    pivots = np.empty(matrices.shape[1:])
    for j in range(size):
        pivots[j] = np.maximum(matrices[j, j], _FLAT)
        ratios = matrices[j + 1 :, j] / pivots[j]
        matrices[j + 1 :, j + 1 :] -= ratios[:, None] * matrices[j, j + 1 :]
        vectors[j + 1 :] -= ratios * vectors[j]
    for j in reversed(range(size)):
        vectors[j] -= (matrices[j, j + 1 :] * vectors[j + 1 :]).sum(axis=0)
        vectors[j] /= pivots[j]
    return vectors, pivots
