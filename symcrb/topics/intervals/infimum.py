"""The infimum of a curve that is continuous between known jumps.

The candidates are the one-sided limits at the jumps, the limits at the two ends, and the lowest
points of the pieces between them, on which the search closes in wherever the curve bends.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from symcrb.deadline import TimeLimit
from symcrb.errors import AccuracyError, LimitError
from symcrb.topics.intervals.curve import Curve, Worst
from symcrb.topics.intervals.jumps import EndlessRun

_NO_JUMPS = np.empty((0, 2))
_SPLIT = np.array([0.25, 0.5, 0.75])
_ROUNDS = 80
_MOST_POINTS = {"formula": 2_000_000, "quadrature": 20_000}
_TIE, _ACCURACY = 1e-12, 1e-7
_STAGE = 4  # points
_SETTLED = 1e-13


def lowest(
    curve: Curve,
    grid: np.ndarray,
    *,
    far: bool,
    jumps: np.ndarray = _NO_JUMPS,
    runs: Sequence[EndlessRun] = (),
) -> Worst:
    """Each row of `jumps` holds the points just below and just above one."""
    line, samples = curve.line, _Samples(curve, jumps, runs)
    samples.add(np.r_[grid, jumps.ravel(), (jumps[1:, 0] + jumps[:-1, 1]) / 2])
    if not samples.points.size:
        raise LimitError(f"the coverage jumps too often all along this range of {line.symbol}")
    if np.isneginf(samples.values).any():
        return Worst(-np.inf, 0.0, samples.points[np.isneginf(samples.values)][-1])
    ends = []
    for end, start, side in ((line.hi, samples.points[-1], -1), (line.lo, samples.points[0], 1)):
        if all(run.stop != end for run in runs):
            path = _approach(curve, start, end, far and curve.closed)
            if (found := _limit(path)) is not None:
                ends.append(Worst(*found, end, side))
                if found[0] == -np.inf:
                    return ends[-1]
            samples.insert(*(part[side * (start - path.points) > 0] for part in path))
    samples.refine(min((end.value for end in ends if end.error < np.inf), default=np.inf))
    best = _best([*ends, *samples.candidates()], curve)
    for run in runs:
        best = _past(run, best, curve)
    return best


class _Samples:
    """The curve at sorted points, none of them inside a jump or a run."""

    def __init__(self, curve: Curve, jumps: np.ndarray, runs: Sequence[EndlessRun]) -> None:
        self.curve, self.jumps, self.runs = curve, jumps, runs
        self.points = self.values = self.errors = np.empty(0)

    def add(self, points: np.ndarray) -> None:
        points = np.unique(points[~self._blocked(points)])
        if self.points.size + points.size > _MOST_POINTS[self.curve.method]:
            raise LimitError(
                f"the search needs more than {_MOST_POINTS[self.curve.method]:,} values by "
                f"{self.curve.method}: narrow the range with between="
            )
        if points.size:
            self.insert(points, *self.curve(points))

    def insert(self, points: np.ndarray, values: np.ndarray, errors: np.ndarray) -> None:
        if np.isnan(values).any():
            place = self.curve.line.describe(points[np.isnan(values)][0])
            raise AccuracyError(f"the value is undefined at {place}: leave that out with between=")
        self.points, order = np.unique(np.r_[self.points, points], return_index=True)
        self.values = np.r_[self.values, values][order]
        self.errors = np.r_[self.errors, errors + 2e-16 * np.abs(values)][order]

    def refine(self, bar: float) -> None:
        """Split each segment that could dip below both `bar` and the lowest point so far."""
        for _ in range(_ROUNDS):
            if np.isneginf(self.values).any():
                return
            left, width = self.points[:-1], np.diff(self.points)
            noise = 2 * (self.errors[1:] + self.errors[:-1])
            floor = np.minimum(self.values[1:], self.values[:-1]) - self._bends(noise) * width
            if self.curve.is_probability:
                floor = np.maximum(floor, 0)
            suspect = floor + noise < min(bar, self.values.min())
            suspect &= width > 2.0**-46 * np.abs(left) + 1e-90
            if not suspect.any():
                return
            self.add((left[suspect, None] + width[suspect, None] * _SPLIT).ravel())
        place = self.curve.line.describe(self.points[self.values.argmin()])
        raise AccuracyError(f"the search does not settle near {place}, where there may be a pole")

    def candidates(self) -> list[Worst]:
        """The lowest limit at a jump, and the lowest point. Of equals, the last."""
        found = []
        if (beside := np.flatnonzero(np.isin(self.points, self.jumps))).size:
            index = self._last_lowest(beside)
            row, column = np.argwhere(self.jumps == self.points[index])[0]
            side, (below, above) = 2 * column - 1, self.jumps[row]
            drift = self._slope_beside(index, side) * (above - below)
            found.append(self._worst(index, drift)._replace(at=(below + above) / 2, side=side))
        return [*found, self._worst(self._last_lowest(np.arange(self.points.size)), 0.0)]

    def _bends(self, noise: np.ndarray) -> np.ndarray:
        """For each segment, the larger change of slope at its ends: no convex piece sags more."""
        width = np.diff(self.points)
        slope, blur = np.diff(self.values) / width, noise / width
        broken = self._blocked(self.points[:-1] + width / 2)
        change = np.maximum(np.abs(np.diff(slope)) - blur[1:] - blur[:-1], 0)
        change[broken[1:] | broken[:-1]] = 0
        return np.maximum(np.r_[0, change], np.r_[change, 0])

    def _blocked(self, points: np.ndarray) -> np.ndarray:
        below, above = self.jumps.T
        blocked = np.searchsorted(below, points) > np.searchsorted(above, points, side="right")
        for start, stop, _ in self.runs:
            blocked |= points > start if stop > start else points < start
        return blocked

    def _last_lowest(self, indices: np.ndarray) -> int:
        values = self.values[indices]
        return int(indices[values <= values.min() + 1e-15 * abs(max(values.min(), -1e300))][-1])

    def _slope_beside(self, index: int, side: int) -> float:
        other = index + side
        if not 0 <= other < self.points.size:
            return 0.0
        rise = self.values[other] - self.values[index]
        return abs(rise / (self.points[other] - self.points[index]))

    def _worst(self, index: int, drift: float) -> Worst:
        return Worst(self.values[index], self.errors[index] + drift, self.points[index])


def _best(candidates: list[Worst], curve: Curve) -> Worst:
    """The first that ties with the lowest: a point close to a limit can round to the same value."""
    least = min((c for c in candidates if c.error < np.inf), key=lambda c: c.value)
    if least.value == -np.inf:
        return least._replace(error=0.0)
    unit = curve.unit(least.value)
    for candidate in candidates:
        if candidate.error > _ACCURACY * unit and candidate.value - candidate.error <= least.value:
            raise AccuracyError(
                f"the value does not settle near {curve.line.describe(candidate.at)}, where the "
                "worst case may lie: leave that out with between="
            )
    return next(
        c for c in candidates if c.value - c.error - least.error <= least.value + _TIE * unit
    )


def _past(run: EndlessRun, best: Worst, curve: Curve) -> Worst:
    """The lowest coverage, now with a run of jumps too long to list."""
    if best.value <= _TIE:
        return best
    if len(run.samples) >= 8:
        teeth = curve(run.samples).value
        low, high = teeth.min(axis=1), teeth.max(axis=1)
        if (high[-7:] <= 0.85 * high[-8:-1]).all():  # it falls as a power
            return Worst(0.0, 0.0, run.stop, 1 if run.stop < run.start else -1)
        if (low - (high - low) >= best.value).all():  # with a whole tooth to spare
            return best
    raise LimitError(
        f"the coverage jumps without end from {curve.line.describe(run.start)} to "
        f"{run.stop:g}, and may fall there below the {best.value:.6g} that it has at "
        f"{best.at:.6g}: narrow the range with between="
    )


class _Approach(NamedTuple):
    """The curve at points ever nearer to an end of its line."""

    points: np.ndarray
    values: np.ndarray
    errors: np.ndarray


def _approach(curve: Curve, start: float, end: float, far: bool) -> _Approach:
    """From `start` toward `end` in stages of one ratio each, for as long as the numbers hold.

    Only a closed form in continuous variables keeps its digits `far` out.
    """
    if np.isfinite(end):
        points = end + (start - end) * 4.0 ** -np.arange(12)
        points = points[np.abs(points - end) > 2.0**-46 * abs(end)]
    else:
        # The first stage stays inside `start`, in case quadrature fails at once beyond it.
        outer = (4096.0 if far else 4.0) ** np.arange(1, 2 * _STAGE + 1)
        points = start * np.r_[2.0 ** np.arange(1 - _STAGE, 1), outer]
    values, errors = np.empty(0), np.empty(0)
    for first in range(0, points.size, _STAGE):
        found = None
        with suppress(AccuracyError):
            found = TimeLimit.ASYMPTOTE.attempt(lambda: curve(points[first : first + _STAGE]))  # noqa: B023
        if found is None:
            break
        values, errors = np.r_[values, found.value], np.r_[errors, found.error]
    return _Approach(points[: values.size], values, errors)


def _limit(path: _Approach) -> tuple[float, float] | None:
    """The limit and its error, which is infinite if there is no telling. None if it only rises."""
    values = path.values[-4:]
    if np.isneginf(path.values).any():
        return -np.inf, 0.0
    if values.size < 4:
        return 0.0, np.inf
    steps = np.diff(values)
    noise = 4 * path.errors[-2:].sum() + _SETTLED * abs(values[-1])
    if abs(steps[-1]) <= noise:
        return values[-1], abs(steps[-1]) + path.errors[-1]
    if (steps > 0).all():
        return None
    if (steps < 0).all():
        ratios = steps[1:] / steps[:-1]
        if (ratios > 0.999).all():  # a logarithm, or faster
            return -np.inf, 0.0
        if (ratios < 0.9).all():  # a power, whose remaining steps are a geometric series
            earlier, later = values[2:] + steps[1:] * ratios / (1 - ratios)
            return later, abs(later - earlier) + noise
    return values[-1], np.inf
