"""An estimator that the user wrote in sympy."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import sympy as sp

from symcrb.errors import ModelError
from symcrb.model.linear.points import Points
from symcrb.model.linear.rules.rule import Data
from symcrb.model.model import Model
from symcrb.model.names import as_sympy, exact
from symcrb.model.selection import Support, read_support
from symcrb.moments.estimates import BatchEstimator, Estimates, Estimator
from symcrb.moments.linear.expressions import of_expressions


class FormulaEstimator(Estimator):
    """`{parameter: expression}` for every cell, or `{support: {parameter: expression}}`."""

    title = "an estimator in expressions"
    is_derived, uses_observations = False, True

    def __init__(self, table: Mapping[Any, Any]) -> None:
        self.by_support = any(isinstance(value, Mapping) for value in table.values())
        if self.by_support and not all(isinstance(value, Mapping) for value in table.values()):
            raise ModelError("an estimator's keys must be all parameters, or all supports")
        self.table: dict[Any, Any] = {
            key: _read(value) if self.by_support else _estimate(key, value)
            for key, value in table.items()
        }

    @property
    def symbols(self) -> set[sp.Symbol]:
        tables = self.table.values() if self.by_support else [self.table]
        return sp.Tuple(*(value for table in tables for value in table.values())).free_symbols

    def of(
        self, support: Support, params: Sequence[sp.Symbol], nulls: Sequence[sp.Expr] = ()
    ) -> dict[int, sp.Expr]:
        """The expression for each position in the support."""
        selected, table = tuple(params[position] for position in support), self.table
        if self.by_support:
            table = {read_support(key, params): entry for key, entry in table.items()}.get(
                support, {}
            )
        estimates = {}
        for key, estimate in table.items():
            if len(positions := read_support(key, params, "the estimator")) != 1:
                raise ModelError(
                    f"the estimator must give one expression for one parameter, at {key}"
                )
            null = nulls[positions[0]] if nulls else 0
            if self.by_support and positions[0] not in support and exact(estimate) != null:
                raise ModelError(
                    f"the estimate of {key} must be {null} when {selected} is selected"
                )
            estimates[positions[0]] = estimate
        for position in support:
            if position not in estimates:
                raise ModelError(
                    f"the estimator has no expression for {params[position]}, "
                    f"which the support {selected} selects"
                )
        return {position: estimates[position] for position in support}

    def written(self, model: Model, support: Support) -> Mapping[int, sp.Basic]:
        nulls = list(map(model.names.outward, model.nulls.values()))
        return self.of(support, model.declared_params, nulls)

    def check(self, estimates: Estimates) -> None:
        for position, value in estimates.written.items():
            for unknown in value.free_symbols.intersection(estimates.unknowns):
                raise _uses(unknown, estimates.unknowns[position])

    def supports(self, params: Sequence[sp.Symbol]) -> tuple[list[Support], bool]:
        keys = [read_support(key, params, "the estimator") for key in self.table]
        return (keys, False) if self.by_support else ([tuple(sorted(set().union(*keys)))], True)

    def formulas(self, estimates: Estimates) -> Mapping[int, sp.Expr]:
        return estimates.written

    def translated(
        self,
        params: Sequence[sp.Symbol],
        supports: Sequence[Support],
        parts: int,
        inward: Callable[[Any], Any],
    ) -> Estimator:
        tables = {}
        for support in supports:
            estimates = _in_parts(list(map(inward, self.of(support, params).values())), parts)
            real = tuple(parts * m + part for m in support for part in range(parts))
            tables[real] = dict(zip(real, estimates, strict=True))
        return FormulaEstimator(tables)

    def on_linear(self, point: Points, wanted: Sequence[Support] | None) -> BatchEstimator:
        params, pieces = point.model.params, []
        supports, subsets = self.supports(params) if wanted is None else (wanted, False)
        for support in supports:
            declared = self.of(support, params)
            for position, value in declared.items():
                for unknown in (s for s in value.free_symbols if s.name in point.model):
                    raise _uses(unknown, params[position])
            columns = _in_parts(list(declared.values()), point.design.parts)
            pieces.append((np.isin(range(len(params)), support), of_expressions(columns, point)))

        def estimate(data: Data, selected: np.ndarray) -> np.ndarray:
            estimates, left = np.zeros_like(data.projections), np.any(selected, axis=1)
            for mask, column in pieces:
                rows = np.flatnonzero(
                    (selected <= mask if subsets else selected == mask).all(axis=1)
                )
                if rows.size and mask.any():
                    values = column(data.x[rows]).astype(float)
                    estimates[np.ix_(rows, mask)] = values.view(estimates.dtype)
                left[rows] = False
            if wanted is None and left.any():
                support = tuple(np.flatnonzero(selected[left.argmax()]).tolist())
                raise ModelError(
                    f"the estimator has no expressions for the selected support {support}"
                )
            if not np.isfinite(estimates[selected]).all():
                raise ModelError("the estimator's expressions are not finite for some observations")
            return np.where(selected, estimates, 0)

        return estimate


def _read(table: Mapping[Any, Any]) -> dict[Any, sp.Expr]:
    return {key: _estimate(key, value) for key, value in table.items()}


def _estimate(key: object, value: object) -> sp.Expr:
    estimate = as_sympy(value, f"the estimate of {key}")
    if not isinstance(estimate, sp.Expr) or estimate.is_Matrix:
        raise ModelError(f"the estimator must give one expression for one parameter, at {key}")
    return estimate


def _in_parts(estimates: Sequence[sp.Expr], parts: int) -> list[sp.Expr]:
    return [part(e) for e in estimates for part in ((sp.re, sp.im) if parts == 2 else [sp.Id])]


def _uses(unknown: sp.Symbol, parameter: sp.Symbol) -> ModelError:
    return ModelError(
        f"the estimate of {parameter} uses the unknown parameter {unknown}: an estimator may use "
        "only observations and known constants"
    )
