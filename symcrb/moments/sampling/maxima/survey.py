"""The lie of a likelihood, learnt from a few draws with no hint of the values that made them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from symcrb.errors import AccuracyError
from symcrb.moments.sampling.declared.expressions import Batch, count_of, rows_of
from symcrb.moments.sampling.maxima.likelihood import Likelihood
from symcrb.moments.sampling.maxima.lines import Line
from symcrb.moments.sampling.maxima.newton import Ascent, Chart
from symcrb.moments.sampling.maxima.ranges import Ranges

_DRAWS = 16
_MOST_SWEEPS = 5
_MOST_FOLDS = 8  # of a period into shorter ones
_SAME_HEIGHT = 0.05


class Survey(NamedTuple):
    ranges: Ranges
    chart: Chart  # its origin is the best fit to the draws together
    rugged: dict[int, np.ndarray]  # nodes along each unknown that may have several peaks

    @classmethod
    def of(cls, likelihood: Likelihood, data: Batch, ranges: Ranges, agreeing: int) -> Survey:
        """Fits are tried from random starts until `agreeing` of them end at the same height."""
        surveyor = _Surveyor(likelihood, rows_of(data, np.arange(count_of(data))[:_DRAWS]), ranges)
        heights, points = np.zeros(0), list[np.ndarray]()
        for attempt in range(4 * agreeing):
            height, point = surveyor.fit(surveyor.start(attempt))
            heights, points = np.r_[heights, height], [*points, point]
            enough = (heights > heights.max() - _SAME_HEIGHT).sum() >= agreeing
            if enough or len(surveyor.axes) == 1:
                break
        if heights.max() == -np.inf:
            raise AccuracyError(
                "no values were found at which the data have a positive likelihood. Give ranges "
                "with MSL(within={parameter: (low, high)})"
            )
        return surveyor.around(points[heights.argmax()])


class _Surveyor:
    def __init__(self, likelihood: Likelihood, data: Batch, ranges: Ranges) -> None:
        self.likelihood, self.data, self.ranges = likelihood, data, ranges
        self.free = ranges.lo < ranges.hi
        self.generator = np.random.default_rng(0)
        self.marks = {
            axis: np.concatenate([part.ravel() for part in likelihood.landmarks(data, axis)])
            for axis in np.flatnonzero(self.free).tolist()
        }
        # Scales go first, since a place that starts at a landmark is already of the right size.
        self.axes = sorted(self.marks, key=self._is_placed)

    def _is_placed(self, axis: int) -> bool:
        return bool(self.marks[axis].any() or np.isfinite(self.ranges.period[axis]))

    def start(self, attempt: int) -> np.ndarray:
        point, generator = np.zeros(len(self.free)), self.generator
        for axis, marks in self.marks.items():
            lo, hi = self.ranges.span(axis)
            size = 10 ** generator.uniform(-12, 12) if attempt % 2 else 1.0
            if (marks := marks[(lo < marks) & (marks < hi)]).any():
                point[axis] = generator.choice(marks)
            elif np.isfinite(hi - lo):
                point[axis] = generator.uniform(lo, hi)
            elif np.isfinite([lo, hi]).any():
                point[axis] = lo + size if np.isfinite(lo) else hi - size
            elif attempt:
                point[axis] = size * generator.standard_normal()
        return point

    def fit(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        """The best of each unknown's whole range in turn, and then a climb in all together."""
        height, widths = -np.inf, np.ones(len(point))
        for _ in range(_MOST_SWEEPS):
            for axis in self.axes:
                line = self._line(point, axis)
                level = line.level
                if (
                    level.max()
                    > level[np.searchsorted(line.nodes, point[axis]) % len(level)] + 1e-9
                ):
                    point = self.ranges.placed(point, axis, line.nodes[level.argmax()])
                widths[axis] = line.width()
            chart = self._chart(point, widths)
            ascent = Ascent(self.likelihood, chart, self.data, self.free[None], count_of(self.data))
            before, ((point,), (height,), _) = height, ascent.climb(point[None])
            point = self.ranges.folded(point)
            if len(self.axes) == 1 or not height > before + _SAME_HEIGHT:
                break
        return height, point

    def around(self, point: np.ndarray) -> Survey:
        widths, rugged = np.ones(len(point)), {}
        periods = [self._period(point, axis) for axis in range(len(point))]
        self.ranges = self.ranges._replace(period=np.array(periods))
        point = self.ranges.folded(point)
        for axis in sorted(self.axes):
            line = self._line(point, axis)
            widths[axis] = line.width()
            if np.isfinite(self.ranges.period[axis]) or not line.is_concave():
                rugged[axis] = line.thinned()
        return Survey(self.ranges, self._chart(point, widths), rugged)

    def _period(self, point: np.ndarray, axis: int) -> float:
        """The model may repeat sooner than its waves do, as cos(a)**2 does."""
        if np.isinf(period := self.ranges.period[axis]):
            return period
        along = period * (np.arange(len(point)) == axis)
        places, reference = (
            point + self.generator.random((8, 1)) * along,
            rows_of(self.data, np.arange(1)),
        )
        heights = self.likelihood.table(places, reference)(self.data)
        for folds in range(_MOST_FOLDS, 1, -1):
            again = self.likelihood.table(places + along / folds, reference)(self.data)
            if np.abs(again - heights).max() < 1e-9 * np.ptp(heights, axis=1).max():
                return period / folds
        return period

    def _line(self, point: np.ndarray, axis: int) -> Line:
        return Line.through(self.likelihood, self.data, point, axis, self.ranges)

    def _chart(self, point: np.ndarray, widths: np.ndarray) -> Chart:
        (lo, hi, period, directions), cyclic = self.ranges, self.ranges.cyclic
        fallback = np.where(np.isfinite(hi - lo), hi - lo, np.abs(point))
        widths = np.fmin(np.where(widths > 0, widths, fallback), period / 8)
        widths = np.where(widths > 0, widths, 1.0)
        positive = np.array([bool(symbol.is_positive) for symbol in self.likelihood.unknowns])
        logarithmic = positive & self.free & ~self.likelihood.linear & np.isinf(period)
        logarithmic &= np.count_nonzero(directions, axis=1) == 1
        # A scale that starts too near zero has no slope to leave it by.
        origin = np.where(logarithmic, np.minimum(np.maximum(point, widths), hi), point)
        ends = np.where(cyclic, -np.inf, lo), np.where(cyclic, np.inf, hi)
        return Chart(origin, widths, logarithmic, *ends, directions)
