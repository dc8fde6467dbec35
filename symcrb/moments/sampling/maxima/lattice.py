"""A grid over the unknowns that may have several peaks. Each draw climbs from its best nodes."""

from functools import cached_property
from math import prod
from typing import Any, Literal

import numpy as np
from scipy import special

from symcrb.errors import AccuracyError
from symcrb.moments.sampling.declared.expressions import Batch, count_of, rows_of
from symcrb.moments.sampling.maxima.likelihood import MOST_NUMBERS, Likelihood, Table
from symcrb.moments.sampling.maxima.pilot_fit import PilotFit

# For a likelihood that separates into data and unknowns, and for one that does not.
_MOST_NODES, _PILOT_DRAWS = {True: 1 << 16, False: 1 << 12}, {True: 128, False: 32}
_FINE_NODES, _FEWEST_ALONG = 2048, 8
_NEVER = 1e120  # a node's log-likelihood deficit outside the domain; its square is finite
_CLEAR_LEAD = 1  # in the mean log likelihood
_HOPELESS = 8  # standard deviations by which a node must trail the fit to be left out


class Lattice:
    """At each node the amplitudes take their best values, and the other unknowns are as fitted.

    `pilot` shows how far a climb from each node can gain, and with `prune` which cannot win.
    """

    def __init__(
        self, likelihood: Likelihood, pilot_fit: PilotFit, pilot: Batch, prune: bool, most: int
    ) -> None:
        self.likelihood, self.chart, guide = likelihood, pilot_fit.chart, likelihood.guide
        self._reference = rows_of(pilot, np.arange(1))
        self._linear = np.flatnonzero(guide.linear & (pilot_fit.ranges.lo < pilot_fit.ranges.hi))
        pilot = rows_of(pilot, np.arange(count_of(pilot))[: _PILOT_DRAWS[guide.separates]])
        nodes, neighbours = _grid(guide, pilot_fit, most)
        self.nodes = np.r_[nodes, [self.chart.origin]]
        self._spoilt = np.zeros(len(self.nodes), bool)
        if self._linear.size:
            self._spoilt = self._spoilt_by_rounding()
        heights = np.concatenate([self._profile(part)[0] for _, part in self._blocks(pilot)])
        heights, fitted = heights[:, :-1], heights[:, -1:]
        # A node that beats the pilot's fit, which is then on a side lobe.
        lead = heights.mean(axis=0) - fitted.mean()
        self.better = nodes[lead.argmax()] if lead.max() > _CLEAR_LEAD else None
        gain, deficit = _gain(heights, neighbours), np.nan_to_num(fitted - heights, posinf=_NEVER)
        hopeful = (deficit - gain).mean(axis=0) < _HOPELESS * deficit.std(axis=0) + 4
        kept = np.flatnonzero((hopeful | (not prune)) & (deficit.min(axis=0) < _NEVER))
        needed, places = np.unique(np.r_[[kept], *neighbours[..., kept]], return_inverse=True)
        self._kept, *sides = places.reshape(-1, len(kept))
        self._neighbours, self._gain = np.array(sides), gain[:, kept].max(axis=0)
        # The pilot is small, so its standard deviation is inflated a little.
        deviates = deficit.mean(axis=0) / (1.1 * deficit.std(axis=0) + 1e-9)
        # The far end of an open range stands for no peak: a draw that goes there is refused.
        at_end = (neighbours == np.arange(len(nodes))).any(axis=1)
        remote = at_end[np.isinf(self.chart.hi - self.chart.lo)[list(pilot_fit.multimodal)]].any(
            axis=0
        )
        chances = np.where(remote | (deviates > _HOPELESS), 0.0, special.ndtr(-deviates))
        self.nodes, self.chances = nodes[needed], chances[needed]
        self._spoilt = self._spoilt[needed]
        del self._tables

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_tables"}

    def cost(self, copies: int) -> int:
        amplitudes = len(self._linear)
        each = self.likelihood.guide.table_cost(copies) * (1 + amplitudes) + amplitudes
        return int(len(self.nodes) * each)

    def starts(self, data: Batch, slack: float, most: int) -> tuple[np.ndarray, np.ndarray]:
        """Rows, and their starts: the local maxima that may climb within `slack` of the top."""
        all_rows, all_values = [], []
        for first, part in self._blocks(data):
            heights, amplitudes = self._profile(part)
            heights += self._correction
            own = heights[:, self._kept]
            rows, at = np.nonzero(own + (self._gain + slack) >= own.max(axis=1, keepdims=True))
            for side, neighbour in enumerate(self._neighbours):
                other = heights[rows, neighbour[at]]
                # Of a level stretch, only one end counts.
                beaten = other >= own[rows, at] if side % 2 else other > own[rows, at]
                peak = ~beaten | (neighbour[at] == self._kept[at])
                rows, at = rows[peak], at[peak]
            best = highest_few(rows, own[rows, at], most)
            rows, at = rows[best], self._kept[at[best]]
            values = self.nodes[at]
            values[:, self._linear] = amplitudes[:, rows, at].T
            all_rows.append(first + rows)
            all_values.append(values)
        return np.concatenate(all_rows), np.concatenate(all_values)

    def _spoilt_by_rounding(self) -> np.ndarray:
        """The nodes so far from the fit's scale that their profile is not the height there."""
        ((claimed,), amplitudes), values = self._profile(self._reference), self.nodes.copy()
        values[:, self._linear] = amplitudes[:, 0].T
        (actual,) = self.likelihood.guide.table(values, self._reference)(self._reference)
        return ~(np.abs(claimed - actual) < 0.5 + 1e-3 * np.abs(actual - actual[-1]))

    def _blocks(self, data: Batch) -> list[tuple[int, Batch]]:
        count, step = count_of(data), 1 + MOST_NUMBERS // 8 // len(self.nodes)
        return [
            (k, rows_of(data, np.arange(k, min(k + step, count)))) for k in range(0, count, step)
        ]

    def _profile(self, data: Batch) -> tuple[np.ndarray, np.ndarray]:
        """The heights (draws, nodes), and the amplitudes that give them on a first axis."""
        (level, *shifted), curvature, inverse = self._tables
        heights, chart, linear = level(data), self.chart, self._linear
        if not linear.size:
            return heights, np.zeros((0, *heights.shape))
        slopes = np.array([table(data) - heights for table in shifted])
        slopes = (
            np.nan_to_num(slopes, posinf=0, neginf=0) + np.einsum("iin->in", curvature)[:, None] / 2
        )
        origin, widths, lo, hi = (
            part[linear, None, None] for part in (chart.origin, chart.widths, chart.lo, chart.hi)
        )
        steps = np.einsum("ijn,jdn->idn", inverse, slopes)
        steps = np.clip(steps, (lo - origin) / widths, (hi - origin) / widths)
        heights += (steps * (slopes - np.einsum("ijn,jdn->idn", curvature, steps) / 2)).sum(axis=0)
        heights[:, self._spoilt] = -np.inf
        return heights, origin + widths * steps

    @cached_property
    def _tables(self) -> tuple[list[Table], np.ndarray, np.ndarray]:
        """At the nodes and a width along each amplitude; the curvature there, and its inverse."""
        guide, reference, linear = self.likelihood.guide, self._reference, self._linear
        shifts = np.diag(self.chart.widths)[linear]
        tables = [guide.table(self.nodes + shift, reference) for shift in (0, *shifts)]
        curvature = np.zeros((len(self.nodes), len(linear), len(linear)))
        for k, shift in enumerate(shifts):
            change = guide.slope(reference, self.nodes) - guide.slope(reference, self.nodes + shift)
            curvature[:, k] = np.nan_to_num(
                (change * self.chart.widths)[:, linear], posinf=0, neginf=0
            )
        # Where the signal all but vanishes, rounding would decide the amplitude.
        ridge = 1e-9 * (1 + np.abs(curvature).max(axis=(1, 2), keepdims=True, initial=0))
        inverse = np.linalg.inv(curvature + ridge * np.eye(len(linear)))
        return tables, np.moveaxis(curvature, 0, -1).copy(), np.moveaxis(inverse, 0, -1).copy()

    @cached_property
    def _correction(self) -> np.ndarray | float:
        """What conditioning adds at each node, which is the same for every draw."""
        if (guide := self.likelihood.guide) is self.likelihood:
            return 0.0
        heights = [part.height(self._reference, self.nodes) for part in (self.likelihood, guide)]
        return np.nan_to_num(np.subtract(*heights), posinf=0, neginf=0)


