"""MSL and the full CML, maximised numerically for each draw in a cell."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from symcrb.moments.sampling.declared.envelope import closed, opened
from symcrb.moments.sampling.declared.estimators import Piece
from symcrb.moments.sampling.declared.expressions import (
    Batch,
    Expressions,
    count_of,
    numbers_in,
    rows_of,
)
from symcrb.moments.sampling.declared.laws import ObservationSampler
from symcrb.moments.sampling.maxima.likelihood import Likelihood
from symcrb.moments.sampling.maxima.ranges import Ranges
from symcrb.moments.sampling.maxima.regression import exact_fit
from symcrb.moments.sampling.maxima.search import Maximiser, MissedError
from symcrb.moments.sampling.tails import Outliers

_FEWEST_DRAWS, _PILOT_DRAWS = 16, 128
_AUDIT_WORK, _FEWEST_AUDITED = 1 << 22, 8
_PATHS = 32
_REACHES = 2.0 ** np.arange(-4, 21)  # in standard deviations
_DISTANCES = (1e-1, 1e-2, 1e-3)


@dataclass(frozen=True)
class _Pilot:
    """Draws to tune a search on. The true values only test a search, and never start one."""

    likelihood: Likelihood
    data: Batch
    in_cell: bool  # false if the cell is too rare to have given the draws
    ranges: Ranges
    truth: np.ndarray
    copies: int
    unique: bool = True

    @classmethod
    def of(
        cls, likelihood: Likelihood, laws: Sequence[ObservationSampler], drawn: Batch, in_cell: bool
    ) -> _Pilot:
        ranges, copies = likelihood.limits.at(drawn), max(law.copies(drawn) for law in laws)
        named = {symbol.name: value for symbol, value in numbers_in(drawn).items()}
        truth = np.array([named[symbol.name] for symbol in likelihood.unknowns])
        truth = np.where(ranges.cyclic, truth, np.clip(truth, ranges.lo, ranges.hi))
        return cls(likelihood, likelihood.data(drawn), in_cell, ranges, truth, copies)

    def search(self, ranges: Ranges, thorough: bool = False) -> Maximiser:
        search = Maximiser.tuned(self.likelihood, self.data, ranges, self.in_cell, thorough)
        return replace(search, unique=self.unique)

    def audited(self, search: Maximiser, data: Batch, free: np.ndarray, most: int) -> Maximiser:
        """This search, or a more thorough one, once it has passed on some of these draws."""
        affordable = max(_AUDIT_WORK // search.cost(self.copies), _FEWEST_AUDITED)
        rows = np.arange(min(len(free), most, affordable))
        trial = rows_of(data, rows), free[rows], self.truth
        try:
            search.audit(*trial)
        except MissedError:
            (search := self.search(search.pilot_fit.ranges, thorough=True)).audit(*trial)
        return search


@dataclass(frozen=True)
class Highest:
    """Each draw's maximised log likelihood. Ties and flat tops do not matter to it."""

    search: Maximiser
    truth: np.ndarray

    @classmethod
    @np.errstate(all="ignore")
    def tuned(
        cls, likelihood: Likelihood, laws: Sequence[ObservationSampler], pilot: Batch
    ) -> Highest:
        drawn = rows_of(pilot, np.arange(min(count_of(pilot), _PILOT_DRAWS)))
        tuned = replace(_Pilot.of(likelihood, laws, drawn, True), unique=False)
        free = np.ones((count_of(drawn), len(likelihood.unknowns)), bool)
        search = tuned.audited(tuned.search(tuned.ranges), tuned.data, free, _PILOT_DRAWS)
        return cls(search, tuned.truth)

    def cost(self, copies: int) -> int:
        return self.search.cost(copies)

    @np.errstate(all="ignore")
    def __call__(self, batch: Batch) -> np.ndarray:
        likelihood, free = self.search.likelihood, np.ones((count_of(batch), len(self.truth)), bool)
        best = self.search(data := likelihood.data(batch), free)
        self.search.require_above(best, likelihood.height(data, self.truth * free))
        # A scale that all but vanishes, with the height still rising, has no residual to measure.
        for axis in np.flatnonzero(self.search.pilot_fit.chart.logarithmic):
            if (rows := np.flatnonzero(best.values[:, axis] < 1e-6 * self.truth[axis])).size:
                wider = best.values[rows] * np.where(np.arange(len(self.truth)) == axis, 1e3, 1)
                falls = best.heights[rows] - likelihood.height(rows_of(data, rows), wider)
                if (falls > 3).sum() > 1 + len(free) / 100:
                    raise exact_fit(likelihood.unknowns[axis])
        return best.heights


