"""Newton's method with a trust region, on many small problems at once."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from symcrb.moments.sampling.declared.expressions import Batch, rows_of
from symcrb.moments.sampling.maxima.likelihood import Likelihood

_MOST_STEPS = 200
_TOLERANCE = 1e-6  # in units of a standard deviation, where the curvature is about 1
_LAST_STEP = 1e-3  # a full Newton step this short leaves an error of its square
_EPS = np.finfo(float).eps


class Maxima(NamedTuple):
    values: np.ndarray
    heights: np.ndarray
    reached: np.ndarray

    def at(self, rows: np.ndarray) -> Maxima:
        return Maxima(*(part[rows] for part in self))


@dataclass(frozen=True)
class Coordinates:
    """Coordinates in which a standard deviation is about 1. A scale is on a logarithmic axis."""

    origin: np.ndarray
    widths: np.ndarray  # about a standard deviation of each estimate
    logarithmic: np.ndarray
    lo: np.ndarray
    hi: np.ndarray
    directions: np.ndarray  # of the axes
    nulls: np.ndarray

    @property
    def units(self) -> np.ndarray:
        return self.widths / np.where(self.logarithmic, self.origin, 1.0)

    def values(self, points: np.ndarray) -> np.ndarray:
        shift = points * self.units @ self.directions
        if not self.logarithmic.any():
            return self.origin + shift
        return np.where(self.logarithmic, self.origin * np.exp(shift), self.origin + shift)

    def points(self, values: np.ndarray) -> np.ndarray:
        logs = np.log(values / self.origin)
        return np.where(self.logarithmic, logs, self.along(values - self.origin)) / self.units

    def along(self, differences: np.ndarray) -> np.ndarray:
        return differences @ np.linalg.inv(self.directions)

    @property
    def box(self) -> list[np.ndarray]:
        """The bounds, in these coordinates. Only an unbounded axis is ever coupled to another."""
        ends = (self.lo, self.hi)
        return [
            np.where(self.logarithmic, np.log(end / self.origin), end - self.origin) / self.units
            for end in ends
        ]

    def moved(self, values: np.ndarray, steps: np.ndarray) -> np.ndarray:
        return np.clip(self.values(self.points(values) + steps), self.lo, self.hi)


@dataclass(frozen=True)
class Ascent:
    """With `pooled`, each point's height is the mean over all the draws."""

    likelihood: Likelihood
    chart: Coordinates
    data: Batch
    free: np.ndarray  # (points, unknowns). The others are null.
    pooled: int = 0  # the number of draws

    def climb(self, starts: np.ndarray) -> Maxima:
        """A local maximum for each row of `starts`."""
        found = self._climb(starts, self.free)
        # A kink in one unknown stops a joint step, so then each takes its turn alone.
        for _ in range(2 * (self.likelihood.has_kinks and starts.shape[1] > 1)):
            for alone in np.eye(starts.shape[1], dtype=bool):
                found = self._climb(found.values, self.free & alone)
        return found

    def _climb(self, starts: np.ndarray, movable: np.ndarray) -> Maxima:
        chart, rows = self.chart, np.arange(len(starts))
        lo, hi = chart.box
        points = np.where(self.free, np.clip(chart.points(starts), lo, hi), 0.0)
        heights, radius = self._height(rows, points), np.full(len(starts), 8.0)
        reached, rows = np.zeros(len(starts), bool), rows[np.isfinite(heights)]
        for _ in range(_MOST_STEPS):
            if not rows.size:
                break
            here = points[rows]
            step = self._step(rows, here, radius[rows], movable[rows])
            tried = self._height(rows, there := np.clip(here + step, lo, hi))
            better, length = tried >= heights[rows], np.linalg.norm(step, axis=1)
            converging = length < np.minimum(_LAST_STEP, radius[rows] / 2)
            # A step that gains nothing is on a flat top, or below the rounding of the height.
            grown = np.maximum(radius[rows], 2 * length)
            radius[rows] = np.where(tried > heights[rows], grown, length / 4)
            points[rows[better]], heights[rows[better]] = there[better], tried[better]
            # A scale that falls to zero takes long steps that no longer move it.
            fall = step * np.exp(np.minimum(here * chart.units, 0))
            moved = np.where(chart.logarithmic & (step < 0), fall, step)
            done = converging | (np.abs(moved) <= _TOLERANCE).all(axis=1)
            reached[rows[done]] = True
            rows = rows[~done & np.isfinite(length)]
        return Maxima(self._values(slice(None), points), heights, reached)

    def _values(self, rows: np.ndarray | slice, points: np.ndarray) -> np.ndarray:
        inside = np.clip(self.chart.values(points), self.chart.lo, self.chart.hi)
        return np.where(self.free[rows], inside, self.chart.nulls)

    def _height(self, rows: np.ndarray, points: np.ndarray) -> np.ndarray:
        heights = self.likelihood.height(*self._arguments(rows, points))
        return heights.reshape(len(rows), -1).mean(axis=1) if self.pooled else heights

    def _slope(self, rows: np.ndarray, points: np.ndarray) -> np.ndarray:
        slopes, chart = self.likelihood.slope(*self._arguments(rows, points)), self.chart
        if self.pooled:
            slopes = slopes.reshape(len(rows), self.pooled, -1).mean(axis=1)
        stretch = chart.units * np.where(chart.logarithmic, chart.values(points), 1.0)
        free = self.free[rows]
        return np.where(free, np.where(free, slopes, 0.0) @ chart.directions.T * stretch, 0.0)

    def _arguments(self, rows: np.ndarray, points: np.ndarray) -> tuple[Batch, np.ndarray]:
        values = self._values(rows, points)
        if self.pooled:
            draws = np.tile(np.arange(self.pooled), len(rows))
            return rows_of(self.data, draws), np.repeat(values, self.pooled, axis=0)
        return self.data if len(rows) == len(self.free) else rows_of(self.data, rows), values

    def _step(
        self, rows: np.ndarray, here: np.ndarray, radius: np.ndarray, movable: np.ndarray
    ) -> np.ndarray:
        lo, hi = self.chart.box
        eye = np.eye(here.shape[1])
        # Far from zero, the least change that float64 can show may be much of a unit.
        nudges = 1e-5 + 256 * _EPS * (np.abs(self.chart.origin / self.chart.widths) + np.abs(here))
        nudges = np.where(here + nudges > hi, -nudges, nudges)
        slope = self._slope(rows, here)
        at_lo, at_hi = here <= lo, here >= hi
        # At a removable 0/0, as in a sinc, the slope is taken from just beside it.
        if (lost := np.isnan(slope).any(axis=1, keepdims=True)).any():
            nudges = np.where(lost, 10 * nudges, nudges)
            slope = self._slope(rows, here := here + lost * nudges)
        changes = [
            self._slope(rows, here + nudges * axis) - slope if used else 0 * slope
            for axis, used in zip(eye, map(np.any, movable.T), strict=True)
        ]
        curvature = np.nan_to_num(np.stack(changes, axis=1) / nudges[..., None], posinf=0, neginf=0)
        held = (at_lo & (slope < 0)) | (at_hi & (slope > 0))
        moving = movable & ~held & ((slope != 0) | curvature.any(axis=1))
        slope = np.where(moving, np.clip(slope, -1e300, 1e300), 0.0)
        curvature = np.where(
            moving[:, None] & moving[..., None], (curvature + curvature.mT) / 2, eye
        )
        sizes, axes = (
            np.linalg.eigh(curvature)
            if len(eye) > 1
            else (curvature[:, 0], np.ones_like(curvature))
        )
        along = np.einsum("ni,nij->nj", slope, axes)
        sizes = np.maximum(np.abs(sizes), np.abs(along) / radius[:, None] + 1e-300)
        return np.einsum("nj,nij->ni", along / sizes, axes) * moving
