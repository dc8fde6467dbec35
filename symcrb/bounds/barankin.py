"""The Barankin bound: the selective CRB, with likelihood ratios beside the score."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import sympy as sp

from symcrb.algebra.matrices import symmetric
from symcrb.bounds.selective import UnbiasedBound
from symcrb.moments.bound import Bound, Term
from symcrb.moments.sampling.errors import ErrorQuestion
from symcrb.moments.sampling.rise import RiseQuestion
from symcrb.special import InverseForm


class BarankinBound(Bound):
    """Its numbers are those of `plain`, plus what the points add: see `moments/rise.py`."""

    title = "Barankin bound"
    audience = "for estimators unbiased at the test points too"
    name = part = "barankin"

    def terms(self, cells: Any) -> Iterator[Term]:
        for cell in (cell for cell in cells if not cell.is_empty):
            yield Term(cell, self._least_covariance(cells, cell))

    def _least_covariance(self, cells: Any, cell: Any) -> sp.Matrix:
        if not (self.points and cell.selector.todok()):
            return cell.least_covariance(None)
        covariance, steps = cells.ratios(cell).written()
        rows = cell.selector.row_join(cell.selector * steps)
        return symmetric(
            rows.rows, lambda i, j: InverseForm(covariance, rows[i, :].T, rows[j, :].T)
        )

    def question(self, layout: Any) -> ErrorQuestion:
        return RiseQuestion(layout, cell=self.support)

    @property
    def plain(self) -> Bound:
        return UnbiasedBound(None, self.supports, self.cell)
