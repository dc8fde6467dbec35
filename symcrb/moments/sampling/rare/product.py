"""A law with independent coordinates, fitted to points of a cell.

It suits what no mixture of a few normals can follow: counts, and a choice of signs or of members.
Each coordinate's density is the standard one times a step function.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from symcrb.moments.sampling.rare.mixture import Mixture, fitted
from symcrb.moments.sampling.rare.target import Target

_MOST_CUTS, _LEAST_GAIN = 6, 8.0  # in depth; and in the log likelihood of independent points
_CLIFF, _OVERHANG = 4.0, 0.04  # past a fall of that log height, a step goes on for that share
_SPARE = 0.3  # of the draws have a coordinate from a wide normal law, which leaves no gap


def _log_masses(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Under the standard law."""
    near, far = special.log_ndtr(np.minimum(high, -low)), special.log_ndtr(np.minimum(low, -high))
    return near + np.log(np.maximum(-np.expm1(far - near), 1e-300))


class _Steps(NamedTuple):
    edges: np.ndarray
    shares: np.ndarray
    centre: float
    width: float

    @classmethod
    def of(cls, values: np.ndarray, worth: float) -> _Steps:
        """`worth` is the number of independent points that the values amount to."""
        values = np.sort(values)
        least = _LEAST_GAIN * len(values) / worth
        edges = np.array([-np.inf, *_cuts(values, -np.inf, np.inf, least, _MOST_CUTS), np.inf])
        counts = np.diff(np.searchsorted(values, edges)) + 0.1
        masses = _log_masses(edges[:-1], edges[1:])
        rises, inner = np.diff(np.log(counts) - masses), edges[1:-1]
        heights = np.log(counts / counts.sum()) - masses
        dense = -np.maximum(heights[1:], heights[:-1])
        reach = np.exp(np.minimum(dense + inner**2 / 2, 0)) * _OVERHANG * np.sqrt(2 * np.pi)
        edges[1:-1] = np.sort(inner - np.sign(rises) * reach * (np.abs(rises) > _CLIFF))
        counts = np.diff(np.searchsorted(values, edges)) + 0.1
        return cls(edges, counts / counts.sum(), values.mean(), 1.5 * values.std())

    def draw(self, generator: np.random.Generator, count: int, spare: float) -> np.ndarray:
        at = generator.choice(len(self.shares), count, p=self.shares)
        low, high = self.edges[:-1], self.edges[1:]
        near = special.log_ndtr(np.minimum(high, -low))
        spans = np.exp(_log_masses(low, high) - near)
        lower = special.ndtri_exp(near[at] + np.log1p(-generator.random(count) * spans[at]))
        drawn = np.where((high <= -low)[at], lower, -lower)
        wide = np.flatnonzero(generator.random(count) < spare)
        drawn[wide] = generator.normal(self.centre, self.width, len(wide))
        return drawn

    def log_heights(self, values: np.ndarray, spare: float) -> np.ndarray:
        """Of the density over the standard one."""
        steps = np.log((1 - spare) * self.shares) - _log_masses(self.edges[:-1], self.edges[1:])
        wide = (values**2 - ((values - self.centre) / self.width) ** 2) / 2
        at = np.searchsorted(self.edges[1:-1], values)
        return np.logaddexp(steps[at], wide + np.log(spare / self.width))


def _cuts(values: np.ndarray, low: float, high: float, least: float, depth: int) -> list[float]:
    """The places that most raise the likelihood of these sorted values, one after another."""
    if not depth or not len(values) or values[0] == values[-1]:
        return []
    tried = np.unique(np.linspace(0, len(values) - 1, 256).astype(int))
    # A cut may hug a value from either side, as it must at the two ends of a gap.
    places = np.r_[values[tried] - 1e-12, values[tried] + 1e-12]
    places = places[(places > low) & (places < high)]
    below, whole = np.searchsorted(values, places), _log_masses(np.array(low), np.array(high))
    gains = sum(
        special.xlogy(count, count / len(values)) - count * (_log_masses(*ends) - whole)
        for count, ends in ((below, (low, places)), (len(values) - below, (places, high)))
    )
    if not np.max(gains, initial=0) > least:
        return []
    place = places[np.argmax(gains)]
    count = int(np.searchsorted(values, place))
    lower = _cuts(values[:count], low, place, least, depth - 1)
    return [*lower, place, *_cuts(values[count:], place, high, least, depth - 1)]


class Product:
    """In a linear model the coordinates follow the contested columns, and the rest is normal.

    Coordinates with the same number in `groups` share one law. A complex column's two are its size
    and its phase, each made standard normal.
    """

    def __init__(
        self, target: Target, groups: np.ndarray, points: np.ndarray, worth: float
    ) -> None:
        self.frame: np.ndarray | None = None
        self.rest: Mixture | None = None
        self.count, self.is_polar = len(groups), False
        self.groups = [np.flatnonzero(groups == group) for group in np.unique(groups)]
        if target.columns is not None:
            # The rotation whose first axes are nearest to the columns.
            left, _, right = linalg.svd(target.columns.reshape(-1, target.size))
            self.is_polar = target.columns.shape[1] == 2
            self.frame = np.vstack([left @ right[: self.count], right[self.count :]])
        own, others = self._parted(points)
        self.steps = [_Steps.of(own[:, at].ravel(), worth * len(at)) for at in self.groups]
        self.rest = fitted(others, None, 1) if others.size else None

    def _parted(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        points = points if self.frame is None else points @ self.frame.T
        own, others = np.hsplit(points, [self.count])
        if self.is_polar:
            pairs = np.ascontiguousarray(own).view(complex)
            phases = special.ndtri(np.clip(np.angle(-pairs) / (2 * np.pi) + 0.5, 1e-16, 1 - 1e-16))
            own = np.hstack([special.ndtri_exp(-(np.abs(pairs) ** 2) / 2), phases])
        return own, others

    def draw(self, generator: np.random.Generator, count: int) -> np.ndarray:
        own = np.empty((count, self.count))
        for steps, at in zip(self.steps, self.groups, strict=True):
            drawn = steps.draw(generator, count * len(at), _SPARE / self.count)
            own[:, at] = drawn.reshape(count, len(at))
        if self.is_polar:
            sizes, phases = np.hsplit(own, 2)
            pairs = np.sqrt(-2 * special.log_ndtr(sizes)) * np.exp(
                2j * np.pi * special.ndtr(phases)
            )
            own = pairs.view(float)
        points = own if self.rest is None else np.hstack([own, self.rest.draw(generator, count)])
        return points if self.frame is None else points @ self.frame

    def log_weights(self, points: np.ndarray) -> np.ndarray:
        own, others = self._parted(points)
        logs = np.zeros(len(points)) if self.rest is None else self.rest.log_weights(others)
        for steps, at in zip(self.steps, self.groups, strict=True):
            logs -= steps.log_heights(own[:, at], _SPARE / self.count).sum(axis=1)
        return logs
