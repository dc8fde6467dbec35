"""Match a user's values to symbols, and check them."""

from __future__ import annotations

import difflib
import math
import reprlib
from collections.abc import Callable, Container, Iterable, Mapping
from typing import Any

import numpy as np
import sympy as sp

from symcrb.errors import LimitError, ModelError

MOST_POINTS = 10**8

# The most telling assumption comes first. Infinity passes for real: it is a fair end of a range.
_ASSUMPTIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "positive": lambda x: x > 0,
    "negative": lambda x: x < 0,
    "nonnegative": lambda x: x >= 0,
    "nonpositive": lambda x: x <= 0,
    "nonzero": lambda x: x != 0,
    "integer": lambda x: x == np.rint(x),
    "noninteger": lambda x: x != np.rint(x),
    "even": lambda x: x / 2 == np.rint(x / 2),
    "odd": lambda x: (x + 1) / 2 == np.rint((x + 1) / 2),
    "imaginary": lambda x: np.zeros(x.shape, bool),
}


def bind(
    symbols: Iterable[sp.Symbol],
    values: Mapping[Any, Any],
    optional: Iterable[sp.Symbol] = (),
    axes: Mapping[sp.Symbol, int] = {},
    complex_: Container[sp.Symbol] = (),
) -> dict[sp.Symbol, np.ndarray]:
    """Float64 arrays for the symbols, from values keyed by symbol or by name.

    The arrays can be broadcast, but are not yet. Symbols in `optional` may be left out, those in
    `axes` have that many last axes of their own, and those in `complex_` may be complex.
    """
    given = match(symbols, values, optional).items()
    bound = {s: as_numbers(s.name, value, s in complex_, axes.get(s) == 1) for s, value in given}
    try:
        shape = np.broadcast_shapes(
            *(a.shape[: max(a.ndim - axes.get(s, 0), 0)] for s, a in bound.items())
        )
    except ValueError:
        shapes = ", ".join(
            f"{s} has shape {array.shape}" for s, array in bound.items() if array.ndim
        )
        raise ModelError(
            f"the values do not broadcast: {shapes}. For a grid, give each its own axis, "
            "as in values[:, None]"
            + "".join(f". The last axes of {s} are its own" for s in axes if s in bound)
        ) from None
    limit_points(shape)
    for symbol, array in bound.items():
        _check(symbol, array)
    return bound


def limit_points(shape: tuple[int, ...]) -> None:
    if (points := math.prod(shape)) > MOST_POINTS:
        raise LimitError(
            f"the values make a grid of shape {shape}, which is {points:.3g} points, and the limit "
            f"is {MOST_POINTS:.0e}. Check each value's axis, or evaluate the grid in parts"
        )


def match(
    symbols: Iterable[sp.Symbol], values: Mapping[Any, Any], optional: Iterable[sp.Symbol] = ()
) -> dict[sp.Symbol, Any]:
    """The values as they were given, keyed by symbol and in the symbols' order."""
    if not isinstance(values, Mapping):
        raise ModelError(f"values must map symbols or names to numbers, not be {values!r}")
    symbols, optional = list(symbols), list(optional)
    named, given = by_name([*symbols, *optional]), {}
    for key, value in values.items():
        name = name_of(key)
        if name not in named:
            close = difflib.get_close_matches(name, named, n=1, cutoff=0.5)
            close = [known for known in named if known.lower() == name.lower()] or close
            hint = f"did you mean {close[0]}?" if close else f"the names are {sorted(named)}"
            raise ModelError(f"there is no symbol named {name}: {hint}")
        if named[name] in given:
            raise ModelError(f"{name} is given twice: give it once")
        given[named[name]] = value
    if missing := [s.name for s in symbols if s not in given and s not in optional]:
        raise ModelError(f"no value is given for {', '.join(missing)}")
    return {symbol: given[symbol] for symbol in named.values() if symbol in given}


def name_of(key: object) -> str:
    return getattr(key, "name", str(key))


def by_name(symbols: Iterable[sp.Symbol]) -> dict[str, sp.Symbol]:
    named: dict[str, sp.Symbol] = {}
    for symbol in symbols:
        if named.setdefault(symbol.name, symbol) != symbol:
            raise ModelError(
                f"two different symbols are named {symbol.name}, probably with different "
                "assumptions: declare it once and use that symbol throughout"
            )
    return named


def _check(symbol: sp.Symbol, array: np.ndarray) -> None:
    if array.size and np.isnan(array.min()):
        raise ModelError(f"the value of {symbol} holds NaN: give a number")
    implied = symbol.is_positive or symbol.is_negative
    for assumption, holds in _ASSUMPTIONS.items():
        if implied and assumption in ("nonnegative", "nonpositive", "nonzero"):
            continue
        if getattr(symbol, f"is_{assumption}") and not (good := holds(array)).all():
            raise ModelError(
                f"{symbol} must be {assumption}, by its declaration or its place in the model, "
                f"but is given {array[~good].flat[0]:g}"
            )


def as_numbers(name: str, value: Any, complex_: bool = False, vector: bool = False) -> np.ndarray:
    """Floats, unless they may be complex and are. A `vector` may be a sympy column."""
    try:
        array = np.asarray(value)
        limit_points(array.shape[: array.ndim - vector])  # a view may be far larger than its memory
        if vector and isinstance(value, sp.MatrixBase) and 1 in value.shape:
            array = array.ravel()
        if array.dtype.kind == "O" and not any(isinstance(x, str | None) for x in array.flat):
            array = array.astype(complex)
        if array.dtype.kind == "c" and not array.imag.any():
            array = array.real
        if array.dtype.kind in "biuf":
            return array.astype(float, copy=False)
        if array.dtype.kind == "c" and complex_:
            return array.astype(complex, copy=False)
    except (TypeError, ValueError, OverflowError):
        pass
    raise ModelError(
        f"the value of {name} must be a {'real ' * (not complex_)}number that fits a double, or an "
        f"array of numbers, not {reprlib.repr(value)}"
    )
