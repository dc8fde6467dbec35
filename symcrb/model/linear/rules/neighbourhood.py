"""Where a candidate of a criterion beats those that differ from it by one column, or one swap."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from symcrb.model.linear.column_space import DEPENDENT, ColumnSpace, lengths
from symcrb.model.selection import Support

_TIE = 1e-9


class Neighbourhood(NamedTuple):
    """It holds the candidate's cell, and takes far less work to test.

    A rival's RSS is the candidate's, plus the square of x along the column that it drops, less that
    along the column that it adds. Each is made orthonormal to the columns that the two share.
    """

    directions: np.ndarray  # one a column: those added, those dropped, and then the residual's
    dropped: np.ndarray  # each rival's place among the directions
    factors: np.ndarray  # of each rival's RSS, where the candidate's is 1
    costs: np.ndarray  # beyond the candidate's
    first_residual: int

    @property
    def is_loose(self) -> bool:
        return True

    @classmethod
    def of(
        cls,
        matrix: np.ndarray,
        places: Mapping[Support, int],
        factors: np.ndarray,
        costs: np.ndarray,
        selected: np.ndarray,
    ) -> Neighbourhood:
        """A candidate's criterion is `factor * RSS + cost`, at its place in those."""
        support, columns = tuple(np.flatnonzero(selected).tolist()), matrix / lengths(matrix)
        nothing, others = len(selected), np.flatnonzero(~selected).tolist()
        added, dropped, found = [], [], []
        for out in (nothing, *support):
            shared = [m for m in support if m != out]
            units = np.c_[_beyond(columns, shared), np.zeros(len(matrix))]
            rivals = {m: tuple(sorted({*shared, m} - {nothing})) for m in (*others, nothing)}
            rivals = {m: rival for m, rival in rivals.items() if rival in places}
            added.append(units[:, list(rivals)])
            dropped.append(units[:, [out]])
            found += [(len(dropped) - 1, places[rival]) for rival in rivals.values()]
        outs, positions = np.array(found, int).reshape(-1, 2).T
        own, basis = places.get(support, 0), ColumnSpace(columns[:, support]).basis
        residual = np.eye(len(matrix)) - basis @ basis.conj().T
        needs_rss = np.any(factors != factors[0])
        directions = np.hstack([*added, *dropped, residual[:, : len(matrix) * needs_rss]])
        return cls(
            directions.conj(),
            len(found) + outs,
            factors[positions] / factors[own],
            (costs[positions] - costs[own]) / factors[own],
            len(found) + len(dropped),
        )

    def features(self, projections: np.ndarray, x: np.ndarray) -> np.ndarray:
        return x @ self.directions

    def passes(self, selected: float) -> float:
        return 2 + 2 * selected

    def contains(self, features: np.ndarray, residual: float) -> bool:
        rss, beaten = residual, 0
        for i in range(self.first_residual, len(features)):
            rss += features[i].real ** 2 + features[i].imag ** 2
        for k in range(len(self.costs)):
            new, old = features[k], features[self.dropped[k]]
            rise = (1 + _TIE) * (old.real**2 + old.imag**2) - new.real**2 - new.imag**2
            beaten += self.factors[k] * rise + (self.factors[k] - 1) * rss + self.costs[k] < 0
        return beaten == 0


def _beyond(columns: np.ndarray, shared: list[int]) -> np.ndarray:
    """Each unit column made orthonormal to those, or 0 if it depends on them."""
    basis = ColumnSpace(columns[:, shared]).basis
    for _ in range(2):  # twice is enough
        columns = columns - basis @ (basis.conj().T @ columns)
    sizes = np.linalg.norm(columns, axis=0)
    return columns / np.where(sizes > 50 * DEPENDENT, sizes, np.inf)
