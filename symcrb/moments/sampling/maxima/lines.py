"""The likelihoods of a few draws along one unknown's whole range, in whatever units it has.

Together their heights trace a curve in as many dimensions as there are draws. Nodes are added until
that curve turns gently at each, so that no peak of any such draw can hide between two of them.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from symcrb.errors import AccuracyError
from symcrb.moments.sampling.declared.expressions import Batch, rows_of
from symcrb.moments.sampling.maxima.likelihood import Likelihood
from symcrb.moments.sampling.maxima.ranges import Ranges

_LADDER = 10 ** np.arange(-30.03, 31, 0.5)
_EVEN = (np.arange(24) + np.arange(24) ** 2 * 0.618 % 0.5) / 24  # uneven, so that no wave aliases
_SPLITS = np.array([0.31, 0.64])
_TURN = 0.5  # radians
_NEGLIGIBLE = 0.02  # of a log likelihood
_MOST_NODES, _MOST_LANDMARKS, _MOST_ROUNDS = 1 << 15, 1024, 80
_LOWEST = -1e140


class Line(NamedTuple):
    nodes: np.ndarray
    heights: np.ndarray  # (nodes, draws)

    @classmethod
    def through(
        cls, likelihood: Likelihood, data: Batch, point: np.ndarray, axis: int, ranges: Ranges
    ) -> Line:
        lo, hi = ranges.span(axis)

        def heights(nodes: np.ndarray) -> np.ndarray:
            points = ranges.placed(point, axis, nodes)
            found = likelihood.table(points, rows_of(data, np.arange(1)))(data).T
            return np.where((found > _LOWEST).all(axis=1, keepdims=True), found, -np.inf)

        marks = np.concatenate([part.ravel() for part in likelihood.landmarks(data, axis)])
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
        """For every draw, in the unknown or in its log. Then one climb finds the top."""
        if (
            not (valid := np.flatnonzero(np.isfinite(self.level))).size
            or (np.diff(valid) > 1).any()
        ):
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
        line = Line(*(part[np.isfinite(self.level)] for part in self))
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
    """Every order of magnitude, on each side of zero, the ends and the outermost landmarks."""
    marks = marks[:: 1 + len(marks) // _MOST_LANDMARKS]
    anchors = np.unique([0, lo, hi, *marks[:1], *marks[-1:]])
    anchors = anchors[np.isfinite(anchors), None]
    steps = np.where(1e-13 * np.abs(anchors) < _LADDER, _LADDER, 0.0)
    steps = np.where((anchors == 0) | (steps < np.abs(anchors)), steps, 0.0)
    nodes = np.r_[(anchors + steps).ravel(), (anchors - steps).ravel(), marks, current]
    if np.isfinite(hi - lo):
        nodes = np.r_[nodes, lo + (hi - lo) * _EVEN]
    return np.unique(nodes[(lo <= nodes) & (nodes <= hi)])
