"""A declared problem applied to its data."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
import sympy as sp

from symcrb.errors import ModelError
from symcrb.inference import reading
from symcrb.inference.declared_cell import DeclaredCell
from symcrb.inference.maxima import winners
from symcrb.inference.observed import ObservedBatch
from symcrb.inference.pivot import Pivots, Targets, alike
from symcrb.model.selection import label
from symcrb.moments.declared.source import DeclaredSource
from symcrb.moments.estimates import Estimator
from symcrb.moments.sampling.declared.expressions import Batch, Statistics
from symcrb.moments.sampling.declared.laws import ObservationSampler
from symcrb.moments.sampling.declared.rules import CalledRule

_cell = lru_cache(256)(DeclaredCell)


@lru_cache(maxsize=64)
def _regions(source: DeclaredSource) -> Statistics:
    """Only counts fall exactly on the edge of a region, where rounding would decide."""
    return Statistics([event for _, event in source.cells], careful=source.model.has_counts)


class DeclaredAnalysis:
    is_entrywise = False

    def __init__(self, source: DeclaredSource, values: Any) -> None:
        self.source, self.model = source, source.model
        unknowns = [*self.model.params, *self.model.nuisance, *(e.base for e in self.model.own)]
        self.values = reading.by_name(values, {symbol.name for symbol in unknowns})
        self._needs = [
            need
            for selected, event in (() if self.model.is_whole else source.cells)
            for need in self.model.require_seen(
                event, f"the region of {label(selected, source.params)}", may_hide=True
            )
        ]
        self.data = ObservedBatch(source, self.values, source.names, self._needs)
        self.shape, rows = self.data.shape, np.arange(self.data.size)
        supports = [selected for selected, _ in source.cells]
        # Each data set's place among the cells, or its mask if there are none.
        self._keys = np.zeros((len(rows), 1 if supports else len(source.params)), int)
        for places, batch in self.data.parts(rows, () if supports else None):
            self._keys[places] = self._cell_of(batch)
        masks = np.array([np.isin(range(len(source.params)), selected) for selected in supports])
        self.mask = masks[self._keys[:, 0]] if supports else self._keys.astype(bool)

    def _cell_of(self, batch: Batch) -> np.ndarray:
        source, laws = self.source, list(map(ObservationSampler, self.data.laws))
        if source.cells:
            inside = _regions(source)(batch).astype(bool)
            if not inside.any(axis=1).all():
                raise ModelError(
                    "the data lie in none of the regions, perhaps on an edge between two. Use "
                    "`otherwise` for what is left"
                )
            return inside.argmax(axis=1)[:, None]
        if source.criterion is not None:
            return winners(source.criterion, laws, self.data.with_nulls(batch))
        assert source.function is not None
        return CalledRule(source.function, len(source.params), laws).select(batch)

    def _cells(
        self, rows: np.ndarray, selective: bool = True
    ) -> Iterator[tuple[np.ndarray, DeclaredCell]]:
        for places in alike(self._keys[rows]):
            row, cells = rows[places[0]], self.source.cells
            support = tuple(np.flatnonzero(self.mask[row]).tolist())
            event = cells[self._keys[row, 0]][1] if cells else None
            yield places, _cell(self.source, support, event if selective else sp.true)

    def estimate(self, estimator: Estimator) -> np.ndarray:
        everyone, estimates = np.arange(self.data.size), np.zeros(self.mask.shape)
        for places, batch in self.data.parts(everyone):
            estimates[places] = self.data.nulls(batch)
        for rows, cell in self._cells(everyone):
            if cell.support:
                found = cell.estimate(estimator, self._data_for(cell, estimator), rows)
                estimates[np.ix_(rows, np.array(cell.support))] = found
        return estimates

    def _data_for(self, cell: DeclaredCell, estimator: Estimator) -> ObservedBatch:
        """With the constants that only the estimator names."""
        estimates = cell.estimates(estimator)
        written = list(estimates.written.values())
        if not written and estimator.function is None:
            return self.data
        seen = () if self.model.is_whole else written
        needs = [need for part in seen for need in self.model.require_seen(part, "the estimator")]
        data = ObservedBatch(self.source, self.values, estimates.names, needs, written)
        reading.require_same_batch(self.shape, data.shape)
        return data

    def nulls(self, targets: Targets) -> np.ndarray:
        found = np.zeros(len(targets.rows))
        for places, batch in self.data.parts(targets.rows):
            nulls = np.broadcast_to(self.data.nulls(batch), (len(places), self.mask.shape[1]))
            found[places] = nulls[np.arange(len(places)), targets.coordinates[places]]
        return found

    def pivots(self, targets: Targets, selective: bool) -> Pivots:
        for same in alike(targets.coordinates[:, None]):
            rows, position = targets.rows[same], int(targets.coordinates[same[0]])
            for places, cell in self._cells(rows, selective):
                for served, pivot in cell.pivots(position, self.data, rows[places], self._cell_of):
                    yield same[places[served]], pivot
