"""MSL and the full CML as pieces of an estimator."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from symcrb.moments.sampling.declared.estimators import Piece
from symcrb.moments.sampling.declared.expressions import Batch, Expressions, rows_of
from symcrb.moments.sampling.declared.laws import Law
from symcrb.moments.sampling.maxima.likelihood import Likelihood
from symcrb.moments.sampling.maxima.ranges import Ranges
from symcrb.moments.sampling.maxima.search import MissedError, Search
from symcrb.moments.sampling.maxima.unbounded import runaways
from symcrb.moments.sampling.tails import Outliers

_FEWEST_DRAWS, _PILOT_DRAWS = 16, 128
_AUDIT_WORK, _FEWEST_AUDITED = 1 << 22, 8


@dataclass(frozen=True)
class _Pilot:
    """Draws to learn a search from. The true values may expose a search, but never serve one."""

    likelihood: Likelihood
    data: Batch
    in_cell: bool  # false if the cell is too rare to have given the draws
    ranges: Ranges
    witness: np.ndarray
    copies: int

    def search(self, ranges: Ranges, thorough: bool = False) -> Search:
        return Search.learnt(self.likelihood, self.data, ranges, self.in_cell, thorough)

    def audited(self, search: Search, data: Batch, free: np.ndarray, most: int) -> Search:
        """This search, or a more thorough one, once it has passed on some of these draws."""
        affordable = max(_AUDIT_WORK // search.cost(self.copies), _FEWEST_AUDITED)
        rows = np.arange(min(len(free), most, affordable))
        trial = rows_of(data, rows), free[rows], self.witness
        try:
            search.audit(*trial)
        except MissedError:
            (search := self.search(search.survey.ranges, thorough=True)).audit(*trial)
        return search


@dataclass(frozen=True)
class Maximised(Piece):
    """The likelihood's unknowns are the parameters in `mask`, then the nuisance ones."""

    likelihood: Likelihood
    region: Expressions | None = None  # for a conditional likelihood
    pilot: _Pilot | None = None
    search: Search | None = None
    runaway: tuple[bool, ...] = ()
    # For the parts of the mask, each of which needs its own lattice.
    smaller: dict[bytes, Search] = field(default_factory=dict)

    def _free(self, selected: np.ndarray) -> np.ndarray:
        free = np.ones((len(selected), len(self.likelihood.unknowns)), bool)
        free[:, : self.mask.sum()] = selected[:, self.mask]
        return free

    @np.errstate(all="ignore")
    def prepared(self, laws: Sequence[Law], pilot: Batch, selected: np.ndarray) -> Piece:
        likelihood, rows = (
            self.likelihood,
            np.flatnonzero(self.applies(selected) & selected.any(axis=1)),
        )
        in_cell = len(rows) >= min(_FEWEST_DRAWS, len(selected))
        rows = (rows if in_cell else np.arange(len(selected)))[:_PILOT_DRAWS]
        ranges, drawn = likelihood.limits.at(pilot), rows_of(pilot, rows)
        witness = np.array([float(pilot.get(symbol, 0.0)) for symbol in likelihood.unknowns])
        witness = np.where(ranges.cyclic, witness, np.clip(witness, ranges.lo, ranges.hi))
        copies = max(law.copies(pilot) for law in laws)
        free = self._free(selected[rows])
        learnt = _Pilot(likelihood, likelihood.data(drawn), in_cell, ranges, witness, copies)
        search = learnt.search(ranges)
        lost = () if self.region is None else tuple(runaways(search, self.region, laws, drawn))
        if in_cell and not any(lost) and not (self.subsets and search.lattice):
            search = learnt.audited(search, learnt.data, free, _PILOT_DRAWS)
        return replace(self, pilot=learnt, search=search, runaway=lost, smaller={})

    def cost(self, copies: int) -> int:
        assert self.search is not None
        return 0 if self.meanless.sum() == self.mask.sum() else self.search.cost(copies)

    @property
    def meanless(self) -> np.ndarray:
        meanless = np.zeros_like(self.mask)
        meanless[self.mask] = self.runaway[: self.mask.sum()] or False
        return meanless

    @property
    def outliers(self) -> Outliers | None:
        assert self.search is not None
        if (lattice := self.search.lattice) is None:
            return None
        survey, size = self.search.survey, self.mask.sum()
        (lo, hi, period, _), gaps = survey.ranges, lattice.nodes - survey.chart.origin
        bounded, errors = np.zeros_like(self.mask), np.zeros((len(gaps), len(self.mask)))
        bounded[self.mask] = np.isfinite(np.minimum(hi - lo, period))[:size]
        errors[:, self.mask] = survey.ranges.wrapped(gaps)[:, :size]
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
            errors[np.ix_(rows, self.mask)] = search.survey.ranges.wrapped(found - target)[:, :size]
        return np.where(self.meanless, 0.0, errors)

    def _searches(self, free: np.ndarray) -> Iterator[tuple[np.ndarray, Search]]:
        assert self.search is not None and self.pilot is not None
        if not (self.subsets and self.search.lattice):
            yield np.arange(len(free)), self.search
            return
        for mask in np.unique(free, axis=0):
            if mask.tobytes() not in self.smaller:
                unpruned = replace(self.pilot, in_cell=False)
                self.smaller[mask.tobytes()] = unpruned.search(self.pilot.ranges.only(mask))
            yield np.flatnonzero((free == mask).all(axis=1)), self.smaller[mask.tobytes()]

    def _estimates(self, search: Search, data: Batch, free: np.ndarray) -> np.ndarray:
        assert self.pilot is not None
        if any(self.runaway):  # the others settle even where these do not
            starts = np.tile(search.survey.chart.origin, (len(free), 1))
            return search.climb(data, free, np.arange(len(free)), starts).values
        if not self.pilot.in_cell or search is not self.search:
            search = self.pilot.audited(search, data, free, _FEWEST_AUDITED)
        best = search(data, free)
        search.require_above(best, self.likelihood.height(data, self.pilot.witness * free))
        return best.values
