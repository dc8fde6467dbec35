"""Inverses of small matrices, written out."""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import combinations
from operator import and_, or_
from typing import TypeVar

import numpy as np

from symcrb.compiler.codegen.library.calls import named
from symcrb.compiler.codegen.library.number import (
    ONE,
    ZERO,
    Number,
    dot,
    minus,
    over,
    root,
    times,
    total,
)
from symcrb.special import ops, trace
from symcrb.special.approx import Approx
from symcrb.special.ops import INF, NAN, Real

T = TypeVar("T")
Vector = Sequence[Approx]
Square = Sequence[Sequence[Number]]
_UNDEFINED = Approx(np.float64(NAN))


def in_rows(entries: Sequence[T], size: int) -> list[list[T]]:
    return [list(entries[i : i + size]) for i in range(0, len(entries), size)]


def _is_nothing(x: Approx) -> Real:
    return (x.value == 0) & (x.error() == 0)


def _is_noise(x: Approx) -> Real:
    return (x.size() <= x.error()) & (x.error() < INF)


def _eliminated(rows: list[list[Number]]) -> Number:
    """Gauss-Jordan with partial pivoting, in place. Return the determinant of the square part."""
    determinant = Number(ONE)
    for k in range(len(rows)):
        for i in range(k + 1, len(rows)):
            if not trace.is_zero(candidate := rows[i][k].size()):
                swap = candidate > rows[k][k].size()
                rows[k], rows[i] = ops.select(swap, (rows[i], rows[k]), (rows[k], rows[i]))
                determinant = determinant.times(Number(ops.select(swap, -ONE, ONE)))
        pivot = rows[k][k]
        determinant = determinant.times(pivot)
        # A column of zeros must leave the determinant at 0.
        divisor = ops.select(_is_nothing(pivot.re) & _is_nothing(pivot.im), Number(ONE), pivot)
        rows[k] = [entry.over(divisor) for entry in rows[k]]
        for i, row in enumerate(rows):
            if i != k:
                rows[i] = [a.minus(row[k].times(b)) for a, b in zip(row, rows[k], strict=True)]
        rows[k][k] = pivot
    return determinant


def determinant(A: Square) -> Number:
    return _eliminated([list(row) for row in A])


def inverse(A: Square) -> Square:
    size = len(A)
    rows = [[*row, *map(Number, _unit(i, size))] for i, row in enumerate(A)]
    _eliminated(rows)
    result = [row[size:] for row in rows]
    regular = reduce(and_, (rows[k][k].size() > 0 for k in range(size)))
    flag = named(ops.select(regular, 1.0, NAN), "one_if_regular")
    return [[z._replace(re=z.re._replace(value=z.re.value * flag)) for z in row] for row in result]


def product(a: Square, b: Square) -> Square:
    columns = list(zip(*b, strict=True))
    return [[inner(row, column) for column in columns] for row in a]


def inner(a: Sequence[Number], b: Sequence[Number]) -> Number:
    return reduce(Number.plus, map(Number.times, a, b))


def inverse_traces(R: Square, factors: Sequence[Square], words: Sequence[Sequence[int]]) -> Vector:
    """The real part of tr(inv(R) A inv(R) B ...), for each word of factors.

    In a basis that whitens R, a strong signal cancels once and not twice, in the value and in its
    bound.
    """
    basis = _whitener(R)
    precision = inverse(_congruent(basis, R))
    turned = [product(precision, _congruent(basis, factor)) for factor in factors]
    products = (reduce(product, (turned[i] for i in word)) for word in words)
    return [total(row[i].re for i, row in enumerate(whole)) for whole in products]


def _whitener(matrix: Square) -> Square:
    """A unit triangular P, with P A P' near diagonal if A is a covariance."""
    size = len(matrix)
    rows = [[*row, *map(Number, _unit(i, size))] for i, row in enumerate(matrix)]
    for k, i in combinations(range(size), 2):
        ratio = rows[i][k].over(rows[k][k])
        ratio = ops.select(ratio.size() < INF, ratio, Number(ZERO))
        rows[i] = [a.minus(ratio.times(b)) for a, b in zip(rows[i], rows[k], strict=True)]
    return [row[size:] for row in rows]


