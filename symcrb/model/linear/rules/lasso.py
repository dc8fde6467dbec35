"""The Lasso, on whole batches at once."""

import numpy as np
import sympy as sp

from symcrb.errors import AccuracyError, ModelError
from symcrb.model.constants import read_constant, value_of
from symcrb.model.linear.rules.rule import Data, Observed, Rule

_MOST_ITERATIONS, _MOST_SWEEPS = 20_000, 2_000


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
        if not (penalty := float(value_of(self.penalty, data.constants))) > 0:
            raise ModelError(f"the Lasso's penalty must be positive, but is {penalty:g}")
        if data.design.orthogonal:
            return np.abs(data.projections) > penalty
        solve = _follow_path if data.design.parts == 1 else _shrink_in_turn
        return solve(data.design.gram, data.projections, penalty)

    def by_definition(self, seen: Observed) -> np.ndarray:
        return _descend(seen.A.conj().T @ seen.A, seen.x @ seen.A.conj(), seen.number(self.penalty))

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
    raise _unsettled()
