"""Orthogonal matching pursuit."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import sympy as sp

from symcrb.errors import ModelError
from symcrb.model.linear.rules.rule import Data, FixedSize, Hurdles, Observed, Ranking, Region
from symcrb.model.linear.symbols import Numbered

if TYPE_CHECKING:
    from symcrb.model.linear.rules.pursuit import Pursuit


class OMP(FixedSize):
    """`OMP(k)` takes k steps of orthogonal matching pursuit.

    Each adds the column with the largest `abs(a_m'r)`, for r the residual of least squares on
    those so far. The columns are not normalised.
    """

    is_iterative = True

    def _fit(self, params: Numbered, rows: int, sigma: sp.Expr | None) -> None:
        if self.k > min(rows, self.size):
            raise ModelError(f"{self!r} needs {self.k} independent columns, which A cannot have")

    def label(self, data: Data) -> np.ndarray:
        if data.design.orthogonal:
            return Ranking(self.k, False).label(data.projections)
        if self.k > data.design.rank:
            raise ModelError(f"{self!r} needs {self.k} independent columns, which A does not have")
        return self._pursuit(data.design.reduced, data).label(
            data.projections, data.coordinates, np.zeros(len(data.projections))
        )

    def regions(self, data: Data) -> Callable[[np.ndarray], Region]:
        return self._pursuit(data.design.columns(range(self.size)), data).within

    def on_line(self, data: Data, direction: np.ndarray) -> np.ndarray:
        if data.design.orthogonal:
            return Ranking(self.k, False).on_line(data.line(direction))
        from symcrb.model.linear.rules.pursuit_line import on_line

        pursuit = self._pursuit(data.design.reduced, data)
        return on_line(pursuit, data.line(direction), data.line_coordinates(direction), 0.0)

    def hurdles(self, data: Data) -> Hurdles:
        return Ranking(self.k, False).hurdles(data.projections)

    def _pursuit(self, matrix: np.ndarray, data: Data) -> Pursuit:
        from symcrb.model.linear.rules.pursuit import Pursuit

        return Pursuit.of(data.design.gram, matrix, False, self.k)

    def by_definition(self, seen: Observed) -> np.ndarray:
        mask = np.zeros((len(seen.x), self.size), bool)
        for _ in range(self.k):
            left = np.where(mask, -1, np.abs(seen.residuals(mask) @ seen.A.conj()))
            best = left >= left.max(axis=1, keepdims=True) * (1 - 1e-10)  # equals must tie
            mask[range(len(mask)), best.argmax(axis=1)] = True
        return mask

    def __repr__(self) -> str:
        return f"OMP({self.k})"
