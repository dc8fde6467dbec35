"""A cell's share of a bound, as the best affine function of the score.

With `z = (1, s)`, let `Z = E[z z']` and `X = E[e z']` over the cell. For any matrix B,

    H inv(J) H' + b b'  >=  B X' + X B' - B Z B'

with equality at the regression of e on z. The right side is linear in X and Z, so if B is fitted
to other draws its estimate is unbiased for a true lower bound. An unbiased estimator has
`X = (0, D)`, with no need to know it.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from symcrb.moments.sampling.inverse import Solved, solve

_PRIOR = 10  # it fades as 1 / n^2, so that a truly thin cell is not held back for long


class Fit(NamedTuple):
    coefficients: np.ndarray  # (buckets, rows, 1 + unknowns): B
    solved: Solved


@dataclass(frozen=True)
class Packing:
    """The sums of a bucket, as one row: Z's upper triangle, `own`, and X if there is an estimator.

    `own` holds the squared errors, or for an unbiased bound whether each row is selected.
    """

    unknowns: int
    rows: int
    gradient: np.ndarray | None  # (rows, unknowns): D, for an unbiased bound

    @property
    def _triangle(self) -> int:
        return (self.unknowns + 1) * (self.unknowns + 2) // 2

    @property
    def width(self) -> int:
        return self._triangle + self.rows * (self.unknowns + 2 if self.gradient is None else 1)

    def pack(self, scores: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """One row a draw. `targets` are the errors, or else the selected rows."""
        z = np.vstack([np.ones(len(scores)), scores.T])
        targets = np.ascontiguousarray(targets.T, float)
        blocks = [z[i] * z[i:] for i in range(len(z))]
        blocks.append(np.square(targets))
        if self.gradient is None:
            blocks.append((targets[:, None] * z).reshape(self.rows * len(z), len(scores)))
        return np.ascontiguousarray(np.concatenate(blocks).T)

    def own(self, sums: np.ndarray) -> np.ndarray:
        return sums[..., self._triangle : self._triangle + self.rows]

    def _unpack(self, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        size = self.unknowns + 1
        places = np.zeros((size, size), int)
        places[np.triu_indices(size)] = np.arange(self._triangle)
        second = sums[:, np.maximum(places, places.T)]
        if self.gradient is None:
            return second, sums[:, self._triangle + self.rows :].reshape(len(sums), self.rows, size)
        cross = np.zeros((len(sums), self.rows, size))
        cross[:, :, 1:] = self.own(sums)[:, :, None] * self.gradient
        return second, cross

    def fit(self, sums: np.ndarray, draws: np.ndarray | None = None) -> Fit:
        """Least squares, shrunk if `draws` says how many draws each bucket's sums are worth."""
        means = sums / sums[:, :1]
        second, cross = self._unpack(means)
        centre, level = second[:, 1:, :1], cross[:, :, :1]
        gradient = cross[:, :, 1:] - level * centre.mT
        mean_squares = np.einsum("bii->bi", second)[:, 1:]
        fim = second[:, 1:, 1:] - centre * centre.mT
        if draws is not None and len(sums):  # a few draws may lie nearly in a plane by chance
            pooled = np.average(second[:, 1:, 1:], axis=0, weights=sums[:, 0])
            fim += _PRIOR / draws[:, None, None] ** 2 * pooled
        solved = solve(gradient, fim, mean_squares)
        slopes = solved.slopes
        if draws is not None and self.gradient is not None:
            slopes = slopes * self._inverse_shrinkage(draws)[:, None, None]
        elif draws is not None:
            explained = np.einsum("brj,brj->br", slopes, gradient)
            left = self.own(means) - level[..., 0] ** 2 - explained
            noise = np.maximum(left, 0) / (draws[:, None] - self.unknowns - 2)
            slopes = slopes * _signal_share(explained, self.unknowns * noise)[..., None]
            level = level * _signal_share(level[..., 0] ** 2, noise)[..., None]
        return Fit(np.concatenate([level - slopes @ centre, slopes], axis=2), solved)

    def _inverse_shrinkage(self, draws: np.ndarray) -> np.ndarray:
        """The best multiple of an inverse Wishart matrix, allowing for an estimated centre."""
        spare = draws - 1 - self.unknowns
        return spare * (spare - 3) / ((draws - 2) * (draws + 1))

    def shares(self, fit: Fit, sums: np.ndarray) -> np.ndarray:
        """The diagonal of the right side, for each bucket."""
        return np.einsum("brj,brj->br", fit.coefficients, self._pull(fit, sums))

    def total(self, fit: Fit, sums: np.ndarray, full: bool) -> np.ndarray:
        """The right side, or its diagonal, summed over the buckets."""
        if not full:
            return self.shares(fit, sums).sum(axis=0)
        half = np.tensordot(fit.coefficients, self._pull(fit, sums), axes=([0, 2], [0, 2]))
        return (half + half.T) / 2

    def _pull(self, fit: Fit, sums: np.ndarray) -> np.ndarray:
        second, cross = self._unpack(sums)
        return 2 * cross - fit.coefficients @ second


def _signal_share(seen: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """James and Stein's factor, for a sum of squares that noise alone would make this large."""
    return np.maximum(seen - noise, 0) / np.where(seen > 0, seen, 1.0)
