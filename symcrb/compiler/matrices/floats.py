"""Stacks of matrices in float64, with an estimate of their errors.

Worst-case bounds grow by the condition number at every product, and would send ordinary
covariances to mpmath. So the work is run again with every entry of every step moved at random, by
as much as it could be wrong, and the results are compared.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy as sp
from scipy.linalg import get_lapack_funcs

from symcrb.compiler.kernels import unboxed
from symcrb.compiler.matrices.evaluation import Move, compiled
from symcrb.compiler.matrices.listed import Form
from symcrb.special.ops import EPS

MOVED_RUNS = 3
_MARGIN = 16  # on the largest change that the moved runs show
_LINEAR = 1e-3  # the most that an inverse may change, for that change to measure its error
_UNDERFLOW = 1e-250


class FloatArithmetic:
    """`values` and `errors` are by name, with no axes or one entry for each point.

    With no `errors` there are no moved runs.
    """

    def __init__(self, values: Mapping[str, Any], errors: Mapping[str, Any] | None = None) -> None:
        self.guarded, self._generator = errors is not None, np.random.default_rng(0)
        self.values = {name: np.asarray(value).reshape(1, -1, 1) for name, value in values.items()}
        for name, error in (errors or {}).items():
            self.values[name] = self.shaken(self.values[name], np.reshape(error, (1, -1, 1)))

    def shaken(self, value: np.ndarray, bound: np.ndarray) -> np.ndarray:
        """The first axis holds the runs, of which the first is not moved."""
        shape = (1 + MOVED_RUNS, 1, *value.shape[2:])
        steps = self._generator.uniform(-2, 2, shape)
        if value.dtype.kind == "c":
            steps = steps + 1j * self._generator.uniform(-2, 2, shape)
        moves = steps * bound
        moves[0] = 0
        return value + moves

    def rounded(self, value: np.ndarray, size: np.ndarray) -> Floats:
        return Floats(self, self.shaken(value, 2 * EPS * size))

    def array(self, name: str, shape: tuple[int, int]) -> Floats:
        return Floats(self, unboxed(self.values[name]).reshape(1, -1, *shape))

    def leaf(self, forms: Sequence[Form], shape: tuple[int, int]) -> Floats:
        parts = list(map(self._entries, forms))
        leading = np.broadcast_shapes((1, 1), *{part.shape[:2] for part in parts})
        table = np.zeros((*leading, shape[0] * shape[1]), np.result_type(float, *parts))
        for part, (_, members) in zip(parts, forms, strict=True):
            if len(members.places) == part.shape[-1] == 1:  # as each entry of the data is
                table[..., members.places[0]] = part[..., 0]
            else:
                table[..., members.places] = part[..., members.which if part.shape[-1] > 1 else [0]]
        return Floats(self, table.reshape(*leading, *shape))

    def _entries(self, form: Form) -> np.ndarray:
        """(runs, points, rows of numbers)."""
        template, members = form
        if template.is_Symbol and not members.slots:
            return self.values[template.name]
        slots = [column.reshape(1, 1, -1) for column in members.floats.T]
        for i, slot in enumerate(members.slots if self.guarded else ()):
            if not (slot.is_integer and np.abs(slots[i]).max() < 2**53):
                slots[i] = self.shaken(slots[i], EPS * np.abs(slots[i]) + 2.0**-1074)
        if isinstance(template, sp.Symbol):
            known = dict(zip(members.slots, slots, strict=True))
            return known[template] if template in known else self.values[template.name]
        if template.is_Integer and abs(template) < 2**53:
            return np.full((1, 1, 1), float(template))
        program = compiled(template, members.slots)
        arrays = [*slots, *(self.values[symbol.name] for symbol in program.args[len(slots) :])]
        if not self.guarded:
            return np.array(program.plain(*arrays)[0], ndmin=3)
        value, error = (np.array(part[0], ndmin=3) for part in program.estimate(*arrays))
        return self.shaken(value, np.where(np.isfinite(value), error, np.nan)[:1])


@dataclass
class Floats:
    """Its axes are the runs, the points, the rows and the columns."""

    arithmetic: FloatArithmetic
    data: np.ndarray

    def moved(self, move: Move) -> Floats:
        return Floats(self.arithmetic, move(self.data))

    def conjugate(self) -> Floats:
        return self.moved(np.conjugate) if self.data.dtype.kind == "c" else self

    def _result(self, value: np.ndarray) -> Floats:
        if not self.arithmetic.guarded:
            return Floats(self.arithmetic, value)
        return self.arithmetic.rounded(value, np.abs(value[:1]))

    def __add__(self, other: Floats) -> Floats:
        return self._result(self.data + other.data)

    def __mul__(self, other: Floats) -> Floats:
        return self._result(self.data * other.data * self._in_range(other))

    def __matmul__(self, other: Floats) -> Floats:
        left, right = self.data, other.data
        if self.arithmetic.guarded:
            size = np.abs(left[:1]) @ np.abs(right[:1]) * self._in_range(other)
            return self.arithmetic.rounded(left @ right, size)
        if left.shape[1] == 1 and right.shape[-1] == 1:  # one product for all the points
            return Floats(self.arithmetic, (right[..., 0] @ left[0, 0].T)[..., None])
        return Floats(self.arithmetic, left @ right)

    def _in_range(self, other: Floats) -> Any:
        """NaN where a product of the two underflows as a whole, and otherwise 1."""
        if not self.arithmetic.guarded:
            return 1
        a, b = self._largest, other._largest
        return np.where((a > 0) & (b > 0) & (a * b < _UNDERFLOW), np.nan, 1.0)

    @property
    def _largest(self) -> np.ndarray:
        return np.abs(self.data[:1]).max(axis=(-2, -1), keepdims=True)

    def reciprocal(self) -> Floats:
        return self._settled(1 / self.data, 1 / np.abs(self.data[:1]))

    def inverse(self) -> Floats:
        """Rows and columns are scaled by powers of two, so that pivoting does not see units."""
        scale = np.abs(np.diagonal(self.data[:1], 0, -2, -1))[..., None]
        scale = np.ldexp(1.0, -(np.frexp(scale)[1] // 2))
        scales = scale * scale.mT
        matrix = self.data * scales
        try:
            inverse = np.linalg.inv(matrix)
        except np.linalg.LinAlgError:  # one singular matrix fails the whole stack
            singular = (np.linalg.slogdet(matrix)[0] == 0)[..., None, None]
            inverse = np.linalg.inv(np.where(singular, np.eye(matrix.shape[-1]), matrix))
            inverse = np.where(singular, np.nan, inverse)
        if not self.arithmetic.guarded:
            return Floats(self.arithmetic, inverse * scales)
        # The error that the residual shows, and that which rounding hides in it.
        slack = 2 * EPS * np.abs(matrix[:1]) @ np.abs(inverse[:1])
        residual = np.eye(matrix.shape[-1]) - self.arithmetic.shaken(matrix @ inverse, slack)
        inverse = inverse + inverse @ residual
        largest = np.abs(inverse[:1]).max(axis=(-2, -1), keepdims=True)
        return self._settled(inverse * scales, largest * scales)

    def _settled(self, inverse: np.ndarray, size: np.ndarray) -> Floats:
        if self.arithmetic.guarded:
            steady = (np.abs(inverse - inverse[:1]) <= _LINEAR * size).all(axis=(0, -2, -1))
            inverse = np.where(steady[:, None, None], inverse, np.nan)
        return self._result(inverse)

    def dot(self, other: Floats) -> np.ndarray:
        """The real part of the sum of the entries' products, by run and point."""
        products = self.data * other.data
        if not self.arithmetic.guarded:
            return _total(products.real)
        size = _total(np.abs(products[:1]))
        if not (size > _UNDERFLOW).all():
            size = size * self._in_range(other)[..., 0, 0]
        return self.arithmetic.shaken(_total(products.real), 2 * EPS * size)

    def log_determinant(self) -> np.ndarray:
        matrices = self._result(self.data).data
        factor = get_lapack_funcs("potrf", [matrices])
        try:
            roots = np.diagonal(np.linalg.cholesky(matrices), 0, -2, -1).real
        except np.linalg.LinAlgError:  # one that is not definite fails the whole stack
            found = (factor(matrix, lower=True) for matrix in np.concatenate(matrices))
            roots = np.array([root.diagonal().real * (np.nan if bad else 1) for root, bad in found])
        return self._logarithm(2 * _total(np.log(roots).reshape(*matrices.shape[:2], -1)))

    def log_product(self) -> np.ndarray:
        return self._logarithm(_total(np.log(self._result(self.data).data.real)))

    def _logarithm(self, value: np.ndarray) -> np.ndarray:
        if not self.arithmetic.guarded:
            return value
        return self.arithmetic.shaken(value, 2 * EPS * (np.abs(value[:1]) + self.data.shape[-2]))


def _total(array: np.ndarray) -> np.ndarray:
    """NumPy sums pairwise only along a contiguous axis."""
    return np.ascontiguousarray(array).reshape(*array.shape[:2], -1).sum(axis=-1)


def error_of(runs: np.ndarray) -> np.ndarray:
    error = _MARGIN * np.abs(runs - runs[0]).max(axis=0)
    return np.where(np.isnan(error), np.inf, error)
