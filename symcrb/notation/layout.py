"""What the printers share: the order of terms, and how an equation is spread over lines."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import sympy as sp

from symcrb.notation.nodes import Entry, Equation
from symcrb.notation.width import LINE, width

_MOST_ROWS = 8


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
            yield Equation(Entry(label, *(i + 1, j + 1)[: 1 + (value.cols > 1)]), value[i, j])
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
