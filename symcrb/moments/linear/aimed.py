"""A linear model's cells, for a target or under constraints."""

from functools import lru_cache

import numpy as np
import scipy
import sympy as sp

from symcrb.model.gaussian import real_parts
from symcrb.model.linear.column_space import EPS, pairs, real_form
from symcrb.model.linear.design import require_full_size
from symcrb.model.linear.model import LinearModel
from symcrb.model.linear.points import Points
from symcrb.moments.aim import Aim, free_directions
from symcrb.moments.bound import Bound
from symcrb.moments.estimates import Estimator
from symcrb.moments.linear.cell_moments import CellMoments, CovarianceRoot, squares

_DEPENDENT, _OUTSIDE = 1e-13, 1e-8  # a singular value, and a gradient's share along its vector


@lru_cache(maxsize=8)
def unknowns_of(model: LinearModel) -> tuple[sp.Symbol, ...]:
    """The real parts of the true parameters, and then the nuisance one."""
    true = (model.params[m] for m in model.true)
    own = (part for p in true for part in (real_parts(p) if model.design.parts == 2 else [p]))
    return (*own, *(model.names.twins[symbol] for symbol in model.nuisance))


def in_twins(model: LinearModel, bound: Bound) -> Bound:
    """With the null parameters at zero, and each constant as the model has it."""
    twins = {symbol.name: twin for symbol, twin in model.names.twins.items()}

    def read(symbol: sp.Symbol) -> sp.Expr:
        position = model.params.position(
            symbol.name.removeprefix("re(").removeprefix("im(").rstrip(")")
        )
        return (
            twins.get(symbol.name, symbol)
            if position is None
            else symbol * int(model.is_true[position])
        )

    return bound.rewritten(lambda expr: expr.xreplace({s: read(s) for s in expr.free_symbols}))


@lru_cache(maxsize=16)
def aim_of(model: LinearModel, bound: Bound) -> Aim:
    if not bound.is_aimed:
        return Aim(())
    require_full_size(len(model.true), "a target or a constraint", "Use fewer true parameters")
    read = in_twins(model, bound)
    return Aim(unknowns_of(model), read.target, read.constraints)


def named_values(points: Points) -> dict[str, np.ndarray]:
    """Of the constants and the unknowns."""
    if points.given_theta is None:
        return dict(points.constants)
    true = pairs(points.theta[:, list(points.model.true)]).T
    return {
        **points.constants,
        **dict(zip(map(str, unknowns_of(points.model)), true, strict=False)),
    }


def true_columns(points: Points) -> np.ndarray:
    """In the real coordinates of the noise."""
    return real_form(points.design.reduced[:, list(points.model.true)])


def score_weights(points: Points) -> np.ndarray:
    """(n, unknowns, statistics): from a cell's statistics of the noise to the scores."""
    along = scipy.linalg.block_diag(true_columns(points).T, *[[[1.0]]] * len(points.model.nuisance))
    rates = np.repeat(1 / points.noise[:, None], len(along), axis=1)
    if points.model.nuisance:
        rates[:, -1] = points.noise_rate
    return rates[..., None] * along


class AimedCells:
    """`null` gathers the directions in which the terms so far are infinite."""

    def __init__(self, bound: Bound, points: Points) -> None:
        aim, values, design = aim_of(points.model, bound), named_values(points), points.design
        self.normals, self.weights = aim.at(aim.normals, values), score_weights(points)
        self.has_target, size = bool(bound.target), design.parts * design.size
        if self.has_target:
            self.gradient = aim.at(aim.gradient, values)
        else:
            rows = np.flatnonzero(np.repeat(points.model.is_true, design.parts))
            self.gradient = np.zeros((size, self.weights.shape[1]))
            self.gradient[rows, np.arange(len(rows))] = 1
        self.null = np.zeros((len(points), *[self.gradient.shape[-2]] * 2))

    def least_covariance(self, cell: CellMoments, estimator: Estimator | None) -> CovarianceRoot:
        scores = self.weights @ cell.moments.root
        gradient = self.gradient
        if estimator is not None:
            gradient = cell.estimate_root @ scores.mT
        elif not self.has_target:
            gradient = gradient * np.repeat(cell.selected, cell.design.parts)[:, None]
        sizes = np.sqrt(squares(scores))[:, None]
        sizes = np.where(sizes > 0, sizes, 1.0)
        basis = free_directions(self.normals / sizes) / sizes.mT
        reduced, gradient = basis.mT @ scores, gradient @ basis
        vectors, values, _ = np.linalg.svd(
            reduced, full_matrices=reduced.shape[1] > reduced.shape[2]
        )
        values = np.pad(values, ((0, 0), (0, vectors.shape[-1] - values.shape[-1])))
        kept, along = values[:, None] > _DEPENDENT, gradient @ vectors
        values = np.where(kept, values[:, None], np.inf)
        cell.doubt = cell.doubt + 8 * EPS / values.min(axis=(1, 2), initial=1)
        if estimator is None:
            outside = np.where(kept, 0.0, along) / np.sqrt(squares(along))[..., None]
            overlap = np.nan_to_num(outside @ outside.mT) * cell.occupied[:, None, None]
            is_lost = np.einsum("nii->ni", overlap) > _OUTSIDE**2
            counts = is_lost[..., None] & is_lost[:, None] & (np.abs(overlap) > _OUTSIDE**2)
            self.null += np.where(counts, overlap, 0.0)
        return CovarianceRoot(
            along / values, 0.0 if estimator is None else squares(cell.estimate_root)
        )
