"""What the printers share: the order of terms, typeset widths, and where lines break."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import sympy as sp
from sympy.core.symbol import Str

from symcrb.notation.nodes import (
    Applied,
    Average,
    Equation,
    IdentityOf,
    ImaginaryPart,
    InverseOf,
    MatrixEntry,
    MatrixPower,
    MatrixProduct,
    MatrixSum,
    RealPart,
)
from symcrb.notation.spelling import decimal, latex_name
from symcrb.special import Phi, phi

_MOST_ROWS = 8
LINE = 84  # of a right-hand side; a document's line holds about 135
_SCRIPT = 0.75
_OPERATOR = 2.5
_BRACKETS = 3


def positive_first(expr: sp.Add) -> list[sp.Expr]:
    """`x - theta`, and not `-theta + x`."""
    terms = expr.as_ordered_terms()
    return sorted(terms, key=lambda term: term.could_extract_minus_sign())


def entries(equation: Equation, first: int) -> Iterator[Equation | str]:
    """The equation; or, for a matrix that does not fit, its entries and a remark on the rest."""
    label, value = equation.label, _without_arguments(equation.value)
    equation = Equation(_without_arguments(label) if isinstance(label, Average) else label, value)
    if (
        value.is_Matrix
        and value.rows > 2
        and value[0] != 0
        and value == value[0] * sp.eye(value.rows)
    ):
        yield Equation(label, MatrixProduct(value[0], IdentityOf(value.rows)))
        return
    if not value.is_Matrix or _is_shown_whole(value):
        yield equation
        return
    mirrored = value.cols > 1 and value in (value.T, value.H)
    nonzero = sorted(value.todok())
    for i, j in nonzero:
        if i <= j or not mirrored:
            yield Equation(
                MatrixEntry(label, *(i + first, j + first)[: 1 + (value.cols > 1)]), value[i, j]
            )
    remarks = ["symmetric" if value == value.T else "Hermitian"] * (
        mirrored and any(i != j for i, j in nonzero)
    )
    remarks += ["zero elsewhere"] * (len(nonzero) < len(value))
    if not nonzero:
        yield Equation(label, sp.S.Zero)
    elif remarks:
        yield f"({', and '.join(remarks)})"


def _without_arguments(value: Any) -> Any:
    """A function of a variable of integration shows that where it is defined or integrated."""
    bare = {name: name.args[0] for name in value.atoms(Applied) if _is_continuous(name)}
    kept = {total: total for total in value.atoms(sp.Integral, sp.Sum)}
    return value.xreplace(bare | kept) if bare else value


def _is_continuous(name: Applied) -> bool:
    return not any(variable.is_integer for variable in name.args[1:])


def _is_shown_whole(matrix: sp.ImmutableMatrix) -> bool:
    is_lone_entry = matrix.rows > 2 and len(matrix.todok()) == 1
    fits = max(matrix.shape) <= _MOST_ROWS and width(matrix) <= LINE
    return fits and not (is_lone_entry or matrix.has(sp.Piecewise))


def runs(value: Any, size: Callable[[Any], float], room: float) -> list[Sequence[Any]]:
    """The terms of a sum, or the parts of a condition, in as many lines as they need."""
    if not (value.is_Add or isinstance(value, sp.And | sp.Or)):
        return [[value]]
    lines: list[list[Any]] = [[]]
    for part in positive_first(value) if value.is_Add else sp.ordered(value.args):
        if lines[-1] and sum(size(each) + 3 for each in lines[-1]) + size(part) > room:
            lines.append([])
        lines[-1].append(part)
    return list(lines)


def broken(value: Any, printer: Any, size: Callable[[Any], float], room: float) -> list[str]:
    """One string a line. Every line but the first starts with its operator."""

    def piece(part: Any) -> str:
        if not value.is_Add:
            text = printer.doprint(part)
            nested = isinstance(part, sp.And | sp.Or)
            return f"{printer.joints[type(value)]} {printer.bracketed(text) if nested else text}"
        sign, part = ("-", -part) if part.could_extract_minus_sign() else ("+", part)
        text = printer.doprint(part)
        return f"{sign} {printer.bracketed(text) if part.is_Add else text}"

    lines = runs(value, size, room)
    if len(lines) == 1:
        return [printer.doprint(value)]
    first, *rest = (" ".join(map(piece, line)) for line in lines)
    return [re.sub("^- ", "-", first.removeprefix(printer.joints[type(value)]).lstrip()), *rest]


def matrix_product(node: sp.Expr, printer: Any, gap: str) -> str:
    scale, *factors = node.args
    sign, scale = ("-", -scale) if scale.could_extract_minus_sign() else ("", scale)
    shown = [
        printer.bracketed(printer.doprint(f)) if isinstance(f, MatrixSum) else printer.doprint(f)
        for f in factors
    ]
    if scale != 1:
        text = printer.doprint(scale)
        shown.insert(0, printer.bracketed(text) if scale.is_Add or "/" in text else text)
    return sign + gap.join(shown)


@lru_cache(maxsize=16384)
def width(expr: sp.Basic) -> float:
    """An estimate, which errs wide."""
    if isinstance(expr, sp.Dummy) or (isinstance(expr, Applied) and _is_continuous(expr)):
        return 3
    if expr.is_Symbol:
        return 0.4 + 1.1 * len(
            re.sub(
                r"\\math..|[{}_^]", "", re.sub(r"\\(?!math)[A-Za-z]+", "x", latex_name(expr.name))
            )
        )
    if expr.is_Rational:
        return len(str(max(abs(expr.p), expr.q))) + (expr.q > 1)
    if isinstance(expr, Str):
        return 1
    if expr.is_Atom:
        return len(decimal(expr).replace("e", " x 10")) if expr.is_Float else 2
    if isinstance(expr, sp.MatrixBase):
        return _BRACKETS + sum(2 + max(map(width, expr[:, j])) for j in range(expr.cols))
    if expr.is_Piecewise:
        return 10 + sum(max(width(case[side]) for case in expr.args) for side in (0, 1))
    if expr.is_Mul or (expr.is_Pow and expr.exp.is_negative):
        return _quotient(expr)
    if expr.is_Pow:
        return _factor(expr.base) + 1 + _SCRIPT * width(expr.exp)
    if isinstance(expr, sp.Indexed | MatrixEntry | MatrixPower | InverseOf):
        return width(expr.args[0]) + 1 + _SCRIPT * sum(map(width, expr.args[1:]))
    if isinstance(expr, sp.IndexedBase):
        return width(expr.label)
    if isinstance(expr, sp.Sum):
        return 5 + width(expr.function)
    if isinstance(expr, sp.Integral):
        return 12 + width(expr.function) + 3 * len(expr.atoms(Applied))
    if isinstance(expr, Average):
        kind, under, operands = expr.parts()
        return len(kind) + _BRACKETS + width(under) / 2 + sum(width(g) + 1 for g in operands)
    parts = sum(map(width, expr.args))
    if isinstance(expr, MatrixProduct | MatrixSum):
        return parts + _OPERATOR * len(expr.args) * isinstance(expr, MatrixSum)
    if expr.is_Add or expr.is_Relational:
        return parts + _OPERATOR * (len(expr.args) - 1) + expr.is_Add
    if isinstance(expr, sp.And | sp.Or):
        return parts + (_OPERATOR + _BRACKETS) * len(expr.args)
    short = {sp.Tuple: 0, Applied: 0, Phi: 1, phi: 1, RealPart: 2, ImaginaryPart: 2}
    name = short.get(type(expr), min(len(type(expr).__name__), 6))
    return parts + name + _BRACKETS + len(expr.args)


def _factor(expr: sp.Expr) -> float:
    return width(expr) + (_BRACKETS if expr.is_Add or expr.is_Mul else 0.5)


def _quotient(expr: sp.Expr) -> float:
    above = below = 0.0
    for factor in sp.Mul.make_args(expr):
        if factor.is_Pow and factor.exp.is_negative:
            below += _factor(sp.Pow(factor.base, -factor.exp))
        elif factor.is_Rational:
            above, below = above + len(str(factor.p)), below + len(str(factor.q))
        else:
            above += _factor(factor)
    return 1 + max(above, below)
