"""Symmetric positive definite matrices, without sympy's slow general inverse."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial

import mpmath
import sympy as sp

from symcrb.algebra.logs import log_of
from symcrb.algebra.terms import tidy
from symcrb.deadline import TimeLimit, kept

_LARGEST_SYMBOLIC = 3
_MOST_SUMMANDS = 6


def symmetric(size: int, entry: Callable[[int, int], sp.Expr]) -> sp.ImmutableMatrix:
    """Computes each entry once."""
    upper = {(i, j): entry(i, j) for j in range(size) for i in range(j + 1)}
    return sp.ImmutableMatrix(size, size, lambda i, j: upper[min(i, j), max(i, j)])


def entrywise(matrix: sp.MatrixBase, change: Callable[[sp.Expr], sp.Expr]) -> sp.ImmutableMatrix:
    """Zeros stay as they are, and equal entries are changed once."""
    once = cache(change)
    entries = {at: once(entry) for at, entry in matrix.todok().items()}
    return sp.ImmutableMatrix.from_dok(*matrix.shape, entries)


def product(left: sp.Matrix, right: sp.Matrix) -> sp.Matrix:
    """With each entry multiplied out and collected. sympy's own product is far slower."""
    rows = right.todod()
    sums: dict[tuple[int, int], list[sp.Expr]] = defaultdict(list)
    for (i, k), a in left.todok().items():
        for j, b in rows.get(k, {}).items():
            sums[i, j] += [x * y for x in _summands(a) for y in _summands(b)]
    entries = {at: tidy(sp.Add(*parts)) for at, parts in sums.items()}
    return sp.Matrix.from_dok(left.rows, right.cols, entries)


@lru_cache(maxsize=2**14)
def _summands(entry: sp.Expr) -> tuple[sp.Expr, ...]:
    parts = sp.Add.make_args(sp.expand_mul(entry, deep=False))
    return parts if len(parts) <= _MOST_SUMMANDS else (entry,)


def trace_of_product(left: sp.Matrix, right: sp.Matrix, copies: Sequence[sp.Expr] = ()) -> sp.Expr:
    """With `copies`, coordinate i stands for `copies[i]` independent ones."""
    others = right.todok()
    pairs = ((i, e * others[j, i]) for (i, j), e in left.todok().items() if (j, i) in others)
    return sp.Add(*(copies[i] * term if copies else term for i, term in pairs))


def inverse(matrix: sp.ImmutableMatrix) -> sp.ImmutableMatrix | None:
    """Written out, if every block is small or a multiple of numbers."""
    entries: dict[tuple[int, int], sp.Expr] = {}
    for block in matrix.connected_components():
        scale, shape = _scale_and_shape(matrix.extract(block, block))
        if (inverted := _invert(shape)) is None:
            return None
        entries |= {(block[i], block[j]): e / scale for (i, j), e in inverted.todok().items()}
    return sp.ImmutableMatrix.from_dok(*matrix.shape, entries)


def log_determinant(matrix: sp.ImmutableMatrix) -> sp.Expr:
    total = []
    for block in matrix.connected_components():
        scale, shape = _scale_and_shape(matrix.extract(block, block))
        if shape.rows <= _LARGEST_SYMBOLIC:
            rest = log_of(tidy(shape.det(method="berkowitz")))
        else:
            rest = sp.log(sp.Determinant(shape), evaluate=False)
        total.append(shape.rows * log_of(scale) + rest)
    return sp.Add(*total)


def _scale_and_shape(block: sp.ImmutableMatrix) -> tuple[sp.Expr, sp.ImmutableMatrix]:
    """A covariance is often one symbol times known numbers."""
    scale = block[0].as_independent(*block.free_symbols, as_Add=False)[1]
    shape = block / scale
    return (sp.S.One, block) if shape.free_symbols else (scale, shape)


@partial(kept, size=64)
def _invert(block: sp.ImmutableMatrix) -> sp.ImmutableMatrix | None:
    if all(entry.is_Rational for entry in block) and block.rows <= 12:
        return block.inv(method="DM")
    if not block.free_symbols and block.rows > _LARGEST_SYMBOLIC:
        with mpmath.workdps(60):
            inverted = mpmath.matrix(block.evalf(60).tolist()) ** -1
            return sp.ImmutableMatrix(inverted.tolist()).evalf(30)
    if block.rows <= _LARGEST_SYMBOLIC:
        determinant = tidy(block.det(method="berkowitz"))
        return block.adjugate().applyfunc(lambda entry: tidy(entry / determinant))
    if len(block.free_symbols) > 3 or block.has(sp.Function, sp.Float):
        return None
    return TimeLimit.INVERSE.attempt(lambda: block.inv(method="DM").applyfunc(sp.factor))
