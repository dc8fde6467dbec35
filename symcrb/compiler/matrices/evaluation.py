"""The value of a matrix expression, in floats or in long integers."""

from collections.abc import Callable, Sequence
from functools import lru_cache, reduce
from operator import add, mul
from typing import Any, NamedTuple, Protocol

import numpy as np
import sympy as sp
from sympy.matrices.expressions import DiagMatrix, HadamardProduct

from symcrb.compiler.kernels import Program
from symcrb.compiler.matrices.expressions import Matrix, inputs_of, is_diagonal
from symcrb.compiler.matrices.listed import AlikeEntries, Form, Listed, without_slots

_ONE_PLACE = AlikeEntries((), [()], np.zeros(1, int), np.zeros(1, int))


class TraceTerm(NamedTuple):
    """`weight Re tr(left right)`; or with no `right`, `weight log det left`.

    That log is NaN in float64 unless the matrix is positive definite.
    """

    weight: int
    left: Matrix
    right: Matrix | None = None


class MatrixArithmetic(Protocol):
    """Its matrices have `+`, `*`, `@`, `moved`, `conjugate`, `inverse`, `reciprocal`, `dot`,
    `log_determinant` and `log_product`."""

    def leaf(self, forms: Sequence[Form], shape: tuple[int, int]) -> Any: ...

    def array(self, name: str, shape: tuple[int, int]) -> Any: ...


class MatrixEvaluation:
    """Each part is found once. A diagonal matrix is kept as a column, or as one number."""

    def __init__(self, arithmetic: MatrixArithmetic) -> None:
        self.arithmetic = arithmetic
        self.known: dict[sp.Basic, Any] = {}

    def term(self, term: TraceTerm) -> Any:
        """Without its weight."""
        _, left, right = term
        if right is None and is_diagonal(left):
            return self.diagonal(left).log_product()
        if right is None:
            return self.value(left).log_determinant()
        if is_diagonal(left) or is_diagonal(right):
            return self.diagonal(left).dot(self.diagonal(right))
        return self.value(left).dot(self.value(right).moved(_transposed))

    def diagonal(self, matrix: Matrix) -> Any:
        if not is_diagonal(matrix):
            return self.value(matrix).moved(lambda a: np.diagonal(a, 0, -2, -1)[..., None])
        size = int(matrix.rows)
        return self.value(matrix).moved(lambda a: np.broadcast_to(a, (*a.shape[:-2], size, 1)))

    def dense(self, matrix: Matrix) -> Any:
        if not is_diagonal(matrix):
            return self.value(matrix)
        return self.diagonal(matrix).moved(lambda a: np.where(np.eye(a.shape[-2]), a, 0))

    def value(self, expr: sp.Basic) -> Any:
        if expr not in self.known:
            self.known[expr] = self._found(expr)
        return self.known[expr]

    def _found(self, expr: Any) -> Any:
        if not expr.is_Matrix:
            return self.arithmetic.leaf([Form(expr, _ONE_PLACE)], (1, 1))
        if isinstance(expr, sp.Identity):
            return self.value(sp.S.One)
        shape, diagonal = (int(expr.rows), int(expr.cols)), is_diagonal(expr)
        if isinstance(expr, sp.MatrixSymbol):
            return self.arithmetic.array(expr.name, shape)
        if isinstance(expr, Listed | sp.FunctionMatrix | sp.ZeroMatrix):
            return self.arithmetic.leaf(forms_of(expr), shape)
        if isinstance(expr, sp.MatMul):
            return self._product(expr)
        if isinstance(expr, sp.MatAdd | HadamardProduct):
            parts = map(self.value if diagonal else self.dense, expr.args)
            return reduce(add if isinstance(expr, sp.MatAdd) else mul, parts)
        if isinstance(expr, DiagMatrix):
            return self.dense(expr.args[0])
        inner = self.value(expr.args[0])
        if isinstance(expr, sp.Inverse):
            return inner.reciprocal() if diagonal else inner.inverse()
        inner = inner.conjugate() if isinstance(expr, sp.Adjoint) else inner
        return inner if diagonal else inner.moved(_transposed)

    def _product(self, product: sp.MatMul) -> Any:
        """From its narrower end."""
        backward = bool(product.cols <= product.rows)
        total, is_full = None, False
        for factor in reversed(product.args) if backward else product.args:
            value, full = self.value(factor), factor.is_Matrix and not is_diagonal(factor)
            if total is not None:
                (left, left_full), (right, right_full) = [(total, is_full), (value, full)][
                    :: -1 if backward else 1
                ]
                if left_full and right_full:
                    value = left @ right
                else:
                    value = left * (right.moved(_transposed) if left_full else right)
            total, is_full = value, is_full or full
        return total


def _transposed(array: np.ndarray) -> np.ndarray:
    return array.swapaxes(-1, -2)


Move = Callable[[np.ndarray], np.ndarray]  # it only rearranges entries


@lru_cache(maxsize=64)
def forms_of(leaf: Matrix) -> list[Form]:
    if not isinstance(leaf, sp.FunctionMatrix):
        return leaf.forms if isinstance(leaf, Listed) else []
    (i, j), body, step = leaf.lamda.variables, leaf.lamda.expr, sp.Dummy(integer=True)
    rows, columns = map(int, leaf.shape)
    places = np.arange(rows * columns)
    grid = np.stack(np.divmod(places, columns), axis=1)
    if min(rows, columns) == 1 or body.xreplace({i: i + step, j: j + step}).has(step):
        return [Form(body, AlikeEntries((i, j), grid, places, places))]
    lags = np.arange(1 - columns, rows)  # a Toeplitz matrix has one entry for each
    edge = np.stack([np.maximum(lags, 0), np.maximum(-lags, 0)], axis=1)
    return [Form(body, AlikeEntries((i, j), edge, places, grid[:, 0] - grid[:, 1] + columns - 1))]


@lru_cache(maxsize=1024)
def compiled(template: sp.Expr, slots: tuple[sp.Symbol, ...]) -> Program:
    """Its arguments are the slots, and then the others."""
    others = without_slots(inputs_of(template)) - set(slots)
    return Program([template], [*slots, *sorted(others, key=str)])