def highest_few(rows: np.ndarray, heights: np.ndarray, most: int) -> np.ndarray:
    """The places of each row's highest entries, row by row and from the top."""
    order = np.lexsort((-heights, rows))
    return order[np.arange(len(order)) - np.searchsorted(rows[order], rows[order]) < most]


def _gain(heights: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    """Within its cell, a peak is above a node by less than the node is above its neighbours."""
    gain = np.zeros_like(heights)
    for sides in neighbours:
        falls = np.nan_to_num(heights[:, None] - heights[:, sides], neginf=0, posinf=_NEVER)
        gain += np.maximum(falls.mean(axis=1), 0)
    return gain * len(neighbours) / 2


def _grid(guide: Likelihood, pilot_fit: PilotFit, most: int) -> tuple[np.ndarray, np.ndarray]:
    """The nodes, and their neighbours: (axes, 2, nodes). At an end, a node is its own."""
    cyclic = pilot_fit.ranges.cyclic
    axes = {
        axis: nodes[: len(nodes) - cyclic[axis]] for axis, nodes in pilot_fit.multimodal.items()
    }
    if len(axes) > 1 and prod(map(len, axes.values())) > _FINE_NODES:
        # Half of a line's nodes still leave several to each lobe.
        axes = {a: np.r_[n[:-1:2], n[-1]] if len(n) > 12 else n for a, n in axes.items()}
    limit = _MOST_NODES[guide.separates]
    while (size := prod(map(len, axes.values()))) > min(most, limit):
        # A periodic axis keeps all its nodes, since any lobe may hold the maximum.
        spare = [
            a for a in axes if np.isinf(pilot_fit.ranges.period[a]) and len(axes[a]) > _FEWEST_ALONG
        ]
        if not spare and size <= limit:
            break
        if not spare:
            names = ", ".join(guide.unknowns[axis].name for axis in axes)
            raise AccuracyError(
                f"the likelihood has too many local maxima in {names} to be sure of the highest. "
                "Give narrower ranges with MSL(within={parameter: (low, high)})"
            )
        nodes = axes[longest := max(spare, key=lambda axis: len(axes[axis]))]
        axes[longest] = nodes[np.linspace(0, len(nodes) - 1, len(nodes) * 4 // 5).astype(int)]
    index = np.arange(prod(shape := tuple(map(len, axes.values())))).reshape(shape)
    nodes = np.tile(pilot_fit.chart.origin, (index.size, 1))
    places = dict(zip(axes, np.meshgrid(*axes.values(), indexing="ij"), strict=True))
    # Phases first, so that they then follow their frequencies.
    for axis in sorted(axes, key=lambda k: np.count_nonzero(pilot_fit.ranges.directions[k])):
        nodes = pilot_fit.ranges.placed(nodes, axis, places[axis].ravel())
    neighbours = []
    for k, axis in enumerate(axes):
        sides = np.arange(shape[k]) - 1, np.arange(shape[k]) + 1
        mode: Literal["wrap", "clip"] = "wrap" if cyclic[axis] else "clip"
        neighbours.append([index.take(side, k, mode=mode).ravel() for side in sides])
    return nodes, np.array(neighbours)