@dataclass(frozen=True)
class Maximised(Piece):
    """The likelihood's unknowns are the parameters in `mask`, then the nuisance ones."""

    likelihood: Likelihood
    region: Expressions | None = None  # for a conditional likelihood
    pilot: _Pilot | None = None
    search: Maximiser | None = None
    divergent: tuple[bool, ...] = ()
    # For the parts of the mask, each of which needs its own lattice.
    smaller: dict[bytes, Maximiser] = field(default_factory=dict)

    def _free(self, selected: np.ndarray) -> np.ndarray:
        free = np.ones((len(selected), len(self.likelihood.unknowns)), bool)
        free[:, : self.mask.sum()] = selected[:, self.mask]
        return free

    @np.errstate(all="ignore")
    def prepared(
        self, laws: Sequence[ObservationSampler], pilot: Batch, selected: np.ndarray
    ) -> Piece:
        rows = np.flatnonzero(self.applies(selected) & selected.any(axis=1))
        in_cell = len(rows) >= min(_FEWEST_DRAWS, len(selected))
        rows = (rows if in_cell else np.arange(len(selected)))[:_PILOT_DRAWS]
        drawn, free = rows_of(pilot, rows), self._free(selected[rows])
        tuned = _Pilot.of(self.likelihood, laws, drawn, in_cell)
        search = tuned.search(tuned.ranges)
        lost = () if self.region is None else tuple(_divergent(search, self.region, laws, drawn))
        if in_cell and not any(lost) and not (self.subsets and search.lattice):
            search = tuned.audited(search, tuned.data, free, _PILOT_DRAWS)
        return replace(self, pilot=tuned, search=search, divergent=lost, smaller={})

    def cost(self, copies: int) -> int:
        assert self.search is not None
        return 0 if self.meanless.sum() == self.mask.sum() else self.search.cost(copies)

    @property
    def meanless(self) -> np.ndarray:
        meanless = np.zeros_like(self.mask)
        meanless[self.mask] = self.divergent[: self.mask.sum()] or False
        return meanless

    @property
    def outliers(self) -> Outliers | None:
        assert self.search is not None
        if (lattice := self.search.lattice) is None:
            return None
        pilot_fit, size = self.search.pilot_fit, self.mask.sum()
        (lo, hi, period, *_), gaps = pilot_fit.ranges, lattice.nodes - pilot_fit.chart.origin
        bounded, errors = np.zeros_like(self.mask), np.zeros((len(gaps), len(self.mask)))
        bounded[self.mask] = np.isfinite(np.minimum(hi - lo, period))[:size]
        errors[:, self.mask] = pilot_fit.ranges.wrapped(gaps)[:, :size]
        return Outliers(errors, lattice.chances, bounded)

    @np.errstate(all="ignore")
    def errors(self, batch: Batch, selected: np.ndarray, truth: np.ndarray) -> np.ndarray:
        assert self.search is not None and self.pilot is not None
        errors, size = np.zeros(selected.shape), self.mask.sum()
        if not (self.mask & ~self.meanless).any():
            return errors
        data, free = self.likelihood.data(batch), self._free(selected)
        target = np.r_[truth[self.mask], np.zeros(free.shape[1] - size)]
        for rows, search in self._searches(free):
            found = self._estimates(search, rows_of(data, rows), free[rows])
            errors[np.ix_(rows, self.mask)] = search.pilot_fit.ranges.wrapped(found - target)[
                :, :size
            ]
        return np.where(self.meanless, 0.0, errors)

    def _searches(self, free: np.ndarray) -> Iterator[tuple[np.ndarray, Maximiser]]:
        assert self.search is not None and self.pilot is not None
        if not (self.subsets and self.search.lattice):
            yield np.arange(len(free)), self.search
            return
        for mask in np.unique(free, axis=0):
            if mask.tobytes() not in self.smaller:
                unpruned = replace(self.pilot, in_cell=False)
                self.smaller[mask.tobytes()] = unpruned.search(self.pilot.ranges.only(mask))
            yield np.flatnonzero((free == mask).all(axis=1)), self.smaller[mask.tobytes()]

    def _estimates(self, search: Maximiser, data: Batch, free: np.ndarray) -> np.ndarray:
        assert self.pilot is not None
        if any(self.divergent):  # the others settle even where these do not
            starts = np.tile(search.pilot_fit.chart.origin, (len(free), 1))
            return search.climb(data, free, np.arange(len(free)), starts).values
        if not self.pilot.in_cell or search is not self.search:
            search = self.pilot.audited(search, data, free, _FEWEST_AUDITED)
        best = search(data, free)
        truth = self.pilot.ranges.filled(self.pilot.truth, free)
        search.require_above(best, self.likelihood.height(data, truth))
        return best.values


