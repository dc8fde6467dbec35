"""An estimator that the user wrote in Python."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import sympy as sp

from symcrb.errors import NoFormulaError
from symcrb.model.functions import BatchFunction, constants_of, require_known
from symcrb.model.linear.points import Points
from symcrb.model.selection import Support
from symcrb.moments.estimates import BatchEstimator, Estimates, Estimator
from symcrb.moments.sampling.declared.estimators import Called, Piece


class FunctionEstimator(Estimator):
    """`function(observations, mask, **constants)`, on batches."""

    title = "a Python function"
    function: Callable[..., Any]
    is_derived, uses_observations = False, True

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    @property
    def symbols(self) -> set[sp.Symbol]:
        return set(map(sp.Symbol, constants_of(self.function, "estimator")))

    def formulas(self, estimates: Estimates) -> Mapping[int, sp.Expr]:
        raise NoFormulaError("the estimator is a Python function")

    def piece(self, estimates: Estimates, subsets: bool) -> Piece:
        return Called(estimates.mask, subsets, self.function)

    def on_linear(self, point: Points, wanted: Sequence[Support] | None) -> BatchEstimator:
        require_known(self.function, "estimator", point.model)
        batch = BatchFunction(self.function, "estimator", point.constants_at(0), point.design.size)
        return lambda data, mask: batch.estimate(data.x, mask, data.design.parts == 2)
