"""Matrices at generic points, as floats in units of each coordinate's standard deviation."""

from collections.abc import Iterator, Mapping
from typing import Any

import mpmath
import numpy as np
import sympy as sp

from symcrb.algebra.probe import readings
from symcrb.errors import NoFormulaError

_EXACT, _ROUNDED = 1e-13, 1e-11  # what is left of terms that cancel, with and without floats
_LARGEST = 1e100
NONE = sp.zeros(0, 0)  # for the part that a form lacks


class Whitened:
    def __init__(self, values: Mapping[sp.Expr, Any], cov: sp.Matrix, tolerance: float) -> None:
        self.values, self.tolerance = values, tolerance
        self.deviations = [mpmath.sqrt(abs(values[cov[i, i]])) for i in range(cov.rows)]

    def number(self, entry: sp.Expr) -> float:
        return float(self.values.get(entry, 0))

    def spread(self, covariance: sp.Matrix, unit: Any = 1) -> np.ndarray:
        return self._table(covariance, (-1, -1), unit)

    def shift(self, column: sp.Matrix, unit: Any = 1) -> np.ndarray:
        return self._table(column, (-1, 0), unit)

    def outer(self, weight: sp.Expr, column: sp.Matrix) -> np.ndarray:
        """The covariance `weight column column'`."""
        v = self.shift(column, 1 / mpmath.sqrt(abs(self.values[weight])))
        return float(mpmath.sign(self.values[weight])) * v @ v.T

    def form(self, gradient: sp.Matrix, hessian: sp.Matrix) -> tuple[np.ndarray, np.ndarray, Any]:
        """Its coefficients, in a unit that floats can hold; and that unit."""
        entries = [*self._entries(gradient, (1, 0)), *self._entries(hessian, (1, 1))]
        unit = max((abs(value) for _, value in entries), default=0) or 1
        return self._table(gradient, (1, 0), unit), self._table(hessian, (1, 1), unit), unit

    def cancels(self, rest: np.ndarray, terms: np.ndarray) -> bool:
        """Entry by entry, so that a large coordinate cannot hide a small one."""
        return bool((np.abs(rest) <= self.tolerance * terms + 1e-290).all())

    def _table(self, matrix: sp.Matrix, powers: tuple[int, int], unit: Any) -> np.ndarray:
        table = np.zeros(matrix.shape)
        for at, value in self._entries(matrix, powers):
            table[at] = float(value / unit)
        return np.clip(table, -_LARGEST, _LARGEST)

    def _entries(self, matrix: sp.Matrix, powers: tuple[int, int]) -> Iterator[tuple[Any, Any]]:
        for (i, j), entry in matrix.todok().items():
            scale = self.deviations[i] ** powers[0] * self.deviations[j] ** powers[1]
            yield (i, j), self.values[entry] * scale


def whitened(cov: sp.Matrix, *matrices: sp.Matrix) -> Iterator[Whitened]:
    """One for each point at which these have real values."""
    entries = list(dict.fromkeys(e for matrix in (cov, *matrices) for e in matrix.values()))
    tolerance, seen = _ROUNDED if sp.Tuple(*entries).has(sp.Float) else _EXACT, False
    for found, *_ in readings(entries):
        numbers = [0 if ball.may_be_zero() else ball.value for ball in found]
        if not any(isinstance(number, mpmath.mpc) for number in numbers):
            at = Whitened(dict(zip(entries, numbers, strict=True)), cov, tolerance)
            if all(at.deviations) and np.abs(at.spread(cov)).max() < _LARGEST**0.25:
                seen = True
                yield at
    if not seen:
        raise NoFormulaError("the structure of the normal vector's forms could not be read")
