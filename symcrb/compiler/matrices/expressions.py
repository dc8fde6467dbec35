"""Build and rewrite matrix expressions, without sympy's evaluation, which writes entries out.

`held` leaves only these nodes: Listed, FunctionMatrix, MatrixSymbol, Identity, ZeroMatrix, MatAdd,
MatMul, HadamardProduct, Inverse, Adjoint, Transpose, and DiagMatrix of a column.
"""

from collections.abc import Callable
from functools import cache, lru_cache, reduce
from operator import add, mul
from typing import Any, TypeAlias

import sympy as sp
from sympy.matrices.expressions import DiagMatrix, HadamardProduct

from symcrb.compiler.kernels import symbols_of
from symcrb.compiler.matrices.listed import Form, Listed

Matrix: TypeAlias = sp.MatrixExpr
_KEPT = 4096
_LEAST_PENCIL, _LONGEST_PENCIL = 16, 16  # rows, for splitting a matrix to pay; and terms


def held(matrix: Any) -> Matrix:
    """A user's matrix, in the nodes that can be differentiated and evaluated."""
    return _held(matrix) if isinstance(matrix, sp.Basic) else _listed(matrix)


@lru_cache(maxsize=64)
def _held(matrix: Any) -> Matrix:
    if isinstance(matrix, sp.MatrixBase):
        return _listed(matrix)
    if isinstance(matrix, Listed | sp.MatrixSymbol | sp.Identity | sp.ZeroMatrix):
        return matrix
    if isinstance(matrix, sp.FunctionMatrix):
        return _function(*matrix.args)
    if isinstance(matrix, sp.OneMatrix):
        return _function(matrix.rows, matrix.cols, sp.Lambda(sp.symbols("i j"), 1))
    if isinstance(matrix, sp.MatPow) and matrix.exp.is_Integer:  # Inverse is one too
        base = _held(matrix.base)
        return _power(inverse(base) if matrix.exp < 0 else base, abs(int(matrix.exp)))
    if isinstance(matrix, DiagMatrix):
        vector = _held(matrix.args[0])
        return DiagMatrix(vector if vector.cols == 1 else sp.Transpose(vector))
    if isinstance(matrix, sp.MatMul):
        return times(*(_held(arg) if arg.is_Matrix else arg for arg in matrix.args))
    if isinstance(matrix, sp.MatAdd | HadamardProduct | sp.Adjoint | sp.Transpose):
        return rebuilt(matrix, *map(_held, matrix.args))
    return _listed(matrix.as_explicit())


def _listed(matrix: sp.MatrixBase) -> Matrix:
    entries, (rows, columns) = matrix.todok(), matrix.shape
    if not entries:
        return sp.ZeroMatrix(rows, columns)
    if rows != columns or rows == 1 or any(i != j for i, j in entries):
        return _split(Listed.of(rows, columns, entries))
    if len(entries) == rows and len(set(entries.values())) == 1:
        return times(entries[0, 0], sp.Identity(rows))
    return DiagMatrix(Listed.of(rows, 1, {(i, 0): entry for (i, _), entry in entries.items()}))


def _function(rows: sp.Expr, columns: sp.Expr, function: sp.Lambda) -> Matrix:
    i, j = (sp.Symbol(s.name, integer=True, nonnegative=True) for s in function.variables)
    body = function.expr.xreplace(dict(zip(function.variables, (i, j), strict=True)))
    if rows == columns != 1 and sp.KroneckerDelta(i, j) in sp.Mul.make_args(body):
        return DiagMatrix(sp.FunctionMatrix(rows, 1, sp.Lambda((i, j), body.xreplace({j: i}))))
    return _split(sp.FunctionMatrix(rows, columns, sp.Lambda((i, j), body)))


def _split(leaf: Matrix) -> Matrix:
    """As scalars times constant matrices, if it is a few of those. Many points then share them."""
    if min(leaf.shape) < _LEAST_PENCIL or not inputs_of(leaf):
        return leaf
    if isinstance(leaf, Listed):
        terms = [
            (scale, Listed.of_forms(leaf.rows, leaf.cols, [Form(rest, members)]))
            for template, members in leaf.forms
            for scale, rest in [template.as_independent(*members.slots, as_Add=False)]
        ]
    else:
        indices, terms = leaf.lamda.variables, []
        for term in _summands(leaf.lamda.expr):
            scale, rest = term.as_independent(*indices, as_Add=False)
            terms.append((scale, sp.FunctionMatrix(*leaf.shape, sp.Lambda(indices, rest))))
    if len(terms) > _LONGEST_PENCIL or any(inputs_of(constant) for _, constant in terms):
        return leaf
    return plus(*(times(scale, constant) for scale, constant in terms))


