"""An estimator as the simulator uses it: one piece for each cell, or one for many."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from symcrb.errors import ModelError
from symcrb.model.functions import BatchFunction
from symcrb.moments.sampling.declared.expressions import Batch, Expressions
from symcrb.moments.sampling.declared.laws import ObservationSampler, as_rows
from symcrb.moments.sampling.tails import Outliers


@dataclass(frozen=True)
class Piece:
    """For the cell that selects `mask`; with `subsets`, for those that select part of it too."""

    mask: np.ndarray
    subsets: bool

    def applies(self, selected: np.ndarray) -> np.ndarray:
        return np.all(selected <= self.mask if self.subsets else selected == self.mask, axis=1)

    def prepared(
        self, laws: Sequence[ObservationSampler], pilot: Batch, selected: np.ndarray
    ) -> Piece:
        """For one point of a sweep, from a few of its draws."""
        return self

    def cost(self, copies: int) -> int:
        return 0

    @property
    def meanless(self) -> np.ndarray:
        """A mask of the parameters whose estimates are known to have no mean."""
        return np.zeros_like(self.mask)

    @property
    def outliers(self) -> Outliers | None:
        return None

    def errors(self, batch: Batch, selected: np.ndarray, truth: np.ndarray) -> np.ndarray:
        """(n, M). Only the selected entries are read."""
        raise NotImplementedError


@dataclass(frozen=True)
class Explicit(Piece):
    column: Expressions

    def cost(self, copies: int) -> int:
        return self.column.cost(copies)

    def errors(self, batch: Batch, selected: np.ndarray, truth: np.ndarray) -> np.ndarray:
        estimates = np.where(selected, self.column(batch), 0.0)
        if not np.isfinite(estimates).all() or np.iscomplexobj(estimates):
            position = np.argmax((~np.isfinite(estimates) | (estimates.imag != 0)).any(axis=0))
            raise ModelError(
                f"the estimate {self.column.outputs[position]} is not a finite real number for "
                "some observations that select it"
            )
        return estimates - truth


@dataclass(frozen=True)
class Called(Piece):
    function: Callable[..., np.ndarray]
    laws: Sequence[ObservationSampler] = ()

    def prepared(
        self, laws: Sequence[ObservationSampler], pilot: Batch, selected: np.ndarray
    ) -> Piece:
        return replace(self, laws=laws)

    def errors(self, batch: Batch, selected: np.ndarray, truth: np.ndarray) -> np.ndarray:
        constants = {symbol.name: a for symbol, a in batch.items() if not a.ndim}
        function = BatchFunction(self.function, "estimator", constants, len(self.mask))
        return function.estimate(as_rows(self.laws, batch), selected, is_complex=False) - truth
