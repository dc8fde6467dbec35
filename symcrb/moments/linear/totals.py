"""A bound or a risk as a sum over listed cells."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np

from symcrb.model.linear.column_space import folded, pairs, with_infinities
from symcrb.model.linear.points import Points
from symcrb.moments.bound import Bound, second_moments
from symcrb.moments.estimates import Estimator
from symcrb.moments.linear.aimed import AimedCells
from symcrb.moments.linear.cell_moments import CellMoments, CovarianceRoot, Weight
from symcrb.moments.linear.noise_coordinates import NoiseMoments, square_root
from symcrb.moments.linear.refinement import Entry, symmetric_entry
from symcrb.moments.linear.truncated_normal_blocks import BlockMoments, mixture, stacked
from symcrb.moments.result import KINDS


class _ListedCells:
    """They are made one at a time, unless a bound needs unions of them."""

    def __init__(self, points: Points, cells: Iterable[CellMoments], bound: Bound) -> None:
        self.aimed = AimedCells(bound, points) if bound.is_aimed else None
        self.points, self.true, self._cells = points, points.model.true, cells
        self.covered = np.zeros(len(points))

    def __iter__(self) -> Iterator[CellMoments]:
        for cell in self._cells:
            self.covered += np.exp(cell.moments.log_probability)
            yield cell

    @cached_property
    def _all(self) -> list[CellMoments]:
        return list(self)

    def selecting(self, position: int) -> list[CellMoments]:
        cells = [cell.moments for cell in self._all if cell.selected[position]]
        return [CellMoments(self.points, (position,), _union(cells))] if cells else []

    def dropping(self, position: int) -> Weight:
        chance, error = np.zeros((2, len(self.points)))
        for probability, doubt in (
            cell.weight for cell in self._all if not cell.selected[position]
        ):
            chance += probability
            error += np.where(probability == 0, 0.0, probability * doubt)
        return Weight(chance, error / chance)

    def least_covariance(self, cell: CellMoments, estimator: Estimator | None) -> CovarianceRoot:
        if self.aimed is None:
            return cell.least_covariance(estimator)
        return self.aimed.least_covariance(cell, estimator)


def total(bound: Bound, points: Points, listed: Iterable[CellMoments]) -> dict[str, Entry]:
    """The matrices `msse` and `mse`, whose diagonals alone may mean anything."""
    model, design, cells = points.model, points.design, _ListedCells(points, listed, bound)
    parts, rows = (1, len(bound.target)) if bound.target else (design.parts, design.size)
    count, size, is_empty = len(points), parts * rows, np.zeros(len(points), bool)
    sums = np.zeros((2, count, size, size))
    sizes, roundings = np.zeros((2, 2, count, size))
    null = np.zeros((design.size,) * 2, design.matrix.dtype)
    null[np.ix_(model.true, model.true)] = design.span(model.true).null
    together, nothing = np.zeros((count, *null.shape), bool), np.zeros((count, size, 1))
    for event, covariance, bias, positions in bound.terms(cells):
        root, scale, is_unbiased = covariance or CovarianceRoot(nothing)
        lost = ~event.selected if positions is None else np.isin(range(design.size), positions)
        missed = nothing if bound.target else pairs(points.theta * lost)[..., None]
        terms = np.array(second_moments(root @ root.mT, nothing if bias is None else bias, missed))
        weight, doubt = (part[:, None] for part in event.weight)
        if bound.cell is not None:
            weight, doubt, is_empty = (
                1.0 * event.occupied[:, None],
                event.doubt[:, None],
                ~event.occupied,
            )
        sums += np.where(weight[..., None] == 0, 0.0, weight[..., None] * terms)
        diagonals = weight * (np.einsum("...ii->...i", terms) + scale)
        sizes += np.where(weight == 0, 0.0, diagonals)
        roundings += np.where(weight == 0, 0.0, diagonals * doubt)
        if is_unbiased and null.any():
            together |= event.occupied[:, None, None] & np.outer(event.selected, event.selected)
    if bound.supports is None and sizes.any():  # a cell that was overlooked shows here
        shortfall = np.abs(cells.covered - 1)[:, None]
        roundings += np.where(shortfall < 1e-3, sizes * shortfall, np.inf)
    sizes, roundings = (a.reshape(2, count, -1, parts).sum(-1) for a in (sizes, roundings))
    matrices = folded(sums, parts)
    if cells.aimed is None:
        matrices = with_infinities(matrices, null * together)
    else:
        matrices = with_infinities(matrices, folded(cells.aimed.null, parts))
    matrices = np.where(is_empty[:, None, None], np.nan, matrices)
    return dict(zip(KINDS, map(symmetric_entry, matrices, sizes, roundings), strict=True))


def _union(cells: list[NoiseMoments]) -> NoiseMoments:
    if len(cells) == 1:
        return cells[0]
    # `mixture` averages its parts' last field by their probabilities, which suits the doubt too.
    sides = stacked(
        [BlockMoments(c.log_probability, c.mean, c.root @ c.root.mT, c.doubt) for c in cells]
    )
    union = stacked([mixture(sides.take((slice(None), i))) for i in range(len(cells[0].mean))])
    empty = np.isneginf(union.log_probability)[:, None, None]
    root, condition = square_root(np.where(empty, np.eye(union.cov.shape[-1]), union.cov))
    return NoiseMoments(union.log_probability, union.mean, root, union.across * condition)
