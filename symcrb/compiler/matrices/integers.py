"""One matrix at any precision, as long integers times one power of two.

NumPy multiplies such matrices some thirty times faster than mpmath multiplies its own. Every step
moves its entries at random by far more than it rounds them, so two runs show a result's error.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import mpmath
import numpy as np

from symcrb.compiler.kernels import unboxed
from symcrb.compiler.matrices.evaluation import Move
from symcrb.compiler.matrices.listed import Form
from symcrb.compiler.matrices.long_entries import Column, LongEntries, Undefined, length

GUARD_BITS, _NOISE_BITS, _LEAST_PIVOT_BITS = 32, 16, 28
MARGIN = 256  # on the difference between two runs


class Singular(Exception):
    """As far as this precision can tell."""


class IntegerArithmetic:
    """`values` are by name: sympy numbers, or arrays."""

    def __init__(self, values: Mapping[str, Any], bits: int) -> None:
        self.values, self.bits, self._generator = values, bits, np.random.default_rng(0)
        self._entries = LongEntries(bits)

    def rounded(
        self, parts: Sequence[np.ndarray], exponent: int, to: int | None = None
    ) -> Integers:
        """To the working precision, or else to multiples of `2**to`. A zero stays exact."""
        to = exponent + length(parts) - self.bits if to is None else to
        moved = []
        for part in parts:
            noise = self._generator.integers(-(2**_NOISE_BITS), 2**_NOISE_BITS, part.shape)
            scaled = part >> (to - exponent) if to > exponent else part << (exponent - to)
            moved.append(scaled + (noise * (part != 0)).astype(object))
        return Integers(self, moved, to)

    def array(self, name: str, shape: tuple[int, int]) -> Integers:
        numbers = list(map(mpmath.mpmathify, unboxed(self.values[name]).ravel().tolist()))
        return self._of(Column.of(numbers, self.bits), shape)

    def leaf(self, forms: Sequence[Form], shape: tuple[int, int]) -> Integers:
        return self._of(self._entries.matrix(forms, shape[0] * shape[1], self.values), shape)

    def _of(self, column: Column, shape: tuple[int, int]) -> Integers:
        unit = column.unit if length(column.parts) else 0
        return self.rounded([part.reshape(shape) for part in column.parts], unit)


@dataclass
class Integers:
    """`parts` are the real one, and the imaginary one if there is one."""

    arithmetic: IntegerArithmetic
    parts: Sequence[np.ndarray]
    exponent: int

    def moved(self, move: Move) -> Integers:
        return Integers(self.arithmetic, list(map(move, self.parts)), self.exponent)

    def conjugate(self) -> Integers:
        parts = [self.parts[0], *(-part for part in self.parts[1:])]
        return Integers(self.arithmetic, parts, self.exponent)

    def __add__(self, other: Integers) -> Integers:
        tops = [x.exponent + size for x in (self, other) if (size := length(x.parts))]
        to = max(tops, default=0) - self.arithmetic.bits
        a, b = (self.arithmetic.rounded(x.parts, x.exponent, to).parts for x in (self, other))
        parts = [a[0] + b[0]]
        if imaginary := [*a[1:], *b[1:]]:
            parts.append(sum(imaginary, 0 * parts[0]))
        return Integers(self.arithmetic, parts, to)

    def _times(self, other: Integers, multiply: Callable[..., np.ndarray]) -> Integers:
        (a, *b), (c, *d) = self.parts, other.parts
        parts = [multiply(a, c) - sum(multiply(x, y) for x in b for y in d)]
        if imaginary := [*(multiply(x, c) for x in b), *(multiply(a, y) for y in d)]:
            parts.append(sum(imaginary[1:], imaginary[0]))
        return self.arithmetic.rounded(parts, self.exponent + other.exponent)

    def __mul__(self, other: Integers) -> Integers:
        return self._times(other, np.multiply)

    def __matmul__(self, other: Integers) -> Integers:
        return self._times(other, np.matmul)

    def dot(self, other: Integers) -> Any:
        real, *imaginary = ((a * b).sum() for a, b in zip(self.parts, other.parts, strict=False))
        return mpmath.ldexp(mpmath.mpf(real - sum(imaginary)), self.exponent + other.exponent)

    @property
    def _squares(self) -> np.ndarray:
        squares = sum((part * part for part in self.parts[1:]), self.parts[0] ** 2)
        if squares.min() < 4**_LEAST_PIVOT_BITS:
            raise Singular
        return squares

    def reciprocal(self) -> Integers:
        shift, squares = 2 * self.arithmetic.bits, self._squares
        parts = [(part << shift) // squares for part in self.conjugate().parts]
        return self.arithmetic.rounded(parts, -shift - self.exponent)

    def log_product(self) -> Any:
        squares = self._squares
        if self.parts[0].min() < 0:
            raise Undefined
        return self._log(squares.ravel().tolist(), 2 * self.exponent) / 2

    def inverse(self) -> Integers:
        size, (table, _) = len(self.parts[0]), self._eliminated()
        parts = [table[:size, :size], table[size:, :size]][: len(self.parts)]
        return self.arithmetic.rounded(parts, -2 * self.arithmetic.bits - self.exponent)

    def log_determinant(self) -> Any:
        return self._log(self._eliminated(definite=True)[1], self.exponent) / len(self.parts)

    def _log(self, factors: Sequence[int], exponent: int) -> Any:
        return mpmath.fsum(mpmath.log(mpmath.ldexp(x, exponent)) for x in factors)

    def _eliminated(self, definite: bool = False) -> tuple[np.ndarray, list[int]]:
        """The inverse and the pivots, by Gauss and Jordan. A complex matrix is made a real one.

        One that must be positive definite needs no swaps, and without them its pivots are positive.
        """
        (real, *imaginary), bits = self.parts, self.arithmetic.bits
        table = np.block([[real, -imaginary[0]], [*imaginary, real]]) if imaginary else real.copy()
        pivots, swaps = [], []
        for k in range(len(table)):
            swaps.append(best := k if definite else k + int(np.argmax(np.abs(table[k:, k]))))
            table[[k, best]] = table[[best, k]]
            column = table[:, k].copy()
            if abs(pivot := column[k]) < 2**_LEAST_PIVOT_BITS:
                raise Singular
            if definite and pivot < 0:
                raise Undefined
            pivots.append(pivot)
            table[:, k], table[k, k], column[k] = 0, 1 << bits, 0
            table[k] = (table[k] << bits) // pivot
            rows = np.flatnonzero(column)
            table[rows] -= np.outer(column[rows], table[k]) >> bits
        for k, best in reversed(list(enumerate(swaps))):
            table[:, [k, best]] = table[:, [best, k]]
        return table, pivots
