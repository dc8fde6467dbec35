"""A problem's usual bounds, and an estimator's risk, over a grid of values."""

from collections.abc import Collection, Mapping
from functools import partial
from math import prod
from typing import Any

import numpy as np

from symcrb.errors import LimitError, ModelError
from symcrb.report.curves import own_values

MOST_POINTS = 10_000_000


class Grid:
    """Each sweep has an axis of its own, in the order given. A name in `vectors` takes vectors."""

    def __init__(self, values: Mapping[str, Any], vectors: Collection[str] = ()) -> None:
        self.fixed: dict[str, np.ndarray] = {}
        self.sweeps: dict[str, np.ndarray] = {}
        for name, value in values.items():
            points = _points(name, value, name in vectors)
            if len(points) == 1:
                self.fixed[name] = points[0]
            else:
                self.sweeps[name] = points
        self.shape = tuple(map(len, self.sweeps.values()))
        self.size = prod(self.shape)
        if self.size > MOST_POINTS:
            raise LimitError(f"the grid has {self.size:,} points; the limit is {MOST_POINTS:,}")

    @property
    def values(self) -> dict[str, np.ndarray]:
        """For `evaluate`: they broadcast to `shape`."""
        values = dict(self.fixed)
        for axis, (name, points) in enumerate(self.sweeps.items()):
            others = [other for other in range(len(self.shape)) if other != axis]
            values[name] = np.expand_dims(points, others)
        return values

    def swept(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """The sweeps' values in these rows of the flattened grid."""
        places = np.unravel_index(rows, self.shape) if self.shape else ()
        return {name: self.sweeps[name][at] for name, at in zip(self.sweeps, places, strict=True)}

    def flat(self, array: Any) -> np.ndarray:
        """One entry a row. A result lacks the axes of the constants that it does not know."""
        return np.broadcast_to(array, self.shape).ravel()


def compare(
    problem: Any, estimator: Any, grid: Grid, **options: Any
) -> tuple[dict[str, Any], dict[str, Exception]]:
    """Results by title, and the error for each that has none."""
    makers = {"unbiased selective CRB": problem.bound, "oracle CRB": problem.oracle_bound}
    if estimator is not None:
        makers["estimator's risk"] = partial(problem.risk, estimator)
        makers["biased selective CRB"] = partial(problem.bound, estimator)
    curves, results, failures = {}, {}, {}
    for title, make in makers.items():
        try:
            curves[title] = make()
        except Exception as error:
            failures[title] = error
    for title, curve in curves.items():
        try:
            results[title] = curve.evaluate(
                own_values(curve, curves.values(), grid.values), **options
            )
        except Exception as error:  # whatever it is, the other results are still worth having
            failures[title] = error
    return results, failures


def _points(name: str, value: Any, is_vector: bool) -> np.ndarray:
    """The points of a sweep along the first axis; a fixed value is a sweep of one."""
    try:
        array = np.asarray(value)
        if array.dtype.kind not in "biufcO":
            raise TypeError
        array = array.astype(complex)
    except (TypeError, ValueError):
        raise ModelError(f"the value of {name} must be a number, or a list of numbers") from None
    if not array.size:
        raise ModelError(f"the value of {name} is empty: give at least one number")
    array = array if array.imag.any() else array.real
    if is_vector and array.ndim == 2 and hasattr(value, "is_Matrix") and 1 in array.shape:
        array = array.ravel()
    point = np.atleast_1d(array).shape[-1:] if is_vector else ()
    if sum(length > 1 for length in array.shape[: array.ndim - len(point)]) > 1:
        raise ModelError(
            f"the value of {name} has shape {array.shape}, but a sweep has one axis: several "
            "sweeps form a grid by themselves"
        )
    return array.reshape(-1, *point)
