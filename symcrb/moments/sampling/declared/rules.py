"""A selection rule as the simulator uses it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
import sympy as sp
from sympy.logic.boolalg import Boolean

from symcrb.errors import ModelError
from symcrb.model.functions import BatchFunction
from symcrb.model.selection import Support
from symcrb.moments.sampling.declared.expressions import Batch, Statistics
from symcrb.moments.sampling.declared.laws import ObservationSampler, as_rows

Cell = tuple[Support, Boolean | None]
CELL = sp.Symbol("the cell")  # in a batch, where cells share a support: a mask (n, cells)
_EDGE_SHARE = 1e-3  # of the draws, which rounding may put on the edge of two regions


class Selector:
    @property
    def certain(self) -> Support:
        """Parameters that it is known to select always."""
        return ()

    def prepared(self, laws: Sequence[ObservationSampler], pilot: Callable[[], Batch]) -> Selector:
        """For one point of a sweep. `pilot` makes a few of its draws."""
        return self

    def cost(self, copies: int) -> int:
        return 0

    def region(self, wanted: Callable[[np.ndarray], np.ndarray]) -> Boolean | None:
        """Where it selects one of the masks that are `wanted`, if that can be written down."""
        return None

    def select(self, batch: dict[sp.Symbol, np.ndarray]) -> np.ndarray:
        """(n, M). It may leave in the batch what an estimator can use."""
        raise NotImplementedError


class Regions(Selector):
    """A last region of None holds whatever the others leave."""

    def __init__(self, cells: Sequence[Cell], size: int, has_counts: bool) -> None:
        supports, regions = zip(*cells, strict=True)
        # Only counts fall exactly on the edge of a region, where rounding would decide.
        conditions = [sp.true if region is None else region for region in regions]
        self.conditions = Statistics(conditions, careful=has_counts)
        self.is_partition, self.is_shared = None not in regions, len(set(supports)) < len(cells)
        self.masks = np.array([np.isin(np.arange(size), s) for s in (*supports, ())])

    def region(self, wanted: Callable[[np.ndarray], np.ndarray]) -> Boolean | None:
        *named, last = self.conditions.outputs
        regions = [*named, last if self.is_partition else ~sp.Or(*named)]
        return sp.Or(*compress(regions, wanted(self.masks)))

    def select(self, batch: dict[sp.Symbol, np.ndarray]) -> np.ndarray:
        inside = self.conditions(batch).astype(bool)
        holders = inside.sum(axis=1)
        if self.is_partition and (holders != 1).sum() > 2 + _EDGE_SHARE * len(holders):
            cause = "overlap" if holders.max() > 1 else "leave a gap"
            raise ModelError(
                f"the regions {cause} where {np.mean(holders != 1):.1%} of the probability lies. "
                "Use `otherwise` for what is left"
            )
        cells = np.where(inside.any(axis=1), inside.argmax(axis=1), -1)
        if self.is_shared:
            batch[CELL] = cells[:, None] == np.arange(inside.shape[1])
        return self.masks[cells]


@dataclass(frozen=True)
class CalledRule(Selector):
    function: Callable[..., Any]
    size: int
    laws: Sequence[ObservationSampler] = ()

    def prepared(self, laws: Sequence[ObservationSampler], pilot: Callable[[], Batch]) -> Selector:
        return replace(self, laws=laws)

    def select(self, batch: Batch) -> np.ndarray:
        constants = {symbol.name: value for symbol, value in batch.items() if not value.ndim}
        function = BatchFunction(self.function, "rule", constants, self.size)
        return function.select(as_rows(self.laws, batch))
