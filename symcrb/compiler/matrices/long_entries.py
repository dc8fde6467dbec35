"""The entries of a listed matrix at any precision, as long integers.

A product of matrices that was multiplied out has long entries, made of a few functions that recur
all through it. So only those functions go to mpmath, once for each distinct argument. Their sums
and products are taken in integers, for all the entries of a form at once.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import mpmath
import numpy as np
import sympy as sp

from symcrb.compiler.matrices.evaluation import compiled
from symcrb.compiler.matrices.listed import AlikeEntries, Form

_SPARE_BITS = 96  # half for rounding in the sums and products, and half for their cancellation
_NOTHING = -(2**40)  # the size of zero


class Undefined(Exception):
    """An entry is NaN or infinite, or a matrix that must be positive definite is not."""


class Column(NamedTuple):
    """The real parts, and any imaginary ones, in units of `2**unit`. Only a true zero is 0."""

    parts: Sequence[np.ndarray]
    unit: int

    @classmethod
    def of(cls, numbers: Sequence[Any], bits: int) -> Column:
        if not all(map(mpmath.isfinite, numbers)):
            raise Undefined
        unit = max((mpmath.mag(x) for x in numbers if x), default=_NOTHING) - bits
        parts = [[x.real for x in numbers], [x.imag for x in numbers]][
            : 1 + any(x.imag for x in numbers)
        ]
        whole = [[int(mpmath.ldexp(x, -unit)) or int(mpmath.sign(x)) for x in p] for p in parts]
        return cls([np.array(part, object) for part in whole], unit)

    def in_units(self, unit: int) -> list[np.ndarray]:
        """Which are no finer than its own."""
        return [(part >> (unit - self.unit)) | (part != 0) for part in self.parts]


class LongEntries:
    """To `bits` bits of a matrix's largest entry. It keeps what it has found."""

    def __init__(self, bits: int) -> None:
        self._bits = bits + _SPARE_BITS
        self._known: dict[Any, Column] = {}
        self._values: Mapping[str, Any] = {}

    def matrix(self, forms: Sequence[Form], size: int, values: Mapping[str, Any]) -> Column:
        """`values` are by name: sympy numbers, or arrays that are the same at every call."""
        if any(isinstance(x, sp.Basic) and x != self._values.get(s) for s, x in values.items()):
            self._known.clear()
        self._values = values
        try:
            columns = [self._split(*form) for form in forms]
            sizes = [(c.unit, c.unit + bits) for c in columns if (bits := length(c.parts))]
            coarsest, largest = np.max(sizes, axis=0) if sizes else (0, self._bits)
            is_lost = largest - coarsest < self._bits - _SPARE_BITS / 2
        except Undefined:  # a part may be infinite, or complex, where the whole is not
            is_lost = True
        if is_lost:
            columns = [self._whole(*form) for form in forms]
        unit = max((column.unit for column in columns), default=0)
        table = np.zeros((max((len(c.parts) for c in columns), default=1), size), object)
        for column, (_, members) in zip(columns, forms, strict=True):
            for row, part in zip(table, column.in_units(unit), strict=False):
                row[members.places] = np.broadcast_to(part, len(members.rows))[members.which]
        return Column(list(table), unit)

    def _split(self, expr: sp.Expr, members: AlikeEntries) -> Column:
        """Right to a few of its units, so that cancellation leaves it short of bits."""
        if not (expr.is_Add or expr.is_Mul):
            return self._whole(expr, members)
        if (expr, members) not in self._known:
            columns = [self._split(arg, members) for arg in expr.args]
            found = _sum(columns) if expr.is_Add else reduce(self._product, columns)
            self._known[expr, members] = found
        return self._known[expr, members]

    def _product(self, left: Column, right: Column) -> Column:
        (a, *b), (c, *d), unit = left.parts, right.parts, left.unit + right.unit
        terms = [
            [a * c, *(-x * y for x in b for y in d)],
            [*(x * c for x in b), *(a * y for y in d)],
        ]
        whole = Column([_total(part) for part in terms if part], unit)
        # Each factor's last bit is magnified by the other factor.
        unit += length([*left.parts, *right.parts]) + 1
        return Column(whole.in_units(unit), unit)

    def _whole(self, expr: sp.Expr, members: AlikeEntries) -> Column:
        if (key := (expr, members, "whole")) not in self._known:
            used = [k for k, slot in enumerate(members.slots) if expr.has_xfree({slot})]
            program = compiled(expr, tuple(members.slots[k] for k in used))
            others = [self._values[symbol.name] for symbol in program.args[len(used) :]]
            rows: dict[tuple[Any, ...], int] = {}
            points = (tuple(row[k] for k in used) for row in members.rows) if used else [()]
            which = [rows.setdefault(point, len(rows)) for point in points]
            digits = mpmath.libmp.prec_to_dps(self._bits)
            numbers = [program.precise(digits, [*map(_as_typed, row), *others])[0] for row in rows]
            parts, unit = Column.of(numbers, self._bits)
            self._known[key] = Column([part[which] for part in parts], unit)
        return self._known[key]


def _sum(columns: Sequence[Column]) -> Column:
    unit = max(column.unit for column in columns)
    terms = [column.in_units(unit) for column in columns]
    parts = ([term[k] for term in terms if k < len(term)] for k in range(2))
    return Column([_total(part) for part in parts if part], unit)


def _total(terms: Sequence[np.ndarray]) -> np.ndarray:
    """Terms that cancel to the last bit may still differ."""
    return reduce(np.add, terms) | reduce(np.logical_or, [term != 0 for term in terms])


def length(parts: Sequence[np.ndarray]) -> int:
    return max(int(np.abs(part).max()).bit_length() for part in parts)


def _as_typed(number: Any) -> sp.Expr:
    """With each double as its shortest decimal, which is how a declaration reads it."""
    number = sp.sympify(number)
    doubles = (x for x in number.atoms(sp.Float) if x._prec <= 53 and 1e-300 < abs(x) < 1e300)
    return number.xreplace({x: sp.Rational(repr(float(x))) for x in doubles})
