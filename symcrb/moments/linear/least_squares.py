"""Least squares on each draw's own columns, of minimum norm where they are dependent."""

import numpy as np

from symcrb.model.linear.column_space import ColumnSpace
from symcrb.model.linear.design import Design
from symcrb.model.linear.rules.rule import Data
from symcrb.moments.sampling.cell_index import keys_of

_WORST_INFLATION = 1e7  # of a variance; past it the normal equations give way to the SVD
_UNEQUAL = 1e-2
_NUMBERS_AT_ONCE = 1 << 21


def least_squares(data: Data, selected: np.ndarray) -> np.ndarray:
    """(n, M), from each `a_m^H x`. A support that recurs is factorised once."""
    design, projections = data.design, data.projections
    if design.orthogonal:
        return np.where(selected, projections / design.norms**2, 0)
    estimates, sizes = np.zeros_like(projections), selected.sum(axis=1)
    for size in np.unique(sizes[sizes > 0]):
        alike = np.flatnonzero(sizes == size)
        parts = 1 + len(alike) * size * max(size, design.rank) // _NUMBERS_AT_ONCE
        for rows in np.array_split(alike, min(parts, len(alike))):
            masks = selected[rows]
            _, first, which = np.unique(keys_of(masks), return_index=True, return_inverse=True)
            columns = np.nonzero(masks[first])[1].reshape(-1, size)
            at = rows[:, None], columns[which]
            estimates[at] = np.einsum(
                "nij,nj->ni", _solvers(design, columns)[which], projections[at]
            )
    return estimates


def _solvers(design: Design, columns: np.ndarray) -> np.ndarray:
    """The pseudo-inverse of the Gram matrix of each row of columns."""
    if columns.shape[1] <= design.rank:
        solvers, doubtful = _inverses(design.gram[columns[:, :, None], columns[:, None, :]])
    else:
        wide = design.reduced.T[columns].mT
        inverses, doubtful = _inverses(wide @ wide.conj().mT)
        half = inverses @ wide
        solvers = half.conj().mT @ half
    if doubtful.any():
        chosen = design.reduced.T[columns[doubtful]].mT
        half = np.linalg.pinv(chosen, rtol=1e-12)
        # Beside a long column, a short one would pass for rounding.
        norms = design.norms[columns[doubtful]]
        for k in np.flatnonzero(norms.min(axis=1) < _UNEQUAL * norms.max(axis=1)):
            half[k] = ColumnSpace(chosen[k]).pseudo_inverse
        solvers[doubtful] = half @ half.conj().mT
    return solvers


def _inverses(grams: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """And which are not to be trusted. A trace of ridge lets the singular ones through."""
    diagonals = np.einsum("nii->ni", grams).real
    diagonals = np.where(diagonals > 0, diagonals, 1.0)
    inverses = np.linalg.inv(grams + 1e-14 * diagonals[..., None] * np.eye(grams.shape[-1]))
    inflation = np.abs(np.einsum("nii->ni", inverses)) * diagonals
    return inverses, ~(inflation < _WORST_INFLATION).all(axis=1)
