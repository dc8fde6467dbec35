"""The moments of a problem that is declared by its densities and its regions."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
import sympy as sp
from sympy.logic.boolalg import Boolean

from symcrb.algebra.singular import Pinned
from symcrb.compiler.kernels import bind, unboxed
from symcrb.deadline import TimeLimit
from symcrb.errors import ModelError, MovingRegionError, NoFormulaError, RegularityError
from symcrb.model.alike import one_of_each
from symcrb.model.constants import value_of
from symcrb.model.criterion import InformationCriterion
from symcrb.model.names import Names
from symcrb.model.observation import Constraint
from symcrb.model.sample import Repeated, arrays_in
from symcrb.model.scalar import Scalar
from symcrb.model.selection import Support, label, not_a_candidate, read_cells, read_support
from symcrb.moments.bound import Bound
from symcrb.moments.criterion import closed_regions
from symcrb.moments.declared.average import averaged_values
from symcrb.moments.declared.averand import Averand, exactly
from symcrb.moments.declared.barankin import Barankin
from symcrb.moments.declared.exact import outward
from symcrb.moments.declared.joint_draws import sampled_jointly
from symcrb.moments.declared.quantities import Quantity, exact_cell
from symcrb.moments.declared.regions import Region
from symcrb.moments.declared.seen import SeenModel
from symcrb.moments.declared.simulation import (
    error_blueprint,
    points_of,
    sample_cell,
    shape_of,
    simulators_of,
)
from symcrb.moments.declared.sums import CellSum
from symcrb.moments.declared.sweep import Route, Sweep
from symcrb.moments.declared.validation.regularity import check_regular
from symcrb.moments.declared.validation.suite import Checks
from symcrb.moments.estimates import CellQuery, Estimator
from symcrb.moments.formula.law import provided
from symcrb.moments.named_values import table_of
from symcrb.moments.quadrature.special_points import Values
from symcrb.moments.request import Options, Request, first_willing
from symcrb.moments.result import Result
from symcrb.moments.sampled_term import sampled_term

_PATIENCE = 4  # seconds for a trial of quadrature over a prior; a sampled fit is slow too
_MOST_KEPT = 64  # events and bounds, with what has been derived of them


class DeclaredSource:
    function: Callable[..., Any] | None = None  # the rule, if it is one
    criterion: InformationCriterion | None = None
    params: Sequence[sp.Symbol]
    observations: Sequence[sp.Symbol]
    vector_names = frozenset[str]()

    def __init__(
        self,
        observations: Any,
        params: Any,
        select: Any,
        true_support: Any,
        nuisance: Any,
        null: Any = None,
        hidden: Any = (),
    ) -> None:
        self._model = model = SeenModel(observations, params, true_support, nuisance, null, hidden)
        self.params, self.observations = model.declared_params, model.declared_symbols
        self.true, self.nuisance = model.true, model.nuisance
        self.written_cells: list[tuple[Support, Boolean]] = []
        if select is None:
            select = {tuple(range(len(self.params))): sp.true}
        if isinstance(select, Mapping | list | tuple):
            self.written_cells = read_cells(select, self.params)
            self.names = model.names.covering(region for _, region in self.written_cells)
        elif hasattr(select, "bound_to") and not isinstance(select, type):
            self.criterion = select.bound_to(self.model)
            self.names = model.names.including(self.criterion.symbols)
        elif callable(select) and not isinstance(select, type):
            self.function, self.names = select, model.with_constants(model.names, select, "rule")
        else:
            raise ModelError(
                "select must be {support: condition}, a list of such pairs, GIC, AIC, MDL or a "
                f"function of batches, not {select!r}. The other named rules are for linear_problem"
            )
        if model.hidden and not self.written_cells:
            raise ModelError("hidden variables are for a rule that is written as conditions")
        self.as_written, self.written_hidden = (observations, _joined(self.written_cells)), hidden
        # Mistakes should show at once, but a large model is read the rest of the way when used.
        TimeLimit.DECLARATION.attempt(lambda: self.checks if self.written_cells else self.model)

    @cached_property
    def model(self) -> SeenModel:
        _ = self.moving  # which refuses an irregular model
        return self._model

    @cached_property
    def moving(self) -> list[Constraint]:
        """What each end of a domain that moves with a parameter demands of the values."""
        unknowns = self._model.params + self._model.nuisance
        laws = (law.single for law in one_of_each(self._model.free))
        return [c for law in laws if isinstance(law, Scalar) for c in check_regular(law, unknowns)]

    @cached_property
    def cells(self) -> list[tuple[Support, Boolean]]:
        """In the model's own symbols. There are none if the rule has no formula."""
        if self.criterion is not None:
            with suppress(NoFormulaError):
                return list(closed_regions(self.criterion, self.names).items())
        return [(support, self._fixed(support, region)) for support, region in self.written_cells]

    @cached_property
    def regions(self) -> dict[Support, Boolean]:
        return _joined(self.cells)

    @property
    def count(self) -> int:
        return len(self.criterion.supports if self.criterion else self.as_written[1])

    @cached_property
    def checks(self) -> Checks:
        model, labelled = self.model, dict[str, Boolean]()
        for number, (support, region) in enumerate(self.cells):
            name = label(support, self.params)
            labelled[f"{name} (cell {number})" if name in labelled else name] = region
            self.model.require_seen(region, f"the region of {name}", may_hide=True)
        return Checks(model.observations, labelled, model.unknowns).check_declaration()

    def declared(self, topic: str, selecting: bool) -> DeclaredSource:
        if self.moving and not selecting:
            raise RegularityError(f"{topic} needs a domain that does not move with a parameter")
        if any(isinstance(law, Repeated) and law.index is not None for law in self.model.free):
            raise ModelError(f"{topic} needs a Sample's members to be alike: it takes no index=")
        if arrays := arrays_in(self.model.free):
            raise ModelError(
                f"{topic} takes no array constants: put numbers in place of {min(arrays)}"
            )
        if not (selecting or self.model.is_whole):
            raise ModelError(f"{topic} needs observations that are seen whole, and none hidden")
        return self

    def candidates(self) -> Iterator[Support]:
        return iter(self.criterion.supports if self.criterion else self.as_written[1])

    def candidate(self, members: Any) -> Support:
        support = read_support(members, self.params)
        if self.count and support not in self.candidates():
            raise not_a_candidate(support, self.candidates(), self.params)
        return support

    def queries(self) -> list[CellQuery]:
        if not self.written_cells:
            return list(map(CellQuery, self.candidates()))
        uses = Counter(support for support, _ in self.written_cells)
        return [CellQuery(s, event if uses[s] > 1 else None) for s, event in self.written_cells]

    def cell_names(self, query: CellQuery) -> Names:
        return self._read(query)[2]

    def cell_formula(self, query: CellQuery, quantity: Quantity) -> Any:
        region, query, names = self._read(query)
        if not quantity.integrates:
            return outward(quantity.derive(region, query), names)
        self.checks.require_normalised()
        needs = [need.condition for need in self._needs([region], query.estimator)]
        return outward(provided(needs, quantity.derive(region, query)), names)

    def evaluate_cell(
        self, query: CellQuery, values: Mapping[Any, Any], options: Options
    ) -> Result:
        region, query, names = self._read(query)
        written = [part for part in (region.event, query.statistic) if part is not None]
        written += region.estimates(query.estimator).written.values() if query.estimator else ()
        bound = self.bind(values, names, self._needs([region], query.estimator), written)
        if region.checks is not None:
            region.checks.check_values(bound)
        exact = partial(exact_cell, region, query)
        return self.sweep(exact, partial(sample_cell, region, query, self._rule), bound, options)

    def rough_log_probability(self, query: CellQuery, values: Mapping[Any, Any]) -> np.ndarray:
        return exactly(partial(self.evaluate_cell, query, values)).log_probability

    def bound_names(self, bound: Bound) -> Names:
        total = self.sums(bound)
        self._needs(total.regions, bound.estimator)
        _ = total.priors.smoothness  # which refuses a prior that cannot serve
        return total.names

    def bound_formula(self, bound: Bound, kind: str) -> sp.ImmutableMatrix:
        total = self.sums(bound)
        for checks in (self.checks, total.priors.checks, total.averaging.checks):
            checks.require_normalised()
        needs = self._needs(total.regions, bound.estimator)
        needs += total.priors.smoothness
        formula = total.matrices(True, ())[kind].formula
        return outward(provided([need.condition for need in needs], formula), total.names)

    def evaluate_bound(self, bound: Bound, values: Mapping[Any, Any], options: Options) -> Result:
        total = self.sums(bound)
        written = [part for cell in total.estimates for part in cell.written.values()]
        written += [*total.bound.written, *(r.condition for r in total.regions if r.checks)]
        given = self.bind(values, total.names, self._needs(total.regions, bound.estimator), written)
        for checks in filter(None, (region.checks for region in total.regions)):
            checks.check_values(given)
        for symbol in given.keys() & {symbol for symbol, _ in total.bound.random}:
            raise ModelError(f"{symbol} has a prior, so it takes no value")
        total.priors.check_values(given, smooth=True)
        total.averaging.check_values(given, smooth=False)
        named = {symbol.name: value for symbol, value in given.items()}
        if not bound.random:
            total.aim.require_smooth(named)
        total.aim.require_met(named)
        rule = self._rule if bound.uses_rule else self.function
        rule = None if bound.cell and bound.cell.event is not None else rule
        if bound.plain is not bound and not bound.averaged:
            barankin = Barankin(total, rule, given) if bound.points else None
            plain = self._evaluate(self.sums(bound.plain), rule, given, options)
            return barankin.evaluate(plain, options) if barankin else plain
        if not bound.averaged:
            return self._evaluate(total, rule, given, options)
        return self._average(bound, rule, given, options)

    def _average(self, bound: Bound, rule: Any, values: Values, options: Options) -> Result:
        """Of the formula if that can be, and otherwise of its values."""
        total, model = self.sums(bound), self.model
        priors = total.averaging
        null = model.nulls.get(priors.symbols[0], sp.S.Zero)
        gaps = [
            (value - zero) * int(not self.count or any(m not in s for s in self.candidates()))
            for m, (value, zero) in enumerate(zip(model.truth, model.nulls.values(), strict=True))
        ]

        def at(point: Values, rows: np.ndarray | None) -> dict[str, Any]:
            drawn = {} if rows is None else dict(zip(priors.symbols, rows.T, strict=True))
            return {symbol.name: value for symbol, value in (*point.items(), *drawn.items())}

        def missable(point: Values, rows: np.ndarray) -> np.ndarray:
            return np.abs(table_of(gaps, at(point, rows)))

        def by_values(values: Values, request: Request, pinned: Pinned) -> Result:
            parts = [
                Averand(
                    self,
                    bound,
                    partial(at, point),
                    partial(missable, point),
                    point,
                    float(value_of(null, at(point, None))),
                    _PATIENCE,
                )
                for point in points_of(values)
            ]
            return averaged_values(priors, parts, shape_of(values), request)

        def exact(*asked: Any) -> Result:
            return first_willing(partial(route, *asked) for route in (total.exact, by_values))

        def sampled(*asked: Any) -> Result:
            routes: list[Route] = [partial(_sampled, total, rule)] * bound.is_joint
            return first_willing(partial(route, *asked) for route in (*routes, by_values))

        return self.sweep(exact, sampled, values, options)

    def _evaluate(self, total: CellSum, rule: Any, values: Values, options: Options) -> Result:
        return self.sweep(total.exact, partial(_sampled, total, rule), values, options)

    def sweep(self, exact: Route, sampled: Route, values: Values, options: Options) -> Result:
        routes = {"formula": exact, "quadrature": exact, "sampling": sampled}
        return Sweep(routes, self.model.divisors, options).evaluate(values)

    def bind(
        self,
        values: Mapping[Any, Any],
        names: Names,
        needs: Sequence[Constraint] = (),
        written: Iterable[sp.Basic] = (),
    ) -> dict[sp.Symbol, np.ndarray]:
        """Checked arrays for the symbols that are given. Each result asks for those it needs."""
        nulls = {symbol: sp.Symbol(symbol.name) for symbol in self.model.null}
        known = [nulls.get(twin, twin) for twin in names.twins.values()]
        arrays = arrays_in(self.model.observations, *(event for _, event in self.cells), *written)
        bound = bind((), values, known, arrays=arrays)
        named = {symbol.name: array for symbol, array in bound.items()}
        for symbol, null in self.model.null.items():
            if symbol.name in named and (named[symbol.name] != value_of(null, named)).any():
                raise ModelError(f"{symbol} is outside true_support, so its value must be {null}")
        for symbol, array in bound.items():
            if symbol in self.model.inputs and np.isinf(unboxed(array)).any():
                raise ModelError(f"the value of {symbol} must be finite")
        for condition, fault in needs:
            if not value_of(sp.Piecewise((1, condition), (0, True)), named).all():
                kind = RegularityError if (condition, fault) in self.moving else ModelError
                raise kind(f"at these values, {fault}")
        self.checks.check_values(bound)
        # Copied, because some of a result's fields are computed later.
        return {symbol: array.copy() for symbol, array in bound.items()}

    def region(self, support: Support) -> Region:
        if len(found := self._selecting(support)) > 1:
            name = label(support, self.params)
            raise ModelError(f"{len(found)} cells select {name}: take one of problem.cells")
        return found[0]

    def _selecting(self, support: Support) -> list[Region]:
        found = [region for region in self._partition if region.support == support]
        return found or [Region(self.model, support, None, self.names)]

    @property
    def _rule(self) -> Any:
        """What sampling applies, where there are no regions."""
        return None if self.cells else self.criterion or self.function

    def _needs(self, regions: Sequence[Region], estimator: Estimator | None) -> list[Constraint]:
        """What the values must obey: for regularity, and for nothing unseen to be used."""
        needs = [need for need in self.moving if need.condition is not sp.true]
        if self.model.own and (self.criterion or estimator):
            raise ModelError(
                f"with an unknown for each member, {self.model.own[0]}, there are unbiased bounds "
                "but no estimators or information criteria. Give the rule as a function"
            )
        if self.moving and (self.criterion or (estimator and estimator.is_derived)):
            raise NoFormulaError("a likelihood is not maximised where its domain moves")
        for region in () if self.model.is_whole else regions:
            if region.event is not None:
                what = f"the region of {label(region.support, self.params)}"
                needs += self.model.require_seen(region.event, what, may_hide=True)
            if estimator is not None and estimator.is_conditional and self.model.has_telling:
                raise NoFormulaError(
                    "CML is not found where a hidden variable's law has a parameter"
                )
            for written in region.estimates(estimator).written.values() if estimator else ():
                needs += self.model.require_seen(written, "the estimator")
        return needs

    @cached_property
    def sums(self) -> Callable[[Bound], CellSum]:
        return lru_cache(_MOST_KEPT)(self._sum)

    @cached_property
    def _events(self) -> Callable[[Support, Boolean], Region]:
        return lru_cache(_MOST_KEPT)(self._event)

    @cached_property
    def _partition(self) -> list[Region]:
        return [Region(self.model.in_cells([e]), s, e, self.names) for s, e in self.cells]

    def __getstate__(self) -> dict[str, Any]:
        """Derivations hold closures, and are made again."""
        return {name: kept for name, kept in vars(self).items() if name not in ("sums", "_events")}

    def _sum(self, bound: Bound) -> CellSum:
        regions, model = self._partition, self.model
        if bound.cell is not None and bound.cell.event is not None:
            region = self._events(bound.cell.support, bound.cell.event)
            # For sampling, the draws outside the event must select something else.
            rest = Region(region.model, () if region.support else (0,), None, region.names)
            return CellSum(bound, [region], [region, rest], region.model, region.names, self.checks)
        supports: Iterable[Support] | None = bound.supports
        if supports is None and not regions and bound.estimator is not None:
            supports = self.candidates() if self.count else bound.estimator.supports(self.params)[0]
        if supports is not None:
            regions = [region for support in supports for region in self._selecting(support)]
        if not bound.uses_rule:
            regions = [Region(model, self.true, sp.true, self.names)]
        elif self.cells:
            model = model.in_cells([event for _, event in self.cells])
        return CellSum(
            bound,
            regions,
            self._partition if bound.uses_rule else regions,
            model,
            self.names,
            self.checks,
        )

    def _event(self, support: Support, condition: Boolean) -> Region:
        names = self.names.covering([condition])
        event = self.model.read(condition, names).xreplace(self.model.null)
        self.model.require_seen(event, "the event", may_hide=True)
        return Region(
            self.model.in_cells([event]), support, event, names, self.checks.of_event(event)
        )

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
        arrays = (entry.base for entry in self.model.own)
        for parameter in (*self.model.params, *self.model.nuisance, *arrays):
            if region.has(parameter):
                raise MovingRegionError(
                    f"the region of {label(support, self.params)} depends on the unknown parameter "
                    f"{parameter}, which a selection rule cannot see. Use a known constant, or "
                    "problem.where(...) for the probability of such an event"
                )
        return region

    def describe(self, query: CellQuery) -> str:
        return str(self._read(query)[0].event)

    def __repr__(self) -> str:
        rule = "a function as its rule" if self.function else f"{self.count} candidate supports"
        return f"<Problem in {label(tuple(range(len(self.params))), self.params)} with {rule}>"


def _sampled(total: CellSum, rule: Any, values: Values, request: Request, pinned: Pinned) -> Result:
    for region in () if total.bound.is_risk else total.regions:
        region.require_fixed()
    blueprint = error_blueprint(total, rule, values, pinned)
    if total.bound.is_joint:
        return sampled_jointly(total, blueprint, values, request)
    simulators, shape = simulators_of(blueprint, values, request)
    named = {symbol.name: value for symbol, value in values.items()}
    return sampled_term(simulators, shape, request, total.bound, total.aim, named)


def _joined(cells: Iterable[tuple[Support, Boolean]]) -> dict[Support, Boolean]:
    regions: dict[Support, Boolean] = {}
    for support, region in cells:
        regions[support] = regions[support] | region if support in regions else region
    return regions
