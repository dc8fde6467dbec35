"""Matrices of formulas at given values, right to a tolerance or refused."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import sympy as sp

from symcrb.errors import AccuracyError, ModelError
from symcrb.numeric.quadrature import Diagonals, Formulas, Moment

_FORMULA_RTOL = 1e-10


class Estimate(NamedTuple):
    """Batch axes come first."""

    value: np.ndarray
    error: np.ndarray


class Wanted(NamedTuple):
    """`strict` is false for a quantity that may fairly be zero, so has no relative accuracy."""

    formula: sp.Expr | sp.ImmutableMatrix
    symmetric: bool = False
    strict: bool = True
    vector: bool = False  # a column, to come back with one axis


@lru_cache(maxsize=128)
def _compiled(outputs: tuple[sp.Expr, ...]) -> Formulas:
    return Formulas(outputs, sorted(sp.Tuple(*outputs).free_symbols, key=str))


def numbers(
    wanted: Mapping[str, Wanted], values: Mapping[sp.Symbol, np.ndarray], rtol: float
) -> dict[str, Estimate]:
    outputs, places, diagonals = _layout(wanted)
    formulas = _compiled(outputs)
    if missing := [symbol.name for symbol in formulas.args if symbol not in values]:
        raise ModelError(f"no value is given for {', '.join(missing)}")
    arrays = [values[symbol] for symbol in formulas.args]
    strict = {i for name, item in wanted.items() if item.strict for i in places[name].flat}
    for tolerance, careful in ((max(rtol / 1000, 1e-15), None), (1e-15, True)):
        moments = formulas.moments(arrays, tolerance, careful)
        with np.errstate(all="ignore"):
            _require(values, list(moments.values()), rtol)
            rounding = min(rtol / 2, _FORMULA_RTOL) if moments else rtol
            found, errors = formulas.evaluate(arrays, moments, rounding, diagonals)
            short = _short(found, errors, strict if moments else set(), diagonals, rtol)
        if not short.any():
            break
    else:
        raise AccuracyError(
            f"quadrature cannot reach a relative error of {rtol:g}{_naming(values, short)}: the "
            "information is too close to singular there. Raise rtol, or leave this point out"
        )
    shape = np.broadcast_shapes(*(array.shape for array in values.values()))
    return {
        name: Estimate(*(_gathered(part, place, shape) for part in (found, errors)))
        for name, place in places.items()
    }


def _layout(
    wanted: Mapping[str, Wanted],
) -> tuple[tuple[sp.Expr, ...], dict[str, np.ndarray], Diagonals]:
    """The distinct entries, where each matrix finds its own, and what to judge them against."""
    outputs: dict[tuple[sp.Expr, sp.Basic | None], int] = {}
    places, diagonals = {}, {}
    for name, item in wanted.items():
        matrix = sp.ImmutableMatrix([item.formula])
        place = np.zeros(matrix.shape, dtype=int)
        for i, j in np.ndindex(matrix.shape):
            scale = sp.FiniteSet(matrix[i, i], matrix[j, j]) if item.symmetric and i != j else None
            place[i, j] = outputs.setdefault((matrix[i, j], scale), len(outputs))
        for i, j in np.ndindex(matrix.shape if item.symmetric else (0, 0)):
            if i != j:
                diagonals[place[i, j]] = (place[i, i], place[j, j])
        places[name] = (
            place[:, 0] if item.vector else place if item.formula.is_Matrix else place[0, 0]
        )
    return tuple(entry for entry, _ in outputs), places, diagonals


def _gathered(
    columns: Sequence[np.ndarray], place: np.ndarray, shape: tuple[int, ...]
) -> np.ndarray:
    table = np.empty(shape + place.shape)
    for at in np.ndindex(place.shape):
        table[(..., *at)] = columns[place[at]]
    return table[()]


def _require(
    values: Mapping[sp.Symbol, np.ndarray], moments: Sequence[Moment], rtol: float
) -> None:
    for moment in moments:
        if (doubtful := ~(moment.doubt <= rtol)).any():
            raise AccuracyError(
                f"quadrature cannot reach a relative error of {rtol:g}{_naming(values, doubtful)}: "
                "a density, score or estimate is undefined on part of the region, or its tail "
                "falls too slowly. Check the declaration, or raise rtol"
            )


def _short(
    found: Sequence[np.ndarray],
    errors: Sequence[np.ndarray],
    strict: set[int],
    diagonals: Diagonals,
    rtol: float,
) -> np.ndarray:
    short = np.array(False)
    for i in strict:
        a, b = diagonals.get(i, (i, i))
        size = np.sqrt(np.abs(found[a])) * np.sqrt(np.abs(found[b]))
        short = short | (errors[i] > rtol * size + 1e-300)
    return short


def _naming(values: Mapping[sp.Symbol, np.ndarray], mask: np.ndarray) -> str:
    mask, *arrays = np.broadcast_arrays(mask, *values.values())
    point = ", ".join(f"{s} = {array[mask][0]:g}" for s, array in zip(values, arrays, strict=True))
    return f" at {point}" if point else ""
