"""What written-out formulas hold, beside sympy's own objects."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import sympy as sp
from sympy.printing.precedence import PRECEDENCE

from symcrb.special import phi

estimate = sp.Function("estimate")  # a label: the parameter with a hat


class Equation(NamedTuple):
    """A label, and the expression, matrix or condition that it stands for."""

    label: sp.Expr
    value: Any


class Applied(sp.Function):
    """`Applied(name, *variables)`: a named quantity that depends on variables of integration."""


class MatrixEntry(sp.Function):
    """`MatrixEntry(name, *indices)`: an entry of a named matrix or column."""


class InverseOf(sp.Function):
    """`InverseOf(J, u, v)`: u' inv(J) v, for names; or, for two integers, that entry of inv(J)."""


class TraceOf(sp.Function):
    """`TraceOf(R, A, B, ...)`: the real part of tr(inv(R) A inv(R) B ...), for names."""


class Slope(sp.Function):
    """`Slope(R, symbol)`: the partial derivative of a named matrix."""


class _Whole(sp.Expr):
    """Of matrices. No algebra is done on it, and its parts stay in order."""

    is_commutative = True

    def __new__(cls, *args: Any) -> Any:
        return super().__new__(cls, *map(sp.sympify, args))


class MatrixSum(_Whole):
    """`MatrixSum(*terms)`."""


class MatrixProduct(_Whole):
    """`MatrixProduct(scalar, *matrices)`."""


class EntrywiseProduct(_Whole):
    """Hadamard's."""


class MatrixPower(_Whole):
    """`MatrixPower(matrix, mark)`, where the mark is a `Str`: -1, H or T."""


class DiagonalOf(_Whole):
    """The diagonal matrix that holds a column."""


class IdentityOf(_Whole):
    """`IdentityOf(rows)`."""


class UnitColumn(_Whole):
    """`UnitColumn(row)`."""


class RealTrace(_Whole):
    """The real part of a matrix's trace."""


class LogDeterminant(_Whole):
    """The log of the modulus of a matrix's determinant."""


class ByEntry(_Whole):
    """`ByEntry(formula, i, j, rows, columns)`: a matrix by its entry at i and j, counted from 0."""


class Abridged(_Whole):
    """`Abridged(first, last, rows, columns, digest)`: a long listed matrix, by two entries."""


class RealPart(_Whole):
    """Unlike sympy's own, it stays as it is."""


class ImaginaryPart(_Whole):
    """Unlike sympy's own, it stays as it is."""


class SquaredNorm(_Whole):
    """Of a vector."""

    precedence = PRECEDENCE["Pow"]


class InnerProduct(_Whole):
    """Of two real vectors."""


class Projection(_Whole):
    """The orthogonal projection onto the span of these columns."""


class OverCells(_Whole):
    """`OverCells(index, term)`: a sum."""


class Cited(_Whole):
    """`Cited(role, *indices)`: a role's letter, before it is known which letters are free."""


class Family(_Whole):
    """`Family(name, *parameters)`: a law that has a name, which is a `Str`."""


class Distributed(_Whole):
    """`Distributed(x, family)`."""


class Average(_Whole):
    """`Average(law, x, *statistics)`: one's mean or two's covariance. The law may be a name."""

    @property
    def free_symbols(self) -> set[sp.Basic]:
        return super().free_symbols - {self.args[1]}

    def parts(self) -> tuple[str, Any, tuple[sp.Expr, ...]]:
        """The operator, what it is taken under, and its operands."""
        law, x, *statistics = self.args
        operands = tuple(dict.fromkeys(statistics))
        kind = "E" if len(statistics) == 1 else "Var" if len(operands) == 1 else "Cov"
        return kind, Distributed(x, law) if isinstance(law, Family) else law, operands


class varphi(phi):
    """The normal density, for those who have a symbol named phi."""

    latex_name = r"\varphi"


def is_name(expr: sp.Basic) -> bool:
    """Whether it is so short that a name for it would save nothing."""
    if isinstance(expr, SquaredNorm):
        return is_name(*expr.args)
    kinds = Applied | InverseOf | TraceOf | IdentityOf | UnitColumn | InnerProduct
    return bool(expr.is_Atom or isinstance(expr, kinds))


def entrywise(change: Callable[[Any], Any], value: Any) -> Any:
    return value.applyfunc(change) if isinstance(value, sp.MatrixBase) else change(value)


def nodes(value: Any, enter: Callable[[sp.Basic], bool] = lambda node: True) -> Iterator[sp.Basic]:
    """Each distinct node once, from left to right, however often it is shared."""
    seen, stack = set(), list(value)[::-1] if isinstance(value, sp.MatrixBase) else [value]
    while stack:
        if (node := stack.pop()) not in seen:
            seen.add(node)
            yield node
            if enter(node):
                stack.extend(node.args[::-1])


def is_calculation(node: sp.Basic) -> bool:
    """Whether its parts mean the same outside it: it binds no variable and guards no branch."""
    kinds = sp.Add | sp.Mul | sp.Pow | sp.Function | sp.Max | sp.Min
    return isinstance(node, kinds) and not (node.is_Piecewise or is_name(node))
