"""A cell's moments in, its information, bias and share of a bound out."""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy

from symcrb.errors import RegularityError
from symcrb.model.linear.column_space import (
    EPS,
    ColumnSpace,
    folded,
    pairs,
    real_form,
    unpaired,
    with_infinities,
)
from symcrb.model.linear.points import Points
from symcrb.model.selection import Support, label
from symcrb.moments.estimates import Estimator
from symcrb.moments.linear.noise_coordinates import NoiseMoments
from symcrb.moments.linear.refinement import Entry, symmetric_entry

_LONG_SUMS = 2e-13  # what rounding in a quadrature may add, alike at every level


def squares(root: np.ndarray) -> np.ndarray:
    """The diagonal of `root @ root.mT`."""
    return np.einsum("...ij,...ij->...i", root, root)


class Weight(NamedTuple):
    """An event's probability, and the relative error of a term that it weighs."""

    probability: np.ndarray
    doubt: np.ndarray

    @property
    def weight(self) -> Weight:
        return self


class CovarianceRoot(NamedTuple):
    """A stack of matrices, each `root @ root.mT`."""

    root: np.ndarray
    scale: np.ndarray | float = 0.0  # added to the diagonal, when its rounding is judged
    is_unbiased: bool = False  # if so, it is infinite along what the true columns confuse


