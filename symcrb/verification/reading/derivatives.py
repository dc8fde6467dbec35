r"""Leibniz's notation, rewritten as calls: `\frac{d}{dx}`, `\frac{\partial^2 f}{\partial x^2}`."""

import re
from collections.abc import Callable

import sympy as sp

from symcrb.errors import LimitError, ModelError

OPERATOR = "derivative"  # with its variables in brackets, it acts on the rest of the row
MOST_ORDER = 8
_GROUP = r"\{((?:[^{}]|\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*\})*)\}"
_MARK = r"(?:\\partial(?![A-Za-z])|∂|\\(?:mathrm|text|operatorname)\{d\}|(?<![\\A-Za-z])d)"
_FRACTION = re.compile(rf"\\frac\s*(?=\{{\s*{_MARK}){_GROUP}\s*{_GROUP}")
_TOP = re.compile(rf"\s*({_MARK})\s*(?:\^\s*\{{?(\d)\}}?)?\s*(.*)", re.DOTALL)
_POWER = re.compile(r"(.+?)\s*\^\s*\{?(\d)\}?", re.DOTALL)
_SLASHED = re.compile(r"(?<![\w\\])([d∂])(?:\^(\d))?\s*/\s*\1\s*(\\?\w+(?:\^\d)?)")


def with_derivatives_as_calls(text: str, latex: bool, is_declared: Callable[[str], bool]) -> str:
    slash = "\\" * latex

    def fraction(found: re.Match[str]) -> str:
        top, (before, *pieces) = _TOP.fullmatch(found[1]), re.split(_MARK, found[2])
        assert top is not None
        is_quotient = top[1] == "d" and top[3] and is_declared("d")
        if is_quotient or before.strip() or not pieces or top[3][:1] in ("+", "-"):
            return found[0]
        operator = f"{slash}{OPERATOR}({_variables(pieces, int(top[2] or 1))})"
        inner = _FRACTION.sub(fraction, top[3])
        return f"{{{operator}({inner})}}" if inner else operator

    def slashed(found: re.Match[str]) -> str:
        if is_declared(found[1]) or is_declared(found[1] + found[3]):
            return found[0]
        return f"{slash}{OPERATOR}({_variables([found[3]], int(found[2] or 1))})"

    return _SLASHED.sub(slashed, _FRACTION.sub(fraction, text))


def _variables(pieces: list[str], order: int) -> str:
    r"""A power is an order if the orders then add up. In `d / d\sigma^2` it is the variable's."""
    pieces = [piece.strip() for piece in pieces]
    powers = [_POWER.fullmatch(piece) for piece in pieces]
    repeated = [
        variable
        for piece, power in zip(pieces, powers, strict=True)
        for variable in ([power[1]] * int(power[2]) if power else [piece])
    ]
    if order not in (len(repeated), len(pieces)):
        raise ModelError("the orders above and below the line of a derivative differ")
    return ",".join(repeated if len(repeated) == order else pieces)


def derivative(expr: sp.Expr, *variables: sp.Expr) -> sp.Expr:
    """A variable may be a function of one symbol, as a variance is of sigma."""
    if len(variables) > MOST_ORDER:
        raise LimitError(f"a derivative may have an order of at most {MOST_ORDER}")
    for variable in variables:
        if len(symbols := variable.free_symbols) != 1:
            raise ModelError(
                f"a derivative is with respect to one symbol, or a function of one, not {variable}"
            )
        expr = expr.diff(*symbols) / variable.diff(*symbols)
    return expr
