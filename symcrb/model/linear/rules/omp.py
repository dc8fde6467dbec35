"""Orthogonal matching pursuit, on whole batches at once."""

import numpy as np
import sympy as sp

from symcrb.errors import ModelError
from symcrb.model.linear.rules.rule import Data, FixedSize, Observed, Ranking
from symcrb.model.linear.symbols import Numbered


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
        left, rows = data.projections.copy(), np.arange(len(data.projections))
        mask, earlier = np.zeros(left.shape, bool), list[np.ndarray]()
        for _ in range(self.k):
            column = np.where(mask, -1.0, np.abs(left)).argmax(axis=1)
            mask[rows, column] = True
            # The projections of the new column, once it is made orthonormal to the earlier ones.
            unit = data.design.gram.T[column]
            for other in earlier:
                unit -= other * other[rows, column, None].conj()
            length = np.sqrt(np.maximum(unit[rows, column, None].real, 1e-300))
            earlier.append(unit := unit / length)
            left -= unit * (left[rows, column, None] / length)
        return mask

    def by_definition(self, seen: Observed) -> np.ndarray:
        mask = np.zeros((len(seen.x), self.size), bool)
        for _ in range(self.k):
            left = np.abs(seen.residuals(mask) @ seen.A.conj())
            mask[range(len(mask)), np.where(mask, -1, left).argmax(axis=1)] = True
        return mask

    def __repr__(self) -> str:
        return f"OMP({self.k})"
