"""Thresholding with orthogonal columns. The entries are independent, so all costs O(M)."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from symcrb.errors import NoFormulaError
from symcrb.model.linear.column_space import EPS, pairs, unpaired
from symcrb.model.linear.design import require_full_size
from symcrb.model.linear.points import Points
from symcrb.model.selection import Support
from symcrb.moments.linear.refinement import Entry, Fields, checked, symmetric_entry
from symcrb.moments.linear.rules import Everything, Threshold
from symcrb.moments.linear.truncated_normal_blocks import PRIMITIVE_ERROR, ball
from symcrb.moments.quadrature.numbers import Estimate
from symcrb.moments.request import Request
from symcrb.moments.result import Field
from symcrb.problem.errormatrix import KINDS

if TYPE_CHECKING:
    from symcrb.moments.linear.problem import LinearProblem
    from symcrb.moments.linear.results import LinearCell, LinearErrors


class _Entries:
    """Every entry on one side of its threshold, as arrays (points, M)."""

    def __init__(self, points: Points, level: np.ndarray, selected: bool) -> None:
        design, size = points.design, np.abs(points.theta)
        self.scale = points.noise[:, None] / design.norms  # of the estimate's real parts
        length, radius = size / self.scale, (level / points.noise)[:, None] / design.norms
        side = ball(design.parts, length, radius, selected, False)
        self.log_probability, held = side.log_probability, ~np.isneginf(side.log_probability)
        self.direction = np.where(size > 0, points.theta / size, 1)
        mean, self.along = (
            np.where(held, side.mean[..., 0], 0),
            np.where(held, side.cov[..., 0, 0], 1),
        )
        self.across = np.where(held, side.across, 1)
        self.bias = self.scale * mean * self.direction
        # Rounding moves the mean and the threshold, by a share of their sizes.
        moved = 4 * EPS * (length + radius)
        self.doubt = PRIMITIVE_ERROR + moved * np.minimum(np.abs(mean), 1)
        self.log_doubt = PRIMITIVE_ERROR * np.minimum(-self.log_probability, 1) + moved * np.abs(
            mean
        )


def _sides(problem: LinearProblem, points: Points) -> tuple[_Entries, _Entries]:
    rule = problem.rule
    if not isinstance(rule, Threshold | Everything):
        raise NoFormulaError("")
    if not points.design.orthogonal:
        raise NoFormulaError("the columns are correlated" * isinstance(rule, Threshold))
    level = rule.level(points.constants) if isinstance(rule, Threshold) else np.zeros(())
    return _Entries(points, level, False), _Entries(points, level, True)


def _mask(size: int, support: Support) -> np.ndarray:
    mask = np.zeros(size, bool)
    mask[list(support)] = True
    return mask


def _cell_log(below: _Entries, above: _Entries, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A cell's log probability, and its absolute error."""
    log = np.where(mask, above.log_probability, below.log_probability).sum(axis=1)
    doubt = np.where(mask, above.log_doubt, below.log_doubt).sum(axis=1) - 20 * EPS * log
    return log, np.where(np.isneginf(log), 0.0, doubt + EPS)


