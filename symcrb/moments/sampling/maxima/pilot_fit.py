"""The maximum, widths and multimodal axes of a likelihood, from a few pilot draws alone."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from symcrb.errors import AccuracyError
from symcrb.moments.sampling.declared.expressions import Batch, count_of, rows_of
from symcrb.moments.sampling.maxima.likelihood import Likelihood
from symcrb.moments.sampling.maxima.newton import Ascent, Coordinates
from symcrb.moments.sampling.maxima.ranges import Ranges

_DRAWS = 16
_MOST_SWEEPS = 5
_MOST_FOLDS = 8  # of a period into shorter ones
_SAME_HEIGHT = 0.05
_LADDER = 10 ** np.arange(-30.03, 31, 0.5)
_EVEN = (np.arange(24) + np.arange(24) ** 2 * 0.618 % 0.5) / 24  # jittered against aliasing
_SPLITS = np.array([0.31, 0.64])
_TURN = 0.5  # radians
_NEGLIGIBLE = 0.02  # of a log likelihood
_MOST_NODES, _MOST_LOCATIONS, _MOST_ROUNDS = 1 << 15, 1024, 80
_LOWEST = -1e140


class PilotFit(NamedTuple):
    ranges: Ranges
    chart: Coordinates  # its origin is the best fit to the draws together
    multimodal: dict[int, np.ndarray]  # nodes along each unknown that may have several peaks

    @classmethod
    def of(cls, likelihood: Likelihood, data: Batch, ranges: Ranges, agreeing: int) -> PilotFit:
        """Fits are tried from random starts until `agreeing` of them end at the same height."""
        fitter = _PilotFitter(likelihood, data, ranges)
        heights, points = np.zeros(0), list[np.ndarray]()
        for attempt in range(4 * agreeing):
            try:
                height, point = fitter.fit(fitter.projected(fitter.start(attempt)))
            except AccuracyError:
                if not attempt:
                    raise
                continue  # at a wild start, rounding can pass for countless peaks
            heights, points = np.r_[heights, height], [*points, point]
            enough = (heights > heights.max() - _SAME_HEIGHT).sum() >= agreeing
            if enough or len(fitter.axes) == 1:
                break
        if heights.max() == -np.inf:
            raise AccuracyError(
                "no values were found at which the data have a positive likelihood. Give ranges "
                "with MSL(within={parameter: (low, high)})"
            )
        return fitter.around(points[heights.argmax()])

    def again(self, likelihood: Likelihood, data: Batch, start: np.ndarray) -> PilotFit:
        fitter = _PilotFitter(likelihood, data, self.ranges)
        return fitter.around(fitter.fit(start)[1])


class _PilotFitter:
    def __init__(self, likelihood: Likelihood, data: Batch, ranges: Ranges) -> None:
        data = rows_of(data, np.arange(count_of(data))[:_DRAWS])
        self.likelihood, self.data, self.ranges = likelihood, data, ranges
        self.free = ranges.lo < ranges.hi
        self.generator = np.random.default_rng(0)
        self.marks = {
            axis: np.concatenate([part.ravel() for part in likelihood.locations(data, axis)])
            for axis in np.flatnonzero(self.free).tolist()
        }
        # Scales go first, since a location starts near the data and so at the right size.
        self.axes = sorted(self.marks, key=self._is_placed)

    def _is_placed(self, axis: int) -> bool:
        return bool(self.marks[axis].any() or np.isfinite(self.ranges.period[axis]))

    def start(self, attempt: int) -> np.ndarray:
        point, generator = self.ranges.filled(np.zeros(1), self.free), self.generator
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

    def projected(self, point: np.ndarray) -> np.ndarray:
        """A better start, from coarse scans in which the amplitudes keep their best values.

        With them held still, a scan cannot follow a ridge, such as that of `a x / (b + x)`.
        """
        likelihood, ranges, first = self.likelihood, self.ranges, rows_of(self.data, np.arange(1))
        amplitudes = np.flatnonzero(likelihood.linear & self.free)
        others = [k for k in self.axes if k not in amplitudes and np.isinf(ranges.period[k])]
        for axis in 2 * others if amplitudes.size and np.isinf(ranges.period).all() else ():
            marks = np.unique(self.marks[axis][np.isfinite(self.marks[axis])])
            nodes = np.r_[point[axis], _seeds(marks, point[axis], *ranges.span(axis))]
            tried = ranges.placed(point, axis, nodes)
            tried = likelihood.with_best_amplitudes(first, tried, amplitudes)
            tried = np.vstack([point, np.clip(tried, ranges.lo, ranges.hi)])
            level = np.nan_to_num(likelihood.table(tried, first)(first)[0], nan=-np.inf)
            point = tried[np.argmax(level >= level.max() - _NEGLIGIBLE)]
        return point

    def fit(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        """The best of each unknown's whole range in turn, and then a climb in all together."""
        height, widths = -np.inf, np.ones(len(point))
        for sweep in range(_MOST_SWEEPS):
            for axis in self.axes:
                line = self._line(point, axis)
                level, here = line.level, np.searchsorted(line.nodes, point[axis])
                if level.max() > level[here % len(level)] + 1e-9:
                    point = self.ranges.placed(point, axis, line.nodes[level.argmax()])
                widths[axis] = line.width()
                # An amplitude that fell to zero at once would hide its frequency for good.
                is_early = not sweep and axis != self.axes[-1] and self.likelihood.linear[axis]
                if is_early and abs(point[axis]) < 1e-3 * widths[axis] < self.ranges.hi[axis]:
                    point = self.ranges.placed(point, axis, min(widths[axis], self.ranges.hi[axis]))
            chart = self._chart(point, widths)
            ascent = Ascent(self.likelihood, chart, self.data, self.free[None], count_of(self.data))
            before, ((point,), (height,), _) = height, ascent.climb(point[None])
            point = self.ranges.folded(point)
            if len(self.axes) == 1 or not height > before + _SAME_HEIGHT:
                break
        return height, point

    def around(self, point: np.ndarray) -> PilotFit:
        widths, multimodal = np.ones(len(point)), {}
        periods = [self._period(point, axis) for axis in range(len(point))]
        self.ranges = self.ranges._replace(period=np.array(periods))
        point = self.ranges.folded(point)
        for axis in sorted(self.axes):
            line = self._line(point, axis)
            widths[axis] = line.width()
            if np.isfinite(self.ranges.period[axis]) or not line.is_concave():
                multimodal[axis] = line.thinned()
        return PilotFit(self.ranges, self._chart(point, widths), multimodal)

    def _period(self, point: np.ndarray, axis: int) -> float:
        """The model may repeat sooner than its waves do, as cos(a)**2 does."""
        if np.isinf(period := self.ranges.period[axis]):
            return period
        along = period * (np.arange(len(point)) == axis)
        places = point + self.generator.random((8, 1)) * along
        reference = rows_of(self.data, np.arange(1))
        heights = self.likelihood.table(places, reference)(self.data)
        for folds in range(_MOST_FOLDS, 1, -1):
            again = self.likelihood.table(places + along / folds, reference)(self.data)
            if np.abs(again - heights).max() < 1e-9 * np.ptp(heights, axis=1).max():
                return period / folds
        return period

    def _line(self, point: np.ndarray, axis: int) -> AxisScan:
        return AxisScan.through(self.likelihood, self.data, point, axis, self.ranges)

    def _chart(self, point: np.ndarray, widths: np.ndarray) -> Coordinates:
        (lo, hi, period, directions, nulls), cyclic = self.ranges, self.ranges.cyclic
        fallback = np.where(np.isfinite(hi - lo), hi - lo, np.abs(point))
        widths = np.fmin(np.where(widths > 0, widths, fallback), period / 8)
        widths = np.where(widths > 0, widths, 1.0)
        positive = np.array([bool(symbol.is_positive) for symbol in self.likelihood.unknowns])
        logarithmic = positive & self.free & ~self.likelihood.linear & np.isinf(period)
        logarithmic &= np.count_nonzero(directions, axis=1) == 1
        # A scale that starts too near zero has no slope to leave it by.
        origin = np.where(logarithmic, np.minimum(np.maximum(point, widths), hi), point)
        ends = np.where(cyclic, -np.inf, lo), np.where(cyclic, np.inf, hi)
        return Coordinates(origin, widths, logarithmic, *ends, directions, nulls)


