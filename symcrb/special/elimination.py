"""u' inv(J) v in mpmath, for a positive semidefinite J whose entries carry errors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import mpmath


class Ball(NamedTuple):
    """An mpmath number, and a bound on its absolute error."""

    value: Any
    error: Any

    def may_be_zero(self) -> bool:
        return abs(self.value) <= 4 * self.error


def _less_product(total: Ball, a: Ball, b: Ball) -> Ball:
    product = a.value * b.value
    rounding = mpmath.ldexp(abs(product) + abs(total.value), 2 - mpmath.mp.prec) if product else 0
    carried = (abs(a.value) + a.error) * b.error + abs(b.value) * a.error
    return Ball(total.value - product, total.error + carried + rounding)


def _quotient(a: Ball, b: Ball) -> Ball:
    value = a.value / b.value
    carried = 2 * (a.error + abs(value) * b.error) / abs(b.value)
    return Ball(value, carried + mpmath.ldexp(abs(value), 1 - mpmath.mp.prec))


_ZERO, _ONE = Ball(mpmath.mpf(0), mpmath.mpf(0)), Ball(mpmath.mpf(1), mpmath.mpf(0))
Table = list[list[Ball]]


def _eliminate(table: Table, size: int) -> list[int]:
    """Symmetric elimination in place, on the first `size` pivots. Return those that may be zero."""
    left, border = list(range(size)), list(range(size, len(table)))
    while usable := [i for i in left if not table[i][i].may_be_zero()]:
        pivot = max(usable, key=lambda i: abs(table[i][i].value))
        left.remove(pivot)
        rest = [i for i in left + border if table[i][pivot] != _ZERO]
        for place, i in enumerate(rest):
            factor = _quotient(table[i][pivot], table[pivot][pivot])
            for j in rest[place:]:
                table[i][j] = table[j][i] = _less_product(table[i][j], factor, table[pivot][j])
    return left


def _bordered(matrix: Table, columns: Table) -> Table:
    """After elimination, the corner holds -u' inv(matrix) v for each pair of columns."""
    top = [[*row, *(column[i] for column in columns)] for i, row in enumerate(matrix)]
    return top + [[*column, *[_ZERO] * len(columns)] for column in columns]


def _dot(a: Sequence[Ball], b: Sequence[Ball]) -> Ball:
    total = _ZERO
    for x, y in zip(a, b, strict=True):
        total = _less_product(total, x, y)
    return Ball(-total.value, total.error)


def _forms(matrix: Table, columns: Table) -> tuple[Table, Table, bool]:
    """The forms over the usable pivots; what each column has left on the others; and whether
    the matrix could be positive semidefinite."""
    size, table = len(matrix), _bordered(matrix, columns)
    null = _eliminate(table, size)
    corner = [[Ball(-entry.value, entry.error) for entry in row[size:]] for row in table[size:]]
    consistent = all(table[i][j].may_be_zero() for i in null for j in null)
    return corner, [[row[i] for i in null] for row in table[size:]], consistent


def inverse_forms(
    matrix: Table, columns: Table, pairs: Sequence[tuple[int, int]], *, singular: bool
) -> list[Ball]:
    """`columns[i]' inv(matrix) columns[j]` for each pair, or its limit from `matrix + eps I`.

    A pivot that its error cannot tell from zero counts as zero if `singular` is true, which is
    for the caller to say once the precision is very high. Until then the error is infinite.
    """
    entries = [entry for row in (*matrix, *columns) for entry in row]
    if not all(mpmath.isfinite(entry.error) for entry in entries):
        return [Ball(mpmath.nan, mpmath.inf)] * len(pairs)
    if not all(mpmath.isfinite(entry.value) for row in matrix for entry in row):
        return [Ball(mpmath.nan, _ZERO.error)] * len(pairs)
    forms, residues, consistent = _forms(matrix, columns)
    if not residues[0]:
        return [forms[i][j] for i, j in pairs]
    if not singular:
        return [Ball(mpmath.nan, mpmath.inf)] * len(pairs)
    if not consistent:
        return [Ball(mpmath.nan, _ZERO.error)] * len(pairs)
    return _limits(matrix, columns, pairs)


def _limits(matrix: Table, columns: Table, pairs: Sequence[tuple[int, int]]) -> list[Ball]:
    """The form tends to u' P v / eps + u' pinv(J) v, where P projects on the null space."""
    size = len(matrix)
    units = [[_ONE if i == j else _ZERO for i in range(size)] for j in range(size)]
    basis = [list(vector) for vector in zip(*_forms(matrix, units)[1], strict=True)]
    gram = [[_dot(a, b) for b in basis] for a in basis]
    along = [[_dot(vector, column) for vector in basis] for column in (*columns, *units)]
    projected, count = _forms(gram, along)[0], len(columns)
    in_range = [
        [_less_product(entry, _ONE, projected[k][count + i]) for i, entry in enumerate(column)]
        for k, column in enumerate(columns)
    ]
    finite = _forms(matrix, in_range)[0]
    return [
        finite[i][j]
        if projected[i][j].may_be_zero()
        else Ball(mpmath.sign(projected[i][j].value) * mpmath.inf, _ZERO.error)
        for i, j in pairs
    ]
