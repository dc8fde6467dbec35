"""Thresholding with orthogonal columns. The entries are independent, so all costs O(M)."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from symcrb.errors import NoFormulaError
from symcrb.model.linear.column_space import EPS, pairs, unpaired
from symcrb.model.linear.design import require_full_size
from symcrb.model.linear.points import Points
from symcrb.model.selection import Support
from symcrb.moments.estimates import CellQuery, EntryMoments, Estimator
from symcrb.moments.linear.refinement import Entry, checked, symmetric_entry
from symcrb.moments.linear.truncated_normal_blocks import PRIMITIVE_ERROR, ball
from symcrb.moments.request import Request
from symcrb.moments.result import KINDS, Estimate, Field, Fields


class _OneSide:
    """Every entry on one side of its threshold, as arrays (points, M)."""

    def __init__(self, points: Points, selected: bool) -> None:
        design, size = points.design, np.abs(points.theta)
        self.scale = points.noise[:, None] / design.norms  # of the estimate's real parts
        length, radius = size / self.scale, points.radii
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


def _entries(
    points: Points, request: Request, estimator: Estimator | None
) -> tuple[_OneSide, _OneSide, EntryMoments | None]:
    """Below the threshold and above it; and the estimator's moments, unless it is least squares."""
    points.model.rule.threshold(points.design.orthogonal)
    if not points.design.orthogonal:
        raise NoFormulaError("the columns are correlated")
    found = None
    if estimator is None or estimator.is_least_squares:
        request.require("formula", "thresholding entry by entry")
    else:
        found = estimator.thresholded(points, request)
    return _OneSide(points, False), _OneSide(points, True), found


def _mask(size: int, support: Support) -> np.ndarray:
    mask = np.zeros(size, bool)
    mask[list(support)] = True
    return mask


def _cell_log(below: _OneSide, above: _OneSide, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A cell's log probability, and its absolute error."""
    log = np.where(mask, above.log_probability, below.log_probability).sum(axis=1)
    doubt = np.where(mask, above.log_doubt, below.log_doubt).sum(axis=1) - 20 * EPS * log
    return log, np.where(np.isneginf(log), 0.0, doubt + EPS)


class ThresholdedEntries:
    """Each entry's moments, given that it is selected. With no estimator, it is unbiased."""

    def __init__(self, points: Points, request: Request, estimator: Estimator | None) -> None:
        self.points, self.rtol, parts = points, request.rtol, points.design.parts
        self.below, above, found = _entries(points, request, estimator)
        self.above = above
        self.bias, variance = above.bias, above.along + (parts - 1) * above.across
        least = variance
        if estimator is None:
            self.bias, least = 0 * points.theta, 1 / above.along + (parts - 1) / above.across
        elif found is not None:
            above.doubt = above.doubt + found.error
            self.bias = above.scale * found.bias * above.direction * (points.theta != 0)
            variance, least = found.square - found.bias**2, found.gradient**2 / above.along
        self.variance, self._least = above.scale**2 * variance, above.scale**2 * least

    def least_variance(self) -> np.ndarray:
        model = self.points.model
        if model.nuisance and model.rule.count() > 1:
            raise NoFormulaError("the score of the unknown sigma ties the entries together")
        return self._least * model.is_true

    def summed(
        self, variance: np.ndarray, supports: Sequence[Support] | None, weighted: bool
    ) -> Fields:
        """Over these cells, or all. One cell that is not weighted is NaN where it is empty."""
        points, below, above, bias = self.points, self.below, self.above, self.bias
        theta, size = points.theta, points.design.size
        selected_error = variance + np.abs(bias) ** 2

        def groups() -> Iterator[tuple[np.ndarray, ...]]:
            """Sets of cells in which the entries are independent: the weight of each, its doubt,
            and each entry's chances of being selected and dropped."""
            if supports is None:
                chances = np.exp(above.log_probability), np.exp(below.log_probability)
                yield np.ones((len(points), 1)), np.zeros((len(points), 1)), *chances
            for support in supports or ():
                mask = _mask(size, support)
                log, doubt = _cell_log(below, above, mask)
                weight = np.exp(log) if weighted else np.where(np.isneginf(log), np.nan, 1.0)
                yield weight[:, None], weighted * doubt[:, None], mask, ~mask

        sums, roundings = np.zeros((2, 2, *theta.shape))
        for weight, doubt, kept, dropped in groups():
            terms = weight * kept * selected_error, weight * dropped * np.abs(theta) ** 2
            for k, (term, side) in enumerate(zip(terms, (above, below), strict=True)):
                sums[k:] += term
                roundings[k:] += term * (doubt + side.doubt + weighted * side.log_doubt)
        sizes = sums if weighted else np.nan_to_num(sums)

        def whole(k: int) -> Estimate:
            require_full_size(size, f"the full {KINDS[k]}", f"Use {KINDS[k]}_diagonal")
            matrix = np.zeros((*theta.shape, size), theta.dtype)
            for weight, _, kept, dropped in groups():
                mean = kept * bias - k * dropped * theta
                matrix += (weight * mean)[..., None] * mean[:, None, :].conj()
            np.einsum("...ii->...i", matrix)[...] = sums[k]
            return checked(symmetric_entry(matrix, sizes[k], roundings[k]), self.rtol)

        return {
            f"{kind}_diagonal": checked(Entry(sums[k], sizes[k], roundings[k]), self.rtol)
            for k, kind in enumerate(KINDS)
        } | {kind: partial(whole, k) for k, kind in enumerate(KINDS)}


def thresholded_cell(query: CellQuery, points: Points, request: Request) -> Fields:
    model, parts, estimator = points.model, points.design.parts, query.estimator
    if model.nuisance:
        raise NoFormulaError("the score of the unknown sigma ties the entries together")
    below, above, found = _entries(points, request, estimator)
    mask, true = _mask(points.design.size, query.support), np.flatnonzero(model.is_true)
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
        blocks: np.ndarray, what: str, rows: np.ndarray, height: int, floor: np.ndarray | float = 0
    ) -> Estimate:
        """A matrix from one block for each true parameter. `floor` adds to each block's error."""
        require_full_size(max(height, len(true)), what, "Use a bound's diagonal")
        errors = doubt * np.abs(blocks).max(axis=(-2, -1)) + floor
        tables = []
        for part in (blocks, np.broadcast_to(errors[..., None, None], blocks.shape)):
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
    if estimator is None:
        return fields
    bias, bias_error = above.bias, above.doubt * (np.abs(above.bias) + above.scale)
    gradient, floor = unpaired(cov - np.eye(parts), parts), doubt
    if found is not None:
        bias = above.scale * found.bias * np.sign(points.theta)
        bias_error = above.scale * found.error * np.sqrt(found.square)
        gradient = (found.gradient - 1)[:, true, None, None]
        floor = (found.error * (1 + found.square) * mask)[:, true]
    gradient, bias_error = gradient * mask[true, None, None], mask * bias_error
    return fields | {
        "bias": estimate((mask * bias)[..., None], bias_error[..., None]),
        "bias_gradient": partial(diagonal, gradient, "the bias gradient", true, len(mask), floor),
    }
