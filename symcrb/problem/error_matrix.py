"""A bound or a risk of one problem, as users hold it."""

from __future__ import annotations

from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import sympy as sp
from sympy.stats.rv import RandomSymbol

from symcrb.errors import ModelError
from symcrb.model.names import Given
from symcrb.model.selection import label
from symcrb.moments.bound import Bound
from symcrb.moments.request import Method, Options
from symcrb.moments.result import Result
from symcrb.moments.source import Source
from symcrb.problem.arguments import Arguments
from symcrb.problem.display import explained, notebook


class ErrorMatrix:
    """`msse` counts the errors of the selected parameters, and `mse` those of all."""

    def __init__(self, source: Source, bound: Bound) -> None:
        self.source, self.bound, self.title = source, bound, bound.heading
        params = source.params
        bound.require_candidates(source.candidates(), len(params), partial(label, params=params))
        self.names = source.bound_names(bound)

    @cached_property
    def msse(self) -> sp.ImmutableMatrix:
        return self._formula("msse")

    @cached_property
    def mse(self) -> sp.ImmutableMatrix:
        return self._formula("mse")

    def evaluate(
        self,
        values: Given,
        *,
        method: Method = "auto",
        rtol: float | None = None,
        seed: int = 0,
        executor: Executor | None = None,
        max_draws: int | None = None,
    ) -> Result:
        """The traces and diagonals at the values, which broadcast, and the matrices on demand."""
        options = Options(method, rtol, seed, executor, max_draws)
        result = self.source.evaluate_bound(self.bound, values, options)
        if not (self.bound.is_risk or self.bound.averaged):
            result.rows = self.bound.target or self.source.params
        return result

    def average(self, priors: Mapping[Any, RandomSymbol]) -> ErrorMatrix:
        """Its mean over independent priors, `{parameter: random variable}`, on some unknowns."""
        bound, added = self.bound, Arguments(self.source).priors(priors)
        for name in {p.name for p, _ in bound.random} & {p.name for p, _ in added}:
            raise ModelError(f"the {self.title} already has a prior on {name}")
        for unknown, _ in added:
            if any(constraint.has(unknown) for constraint in bound.constraints):
                raise ModelError(f"draws of {unknown} from its prior would break a constraint")
        return ErrorMatrix(self.source, replace(bound, averaged=bound.averaged + added))

    def _formula(self, kind: str) -> sp.ImmutableMatrix:
        return explained(f"the {self.title}", lambda: self.source.bound_formula(self.bound, kind))

    def _repr_latex_(self) -> str | None:
        return notebook(lambda: {"MSSE": self.msse, "MSE": self.mse})

    def __repr__(self) -> str:
        return f"<{self.title}>"
