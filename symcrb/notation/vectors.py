"""Forms in the entries of a vector, as inner products, norms and projections."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import sympy as sp

from symcrb.algebra.terms import terms, tidy
from symcrb.moments.formula.quadratic import degree
from symcrb.notation.glossary import Glossary
from symcrb.notation.members import with_moduli
from symcrb.notation.nodes import (
    ByEntry,
    IdentityOf,
    InnerProduct,
    MatrixProduct,
    MatrixSum,
    Projection,
    SquaredNorm,
    entrywise,
    is_calculation,
)

Vectors = Mapping[sp.Symbol, Sequence[sp.Expr]]  # each, with its entries
_FEWEST_SQUARES, _FEWEST_WEIGHTS = 3, 5  # fewer are plainer written out
_MOST_LISTED, _HIGHEST_DEGREE = 5, 3


def with_vectors(value: Any, vectors: Vectors, glossary: Glossary) -> Any:
    value = entrywise(with_moduli, value)
    for vector, entries in vectors.items():
        value = entrywise(_Forms(vector, entries, glossary).written, value)
    return value


def by_formula(column: sp.ImmutableMatrix, glossary: Glossary) -> Any:
    """A long column whose entries are a polynomial in their index, as that; any other as it is."""
    if column.cols > 1 or column.rows <= _MOST_LISTED:
        return column
    i = sp.Symbol(glossary.letters.symbol("member").name, integer=True)
    steps, formula = list(column), sp.S.Zero
    for order in range(_HIGHEST_DEGREE + 1):  # Newton's forward differences
        formula += steps[0] * sp.expand_func(sp.binomial(i, order))
        steps = [b - a for a, b in pairwise(steps)]
        if not any(steps):
            return ByEntry(tidy(formula), i, i, column.rows, 1)
    return column


class _Forms:
    def __init__(self, vector: sp.Symbol, entries: Sequence[sp.Expr], glossary: Glossary) -> None:
        self.vector, self.entries, self.glossary = vector, list(entries), glossary

    def written(self, expr: Any) -> Any:
        if len(expr.free_symbols.intersection(self.entries)) < _FEWEST_SQUARES:
            return expr
        if expr.is_Add and (whole := self._moduli(expr) or self._polynomial(expr)) is not None:
            return whole
        is_open = is_calculation(expr) or not isinstance(expr, sp.Expr) or expr.is_Piecewise
        return expr.func(*map(self.written, expr.args)) if is_open else expr

    def _moduli(self, total: sp.Add) -> sp.Expr | None:
        squares = [sp.Abs(entry) ** 2 for entry in self.entries]
        scale = total.coeff(squares[0])
        if scale == 0 or not all(scale * square in total.args for square in squares):
            return None
        return total - sp.Add(*(scale * s for s in squares)) + scale * SquaredNorm(self.vector)

    def _polynomial(self, total: sp.Add) -> sp.Expr | None:
        x = self.entries
        if not all(entry.is_real for entry in x) or degree(total, set(x)) > 2:
            return None
        parts = {atom: tidy(scale) for atom, scale in terms(total, *x).items()}
        weights = sp.ImmutableMatrix([parts.pop(entry, 0) for entry in x])
        constant = parts.pop(sp.S.One, sp.S.Zero)
        if not parts:
            return None if (line := self._inner(weights)) is None else line + constant
        form = sp.ImmutableMatrix(
            len(x), len(x), lambda i, j: parts.get(x[i] * x[j], sp.S.Zero) / (1 + (i != j))
        )
        return self._norm(form, weights, constant)

    def _inner(self, weights: sp.ImmutableMatrix) -> sp.Expr | None:
        nonzero = [weight for weight in weights if weight != 0]
        if len(nonzero) < _FEWEST_WEIGHTS:
            return None
        column = (weights / nonzero[0]).applyfunc(tidy)
        if column.free_symbols:
            return None
        return nonzero[0] * InnerProduct(self._column(column), self.vector)

    def _norm(self, form: Any, weights: sp.ImmutableMatrix, constant: sp.Expr) -> sp.Expr | None:
        """If the form is a multiple of a projection, perhaps about a centre."""
        unit = next(iter(form.todok().values()))
        shape = (form / unit).applyfunc(tidy)
        if not all(entry.is_Rational for entry in shape) or shape.trace() == 0:
            return None
        level = (shape * shape).trace() / shape.trace()
        projection, scale, inside = shape / level, unit * level, self.vector
        centre = (weights / (-2 * scale)).applyfunc(tidy)
        is_whole = projection == sp.eye(form.rows)
        if projection * projection != projection or (projection.is_diagonal() and not is_whole):
            return None
        if any((projection * centre - centre).expand()):
            return None
        if any(centre):
            inside = MatrixSum(inside, MatrixProduct(-1, self._column(centre)))
            constant = tidy(sp.expand(constant - scale * centre.dot(centre)))
        if not is_whole:
            inside = MatrixProduct(1, self._projection(projection), inside)
        return scale * SquaredNorm(inside) + constant

    def _column(self, column: sp.ImmutableMatrix) -> sp.Expr:
        return self.glossary.name("column", by_formula(column, self.glossary))

    def _projection(self, matrix: sp.ImmutableMatrix) -> sp.Expr:
        """A large one is given by a basis of its range, or of the rest of the space."""
        size, name = matrix.rows, self.glossary.name
        if size <= _MOST_LISTED:
            return name("projection", matrix)
        is_rest = 2 * matrix.trace() > size
        rows, pivots = (sp.eye(size) - matrix if is_rest else matrix).rref()
        onto = Projection(*(self._column(rows[k, :].T.as_immutable()) for k in range(len(pivots))))
        rest = MatrixSum(IdentityOf(size), MatrixProduct(-1, onto))
        return name("projection", rest if is_rest else onto)
