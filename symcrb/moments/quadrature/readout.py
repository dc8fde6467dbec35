"""From the integrals of products of centred statistics to moments, with their errors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from symcrb.compiler.integration import Totals

Column = tuple[int, ...]  # the statistics that are multiplied together
_ROUNDING = 2e-16


class Moment(NamedTuple):
    value: np.ndarray
    error: np.ndarray
    doubt: np.ndarray  # the error, relative to the moment's natural size


def columns_for(wanted: Sequence[Column]) -> list[Column]:
    singles = {(i,) for column in wanted for i in column}
    pairs = {column for column in wanted if len(column) == 2}
    return [(), *sorted(singles | pairs | {(i, i) for pair in pairs for i in pair})]


def products(
    values: np.ndarray, errors: np.ndarray, columns: Sequence[Column]
) -> tuple[np.ndarray, np.ndarray]:
    shape = len(columns), values.shape[-1]
    table, bounds = np.ones(shape), np.zeros(shape)
    for product, bound, column in zip(table, bounds, columns, strict=True):
        for i in column:
            bound[:] = bound * (np.abs(values[i]) + errors[i]) + np.abs(product) * errors[i]
            product *= values[i]
    return table, bounds


@dataclass
class Readout:
    """`centre` is what was taken from the log weight and from each statistic."""

    columns: Sequence[Column]
    totals: Totals
    centre: np.ndarray

    def moment(self, column: Column) -> Moment:
        if len(column) == 2:
            return self._covariance(*column)
        if len(column) == 1:
            (value, error, size), centre = self._average(column), self.centre[1 + column[0]]
            error = error + 2 * _ROUNDING * np.abs(centre)
            return Moment(centre + value, error, _relative(error, size + np.abs(centre)))
        value = np.log(self.totals.value[0]) + self.totals.log_scale + self.centre[0]
        rounding = 2 * _ROUNDING * (np.abs(value) + np.abs(self.centre[0]))
        return Moment(value, self._drift + rounding, self._drift)

    @property
    def _drift(self) -> np.ndarray:
        return self.totals.error[0] / self.totals.value[0]

    def _average(self, column: Column) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        index, mass = self.columns.index(column), self.totals.value[0]
        value, error, size = (part[index] / mass for part in self.totals[1:])
        return value, np.where(np.isfinite(value), error + size * self._drift, 0.0), size

    def _covariance(self, i: int, j: int) -> Moment:
        (a, a_error, _), (b, b_error, _) = self._average((i,)), self._average((j,))
        joint, error, _ = self._average((i, j))
        value = np.where(np.isinf(joint) & (i == j), np.inf, joint - a * b)
        error = np.where(np.isfinite(value), error + np.abs(a) * b_error + np.abs(b) * a_error, 0.0)
        variances = self._average((i, i))[0] - a**2, self._average((j, j))[0] - b**2
        return Moment(value, error, _relative(error, np.sqrt(np.abs(np.multiply(*variances)))))


def _relative(error: np.ndarray, size: np.ndarray) -> np.ndarray:
    return np.where((error == 0) | ~np.isfinite(size), 0.0, error / size)