def _summands(formula: sp.Expr) -> list[sp.Expr]:
    if not isinstance(formula, sp.Piecewise):
        return list(sp.Add.make_args(formula))
    branches = list(enumerate(formula.args))
    return [
        value * sp.Piecewise(*((int(k == m), where) for m, (_, where) in branches))
        for k, (value, _) in branches
        if value != 0
    ]


@lru_cache(maxsize=_KEPT)
def pencil(matrix: Matrix) -> list[tuple[sp.Expr, Matrix]] | None:
    """The scalars and the constant matrices of which it is the sum, if it is one."""
    if isinstance(matrix, sp.MatAdd):
        parts = list(map(pencil, matrix.args))
        return None if None in parts else [term for part in parts for term in part or ()]
    if isinstance(matrix, sp.MatMul) and len(parts_of(matrix)) == 1:
        scale, terms = matrix.args[0], pencil(matrix.args[1])
        return terms and [(scale * c, constant) for c, constant in terms]
    if isinstance(matrix, sp.Transpose | sp.Adjoint) and (terms := pencil(matrix.arg)):
        turned = sp.conjugate if isinstance(matrix, sp.Adjoint) else sp.Id
        return [(turned(c), matrix.func(constant)) for c, constant in terms]
    return None if inputs_of(matrix) else [(sp.S.One, matrix)]


