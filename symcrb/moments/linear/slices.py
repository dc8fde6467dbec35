"""A standard normal in a few dimensions, summed over parallel segments that are each exact."""

from functools import cache

import numpy as np
from numpy.polynomial.legendre import leggauss

from symcrb.moments.linear.truncated_normal_blocks import BlockMoments, mixture, window

REACH = 8.5  # a region counts out to where the density is exp(-REACH^2 / 2) of its greatest


@cache
def gauss_rule(count: int, rounded: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """On [0, 1]. The `rounded` rule also serves for a square root at either end."""
    nodes, weights = leggauss(count)
    if rounded:
        angles = np.pi / 2 * nodes
        nodes, weights = np.sin(angles), weights * np.pi / 2 * np.cos(angles)
    return (nodes + 1) / 2, weights / 2


def generic_rotation(size: int) -> np.ndarray:
    """One that leaves no boundary of a design that people write parallel to an axis."""
    return np.linalg.qr(np.sin(np.arange(1.0, size * size + 1) ** 2).reshape(size, size))[0]


class Slices:
    """Nodes in the first few coordinates, with their log weights, the density included."""

    def __init__(self, points: np.ndarray | None = None, logs: np.ndarray | None = None) -> None:
        self.points = np.zeros((1, 0)) if points is None else points
        self.logs = np.zeros(1) if logs is None else logs

    def extended(self, cuts: np.ndarray, rule: tuple[np.ndarray, np.ndarray]) -> "Slices":
        """One more coordinate, with a panel between each two cuts of a row; NaN is no cut."""
        cuts = np.sort(cuts, axis=1)
        widths = np.diff(cuts, axis=1)
        # Cuts that differ only by rounding count as one.
        rows, panels = np.nonzero(widths > 1e-13 * np.nansum(widths, axis=1, keepdims=True))
        widths = widths[rows, panels, None]
        nodes = cuts[rows, panels, None] + widths * rule[0]
        logs = self.logs[rows, None] + np.log(widths * rule[1]) - (nodes**2 + np.log(2 * np.pi)) / 2
        return Slices(
            np.c_[np.repeat(self.points[rows], len(rule[0]), 0), nodes.ravel()], logs.ravel()
        )

    def take(self, rows: np.ndarray | slice) -> "Slices":
        return Slices(self.points[rows], self.logs[rows])

    def moments(self, lo: np.ndarray, hi: np.ndarray, spread: bool) -> BlockMoments:
        """Of the coordinates and q, over one segment of the last coordinate at each node."""
        slices = self.take(lo < hi)
        inner = window(lo[lo < hi], hi[lo < hi], spread)
        mean, logs = np.c_[slices.points, inner.mean], slices.logs + inner.log_probability
        if spread:
            mean[:, -1] += (slices.points**2 - 1).sum(axis=1)
        # Only the last statistics vary along a segment, so only their covariance is averaged.
        flat = inner.cov.reshape(len(mean), (1 + spread) ** 2)
        total = mixture(BlockMoments(logs, mean, np.zeros(len(mean)), flat))
        total.cov[-1 - spread :, -1 - spread :] += total.across.reshape(1 + spread, -1)
        return total._replace(across=np.zeros(0))


def lost(distance: float, slots: int) -> BlockMoments:
    """A region that rounding hides. It is refused, unless it is too far away to count."""
    unknown = np.full((slots, slots), np.nan)
    return BlockMoments(np.array(-(distance**2) / 2), unknown[0], unknown, np.zeros(0))


def rotated(side: BlockMoments, rotation: np.ndarray) -> BlockMoments:
    """From coordinates along the columns of `rotation`. It leaves q as it is."""
    turn = np.eye(len(side.mean))
    turn[: len(rotation), : len(rotation)] = rotation
    return side._replace(mean=turn @ side.mean, cov=turn @ side.cov @ turn.T)
