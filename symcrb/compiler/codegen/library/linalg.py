"""Inverses of small matrices, written out."""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import combinations
from operator import and_, or_

from symcrb.compiler.codegen.library.calls import named
from symcrb.compiler.codegen.library.number import (
    ONE,
    ZERO,
    Number,
    dot,
    is_zero,
    minus,
    times,
    total,
)
from symcrb.compiler.codegen.library.uncertainty import error_of, exact, has_sure_sign, is_exact
from symcrb.special import ops
from symcrb.special.ops import INF, NAN, Real
from symcrb.special.trace import Value

Vector = Sequence[Real]
Square = list[list[Number]]


def _is_nothing(x: Real) -> Real:
    return ops.equal(x, 0) & is_exact(x)


def _is_noise(x: Real) -> Real:
    return (abs(x) <= error_of(x)) & (error_of(x) < INF)


def _eliminated(rows: Square) -> Number:
    """Gauss-Jordan with partial pivoting, in place. Return the determinant of the square part."""
    determinant = Number(ONE)
    for k in range(len(rows)):
        for i in range(k + 1, len(rows)):
            if not is_zero(candidate := rows[i][k].size()):
                swap = candidate > rows[k][k].size()
                rows[k], rows[i] = ops.select(swap, (rows[i], rows[k]), (rows[k], rows[i]))
                determinant = determinant.times(Number(ops.select(swap, -ONE, ONE)))
        pivot = rows[k][k]
        determinant = determinant.times(pivot)
        # A column of zeros must leave the determinant at 0.
        divisor = ops.select(_is_nothing(pivot.size()), Number(ONE), pivot)
        rows[k] = [entry.over(divisor) for entry in rows[k]]
        for i, row in enumerate(rows):
            if i != k:
                rows[i] = [a.minus(row[k].times(b)) for a, b in zip(row, rows[k], strict=True)]
        rows[k][k] = pivot
    return determinant


def determinant(matrix: Square) -> Number:
    return _eliminated([list(row) for row in matrix])


def inverse(matrix: Square) -> Square:
    size = len(matrix)
    rows = [[*row, *map(Number, _unit(i, size))] for i, row in enumerate(matrix)]
    _eliminated(rows)
    result = [row[size:] for row in rows]
    regular = reduce(and_, (rows[k][k].size() > 0 for k in range(size)))
    flag = Number(named(ops.select(regular, ONE, NAN), "one_if_regular"))
    return [[entry.times(flag) for entry in row] for row in result]


def product(a: Square, b: Square) -> Square:
    columns = list(zip(*b, strict=True))
    return [[reduce(Number.plus, map(Number.times, row, c)) for c in columns] for row in a]


def whitener(matrix: Square) -> Square:
    """A unit triangular P, with P A P' near diagonal if A is a covariance."""
    size = len(matrix)
    rows = [[*row, *map(Number, _unit(i, size))] for i, row in enumerate(matrix)]
    for k, i in combinations(range(size), 2):
        ratio = rows[i][k].over(rows[k][k])
        ratio = ops.select(ratio.size() < INF, ratio, Number(ZERO))
        rows[i] = [a.minus(ratio.times(b)) for a, b in zip(rows[i], rows[k], strict=True)]
    return [row[size:] for row in rows]


def congruent(p: Square, matrix: Square) -> Square:
    """P A P', taking P as exact."""
    p = [[Number(*(exact(x) if isinstance(x, Value) else x for x in z)) for z in row] for row in p]
    adjoint = [[entry.conjugate() for entry in column] for column in zip(*p, strict=True)]
    return product(product(p, matrix), adjoint)


def _unit(position: int, size: int) -> list[Real]:
    return [ONE if i == position else ZERO for i in range(size)]


class _Factors:
    """J = L D L', the Cholesky factors without their roots. A null pivot is passed over."""

    def __init__(self, matrix: Sequence[Vector], vanishes: Callable[[Real], Real]) -> None:
        self.lower: list[list[Real]] = [[] for _ in matrix]
        self.reciprocals: list[Real] = []
        self.null: list[Real] = []
        unscaled: list[list[Real]] = [[] for _ in matrix]
        for k, row in enumerate(matrix):
            taken = list(map(times, self.lower[k], unscaled[k]))
            pivot = named(minus(row[k], total(taken)), f"pivot_{k}")
            null, below = vanishes(pivot), range(k + 1, len(matrix))
            for i in below:
                taken = list(map(times, self.lower[i], unscaled[k][:k]))
                unscaled[i].append(minus(row[i], total(taken)))
                # Beside a null pivot, a semidefinite matrix has nothing left.
                null &= vanishes(unscaled[i][k])
            reciprocal = ops.select(null, ZERO, ops.select(abs(pivot) > 0, 1 / pivot, NAN))
            self.null.append(named(null, f"null_{k}"))
            self.reciprocals.append(named(reciprocal, f"reciprocal_{k}"))
            for i in below:
                self.lower[i].append(times(unscaled[i][k], reciprocal))

    def forward(self, column: Vector) -> list[Real]:
        solved: list[Real] = []
        for entry, row in zip(column, self.lower, strict=True):
            solved.append(minus(entry, dot(row, solved)))
        return solved

    def forms(self, columns: Sequence[Vector], pairs: Sequence[tuple[int, int]]) -> list[Real]:
        solved = list(map(self.forward, columns))
        return [dot(map(times, solved[i], self.reciprocals), solved[j]) for i, j in pairs]

    def null_basis(self) -> list[Vector]:
        """Orthonormal vectors that span the null space, with zero vectors among them."""
        size, basis = len(self.null), list[Vector]()
        rows = zip(*(self.forward(_unit(i, size)) for i in range(size)), strict=True)
        for null, row in zip(self.null, rows, strict=True):
            rest = _without(row, basis)
            scale = ops.select(null, 1 / ops.sqrt(dot(rest, rest)), ZERO)
            basis.append([times(entry, scale) for entry in rest])
        return basis


def _without(vector: Vector, basis: Sequence[Vector]) -> Vector:
    for unit in basis:
        along = dot(unit, vector)
        vector = [minus(a, times(along, b)) for a, b in zip(vector, unit, strict=True)]
    return vector


def inverse_forms(
    matrix: Sequence[Vector],
    columns: Sequence[Vector],
    pairs: Sequence[tuple[int, int]],
    always_singular: bool,
) -> list[Real]:
    """`u' inv(J) v` for pairs of columns; for singular J, its limit from `J + eps I`.

    A zero must be exact, unless J is known to be singular at every point.
    """
    vanishes = _is_noise if always_singular else _is_nothing
    factors = _Factors(matrix, vanishes)

    def in_range(column: Vector) -> Real:
        pairs = zip(factors.null, factors.forward(column), strict=True)
        return reduce(and_, (~null | vanishes(entry) for null, entry in pairs))

    def singular() -> list[Real]:
        """The form tends to u' P v / eps + u' pinv(J) v, where P projects on the null space."""
        basis = factors.null_basis()
        along, inside = [[dot(q, u) for q in basis] for u in columns], list(map(in_range, columns))
        finite = factors.forms([_without(u, basis) for u in columns], pairs)
        limits = []
        for (i, j), value in zip(pairs, finite, strict=True):
            overlap = dot(along[i], along[j])
            sure = has_sure_sign(overlap) & (abs(value) < INF)
            infinite = ops.select(sure, ops.select(overlap > 0, INF, -INF), NAN)
            limits.append(ops.select(inside[i] | inside[j] | vanishes(overlap), value, infinite))
        return limits

    return ops.branch(reduce(or_, factors.null), singular, lambda: factors.forms(columns, pairs))
