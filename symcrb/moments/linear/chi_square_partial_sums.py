"""The chance that the partial sums of some squared lengths stay above, or below, rising bars.

Both are one recursion: convolve a function of the slack with the next squared length's density,
and cut it off at the next bar. Between two bars that function is smooth in the root of the
distance from the lower one, so it is kept as polynomials in that root. What is kept is its
logarithm and the conditional moments, so that a rare event is as accurate as a common one.
"""

from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.polynomial.chebyshev import chebpts1, chebvander

from symcrb.errors import AccuracyError
from symcrb.moments.linear.slices import gauss_rule
from symcrb.moments.linear.truncated_normal_blocks import BlockMoments, Shell, ball, shell

_NODES = (10, 13, 19, 27, 36)  # in a narrow panel, at each level
_WIDEST = 4.0  # panel, in the root of the slack
_MOST_ENTRIES = 6e7
_AT_ONCE = 2**16  # terms of a convolution, so that they stay in the cache


class _Block(NamedTuple):
    dimensions: int
    length: float
    centre: np.ndarray  # at each scale, what its moments are taken about


class _Grid:
    """The targets are the nodes of every panel, and then the bars."""

    def __init__(self, rises: np.ndarray, first_gap: float, level: int) -> None:
        bars = np.r_[0, np.cumsum(rises)]
        cuts = [_cuts(*pair) for pair in zip(rises, np.r_[first_gap, rises], strict=False)]
        widest = max((np.diff(c).max() for c in cuts), default=0)
        self.nodes = round(_NODES[level] * max(1, 0.6 + 0.18 * widest))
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
        target, panel = np.nonzero(reach > lo)
        self.links = np.full(reach.shape, -1)  # by target and panel, where the one is in reach
        self.links[target, panel] = np.arange(len(panel))
        # Each end is measured from its own bar. Rounding in a leg of zero would show by its root.
        legs = bases[:, None] - np.r_[bar, bars[-1]] + (offsets[:, None] - np.r_[lo**2, 0])
        legs = np.sqrt(np.maximum(legs, 0))
        reach, lo, hi = reach[target, panel], lo[panel], hi[panel]
        start, stop = (np.arctan2(end, legs[target, panel + i]) for i, end in enumerate((lo, hi)))
        unit, weights = (part[:, None] for part in gauss_rule(self.nodes + 1))
        angles = start + (stop - start) * unit
        source = reach * np.sin(angles)
        self.radius = np.maximum(reach * np.cos(angles), 1e-300)
        self.log_weight = np.log(source * (stop - start) * weights)
        place = np.clip(2 * (source - lo) / (hi - lo) - 1, -1, 1)
        to_series = np.linalg.inv(chebvander(chebpts1(self.nodes), self.nodes - 1))
        self.lagrange = chebvander(place.T, self.nodes - 1) @ to_series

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
    """`rises` are the distances between the bars, which each call multiplies by each of its
    `scales`. Those are the first axis of what it returns.

    With a `floor`, the last block is the residual, and `up` gives the density of the order's RSS
    at its own bar, which for the last order is the floor.
    """

    def __init__(self, rises: np.ndarray, level: int, floor: float | None = None) -> None:
        self.rises, self.level, self.floor, self.spread = rises, level, floor, floor is not None
        self._grid = cache(lambda rises, gap: _Grid(np.array(rises), gap, level))

    def down(
        self, dimensions: Sequence[int], lengths: np.ndarray, scales: np.ndarray, highest: int
    ) -> dict[int, BlockMoments]:
        """For each order up to `highest`, the event that it beats all smaller ones."""
        grid, state = self._grid(tuple(self.rises[:highest]), np.inf), self._start(len(scales), 1)
        found = {0: _event(state, [])}
        # At slack zero every test is passed already. That target leads the next step's tail.
        wanted = [grid.targets(0, k * (k < highest), 0, k) for k in range(1, highest + 1)]
        radii = [np.sqrt(scales[:, None] * grid.slack[targets]) for targets in wanted]
        tails = _tails(dimensions, lengths, radii, self.spread)
        for k, targets in enumerate(wanted, 1):
            block, tail = _Block(dimensions[k - 1], lengths[k - 1], 0 * scales), tails[k - 1]
            state = self._step(grid, state, (0, k - 1), targets, block, scales, tail)
            found[k] = _event(state, [])
        return found

    def up(
        self, dimensions: Sequence[int], lengths: np.ndarray, scales: np.ndarray, lowest: int
    ) -> dict[int, BlockMoments]:
        """For each order down to `lowest`, the event that it beats all larger ones."""
        last = len(self.rises)
        grid, top = (
            self._grid(tuple(self.rises[lowest:][::-1]), self.floor or np.inf),
            last - lowest,
        )
        targets = grid.targets(0, top, 0)
        state, centres = self._start(len(scales), len(targets)), []
        if self.floor is not None:
            radius = np.sqrt(scales[:, None] * (self.floor + grid.slack[targets]))
            centres.append(_centre(radius.max(axis=1), lengths[-1]))
            rest = shell(dimensions[-1], lengths[-1], radius)
            mean = np.stack(_about(rest, centres[0][:, None], True), axis=-1)
            second = _outer(mean) + rest.moments(lengths[-1], True).cov
            log_density = rest.log_density - np.log(2 * radius)
            state = BlockMoments(log_density, mean, second, rest.across[..., None])
        found = {last: _reversed(_event(state, centres), self.spread)}
        for done, k in enumerate(range(last - 1, lowest - 1, -1), 1):
            centres.append(_centre(np.sqrt(scales * grid.slack[-1]), lengths[k]))
            targets, block = (
                grid.targets(done, top, done),
                _Block(dimensions[k], lengths[k], centres[-1]),
            )
            state = self._step(grid, state, (done - 1, top), targets, block, scales, None)
            found[k] = _reversed(_event(state, centres), self.spread)
        return found

    def _start(self, *batch: int) -> BlockMoments:
        slots = int(self.spread)
        return BlockMoments(
            *(np.zeros((*batch, *axes)) for axes in ((), (slots,), (slots, slots), (0,)))
        )

    def _step(
        self,
        grid: _Grid,
        state: BlockMoments,
        sources: tuple[int, int],
        targets: np.ndarray,
        block: _Block,
        scales: np.ndarray,
        tail: BlockMoments | None,
    ) -> BlockMoments:
        """One more block. A state's `cov` holds raw second moments, which interpolate linearly."""
        links = grid.links[targets, slice(*grid.first_panel[list(sources)])]
        size = max(1, _AT_ONCE // (len(scales) * grid.nodes * max(1, links.shape[1])))
        held, parts = links.shape[1] * grid.nodes, []
        # All that is averaged over the sources, in one table, whose first column is 1.
        count, _, slots = state.mean.shape
        flat = state.cov.reshape(count, state.cov.shape[1], -1)
        ones = np.ones((*flat.shape[:2], 1))
        table = np.concatenate([ones, state.mean, flat, state.across], axis=-1)
        known = state.log_probability[:, :held].T.reshape(-1, grid.nodes, count)
        for start in range(0, len(targets), size):
            chosen = slice(start, start + size)
            floor = -np.inf if tail is None else tail.log_probability[:, chosen]
            reached = links[chosen][:, (links[chosen] >= 0).any(axis=0)]  # the first few panels
            top, operators, own = self._convolved(grid, reached, known, block, scales, floor)
            rows = table[:, : operators.shape[-1]]
            parts.append((top, operators[0] @ rows, operators[1:] @ rows[..., : 1 + slots], own))
        top, plain, weighted, own = (
            np.concatenate(part, axis=axis)
            for part, axis in zip(zip(*parts, strict=True), (1, 1, 2, 1), strict=True)
        )
        width, weighted = 1 + self.spread, np.moveaxis(weighted, 0, 2)
        across, own = own[..., -1], own[..., :-1].reshape(*top.shape, width, width)
        if tail is not None:
            weight = np.exp(tail.log_probability - top)[..., None]
            passed = table[:, None, min(held, table.shape[1] - 1)]
            plain += weight * passed
            weighted = weighted + (weight * tail.mean)[..., None] * passed[..., None, : 1 + slots]
            own = own + weight[..., None] * (tail.cov + _outer(tail.mean))
            across = across + weight[..., 0] * tail.across
        total, old = plain[..., :1], slots - self.spread
        mean, second = np.zeros((*top.shape, slots + 1)), np.zeros((*top.shape, *[slots + 1] * 2))
        before = plain[..., 1 + slots : 1 + slots + slots**2].reshape(*top.shape, slots, slots)
        # The old q goes into the new one, which stays last.
        moves = [(slice(old), slice(old)), *[(slice(old, None), slice(-1, None))] * self.spread]
        new = slice(old, None)
        mean[..., new], second[..., new, new] = weighted[..., 0], own
        for source, place in moves:
            mean[..., place] += plain[..., 1 : 1 + slots][..., source]
            second[..., new, place] += weighted[..., 1:][..., source]
            second[..., place, new] += weighted[..., 1:][..., source].mT
            for other, its_place in moves:
                second[..., place, its_place] += before[..., source, other]
        across = np.concatenate([plain[..., 1 + slots + slots**2 :], across[..., None]], axis=-1)
        second /= total[..., None]
        return BlockMoments(top + np.log(total[..., 0]), mean / total, second, across / total)

    def _convolved(
        self,
        grid: _Grid,
        links: np.ndarray,
        known: np.ndarray,
        block: _Block,
        scales: np.ndarray,
        floor: np.ndarray | float,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """By scale and target: the log of a unit, at least `floor`; in that unit, what each source
        counts for, plainly and times each of the block's statistics; and the block's own second
        moments, followed by its variance across.
        """
        (count, panels), (target, panel) = links.shape, np.nonzero(links >= 0)
        used, width = links[target, panel], 1 + self.spread
        lagrange = grid.lagrange[used]
        # The axes are the angles, the links and the scales, so that sums over angles are quick.
        side = shell(block.dimensions, block.length, grid.radius[:, used, None] * np.sqrt(scales))
        logs = np.empty_like(side.mean)
        np.matmul(lagrange, known[panel], out=logs.swapaxes(0, 1))
        logs += side.log_density
        logs += grid.log_weight[:, used, None]
        tops = np.full((panels, count, len(scales)), -np.inf)
        tops[panel, target] = logs.max(axis=0)
        stretch = np.log(scales) / 2
        top = np.maximum((tops.max(axis=0, initial=-np.inf) + stretch).T, floor)
        logs -= (top.T - stretch)[target]
        weights = np.exp(logs, out=logs)
        statistics = _about(side, block.centre, self.spread)
        factors = [weights, *(weights * statistic for statistic in statistics)]
        operators = np.zeros((1 + width, len(scales), count, panels, grid.nodes))
        for operator, factor in zip(operators, factors, strict=True):
            operator[:, target, panel] = (factor.transpose(1, 2, 0) @ lagrange).swapaxes(0, 1)

        def total(a: np.ndarray, b: np.ndarray) -> np.ndarray:
            return np.einsum("als,als->ls", a, b)

        variance = total(weights, side.variance)
        own = [total(factors[1], statistics[0]) + variance]
        if self.spread:  # on a shell, q falls by twice the length as the first statistic rises by 1
            both = total(factors[1], statistics[1]) - 2 * block.length * variance
            own += [both, both, total(factors[2], statistics[1]) + 4 * block.length**2 * variance]
        sums = (target == np.arange(count)[:, None]) @ np.array([*own, total(weights, side.across)])
        return top, operators.reshape(1 + width, len(scales), count, -1), sums.T


def _tails(
    dimensions: Sequence[int], lengths: np.ndarray, radii: list[np.ndarray], spread: bool
) -> dict[int, BlockMoments]:
    """Each of the first blocks outside its radii. Those of one size share a call."""
    found = {}
    for size in set(dimensions[: len(radii)]):
        alike = [j for j in range(len(radii)) if dimensions[j] == size]
        counts = [radii[j].shape[1] for j in alike]
        joined = np.hstack([radii[j] for j in alike])
        whole = ball(size, np.repeat(lengths[alike], counts), joined, True, spread)
        for j, ends in zip(alike, pairwise(np.cumsum([0, *counts])), strict=True):
            found[j] = whole.take((slice(None), slice(*ends)))
    return found


def _centre(most: np.ndarray, length: float) -> np.ndarray:
    """A strong block is held far from its mean, so its moments are taken about its bar."""
    return np.minimum(0.0, most - length)


def _about(side: Shell, centre: np.ndarray, spread: bool) -> list[np.ndarray]:
    means = [side.mean, side.q][: 1 + spread]
    return [m - centre**k for k, m in enumerate(means, 1)] if centre.any() else means


def _outer(mean: np.ndarray) -> np.ndarray:
    return mean[..., None] * mean[..., None, :]


def _event(state: BlockMoments, centres: list[np.ndarray]) -> BlockMoments:
    """At the last target, which is the order's own bar."""
    log_probability, mean, second, across = state.take((slice(None), -1))
    shift = np.zeros_like(mean)
    if centres:
        shift[:, : len(centres)] = np.transpose(centres)
        shift[:, len(centres) :] = (shift**2).sum(axis=1, keepdims=True)
    return BlockMoments(log_probability, mean + shift, second - _outer(mean), across)


def _reversed(side: BlockMoments, spread: bool) -> BlockMoments:
    blocks = side.across.shape[1]
    order = np.array([*range(blocks)[::-1], *[blocks] * spread], int)
    cov = side.cov[:, order[:, None], order]
    return BlockMoments(side.log_probability, side.mean[:, order], cov, side.across[:, ::-1])
