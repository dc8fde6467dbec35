"""The Lasso."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import sympy as sp

from symcrb.errors import AccuracyError, ModelError, NoFormulaError
from symcrb.model.constants import read_constant, value_of
from symcrb.model.linear.rules import lines
from symcrb.model.linear.rules.rule import Data, Hurdles, Observed, Region, Rule

_MOST_SWEEPS, _SETTLED = 2_000, 1e-3
_UNSETTLED = "the Lasso did not settle: A's columns are nearly dependent, or the penalty is tiny"


class Lasso(Rule):
    """`Lasso(penalty)` selects the nonzeros of the minimiser of `RSS / 2 + penalty * sum(|theta|)`.

    The columns are not normalised.
    """

    is_iterative = True

    def __init__(self, penalty: float | sp.Expr) -> None:
        self.penalty = read_constant(penalty, "the penalty")
        self.expressions = (self.penalty,)
        if self.penalty.is_positive is False:
            raise ModelError(f"the Lasso's penalty must be positive, but is {self.penalty}")

    def label(self, data: Data) -> np.ndarray:
        penalty, design = self._penalty(data), data.design
        if design.orthogonal:
            return np.abs(data.projections) > penalty
        from symcrb.model.linear.rules.lasso_solvers import descend, follow_paths

        solve = descend if design.parts == 2 else follow_paths
        found = np.zeros(data.projections.shape, np.int8)
        if not solve(design.gram, np.ascontiguousarray(data.projections), penalty, found):
            raise AccuracyError(_UNSETTLED)
        return found != 0

    def on_line(self, data: Data, direction: np.ndarray) -> np.ndarray:
        design, line, selected = data.design, data.line(direction), self.label(data)[0]
        if design.orthogonal or not selected.any():
            return lines.exceeding(line, self.hurdles(data).levels, selected)
        if design.parts == 2:
            raise NoFormulaError("the complex Lasso is not piecewise linear")
        from symcrb.model.linear.rules.lasso_line import on_line

        return on_line(
            design, self._penalty(data), line, float(np.linalg.norm(direction)), selected
        )

    def hurdles(self, data: Data) -> Hurdles:
        return Hurdles(np.asarray(self._penalty(data)))

    def regions(self, data: Data) -> Callable[[np.ndarray], Region]:
        return partial(Optimality.of, data.design.gram, self._penalty(data))

    def _penalty(self, data: Data) -> float:
        if not (penalty := float(value_of(self.penalty, data.constants))) > 0:
            raise ModelError(f"the Lasso's penalty must be positive, but is {penalty:g}")
        return penalty

    def by_definition(self, seen: Observed) -> np.ndarray:
        return _descend(seen.A.conj().T @ seen.A, seen.x @ seen.A.conj(), seen.number(self.penalty))

    def __repr__(self) -> str:
        return f"Lasso({self.penalty})"


class Optimality(NamedTuple):
    """The conditions under which the solution has this support, whatever its signs.

    The features are the least-squares coefficients of the support, and the other columns'
    projections of that residual. The Lasso's own differ from them by `signs @ shifts`.
    """

    support: np.ndarray
    limits: np.ndarray  # of each squared projection: the penalty's square, or infinite if selected
    penalty: float
    shifts: np.ndarray
    # Kept from the last point, since the next one usually shares them: the signs, and their shift.
    signs: np.ndarray
    shift: np.ndarray
    trial: np.ndarray  # room for the work

    @classmethod
    def of(cls, gram: np.ndarray, penalty: float, selected: np.ndarray) -> Optimality:
        support = np.flatnonzero(selected)
        rows = gram[support].conj()
        inverse = np.linalg.inv(rows[:, support])
        shifts = penalty * inverse @ rows
        shifts[:, support] = -penalty * inverse
        room = (
            np.zeros(shape, gram.dtype) for shape in (len(support), len(gram), (2, len(support)))
        )
        return cls(support, np.where(selected, np.inf, penalty**2), penalty, shifts, *room)

    def features(self, projections: np.ndarray, x: np.ndarray) -> np.ndarray:
        features = projections[:, self.support] @ (self.shifts / -self.penalty)
        return np.add(features, projections, out=features, where=np.isfinite(self.limits))

    def passes(self, selected: float) -> float:
        return 1 + selected * (self.shifts.dtype == complex)

    def contains(self, features: np.ndarray, residual: float) -> bool:
        """The signs solve the dual problem, by coordinate ascent. None may end inside its disc."""
        support, shifts, signs, theta = self.support, self.shifts, self.trial[0], self.trial[1]
        for i in range(len(support)):
            signs[i], theta[i] = self.signs[i], features[support[i]] + self.shift[support[i]]
        for _ in range(_MOST_SWEEPS):
            moved, dropped = 0.0, False
            for i in range(len(support)):
                if (theta[i] * signs[i].conjugate()).real >= abs(theta[i]) > 0:
                    continue
                free = signs[i] + theta[i] * (-1 / shifts[i, support[i]].real)
                length = np.sqrt(free.real**2 + free.imag**2)
                new = free / length if length > 1 else free
                change, signs[i], dropped = new - signs[i], new, dropped or length <= 1
                moved = max(moved, change.real**2 + change.imag**2)
                for j in range(len(support)):
                    theta[j] += change * shifts[i, support[j]]
            if moved < _SETTLED**2:
                break
        if dropped:
            return False
        shift, wrong = self.shift, 0
        for i in range(len(support)):
            change, self.signs[i], row = signs[i] - self.signs[i], signs[i], shifts[i]
            if change != 0:
                for m in range(len(shift)):
                    shift[m] += change * row[m]
        for m in range(len(shift)):
            p = features[m] + shift[m]
            wrong += p.real * p.real + p.imag * p.imag > self.limits[m]
        return wrong == 0

    def signed_part(self, features: np.ndarray, place: int) -> tuple[float, float]:
        """Of x, that changes sign with one coefficient: multiples of its column and of its dual.

        It is for the point that was tested last.
        """
        m = self.support[place]
        return (features[m] + self.shift[m]).real, (self.penalty * self.signs[place]).real


def _descend(gram: np.ndarray, projections: np.ndarray, penalty: float) -> np.ndarray:
    """Coordinate descent, which drops each observation once it has settled."""
    found, rows = np.zeros(projections.shape, bool), np.arange(len(projections))
    targets, theta = projections.T.copy(), np.zeros(projections.T.shape, gram.dtype)
    for _ in range(_MOST_SWEEPS):
        before = theta.copy()
        for m in np.flatnonzero(gram.diagonal()):
            free = targets[m] - gram[m] @ theta + gram[m, m] * theta[m]
            theta[m] = free * (1 - penalty / np.maximum(np.abs(free), penalty)) / gram[m, m]
        found[rows] = theta.T != 0
        moving = np.abs(gram @ (theta - before)).max(axis=0) > 1e-7 * penalty
        if moving.sum() <= len(projections) // 5000:
            return found
        rows, targets, theta = rows[moving], targets[:, moving], theta[:, moving]
    raise AccuracyError(_UNSETTLED)
