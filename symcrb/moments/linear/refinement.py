"""Refine until two levels agree, and turn what was found into a result."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from symcrb.errors import AccuracyError
from symcrb.model.linear.points import Points
from symcrb.moments.result import Estimate, Field, Fields, Result, with_traces

LEVELS = 4
# Rounding is stated in `.error`. Past this share of the result, and past rtol, it is refused.
_MOST_ROUNDING = 1e-6
_UNDERFLOW = 1e-300


class Entry(NamedTuple):
    """Numbers, the sizes that their errors are judged against, and what rounding may have cost."""

    value: np.ndarray
    scale: np.ndarray
    rounding: np.ndarray


def symmetric_entry(value: np.ndarray, sizes: np.ndarray, roundings: np.ndarray) -> Entry:
    """A matrix entry is judged against the root of the product of its two diagonal entries."""
    roots = (np.sqrt(diagonal) for diagonal in (sizes, roundings))
    return Entry(value, *(root[..., None] * root[..., None, :] for root in roots))


def checked(entry: Entry, rtol: float, truncation: np.ndarray | float = 0.0) -> Estimate:
    """An infinity is exact, and so is the NaN of an empty cell, whose scale is zero."""
    exact = np.isinf(entry.value) | (np.isnan(entry.value) & (entry.scale == 0))
    allowed = max(rtol, _MOST_ROUNDING) * entry.scale + _UNDERFLOW
    if not (exact | ((entry.rounding <= allowed) & ~np.isnan(entry.value))).all():
        raise AccuracyError(
            "double precision cannot settle this result: columns of A are nearly dependent, a "
            "cell is nearly flat, or the values are extreme. Centre or orthogonalise the columns, "
            "or raise rtol"
        )
    return Estimate(entry.value, np.where(exact, 0.0, entry.rounding + truncation))


def refined(at_level: Callable[[int], Mapping[str, Entry]], rtol: float) -> dict[str, Estimate]:
    """The finer of the first two levels that agree, with their distance as its error."""
    coarse = at_level(0)
    for level in range(1, LEVELS + 1):
        fine = at_level(level)
        gaps = {name: _distance(entry.value, coarse[name].value) for name, entry in fine.items()}
        if all(_within(gaps[name], entry, rtol) for name, entry in fine.items()):
            return {name: checked(entry, rtol, gaps[name]) for name, entry in fine.items()}
        coarse = fine
    raise AccuracyError(
        f"quadrature cannot reach a relative error of {rtol:g} here, as happens for a cell that "
        'is extremely rare or thin. Raise rtol, or pass method="sampling"'
    )


def _within(gap: np.ndarray, entry: Entry, rtol: float) -> bool:
    return bool((gap <= rtol * entry.scale + _UNDERFLOW).all())


def _distance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0.0, np.abs(a - b))


def joined(parts: Iterable[Estimate]) -> Estimate:
    values, errors = zip(*parts, strict=True)
    if len(values) == 1:
        return Estimate(values[0], errors[0])
    return Estimate(np.concatenate(values), np.concatenate(errors))


def computed(field: Field) -> Estimate:
    with np.errstate(all="ignore"):
        return field() if callable(field) else field


def as_result(method: str, points: Points, groups: list[Fields]) -> Result:
    """Join the groups of points, give them back their shape, and add the traces."""

    def whole(name: str) -> Estimate:
        found = joined(computed(group[name]) for group in groups)
        return Estimate(*(part.reshape(points.shape + part.shape[1:])[()] for part in found))

    fields: Fields = {
        n: partial(whole, n) if callable(f) else whole(n) for n, f in groups[0].items()
    }
    return Result(method, with_traces(fields))
