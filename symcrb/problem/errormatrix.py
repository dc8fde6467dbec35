"""A bound or a risk: mean squared error matrices, summed over cells."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from concurrent.futures import Executor
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import sympy as sp

from symcrb.algebra.singular import Pinned
from symcrb.deadline import kept
from symcrb.errors import NoFormulaError, RegularityError
from symcrb.model.selection import Support
from symcrb.moments.formula.law import Law, provided, where
from symcrb.moments.quadrature.numbers import Estimate, Wanted
from symcrb.moments.quadrature.special_points import Values
from symcrb.moments.request import Request
from symcrb.moments.result import Field, Result
from symcrb.problem.derived import Exact, notebook, published, undefined
from symcrb.problem.sampled import Kind
from symcrb.problem.simulation import sample_errors
from symcrb.problem.sweep import Route, Sweep
from symcrb.problem.totals import require_total_of_one, total_probability

if TYPE_CHECKING:
    from symcrb.problem.cell import Cell
    from symcrb.problem.estimates import Estimates
    from symcrb.problem.problem import Problem

KINDS = ("msse", "mse")
_MOST_KEPT = 64  # derivations, counting those for special values
Shares = Iterator[tuple[Law, tuple[sp.ImmutableMatrix, sp.ImmutableMatrix]]]


class ErrorMatrix(ABC):
    """`msse` counts the errors of the selected parameters, and `mse` those of all."""

    diagonal_only = False  # if so, the two are columns
    kind: Kind = "bound"
    estimator: Any = None
    exhaustive = True  # it has a term for each of the problem's cells
    supports: list[Support] | None = None  # the cells that are summed, if not all

    def __init__(self, problem: Problem, title: str) -> None:
        self.problem, self.title, self.names = problem, title, problem.names
        self.estimates: dict[Cell, Estimates] = {}
        self._matrices = kept(self._derive, _MOST_KEPT)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_matrices"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _matrices=kept(self._derive, _MOST_KEPT))

    @cached_property
    def msse(self) -> sp.ImmutableMatrix:
        return self._published("msse")

    @cached_property
    def mse(self) -> sp.ImmutableMatrix:
        return self._published("mse")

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
        sampled = partial(sample_errors, self)
        routes: dict[str, Route] = {"formula": self._exact, "quadrature": self._exact}
        sweep = Sweep(
            routes | {"sampling": sampled},
            self.problem.model.divisors,
            method,
            rtol,
            seed,
            executor,
        )
        return sweep.evaluate(bound)

    def _published(self, kind: str) -> sp.ImmutableMatrix:
        self.problem.checks.require_normalised()
        return published(
            f"the {self.title}", self.names, lambda: self._matrices(True, ())[kind].formula
        )

    def _derive(self, closed: bool, pinned: Pinned) -> dict[str, Wanted]:
        if self.problem.select_function is not None and self.kind != "oracle":
            raise NoFormulaError("the selection rule is a Python function")
        size, provisos = len(self.problem.model.params), set()
        totals = dict.fromkeys(
            KINDS, sp.ImmutableMatrix.zeros(size, 1 if self.diagonal_only else size)
        )
        for law, shares in self._shares(closed, pinned):
            provisos |= law.provisos
            for kind, share in zip(KINDS, shares, strict=True):
                weighted = sp.exp(law.log_probability) * share
                totals[kind] += weighted.applyfunc(partial(where, law.possible))
        return {
            kind: Wanted(provided(provisos, total), symmetric=True, provisos=provisos)
            for kind, total in totals.items()
        }

    @abstractmethod
    def _shares(self, closed: bool, pinned: Pinned) -> Shares:
        """Events, each with what it adds to `msse` and to `mse` for each unit of probability."""

    def _diagonals(self, closed: bool, pinned: Pinned) -> dict[str, Wanted]:
        items = {
            kind: Wanted(
                m if self.diagonal_only else m.diagonal().T, vector=True, provisos=provisos
            )
            for kind, (m, *_, provisos) in self._matrices(closed, pinned).items()
        }
        return items | total_probability(self.problem, closed, pinned) if self.exhaustive else items

    def _exact(self, values: Values, request: Request, pinned: Pinned) -> Result:
        exact = Exact(self._diagonals, values, request, pinned)
        exact.pass_on(undefined([exact.found["mse"]], np.ndim(exact.found["mse"].value) - 1))
        if self.kind != "oracle":
            require_total_of_one(self.problem, exact)
        diagonals = {kind: self._with_divergence(exact.found[kind]) for kind in KINDS}
        fields: dict[str, Field] = {}
        for kind, (value, error) in diagonals.items():
            fields[f"{kind}_trace"] = Estimate(value.sum(axis=-1), error.sum(axis=-1))
            fields[f"{kind}_diagonal"] = Estimate(value, error)

        def whole(kind: str) -> Estimate:
            if self.diagonal_only:
                return Estimate(*(part[..., None] for part in exact.found[kind]))
            matrix = exact.more(lambda *how: {kind: self._matrices(*how)[kind]})[kind]
            np.einsum("...ii->...i", matrix.value)[...] = diagonals[kind].value
            return matrix

        return Result(request.method, fields | {kind: partial(whole, kind) for kind in KINDS})

    def _with_divergence(self, diagonal: Estimate) -> Estimate:
        """After quadrature, NaN can only come of a moment that diverges."""
        lost = np.isnan(diagonal.value)
        return self._diverged(diagonal, lost) if lost.any() else diagonal

    def _diverged(self, diagonal: Estimate, lost: np.ndarray) -> Estimate:
        raise RegularityError(
            f"the {self.title} does not exist at these values: the estimator has no mean, or the "
            "score has no variance"
        )

    def _repr_latex_(self) -> str | None:
        return notebook(lambda: {"MSSE": self.msse, "MSE": self.mse})

    def __repr__(self) -> str:
        return f"<{self.title}>"
