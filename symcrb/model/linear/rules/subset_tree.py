"""The best of many subsets of columns. Those that start alike share their least squares."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import njit

from symcrb.model.linear.column_space import DEPENDENT, lengths
from symcrb.model.linear.rules.pursuit import dot
from symcrb.model.selection import Support

_LANES = 64  # observations that go through the tree together
_NODES_AT_ONCE = 128
_TIE, _LOST = 1e-12, 1e-11  # shares of the squared length of x
_ROUNDING = 1e-15


class SubsetTree(NamedTuple):
    """A node adds a column to its parent, which is the last node before it of less depth."""

    depths: np.ndarray
    units: np.ndarray  # the new column made orthonormal to the others, or 0 if it depends on them
    candidates: np.ndarray  # the position in the list of subsets, or -1

    @classmethod
    def of(cls, matrix: np.ndarray, supports: Sequence[Support]) -> SubsetTree:
        places, columns = (
            {support: k for k, support in enumerate(supports)},
            matrix / lengths(matrix),
        )
        nodes = sorted({support[:size] for support in supports for size in range(len(support) + 1)})
        units = np.zeros((len(nodes), len(matrix)), matrix.dtype)
        path = np.zeros((max(map(len, nodes)), len(matrix)), matrix.dtype)
        for k, node in enumerate(nodes[1:], 1):
            new, basis = columns[:, node[-1]], path[: len(node) - 1]
            for _ in range(2):  # twice is enough
                new = new - (basis.conj() @ new) @ basis
            length = np.linalg.norm(new)
            units[k] = path[len(node) - 1] = new / length if length > 50 * DEPENDENT else 0
        candidates = np.array([places.get(node, -1) for node in nodes])
        return cls(np.array(list(map(len, nodes))), units, candidates)


def winners(
    tree: SubsetTree,
    points: np.ndarray,
    outside: np.ndarray,
    factors: np.ndarray,
    costs: np.ndarray,
) -> np.ndarray:
    """For each point, the first candidate with the least `factor * (RSS + outside) + cost`."""
    found = _clear_winners(tree, points, outside, factors, costs)
    if (close := found < 0).any():
        found[close] = _by_residuals(tree, points[close], outside[close], factors, costs)
    return found


@njit(cache=True, nogil=True)
def _clear_winners(
    tree: SubsetTree,
    points: np.ndarray,
    outside: np.ndarray,
    factors: np.ndarray,
    costs: np.ndarray,
) -> np.ndarray:
    """RSS by subtraction, which is quick. It gives -1 where lost digits might decide."""
    found = np.zeros(len(points), np.int64)
    for start in range(0, len(points), _LANES):
        lanes = np.ascontiguousarray(points[start : start + _LANES].T.conj())
        count, chosen = lanes.shape[1], found[start:]
        rss = np.empty((tree.depths.max() + 2, count))  # by depth, from -1
        rss[0] = (np.abs(lanes) ** 2).sum(axis=0) + outside[start : start + count]
        doubts, best, second = _LOST * rss[0], np.full(count, np.inf), np.full(count, np.inf)
        for first in range(0, len(tree.depths), _NODES_AT_ONCE):
            alongs = tree.units[first : first + _NODES_AT_ONCE] @ lanes
            for row in range(len(alongs)):
                depth, k = tree.depths[first + row], tree.candidates[first + row]
                along, before, after = alongs[row], rss[depth], rss[depth + 1]
                factor, cost, near = factors[k], costs[k] if k >= 0 else np.inf, 0
                for lane in range(count):
                    after[lane] = left = (
                        before[lane] - along[lane].real ** 2 - along[lane].imag ** 2
                    )
                    near += factor * (left - doubts[lane]) + cost < best[lane]
                for lane in range(count if near else 0):
                    # `best` is the least upper end, and `second` the least lower end of the others.
                    value, doubt = factor * after[lane] + cost, factor * doubts[lane]
                    if value + doubt < best[lane]:
                        floor = best[lane] - 2 * factors[chosen[lane]] * doubts[lane]
                        second[lane] = min(second[lane], floor)
                        best[lane], chosen[lane] = value + doubt, k
                    else:
                        second[lane] = min(second[lane], value - doubt)
        for lane in range(count):
            chosen[lane] = chosen[lane] if second[lane] > best[lane] else -1
    return found


@njit(cache=True, nogil=True)
def _by_residuals(
    tree: SubsetTree,
    points: np.ndarray,
    outside: np.ndarray,
    factors: np.ndarray,
    costs: np.ndarray,
) -> np.ndarray:
    """RSS from the residual itself, which keeps its digits however small it is."""
    size, found = points.shape[1], np.zeros(len(points), np.int64)
    left = np.zeros((tree.depths.max() + 1, size, _LANES), points.dtype)  # residuals, by depth
    along, rss = np.zeros(_LANES, points.dtype), np.zeros(_LANES)
    for start in range(0, len(points), _LANES):
        count = min(_LANES, len(points) - start)
        left[0, :, :count] = points[start : start + count].T
        whole = np.sqrt((np.abs(left[0]) ** 2).sum(axis=0))
        best, chosen, extra = np.full(_LANES, np.inf), found[start:], outside[start:]
        for node in range(len(tree.depths)):
            depth, unit, k = tree.depths[node], tree.units[node], tree.candidates[node]
            before, after = left[max(depth - 1, 0)], left[depth]
            for lane in range(count):
                along[lane], rss[lane] = 0, 0
            for i in range(size):
                entry = unit[i].conjugate()
                for lane in range(count):
                    along[lane] += entry * before[i, lane]
            for i in range(size):
                entry = unit[i]
                for lane in range(count):
                    after[i, lane] = part = before[i, lane] - entry * along[lane]
                    rss[lane] += part.real * part.real + part.imag * part.imag
            if k < 0:
                continue
            factor, cost = factors[k], costs[k]
            for lane in range(count):
                value = factor * (rss[lane] + extra[lane]) + cost
                # Equal spans must tie, whatever the rounding.
                slack = _TIE * factor * whole[lane] * (np.sqrt(rss[lane]) + _TIE * whole[lane])
                slack += _ROUNDING * abs(value)
                wins = value < best[lane] + (slack if k < chosen[lane] else -slack)
                best[lane], chosen[lane] = (value, k) if wins else (best[lane], chosen[lane])
    return found


@njit(cache=True, nogil=True)
def residual_squares(tree: SubsetTree, line: np.ndarray) -> np.ndarray:
    """Each candidate's RSS at `line[0] + t * line[1]`, as the squares of `lines.below`."""
    squares = np.zeros((3, tree.candidates.max() + 1))
    left = np.zeros((tree.depths.max() + 1, 2, line.shape[1]), line.dtype)
    left[0] = line
    for node in range(len(tree.depths)):
        depth, unit, k = tree.depths[node], tree.units[node], tree.candidates[node]
        for row in range(2):
            before, after = left[max(depth - 1, 0), row], left[depth, row]
            along = dot(unit, before)
            for i in range(len(unit)):
                after[i] = before[i] - along * unit[i]
        if k >= 0:
            point, rate = left[depth, 0], left[depth, 1]
            squares[0, k], squares[1, k] = dot(rate, rate).real, dot(rate, point).real
            squares[2, k] = dot(point, point).real
    return squares
