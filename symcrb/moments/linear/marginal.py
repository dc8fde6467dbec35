"""Bounds that need only the true columns: the oracle CRB, and thresholding's inclusion bound."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from symcrb.errors import NoFormulaError
from symcrb.model.linear.column_space import EPS, with_infinities
from symcrb.model.linear.design import require_full_size
from symcrb.model.linear.points import Points
from symcrb.moments.linear.refinement import Entry, Fields, checked, symmetric_entry
from symcrb.moments.linear.rules import Everything, Threshold
from symcrb.moments.linear.truncated_normal_blocks import PRIMITIVE_ERROR, ball
from symcrb.moments.quadrature.numbers import Estimate
from symcrb.moments.request import Request
from symcrb.problem.errormatrix import KINDS

if TYPE_CHECKING:
    from symcrb.moments.linear.problem import LinearProblem
    from symcrb.moments.linear.results import LinearErrors


class _Truth:
    """The ordinary CRB of the true parameters at sigma = 1."""

    def __init__(self, problem: LinearProblem, points: Points) -> None:
        design, self.true = points.design, np.flatnonzero(problem.is_true)
        self.size, self.norms = design.size, design.norms[self.true]
        self.span = None if design.orthogonal else design.span_alone(problem.true)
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


def oracle(errors: LinearErrors, points: Points, request: Request) -> Fields:
    if errors.kind != "oracle":
        raise NoFormulaError("")
    truth = _Truth(errors.problem, points)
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


def threshold_inclusion(errors: LinearErrors, points: Points, request: Request) -> Fields:
    """Selecting m bends the noise only along a_m, so the FIM changes by one rank."""
    problem, rule = errors.problem, errors.problem.rule
    if errors.kind != "inclusion" or not isinstance(rule, Threshold | Everything):
        raise NoFormulaError("")
    design, truth, spread = points.design, _Truth(problem, points), bool(problem.nuisance)
    theta, noise = points.theta[:, truth.true], points.noise[:, None]
    norms = np.where(truth.norms > 0, truth.norms, 1.0)
    if truth.span is None:
        length = reach = np.abs(theta) * norms / noise
    else:
        columns = truth.span.coordinates
        length = np.abs(theta @ columns.T @ columns.conj()) / norms / noise
        reach = (np.abs(theta) @ truth.norms)[:, None] / noise
    radius = np.zeros(length.shape)
    if isinstance(rule, Threshold):
        level = np.reshape(rule.level(points.constants), (-1, 1))
        radius = np.where(truth.norms > 0, level / norms / noise, np.inf)
    kept = ball(design.parts, length, radius, True, spread, guarded=True)
    dropped = ball(design.parts, length, radius, False, False)
    along = kept.cov[..., 0, 0]
    if spread:
        others = 2 * design.parts * (design.rows - 1)
        along = along - kept.cov[..., 0, 1] ** 2 / (kept.cov[..., 1, 1] + others)
    own = (1 / along + (design.parts - 1) / kept.across) / design.parts / norms**2
    shared = 0.0 if truth.span is None else np.maximum(truth.variances - norms**-2.0, 0)
    errors_of = points.sigma[:, None] ** 2 * (own + shared), np.abs(theta) ** 2
    doubts = (
        PRIMITIVE_ERROR * kept.cov[..., 0, 0] / along
        + truth.doubt * truth.variances / (own + shared),
        PRIMITIVE_ERROR,
    )
    lost = truth.lost & ~np.isneginf(kept.log_probability)
    fields: dict[str, Estimate] = {}
    size, rounding = np.zeros((2, *theta.shape))
    for kind, side, error, doubt in zip(KINDS, (kept, dropped), errors_of, doubts, strict=True):
        chance = np.exp(side.log_probability)
        doubt = doubt + 4 * EPS * (reach + radius) * np.abs(side.mean[..., 0])
        size = size + np.where(chance == 0, 0.0, chance * error)
        rounding = rounding + np.where(chance == 0, 0.0, chance * error * doubt)
        entry = Entry(*map(truth.padded, (np.where(lost, np.inf, size), size, rounding)))
        fields[f"{kind}_diagonal"] = diagonal = checked(entry, request.rtol)
        fields[kind] = Estimate(*(part[..., None] for part in diagonal))
    return fields