def separable_errors(
    errors: LinearErrors,
    points: Points,
    request: Request,
    estimated: Callable[[_Entries], tuple[np.ndarray, np.ndarray]] | None = None,
) -> Fields:
    """For an estimator other than MSL, `estimated` gives its spread, over `scale^2`, and bias."""
    problem, parts = errors.problem, points.declared.parts
    coupled = problem.nuisance and errors.kind != "risk" and isinstance(problem.rule, Threshold)
    if errors.kind not in ("bound", "risk") or coupled:
        raise NoFormulaError("")
    below, above = _sides(problem, points)
    theta, size = points.theta, points.design.size
    if estimated is not None:
        spread, bias = estimated(above)
    elif errors.estimator is None:
        spread, bias = 1 / above.along + (parts - 1) / above.across, 0 * theta
    else:
        spread, bias = above.along + (parts - 1) * above.across, above.bias
    spread = above.scale**2 * spread * (problem.is_true | (errors.kind == "risk"))
    selected_error = spread + np.abs(bias) ** 2

    def groups() -> Iterator[tuple[np.ndarray, ...]]:
        """Sets of cells in which the entries are independent: the weight of each, its doubt, and
        each entry's chances of being selected and dropped."""
        if errors.supports is None:
            chances = np.exp(above.log_probability), np.exp(below.log_probability)
            yield np.ones((len(points), 1)), np.zeros((len(points), 1)), *chances
        for support in errors.supports or ():
            mask = _mask(size, support)
            log, doubt = _cell_log(below, above, mask)
            yield np.exp(log)[:, None], doubt[:, None], mask, ~mask

    sums, roundings = np.zeros((2, 2, *theta.shape))
    for weight, doubt, kept, dropped in groups():
        terms = weight * kept * selected_error, weight * dropped * np.abs(theta) ** 2
        for k, (term, side) in enumerate(zip(terms, (above, below), strict=True)):
            sums[k:] += term
            roundings[k:] += term * (doubt + side.doubt + side.log_doubt)

    def whole(k: int) -> Estimate:
        require_full_size(size, f"the full {KINDS[k]}", f"Use {KINDS[k]}_diagonal")
        matrix = np.zeros((*theta.shape, size), theta.dtype)
        for weight, _, kept, dropped in groups():
            mean = kept * bias - k * dropped * theta
            matrix += (weight * mean)[..., None] * mean[:, None, :].conj()
        np.einsum("...ii->...i", matrix)[...] = sums[k]
        return checked(symmetric_entry(matrix, sums[k], roundings[k]), request.rtol)

    return {
        f"{kind}_diagonal": checked(Entry(sums[k], sums[k], roundings[k]), request.rtol)
        for k, kind in enumerate(KINDS)
    } | {kind: partial(whole, k) for k, kind in enumerate(KINDS)}


def separable_cell(cell: LinearCell, with_bias: bool, points: Points, request: Request) -> Fields:
    problem, parts = cell.problem, points.declared.parts
    if problem.nuisance:
        raise NoFormulaError("")
    below, above = _sides(problem, points)
    mask, true = _mask(points.design.size, cell.support), np.flatnonzero(problem.is_true)
    log, log_doubt = _cell_log(below, above, mask)
    along, across, doubt = (
        np.where(mask, getattr(above, name), getattr(below, name))[:, true]
        for name in ("along", "across", "doubt")
    )
    scale, unit = above.scale[:, true], pairs(above.direction[:, true, None])
    outer = unit[..., None] * unit[..., None, :]
    cov = along[..., None, None] * outer + across[..., None, None] * (np.eye(parts) - outer)

    def estimate(value: np.ndarray, error: np.ndarray) -> Estimate:
        empty = np.isneginf(log)[:, None, None]
        return Estimate(np.where(empty, np.nan, value), np.where(empty, 0.0, error))

    def diagonal(
        blocks: np.ndarray, what: str, rows: np.ndarray, height: int, floor: float = 0
    ) -> Estimate:
        """A matrix from one block for each true parameter."""
        require_full_size(max(height, len(true)), what, "Use a bound's diagonal")
        sizes = np.abs(blocks).max(axis=(-2, -1), keepdims=True) + floor
        tables = []
        for part in (blocks, np.broadcast_to(doubt[..., None, None] * sizes, blocks.shape)):
            table = np.zeros(
                (len(points), height, part.shape[-2], len(true), part.shape[-1]), part.dtype
            )
            table[:, rows, :, np.arange(len(true))] = part.transpose(1, 0, 2, 3)
            tables.append(
                table.reshape(len(points), height * part.shape[-2], len(true) * part.shape[-1])
            )
        return estimate(*tables)

    own = np.arange(len(true)), len(true)
    crb = scale**2 * (1 / along + (parts - 1) / across) + 0 * above.direction[:, true]
    fields: dict[str, Field] = {
        "probability": Estimate(np.exp(log), np.exp(log) * log_doubt),
        "log_probability": Estimate(log, log_doubt),
        "fim": partial(diagonal, cov / scale[..., None, None] ** 2, "the FIM", *own),
        "crb": partial(diagonal, crb[..., None, None], "the CRB", *own),
    }
    if not with_bias:
        return fields
    bias_error = mask * above.doubt * (np.abs(above.bias) + above.scale)
    gradient = unpaired(cov - np.eye(parts), parts) * mask[true, None, None]
    return fields | {
        "bias": estimate((mask * above.bias)[..., None], bias_error[..., None]),
        "bias_gradient": partial(diagonal, gradient, "the bias gradient", true, len(mask), 1.0),
    }