class AxisScan(NamedTuple):
    """The log likelihoods of a few draws along one unknown's whole range, in any units.

    They trace a curve with a dimension for each draw. Nodes are added until it turns gently at
    each, so that no draw's maximum can hide between two of them.
    """

    nodes: np.ndarray
    heights: np.ndarray  # (nodes, draws)

    @classmethod
    def through(
        cls, likelihood: Likelihood, data: Batch, point: np.ndarray, axis: int, ranges: Ranges
    ) -> AxisScan:
        lo, hi = ranges.span(axis)

        def heights(nodes: np.ndarray) -> np.ndarray:
            points = ranges.placed(point, axis, nodes)
            found = likelihood.table(points, rows_of(data, np.arange(1)))(data).T
            return np.where((found > _LOWEST).all(axis=1, keepdims=True), found, -np.inf)

        marks = np.concatenate([part.ravel() for part in likelihood.locations(data, axis)])
        nodes = _seeds(np.unique(marks[np.isfinite(marks)]), point[axis], lo, hi)
        line = cls(nodes, heights(nodes))
        for _ in range(_MOST_ROUNDS):
            if not (added := np.setdiff1d(line._splits(), line.nodes)).size:
                break
            if len(line.nodes) > _MOST_NODES:
                name = likelihood.unknowns[axis]
                raise AccuracyError(
                    f"the likelihood has too many local maxima in {name}, from {lo:g} to {hi:g}, "
                    f"to be sure of the highest. Give a narrower range with MSL(within={{{name}: "
                    "(low, high)})"
                )
            order = np.argsort(nodes := np.r_[line.nodes, added])
            line = cls(nodes[order], np.r_[line.heights, heights(added)][order])
        return line

    @property
    def level(self) -> np.ndarray:
        return self.heights.mean(axis=1)

    def width(self) -> float:
        """From the top, how far the mean height takes to fall by a half. NaN if it never does."""
        level, top = self.level, self.level.argmax()
        sides = []
        for side in (slice(top, None), slice(top, None, -1)):
            falls, distances = level[top] - level[side], np.abs(self.nodes[side] - self.nodes[top])
            if (far := np.flatnonzero(falls > 0.5)).size:
                # A parabola, unless the fall is at the edge of the domain.
                estimate = distances[far[0]] / np.sqrt(2 * falls[far[0]])
                sides.append(max(estimate, distances[far[0] - 1]) or distances[far[0]])
        return min(sides, default=np.nan) if len(sides) < 2 else np.sqrt(np.prod(sides))

    def is_concave(self) -> bool:
        """For every draw, in the unknown or in its log. Then a local maximum is the global one."""
        valid = np.flatnonzero(np.isfinite(self.level))
        if not valid.size or (np.diff(valid) > 1).any():
            return False
        nodes, heights = self.nodes[valid], self.heights[valid]
        rounding = 1e-6 + 1e-9 * np.abs([heights[:-2], heights[1:-1], heights[2:]]).max(axis=0)

        def in_scale(places: np.ndarray) -> bool:
            before, after = np.diff(places)[:-1, None], np.diff(places)[1:, None]
            chord = (after * heights[:-2] + before * heights[2:]) / (before + after)
            return not (chord > heights[1:-1] + rounding).any()

        return in_scale(nodes) or (nodes[0] >= 0 and in_scale(np.log(nodes)))

    def thinned(self) -> np.ndarray:
        """The ends and the nodes at which the curve has turned. Elsewhere no draw has a peak."""
        line = AxisScan(*(part[np.isfinite(self.level)] for part in self))
        turns, large = line._turns()
        marks = np.floor(np.cumsum(np.where(large[:-1] | large[1:], turns, 0)) / (0.8 * _TURN))
        kept = np.r_[True, np.diff(marks, prepend=0) > 0, True][: len(line.nodes)]
        sharp = np.r_[False, False, turns > 2 * _TURN, False, False] & np.r_[False, kept, False]
        return line.nodes[kept | sharp[:-2] | sharp[2:]]

    def _splits(self) -> np.ndarray:
        turns, large = self._turns()
        sharp = (turns > _TURN) & (large[:-1] | large[1:])
        split = np.r_[sharp, False] | np.r_[False, sharp]
        # The edge of the domain is sought too, if the height still rises towards it.
        level = np.r_[-np.inf, self.level, -np.inf]
        outside = np.isinf(level)
        split |= outside[2:-1] & (level[1:-2] > level[:-3] + _NEGLIGIBLE)
        split |= outside[1:-2] & (level[2:-1] > level[3:] + _NEGLIGIBLE)
        return (self.nodes[:-1][split, None] + np.diff(self.nodes)[split, None] * _SPLITS).ravel()

    def _turns(self) -> tuple[np.ndarray, np.ndarray]:
        """The angle at each inner node, and whether each chord is long enough to matter."""
        chords = np.nan_to_num(np.diff(self.heights, axis=0), posinf=0, neginf=0)
        sizes = np.abs(self.heights).max(axis=1)
        rounding = 1e-10 * np.maximum(sizes[:-1], sizes[1:])
        level = self.level[np.isfinite(self.level)]
        least = min(_NEGLIGIBLE, np.ptp(level) / 1000 if level.size else 0)
        turns = np.zeros(len(chords) - 1)
        # In strong signal the draws' common part dwarfs the rest, which alone cannot alias.
        for part in (chords - chords.mean(axis=1, keepdims=True), chords):
            lengths = np.sqrt((part**2).mean(axis=1))
            large, seen = lengths > least + rounding, lengths > rounding
            cosines = (part[:-1] * part[1:]).mean(axis=1) / (lengths[:-1] * lengths[1:])
            angles = np.where(seen[:-1] & seen[1:], np.arccos(np.clip(cosines, -1, 1)), 0.0)
            turns = np.maximum(turns, angles * (large[:-1] | large[1:]))
        level_ends = (seen[:-1] != seen[1:]) & np.isfinite(rounding[:-1] + rounding[1:])
        return np.where(level_ends, np.pi, turns), large


def _seeds(marks: np.ndarray, current: float, lo: float, hi: float) -> np.ndarray:
    """Every order of magnitude, on each side of zero, the ends and the outermost locations."""
    marks = marks[:: 1 + len(marks) // _MOST_LOCATIONS]
    anchors = np.unique([0, lo, hi, *marks[:1], *marks[-1:]])
    anchors = anchors[np.isfinite(anchors), None]
    steps = np.where(1e-13 * np.abs(anchors) < _LADDER, _LADDER, 0.0)
    steps = np.where((anchors == 0) | (steps < np.abs(anchors)), steps, 0.0)
    nodes = np.r_[(anchors + steps).ravel(), (anchors - steps).ravel(), marks, current]
    if np.isfinite(hi - lo):
        nodes = np.r_[nodes, lo + (hi - lo) * _EVEN]
    return np.unique(nodes[(lo <= nodes) & (nodes <= hi)])
