"""Newton's method with a trust region, on many small problems at once."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

_MOST_STEPS = 200
_TOLERANCE = 1e-6  # in units of a standard deviation, where the curvature is about 1


class Surface(NamedTuple):
    """Functions of (rows, points). `place` maps points to where their convergence is judged."""

    height: Callable[[np.ndarray, np.ndarray], np.ndarray]  # -inf outside the domain
    slope: Callable[[np.ndarray, np.ndarray], np.ndarray]
    place: Callable[[np.ndarray], np.ndarray]


class Summit(NamedTuple):
    points: np.ndarray
    heights: np.ndarray
    reached: np.ndarray


def climb(surface: Surface, start: np.ndarray) -> Summit:
    """A local maximum for each row of `start`."""
    points, rows = start.copy(), np.arange(len(start))
    with np.errstate(all="ignore"):
        heights, radius = surface.height(rows, points), np.full(len(start), 8.0)
        reached, rows = np.zeros(len(start), bool), rows[np.isfinite(heights)]
        for _ in range(_MOST_STEPS):
            if not rows.size:
                break
            here = points[rows]
            step = _step(surface, rows, here, radius[rows])
            tried = surface.height(rows, here + step)
            better, length = tried >= heights[rows], np.linalg.norm(step, axis=1)
            points[rows[better]], heights[rows[better]] = (here + step)[better], tried[better]
            radius[rows] = np.where(better, np.maximum(radius[rows], 2 * length), length / 4)
            # A positive parameter that falls to zero takes long steps that no longer move it.
            moved = np.where(step < 0, surface.place(here + step) - surface.place(here), step)
            done = (np.abs(moved) <= _TOLERANCE * (1 + np.abs(here))).all(axis=1)
            reached[rows[done]] = True
            rows = rows[~done & np.isfinite(length)]
        # A height that never falls again is approached at infinity, and is no maximum.
        further = 2 * points - start
        far = np.abs(surface.place(further) - surface.place(points)).max(axis=1, initial=0) > 3
        rows = np.flatnonzero(far & reached)
        if rows.size:
            reached[rows] = surface.height(rows, further[rows]) < heights[rows] - 1e-9
    return Summit(points, heights, reached)


def _step(surface: Surface, rows: np.ndarray, here: np.ndarray, radius: np.ndarray) -> np.ndarray:
    slope, nudges = surface.slope(rows, here), 1e-5 * (1 + np.abs(here))
    changes = [surface.slope(rows, here + nudges * axis) - slope for axis in np.eye(here.shape[1])]
    curvature = np.nan_to_num(np.stack(changes, axis=1) / nudges[..., None], posinf=0, neginf=0)
    sizes, axes = np.linalg.eigh((curvature + curvature.mT) / 2)
    along = np.einsum("ni,nij->nj", slope, axes)
    sizes = np.maximum(np.abs(sizes), np.abs(along) / radius[:, None] + 1e-300)
    return np.einsum("nj,nij->ni", along / sizes, axes)
