"""What the printers share: the order of terms, typeset widths, and where lines break."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import sympy as sp

from symcrb.notation.nodes import Applied, Equation, MatrixEntry
from symcrb.notation.spelling import decimal, latex_name

_MOST_ROWS = 8
LINE = 62  # of a right-hand side; an article's line holds about 90
_SCRIPT = 0.75
_OPERATOR = 2.5
_BRACKETS = 3


def positive_first(expr: sp.Add) -> list[sp.Expr]:
    """`x - theta`, and not `-theta + x`."""
    terms = expr.as_ordered_terms()
    return sorted(terms, key=lambda term: term.could_extract_minus_sign())


def entries(equation: Equation) -> Iterator[Equation | str]:
    """The equation; or, for a matrix that does not fit, its entries and a remark on the rest."""
    label, value = equation
    if not value.is_Matrix or (
        max(value.shape) <= _MOST_ROWS and width(value) <= LINE and not value.has(sp.Piecewise)
    ):
        yield equation
        return
    mirrored = value.cols > 1 and value in (value.T, value.H)
    nonzero = sorted(value.todok())
    for i, j in nonzero:
        if i <= j or not mirrored:
            yield Equation(MatrixEntry(label, *(i + 1, j + 1)[: 1 + (value.cols > 1)]), value[i, j])
    remarks = ["symmetric" if value == value.T else "Hermitian"] * (
        mirrored and any(i != j for i, j in nonzero)
    )
    remarks += ["zero elsewhere"] * (len(nonzero) < len(value))
    if not nonzero:
        yield Equation(label, sp.S.Zero)
    elif remarks:
        yield f"({', and '.join(remarks)})"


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
    shown = list(map(printer.doprint, factors))
    if scale != 1:
        text = printer.doprint(scale)
        shown.insert(0, printer.bracketed(text) if scale.is_Add or "/" in text else text)
    return sign + gap.join(shown)


@lru_cache(maxsize=16384)
def width(expr: sp.Basic) -> float:
    """An estimate, which errs wide."""
    if isinstance(expr, sp.Dummy):
        return 3
    if expr.is_Symbol:
        return 0.4 + 1.1 * len(
            re.sub(
                r"\\math..|[{}_^]", "", re.sub(r"\\(?!math)[A-Za-z]+", "x", latex_name(expr.name))
            )
        )
    if expr.is_Rational:
        return len(str(max(abs(expr.p), expr.q))) + (expr.q > 1)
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
    parts = sum(map(width, expr.args))
    if expr.is_Add or expr.is_Relational:
        return parts + _OPERATOR * (len(expr.args) - 1) + expr.is_Add
    if isinstance(expr, sp.And | sp.Or):
        return parts + (_OPERATOR + _BRACKETS) * len(expr.args)
    name = 0 if isinstance(expr, Applied | sp.Tuple) else min(len(type(expr).__name__), 6)
    name -= isinstance(expr, MatrixEntry)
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
