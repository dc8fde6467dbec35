"""A bound or a risk of one problem, as users hold it."""

from __future__ import annotations

from concurrent.futures import Executor
from functools import cached_property, partial

import sympy as sp

from symcrb.model.names import Given
from symcrb.model.selection import label
from symcrb.moments.bound import Bound
from symcrb.moments.request import Method, Options
from symcrb.moments.result import Result
from symcrb.moments.source import Source
from symcrb.problem.display import explained, notebook


class ErrorMatrix:
    """`msse` counts the errors of the selected parameters, and `mse` those of all."""

    def __init__(self, source: Source, bound: Bound) -> None:
        self.source, self.bound, self.title = source, bound, bound.title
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
        return self.source.evaluate_bound(
            self.bound, values, Options(method, rtol, seed, executor, max_draws)
        )

    def _formula(self, kind: str) -> sp.ImmutableMatrix:
        return explained(f"the {self.title}", lambda: self.source.bound_formula(self.bound, kind))

    def _repr_latex_(self) -> str | None:
        return notebook(lambda: {"MSSE": self.msse, "MSE": self.mse})

    def __repr__(self) -> str:
        return f"<{self.title}>"