def _power(base: Matrix, exponent: int) -> Matrix:
    if exponent < 2:
        return base if exponent else sp.Identity(base.rows)
    return times(_power(base, exponent // 2), _power(base, exponent - exponent // 2))


def is_zero(part: sp.Basic) -> bool:
    return isinstance(part, sp.ZeroMatrix) or part is sp.S.Zero


def plus(*terms: Matrix) -> Matrix:
    kept = [term for term in terms if not is_zero(term)] or terms[:1]
    return kept[0] if len(kept) == 1 else sp.MatAdd(*kept)


def times(*factors: Any) -> Matrix:
    """Of scalars and matrices. A factor that is a product stays one, so that it can be shared."""
    matrices = [factor for factor in factors if factor.is_Matrix]
    scale = sp.Mul(*(factor for factor in factors if not factor.is_Matrix))
    if any(map(is_zero, (scale, *matrices))):
        return sp.ZeroMatrix(matrices[0].rows, matrices[-1].cols)
    kept = [matrix for matrix in matrices if not isinstance(matrix, sp.Identity)] or matrices[:1]
    kept = kept if scale == 1 else [scale, *kept]
    return kept[0] if len(kept) == 1 else sp.Basic.__new__(sp.MatMul, *kept)


def applied(matrix: Matrix, column: Matrix) -> Matrix:
    """Factor by factor, and term by term, so that no matrix is formed for each point."""
    if isinstance(matrix, sp.MatMul) and not is_diagonal(matrix):
        for factor in reversed(matrix.args):
            column = applied(factor, column) if factor.is_Matrix else times(factor, column)
        return column
    if not is_diagonal(matrix) and (terms := pencil(matrix)):
        return plus(*(times(scale, times(constant, column)) for scale, constant in terms))
    return times(matrix, column)


def adjoint(matrix: Matrix) -> Matrix:
    return sp.ZeroMatrix(matrix.cols, matrix.rows) if is_zero(matrix) else sp.Adjoint(matrix)


def inverse(matrix: Matrix) -> Matrix:
    """A covariance that is written as the inverse of a precision is not inverted twice."""
    if isinstance(matrix, sp.Inverse | sp.Identity):
        return matrix.arg if isinstance(matrix, sp.Inverse) else matrix
    if isinstance(matrix, sp.Adjoint | sp.Transpose):
        return matrix.func(inverse(matrix.arg))
    if square_factors(matrix):
        return times(*(inverse(f) if f.is_Matrix else 1 / f for f in reversed(matrix.args)))
    return sp.Inverse(matrix)


def inverses_in(matrix: Matrix) -> int:
    """How many matrices must be inverted to find it."""
    return sum(not is_diagonal(part) for part in matrix.atoms(sp.Inverse))


def square_factors(matrix: Matrix) -> bool:
    """Whether it is a product that can be inverted, or have its determinant taken, in parts."""
    return isinstance(matrix, sp.MatMul) and all(
        factor.rows == factor.cols for factor in matrix.args if factor.is_Matrix
    )


def rebuilt(matrix: Matrix, *args: Any) -> Matrix:
    """A node that holds other matrices, with new ones."""
    if isinstance(matrix, sp.MatMul | sp.MatAdd):
        return (times if isinstance(matrix, sp.MatMul) else plus)(*args)
    if any(map(is_zero, args)) and not isinstance(matrix, sp.Inverse):
        return sp.ZeroMatrix(*matrix.shape)
    return sp.Basic.__new__(sp.Inverse, *args) if matrix.is_Inverse else matrix.func(*args)


def with_formulas(leaf: Matrix, change: Callable[[sp.Expr], sp.Expr]) -> Matrix:
    """A Listed or a FunctionMatrix, with its few formulas changed."""
    if isinstance(leaf, Listed):
        formulas = list(map(change, leaf.templates))
        changed = leaf.with_templates(formulas)
    else:
        formulas = [change(leaf.lamda.expr)]
        changed = sp.FunctionMatrix(*leaf.shape, sp.Lambda(leaf.lamda.variables, *formulas))
    return sp.ZeroMatrix(*leaf.shape) if all(map(is_zero, formulas)) else changed


def mapped(
    matrix: Matrix,
    change: Callable[[sp.Expr], sp.Expr],
    by_entry: Callable[[Listed], bool] = lambda leaf: False,
) -> Matrix:
    """With each scalar formula in it changed, or else each entry of the leaves that need that."""

    @cache
    def visit(node: Any) -> Any:
        if not node.is_Matrix:
            return change(node)
        if isinstance(node, Listed) and by_entry(node):
            entries = node.as_explicit().todok().items()
            return Listed.of(node.rows, node.cols, {at: change(entry) for at, entry in entries})
        if isinstance(node, Listed | sp.FunctionMatrix):
            return with_formulas(node, change)
        return rebuilt(node, *map(visit, node.args)) if parts_of(node) else node

    return visit(matrix)


def parts_of(matrix: Matrix) -> list[Matrix]:
    return [arg for arg in matrix.args if getattr(arg, "is_Matrix", False)]


def leaves_of(*matrices: Matrix) -> list[sp.Basic]:
    """The scalar factors, and the matrices that hold no others."""
    found, stack = {}, list(matrices)
    while stack:
        if (node := stack.pop()) not in found:
            found[node] = is_leaf = not (node.is_Matrix and parts_of(node))
            stack += (
                ()
                if is_leaf
                else node.args[:1]
                if node.is_Matrix and node.is_Inverse
                else node.args
            )
    return [node for node, is_leaf in found.items() if is_leaf]


def written(matrix: Matrix) -> Matrix:
    """In sympy's own nodes, with its explicit matrices as they were given."""
    return _written(matrix) if matrix.has(Listed) else matrix


@lru_cache(maxsize=256)
def _written(matrix: Matrix) -> Matrix:
    if isinstance(matrix, Listed):
        return matrix.as_explicit()
    return matrix.func(*(written(arg) if arg.is_Matrix else arg for arg in matrix.args))


@lru_cache(maxsize=256)
def entries_of(matrix: Matrix) -> sp.Matrix:
    """Written out. sympy's own way visits every zero, for every entry of a product."""
    rows, columns = map(int, matrix.shape)
    if isinstance(matrix, sp.Identity | sp.ZeroMatrix):
        return sp.eye(rows) if matrix.is_Identity else sp.zeros(rows, columns)
    if isinstance(matrix, Listed) or not parts_of(matrix):
        return sp.Matrix(matrix.as_explicit())
    first, *others = args = [entries_of(x) if x.is_Matrix else x for x in matrix.args]
    if isinstance(matrix, DiagMatrix) or (matrix.is_Inverse and is_diagonal(matrix)):
        power = -1 if matrix.is_Inverse else 1
        diagonal = {(i, i): entry**power for (i, _), entry in first.todok().items()}
        return sp.Matrix.from_dok(rows, columns, diagonal)
    if isinstance(matrix, sp.MatMul | sp.MatAdd):
        return reduce(mul if matrix.is_MatMul else add, args)
    if isinstance(matrix, HadamardProduct):
        return reduce(sp.Matrix.multiply_elementwise, others, first)
    return (
        first.inv() if matrix.is_Inverse else first.H if isinstance(matrix, sp.Adjoint) else first.T
    )


@lru_cache(maxsize=_KEPT)
def is_diagonal(matrix: Matrix) -> bool:
    """By its structure, whatever the values."""
    if isinstance(matrix, sp.Identity | DiagMatrix):
        return True
    return bool(parts := parts_of(matrix)) and all(map(is_diagonal, parts))


@lru_cache(maxsize=_KEPT)
def inputs_of(expr: sp.Basic) -> frozenset[sp.Symbol]:
    """With a symbol for each array."""
    return frozenset(symbols_of(expr))
