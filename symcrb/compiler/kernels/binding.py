"""Match a user's values to symbols, and check them."""

from __future__ import annotations

import difflib
import math
import reprlib
from collections.abc import Callable, Container, Iterable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import sympy as sp

from symcrb.compiler.kernels.arrays import ArrayShape, Shapes, boxed, is_boxed, is_complex, unboxed
from symcrb.errors import LimitError, ModelError

MOST_POINTS = 10**8

# Only the first that applies in each family is needed. Infinity passes for real: it is a fair end
# of a range. The tests also take traced values.
Test = Callable[[Any], Any]
_ASSUMPTIONS: tuple[dict[str, Test], ...] = (
    {
        "imaginary": lambda x: x < x,
        "positive": lambda x: x > 0,
        "negative": lambda x: x < 0,
        "nonnegative": lambda x: x >= 0,
        "nonpositive": lambda x: x <= 0,
        "nonzero": lambda x: abs(x) > 0,
    },
    {
        "even": lambda x: x / 2 == np.floor(x / 2),
        "odd": lambda x: (x + 1) / 2 == np.floor((x + 1) / 2),
        "integer": lambda x: x == np.floor(x),
        "noninteger": lambda x: x > np.floor(x),
    },
)


@lru_cache(maxsize=4096)
def conditions(symbol: sp.Symbol) -> dict[str, Test]:
    """Its assumptions in words, each with its test. NaN fails every one."""
    found = [
        next(((word, test) for word, test in family.items() if getattr(symbol, f"is_{word}")), None)
        for family in _ASSUMPTIONS
    ]
    return dict(filter(None, found)) or {"real": lambda x: x == x}


def bind(
    symbols: Iterable[sp.Symbol],
    values: Mapping[Any, Any],
    optional: Iterable[sp.Symbol] = (),
    axes: Mapping[sp.Symbol, int] = {},
    complex_: Container[sp.Symbol] = (),
    arrays: Mapping[str, ArrayShape] = {},
) -> dict[sp.Symbol, np.ndarray]:
    """Float64 arrays for the symbols, from values keyed by symbol or by name.

    The arrays can be broadcast, but are not yet. Symbols in `optional` may be left out, those in
    `axes` have that many last axes of their own, and those in `complex_` may be complex.
    Those named in `arrays` come back boxed, and a length that is not given is read from them.
    """
    symbols, optional = list(symbols), list(optional)
    lengths = {symbol.name for symbol in length_symbols(arrays)}
    readable = [symbol for symbol in symbols if symbol.name in lengths]
    bound = {
        s: _as_array(s, value, arrays[s.name], s in complex_)
        if s.name in arrays
        else as_numbers(s.name, value, s in complex_, axes.get(s) == 1)
        for s, value in match(symbols, values, [*optional, *readable]).items()
    }
    if arrays:
        named = {symbol.name: array for symbol, array in bound.items()}
        named |= _lengths(arrays, named)
        bound = {s: named[s.name] for s in (*symbols, *optional) if s.name in named}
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
            + "".join(f". That leaves out the own axes of {s}" for s in bound if s.name in arrays)
        ) from None
    limit_points(shape)
    for symbol, array in bound.items():
        if symbol.name not in arrays and array.size and np.isnan(array.min()):
            raise ModelError(f"the value of {symbol} holds NaN: give a number")
        _check(symbol, unboxed(array))
    return bound


def length_symbols(arrays: Shapes) -> set[sp.Symbol]:
    """The symbols that can be read from the arrays."""
    lengths = (axis.length for shape in arrays.values() for axis in shape.axes)
    return {symbol for length in lengths if length is not None for symbol in length.free_symbols}


def _as_array(symbol: sp.Symbol, value: Any, shape: ArrayShape, complex_: bool) -> np.ndarray:
    name, count = symbol.name, len(shape.axes)
    is_table = hasattr(value, "columns") or isinstance(value, sp.MatrixBase)
    if hasattr(value, "isna"):  # pandas, whose own mark for a gap is not a number
        gaps = np.asarray(value.isna())
        value = np.where(gaps, np.nan, np.asarray(value, dtype=object)) if gaps.any() else value
    elif isinstance(value, np.ma.MaskedArray):
        value = np.where(np.ma.getmaskarray(value), np.nan, value.data)
    try:
        value = unboxed(value) if is_boxed(value) else np.asarray(value)
    except ValueError:
        raise ModelError(f"the rows of the array {name} have different lengths") from None
    array = as_numbers(name, value, complex_=True)
    if array.dtype.kind == "c" and not (complex_ or shape.is_matrix or is_complex(symbol)):
        raise ModelError(
            f"the array {name} is given complex numbers: declare it as "
            f'IndexedBase("{name}", complex=True)'
        )
    if is_table and count == 1 and array.ndim == 2:
        if 1 not in array.shape:
            raise ModelError(f"{name} has one index, but is given a table: pick one of its columns")
        array = array.ravel()
    if shape.is_matrix and shape.axes[1].length == 1 and array.shape[1:][-1:] != (1,):
        array = array[..., None]
    if array.ndim < count:
        raise ModelError(
            f"the array {name} needs {count} {'axis' if count == 1 else 'axes'}, one for each "
            f"index, but its value has shape {array.shape}"
        )
    if array.size and np.isnan(array.min()):
        place = ", ".join(map(str, np.argwhere(np.isnan(array))[0]))
        raise ModelError(f"the array {name} holds NaN, at [{place}]: drop or fill in that entry")
    if not array.size:
        raise ModelError(f"the array {name} is empty")
    return boxed(array, count)


def _lengths(arrays: Shapes, given: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The values of the symbols that are lengths. Every array and given value must agree."""
    found: dict[sp.Expr, tuple[str, int]] = {}
    for name, shape in arrays.items():
        sizes = given[name].flat[0].shape if name in given else ()
        for position, (axis, size) in enumerate(zip(shape.axes, sizes, strict=False)):
            has = f"{name} has length {size}" + f" along axis {position}" * (len(sizes) > 1)
            if size < axis.least:
                raise ModelError(f"{has}, but its entry {axis.least - 1} is used, counting from 0")
            if axis.length is None:
                continue
            offset, symbol = axis.length.as_coeff_Add()
            other, count = found.setdefault(symbol or offset, (has, size - int(offset)))
            if count != size - offset:
                raise ModelError(f"arrays of different lengths share an index: {other}, but {has}")
    lengths = {}
    for length, (has, count) in found.items():
        if length.is_Integer:
            if count:
                raise ModelError(f"{has}, but its index runs over {length} values")
        elif length.name not in given:
            lengths[length.name] = np.array(float(count))
        elif (wrong := given[length.name] != count).any():
            raise ModelError(
                f"{length} is given as {given[length.name][wrong].flat[0]:g}, but {has}: leave "
                f"{length} out, and it is read from the arrays"
            )
    return lengths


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
    return key.name if hasattr(key, "name") else str(key)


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
    for assumption, holds in conditions(symbol).items():
        if assumption != "real" and not (good := holds(array)).all():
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
