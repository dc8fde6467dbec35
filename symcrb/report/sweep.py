"""A problem's usual bounds, and an estimator's risk, over a grid of values."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from math import prod
from typing import Any

import numpy as np
import sympy as sp

from symcrb.bounds import reported
from symcrb.compiler.kernels.arrays import ArrayShape, Shapes, unboxed
from symcrb.compiler.kernels.binding import as_numbers, bind, name_of
from symcrb.errors import LimitError, ModelError
from symcrb.estimators.arrays import array_constants
from symcrb.model.names import Given
from symcrb.model.sample import arrays_in
from symcrb.moments.bound import Bound
from symcrb.moments.declared.source import DeclaredSource
from symcrb.moments.estimates import Estimator
from symcrb.moments.result import Result
from symcrb.moments.source import Source
from symcrb.problem import ErrorMatrix, Problem
from symcrb.report.subject import as_real

MOST_POINTS = 10_000_000
_MOST_SHOWN = 4


class Grid:
    """Each sweep has an axis of its own, in the order given.

    A name in `vectors` or `arrays` takes a whole vector or array as one value.
    """

    def __init__(
        self, values: Mapping[str, Any], vectors: Collection[str] = (), arrays: Shapes | None = None
    ) -> None:
        self.arrays = arrays or {}
        self.fixed: dict[str, np.ndarray] = {}
        self.sweeps: dict[str, np.ndarray] = {}
        for name, value in values.items():
            if name in self.arrays:
                points = _arrays(name, value, self.arrays[name])
            else:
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
        """The sweeps' values in these rows of the flattened grid. Arrays go by their positions."""
        places = np.unravel_index(rows, self.shape) if self.shape else ()
        pairs = zip(self.sweeps, places, strict=True)
        return {name: at if name in self.arrays else self.sweeps[name][at] for name, at in pairs}

    def summary(self, name: str) -> str:
        """The size of a fixed array that is too large for a heading; else nothing."""
        value = self.fixed.get(name, np.zeros(()))
        is_long = name in self.arrays and (value.ndim > 1 or value.size > _MOST_SHOWN)
        return f"({' x '.join(map(str, value.shape))} values)" * is_long

    def flat(self, array: Any) -> np.ndarray:
        """One entry a row. A result lacks the axes of the constants that it does not know."""
        return np.broadcast_to(array, self.shape).ravel()


def arrays_of(source: Source, *bounds: Bound) -> Shapes:
    if not isinstance(real := as_real(source), DeclaredSource):
        return {}
    written = arrays_in((), *(part for bound in bounds for part in bound.written))
    each = (array_constants(real, bound.estimator) for bound in bounds)
    return {name: shape for shapes in (written, *each) for name, shape in shapes.items()}


def compare(
    problem: Problem,
    estimator: Estimator | None,
    grid: Grid,
    more: Sequence[Bound] = (),
    **options: Any,
) -> tuple[dict[Bound, Result], dict[Bound, Exception]]:
    """Each one's result, or else its error."""
    curves, results, failures = [], {}, {}
    for bound in reported(estimator, more):
        try:
            curves.append(problem.errors(bound))
        except Exception as error:
            failures[bound] = error
    for curve in curves:
        try:
            results[curve.bound] = curve.evaluate(own_values(curve, curves, grid.values), **options)
        except Exception as error:  # whatever it is, the other results are still worth having
            failures[curve.bound] = error
    return results, failures


def own_values(curve: ErrorMatrix, curves: Iterable[ErrorMatrix], values: Given) -> Given:
    """Without what only other curves take a value of. A name that none knows stays an error."""

    def known(each: ErrorMatrix) -> set[str]:
        source = each.source
        random = {symbol.name.removeprefix("re(").rstrip(")") for symbol, _ in each.bound.random}
        names = {symbol.name for symbol in each.names.twins}
        if source.vector_names:  # which it needs unless every true parameter has a prior
            given = set(map(name_of, values))
            names |= {name for name in given if name in source.model}
            if not random or any(source.params[m].name not in random for m in source.true):
                names |= source.vector_names
        return names - random

    foreign = set().union(*map(known, curves)) - known(curve)
    return {key: value for key, value in values.items() if name_of(key) not in foreign}


def _arrays(name: str, value: Any, shape: ArrayShape) -> np.ndarray:
    symbol = sp.Symbol(name, complex=True)  # its own assumptions are checked by `evaluate`
    box = bind([symbol], {name: value}, arrays={name: shape})[symbol]
    if box.ndim > 1:
        raise ModelError(
            f"the value of {name} has shape {unboxed(box).shape}, but it takes {len(shape.axes)} "
            "axes of its own, and at most one before them for a sweep"
        )
    return unboxed(box.reshape(-1))


def _points(name: str, value: Any, is_vector: bool) -> np.ndarray:
    """The points of a sweep along the first axis; a fixed value is a sweep of one."""
    if not (array := as_numbers(name, value, complex_=True, vector=is_vector)).size:
        raise ModelError(f"the value of {name} is empty: give at least one number")
    point = np.atleast_1d(array).shape[-1:] if is_vector else ()
    if sum(length > 1 for length in array.shape[: array.ndim - len(point)]) > 1:
        raise ModelError(
            f"the value of {name} has shape {array.shape}, but a sweep has one axis: several "
            "sweeps form a grid by themselves"
        )
    return array.reshape(-1, *point)