class _Paths:
    """From some draws, paths that move the continuous observations within their domains."""

    def __init__(self, laws: Sequence[ObservationSampler], pilot: Batch) -> None:
        self.batch = rows_of(pilot, np.arange(_PATHS) // 2 % count_of(pilot))
        generator, self.moves = np.random.default_rng(0), {}
        for law in laws:
            if getattr(law.copy, "discrete", False):
                continue
            ends = [getattr(law.copy, "lo", -np.inf), getattr(law.copy, "hi", np.inf)]
            lo, hi = Expressions(ends).each(law.members(pilot))
            for symbol in law.copy.symbols:
                free = opened(pilot[symbol], lo, hi)
                unit = np.subtract(*np.percentile(free, [84, 16])) / (2 * np.sqrt(free.shape[1]))
                both_ways = np.outer(generator.standard_normal(_PATHS // 2), [1, -1])
                self.moves[symbol] = (unit * both_ways.reshape(-1, 1), lo, hi)

    def at(self, t: np.ndarray) -> Batch:
        moved = {
            symbol: closed(opened(self.batch[symbol], lo, hi) + t[:, None] * direction, lo, hi)
            for symbol, (direction, lo, hi) in self.moves.items()
        }
        return self.batch | moved


def _divergent(
    search: Maximiser, region: Expressions, laws: Sequence[ObservationSampler], pilot: Batch
) -> np.ndarray:
    """A mask of the conditional ML estimates that tend to infinity at the edge of their region.

    At a distance d from a one-sided edge the estimate grows as 1 / d, so it has no mean. Draws
    cannot show that when the edge is far from the truth, so the edge is found by bisection.
    """
    paths, chart = _Paths(laws, pilot), search.pilot_fit.chart

    def inside(t: np.ndarray) -> np.ndarray:
        return region(paths.at(t))[:, 0]

    near = np.zeros(_PATHS)
    first = inside(near)
    crossed = np.array([inside(near + reach) != first for reach in _REACHES])
    if not (rows := np.flatnonzero(crossed.any(axis=0))).size:
        return np.zeros(len(chart.origin), bool)
    far = _REACHES[crossed.argmax(axis=0)]
    for _ in range(45):
        same = inside(middle := (near + far) / 2) == first
        near, far = np.where(same, middle, near), np.where(same, far, middle)
    places, free = [], np.ones((_PATHS, len(chart.origin)), bool)
    for distance in _DISTANCES:
        t = near + np.where(first, -distance, distance)
        data = search.likelihood.data(paths.at(t))
        found = search.climb(data, free, rows, np.tile(chart.origin, (len(rows), 1)))
        places.append(np.where(inside(t)[rows, None], found.values / chart.widths, np.nan))
    before, after = np.abs(np.diff(places, axis=0))
    return ((after > 5 * before) & (before > 3)).any(axis=0)
