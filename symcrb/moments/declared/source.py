"""The moments of a problem that is declared by its densities and its regions."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
import sympy as sp
from sympy.logic.boolalg import Boolean

from symcrb.compiler.kernels import bind
from symcrb.deadline import TimeLimit
from symcrb.errors import ModelError, MovingRegionError
from symcrb.model.model import Model
from symcrb.model.names import Names
from symcrb.model.scalar import Scalar
from symcrb.model.selection import Support, label, not_a_candidate, read_regions, read_support
from symcrb.moments.bound import Bound
from symcrb.moments.declared.exact import outward
from symcrb.moments.declared.quantities import Quantity, exact_cell
from symcrb.moments.declared.regions import Region
from symcrb.moments.declared.simulation import sample_cell, sample_errors
from symcrb.moments.declared.sums import CellSum
from symcrb.moments.declared.sweep import Route, Sweep
from symcrb.moments.declared.validation.regularity import check_regular
from symcrb.moments.declared.validation.suite import Checks
from symcrb.moments.estimates import CellQuery
from symcrb.moments.quadrature.special_points import Values
from symcrb.moments.request import Options
from symcrb.moments.result import Result

_MOST_KEPT = 64  # events and bounds, with what has been derived of them


class DeclaredSource:
    function: Callable[..., Any] | None = None  # the rule, if it is one; then `regions` is empty
    params: Sequence[sp.Symbol]
    observations: Sequence[sp.Symbol]
    vector_names = frozenset[str]()

    def __init__(
        self, observations: Any, params: Any, select: Any, true_support: Any, nuisance: Any
    ) -> None:
        if isinstance(observations, Iterator):
            observations = list(observations)
        self._model = model = Model(observations, params, true_support, nuisance)
        self.params, self.observations = model.declared_params, model.declared_symbols
        self.true, self.nuisance = model.true, model.nuisance
        if isinstance(select, Mapping) or select is None:
            declared = read_regions(
                {tuple(range(len(self.params))): sp.true} if select is None else select, self.params
            )
            self.names = model.names.covering(declared.values())
        elif callable(select) and not isinstance(select, type):
            declared, self.function = {}, select
            self.names = model.with_constants(model.names, select, "rule")
        else:
            raise ModelError(
                "select must be a dictionary {support: condition} or a function of batches, not "
                f"{select!r}. Named rules are for linear_problem"
            )
        self.as_written, self.count = (observations, declared), len(declared)
        # Mistakes should show at once, but a large model is read the rest of the way when used.
        TimeLimit.DECLARATION.attempt(lambda: self.checks)

    @cached_property
    def model(self) -> Model:
        for law in (observation.single for observation in self._model.free):
            if isinstance(law, Scalar):
                check_regular(law, self._model.params + self._model.nuisance)
        return self._model

    @cached_property
    def regions(self) -> dict[Support, Boolean]:
        declared = self.as_written[1]
        return {support: self._fixed(support, region) for support, region in declared.items()}

    @cached_property
    def checks(self) -> Checks:
        model = self.model
        labelled = {label(support, self.params): region for support, region in self.regions.items()}
        return Checks(model.observations, labelled, model.unknowns).check_declaration()

    def declared(self, topic: str, selecting: bool) -> DeclaredSource:
        return self

    def candidates(self) -> Iterator[Support]:
        return iter(self.as_written[1])

    def candidate(self, members: Any) -> Support:
        support = read_support(members, self.params)
        if self.function is None and support not in self.regions:
            raise not_a_candidate(support, self.regions, self.params)
        return support

    def cell_names(self, query: CellQuery) -> Names:
        return self._read(query)[2]

    def cell_formula(self, query: CellQuery, quantity: Quantity) -> Any:
        region, query, names = self._read(query)
        if quantity.integrates:
            self.checks.require_normalised()
        return outward(quantity.derive(region, query), names)

    def evaluate_cell(
        self, query: CellQuery, values: Mapping[Any, Any], options: Options
    ) -> Result:
        region, query, names = self._read(query)
        bound = self.bind(values, names)
        if region.checks is not None:
            region.checks.check_values(bound)
        exact = partial(exact_cell, region, query)
        return self.sweep(exact, partial(sample_cell, region, query, self.function), bound, options)

    def bound_names(self, bound: Bound) -> Names:
        return self.sums(bound).names

    def bound_formula(self, bound: Bound, kind: str) -> sp.ImmutableMatrix:
        self.checks.require_normalised()
        total = self.sums(bound)
        return outward(total.matrices(True, ())[kind].formula, total.names)

    def evaluate_bound(self, bound: Bound, values: Mapping[Any, Any], options: Options) -> Result:
        total = self.sums(bound)
        sampled = partial(sample_errors, total, self.function)
        return self.sweep(total.exact, sampled, self.bind(values, total.names), options)

    def sweep(self, exact: Route, sampled: Route, values: Values, options: Options) -> Result:
        routes = {"formula": exact, "quadrature": exact, "sampling": sampled}
        return Sweep(routes, self.model.divisors, options).evaluate(values)

    def bind(self, values: Mapping[Any, Any], names: Names) -> dict[sp.Symbol, np.ndarray]:
        """Checked arrays for the symbols that are given. Each result asks for those it needs."""
        nulls = {symbol: sp.Symbol(symbol.name) for symbol in self.model.null}
        bound = bind((), values, optional=[nulls.get(twin, twin) for twin in names.twins.values()])
        for symbol, array in bound.items():
            if symbol in nulls.values() and array.any():
                raise ModelError(f"{symbol} is outside true_support, so its value must be 0")
            if symbol in self.model.inputs and np.isinf(array).any():
                raise ModelError(f"the value of {symbol} must be finite")
        self.checks.check_values(bound)
        # Copied, because some of a result's fields are computed later.
        return {symbol: array.copy() for symbol, array in bound.items()}

    def region(self, support: Support) -> Region:
        return self._partition.get(support) or Region(self.model, support, None, self.names)

    @cached_property
    def sums(self) -> Callable[[Bound], CellSum]:
        return lru_cache(_MOST_KEPT)(self._sum)

    @cached_property
    def _events(self) -> Callable[[Support, Boolean], Region]:
        return lru_cache(_MOST_KEPT)(self._event)

    @cached_property
    def _partition(self) -> dict[Support, Region]:
        return {s: Region(self.model, s, event, self.names) for s, event in self.regions.items()}

    def __getstate__(self) -> dict[str, Any]:
        """Derivations hold closures, and are made again."""
        return {name: kept for name, kept in vars(self).items() if name not in ("sums", "_events")}

    def _sum(self, bound: Bound) -> CellSum:
        supports: Iterable[Support] = self.regions if bound.supports is None else bound.supports
        if self.function is not None and bound.supports is None and bound.estimator is not None:
            supports = bound.estimator.supports(self.params)[0]
        regions = list(map(self.region, supports))
        if not bound.uses_rule:
            regions = [Region(self.model, self.true, sp.true, self.names)]
        partition = list(self._partition.values())
        return CellSum(bound, regions, partition, self.model, self.names, self.checks)

    def _event(self, support: Support, condition: Boolean) -> Region:
        names = self.names.covering([condition])
        event = self.model.read(condition, names).xreplace(self.model.null)
        return Region(self.model, support, event, names, self.checks.of_event(event))

    def _read(self, query: CellQuery) -> tuple[Region, CellQuery, Names]:
        """Its region, itself with the statistic in the model's symbols, and all that it names."""
        support, event = query.support, query.event
        region = self.region(support) if event is None else self._events(support, event)
        names = region.estimates(query.estimator).names if query.estimator else region.names
        if query.statistic is None:
            return region, query, names
        names = names.covering([query.statistic])
        statistic = self.model.read(query.statistic, names).xreplace(self.model.null)
        return region, replace(query, statistic=statistic), names

    def _fixed(self, support: Support, region: Boolean) -> Boolean:
        region = self.model.read(region, self.names)
        for parameter in self.model.params + self.model.nuisance:
            if region.has(parameter):
                raise MovingRegionError(
                    f"the region of {label(support, self.params)} depends on the unknown parameter "
                    f"{parameter}, which a selection rule cannot see. Use a known constant, or "
                    "problem.where(...) for the probability of such an event"
                )
        return region

    def describe(self, support: Support) -> str:
        return str(self.regions.get(support))

    def __repr__(self) -> str:
        rule = "a function as its rule" if self.function else f"{self.count} candidate supports"
        return f"<Problem in {label(tuple(range(len(self.params))), self.params)} with {rule}>"
