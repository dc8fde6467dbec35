"""Conditional maximum likelihood."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Integral

import numpy as np
import sympy as sp

from symcrb.errors import ModelError, NoFormulaError
from symcrb.model.linear.points import Points
from symcrb.model.linear.rules.rule import Data
from symcrb.model.selection import Support
from symcrb.moments.estimates import BatchEstimator, EntryMoments, Estimates, Estimator
from symcrb.moments.linear.least_squares import least_squares
from symcrb.moments.linear.threshold_cml import entry_moments, shrunk
from symcrb.moments.request import Request
from symcrb.moments.sampling.declared.estimators import Piece
from symcrb.moments.sampling.declared.expressions import Statistics
from symcrb.moments.sampling.maxima.piece import Maximised


@dataclass(frozen=True)
class CML(Estimator):
    """Conditional maximum likelihood: it maximises the density given the selection.

    Pass `CML` itself for the maximum, or `CML(steps=1)` for the MSL less its selective bias at the
    MSL. Each further step takes the bias at the last estimate instead.
    """

    steps: int | None = None

    title = "CML"
    is_conditional = True

    def __post_init__(self) -> None:
        steps = 1 if self.steps is None else self.steps
        if isinstance(steps, bool) or not isinstance(steps, Integral) or not 1 <= steps <= 8:
            raise ModelError(f"CML takes from 1 to 8 steps, or none for the maximum, not {steps!r}")

    def formulas(self, estimates: Estimates) -> Mapping[int, sp.Expr]:
        """The MSL less its bias, which is taken at the last estimate of all the unknowns."""
        law, selected = estimates.law, estimates.selected
        if self.steps is None:
            raise NoFormulaError("the full CML is found numerically")
        start = estimate = estimates.maximum([*selected, *estimates.model.nuisance], {})
        moved = start if self.steps > 1 else selected
        bias = {p: law.mean(start[p]) - p for p in moved}
        for _ in range(self.steps):
            estimate = {p: start[p] - bias[p].xreplace(estimate) for p in moved}
        return dict(zip(estimates.support, map(estimate.get, selected), strict=True))

    def maximised_within(self, estimates: Estimates) -> Mapping[sp.Symbol, sp.Tuple] | None:
        return {} if self.steps is None else None

    def piece(self, estimates: Estimates, subsets: bool) -> Piece:
        if self.steps is not None:
            return super().piece(estimates, subsets)
        likelihood = estimates.likelihood({})
        return Maximised(estimates.mask, subsets, likelihood, Statistics([estimates.event]))

    def on_linear(self, point: Points, wanted: Sequence[Support] | None) -> BatchEstimator:
        if point.model.rule.count() == 1:
            return least_squares  # there is no selection to correct for
        _require_entrywise(point)
        return partial(_shrink, point.noise[0] / point.design.norms, point.radii[0], self.steps)

    def thresholded(self, points: Points, request: Request) -> EntryMoments:
        request.require("quadrature", self.title)
        _require_entrywise(points)
        if points.design.parts == 2:
            raise NoFormulaError("CML is integrated entry by entry only for real columns")
        return entry_moments(points, self.steps, request.rtol)


def _require_entrywise(points: Points) -> None:
    if points.model.nuisance or not points.design.orthogonal:
        raise NoFormulaError(
            "CML needs the selection probability, which is a product over the entries only for "
            "orthogonal columns and a known sigma"
        )


def _shrink(
    scales: np.ndarray, radii: np.ndarray, steps: int | None, data: Data, selected: np.ndarray
) -> np.ndarray:
    estimates, columns = least_squares(data, selected), np.nonzero(selected)[1]
    lengths = np.abs(estimates[selected]) / scales[columns]
    estimates[selected] *= shrunk(data.design.parts, lengths, radii[columns], steps) / lengths
    return estimates