def _congruent(p: Square, matrix: Square) -> Square:
    """P A P', taking P as exact."""
    p = [[Number(*(Approx(x.value) for x in z)) for z in row] for row in p]
    adjoint = [[entry.conjugate() for entry in column] for column in zip(*p, strict=True)]
    return product(product(p, matrix), adjoint)


def _unit(position: int, size: int) -> list[Approx]:
    return [ONE if i == position else ZERO for i in range(size)]


class _Factors:
    """J = L D L', the Cholesky factors without their roots. A null pivot is passed over."""

    def __init__(self, matrix: Sequence[Vector], vanishes: Callable[[Approx], Real]) -> None:
        self.lower: list[list[Approx]] = [[] for _ in matrix]
        self.reciprocals: list[Approx] = []
        self.null: list[Real] = []
        unscaled: list[list[Approx]] = [[] for _ in matrix]
        for k, row in enumerate(matrix):
            taken = list(map(times, self.lower[k], unscaled[k]))
            pivot = minus(row[k], total(taken))
            null, below = vanishes(pivot), range(k + 1, len(matrix))
            for i in below:
                taken = list(map(times, self.lower[i], unscaled[k][:k]))
                unscaled[i].append(minus(row[i], total(taken)))
                # Beside a null pivot, a semidefinite matrix has nothing left.
                null &= vanishes(unscaled[i][k])
            reciprocal = ops.select(pivot.size() > 0, over(ONE, pivot), _UNDEFINED)
            reciprocal = ops.select(null, ZERO, reciprocal)
            self.null.append(named(null, f"null_{k}"))
            self.reciprocals.append(reciprocal)
            for i in below:
                self.lower[i].append(times(unscaled[i][k], reciprocal))

    def forward(self, column: Vector) -> list[Approx]:
        solved: list[Approx] = []
        for entry, row in zip(column, self.lower, strict=True):
            solved.append(minus(entry, dot(row, solved)))
        return solved

    def forms(self, columns: Sequence[Vector], pairs: Sequence[tuple[int, int]]) -> Vector:
        solved = list(map(self.forward, columns))
        return [dot(map(times, solved[i], self.reciprocals), solved[j]) for i, j in pairs]

    def null_basis(self) -> list[Vector]:
        """Orthonormal vectors that span the null space, with zero vectors among them."""
        size, basis = len(self.null), list[Vector]()
        rows = zip(*(self.forward(_unit(i, size)) for i in range(size)), strict=True)
        for null, row in zip(self.null, rows, strict=True):
            rest = _without(row, basis)
            scale = ops.select(null, over(ONE, root(dot(rest, rest))), ZERO)
            basis.append([times(entry, scale) for entry in rest])
        return basis


def _without(vector: Vector, basis: Sequence[Vector]) -> Vector:
    for unit in basis:
        along = dot(unit, vector)
        vector = [minus(a, times(along, b)) for a, b in zip(vector, unit, strict=True)]
    return vector


def inverse_forms(
    pairs: Sequence[tuple[int, int]],
    always_singular: bool,
    J: Sequence[Vector],
    u: Sequence[Vector],
) -> Vector:
    """`u' inv(J) v` for pairs of columns; for singular J, its limit from `J + eps I`.

    A zero must be exact, unless J is known to be singular at every point.
    """
    vanishes = _is_noise if always_singular else _is_nothing
    factors, columns = _Factors(J, vanishes), u

    def in_range(column: Vector) -> Real:
        pairs = zip(factors.null, factors.forward(column), strict=True)
        return reduce(and_, (~null | vanishes(entry) for null, entry in pairs))

    def singular() -> Vector:
        """The form tends to u' P v / eps + u' pinv(J) v, where P projects on the null space."""
        basis = factors.null_basis()
        along, inside = [[dot(q, u) for q in basis] for u in columns], list(map(in_range, columns))
        finite = factors.forms([_without(u, basis) for u in columns], pairs)
        limits = []
        for (i, j), value in zip(pairs, finite, strict=True):
            overlap = dot(along[i], along[j])
            sure = (overlap.size() > overlap.error()) & (value.size() < INF)
            infinite = Approx(ops.select(sure, ops.select(overlap.value > 0, INF, -INF), NAN))
            limits.append(ops.select(inside[i] | inside[j] | vanishes(overlap), value, infinite))
        return limits

    return ops.branch(reduce(or_, factors.null), singular, lambda: factors.forms(columns, pairs))
