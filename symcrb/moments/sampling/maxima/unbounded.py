"""Find the conditional ML estimates that run off to infinity at the edge of their region.

At a distance d from a one-sided edge the estimate grows as 1 / d, so it has no mean. Draws cannot
show that when the edge is far from the truth, so the edge is sought out.
"""

from collections.abc import Sequence

import numpy as np
from scipy import special

from symcrb.moments.sampling.declared.expressions import Batch, Expressions, count_of, rows_of
from symcrb.moments.sampling.declared.laws import Law
from symcrb.moments.sampling.maxima.search import Search

_PATHS = 32
_REACHES = 2.0 ** np.arange(-4, 21)  # in standard deviations
_DISTANCES = (1e-1, 1e-2, 1e-3)


class _Paths:
    """From some draws, paths that move the continuous observations within their domains."""

    def __init__(self, laws: Sequence[Law], pilot: Batch) -> None:
        self.batch = rows_of(pilot, np.arange(_PATHS) // 2 % count_of(pilot))
        generator, self.moves = np.random.default_rng(0), {}
        for law in laws:
            if getattr(law.copy, "discrete", False):
                continue
            ends = [getattr(law.copy, "lo", -np.inf), getattr(law.copy, "hi", np.inf)]
            lo, hi = Expressions(ends)(pilot)[0]
            for symbol in law.copy.symbols:
                free = _opened(pilot[symbol], lo, hi)
                unit = np.subtract(*np.percentile(free, [84, 16])) / (2 * np.sqrt(free.shape[1]))
                both_ways = np.outer(generator.standard_normal(_PATHS // 2), [1, -1])
                self.moves[symbol] = (unit * both_ways.reshape(-1, 1), lo, hi)

    def at(self, t: np.ndarray) -> Batch:
        moved = {
            symbol: _closed(_opened(self.batch[symbol], lo, hi) + t[:, None] * direction, lo, hi)
            for symbol, (direction, lo, hi) in self.moves.items()
        }
        return self.batch | moved


def _opened(x: np.ndarray, lo: float, hi: float) -> np.ndarray:
    """The domain, mapped onto the whole line."""
    if np.isinf(lo) and np.isinf(hi):
        return x
    return np.log(x - lo if np.isfinite(lo) else 1) - np.log(hi - x if np.isfinite(hi) else 1)


def _closed(y: np.ndarray, lo: float, hi: float) -> np.ndarray:
    if np.isinf(lo):
        return y if np.isinf(hi) else hi - np.exp(-y)
    return lo + (np.exp(y) if np.isinf(hi) else (hi - lo) * special.expit(y))


def runaways(search: Search, region: Expressions, laws: Sequence[Law], pilot: Batch) -> np.ndarray:
    """A mask over the search's unknowns."""
    paths, chart = _Paths(laws, pilot), search.survey.chart

    def inside(t: np.ndarray) -> np.ndarray:
        return region(paths.at(t))[:, 0]

    near = np.zeros(_PATHS)
    first = inside(near)
    crossed = np.array([inside(near + reach) != first for reach in _REACHES])
    if not (rows := np.flatnonzero(crossed.any(axis=0))).size:
        return np.zeros(len(chart.origin), bool)
    far = _REACHES[crossed.argmax(axis=0)]
    for _ in range(45):
        same = inside(middle := (near + far) / 2) == first
        near, far = np.where(same, middle, near), np.where(same, far, middle)
    places, free = [], np.ones((_PATHS, len(chart.origin)), bool)
    for distance in _DISTANCES:
        t = near + np.where(first, -distance, distance)
        data = search.likelihood.data(paths.at(t))
        found = search.climb(data, free, rows, np.tile(chart.origin, (len(rows), 1)))
        places.append(np.where(inside(t)[rows, None], found.values / chart.widths, np.nan))
    before, after = np.abs(np.diff(places, axis=0))
    return ((after > 5 * before) & (before > 3)).any(axis=0)
