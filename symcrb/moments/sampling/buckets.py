"""Two estimates of a bound from the sums of its cells: one that errs low, one that errs high."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from symcrb.moments.sampling.inverse import SURE_DRAWS
from symcrb.moments.sampling.projection import Fit, Packing
from symcrb.moments.sampling.question import FOLDS, Evidence

# Draws beyond the number of unknowns. With fewer, the fit of a cell scatters wildly, and the
# inverse of its sample covariance is too noisy to stop by.
_SPARE_TO_FIT, _SPARE_TO_INVERT = 9, 7
_SUSPECT_DRAWS = 1000  # counts often look singular in fewer
_ENOUGH_PEERS = 8


class PlugIn(NamedTuple):
    folds: np.ndarray  # from the cells that have enough draws
    rest: np.ndarray  # what the others may add to the diagonal
    covered: float
    wary: bool
    blurred: np.ndarray


class Buckets:
    """`parents` says which bucket a thin one joins. `is_cell` marks those that merge no cells."""

    def __init__(
        self,
        packing: Packing,
        evidence: Evidence,
        parents: np.ndarray,
        is_cell: np.ndarray,
        full: bool,
    ) -> None:
        self.packing, self.parents, self.is_cell, self.full = packing, parents, is_cell, full
        self.sums, self.noise = evidence.sums["buckets"], evidence.sums["noise"]
        self.mass, self.all_draws = evidence.sums["mass"], evidence.draws
        self.totals = self.sums.sum(axis=0)
        self.draws = _worth(self.totals[:, 0], self.noise.sum(axis=0))

    def safe(self) -> np.ndarray:
        """Each fold's unbiased estimate of a lower bound, fitted to the other half of the folds."""
        first, second = slice(FOLDS // 2), slice(FOLDS // 2, None)
        return np.concatenate([self._crossed(second, first), self._crossed(first, second)])

    def _crossed(self, pilot: slice, trial: slice) -> np.ndarray:
        sums, noise = self.sums[pilot].sum(axis=0), self.noise[pilot].sum(axis=0)
        size, least = len(noise), self.packing.unknowns + _SPARE_TO_FIT
        homes = np.arange(size)
        for _ in range(3):  # a cell may join its group, and the group bucket 0
            merge = sparse.csr_array((np.ones(size), (homes, np.arange(size))), (size, size))
            draws = _worth(merge @ sums[:, 0], merge @ noise)
            homes = np.where(draws[homes] < least, self.parents[homes], homes)
        merge = merge[used := np.flatnonzero(draws >= least)]
        return self._of_folds(self.packing.fit(merge @ sums, draws[used]), merge, trial)

    def _of_folds(self, fit: Fit, merge: sparse.csr_array, folds: slice) -> np.ndarray:
        pairs = zip(self.sums[folds], self.mass[folds], strict=True)
        return np.array([self.packing.total(fit, merge @ s, self.full) / mass for s, mass in pairs])

    def plug_in(self) -> PlugIn:
        packing, whole = self.packing, self.mass.sum()
        enough = self.is_cell & (self.draws >= packing.unknowns + _SPARE_TO_INVERT - 0.5)
        used = np.flatnonzero(enough)
        solved = packing.fit(self.totals[used]).solved
        tested = self.draws[used] >= _SUSPECT_DRAWS
        used = used[tested | ~(solved.singular | solved.blurred).any(axis=1)]
        fit, others = packing.fit(self.totals[used]), np.delete(self.totals, used, axis=0)
        left = packing.own(others).sum(axis=0)
        rates, peers = self._rates(fit, used)
        rest = np.where(left > 0, rates, 0.0) * left / whole
        merge = sparse.eye_array(len(self.totals), format="csr")[used]
        covered = min(self.totals[used, 0].sum() / whole, 1.0)
        return PlugIn(
            self._of_folds(fit, merge, slice(None)),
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

    def infinite_rows(self) -> np.ndarray:
        """A direction that is fixed in a union of cells is fixed in each of them."""
        sums = np.vstack([self.totals, self.totals.sum(axis=0)])
        sure = np.append(self.draws, _worth(sums[-1, 0], self.noise.sum())) >= SURE_DRAWS
        return np.any(self.packing.fit(sums[sure]).solved.singular, axis=0)


def _worth(mass: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """How many unweighted draws some weighted ones are worth."""
    return np.square(mass) / np.where(noise > 0, noise, np.inf)
