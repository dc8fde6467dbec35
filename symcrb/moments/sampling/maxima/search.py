"""The global maximum of each draw's likelihood, or a refusal if there is no single one."""

from __future__ import annotations

import sys
from dataclasses import dataclass

import numpy as np

from symcrb.errors import AccuracyError
from symcrb.moments.sampling.declared.expressions import Batch, rows_of
from symcrb.moments.sampling.maxima.lattice import Lattice, highest_few
from symcrb.moments.sampling.maxima.likelihood import Likelihood
from symcrb.moments.sampling.maxima.newton import Ascent, Maxima
from symcrb.moments.sampling.maxima.pilot_fit import PilotFit
from symcrb.moments.sampling.maxima.ranges import Ranges

_USUAL_STEPS = 5
_SPREADS = np.array([1.0, 3.0, 10.0, 30.0])  # of scattered starts, in standard deviations
_MOST_LOCATIONS, _COARSE_NODES = 32, 256
_APART = 0.01  # standard deviations
_RARE = 1e-3  # a share of the draws that chance alone might tie
_WITHIN = "MSL(within={{{}: (low, high)}})"


class MissedError(AccuracyError):
    """A higher point is known than the search found."""


@dataclass(frozen=True)
class Maximiser:
    """At one point of a sweep. `free` masks say which unknowns each draw estimates."""

    likelihood: Likelihood
    pilot_fit: PilotFit
    lattice: Lattice | None
    thorough: bool  # whether each draw climbs from many more starts
    unique: bool = True  # whether it matters where the maximum is, and not just how high

    @classmethod
    def tuned(
        cls, likelihood: Likelihood, pilot: Batch, ranges: Ranges, prune: bool, thorough: bool
    ) -> Maximiser:
        """With `prune`, the draws to come are like those of the pilot."""
        pilot_fit = PilotFit.of(likelihood.guide, pilot, ranges, 5 if thorough else 2)
        # Where each draw also starts from its own observations, a coarse lattice will do.
        located = any(
            likelihood.guide.locations(pilot, axis)[1].size for axis in pilot_fit.multimodal
        )
        most = _COARSE_NODES if located and not thorough else sys.maxsize

        def around(fit: PilotFit) -> Lattice | None:
            return Lattice(likelihood, fit, pilot, prune, most) if fit.multimodal else None

        if (lattice := around(pilot_fit)) and lattice.better is not None:
            lattice = around(pilot_fit := pilot_fit.again(likelihood.guide, pilot, lattice.better))
        return cls(likelihood, pilot_fit, lattice, thorough)

    def cost(self, copies: int) -> int:
        starts = (16 if self.thorough else 2) if self.lattice else (9 if self.thorough else 1)
        steps = _USUAL_STEPS * starts * (len(self.likelihood.unknowns) + 2)
        climbs = steps * (8 + self.likelihood.cost(copies) // 2)
        return climbs + (self.lattice.cost(copies) if self.lattice else 0)

    def __call__(self, data: Batch, free: np.ndarray) -> Maxima:
        rows, starts = self._starts(data, len(free))
        found = self.climb(data, free, rows, starts)
        best = _highest(rows, found)
        if self.thorough:
            more = self._scattered(found.values[best], 1)
            rows, found = self._joined(data, free, rows, found, more)
            best, starts = (
                _highest(rows, found),
                np.tile(self.pilot_fit.chart.origin, (len(rows), 1)),
            )
        if self.unique or not found.reached[best].all():
            self._require_peak(data, free, found.at(best), starts[best])
        self._require_untied(rows, found, found.at(best))
        return found.at(best)

    def climb(self, data: Batch, free: np.ndarray, rows: np.ndarray, starts: np.ndarray) -> Maxima:
        ascent = Ascent(self.likelihood, self.pilot_fit.chart, rows_of(data, rows), free[rows])
        return ascent.climb(starts)

    def audit(self, data: Batch, free: np.ndarray, truth: np.ndarray) -> None:
        """Climbs from other starts, `truth` among them, must find nothing higher and no tie."""
        best, chart, count = self(data, free), self.pilot_fit.chart, len(free)
        generator = np.random.default_rng(0)
        anywhere = chart.origin * generator.choice([-1, 1], (8, *free.shape))
        anywhere = np.where(chart.logarithmic, chart.origin, anywhere)
        if self.lattice is not None:
            picked = generator.choice(self.lattice.nodes, (8, count))
            anywhere[..., list(self.pilot_fit.multimodal)] = picked[
                ..., list(self.pilot_fit.multimodal)
            ]
        starts = np.r_[np.tile(truth, (1, count, 1)), self._scattered(best.values, 2), anywhere]
        rows, found = self._joined(data, free, np.arange(count), best, starts)
        self.require_above(best, found.heights[_highest(rows, found)], tolerated=0)
        self._require_untied(rows, found, best)
        self._require_bounded(data, free, best)

    def require_above(self, best: Maxima, known: np.ndarray, tolerated: float = _RARE) -> None:
        if (known > best.heights + 1e-3 + 10 * _rounding(known)).mean() > tolerated:
            raise MissedError(
                "the likelihood has too many local maxima, or too narrow a ridge, to be sure of "
                f"the highest. Give ranges with {_WITHIN.format('parameter')}, or the estimator "
                "as an expression or a function"
            )

    def _starts(self, data: Batch, count: int) -> tuple[np.ndarray, np.ndarray]:
        origin = self.pilot_fit.chart.origin
        if self.lattice is None:
            return np.arange(count), np.tile(origin, (count, 1))
        # Unknowns that the lattice holds fixed may yet change the order of its peaks.
        held = (~self.likelihood.guide.linear).sum() - len(self.pilot_fit.multimodal)
        slack, most = (np.inf, 16) if self.thorough else (0.1 + 2 * max(held, 0), 8)
        rows, starts = self.lattice.starts(data, slack, most)
        lost = np.setdiff1d(np.arange(count), rows)
        pairs = [(rows, starts), (lost, np.tile(origin, (len(lost), 1)))]
        pairs += [self._from_locations(data, axis) for axis in self.pilot_fit.multimodal]
        rows, starts = map(np.concatenate, zip(*pairs, strict=True))
        order = np.argsort(rows, kind="stable")
        return rows[order], starts[order]

    def _from_locations(self, data: Batch, axis: int) -> tuple[np.ndarray, np.ndarray]:
        """A heavy tail can put a peak at any observation, however far from the lattice."""
        guide, chart = self.likelihood.guide, self.pilot_fit.chart
        marks = np.sort(guide.locations(data, axis)[1])
        picked = np.linspace(0, marks.shape[1] - 1, min(marks.shape[1], _MOST_LOCATIONS))
        starts = np.tile(chart.origin, (len(picked), len(marks), 1))
        starts[..., axis] = np.clip(marks[:, picked.astype(int)].T, chart.lo[axis], chart.hi[axis])
        heights = np.ravel([guide.height(data, start) for start in starts])
        rows = np.tile(np.arange(len(marks)), len(picked))
        best = highest_few(rows, heights, 4 if self.thorough else 2)
        return rows[best], starts.reshape(-1, len(chart.origin))[best]

    def _scattered(self, values: np.ndarray, seed: int) -> np.ndarray:
        steps = np.random.default_rng(seed).standard_normal((len(_SPREADS), 1, values.shape[1]))
        steps *= _SPREADS[:, None, None]
        return self.pilot_fit.chart.moved(values, np.r_[steps, -steps])

    def _joined(
        self, data: Batch, free: np.ndarray, rows: np.ndarray, found: Maxima, starts: np.ndarray
    ) -> tuple[np.ndarray, Maxima]:
        """With the climbs from more starts: (starts, draws, unknowns)."""
        more = np.tile(np.arange(len(free)), len(starts))
        climbed = self.climb(data, free, more, starts.reshape(len(more), -1))
        return np.r_[rows, more], Maxima(*map(np.concatenate, zip(found, climbed, strict=True)))

    def _require_peak(
        self, data: Batch, free: np.ndarray, best: Maxima, starts: np.ndarray
    ) -> None:
        """The height must fall again further along the climb, and along each estimated unknown."""
        chart, counted = self.pilot_fit.chart, self.likelihood.counted
        travel = np.nan_to_num(chart.points(best.values) - chart.points(starts), posinf=0, neginf=0)
        far = np.abs(travel).max(axis=1, keepdims=True) > 3
        lost = np.where(best.reached[:, None], 0.0, np.abs(travel) + 1)
        axes = np.eye(free.shape[1])[: counted if self.lattice else 0]
        for step in (0.618 * travel * far, *axes, *(-axis for axis in axes)):
            beyond = np.where(free, chart.moved(best.values, step), chart.nulls)
            moves = np.abs(self.pilot_fit.ranges.wrapped(beyond - best.values)) / chart.widths
            if (rows := np.flatnonzero(moves.max(axis=1) > 0.5)).size:
                heights = self.likelihood.height(rows_of(data, rows), beyond[rows])
                rows = rows[np.abs(heights - best.heights[rows]) < 1e-9]
                lost[rows] = moves[rows]
        if lost.any():
            name = self.likelihood.unknowns[lost.max(axis=0).argmax()]
            raise AccuracyError(
                f"the likelihood of some draws has no one maximum in {name}: it is flat at its "
                f"top, or rises without end. Give a range with {_WITHIN.format(name)}, or the "
                "estimator as an expression or a function"
            )

    def _require_untied(self, rows: np.ndarray, found: Maxima, best: Maxima) -> None:
        """Maxima that differ only in nuisance parameters, or by a period, give one estimate."""
        if not self.unique:
            return
        gaps = self.pilot_fit.ranges.wrapped(found.values - best.values[rows])
        chart, counted = self.pilot_fit.chart, self.likelihood.counted
        gaps = (np.abs(gaps) / (chart.widths @ np.abs(chart.directions)))[:, :counted]
        level = np.abs(found.heights - best.heights[rows]) < _rounding(best.heights[rows])
        # A large log likelihood is flat to rounding over some distance from its maximum.
        blur = _APART + 4 * np.sqrt(_rounding(best.heights[rows]))
        tied = np.flatnonzero(found.reached & level & (gaps.max(axis=1) > blur))
        draws, count = len(np.unique(rows[tied])), len(best.values)
        if draws >= min(2, count) and draws > _RARE * count:
            axis = gaps[tied[0]].argmax()
            name, pair = self.likelihood.unknowns[axis], (best.values[rows], found.values)
            low, high = sorted(values[tied[0], axis] for values in pair)
            raise AccuracyError(
                f"the likelihood has tied maxima or a flat top, as at {name} = {low:.9g} and "
                f"{high:.9g} for one draw, so the data do not say which is the estimate. Give a "
                f"range that holds only one with {_WITHIN.format(name)}, or the estimator as an "
                "expression or a function"
            )

    def _require_bounded(self, data: Batch, free: np.ndarray, best: Maxima) -> None:
        """A component of a mixture can close in on one observation, and gain without limit."""
        chart, guide = self.pilot_fit.chart, self.likelihood.guide
        for place in self.pilot_fit.multimodal:
            marks = guide.locations(data, place)[1][:, :1]
            for scale in np.flatnonzero(chart.logarithmic & (chart.lo == 0)) if marks.size else ():
                values, heights = best.values.copy(), []
                values[:, place] = np.clip(marks[:, 0], chart.lo[place], chart.hi[place])
                for shrunk in (1e-20, 1e-40):
                    values[:, scale] = chart.origin[scale] * shrunk
                    heights.append(guide.height(data, np.where(free, values, chart.nulls)))
                if (np.isfinite(heights[0]) & (heights[1] > heights[0] + 1)).any():
                    name = guide.unknowns[scale]
                    raise AccuracyError(
                        f"the likelihood has no maximum: it grows without limit as {name} falls "
                        f"to zero. Keep it away from zero with {_WITHIN.format(name)}"
                    )


def _rounding(heights: np.ndarray) -> np.ndarray:
    return 1e-8 + 1e-13 * np.abs(heights)


def _highest(rows: np.ndarray, found: Maxima) -> np.ndarray:
    # Rounding must not put a start that stalled above one that arrived at the same height.
    return highest_few(rows, found.heights + 1e-7 * found.reached, 1)
