"""Derivatives of matrix expressions in a real symbol."""

from functools import lru_cache

import sympy as sp
from sympy.core.function import ArgumentIndexError
from sympy.matrices.expressions import HadamardProduct

from symcrb.compiler.matrices.expressions import (
    Matrix,
    applied,
    inputs_of,
    plus,
    rebuilt,
    times,
    with_formulas,
)
from symcrb.compiler.matrices.listed import Listed


@lru_cache(maxsize=4096)
def derivative(matrix: Matrix, symbol: sp.Symbol) -> Matrix:
    assert symbol.is_Symbol  # anything else would pass for absent
    if symbol not in inputs_of(matrix) or isinstance(matrix, sp.MatrixSymbol):
        return sp.ZeroMatrix(*matrix.shape)
    if isinstance(matrix, Listed | sp.FunctionMatrix):
        return with_formulas(matrix, lambda formula: slope(formula, symbol))
    if isinstance(matrix, sp.Inverse):
        return times(sp.S.NegativeOne, matrix, derivative(matrix.arg, symbol), matrix)
    args = matrix.args
    changes = [(derivative if arg.is_Matrix else slope)(arg, symbol) for arg in args]
    if isinstance(matrix, sp.MatMul) and len(args) == 2 and args[0].is_Matrix and matrix.cols == 1:
        return plus(applied(changes[0], args[1]), times(args[0], changes[1]))
    if isinstance(matrix, sp.MatMul | HadamardProduct):
        return plus(*(rebuilt(matrix, *args[:i], c, *args[i + 1 :]) for i, c in enumerate(changes)))
    return rebuilt(matrix, *changes)


@lru_cache(maxsize=2**14)
def slope(formula: sp.Expr, symbol: sp.Symbol) -> sp.Expr:
    """The derivative of a formula that serves many entries.

    It must hold where the formula degenerates too, as `r**abs(i - j)` and `sinc(w*(i - j))` do on
    the diagonal, where sympy's own derivative is 0/0.
    """
    if not formula.has_xfree({symbol}):
        return sp.S.Zero
    if formula.is_Symbol:
        return sp.S.One
    if isinstance(formula, sp.Piecewise):
        # A branch for one value, as at a removable 0/0, has no slope of its own.
        lone = (test for test in formula.atoms(sp.Eq, sp.Ne) if test.has_xfree({symbol}))
        rule = {test: sp.sympify(isinstance(test, sp.Ne)) for test in lone}
        return sp.Piecewise(*((slope(e, symbol), c.xreplace(rule)) for e, c in formula.args))
    if not (formula.is_Add or formula.is_Mul or formula.is_Pow or formula.is_Function):
        return formula.diff(symbol)
    args, changes = formula.args, [slope(arg, symbol) for arg in formula.args]
    if formula.is_Add or isinstance(formula, sp.re | sp.im | sp.conjugate):
        return formula.func(*changes)
    try:
        return sp.Add(*(_through(formula, args, i, c) for i, c in enumerate(changes) if c != 0))
    except ArgumentIndexError:  # as in the order of a Bessel function, which kernels difference
        return formula.diff(symbol)


def _through(formula: sp.Expr, args: tuple[sp.Expr, ...], i: int, change: sp.Expr) -> sp.Expr:
    """The part of the derivative that comes through one argument."""
    u = args[0]
    if formula.is_Mul:
        return sp.Mul(*args[:i], change, *args[i + 1 :])
    if formula.is_Pow and i == 1:
        return _zero_where(u, formula * sp.log(u) * change)
    if formula.is_Pow:
        total = args[1] * u ** (args[1] - 1) * change
        if args[1].is_integer:
            return _zero_where(args[1], total)
        return total if u.is_positive else _zero_where(change, _zero_where(args[1], total))
    if isinstance(formula, sp.sinc):
        return _zero_where(u, (sp.cos(u) - sp.sin(u) / u) / u * change)
    if isinstance(formula, sp.Abs):
        if u.has(sp.I):
            return _zero_where(formula, sp.re(sp.conjugate(u) * change, evaluate=False) / formula)
        return sp.sign(u) * change
    if isinstance(formula, sp.sign | sp.Heaviside | sp.floor | sp.ceiling):
        return sp.S.Zero
    return formula.fdiff(i + 1) * change


def _zero_where(test: sp.Expr, value: sp.Expr) -> sp.Expr:
    if test.is_zero is False:
        return value
    return sp.Piecewise((0, sp.Eq(test, 0, evaluate=False)), (value, True), evaluate=False)
