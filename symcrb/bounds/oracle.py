"""The ordinary CRB of one who knows the true support."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from symcrb.bounds.selective import UnbiasedBound
from symcrb.model.linear.column_space import EPS, with_infinities
from symcrb.model.linear.design import require_full_size
from symcrb.model.linear.points import Points
from symcrb.moments.linear.cell_by_cell import listed_errors
from symcrb.moments.linear.closed_forms import no_selection
from symcrb.moments.linear.refinement import Entry, checked, symmetric_entry
from symcrb.moments.request import Request
from symcrb.moments.result import KINDS, Estimate, Fields


class OracleBound(UnbiasedBound):
    title, audience = "oracle CRB", "for unbiased estimators that know the true support"
    name = part = "oracle"
    uses_rule = uses_every_cell = is_entrywise = False

    def linear_shortcut(self, points: Points, request: Request) -> Fields:
        request.require("formula", "a linear model's oracle CRB")
        if self.is_aimed:
            alone = replace(self, supports=(points.model.true,))
            return listed_errors(alone, no_selection(points.model), points, request)
        truth = TrueColumns(points)
        power, span = points.sigma[:, None] ** 2, truth.span
        sizes = truth.padded(power * truth.variances)
        values = truth.padded(np.where(truth.lost, np.inf, power * truth.variances))

        def whole() -> Estimate:
            require_full_size(truth.size, "the full matrix", "Use mse_diagonal")
            matrix = np.zeros((len(points), truth.size, truth.size), points.design.matrix.dtype)
            if span is not None:
                inverse = power[..., None] * (span.solver @ span.solver.conj().T)
                matrix[:, truth.true[:, None], truth.true] = with_infinities(inverse, span.null)
            np.einsum("...ii->...i", matrix)[...] = values
            return checked(symmetric_entry(matrix, sizes, truth.doubt * sizes), request.rtol)

        diagonal = checked(Entry(values, sizes, truth.doubt * sizes), request.rtol)
        return {f"{kind}_diagonal": diagonal for kind in KINDS} | dict.fromkeys(KINDS, whole)


class TrueColumns:
    """The ordinary CRB of the true parameters of a linear model, at sigma = 1."""

    def __init__(self, points: Points) -> None:
        design, self.true = points.design, np.flatnonzero(points.model.is_true)
        self.size, self.norms = design.size, design.norms[self.true]
        self.span = None if design.orthogonal else design.span_alone(points.model.true)
        self.lost: np.ndarray | np.bool_ = np.False_  # the parameters that cannot be told apart
        if self.span is None:
            self.variances, self.doubt = self.norms**-2.0, 8 * EPS
        else:
            self.variances = (np.abs(self.span.solver) ** 2).sum(axis=1)
            self.lost, self.doubt = self.span.null.any(axis=1), 8 * EPS * self.span.condition

    def padded(self, values: np.ndarray) -> np.ndarray:
        whole = np.zeros((len(values), self.size))
        whole[:, self.true] = values
        return whole