class CellMoments:
    """One cell at n points, over the real parts of the parameters. Its estimator is least squares.

    A cell that is not empty has a positive definite covariance. So its FIM is singular just when
    the true columns are dependent, and then in the same directions, which `truth.null` holds.
    """

    is_empty = False  # though at some points it may be

    def __init__(self, points: Points, support: Support, moments: NoiseMoments) -> None:
        self.model = model = points.model
        self.points, self.support, self.moments = points, support, moments
        self.design = design = points.design
        self.truth = design.span(model.true)
        self.size = design.parts * len(design.reduced)
        self.selected = np.zeros(design.size, bool)
        self.selected[list(support)] = True
        self.occupied = ~np.isneginf(moments.log_probability)
        self._noise = points.noise[:, None, None]
        # Rounding moves the mean of the data, which matters as far as the rule bends the noise.
        reach = np.abs(points.theta) @ (design.norms * model.contested) / points.noise
        bend = np.sqrt(squares(moments.mean[:, : self.size]))
        self.doubt = moments.doubt + _LONG_SUMS + 4 * EPS * self.truth.condition
        self.doubt += 4 * EPS * reach * np.minimum(bend, 1)
        self.probability_doubt = self.doubt + 4 * EPS * (reach + bend) * bend

    @cached_property
    def fitted(self) -> ColumnSpace:
        span = ColumnSpace(self.design.reduced[:, list(self.support)])
        self.doubt = self.doubt + 4 * EPS * span.condition
        return span

    def _scores(self, columns: np.ndarray) -> np.ndarray:
        """A root of the covariance of the noise along these columns, and then of q."""
        along = scipy.linalg.block_diag(real_form(columns), *[[[1.0]]] * len(self.model.nuisance))
        return along.T @ self.moments.root

    @cached_property
    def _factors(self) -> tuple[np.ndarray, np.ndarray]:
        """An orthonormal basis of the scores, and a root of the inverse of their covariance."""
        scores = self._scores(self.truth.basis)
        scales = np.sqrt(squares(scores))[..., None]
        basis, triangle = np.linalg.qr((scores / scales).mT)
        inverse = np.linalg.inv(triangle)
        self.doubt = self.doubt + 4 * EPS * np.abs(inverse).max(axis=(-2, -1), initial=0)
        return basis, inverse / scales

    def _padded(self, rows: np.ndarray, support: Support) -> np.ndarray:
        """The real form, with zeros for the parameters that are not both listed and selected."""
        whole = np.zeros((self.design.size, rows.shape[1]), rows.dtype)
        whole[list(support)] = rows
        return real_form(whole * self.selected[:, None])

    @cached_property
    def _least_squares(self) -> np.ndarray:
        return self._noise * self._padded(self.fitted.pseudo_inverse, self.support)

    @cached_property
    def estimate_root(self) -> np.ndarray:
        return self._least_squares @ self.moments.root[:, : self.size]

    def covariance(self, estimator: Estimator) -> CovarianceRoot:
        return CovarianceRoot(self.estimate_root)

    def least_covariance(self, estimator: Estimator | None) -> CovarianceRoot:
        if estimator is None:
            solver = self._padded(self.truth.solver, self.model.true)
            return CovarianceRoot(
                self._noise * (solver @ self._factors[1][:, : solver.shape[1]]), 0.0, True
            )
        # The part of the estimate that the score explains. For a null parameter it may be zero.
        return CovarianceRoot(self.estimate_root @ self._factors[0], squares(self.estimate_root))

    def ordinary_crb(self) -> CovarianceRoot:
        if not self.fitted.independent:
            raise RegularityError(
                f"the SMS bound does not exist here: the columns of the candidate "
                f"{label(self.support, self.model.params)} are dependent, so its FIM is singular"
            )
        return CovarianceRoot(self._least_squares)

    @cached_property
    def _leak(self) -> np.ndarray:
        """What least squares makes of theta with no noise, less theta, on the support."""
        leak = self.fitted.pseudo_inverse @ (self.design.reduced * ~self.selected)
        leak[:, list(self.support)] = -self.fitted.null
        return self._padded(leak, self.support)

    def bias(self, estimator: Estimator | None = None) -> np.ndarray:
        shift = self._least_squares @ self.moments.mean[:, : self.size, None]
        return self._leak @ pairs(self.points.theta)[..., None] + shift

    @property
    def weight(self) -> Weight:
        """Read it last, since each factorisation adds to the doubt."""
        return Weight(np.exp(self.moments.log_probability), self.doubt + self.probability_doubt)

    def cell_entries(self, with_bias: bool) -> dict[str, Entry]:
        """What a cell's `evaluate` returns."""
        model, parts, log = self.model, self.design.parts, self.moments.log_probability
        rates = np.repeat(1 / self._noise, parts * len(model.true), axis=1)
        if model.nuisance:
            rates = np.concatenate([rates, self.points.noise_rate[:, None, None]], axis=1)
        scores = rates * self._scores(self.design.reduced[:, list(model.true)])
        solver = real_form(self.truth.solver)
        least = self._noise * (solver @ self._factors[1][:, : solver.shape[1]])
        crb = folded(least @ least.mT, parts)
        roots = {"fim": squares(scores), "crb": np.einsum("...ii->...i", crb).real}
        matrices = {"fim": scores @ scores.mT, "crb": with_infinities(crb, self.truth.null)}
        entries = {
            name: symmetric_entry(matrix, roots[name], self.doubt[:, None] * roots[name])
            for name, matrix in matrices.items()
        }
        if with_bias:
            entries |= self._bias_entries(scores)
        held, probability = self.occupied[:, None, None], np.exp(log)
        doubt = np.where(self.occupied, self.probability_doubt, 0.0)
        return {
            "probability": Entry(probability, probability, probability * doubt),
            "log_probability": Entry(log, np.where(self.occupied, np.maximum(1, -log), 1), doubt),
        } | {
            name: Entry(np.where(held, value, np.nan), *(np.where(held, part, 0) for part in rest))
            for name, (value, *rest) in entries.items()
        }

    def _bias_entries(self, scores: np.ndarray) -> dict[str, Entry]:
        parts, true = self.design.parts, self.model.true
        selector = self._padded(np.eye(len(true), dtype=self.design.matrix.dtype), true)
        gradient = self.estimate_root @ scores.mT
        gradient[..., : selector.shape[1]] -= selector
        bias, spread = self.bias(), np.sqrt(squares(self.estimate_root))[..., None]
        scales = (
            spread + np.abs(bias),
            spread * np.sqrt(squares(scores))[:, None, :] + np.abs(gradient),
        )
        entries = {}
        for name, value, scale in zip(
            ("bias", "bias_gradient"), (bias, gradient), scales, strict=True
        ):
            scale = np.abs(unpaired(scale, parts))
            entries[name] = Entry(unpaired(value, parts), scale, self.doubt[:, None, None] * scale)
        return entries
