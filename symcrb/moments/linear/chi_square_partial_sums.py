"""The chance that the partial sums of some squared lengths stay above, or below, rising bars.

Both are one recursion: convolve a function of the slack with the next squared length's density,
and cut it off at the next bar. Between two bars that function is smooth in the root of the
distance from the lower one, so it is kept as polynomials in that root. What is kept is its
logarithm and the conditional moments, so that a rare event is as accurate as a common one.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.polynomial.chebyshev import chebpts1, chebvander

from symcrb.errors import AccuracyError
from symcrb.moments.linear.slices import gauss_rule
from symcrb.moments.linear.truncated_normal_blocks import BlockMoments, ball, shell

_NODES = (11, 15, 20, 27, 36)  # in a panel, at each level
_WIDEST = 2.5  # panel, in the root of the slack
_MOST_ENTRIES = 6e7


class _Grid:
    """The targets are the nodes of every panel, and then the bars."""

    def __init__(self, rises: np.ndarray, first_gap: float, level: int) -> None:
        self.nodes, bars = _NODES[level], np.r_[0, np.cumsum(rises)]
        cuts = [_cuts(*pair) for pair in zip(rises, np.r_[first_gap, rises], strict=False)]
        self.first_panel = np.cumsum([0, *(len(c) - 1 for c in cuts)])
        self.count = self.first_panel[-1] * self.nodes
        if self.count**2 * self.nodes > _MOST_ENTRIES:
            raise AccuracyError(
                "these penalties need more nodes than quadrature allows. Raise rtol, list fewer "
                'candidates, or pass method="sampling"'
            )
        panels = [(bar, *ends) for bar, c in zip(bars, cuts, strict=False) for ends in pairwise(c)]
        bar, lo, hi = np.reshape(panels, (-1, 3)).T
        roots = lo[:, None] + (hi - lo)[:, None] * (1 + chebpts1(self.nodes)) / 2
        bases = np.r_[np.repeat(bar, self.nodes), bars]
        offsets = np.r_[roots.ravel() ** 2, 0 * bars]
        self.slack = bases + offsets
        # A source's root and the step's length are the legs of a right triangle. In its angle,
        # the singularities of both ends are gone.
        reach = np.sqrt(np.maximum(bases[:, None] - bar + offsets[:, None], 0))
        start, stop = (np.arcsin(np.fmin(end / reach, 1))[..., None] for end in (lo, hi))
        unit, weights = gauss_rule(self.nodes + 2)
        angles = start + (stop - start) * unit
        source = reach[..., None] * np.sin(angles)
        self.radius = np.maximum(reach[..., None] * np.cos(angles), 1e-300)
        self.log_weight = np.log(source * (stop - start) * weights)
        place = np.clip(2 * (source - lo[:, None]) / (hi - lo)[:, None] - 1, -1, 1)
        to_series = np.linalg.inv(chebvander(chebpts1(self.nodes), self.nodes - 1))
        self.lagrange = chebvander(place, self.nodes - 1) @ to_series

    def targets(self, first: int, last: int, *bars: int) -> np.ndarray:
        """The nodes between two bars, and then some bars."""
        nodes = np.arange(*self.first_panel[[first, last]] * self.nodes)
        return np.r_[nodes, self.count + np.array(bars, int)]


def _cuts(rise: float, gap: float) -> np.ndarray:
    """Graded towards the lower bar, if the one before it is close."""
    even = np.linspace(0, np.sqrt(rise), min(int(np.sqrt(rise) / _WIDEST), 10**4) + 2)
    graded = 2 * np.sqrt(gap) * 3.0 ** np.arange(20)
    return np.r_[0, graded[graded < 0.7 * even[1]], even[1:]]


class Walks:
    """`rises` are the distances between the bars, which each call multiplies by its `scale`.

    With a `floor`, the last block is the residual, and `up` gives the density of the order's RSS
    at its own bar, which for the last order is the floor.
    """

    def __init__(self, rises: np.ndarray, level: int, floor: float | None = None) -> None:
        self.rises, self.level, self.floor, self.spread = rises, level, floor, floor is not None

    @cached_property
    def _below(self) -> _Grid:
        return _Grid(self.rises, np.inf, self.level)

    @cached_property
    def _above(self) -> _Grid:
        return _Grid(self.rises[::-1], self.floor or np.inf, self.level)

    def down(
        self, dimensions: Sequence[int], lengths: np.ndarray, scale: float, highest: int
    ) -> dict[int, BlockMoments]:
        """For each order up to `highest`, the event that it beats all smaller ones."""
        grid, state = self._below, self._start(1)
        found = {0: _event(state, 0.0)}
        for k in range(1, highest + 1):
            # At slack zero every test is passed already. That target leads the next step's tail.
            targets, block = grid.targets(0, k, 0, k), (dimensions[k - 1], lengths[k - 1])
            tail = ball(*block, np.sqrt(scale * grid.slack[targets]), True, self.spread)
            state = self._step(grid, state, (0, k - 1), targets, block, scale, 0.0, tail)
            found[k] = _event(state, 0.0)
        return found

    def up(
        self, dimensions: Sequence[int], lengths: np.ndarray, scale: float, lowest: int
    ) -> dict[int, BlockMoments]:
        """For each order down to `lowest`, the event that it beats all larger ones."""
        grid, last = self._above, len(self.rises)
        targets = grid.targets(0, last, 0)
        state, centres = self._start(len(targets)), []
        if self.floor is not None:
            radius = np.sqrt(scale * (self.floor + grid.slack[targets]))
            rest = shell(dimensions[-1], lengths[-1], radius, True)
            second = rest.cov + rest.mean[:, None] * rest.mean[..., None]
            log_density = rest.log_probability - np.log(2 * radius)
            state, centres = (
                BlockMoments(log_density, rest.mean, second, rest.across[:, None]),
                [0.0],
            )
        found = {last: _reversed(_event(state, centres), self.spread)}
        for k in range(last - 1, lowest - 1, -1):
            # A strong block is held far from its mean, so its moments are taken about its bar.
            centres.append(min(0.0, np.sqrt(scale * grid.slack[-1]) - lengths[k]))
            targets, block = grid.targets(last - k, last, last - k), (dimensions[k], lengths[k])
            sources = (last - k - 1, last)
            state = self._step(grid, state, sources, targets, block, scale, centres[-1], None)
            found[k] = _reversed(_event(state, centres), self.spread)
        return found

    def _start(self, count: int) -> BlockMoments:
        slots = int(self.spread)
        return BlockMoments(
            *(np.zeros((count, *axes)) for axes in ((), (slots,), (slots, slots), (0,)))
        )

    def _step(
        self,
        grid: _Grid,
        state: BlockMoments,
        sources: tuple[int, int],
        targets: np.ndarray,
        block: tuple[int, float],
        scale: float,
        centre: float,
        tail: BlockMoments | None,
    ) -> BlockMoments:
        """One more block. A state's `cov` holds raw second moments, which interpolate linearly."""
        panels = slice(*grid.first_panel[list(sources)])
        lagrange = grid.lagrange[targets, panels]
        count, held = len(targets), lagrange.shape[1] * grid.nodes
        side = shell(*block, np.sqrt(scale) * grid.radius[targets, panels], self.spread)
        side.mean[..., 0] -= centre
        known = state.log_probability[:held].reshape(-1, grid.nodes, 1)
        logs = side.log_probability + (lagrange @ known)[..., 0] + grid.log_weight[targets, panels]
        logs += np.log(scale) / 2
        tail_log = np.full(count, -np.inf) if tail is None else tail.log_probability
        top = np.maximum(logs.max(axis=(1, 2), initial=-np.inf), tail_log)
        weights, tail_weight = np.exp(logs - top[:, None, None]), np.exp(tail_log - top)
        total = weights.sum(axis=(1, 2)) + tail_weight
        weights, tail_weight = weights / total[:, None, None], tail_weight / total

        # What each source counts for: plainly, and times each of the block's statistics.
        factors = weights[..., None] * _after_one(side.mean)
        operators = (
            (factors.mT @ lagrange).transpose(2, 0, 1, 3).reshape(2 + self.spread, count, held)
        )
        own = np.einsum("tpq,tpqfg->tfg", weights, _second(side))
        across = (weights * side.across).sum(axis=(1, 2))
        old = state.take(slice(held))
        if tail is not None:
            old = state.take(np.r_[:held, min(held, len(state.mean) - 1)])
            column = (tail_weight[:, None] * _after_one(tail.mean)).T[..., None]
            operators = np.concatenate([operators, column], axis=-1)
            own += tail_weight[:, None, None] * _second(tail)
            across += tail_weight * tail.across
        plain, weighted = operators[0], operators[1:]
        cross = (weighted @ old.mean).transpose(1, 0, 2)
        mean = np.hstack([plain @ old.mean, weighted.sum(axis=-1).T])
        second = np.block([[np.tensordot(plain, old.cov, 1), cross.mT], [cross, own]])
        if self.spread:  # the old q goes into the new one
            merge = np.delete(np.eye(mean.shape[1]), -3, axis=0)
            merge[-1, -3] = 1
            mean, second = mean @ merge.T, merge @ second @ merge.T
        return BlockMoments(top + np.log(total), mean, second, np.c_[plain @ old.across, across])


def _after_one(mean: np.ndarray) -> np.ndarray:
    return np.concatenate([np.ones_like(mean[..., :1]), mean], axis=-1)


def _second(side: BlockMoments) -> np.ndarray:
    return side.cov + side.mean[..., None] * side.mean[..., None, :]


def _event(state: BlockMoments, centres: list[float] | float) -> BlockMoments:
    """At the last target, which is the order's own bar."""
    log_probability, mean, second, across = state.take(-1)
    shift = np.zeros(len(mean))
    shift[: len(across)] = centres
    return BlockMoments(log_probability, mean + shift, second - np.outer(mean, mean), across)


def _reversed(side: BlockMoments, spread: bool) -> BlockMoments:
    blocks = len(side.across)
    order = np.array([*range(blocks)[::-1], *[blocks] * spread], int)
    cov = side.cov[np.ix_(order, order)]
    return BlockMoments(side.log_probability, side.mean[order], cov, side.across[::-1])
