"""A linear model as a source of moments: by its own routes, or else as a general problem."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property, lru_cache, partial
from itertools import islice
from typing import Any

import numpy as np
import sympy as sp

from symcrb.deadline import kept
from symcrb.errors import AccuracyError, LimitError, ModelError, NoFormulaError
from symcrb.model import GaussianVector
from symcrb.model.linear.design import Design
from symcrb.model.linear.model import LinearModel
from symcrb.model.linear.points import THETA, Points, bind_points
from symcrb.model.names import Names
from symcrb.model.selection import Support, SupportLike, not_a_candidate
from symcrb.moments.bound import Bound
from symcrb.moments.declared import quantities
from symcrb.moments.declared.averand import exactly
from symcrb.moments.declared.joint import DEEPEST
from symcrb.moments.declared.source import DeclaredSource
from symcrb.moments.estimates import CellQuery, Estimator
from symcrb.moments.linear import algebra, simulation
from symcrb.moments.linear.aimed import aim_of, in_twins, named_values, unknowns_of
from symcrb.moments.linear.barankin import exact_rise, sampled_rise
from symcrb.moments.linear.cell_by_cell import engine_for, listed_cell, listed_errors, rough_logs
from symcrb.moments.linear.entrywise import Entrywise
from symcrb.moments.linear.equivalent import MOST_CELLS, MOST_COLUMNS, Equivalent
from symcrb.moments.linear.noise_coordinates import CellEngine
from symcrb.moments.linear.orthogonal_threshold import thresholded_cell
from symcrb.moments.linear.priors import LinearPriors
from symcrb.moments.linear.refinement import as_result
from symcrb.moments.request import DEFAULT_RTOL, Options, Request, first_that_applies, first_willing
from symcrb.moments.result import Fields, Result, added
from symcrb.moments.rise import is_affordable, warn_if_short
from symcrb.moments.sampled_term import sampled_term

Exact = Callable[[Points, Request], Fields]  # for points that share a design
Whole = Callable[[Points, Request], Result]
_MOST_TOPIC_ROWS, _MOST_LISTED = 256, 4096
_LOOSE = 2e-9  # of a Barankin bound; the engines state their rounding generously


class LinearSource:
    vector_names = frozenset({THETA.name})

    def __init__(self, model: LinearModel) -> None:
        self.model, self.true, self.nuisance = model, model.true, model.nuisance
        self.params: Sequence[sp.Symbol] = model.params
        self.observations: Sequence[sp.Symbol] = model.observations
        self.names = model.names

    def __reduce__(self) -> tuple[Any, ...]:
        """Without what it has derived, which holds closures."""
        return LinearSource, (self.model,)

    @property
    def count(self) -> int:
        return 0 if self.model.rule.function else self.model.rule.count()

    def candidates(self) -> Iterator[Support]:
        return self.model.rule.candidates() if self.count else iter(())

    def candidate(self, members: SupportLike) -> Support:
        if not self.model.rule.allows(support := self.model.params.support(members)):
            raise not_a_candidate(support, self.candidates(), self.params)
        return support

    def queries(self) -> list[CellQuery]:
        if self.count > _MOST_LISTED:
            raise LimitError(f"there are over {_MOST_LISTED} cells: name one with problem.given")
        return list(map(CellQuery, self.candidates()))

    def describe(self, query: CellQuery) -> str:
        return repr(self.model.rule)

    def cell_names(self, query: CellQuery) -> Names:
        return self._names(query.estimator, query.event, query.statistic)

    def bound_names(self, bound: Bound) -> Names:
        if bound.random:
            return self._priors(bound).names
        return self._written_names(bound)

    def _written_names(self, bound: Bound) -> Names:
        aim_of(self.model, bound)  # which refuses a constraint on nothing
        event, unknowns = (
            bound.cell and bound.cell.event,
            unknowns_of(self.model) if bound.written else (),
        )
        symbols = sp.Tuple(*in_twins(self.model, bound).written).free_symbols - {*unknowns}
        return self._names(bound.estimator, event, *symbols)

    @cached_property
    def _priors(self) -> Callable[[Bound], LinearPriors]:
        return lru_cache(8)(
            lambda bound: LinearPriors(self.model, bound, self._written_names(bound))
        )

    def _names(self, estimator: Estimator | None, *written: sp.Basic | None) -> Names:
        symbols = set().union(*(part.free_symbols for part in written if part is not None))
        if estimator is not None:
            estimator.check_linear(self.model)
        return self.model.names_with(symbols | (estimator.symbols if estimator else set()))

    def cell_formula(self, query: CellQuery, quantity: quantities.Quantity) -> Any:
        general = self._for_cell(query, quantity.mentions_observations)
        formula = general.source.cell_formula(general.query(query), quantity)
        return general.outward(formula, quantity.parameter_axes)

    def bound_formula(self, bound: Bound, kind: str) -> sp.ImmutableMatrix:
        is_short = len(self.params) <= 16 * MOST_COLUMNS and (
            bound.diagonal_only or not bound.averaged
        )
        if is_short and self._is_entrywise(bound):
            return self._entrywise.formula(bound, kind)
        general = self._for_bound(bound)
        matrix = general.source.bound_formula(general.bound(bound), kind)
        if bound.target:
            return general.outward(matrix)
        if not bound.diagonal_only:
            return general.outward(matrix, 2)
        return general.outward(
            matrix.reshape(len(self.params), general.parts) * sp.ones(general.parts, 1)
        )

    def evaluate_cell(
        self, query: CellQuery, values: Mapping[Any, Any], options: Options
    ) -> Result:
        def in_general(points: Points, request: Request) -> Result:
            _require_worthwhile(query.estimator, request)
            general = self._for_cell(query, False)
            asked = general.query(query)
            known = general.values(points, general.source.cell_names(asked))
            return general.result(general.source.evaluate_cell(asked, known, Options(*request)))

        points = bind_points(self.model, values, self.cell_names(query).twins)
        own: list[Exact] = []
        is_plain = query.event is None and query.statistic is None
        if is_plain:
            own.append(partial(thresholded_cell, query))
        if is_plain := is_plain and _knows(query.estimator):
            own.append(partial(self._listed, partial(listed_cell, query)))
        sampled = partial(simulation.sample_cell, query)
        return _evaluate(points, own, None if is_plain else in_general, sampled, options)

    def rough_log_probability(self, query: CellQuery, values: Mapping[Any, Any]) -> np.ndarray:
        points = bind_points(self.model, values, self.cell_names(query).twins)
        for method in ("formula", "quadrature") * (query.event is None):
            with suppress(NoFormulaError):  # an engine needs no other moment to have settled
                return rough_logs(query.support, self._engine(points.design, method), points)
        return exactly(partial(self.evaluate_cell, query, values)).log_probability

    def evaluate_bound(self, bound: Bound, values: Mapping[Any, Any], options: Options) -> Result:
        known, priors = self.model.names.twins, self._priors(bound) if bound.random else None
        symbols = (s if s in known else twin for s, twin in self.bound_names(bound).twins.items())
        points = bind_points(self.model, priors.completed(values) if priors else values, symbols)
        if bound.is_aimed:
            aim, named = aim_of(self.model, bound), named_values(points)
            if not priors:
                aim.require_smooth(named)
            aim.require_met(named)
        if priors:
            priors.check_values(points)
            return self._with_priors(bound, points, options)
        result = self._at_points(bound.plain, points, options)
        return self._with_test_points(bound, result, points, options) if bound.points else result

    def _at_points(self, bound: Bound, points: Points, options: Options) -> Result:
        in_general = partial(self._in_general, bound)
        if bound.cell is not None and bound.cell.event is not None:
            return _evaluate(points, [], in_general, None, options)

        def sampled(points: Points, request: Request) -> Result:
            simulators, aim = simulation.error_simulators(bound, points), aim_of(self.model, bound)
            values = named_values(points) if bound.is_aimed else {}
            shaped = {name: value.reshape(points.shape) for name, value in values.items()}
            return sampled_term(simulators, points.shape, request, bound, aim, shaped)

        own: list[Exact] = [bound.linear_shortcut]
        if (is_plain := _knows(bound.estimator)) and bound.uses_rule:
            own.append(partial(self._listed, partial(listed_errors, bound)))
        return _evaluate(points, own, None if is_plain else in_general, sampled, options)

    def _in_general(self, bound: Bound, points: Points, request: Request) -> Result:
        _require_worthwhile(bound.estimator, request)
        general = self._for_bound(bound)
        asked = general.bound(bound)
        random = {symbol.name for symbol, _ in bound.random}
        known = general.values(points, general.source.bound_names(asked), random)
        result = general.source.evaluate_bound(asked, known, Options(*request))
        return result if bound.target else general.result(result, bound.diagonal_only)

    def _with_test_points(
        self, bound: Bound, plain: Result, points: Points, options: Options
    ) -> Result:
        in_general = partial(self._in_general, bound)
        if bound.cell is not None and bound.cell.event is not None:
            return _evaluate(points, [], in_general, None, options)
        own, sampled = partial(exact_rise, bound), partial(sampled_rise, bound, plain)
        found = _evaluate(points, [own], None, sampled, options)
        if (result := added(plain, found)).method == "sampling":
            return result
        rough = result.error.msse_diagonal > (options.rtol or _LOOSE) * result.msse_diagonal
        loose = int(np.sum(found.blurred | rough.any(axis=-1)))
        if result.method == "formula" and loose and is_affordable(loose, len(bound.points)):
            closed = Request("formula", options.rtol or DEFAULT_RTOL["formula"], *options[2:])
            with suppress(NoFormulaError, AccuracyError):  # the formula can find more digits
                return in_general(points, closed)
        warn_if_short(result, found.blurred)
        return result

    def _with_priors(self, bound: Bound, points: Points, options: Options) -> Result:
        priors, general = self._priors(bound), list[Whole]([partial(self._in_general, bound)])
        draws = list[Whole]([priors.sampled] * bound.is_joint)
        is_entrywise, selects = self._is_entrywise(bound), bound.uses_rule and self.count != 1
        # Each prior would nest one more integral, and the regions are slow to write.
        if len(bound.random) > DEEPEST and selects and not is_entrywise:
            general = general * (options.method != "auto")
        if bound.averaged:
            by_values = partial(priors.by_values, self)
            general, draws = [*general * _knows(bound.estimator), by_values], [*draws, by_values]
            try:
                self._engine(points.part(0, 1).design, "formula")
            except NoFormulaError:  # both average values then, and this model's own come quicker
                general.reverse()
        in_general, sampled = partial(_first_of, general), partial(_first_of, draws)
        if is_entrywise:
            whole = partial(
                _evaluate, points, [], in_general, sampled, options._replace(executor=None)
            )
            return _evaluate(
                points,
                [partial(self._entrywise.numbers, bound, cache(whole))],
                None,
                sampled,
                options,
            )
        own = [] if bound.averaged else [priors.without_selection]
        return _evaluate(points, own, in_general, sampled, options)

    def declared(self, topic: str, selecting: bool) -> DeclaredSource:
        model, design, regions = self.model, self.model.design, None
        if design.parts == 2:
            raise ModelError(
                f"{topic} needs real parameters. Declare a complex linear model with Problem and "
                "ComplexGaussianVector, in the real and imaginary parts of theta"
            )
        if design.size > MOST_COLUMNS or design.rows > _MOST_TOPIC_ROWS:
            raise LimitError(
                f"{topic} works with formulas, so it takes a design of at most {_MOST_TOPIC_ROWS} "
                f"rows and {MOST_COLUMNS} columns"
            )
        mean = self.names.outward(algebra.entries(design)) * sp.Matrix(self.params[:])
        x = GaussianVector("x", mean, model.sigma**2 * sp.eye(design.rows))
        if selecting and model.rule.count() > 1:
            supports = tuple(islice(model.rule.candidates(), MOST_CELLS + 1))
            if len(supports) > MOST_CELLS:
                raise LimitError(
                    f"{topic} takes a rule with at most {MOST_CELLS} candidate supports"
                )
            regions = {s: self.cell_formula(CellQuery(s), quantities.CONDITION) for s in supports}
        return DeclaredSource([x], self.params[:], regions, self.true, self.nuisance)

    @cached_property
    def _equivalent(self) -> Callable[[tuple[Support, ...], bool], Equivalent]:
        return kept(partial(Equivalent, self.model))

    @cached_property
    def _engine(self) -> Callable[[Design, str], CellEngine]:
        return lru_cache(2)(partial(engine_for, self.model))

    def _listed(
        self,
        route: Callable[[CellEngine, Points, Request], Fields],
        points: Points,
        request: Request,
    ) -> Fields:
        return route(self._engine(points.design, request.method), points, request)

    def _for_cell(self, query: CellQuery, observed: bool) -> Equivalent:
        observed |= query.statistic is not None or _reads_x(query.estimator)
        if query.event is None:
            return self._equivalent((query.support,), observed)
        return self._equivalent((), True)

    def _for_bound(self, bound: Bound) -> Equivalent:
        if bound.cell is not None:
            return self._for_cell(replace(bound.cell, estimator=bound.estimator), False)
        listed = self.model.rule.candidates() if bound.supports is None else bound.supports
        supports = tuple(islice(listed, MOST_CELLS + 1)) if bound.uses_rule else ()
        if len(supports) > MOST_CELLS:
            raise NoFormulaError(f"formulas are summed over at most {MOST_CELLS} cells")
        return self._equivalent(supports, _reads_x(bound.estimator))

    def _is_entrywise(self, bound: Bound) -> bool:
        design = self.model.design
        try:
            self.model.rule.threshold(True)
        except NoFormulaError:
            return False
        by_values = bool(bound.averaged and bound.estimator and bound.estimator.is_conditional)
        return (
            bound.is_entrywise
            and (_knows(bound.estimator) or by_values)
            and bound.supports is None
            and not self.nuisance
            and self.count > 2
            and not bound.is_aimed
            and (isinstance(design, Design) or design.size <= MOST_COLUMNS)
            and (
                design.orthogonal
                if isinstance(design, Design)
                else algebra.gram(design)[0].is_diagonal()
            )
        )

    @cached_property
    def _entrywise(self) -> Entrywise:
        return Entrywise(self.model, LinearSource)

    def __repr__(self) -> str:
        design = self.model.design
        return f"<linear Problem, {design.rows} x {design.size}, with {self.model.rule!r}>"


def _knows(estimator: Estimator | None) -> bool:
    """Whether the cells' own moments give this estimator's."""
    return estimator is None or estimator.is_least_squares


def _require_worthwhile(estimator: Estimator | None, request: Request) -> None:
    """A closed form is not sought at length before the model's own quadrature has had its turn."""
    if request.method == "formula" and estimator is not None and estimator.is_conditional:
        raise NoFormulaError(f"the moments of {estimator.title} have no closed form")


def _reads_x(estimator: Estimator | None) -> bool:
    if estimator is not None and estimator.function is not None:
        raise NoFormulaError("the estimator is a Python function")
    return estimator is not None and estimator.uses_observations


def _first_of(routes: Iterable[Whole | None], points: Points, request: Request) -> Result:
    return first_willing(partial(route, points, request) for route in routes if route)


def _evaluate(
    points: Points,
    own: Sequence[Exact],
    in_general: Whole | None,
    sampled: Whole | None,
    options: Options,
) -> Result:
    """Each method tries the model's own routes, and then the general problem's."""

    def exact(points: Points, request: Request) -> Result:
        with np.errstate(all="ignore"):
            groups = [
                first_willing(partial(route, group, request) for route in own)
                for group in points.by_design()
            ]
        return as_result(request.method, points, groups)

    derived = partial(_first_of, (exact if own else None, in_general), points)
    by_draws = partial(_first_of, (sampled, in_general), points)
    routes = {"formula": derived, "quadrature": derived, "sampling": by_draws}
    return first_that_applies(routes, options)
