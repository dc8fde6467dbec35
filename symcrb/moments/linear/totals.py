"""A bound or a risk as a sum over listed cells."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from symcrb.bounds import second_moments
from symcrb.model.linear.column_space import folded, with_infinities
from symcrb.model.linear.points import Points
from symcrb.moments.linear.cell_moments import Share, squares
from symcrb.moments.linear.noise_coordinates import Moments, square_root
from symcrb.moments.linear.refinement import Entry, symmetric_entry
from symcrb.moments.linear.truncated_normal_blocks import Side, mixture, stacked
from symcrb.problem.errormatrix import KINDS

if TYPE_CHECKING:
    from symcrb.moments.linear.results import LinearErrors


def total(errors: LinearErrors, points: Points, shares: Iterable[Share]) -> dict[str, Entry]:
    """The matrices `msse` and `mse`. Of an inclusion bound, only the diagonals mean anything."""
    problem, design = errors.problem, points.design
    count, size = len(points), design.parts * design.size
    sums = np.zeros((2, count, size, size))
    sizes, roundings = np.zeros((2, 2, count, size))
    null = np.zeros((design.size,) * 2, design.matrix.dtype)
    if errors.estimator is None and errors.kind != "sms":
        null[np.ix_(problem.true, problem.true)] = design.span(problem.true).null
    together, covered = np.zeros((count, *null.shape), bool), np.zeros(count)

    def counted() -> Iterator[Share]:
        for share in shares:
            covered[:] += np.exp(share.moments.log_probability)
            yield share

    for share, root, bias, missed, unseen in _terms(errors, counted()):
        weight = np.exp(share.moments.log_probability)[:, None]
        terms = np.array(second_moments(root @ root.mT, bias, missed))
        sums += np.where(weight[..., None] == 0, 0.0, weight[..., None] * terms)
        diagonals = weight * (np.einsum("...ii->...i", terms) + unseen)
        doubt = (share.doubt + share.probability_doubt)[:, None]
        sizes += np.where(weight == 0, 0.0, diagonals)
        roundings += np.where(weight == 0, 0.0, diagonals * doubt)
        if null.any() and root.size:
            together |= share.occupied[:, None, None] & np.outer(share.selected, share.selected)
    if errors.supports is None:  # a cell that was overlooked shows here
        shortfall = np.abs(covered - 1)[:, None]
        roundings += np.where(shortfall < 1e-3, sizes * shortfall, np.inf)
    sizes, roundings = (a.reshape(2, count, -1, design.parts).sum(-1) for a in (sizes, roundings))
    matrices = with_infinities(folded(sums, design.parts), null * together)
    return dict(zip(KINDS, map(symmetric_entry, matrices, sizes, roundings), strict=True))


Term = tuple[Share, np.ndarray, np.ndarray, np.ndarray, np.ndarray | float]


def _terms(errors: LinearErrors, shares: Iterator[Share]) -> Iterator[Term]:
    """An event, a root of its spread, its bias, what it misses, and more size to judge it by."""
    if errors.kind == "inclusion":
        yield from _inclusion_terms(list(shares))
        return
    for share in shares:
        missed = share.missed
        if errors.kind == "sms":
            if set(errors.problem.true) <= set(share.support):
                yield share, share.ordinary_root(), 0 * missed, missed, 0.0
        elif errors.estimator is None:
            yield share, share.unbiased_root(), 0 * missed, missed, 0.0
        elif errors.kind == "risk":
            yield share, share.estimate_root, share.bias, missed, 0.0
        else:  # a null parameter's biased bound may fairly be zero
            yield share, share.biased_root(), share.bias, missed, squares(share.estimate_root)


def _inclusion_terms(shares: list[Share]) -> Iterator[Term]:
    problem, points, none = shares[0].problem, shares[0].points, 0 * shares[0].missed
    for share in shares:
        yield share, none[..., :0], none, share.missed, 0.0
    for position in problem.true:
        if cells := [share.moments for share in shares if share.selected[position]]:
            event = Share(problem, points, (position,), _union(cells))
            yield event, event.unbiased_root(), none, none, 0.0


def _union(cells: list[Moments]) -> Moments:
    if len(cells) == 1:
        return cells[0]
    # The doubt rides in the place of `across`, to be averaged like it.
    sides = stacked([Side(c.log_probability, c.mean, c.root @ c.root.mT, c.doubt) for c in cells])
    union = stacked([mixture(sides.take((slice(None), i))) for i in range(len(cells[0].mean))])
    empty = np.isneginf(union.log_probability)[:, None, None]
    root, condition = square_root(np.where(empty, np.eye(union.cov.shape[-1]), union.cov))
    return Moments(union.log_probability, union.mean, root, union.across * condition)
