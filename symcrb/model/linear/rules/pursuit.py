"""Adding columns one at a time by Gram-Schmidt, as OMP and stepwise selection do."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numba import njit

from symcrb.model.linear.column_space import lengths

_FEW_DIGITS, DEPENDENT = 1e-4, 1e-24  # squared distances of a unit column from a span
_TIE = 1e-9


class Pursuit(NamedTuple):
    """A column is added while RSS falls by more than `least_drop + least_share * RSS`.

    Vectors are held as their M projections on the unit columns, followed by their coordinates.
    The coordinates let a residual keep its digits, however small it is.
    """

    columns: np.ndarray  # the unit columns, one a row
    norms: np.ndarray
    by_drop: bool  # the best column lowers RSS most; or else it has the largest `abs(a_m'r)`
    most: int
    least_drop: float
    least_share: float
    allowed: np.ndarray  # the search ends at a column that is not
    basis: np.ndarray  # room for the work: `most` orthonormal vectors, then the residual
    scores: np.ndarray  # the same: each column's squared distance from their span, and its merit
    order: np.ndarray  # the columns added

    @classmethod
    def of(
        cls,
        gram: np.ndarray,
        matrix: np.ndarray,
        by_drop: bool,
        most: int,
        drop: float = -1.0,
        share: float = 0.0,
    ) -> Pursuit:
        size, norms = matrix.shape[1], lengths(matrix)
        columns = np.ascontiguousarray(np.c_[gram.T / norms, matrix.T] / norms[:, None])
        most = min(most, len(matrix))
        room = np.zeros((most + 2, columns.shape[1]), columns.dtype), np.zeros((2, size))
        return cls(
            columns,
            norms,
            by_drop,
            most,
            drop,
            share,
            np.ones(size, bool),
            *room,
            np.zeros(most, int),
        )

    def within(self, selected: np.ndarray) -> Pursuit:
        return self._replace(allowed=selected)

    def features(self, projections: np.ndarray, x: np.ndarray) -> np.ndarray:
        return np.concatenate([projections / self.norms, x], axis=-1)

    def passes(self, selected: float) -> float:
        return 1 + selected * (1 + selected / 4)

    def contains(self, features: np.ndarray, residual: float) -> bool:
        return pursue(self, features, residual) == self.allowed.sum()

    def label(self, projections: np.ndarray, x: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        return _label(self, np.ascontiguousarray(self.features(projections, x)), residuals)


@njit(cache=True, nogil=True)
def _label(rule: Pursuit, features: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    masks = np.zeros((len(features), len(rule.norms)), np.bool_)
    for row in range(len(features)):
        for step in range(pursue(rule, features[row], residuals[row])):
            masks[row, rule.order[step]] = True
    return masks


@njit(cache=True, nogil=True, error_model="numpy")
def pursue(rule: Pursuit, features: np.ndarray, residual: float) -> int:
    """Fills `rule.order`, and returns how many columns it added, or -1 at one not allowed."""
    size, left, spare = len(rule.norms), rule.basis[-1], rule.basis[-2]
    outside, merits = rule.scores[0], rule.scores[1]
    for i in range(len(left)):
        left[i] = features[i]
    for m in range(size):
        outside[m] = rule.columns[m, m].real
    for step in range(rule.most):
        doubtful = 0
        for m in range(size):
            gain = left[m].real ** 2 + left[m].imag ** 2
            merit = gain / outside[m] if rule.by_drop else gain * rule.norms[m] ** 2
            merits[m] = merit if outside[m] > DEPENDENT else -1.0
            doubtful += (outside[m] < _FEW_DIGITS) & (outside[m] > -1)
        for m in range(size if doubtful else 0):
            if -1 < outside[m] < _FEW_DIGITS:  # subtraction has left few digits
                outside[m] = _remainder(rule, m, step, spare, size)
                gain = abs(dot(spare[size:], left[size:])) ** 2
                merit = gain / outside[m] if rule.by_drop else gain * rule.norms[m] ** 2
                merits[m] = merit if outside[m] > DEPENDENT else -1.0
        best, column = _largest(merits), 0
        while merits[column] < best - _TIE * abs(best):  # columns that give one span must tie
            column += 1
        least = rule.least_drop
        if rule.least_share:
            least += rule.least_share * (residual + dot(left[size:], left[size:]).real)
        if not best > least:
            return step
        rule.order[step], new = column, rule.basis[step]
        if not rule.allowed[column]:
            return -1
        scale = _remainder(rule, column, step, new, 0) ** -0.5
        along = dot(new[size:], left[size:]) * scale
        for i in range(len(left)):
            new[i] *= scale
            left[i] -= along * new[i]
        for m in range(size):
            outside[m] -= new[m].real ** 2 + new[m].imag ** 2
        outside[column] = -2.0
    return rule.most


@njit(cache=True, nogil=True)
def _remainder(rule: Pursuit, column: int, count: int, out: np.ndarray, start: int) -> float:
    """The squared length of a column less its part in the basis. It goes in `out[start:]`."""
    size, source, target = len(rule.norms), rule.columns[column, start:], out[start:]
    for i in range(len(target)):
        target[i] = source[i]
    square = 0.0
    for _ in range(2):  # twice is enough
        for step in range(count):
            along, other = dot(rule.basis[step, size:], out[size:]), rule.basis[step, start:]
            for i in range(len(target)):
                target[i] -= along * other[i]
        square = dot(out[size:], out[size:]).real
        if square > 0.1:
            break
    return square


@njit(cache=True, nogil=True, fastmath={"reassoc"})
def dot(first: np.ndarray, second: np.ndarray) -> complex:
    total = first[0].conjugate() * second[0]
    for i in range(1, len(first)):
        total += first[i].conjugate() * second[i]
    return total


@njit(cache=True, nogil=True)
def _largest(merits: np.ndarray) -> float:
    """Floats that are not negative are ordered as their bits are, and that search vectorises."""
    bits, top = merits.view(np.int64), np.int64(-1)
    for m in range(len(bits)):
        top = max(top, bits[m])
    return -1.0 if top < 0 else np.int64(top).view(np.float64)
