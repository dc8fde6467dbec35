"""Two estimates of a bound from the sums of its cells: one that errs low, one that errs high."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from symcrb.moments.sampling.inverse import SURE_DRAWS, Solved
from symcrb.moments.sampling.projection import Fit, Packing
from symcrb.moments.sampling.question import FOLDS, Evidence

# Draws beyond the number of unknowns. With fewer, the fit of a cell scatters wildly, and the
# inverse of its sample covariance is too noisy to stop by.
_SPARE_TO_FIT, _SPARE_TO_INVERT = 9, 7
_SUSPECT_DRAWS = 1000  # counts often look singular in fewer
_ENOUGH_PEERS = 8
_CAUTIONS = (1, 4, 16, 64)  # times the fewest draws that can be fitted


class PlugIn(NamedTuple):
    folds: np.ndarray  # from the cells that have enough draws
    rest: np.ndarray  # what the others may add to the diagonal
    covered: float
    wary: bool
    blurred: np.ndarray


class Buckets:
    """`parents` says which bucket a thin one joins. `is_cell` marks those that merge no cells.

    If the scores are `centred` for their masks, merging loses little, so a cell needs more draws to
    gain by a fit of its own.
    """

    def __init__(
        self,
        packing: Packing,
        evidence: Evidence,
        parents: np.ndarray,
        is_cell: np.ndarray,
        full: bool,
        centred: bool = False,
    ) -> None:
        self.packing, self.parents, self.is_cell, self.full = packing, parents, is_cell, full
        self.centred = centred
        self.sums, self.noise = evidence.sums["buckets"], evidence.sums["noise"]
        self.mass, self.all_draws = evidence.sums["mass"], evidence.draws
        self.totals = self.sums.sum(axis=0)
        self.draws = _worth(self.totals[:, 0], self.noise.sum(axis=0))

    @cached_property
    def _kept(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Sums and noise with the buckets first, and parents, once the thinnest cells are merged.

        Those could have no fit of their own in either half, and most cells are such.
        """
        index = np.arange(len(self.parents))
        thin = self.is_cell & (self.draws < self.packing.unknowns + _SPARE_TO_FIT)
        thin &= self.parents != index
        places = np.cumsum(~thin) - 1
        merge = _merger(places[np.where(thin, self.parents, index)], places[-1] + 1)
        sums = np.stack([merge @ fold for fold in self.sums], axis=1)
        return sums, merge @ self.noise.T, places[self.parents[~thin]]

    def safe(self) -> np.ndarray:
        """Each fold's unbiased estimate of a lower bound, fitted to the other half of the folds.

        One halving leaves noise that the folds' scatter does not show, so several are averaged.
        """
        folds, values = np.arange(FOLDS), []
        for bit in range(FOLDS.bit_length() - 1):
            halves = [folds[folds >> bit & 1 == side] for side in (0, 1)]
            found = [self._tuned(*halves[::-1]), self._tuned(*halves)]
            values.append(np.concatenate(found)[np.argsort(np.concatenate(halves))])
        return np.mean(values, axis=0)

    def _tuned(self, pilot: np.ndarray, trial: np.ndarray) -> np.ndarray:
        def merit(caution: int) -> float:
            return self._crossed(pilot[:-2], pilot[-2:], caution, False).sum()

        caution = max(_CAUTIONS, key=merit) if self.centred else 1
        return self._crossed(pilot, trial, caution, self.full)

    def _crossed(
        self, pilot: np.ndarray, trial: np.ndarray, caution: int, full: bool
    ) -> np.ndarray:
        by_fold, noise, parents = self._kept
        sums, noise = by_fold[:, pilot].sum(axis=1), noise[:, pilot].sum(axis=1)
        size, fewest = len(noise), self.packing.unknowns + _SPARE_TO_FIT
        homes, least = np.arange(size), np.where(np.arange(size) == 0, fewest, fewest * caution)
        for _ in range(3):  # a cell may join its group, and the group bucket 0
            draws = _worth(np.bincount(homes, sums[:, 0], size), np.bincount(homes, noise, size))
            homes = np.where(draws[homes] < least[homes], parents[homes], homes)
        merge = _merger(homes, size)[used := np.flatnonzero(draws >= least)]
        fit, scored = self.packing.fit(merge @ sums, draws[used]), by_fold[:, trial]
        scored = (merge @ scored.reshape(size, -1)).reshape(len(used), *scored.shape[1:])
        return self._of_folds(fit, scored.swapaxes(0, 1), self.mass[trial], full)

    def _of_folds(self, fit: Fit, sums: np.ndarray, mass: np.ndarray, full: bool) -> np.ndarray:
        return (self.packing.totals(fit, sums, full).T / mass).T

    def plug_in(self) -> PlugIn:
        packing, whole = self.packing, self.mass.sum()
        enough = self.is_cell & (self.draws >= packing.unknowns + _SPARE_TO_INVERT - 0.5)
        used = np.flatnonzero(enough)
        solved = (fit := packing.fit(self.totals[used])).solved
        tested = self.draws[used] >= _SUSPECT_DRAWS
        used = used[sound := tested | ~(solved.singular | solved.blurred).any(axis=1)]
        fit = Fit(fit.coefficients[sound], Solved(*(part[sound] for part in solved)))
        others = np.delete(self.totals, used, axis=0)
        left = packing.own(others).sum(axis=0)
        rates, peers = self._rates(fit, used)
        rest = np.where(left > 0, rates, 0.0) * left / whole
        covered = min(self.totals[used, 0].sum() / whole, 1.0)
        return PlugIn(
            self._of_folds(fit, self.sums[:, used], self.mass, self.full),
            np.where(fit.solved.singular.any(axis=0), np.inf, rest),
            covered * self.all_draws / (self.all_draws + 1),  # the next draw may find a new cell
            bool(left.any()) and peers < _ENOUGH_PEERS and packing.gradient is not None,
            np.any(solved.blurred[tested], axis=0),
        )

    def _rates(self, fit: Fit, used: np.ndarray) -> tuple[np.ndarray, int]:
        """What a cell with too few draws adds for each unit of `own`, and how many cells say so.

        A biased bound is at most the risk. An unbiased one is taken to be as in the rarest cells.
        """
        rare = self.draws[used] < 4 * (self.packing.unknowns + _SPARE_TO_INVERT)
        if self.packing.gradient is None:
            return np.ones(self.packing.rows), int(rare.sum())
        shares = self.packing.shares(fit, self.totals[used])
        own = self.packing.own(self.totals[used])
        with np.errstate(invalid="ignore"):
            rates = np.fmax(*(shares[at].sum(0) / own[at].sum(0) for at in (rare, slice(None))))
        return np.where(np.isnan(rates), np.inf, rates), int(rare.sum())

    def infinite_rows(self, by_cell: bool = True) -> np.ndarray:
        """A direction that is fixed in a union of cells is fixed in each of them."""
        sums = np.vstack([self.totals, self.totals.sum(axis=0)])
        sure = np.append(self.draws, _worth(sums[-1, 0], self.noise.sum())) >= SURE_DRAWS
        sure[:-1] &= by_cell
        return np.any(self.packing.fit(sums[sure]).solved.singular, axis=0)


def _merger(homes: np.ndarray, size: int) -> sparse.csr_array:
    """It adds each bucket to its home."""
    columns = np.arange(len(homes) + 1)
    return sparse.csc_array((np.ones(len(homes)), homes, columns), (size, len(homes))).tocsr()


def _worth(mass: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """How many unweighted draws some weighted ones are worth."""
    return np.square(mass) / np.where(noise > 0, noise, np.inf)
