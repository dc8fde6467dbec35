"""How heavy the tails of some quantities are, by Hill's estimate from their largest values."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

_KEPT, _FEWEST = 256, 25
_TAIL_SHARE = 20  # only the top one in this many counts as the tail
_NO_MEAN = 1.25  # an index below this cannot be told from 1, where the mean is lost


class Tails(NamedTuple):
    largest: np.ndarray  # (columns, up to _KEPT) absolute values
    nonzero: np.ndarray  # (columns,)

    @classmethod
    def of(cls, values: np.ndarray) -> Tails:
        sizes = np.abs(values.T, order="C")
        return cls(_top(sizes), np.count_nonzero(sizes, axis=1))

    def merged(self, other: Tails) -> Tails:
        return Tails(_top(np.c_[self.largest, other.largest]), self.nonzero + other.nonzero)

    def unseen(self, power: float, draws: float) -> np.ndarray:
        """The part of each mean of `abs(value)**power` that the draws' scatter does not show.

        It is zero where that power has a variance, and infinite where it may have no mean.
        """
        ordered = -np.sort(-self.largest, axis=1)
        counts = np.minimum(self.nonzero // _TAIL_SHARE, _KEPT - 1)
        unseen = np.zeros(len(counts))
        for column in np.flatnonzero(counts >= _FEWEST):
            count = counts[column]
            edge = ordered[column, count]
            growth = power * np.log(ordered[column, :count] / edge).mean()  # 1 / index
            if growth >= 1 / _NO_MEAN:
                unseen[column] = np.inf
            elif growth > 1 / 2:
                unseen[column] = edge**power * count**growth / (draws * (1 - growth))
        return unseen


def _top(sizes: np.ndarray) -> np.ndarray:
    if sizes.shape[1] <= _KEPT:
        return sizes
    return np.partition(sizes, -_KEPT, axis=1)[:, -_KEPT:].copy()
