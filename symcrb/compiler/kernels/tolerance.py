"""When a value is good enough."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import mpmath
import numpy as np

from symcrb.compiler.kernels.approx import SMALLEST, Approx
from symcrb.special.ball import Ball
from symcrb.special.ops import SMALLEST_NORMAL, cases


@dataclass(frozen=True)
class Tolerance:
    """An error may be `atol` plus `rtol` times the value's size.

    For an output in `diagonals`, that size is at least the root of the product of two others.
    A value that is surely below the smallest normal double is good enough as it is.
    """

    rtol: float = 1e-10
    atol: float = 0.0
    diagonals: Mapping[int, tuple[int, int]] = field(default_factory=dict)

    def failing(self, results: Sequence[Approx]) -> Any:
        """The mask of the points at which some output falls short, or None if there are none."""
        failing = None
        for index, result in enumerate(results):
            good = self._good(index, result, results)
            if not good.all():
                failing = ~good if failing is None else failing | ~good
        return failing

    def _good(self, index: int, result: Approx, results: Sequence[Approx]) -> Any:
        if result.value.dtype == bool:
            return result.error() == 0
        if result.absolute is None and result.relative <= self.rtol:
            return result.value == result.value
        size = result.size()
        absolute = 0.0 if result.absolute is None else result.absolute
        good = absolute < (self.rtol - result.relative) * size

        def by_other_measures() -> Any:
            scale, error = size, result.error()
            if index in self.diagonals:
                a, b = (np.sqrt(results[i].size()) for i in self.diagonals[index])
                scale = np.maximum(size, np.where(np.isfinite(a * b), a * b, 0.0))
            within = (error <= self.atol + self.rtol * scale) & (size < np.inf)
            return within | (size + error < SMALLEST_NORMAL)

        return cases(good, lambda: good, by_other_measures)

    def met_by(self, results: Sequence[Ball]) -> bool:
        return all(self._met(index, result, results) for index, result in enumerate(results))

    def _met(self, index: int, result: Ball, results: Sequence[Ball]) -> bool:
        if not result.error:
            return True
        scale = abs(result.value)
        if index in self.diagonals:
            a, b = (abs(results[i].value) for i in self.diagonals[index])
            scale = max(scale, mpmath.sqrt(a * b)) if mpmath.isfinite(a * b) else scale
        # Half, to leave room for rounding to a double.
        return 2 * result.error <= max(self.atol + self.rtol * scale, SMALLEST) < mpmath.inf
