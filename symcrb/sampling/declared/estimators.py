"""An estimator as the simulator uses it: one piece for each cell, or one for many."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from symcrb.errors import ModelError
from symcrb.sampling.declared.expressions import Batch, Expressions, rows_of
from symcrb.sampling.declared.laws import Law, as_rows
from symcrb.sampling.declared.likelihood import Likelihood, Search
from symcrb.sampling.declared.runaway import runaways
from symcrb.sampling.functions import BatchFunction


@dataclass(frozen=True)
class Piece:
    """For the cell that selects `mask`; with `subsets`, for those that select part of it too."""

    mask: np.ndarray
    subsets: bool

    def applies(self, selected: np.ndarray) -> np.ndarray:
        return np.all(selected <= self.mask if self.subsets else selected == self.mask, axis=1)

    def prepared(self, laws: Sequence[Law], pilot: Batch, selected: np.ndarray) -> Piece:
        """For one point of a sweep, from a few of its draws."""
        return self

    def cost(self, copies: int) -> int:
        return 0

    @property
    def meanless(self) -> np.ndarray:
        """A mask of the parameters whose estimates are known to have no mean."""
        return np.zeros_like(self.mask)

    def estimate(self, batch: Batch, selected: np.ndarray) -> np.ndarray:
        """(n, M). Only the selected entries are read."""
        raise NotImplementedError


@dataclass(frozen=True)
class Explicit(Piece):
    column: Expressions

    def cost(self, copies: int) -> int:
        return self.column.cost(copies)

    def estimate(self, batch: Batch, selected: np.ndarray) -> np.ndarray:
        estimates = np.where(selected, self.column(batch), 0.0)
        if not np.isfinite(estimates).all() or np.iscomplexobj(estimates):
            position = np.argmax((~np.isfinite(estimates) | (estimates.imag != 0)).any(axis=0))
            raise ModelError(
                f"the estimate {self.column.outputs[position]} is not a finite real number for "
                "some observations that select it"
            )
        return estimates


@dataclass(frozen=True)
class Called(Piece):
    function: Callable[..., np.ndarray]
    laws: Sequence[Law] = ()

    def prepared(self, laws: Sequence[Law], pilot: Batch, selected: np.ndarray) -> Piece:
        return replace(self, laws=laws)

    def estimate(self, batch: Batch, selected: np.ndarray) -> np.ndarray:
        constants = {symbol.name: float(a) for symbol, a in batch.items() if not a.ndim}
        function = BatchFunction(self.function, "estimator", constants, len(self.mask))
        return function.estimate(as_rows(self.laws, batch), selected, is_complex=False)


@dataclass(frozen=True)
class Maximised(Piece):
    """The likelihood's unknowns are the parameters in `mask`, then the nuisance ones."""

    likelihood: Likelihood
    region: Expressions | None = None  # for a conditional likelihood
    search: Search | None = None
    runaway: tuple[bool, ...] = ()

    def _free(self, selected: np.ndarray) -> np.ndarray:
        free = np.ones((len(selected), len(self.likelihood.unknowns)), bool)
        free[:, : self.mask.sum()] = selected[:, self.mask]
        return free

    def prepared(self, laws: Sequence[Law], pilot: Batch, selected: np.ndarray) -> Piece:
        rows = np.flatnonzero(self.applies(selected) & selected.any(axis=1))
        search = Search.scaled(self.likelihood, rows_of(pilot, rows) if len(rows) > 8 else pilot)
        lost = () if self.region is None else tuple(runaways(search, self.region, laws, pilot))
        if rows.size and not any(lost):
            search = search.checked(rows_of(pilot, rows), self._free(selected[rows]))
        return replace(self, search=search, runaway=lost)

    def cost(self, copies: int) -> int:
        assert self.search is not None
        return 0 if self.meanless.sum() == self.mask.sum() else self.search.cost(copies)

    @property
    def meanless(self) -> np.ndarray:
        meanless = np.zeros_like(self.mask)
        meanless[self.mask] = self.runaway[: self.mask.sum()] or False
        return meanless

    def estimate(self, batch: Batch, selected: np.ndarray) -> np.ndarray:
        assert self.search is not None
        estimates, search, free = np.zeros(selected.shape), self.search, self._free(selected)
        if not any(self.runaway):
            estimates[:, self.mask] = search(batch, free)[:, : self.mask.sum()]
        elif (self.mask & ~self.meanless).any():  # the others settle even where these do not
            points = search.summits(batch, free, search.starts).points[0]
            estimates[:, self.mask] = search.values(points)[:, : self.mask.sum()]
        return np.where(self.meanless, 0.0, estimates)
