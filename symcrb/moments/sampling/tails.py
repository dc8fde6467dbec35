"""How heavy the tails of some quantities are, by Hill's estimate from their largest values."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

_KEPT, _FEWEST = 256, 25
_TAIL_SHARE = 20  # only the top one in this many counts as the tail
_NO_MEAN = 1.25  # an index below this cannot be told from 1, where the mean is lost


class Tails(NamedTuple):
    """With the points on a first axis, until `at` picks one."""

    largest: np.ndarray  # (columns, up to _KEPT) absolute values
    nonzero: np.ndarray  # (columns,)

    @classmethod
    def of(cls, values: np.ndarray, weights: np.ndarray) -> Tails:
        """The values are weighted as their squares are in a sum."""
        sizes = np.abs(values.T, order="C")
        largest = np.stack([_top(sizes * root) for root in np.sqrt(weights)])
        return cls(largest, np.tile(np.count_nonzero(sizes, axis=1), (len(weights), 1)))

    def at(self, point: int) -> Tails:
        largest, nonzero = self.largest[point], self.nonzero[point]
        if len(self.largest) > 1 and largest.size:
            # A column that only other points' draws reach has tiny weights, which mimic a tail.
            nonzero = nonzero * (largest.max(axis=1) >= largest.min(axis=1).max())
        return Tails(largest, nonzero)

    def merged(self, other: Tails) -> Tails:
        return Tails(
            _top(np.concatenate([self.largest, other.largest], axis=-1)),
            self.nonzero + other.nonzero,
        )

    def unseen(self, power: float, draws: float, has_moments: bool = False) -> np.ndarray:
        """The part of each mean of `abs(value)**power` that the draws' scatter does not show.

        It is zero where that power has a variance, and infinite where it may have no mean.
        If it `has_moments`, a heavy tail is a few rare cells, and this is one more large draw.
        """
        if has_moments:
            return self.largest.max(axis=1, initial=0) ** power / draws
        ordered = -np.sort(-self.largest, axis=1)
        counts = np.minimum(self.nonzero // _TAIL_SHARE, _KEPT - 1)
        unseen = np.zeros(len(counts))
        for column in np.flatnonzero(counts >= _FEWEST):
            count = counts[column]
            edge, growth = _hill(ordered[column], count, power)
            # Rare jumps to one place look like a tail, but have none among themselves.
            if (top := _hill(ordered[column], _FEWEST, power)[1]) < growth / 3:
                growth = top
            if growth >= 1 / _NO_MEAN:
                unseen[column] = np.inf
            elif growth > 1 / 2:
                unseen[column] = edge**power * count**growth / (draws * (1 - growth))
        return unseen


class Outliers(NamedTuple):
    """A likelihood's rival peaks, where an estimate may land too rarely for a draw to show it."""

    errors: np.ndarray  # (rivals, parameters)
    chances: np.ndarray  # (rivals,): generous estimates
    bounded: np.ndarray  # (parameters,): whether the error has a limit, and so has every moment

    def unseen(self, draws: float) -> np.ndarray:
        """A standard error for what they may add to each mean square, if none has been drawn."""
        order = np.argsort(-np.abs(self.errors), axis=0)
        chances = np.minimum(np.cumsum(self.chances[order], axis=0), 1.5 / draws)
        return (np.take_along_axis(self.errors, order, 0) ** 2 * chances).max(axis=0, initial=0)


def _hill(ordered: np.ndarray, count: int, power: float) -> tuple[float, float]:
    """The edge of the largest values, and the reciprocal of the index of their power."""
    edge = max(ordered[count], 1e-300)
    return edge, power * np.log(np.maximum(ordered[:count], edge) / edge).mean()


def _top(sizes: np.ndarray) -> np.ndarray:
    if sizes.shape[-1] <= _KEPT:
        return sizes
    return np.partition(sizes, -_KEPT, axis=-1)[..., -_KEPT:].copy()
