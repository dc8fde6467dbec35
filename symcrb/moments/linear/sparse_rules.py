"""Lasso and orthogonal matching pursuit, on whole batches at once."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np

from symcrb.errors import AccuracyError, ModelError
from symcrb.model.linear.points import read_constant, value_of
from symcrb.model.linear.symbols import Numbered
from symcrb.model.selection import Support
from symcrb.moments.linear.rules import Data, Largest, Rule

_MOST_ITERATIONS = 20_000


class Lasso(Rule):
    """`Lasso(penalty)` selects the nonzeros of the minimiser of `RSS / 2 + penalty * sum(|theta|)`.

    The columns are not normalised.
    """

    def __init__(self, penalty: Any) -> None:
        self.penalty = read_constant(penalty, "the penalty")
        self.expressions = (self.penalty,)
        if self.penalty.is_positive is False:
            raise ModelError(f"the Lasso's penalty must be positive, but is {self.penalty}")

    def label(self, data: Data) -> np.ndarray:
        if not (penalty := float(value_of(self.penalty, data.constants))) > 0:
            raise ModelError(f"the Lasso's penalty must be positive, but is {penalty:g}")
        if data.design.orthogonal:
            return np.abs(data.projections) > penalty
        solve = _follow_path if data.design.parts == 1 else _shrink_in_turn
        return solve(data.design.gram, data.projections, penalty)

    def __repr__(self) -> str:
        return f"Lasso({self.penalty})"


def _follow_path(gram: np.ndarray, projections: np.ndarray, penalty: float) -> np.ndarray:
    """Lower the penalty from where nothing is selected. The solution is piecewise linear in it."""
    supports, level = np.zeros(projections.shape, bool), np.abs(projections).max(axis=1)
    rows = np.flatnonzero(level > penalty)
    left, level = projections[rows], level[rows, None]  # the projections of the residual
    theta, active = np.zeros(left.shape), np.abs(left).argmax(axis=1)[:, None] == range(len(gram))
    for _ in range(_MOST_ITERATIONS):
        if not rows.size:
            return supports
        direction = _solve_on(active, gram, np.sign(left))
        fall = direction @ gram
        with np.errstate(divide="ignore", invalid="ignore"):
            # A column that moves in step with the level depends on the active ones: it stays out.
            joins = np.minimum(
                np.where(fall < 1 - 1e-9, (level - left) / (1 - fall), np.inf),
                np.where(fall > 1e-9 - 1, (level + left) / (1 + fall), np.inf),
            )
            leaves = np.where(theta * direction < 0, -theta / direction, np.inf)
        events = np.where(active, leaves, np.maximum(joins, 0))
        step, column = events.min(axis=1, keepdims=True), events.argmin(axis=1)
        going = (step < level - penalty)[:, 0]
        supports[rows[~going]] = active[~going]
        rows, step, active = rows[going], step[going], active[going]
        active[np.arange(len(rows)), column[going]] ^= True
        theta = (theta[going] + step * direction[going]) * active
        left, level = left[going] - step * fall[going], level[going] - step
    raise _unsettled()


def _solve_on(active: np.ndarray, gram: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """For each row, the system in its active columns."""
    solutions, sizes = np.zeros(targets.shape), active.sum(axis=1)
    for size in np.unique(sizes):
        rows = np.flatnonzero(sizes == size)[:, None]
        columns = np.nonzero(active[rows[:, 0]])[1].reshape(len(rows), size)
        blocks = gram[columns[:, :, None], columns[:, None, :]]
        solutions[rows, columns] = np.linalg.solve(blocks, targets[rows, columns, None])[..., 0]
    return solutions


def _shrink_in_turn(gram: np.ndarray, projections: np.ndarray, penalty: float) -> np.ndarray:
    """Accelerated proximal gradient with restarts, since a complex path is not piecewise linear."""
    norms = np.sqrt(np.maximum(np.diag(gram).real, 1e-300))
    rates = 1 / (np.linalg.norm(gram / np.outer(norms, norms), 2) * norms**2)
    supports, rows = np.zeros(projections.shape, bool), np.arange(len(projections))
    theta, ahead = np.zeros((2, *projections.shape), complex)
    age = np.zeros((len(rows), 1))
    for _ in range(_MOST_ITERATIONS):
        free = ahead + rates * (projections[rows] - ahead @ gram.T)
        new = free * (1 - rates * penalty / np.maximum(np.abs(free), rates * penalty))
        going = (np.abs(new - ahead) > 1e-9 * rates * penalty).any(axis=1)
        supports[rows[~going]] = new[~going] != 0
        overshot = ((ahead - new).conj() * (new - theta) / rates).real.sum(1, keepdims=True) > 0
        age = np.where(overshot, 0, age + 1)
        ahead = new + age / (age + 3) * (new - theta)
        rows, theta, ahead, age = rows[going], new[going], ahead[going], age[going]
        if not rows.size:
            return supports
    raise _unsettled()


def _unsettled() -> AccuracyError:
    return AccuracyError(
        "the Lasso did not settle: the columns of A are nearly dependent, or the penalty is tiny"
    )


class OMP(Rule):
    """`OMP(k)` takes k steps of orthogonal matching pursuit.

    Each adds the column with the largest `abs(a_m'r)`, for r the residual of least squares on
    those so far. The columns are not normalised.
    """

    def __init__(self, k: int) -> None:
        if isinstance(k, bool) or not isinstance(k, Integral) or k < 1:
            raise ModelError(f"OMP needs a whole number of steps, at least 1, not {k!r}")
        self.k: int = int(k)

    def _fit(self, params: Numbered, rows: int, sigma_known: bool) -> None:
        super()._fit(params, rows, sigma_known)
        if self.k > min(rows, self.size):
            raise ModelError(f"{self!r} needs {self.k} independent columns, which A cannot have")
        self._alike = Largest(self.k)  # it has the same candidates
        self._alike._fit(params, rows, sigma_known)

    def label(self, data: Data) -> np.ndarray:
        if data.design.orthogonal:
            return self._alike.label(data)
        if self.k > data.design.rank:
            raise ModelError(f"{self!r} needs {self.k} independent columns, which A does not have")
        left, rows = data.projections.copy(), np.arange(len(data.projections))
        mask, earlier = np.zeros(left.shape, bool), list[np.ndarray]()
        for _ in range(self.k):
            column = np.where(mask, -1.0, np.abs(left)).argmax(axis=1)
            mask[rows, column] = True
            # The projections of the new column, once it is made orthonormal to the earlier ones.
            unit = data.design.gram.T[column]
            for other in earlier:
                unit -= other * other[rows, column, None].conj()
            length = np.sqrt(np.maximum(unit[rows, column, None].real, 1e-300))
            earlier.append(unit := unit / length)
            left -= unit * (left[rows, column, None] / length)
        return mask

    def allows(self, support: Support) -> bool:
        return self._alike.allows(support)

    def count(self) -> int:
        return self._alike.count()

    def candidates(self) -> Iterator[Support]:
        return self._alike.candidates()

    def __repr__(self) -> str:
        return f"OMP({self.k})"
