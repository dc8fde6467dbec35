"""The roots of many rising functions at once, however far away they lie."""

from collections.abc import Callable

import numpy as np
from scipy.optimize.elementwise import find_root

from symcrb.errors import AccuracyError

Rising = Callable[[np.ndarray, np.ndarray], np.ndarray]  # of some points, and their functions' rows
_FARTHEST = 1e20  # steps


@np.errstate(all="ignore")
def roots(
    rising: Rising, starts: np.ndarray, steps: np.ndarray | float, tolerance: float = 1e-12
) -> np.ndarray:
    """To `tolerance` steps. It is infinite for a function that never changes sign that way."""
    steps = np.broadcast_to(steps, starts.shape)

    def heights(distances: np.ndarray, rows: np.ndarray) -> np.ndarray:
        found = rising(starts[rows] + distances * steps[rows], rows)
        if np.isnan(found).any():
            raise AccuracyError("a probability has no value where the search for a root has led")
        return np.clip(found, -1e300, 1e300)

    rows = np.arange(len(starts))
    near, sides = np.zeros(len(rows)), -np.sign(heights(np.zeros(len(rows)), rows))
    far, rows, distance, growth = sides * np.inf, rows[sides != 0], 1.0, 2.0
    while rows.size and distance < _FARTHEST:
        tried = sides[rows] * distance
        crossed = sides[rows] * heights(tried, rows) >= 0
        far[rows[crossed]], near[rows[~crossed]] = tried[crossed], tried[~crossed]
        rows, distance, growth = rows[~crossed], distance * growth, 1.5 * growth
    if (rows := np.flatnonzero(np.isfinite(far))).size:
        ends = np.sort([near[rows], far[rows]], axis=0)
        limits = {"xatol": tolerance, "xrtol": max(tolerance, 1e-15), "fatol": 0, "frtol": 0}
        found = find_root(heights, tuple(ends), args=(rows,), tolerances=limits)
        if not found.success.all():
            raise AccuracyError("the search for a root did not settle")
        far[rows] = found.x
    return starts + np.where(sides == 0, 0, far) * steps
