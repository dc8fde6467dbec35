"""Determinants and u' inv(A) v in mpmath, for matrices whose entries carry errors."""

from collections.abc import Sequence
from itertools import chain

import mpmath

from symcrb.special.ball import LOST, ONE, UNDEFINED, ZERO, Ball, is_lost

Table = list[list[Ball]]
Pairs = Sequence[tuple[int, int]]
_ZERO = Ball(ZERO)


def determinant(table: Table, size: int) -> Ball | None:
    """Of the leading block, which is eliminated in place. None if it may be 0."""
    product = ONE
    for k in range(size):
        usable = [i for i in range(k, size) if not table[i][k].may_be_zero()]
        if not usable:
            return None
        best = max(usable, key=lambda i: abs(table[i][k].value))
        table[k], table[best] = table[best], table[k]
        product *= table[k][k] if best == k else -table[k][k]
        for row in table[k + 1 :]:
            factor = row[k] / table[k][k]
            for j in range(k + 1, len(row)):
                row[j] -= factor * table[k][j]
    return product


def general_forms(matrix: Table, columns: Table, pairs: Pairs, *, singular: bool) -> list[Ball]:
    """As `inverse_forms`, for any square matrix. A singular one gives NaN."""
    size, table = len(matrix), _bordered(matrix, columns)
    if determinant(table, size) is None:
        return [UNDEFINED if singular else LOST] * len(pairs)
    return [-table[size + i][size + j] for i, j in pairs]


def _eliminate(table: Table, size: int) -> list[int]:
    """Symmetric elimination in place, on the first `size` pivots. Return those that may be zero."""
    left, border = list(range(size)), list(range(size, len(table)))
    while usable := [i for i in left if not table[i][i].may_be_zero()]:
        pivot = max(usable, key=lambda i: abs(table[i][i].value))
        left.remove(pivot)
        rest = [i for i in left + border if table[i][pivot] != _ZERO]
        for place, i in enumerate(rest):
            factor = table[i][pivot] / table[pivot][pivot]
            for j in rest[place:]:
                table[i][j] = table[j][i] = table[i][j] - factor * table[pivot][j]
    return left


def _bordered(matrix: Table, columns: Table) -> Table:
    """After elimination, the corner holds -u' inv(matrix) v for each pair of columns."""
    top = [[*row, *(column[i] for column in columns)] for i, row in enumerate(matrix)]
    return top + [[*column, *[_ZERO] * len(columns)] for column in columns]


def _dot(a: Sequence[Ball], b: Sequence[Ball]) -> Ball:
    return sum((x * y for x, y in zip(a, b, strict=True)), _ZERO)


def _forms(matrix: Table, columns: Table) -> tuple[Table, Table, bool]:
    """The forms over the usable pivots; what each column has left on the others; and whether
    the matrix could be positive semidefinite."""
    size, table = len(matrix), _bordered(matrix, columns)
    null = _eliminate(table, size)
    corner = [[-entry for entry in row[size:]] for row in table[size:]]
    consistent = all(table[i][j].may_be_zero() for i in null for j in null)
    return corner, [[row[i] for i in null] for row in table[size:]], consistent


def inverse_forms(matrix: Table, columns: Table, pairs: Pairs, *, singular: bool) -> list[Ball]:
    """`columns[i]' inv(matrix) columns[j]` for each pair, for a positive semidefinite matrix.

    For a singular one it is the limit from `matrix + eps I`.
    A pivot that its error cannot tell from zero counts as zero if `singular` is true, which is
    for the caller to say once the precision is very high. Until then the error is infinite.
    """
    if any(map(is_lost, chain(*matrix, *columns))):
        return [LOST] * len(pairs)
    if not all(mpmath.isfinite(entry.value) for entry in chain(*matrix)):
        return [UNDEFINED] * len(pairs)
    if not all(mpmath.isfinite(entry.value) for entry in chain(*columns)):
        return [LOST] * len(pairs)
    forms, residues, consistent = _forms(matrix, columns)
    if not residues[0]:
        return [forms[i][j] for i, j in pairs]
    if not (singular and consistent):
        return [UNDEFINED if singular else LOST] * len(pairs)
    return _limits(matrix, columns, pairs)


def _limits(matrix: Table, columns: Table, pairs: Pairs) -> list[Ball]:
    """The form tends to u' P v / eps + u' pinv(J) v, where P projects on the null space."""
    size = len(matrix)
    units = [[ONE if i == j else _ZERO for i in range(size)] for j in range(size)]
    basis = [list(vector) for vector in zip(*_forms(matrix, units)[1], strict=True)]
    gram = [[_dot(a, b) for b in basis] for a in basis]
    along = [[_dot(vector, column) for vector in basis] for column in (*columns, *units)]
    projected, count = _forms(gram, along)[0], len(columns)
    in_range = [
        [entry - projected[k][count + i] for i, entry in enumerate(column)]
        for k, column in enumerate(columns)
    ]
    finite = _forms(matrix, in_range)[0]
    return [
        finite[i][j]
        if projected[i][j].may_be_zero()
        else Ball(mpmath.sign(projected[i][j].value) * mpmath.inf)
        for i, j in pairs
    ]
