"""Maximum likelihood estimates of whole batches, found numerically."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import sympy as sp
from sympy.logic.boolalg import Boolean

from symcrb.errors import AccuracyError
from symcrb.model.sample import SampleSum
from symcrb.sampling.declared.expressions import Batch, Expressions, count_of, rows_of
from symcrb.sampling.declared.maximise import Summit, Surface, climb
from symcrb.symbolic.unsolved import outermost

_SPREADS = np.array([1.0, 3.0, 10.0, 30.0])  # of other starts, in standard deviations
_TRIAL_DRAWS, _USUAL_STEPS = 256, 6
_REMEDY = "Give the estimator as an expression or as a function"


class Likelihood:
    """A log likelihood in `unknowns`, with its gradient, valid where `domain` holds."""

    def __init__(
        self,
        log_likelihood: sp.Expr,
        score: Sequence[sp.Expr],
        unknowns: Sequence[sp.Symbol],
        domain: Boolean,
    ) -> None:
        self.unknowns, whole = tuple(unknowns), sp.Tuple(log_likelihood, *score)
        self.positive = np.array([bool(symbol.is_positive) for symbol in unknowns])
        # Sums that are free of the unknowns are taken once, and not at every step.
        fixed = [n for n in sp.ordered(outermost(whole, SampleSum)) if not n.has(*unknowns)]
        self.totals = {node: sp.Symbol(f"total {k}", real=True) for k, node in enumerate(fixed)}
        whole = whole.xreplace(self.totals)
        self.used = whole.free_symbols | domain.free_symbols
        self.sums, self.domain = Expressions(fixed), Expressions([domain])
        self.height, self.slope = Expressions(whole[:1]), Expressions(whole[1:])

    def reduced(self, batch: Batch) -> Batch:
        sums = dict(zip(self.totals.values(), self.sums(batch).T[..., None], strict=True))
        return {
            symbol: array for symbol, array in (dict(batch) | sums).items() if symbol in self.used
        }


@dataclass(frozen=True)
class Search:
    """A likelihood at one point of a sweep. Points are in `units` from the true values, `origin`.

    A positive unknown is measured on a logarithmic scale. `free` masks say which unknowns each
    draw estimates; the others are zero.
    """

    likelihood: Likelihood
    origin: np.ndarray
    units: np.ndarray
    starts: np.ndarray

    @classmethod
    def scaled(cls, likelihood: Likelihood, pilot: Batch) -> Search:
        """With each unit about a standard deviation of the estimate."""
        origin = np.array([float(pilot.get(symbol, 0.0)) for symbol in likelihood.unknowns])
        search = cls(likelihood, origin, np.ones(len(origin)), np.zeros((1, len(origin))))
        free = np.ones((count_of(pilot), len(origin)), bool)
        with np.errstate(all="ignore"):
            slopes = search._surface(pilot, free).slope(np.arange(len(free)), 0.0 * free)
            units = 1 / np.abs(slopes).mean(axis=0)
        units = np.where(np.isfinite(units) & (units > 0), units, 1.0)
        return replace(search, units=np.where(likelihood.positive, np.minimum(units, 1), units))

    def cost(self, copies: int) -> int:
        each = 8 + self.likelihood.slope.cost(copies)
        return _USUAL_STEPS * len(self.starts) * (len(self.origin) + 2) * each

    def values(self, points: np.ndarray) -> np.ndarray:
        shift = points * self.units
        with np.errstate(all="ignore"):
            return np.where(
                self.likelihood.positive, self.origin * np.exp(shift), self.origin + shift
            )

    def place(self, points: np.ndarray) -> np.ndarray:
        """On a plain scale, in standard deviations."""
        scales = self.units * np.where(self.likelihood.positive, self.origin, 1.0)
        return (self.values(points) - self.origin) / scales

    def _surface(self, batch: Batch, free: np.ndarray) -> Surface:
        likelihood, data = self.likelihood, self.likelihood.reduced(batch)

        def at(rows: np.ndarray, points: np.ndarray) -> Batch:
            values = np.where(free[rows], self.values(points), 0.0).T[..., None]
            return rows_of(data, rows) | dict(zip(likelihood.unknowns, values, strict=True))

        def height(rows: np.ndarray, points: np.ndarray) -> np.ndarray:
            heights = likelihood.height(known := at(rows, points))[:, 0].real
            return np.where(likelihood.domain(known)[:, 0] & np.isfinite(heights), heights, -np.inf)

        def slope(rows: np.ndarray, points: np.ndarray) -> np.ndarray:
            stretch = self.units * np.where(likelihood.positive, self.values(points), 1.0)
            return np.where(free[rows], likelihood.slope(at(rows, points)).real * stretch, 0.0)

        return Surface(height, slope, self.place)

    def summits(self, batch: Batch, free: np.ndarray, starts: np.ndarray) -> Summit:
        """With the starts on a first axis."""
        surface = self._surface(batch, free)
        found = [climb(surface, start * free) for start in starts]
        return Summit(*map(np.array, zip(*found, strict=True)))

    def __call__(self, batch: Batch, free: np.ndarray) -> np.ndarray:
        best = _highest(self.summits(batch, free, self.starts))
        if not best.reached.all():
            raise AccuracyError(
                "the likelihood of some draws has no maximum that could be found: the estimate "
                f"may be infinite there. {_REMEDY}"
            )
        return self.values(best.points)

    def checked(self, pilot: Batch, free: np.ndarray) -> Search:
        """Starting from the truth must not flatter the estimate, so other starts are tried."""
        rows = np.arange(min(len(free), _TRIAL_DRAWS if self.cost(1) < 1e5 else 8))
        pilot, free = rows_of(pilot, rows), free[rows]
        scatter = np.random.default_rng(0).standard_normal((4, len(_SPREADS), len(self.origin)))
        starts = np.concatenate(scatter * _SPREADS[:, None])
        starts = np.concatenate([self.starts, starts[:4], -starts[:4], starts[4:], -starts[4:]])
        found = self.summits(pilot, free, starts[:9])
        places = self.place(found.points)
        apart = found.reached & (np.abs(places - places[0]).max(axis=2) > 0.01)
        if not apart.any():
            return self
        height = self._surface(pilot, free).height
        # Not half way, where a periodic likelihood may have a third peak.
        between = np.array(
            [height(rows, 0.382 * p + 0.618 * found.points[0]) for p in found.points]
        )
        level = np.maximum(*(np.abs(h - found.heights[0]) for h in (between, found.heights)))
        on_top = found.heights[0] > found.heights.max(axis=0) - 1e-9
        if (apart & on_top & (level < 1e-9)).any():
            raise AccuracyError(
                f"the likelihood is flat at its top, so has no one maximum. {_REMEDY}"
            )
        missed = _highest(self.summits(pilot, free, starts[9:])).heights - _highest(found).heights
        if apart.any(axis=0).mean() > 0.5 or (missed > 1e-6).mean() > 0.01:
            raise AccuracyError(
                f"the likelihood has too many local maxima to be sure of the highest. {_REMEDY}"
            )
        return replace(self, starts=starts[:9])


def _highest(found: Summit) -> Summit:
    # Rounding must not put a start that stalled above one that arrived at the same height.
    best = np.argmax(found.heights + 1e-7 * found.reached, axis=0)
    return Summit(*(part[best, np.arange(len(best))] for part in found))
