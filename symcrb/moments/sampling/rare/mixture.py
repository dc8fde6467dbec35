"""A mixture of normal laws, fitted to points of a cell, to draw from in place of the true law."""

from __future__ import annotations

import heapq
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

# A law that is cut far out has exponential tails, so each normal comes with wider copies.
_WIDENINGS, _COPY_SHARES = np.array([[1.0], [2.2], [8.0]]), np.array([0.7, 0.24, 0.06])
_FEW_DIMENSIONS, _MOST_DIMENSIONS = 16, 256
_DISTINCT = 0.15  # the log ratio of variances by which a direction stands out from the rest
_LEAST_VARIANCE, _FEWEST_POINTS = 1e-30, 40
# No convex cell gives a variance above 1, so a wider cluster is split even for a slight loss.
_LEAST_GAIN, _WIDE, _MOST_LOSS = 0.1, 1.5, 0.1


class Normal(NamedTuple):
    mean: np.ndarray
    axes: np.ndarray  # orthonormal columns
    variances: np.ndarray  # along each of them, and last in every other direction

    @property
    def _counts(self) -> np.ndarray:
        size, rank = self.axes.shape
        return np.r_[np.ones(rank), size - rank]

    @property
    def entropy(self) -> float:
        return float(np.log(self.variances) @ self._counts / 2)

    @property
    def _copies(self) -> np.ndarray:
        return np.minimum(_WIDENINGS * self.variances, np.maximum(self.variances, 1))

    def log_densities(self, points: np.ndarray) -> np.ndarray:
        """(n, copies), less the constant of the standard law."""
        offsets = points - self.mean
        squares, copies = np.square(offsets @ self.axes), self._copies
        heights = squares @ (-0.5 / copies[:, :-1].T) - np.log(copies) @ self._counts / 2
        if self._counts[-1]:
            rest = np.einsum("ij,ij->i", offsets, offsets) - squares.sum(axis=1)
            heights -= rest[:, None] / (2 * copies[:, -1])
        return heights

    def noise(self, generator: np.random.Generator, copies: np.ndarray) -> np.ndarray:
        roots = np.sqrt(self._copies)[copies]
        noise = generator.standard_normal((len(copies), len(self.mean)))
        if not self._counts[-1]:
            return (noise * roots[:, :-1]) @ self.axes.T
        extra = (noise @ self.axes) * (roots[:, :-1] - roots[:, -1:])
        return roots[:, -1:] * noise + extra @ self.axes.T


