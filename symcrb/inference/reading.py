"""Observed data as people hold them: lists, arrays, series and data frames."""

import reprlib
from collections.abc import Container, Iterable, Mapping
from math import prod
from typing import Any

import numpy as np

from symcrb.compiler.kernels.binding import as_numbers, name_of
from symcrb.errors import ModelError
from symcrb.model.sample import Sample


def by_name(values: Any, unknowns: Container[str]) -> dict[str, Any]:
    """From a mapping, or from a data frame with a column for each name."""
    if not isinstance(values, Mapping) and not hasattr(values, "columns"):
        raise ModelError(
            'the data must be given by name, as in {"x": data}, with any constants beside them, '
            f"not as {reprlib.repr(values)}"
        )
    named: dict[str, Any] = {}
    for key, value in values.items():
        if (name := name_of(key.rv if isinstance(key, Sample) else key)) in named:
            raise ModelError(f"{name} is given twice: give it once")
        if name in unknowns:
            raise ModelError(f"{name} is unknown, and is estimated from the data: give it no value")
        named[name] = value
    return named


def take(values: dict[str, Any], name: str, may_be_complex: bool, axes: int) -> np.ndarray:
    """An observation's data, with so many axes of its own. They leave `values`."""
    if name not in values:
        given = f", only for {', '.join(values)}" if values else ""
        raise ModelError(f"no data are given for {name}{given}")
    value = values.pop(name)
    if not (gaps := _missing(value)).any():
        array = as_numbers(name, value, complex_=True, vector=axes == 1)
        gaps = ~np.isfinite(array)
    if gaps.any():
        place = f", at {np.argwhere(gaps)[0].tolist()}" if gaps.ndim else ""
        raise ModelError(
            f"the data for {name} hold NaN, an infinity or a missing value{place}: they must be "
            "finite numbers"
        )
    if array.dtype.kind == "c" and not may_be_complex:
        raise ModelError(f"the data for {name} are complex, but {name} is declared as real")
    if not array.size:
        raise ModelError(f"the data for {name} are empty")
    is_column = hasattr(value, "columns") and array.shape[1] == 1 and axes < 2
    return array[:, 0].copy() if is_column else array.copy()


def _missing(value: Any) -> np.ndarray:
    if isinstance(value, list | tuple):
        return np.array([entry is None for entry in value])
    return np.asarray(value.isna() if hasattr(value, "isna") else np.ma.getmask(value))


def constants(values: Mapping[str, Any], names: Iterable[str], data: Iterable[Any]) -> dict:
    """Those that are given. `data` make one data set, so a column beside them is no batch."""
    found = {name: values[name] for name in names if name in values}
    rows = [column.index for column in data if hasattr(column, "iloc")]
    for name, column in found.items():
        if hasattr(column, "iloc") and any(map(column.index.equals, rows)):
            if (column != column.iloc[0]).any(axis=None):
                raise ModelError(
                    f"{name} varies down the rows of the data, but the model has one value for all "
                    "of them. To fit each value in turn, give them as a list"
                )
            found[name] = column.iloc[0]
    return found


def with_length(array: np.ndarray, length: int, name: str, what: str) -> np.ndarray:
    """With that length on its last axis. One column will do, or a number for a length of 1."""
    if array.shape == (length, 1) or (array.shape, length) == ((), 1):
        return array.reshape(length)
    if array.shape[-1:] != (length,):
        raise ModelError(
            f"the data for {name} have the wrong shape, {array.shape}: the last axis must have "
            f"length {length}, for {what}, and any batch axes come first"
        )
    return array


def batch_shape(shapes: Iterable[tuple[str, tuple[int, ...]]]) -> tuple[int, ...]:
    shapes = [(name, shape) for name, shape in shapes if shape]
    try:
        return np.broadcast_shapes(*(shape for _, shape in shapes))
    except ValueError:
        listed = ", ".join(f"{name} has batch shape {shape}" for name, shape in shapes)
        raise ModelError(f"the data and the constants do not broadcast: {listed}") from None


def flat(array: np.ndarray, shape: tuple[int, ...], axes: int = 0) -> np.ndarray:
    """With one batch axis before so many axes of its own."""
    own = array.shape[array.ndim - axes :]
    return np.broadcast_to(array, (*shape, *own)).reshape(prod(shape), *own)


def require_same_batch(fitted: tuple[int, ...], widened: tuple[int, ...]) -> None:
    if fitted != widened:
        raise ModelError(
            f"the estimator's constants make a batch of shape {widened}, but that of the data is "
            f"{fitted}"
        )
