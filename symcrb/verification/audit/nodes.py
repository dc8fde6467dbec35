"""A fine and a coarse rule on the same nodes, for an integral or a sum over one variable.

The coarse rule also stops short of the ends, so the two disagree about a moment that diverges.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

_NODES = -np.cos(np.linspace(0, np.pi, 17))
_REACH, _COARSE_REACH = 4.0 ** np.arange(-200, 100), (1e-80, 1e40)
_OFFSETS = 4.0 ** np.arange(-24, 24)
_MOST_SPLITS, _DEEPEST, _DEEPEST_IN_TAILS = 1500, 64, 8
_HALF_WINDOW = 1 << 15


def _weights(nodes: np.ndarray) -> np.ndarray:
    """Clenshaw-Curtis, whose nodes include a panel's ends: a jump cannot hide beside them."""
    integrals = [2 / (1 - k * k) if k % 2 == 0 else 0 for k in range(len(nodes))]
    return np.linalg.solve(chebyshev.chebvander(nodes, len(nodes) - 1).T, integrals)


_FINE, _COARSE = _weights(_NODES), np.zeros(len(_NODES))
_COARSE[::2] = _weights(_NODES[::2])


class NodeRule(NamedTuple):
    places: np.ndarray  # rising
    fine: np.ndarray
    coarse: np.ndarray


# At some places: a positive function to resolve, and columns of flags whose changes to locate.
Probe = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
Curve = Callable[[np.ndarray], np.ndarray]


def peak(log_density: Curve, low: float, high: float, is_rough: bool) -> float:
    grid = _edges(low, high, [])
    for _ in range(12):
        heights = np.nan_to_num(log_density(grid), nan=-np.inf, posinf=-np.inf)
        best = int(heights.argmax())
        top, grid = grid[best], np.linspace(grid[max(best - 1, 0)], grid[: best + 2][-1], 33)
        if is_rough and heights[best] - heights.min() < 1:
            break
    return float(top)


def for_sum(low: float, high: float, centre: float) -> NodeRule:
    places = np.arange(max(low, centre - _HALF_WINDOW), min(high, centre + _HALF_WINDOW) + 1)
    near = np.abs(places - centre) <= _HALF_WINDOW // 8
    return NodeRule(places, np.ones(len(places)), near.astype(float))


def for_integral(
    probe: Probe,
    low: float,
    high: float,
    landmarks: Iterable[float],
    panels: int,
    negligible: float,
) -> NodeRule:
    """No panel holds more than about 1 / `panels` of the integral. A `negligible` share of it
    is not worth refining."""
    edges = _edges(low, high, landmarks)
    starts, stops, kept, total = edges[:-1], edges[1:], [], 0.0
    if negligible:
        at_edges = probe(edges)[0]
        areas = np.maximum(at_edges[:-1], at_edges[1:]) * (stops - starts)
        counts = areas >= 1e-8 * negligible * areas.max()
        starts, stops = starts[counts], stops[counts]
    for depth in range(_DEEPEST):
        heights, flags = probe(_places(starts, stops).ravel())
        heights = heights.reshape(len(starts), -1) * (stops - starts)[:, None] / 2
        flags = flags.reshape(*heights.shape, -1)
        area, error = heights @ _FINE, np.abs(heights @ (_FINE - _COARSE))
        whole = total + area.sum()
        changes = (flags != flags[:, :1]).any(axis=(1, 2))
        rough = (error > 1e-9 * area) & (depth < _DEEPEST_IN_TAILS) & (not negligible)
        wanted = (area > 1e-280 + negligible * whole) & (
            changes | rough | (error > max(1e-13, negligible / 100) * whole)
        )
        wanted |= area > whole / panels
        wanted &= (stops - starts > 1e-15 * np.abs(stops)) & (depth < _DEEPEST - 1)
        wanted[np.argsort(-np.where(changes, area, error) * wanted)[_MOST_SPLITS:]] = False
        kept.append((starts[~wanted & (area > 0)], stops[~wanted & (area > 0)]))
        total += area[~wanted].sum()
        middles = (starts[wanted] + stops[wanted]) / 2
        starts, stops = np.r_[starts[wanted], middles], np.r_[middles, stops[wanted]]
        if not len(starts):
            break
    starts, stops = (np.sort(np.concatenate(ends)) for ends in zip(*kept, strict=True))
    places, half = _places(starts, stops), (stops - starts)[:, None] / 2
    inner = np.abs(places) < _COARSE_REACH[1]
    for end in filter(np.isfinite, (low, high)):
        inner &= np.abs(places - end) > max(1e-13 * abs(end), _COARSE_REACH[0])
    return NodeRule(places.ravel(), (half * _FINE).ravel(), (half * _COARSE * inner).ravel())


def _places(starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    return starts[:, None] + (stops - starts)[:, None] * (_NODES + 1) / 2


def _edges(low: float, high: float, landmarks: Iterable[float]) -> np.ndarray:
    """Panels that double and redouble in width away from each landmark."""
    marks = np.array([0.0, low, high, *landmarks])
    near = marks[np.isfinite(marks), None] + np.r_[-_OFFSETS, 0, _OFFSETS]
    edges = np.unique(np.r_[near.ravel(), -_REACH, _REACH])
    return edges[(edges >= low) & (edges <= high)]
