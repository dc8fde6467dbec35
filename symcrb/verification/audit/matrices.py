"""A declared mean or covariance, and its derivatives, by the product rule on plain numbers."""

from collections.abc import Sequence
from functools import lru_cache, reduce
from typing import Any

import numpy as np
import sympy as sp
from sympy.matrices.expressions import DiagMatrix, HadamardProduct

from symcrb.verification.audit.arrays import evaluator, in_real_symbols
from symcrb.verification.audit.subject import Unauditable, Values

_MOST_WRITTEN = 40_000  # entries


def with_slopes(matrix: Any, values: Values, unknowns: Sequence[sp.Symbol]) -> np.ndarray:
    """A stack: its value, and then its derivative in each unknown. A scalar is 1 x 1."""
    value, count = evaluator(values), 1 + len(unknowns)

    def of(node: Any) -> np.ndarray:
        if not node.is_Matrix:
            return np.reshape([value(f) for f in _slopes(node, tuple(unknowns))], (count, 1, 1))
        shape = tuple(int(value(sp.S(length))) for length in node.shape)
        stack = np.zeros((count, *shape), complex)
        if isinstance(node, sp.MatrixBase):
            for (i, j), entry in node.todok().items():
                stack[:, i, j] = of(entry)[:, 0, 0]
        elif isinstance(node, sp.MatrixSymbol):
            stack[0] = np.reshape(values[node.name], shape)
        elif isinstance(node, sp.Identity | sp.ZeroMatrix | sp.OneMatrix):
            stack[0] = np.eye(shape[0]) if node.is_Identity else not node.is_ZeroMatrix
        elif isinstance(node, sp.FunctionMatrix):
            places = [sp.Symbol(f"{axis} of a matrix", real=True) for axis in ("row", "column")]
            grid = dict(zip(map(str, places), np.indices(shape, float), strict=True))
            formulas = _slopes(node.lamda(*places), tuple(unknowns))
            for layer, found in zip(stack, map(evaluator(values | grid), formulas), strict=True):
                layer[:] = found
        elif (combined := _combined(node, of)) is not None:
            return combined
        elif np.prod(shape) <= _MOST_WRITTEN and all(sp.S(n).is_Integer for n in node.shape):
            return of(node.as_explicit())
        else:
            raise Unauditable(f"the audit cannot evaluate a large {type(node).__name__}")
        return stack

    return of(matrix)


def _combined(node: Any, of: Any) -> np.ndarray | None:
    if isinstance(node, sp.MatAdd):
        return reduce(np.add, map(of, node.args))
    if isinstance(node, sp.MatMul | HadamardProduct):
        product = np.matmul if isinstance(node, sp.MatMul) else np.multiply
        total = reduce(
            lambda a, b: _times(a, b, product), (of(a) for a in node.args if a.is_Matrix)
        )
        scalars = (of(arg) for arg in node.args if not arg.is_Matrix)
        return reduce(lambda a, b: _times(a, b, np.multiply), scalars, total)
    if isinstance(node, sp.MatPow) and node.exp.is_Integer and node.exp != 0:  # Inverse is one too
        base = of(node.base)
        if node.exp < 0:
            inverse = np.linalg.inv(base[0])
            base = np.concatenate([inverse[None], -inverse @ base[1:] @ inverse])
        return reduce(lambda a, b: _times(a, b, np.matmul), [base] * abs(int(node.exp)))
    if isinstance(node, sp.Transpose | sp.Adjoint):
        turned = of(node.args[0]).swapaxes(1, 2)
        return turned.conj() if isinstance(node, sp.Adjoint) else turned
    if isinstance(node, DiagMatrix):
        return np.array([np.diag(layer.ravel()) for layer in of(node.args[0])])
    return None


def _times(a: np.ndarray, b: np.ndarray, product: np.ufunc) -> np.ndarray:
    return np.concatenate([product(a[:1], b[:1]), product(a[1:], b[0]) + product(a[0], b[1:])])


@lru_cache(maxsize=2**14)
def _slopes(formula: sp.Expr, unknowns: tuple[sp.Symbol, ...]) -> list[sp.Expr]:
    formula = in_real_symbols(formula)
    return [formula, *(formula.diff(unknown) for unknown in unknowns)]
