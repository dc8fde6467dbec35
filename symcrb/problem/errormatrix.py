"""A bound or a risk: mean squared error matrices, summed over cells."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from concurrent.futures import Executor
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import sympy as sp

from symcrb.errors import NoFormulaError, RegularityError
from symcrb.model.selection import Support
from symcrb.numeric.numbers import Estimate, Wanted, numbers
from symcrb.problem.derived import Values, exactly, notebook, published
from symcrb.problem.methods import Request, first_that_applies
from symcrb.problem.result import Field, Result
from symcrb.problem.sampled import Kind
from symcrb.problem.simulation import sample_errors
from symcrb.symbolic.law import Law, where

if TYPE_CHECKING:
    from symcrb.problem.cell import Cell
    from symcrb.problem.estimates import Estimates
    from symcrb.problem.problem import Problem

KINDS = ("msse", "mse")
Shares = Iterator[tuple[Law, tuple[sp.ImmutableMatrix, sp.ImmutableMatrix]]]


class ErrorMatrix(ABC):
    """`msse` counts the errors of the selected parameters, and `mse` those of all."""

    diagonal_only = False  # if so, the two are columns
    kind: Kind = "bound"
    estimator: Any = None
    supports: list[Support] | None = None  # the cells that are summed, if not all

    def __init__(self, problem: Problem, title: str) -> None:
        self.problem, self.title, self.names = problem, title, problem.names
        self.estimates: dict[Cell, Estimates] = {}
        self._matrices = cache(self._derive)

    @cached_property
    def msse(self) -> sp.ImmutableMatrix:
        return published(f"the {self.title}", self.names, lambda: self._matrices(True)["msse"])

    @cached_property
    def mse(self) -> sp.ImmutableMatrix:
        return published(f"the {self.title}", self.names, lambda: self._matrices(True)["mse"])

    def evaluate(
        self,
        values: Mapping[Any, Any],
        *,
        method: str = "auto",
        rtol: float | None = None,
        seed: int = 0,
        executor: Executor | None = None,
    ) -> Result:
        """The traces and diagonals at the values, which broadcast, and the matrices on demand."""
        bound = self.problem.bind(values, self.names)
        exact, sampled = partial(self._exact, bound), partial(sample_errors, self, bound)
        routes = {"formula": exact, "quadrature": exact, "sampling": sampled}
        return first_that_applies(routes, method, rtol, seed, executor)

    def _derive(self, closed: bool) -> dict[str, sp.ImmutableMatrix]:
        if self.problem.select_function is not None and self.kind != "oracle":
            raise NoFormulaError("the selection rule is a Python function")
        size = len(self.problem.model.params)
        totals = dict.fromkeys(
            KINDS, sp.ImmutableMatrix.zeros(size, 1 if self.diagonal_only else size)
        )
        for law, shares in self._shares(closed):
            for kind, share in zip(KINDS, shares, strict=True):
                weighted = sp.exp(law.log_probability) * share
                totals[kind] += weighted.applyfunc(partial(where, law.possible))
        return totals

    @abstractmethod
    def _shares(self, closed: bool) -> Shares:
        """Events, each with what it adds to `msse` and to `mse` for each unit of probability."""

    def _exact(self, values: Values, request: Request) -> Result:
        def wanted(closed: bool) -> dict[str, Wanted]:
            matrices = self._matrices(closed)
            return {
                kind: Wanted(matrix if self.diagonal_only else matrix.diagonal().T, vector=True)
                for kind, matrix in matrices.items()
            }

        closed, found = exactly(request, wanted, values)
        fields: dict[str, Field] = {}
        for kind in KINDS:
            value, error = self._with_divergence(found[kind], request)
            fields[f"{kind}_trace"] = Estimate(value.sum(axis=-1), error.sum(axis=-1))
            fields[f"{kind}_diagonal"] = Estimate(value, error)

        def whole(kind: str) -> Estimate:
            if self.diagonal_only:
                return Estimate(*(part[..., None] for part in found[kind]))
            formula = Wanted(self._matrices(closed)[kind], symmetric=True)
            matrix = numbers({kind: formula}, values, request.rtol)[kind]
            np.einsum("...ii->...i", matrix.value)[...] = self._with_divergence(
                found[kind], request
            ).value
            return matrix

        return Result(request.method, fields | {kind: partial(whole, kind) for kind in KINDS})

    def _with_divergence(self, diagonal: Estimate, request: Request) -> Estimate:
        """After quadrature, NaN can only come of a moment that diverges."""
        undefined = np.isnan(diagonal.value)
        if not undefined.any():
            return diagonal
        if request.method == "formula":
            raise NoFormulaError("a closed form does not hold at these values")
        return self._diverged(diagonal, undefined)

    def _diverged(self, diagonal: Estimate, undefined: np.ndarray) -> Estimate:
        raise RegularityError(
            f"the {self.title} does not exist at these values: the estimator has no mean, or the "
            "score has no variance"
        )

    def _repr_latex_(self) -> str | None:
        return notebook(lambda: {"MSSE": self.msse, "MSE": self.mse})

    def __repr__(self) -> str:
        return f"<{self.title}>"