class Mixture(NamedTuple):
    """A label is a normal's place times the number of copies, plus the copy's."""

    normals: Sequence[Normal]
    shares: np.ndarray

    @property
    def _label_shares(self) -> np.ndarray:
        return np.outer(self.shares / self.shares.sum(), _COPY_SHARES).ravel()

    def weighed(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log of the standard density over this one, and each label's chance: (n, labels)."""
        chances = np.hstack([normal.log_densities(points) for normal in self.normals])
        chances += np.log(self._label_shares)
        chances -= (top := chances.max(axis=1, keepdims=True))
        totals = np.exp(np.maximum(chances, -100, out=chances), out=chances).sum(axis=1)
        standard = -np.einsum("ij,ij->i", points, points) / 2
        return standard - top[:, 0] - np.log(totals), chances / totals[:, None]

    def log_weights(self, points: np.ndarray) -> np.ndarray:
        return self.weighed(points)[0]

    def draw(self, generator: np.random.Generator, count: int) -> np.ndarray:
        counts = generator.multinomial(count, self._label_shares)
        centres, noise = self.around(generator, np.repeat(np.arange(len(counts)), counts))
        return centres + noise

    def around(
        self, generator: np.random.Generator, labels: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The mean of each label's law, and a draw from that law less its mean."""
        places, copies = np.divmod(labels, len(_COPY_SHARES))
        means = np.array([normal.mean for normal in self.normals])[places]
        noise = np.empty(means.shape)
        for place in np.unique(places):
            rows = np.flatnonzero(places == place)
            noise[rows] = self.normals[place].noise(generator, copies[rows])
        return means, noise


def fitted(points: np.ndarray, directions: np.ndarray | None, most: int) -> Mixture:
    """By splitting clusters in two while that pays. Related points must be next to each other."""
    leaves: list[tuple[float, int, Normal, int, list[tuple[np.ndarray, Normal]]]] = []

    def add(rows: np.ndarray, normal: Normal, order: int) -> None:
        upper = _bisected(points[rows])
        gain, halves = 0.0, []
        if min(upper.sum(), (~upper).sum()) >= _FEWEST_POINTS:
            halves = [(at, _normal(points[at], directions)) for at in (rows[upper], rows[~upper])]
            shares = np.array([len(at) for at, _ in halves]) / len(rows)
            gain = normal.entropy - shares @ [half.entropy for _, half in halves]
            gain -= special.entr(shares).sum()
            gain += _MOST_LOSS if normal.variances.max() > _WIDE else -_LEAST_GAIN
        heapq.heappush(leaves, (-gain * np.sqrt(len(rows)), order, normal, len(rows), halves))

    add(np.arange(len(points)), _normal(points, directions), 0)
    while len(leaves) < most and leaves[0][0] < 0:
        order = 2 * len(leaves)
        for side, half in enumerate(heapq.heappop(leaves)[-1]):
            add(*half, order + side)
    return Mixture([leaf[2] for leaf in leaves], np.array([float(leaf[3]) for leaf in leaves]))


def _widest(centred: np.ndarray) -> np.ndarray:
    """The first principal axis, roughly."""
    axis = centred[np.einsum("ij,ij->i", centred, centred).argmax()]
    for _ in range(6):
        axis = centred @ axis @ centred
        axis = axis / (np.linalg.norm(axis) or 1.0)
    return axis


def _bisected(points: np.ndarray) -> np.ndarray:
    """Two means, by the best cut along an axis and then the axis that joins the two sides."""
    centred, below = points - points.mean(axis=0), np.arange(1, len(points))
    axis = _widest(centred)
    for _ in range(5):
        ordered = np.sort(heights := centred @ axis)
        between = np.square(np.cumsum(ordered)[:-1]) / (below * below[::-1])
        upper = heights > ordered[between.argmax()]
        axis = upper @ centred
    return upper


def _normal(points: np.ndarray, directions: np.ndarray | None) -> Normal:
    """One half of the points gives the axes and the other their variances, so noise makes none."""
    size, mean = points.shape[1], points.mean(axis=0)
    first, second = np.array_split(points - mean, 2)
    known = np.zeros((size, 0)) if directions is None else directions
    if size <= _MOST_DIMENSIONS:
        axes = np.linalg.eigh(first.T @ first)[1]
    else:
        frame = linalg.orth(np.c_[known, mean + first.mean(axis=0), _widest(first)])
        axes = frame @ np.linalg.eigh((framed := first @ frame).T @ framed)[1]
    variances = np.maximum(np.square(second @ axes).mean(axis=0), _LEAST_VARIANCE)
    if size <= _FEW_DIMENSIONS:
        return Normal(mean, axes, np.r_[variances, 1.0])
    total = np.square(second).sum(axis=1).mean()
    usual = np.median(variances) if size <= _MOST_DIMENSIONS else total / size
    distinct = np.abs(np.log(variances / usual)) > _DISTINCT + 4 / np.sqrt(len(second))
    axes, variances = axes[:, distinct], variances[distinct]
    rest = max((total - variances.sum()) / max(size - len(variances), 1), _LEAST_VARIANCE)
    # What the halves do not agree on in the rest of the mean is noise.
    sure = linalg.orth(np.c_[axes, known]) if known.size else axes
    loose, noise = (part - sure @ (part @ sure) for part in (mean, first.mean(axis=0)))
    mean = mean - loose * min(noise @ noise / (loose @ loose or 1.0), 1.0)
    return Normal(mean, axes, np.r_[variances, rest])
