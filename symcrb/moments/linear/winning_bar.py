"""The nodes of the integral over the winning criterion, for nested models with sigma unknown.

That criterion is measured by the bar t that it sets for the first candidate's RSS. In the root of
t, each cell's integrand is one peak, no narrower than a chi density. A rare cell has its peak far
from the usual values, so large deviations say where to look: the likeliest way to clear the bars
is a taut string over them, along which each stretch of blocks is scaled by one factor.
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import special

from symcrb.errors import AccuracyError
from symcrb.moments.linear.truncated_normal_blocks import BlockMoments

_STEPS = (0.6, 0.53, 0.45, 0.38, 0.32)  # in the root of t, at each level
_DEPTHS = (22, 29, 34, 38, 40)  # below its peak, where the log of an integrand may end
_BEND = 1.2  # in the root of t; below it the nodes close in on zero geometrically
_MARGIN = 2  # for what large deviations leave out of that log
_MOST_NODES, _MORE_NODES = 600, 4
_NEWTON_STEPS = 60


class BarRule:
    """`rises` are the bars' differences for t = 1, and then the last bar: one for each block."""

    def __init__(
        self,
        dimensions: Sequence[int],
        lengths: np.ndarray,
        rises: np.ndarray,
        asked: Sequence[int],
        level: int,
    ) -> None:
        self._step, self._depth = _STEPS[level], _DEPTHS[level]
        self._halves, self._signals = np.array(dimensions) / 2, lengths**2
        self._means = 2 * self._halves + self._signals
        self._shares = np.array([_taut(self._means, rises, k) for k in asked])
        # The blocks that the winner fits may exceed their shares. Its own RSS may not.
        self._is_free = np.arange(len(rises)) < np.array(asked)[:, None]
        peaks = self._peaks()
        heights = self._log_density(peaks[:, None])[:, 0]
        ends = _rivals(heights) - self._depth - _MARGIN
        peaks = peaks[heights >= ends]
        _require(len(peaks) > 0 and np.isfinite(peaks).all())
        self.usual = peaks.max()
        first, last = np.sqrt([peaks.min(), self.usual]) / self._step
        _require(last - first < _MOST_NODES and last < 2**50)
        reach = min(20 / np.sqrt(rises[asked[-1] :].sum()) / self._step + 40, _MOST_NODES)
        indices = np.arange(int(first - reach), int(last + reach))
        likely = (self._log_density(self.nodes(indices)[0]) >= ends[:, None]).any(axis=0)
        _require(likely.sum() > 1)
        self._indices = np.arange(indices[likely][0], indices[likely][-1] + 1)

    def nodes(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The values of t, and their weights."""
        places = indices * self._step / _BEND
        roots = _BEND * np.logaddexp(0, places)
        return roots**2, 2 * roots * special.expit(places) * self._step

    def covering(self, terms: Callable[[np.ndarray], BlockMoments]) -> BlockMoments:
        """The `terms` by cell and node, at as many nodes as it takes for both ends to fade."""
        indices, table = np.zeros(0, int), None
        more, width = self._indices, _MORE_NODES
        while len(more):
            _require(len(indices) + len(more) <= _MOST_NODES)
            found, indices = terms(more), np.r_[indices, more]
            table = (
                BlockMoments(*map(np.hstack, zip(table, found, strict=True))) if table else found
            )
            logs = table.log_probability
            _require(not np.isnan(logs).any())
            floor = _rivals(logs.max(axis=1)) - self._depth + _MARGIN
            order = np.argsort(indices)
            # Each end is carried on for one node, at its last slope.
            beyond = [
                indices[end] + sign * np.arange(1, width + 1)
                for (end, before), sign in [(order[:2], -1), (order[:-3:-1], 1)]
                if (2 * logs[:, end] - logs[:, before] > floor).any()
            ]
            more, width = np.array(beyond, int).ravel(), 2 * width
        assert table is not None
        return table

    def _peaks(self) -> np.ndarray:
        """By Newton's method, from above. The slope in log t is convex in t."""
        bars = (self._means / self._shares).max(axis=1)
        for _ in range(_NEWTON_STEPS):
            squares = self._shares * bars[:, None]
            pulls = np.sqrt(self._halves**2 + self._signals * squares)
            held = ~self._is_free | (squares > self._means)
            # The step is written as the new value, which does not cancel.
            kept = self._halves + (pulls + self._halves**2 / pulls) / 2
            slopes = self._shares * (1 - self._signals / pulls / 2)
            before, bars = bars, (held * kept).sum(axis=1) / (held * slopes).sum(axis=1)
            if (np.sqrt(before) - np.sqrt(bars) < 0.01).all():
                break
        return bars

    def _log_density(self, bars: np.ndarray) -> np.ndarray:
        """Roughly, by cell and bar, from the rate function of a noncentral chi-square."""
        squares = self._shares[:, None] * bars[..., None]
        pulls = np.sqrt(self._halves**2 + self._signals * squares)
        ratios = squares / (self._halves + pulls)
        rates = self._signals * (ratios - 1) ** 2 / 2 + self._halves * (ratios - 1 - np.log(ratios))
        return -np.where(self._is_free[:, None] & (ratios < 1), 0.0, rates).sum(axis=-1)


def _taut(means: np.ndarray, rises: np.ndarray, order: int) -> np.ndarray:
    """The blocks' likeliest squared lengths for t = 1, if the RSS of `order` is at its bar."""
    slopes = []
    for part in (slice(order), slice(order, None)):
        # An isotonic regression of rises / means, by the minimax over the stretches about a block.
        stretch = np.triu(np.ones((len(means[part]),) * 2, bool))
        rise, mean = ((stretch * values[part]).cumsum(axis=1) for values in (rises, means))
        ratios = np.where(stretch, rise / np.where(stretch, mean, 1), 0)
        most = np.maximum.accumulate(ratios, axis=0)
        slopes.append(np.where(stretch, most, np.inf).min(axis=1, initial=np.inf))
    return means * np.concatenate(slopes)


def _rivals(logs: np.ndarray) -> np.ndarray:
    """A smaller model's parameters are in the larger ones too, which may dwarf its share."""
    return np.maximum.accumulate(logs[::-1])[::-1]


def _require(is_possible: bool | np.bool_) -> None:
    if not is_possible:
        raise AccuracyError("this cell is too rare, or its penalty too large, to integrate")
