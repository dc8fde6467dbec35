"""The steps that invert a matrix or take its determinant."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import sympy as sp

from symcrb.compiler.kernels.approx import EPS, SMALLEST, Approx
from symcrb.compiler.kernels.operations import Operation
from symcrb.special import ball
from symcrb.special.ball import Ball
from symcrb.special.elimination import determinant, general_forms, inverse_forms


def _stacked(entries: Sequence[Approx], rows: int, points: tuple[int, ...]) -> Approx:
    """Matrices, with the points on the first axis."""
    dtype = complex if any(entry.is_complex for entry in entries) else float
    value = np.empty((len(entries), *(points or (1,))), dtype)
    error = np.zeros(value.shape)
    for i, entry in enumerate(entries):
        value[i] = entry.value
        if not entry.exact:
            error[i] = entry.error()
    shape = (-1, rows, len(entries) // rows)
    value, error = (np.ascontiguousarray(part.T).reshape(shape) for part in (value, error))
    return Approx(value, 0.0, error)


def _points(args: Sequence[Approx]) -> tuple[int, ...]:
    return max(arg.value.shape for arg in args)


def _inverted(matrix: Approx) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The inverse; the entries' errors with rounding allowed for; and where both mean something."""
    size = matrix.value.shape[-1]
    try:
        inverse = np.linalg.inv(matrix.value)
    except np.linalg.LinAlgError:  # one singular matrix fails the whole stack
        singular = (np.linalg.slogdet(matrix.value)[0] == 0)[:, None, None]
        inverse = np.linalg.inv(np.where(singular, np.eye(size), matrix.value))
        inverse = np.where(singular, np.nan, inverse)
    slack = matrix.absolute + (size + 2) * EPS * np.abs(matrix.value)
    residual = np.abs(np.eye(size) - matrix.value @ inverse) + slack @ np.abs(inverse)
    # The trace of the square does not change with the scale of a row or a column.
    return inverse, slack, (residual * residual.mT).sum(axis=(1, 2)) < 1e-4


def _unstacked(value: np.ndarray, error: np.ndarray, points: tuple[int, ...]) -> Approx:
    return Approx(value.reshape(points)[()], 0.0, error.reshape(points)[()])


@dataclass
class Forms(Operation):
    """`u' inv(A) v` for pairs of columns. The arguments are A by rows, then each column."""

    matrix: sp.ImmutableMatrix
    semidefinite: bool  # if so a singular A has its limit, and otherwise NaN
    pairs: list[tuple[int, int]]
    columns: int = 0

    @property
    def size(self) -> int:
        return self.matrix.rows

    def width(self) -> int:
        return 4 * (self.size + self.columns) ** 2

    def guarded(self, *args: Approx) -> list[Approx]:
        points, split = _points(args), self.size**2
        matrix = _stacked(args[:split], self.size, points)
        rows = _stacked(args[split:], self.columns, points)
        inverse, slack, sound = _inverted(matrix)
        left, right = rows.value @ inverse, inverse @ rows.value.mT
        left_residual = rows.value - left @ matrix.value
        residual = rows.value.mT - matrix.value @ right
        # Correcting by the residual leaves only rounding and a term of second order.
        value = rows.value @ right + left @ residual
        loose = rows.absolute + (self.size + 2) * EPS * np.abs(rows.value)
        error = np.abs(left) @ (slack @ np.abs(right) + loose.mT) + loose @ np.abs(right)
        error += (np.abs(left_residual) + loose) @ np.abs(inverse) @ (np.abs(residual) + loose.mT)
        error = np.where(sound[:, None, None], 2 * error + self.size * SMALLEST, np.inf)
        return [_unstacked(value[:, i, j], error[:, i, j], points) for i, j in self.pairs]

    def precise(self, args: Sequence[Ball], decisive: bool) -> list[Ball]:
        if self.semidefinite:
            args = [ball.as_real(arg) for arg in args]
        rows = [list(args[i : i + self.size]) for i in range(0, len(args), self.size)]
        forms = inverse_forms if self.semidefinite else general_forms
        return forms(rows[: self.size], rows[self.size :], self.pairs, singular=decisive)


@dataclass
class Determinant(Operation):
    size: int

    def width(self) -> int:
        return 4 * self.size**2

    def guarded(self, *args: Approx) -> Approx:
        points = _points(args)
        matrix = _stacked(args, self.size, points)
        inverse, slack, sound = _inverted(matrix)
        value = np.linalg.det(matrix.value)
        # Pivoting keeps the backward error of a column below that of its largest entry.
        slack = slack + self.size**2 * EPS * np.abs(matrix.value).max(axis=1, keepdims=True)
        logs = np.abs(np.log(np.abs(matrix.value).max(axis=1))).sum(axis=1)  # NumPy sums logs
        share = (np.abs(inverse.mT) * slack).sum(axis=(1, 2)) + 4 * self.size * EPS * logs
        error = np.where(sound & (share < 0.01), 2 * share * np.abs(value) + SMALLEST, np.inf)
        return _unstacked(value, error, points)

    def precise(self, args: Sequence[Ball], decisive: bool) -> Ball:
        table = [list(args[i : i + self.size]) for i in range(0, len(args), self.size)]
        return determinant(table, self.size) or (Ball(ball.ZERO) if decisive else ball.LOST)
