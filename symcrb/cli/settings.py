"""Read `--set NAME=VALUE`. A value is parsed as data, and nothing in it is run."""

import ast
import operator
import re
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from symcrb.errors import LimitError, ModelError
from symcrb.report.sweep import MOST_POINTS

_LOOKALIKES = str.maketrans({"−": "-", "–": "-", "×": "*", "π": "pi", "∞": "inf", "^": "**"})
_CONSTANTS = {"pi": np.pi, "e": np.e, "inf": np.inf, "oo": np.inf}
_MODULES = {"np", "numpy", "math", "sp", "sympy"}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_FORMS = "a number, a list such as [4, -3], linspace(start, stop, n) or logspace(start, stop, n)"


def read_settings(settings: Iterable[str]) -> dict[str, np.ndarray]:
    values = {}
    for setting in settings:
        name, _, text = map(str.strip, setting.partition("="))
        if not name or not text:
            raise ModelError(f"--set takes NAME=VALUE, as in --set sigma=1, not {setting!r}")
        if name in values:
            raise ModelError(f"--set gives {name} twice: for several values, use a list")
        try:
            values[name] = _parsed(text.translate(_LOOKALIKES))
        except (SyntaxError, RecursionError, MemoryError, TypeError):
            raise ModelError(f"cannot read {name}={text}: give {_FORMS}") from None
        except (ValueError, ArithmeticError) as reason:
            raise ModelError(f"cannot read {name}={text}: {reason}") from None
    return values


def _parsed(text: str) -> np.ndarray:
    if re.search(r"\[[^\]]*[\w.)]\s+[-+][^\s]", text):  # [4 -3] would be read as [1]
        raise ValueError("separate a list's entries with commas, as in [4, -3]")
    tree = ast.parse(text, mode="eval").body
    if isinstance(tree, ast.Tuple) and not text.startswith("("):  # 0,5 may mean 0.5
        raise ValueError("put a list in brackets, and write a decimal point as a point")
    with np.errstate(all="raise", under="ignore"):
        return np.asarray(_value(tree))


def _value(node: ast.expr) -> Any:
    match node:
        case ast.Constant(value=int() | float() | complex() as number):
            return np.asarray(number * 1.0)
        case ast.List(elts=entries) | ast.Tuple(elts=entries):
            return np.array([_value(entry) for entry in entries])
        case ast.UnaryOp(op=op, operand=operand) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_value(operand))
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            if isinstance(left, ast.List) or isinstance(right, ast.List):
                raise ValueError("write the list out, or scale it as in 2*array([4, -3])")
            return _OPERATORS[type(op)](_value(left), _value(right))
        case ast.Call(func=function, args=args, keywords=keywords) if _name(function) in _FUNCTIONS:
            options = {str(keyword.arg): _value(keyword.value) for keyword in keywords}
            return _FUNCTIONS[_name(function)](*map(_value, args), **options)
    if _name(node) in _CONSTANTS:
        return np.asarray(_CONSTANTS[_name(node)])
    raise SyntaxError


def _name(node: ast.expr) -> str:
    match node:
        case ast.Name(id=name):
            return name
        case ast.Attribute(value=ast.Name(id=module), attr=name) if module in _MODULES:
            return name
    return ""


def _count(number: Any) -> int:
    if number > MOST_POINTS:
        raise LimitError(f"a sweep may have at most {MOST_POINTS:,} points")
    if number < 1 or number % 1:
        raise ValueError("the number of points must be a whole number, and at least 1")
    return int(number)


def _spaced(space: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
    def spaced(start: Any, stop: Any, num: Any = 50, endpoint: Any = True) -> np.ndarray:
        return space(start, stop, _count(num), bool(endpoint))

    return spaced


def _arange(start: Any, stop: Any = None, step: Any = 1.0) -> np.ndarray:
    start, stop = (0.0, start) if stop is None else (start, stop)
    _count(np.ceil((stop - start) / step))
    return np.arange(start, stop, step)


def _of_one(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """NumPy would take a second argument, as in log(8, 2), for the place of the result."""
    return lambda value: function(value)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{space.__name__: _spaced(space) for space in (np.linspace, np.logspace, np.geomspace)},
    **{f.__name__: _of_one(f) for f in (np.array, np.sqrt, np.exp, np.log, np.log10)},
    "arange": _arange,
    "range": _arange,
}
