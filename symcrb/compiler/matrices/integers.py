"""One matrix at any precision, as long integers times one power of two.

NumPy multiplies such matrices some thirty times faster than mpmath multiplies its own. Every step
moves its entries at random by far more than it rounds them, so two runs show a result's error.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import mpmath
import numpy as np
import sympy as sp

from symcrb.compiler.kernels import unboxed
from symcrb.compiler.matrices.evaluation import Move, compiled
from symcrb.compiler.matrices.listed import Form

GUARD_BITS, _NOISE_BITS, _LEAST_PIVOT_BITS = 32, 16, 28
MARGIN = 256  # on the difference between two runs


class Singular(Exception):
    """As far as this precision can tell."""


class Undefined(Exception):
    """An entry is NaN or infinite."""


class IntegerArithmetic:
    """`values` are by name: sympy numbers, or arrays."""

    def __init__(self, values: Mapping[str, Any], bits: int) -> None:
        self.values, self.bits, self._generator = values, bits, np.random.default_rng(0)
        self._entries = cache(self._evaluate)

    def rounded(
        self, parts: Sequence[np.ndarray], exponent: int, to: int | None = None
    ) -> Integers:
        """To the working precision, or else to multiples of `2**to`. A zero stays exact."""
        to = exponent + _length(parts) - self.bits if to is None else to
        moved = []
        for part in parts:
            noise = self._generator.integers(-(2**_NOISE_BITS), 2**_NOISE_BITS, part.shape)
            scaled = part >> (to - exponent) if to > exponent else part << (exponent - to)
            moved.append(scaled + (noise * (part != 0)).astype(object))
        return Integers(self, moved, to)

    def array(self, name: str, shape: tuple[int, int]) -> Integers:
        numbers = list(map(mpmath.mpmathify, unboxed(self.values[name]).ravel().tolist()))
        return self._of(numbers, np.arange(len(numbers)).reshape(shape))

    def leaf(self, forms: Sequence[Form], shape: tuple[int, int]) -> Integers:
        numbers, which = [mpmath.mpf(0)], np.zeros(shape[0] * shape[1], int)
        for form in forms:
            which[form.members.places] = len(numbers) + form.members.which
            used = (self.values[s.name] for s in _program(form).args[len(form.members.slots) :])
            numbers += self._entries(form, tuple(map(_key, used)))
        return self._of(numbers, which.reshape(shape))

    def _evaluate(self, form: Form, _: object) -> list[Any]:
        program, members = _program(form), form.members
        others = [self.values[symbol.name] for symbol in program.args[len(members.slots) :]]
        points = ([*map(_as_typed, row), *others] for row in members.rows)
        return [program.precise(self.bits * 3 // 10, point)[0] for point in points]

    def _of(self, numbers: Sequence[Any], which: np.ndarray) -> Integers:
        if not all(map(mpmath.isfinite, numbers)):
            raise Undefined
        exponent = max((mpmath.mag(x) for x in numbers if x), default=0) - self.bits
        parts = [[x.real for x in numbers], [x.imag for x in numbers]]
        whole = [[_whole(x, exponent) for x in part] for part in parts[: 1 + any(parts[1])]]
        return self.rounded([np.array(part, object)[which] for part in whole], exponent, exponent)


def _program(form: Form) -> Any:
    return compiled(form.template, form.members.slots)


def _as_typed(number: Any) -> sp.Expr:
    """With each double as its shortest decimal, which is how a declaration reads it."""
    number = sp.sympify(number)
    doubles = (x for x in number.atoms(sp.Float) if x._prec <= 53 and 1e-300 < abs(x) < 1e300)
    return number.xreplace({x: sp.Rational(repr(float(x))) for x in doubles})


def _key(value: Any) -> object:
    return value if isinstance(value, sp.Basic) else None


def _whole(number: Any, exponent: int) -> int:
    """Never zero, unless it was."""
    return int(mpmath.ldexp(number, -exponent)) or int(mpmath.sign(number))


def _length(parts: Sequence[np.ndarray]) -> int:
    return max(int(np.abs(part).max()).bit_length() for part in parts)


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
        tops = [x.exponent + length for x in (self, other) if (length := _length(x.parts))]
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
        return self._log(self._squares.ravel().tolist(), 2 * self.exponent) / 2

    def inverse(self) -> Integers:
        size, (table, _) = len(self.parts[0]), self._eliminated()
        parts = [table[:size, :size], table[size:, :size]][: len(self.parts)]
        return self.arithmetic.rounded(parts, -2 * self.arithmetic.bits - self.exponent)

    def log_determinant(self) -> Any:
        return self._log(self._eliminated()[1], self.exponent) / len(self.parts)

    def _log(self, factors: Sequence[int], exponent: int) -> Any:
        return mpmath.fsum(mpmath.log(mpmath.ldexp(abs(x), exponent)) for x in factors)

    def _eliminated(self) -> tuple[np.ndarray, list[int]]:
        """The inverse and the pivots, by Gauss and Jordan. A complex matrix is made a real one."""
        (real, *imaginary), bits = self.parts, self.arithmetic.bits
        table = np.block([[real, -imaginary[0]], [*imaginary, real]]) if imaginary else real.copy()
        pivots, swaps = [], []
        for k in range(len(table)):
            swaps.append(best := k + int(np.argmax(np.abs(table[k:, k]))))
            table[[k, best]] = table[[best, k]]
            column = table[:, k].copy()
            if abs(pivot := column[k]) < 2**_LEAST_PIVOT_BITS:
                raise Singular
            pivots.append(pivot)
            table[:, k], table[k, k], column[k] = 0, 1 << bits, 0
            table[k] = (table[k] << bits) // pivot
            rows = np.flatnonzero(column)
            table[rows] -= np.outer(column[rows], table[k]) >> bits
        for k, best in reversed(list(enumerate(swaps))):
            table[:, [k, best]] = table[:, [best, k]]
        return table, pivots
