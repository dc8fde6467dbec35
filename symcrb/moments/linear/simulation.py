"""The sampling route of linear problems."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
import sympy as sp

from symcrb.errors import MovingRegionError, NoFormulaError
from symcrb.model.estimators import MSL, as_cml
from symcrb.model.linear.points import Points, value_of
from symcrb.model.selection import Support
from symcrb.moments.linear import readers
from symcrb.moments.linear.general import MOST_CELLS, General
from symcrb.moments.linear.rules import GIC, Everything, FunctionRule
from symcrb.moments.linear.simulator import LinearSimulator, Readers, without_rows
from symcrb.moments.linear.sparse_rules import OMP, Lasso
from symcrb.moments.linear.threshold_cml import is_entrywise
from symcrb.moments.request import Request
from symcrb.moments.result import Result
from symcrb.problem.cell import as_statistic
from symcrb.problem.sampled import sampled_cell, sampled_errors

if TYPE_CHECKING:
    from symcrb.moments.linear.problem import LinearProblem
    from symcrb.moments.linear.results import LinearCell, LinearErrors

_MOST_SHARED = 16
_SHARED_SPAN = 5  # of log sigma, in standard deviations of the log of the noise's radius


def sample_cell(
    cell: LinearCell, points: Points, request: Request, estimator: Any, expect: Any
) -> Result:
    problem, event = cell.problem, cell.event
    if _needs_general(problem, estimator, points) or (event is not None and as_cml(estimator)):
        supports = (cell.support,) if event is None else ()
        general = _general(problem, estimator, supports, event is not None or expect is not None)
        derived = general.problem
        ask = derived.given(cell.support) if supports else derived.where(general.inward(event))
        options = {"estimator": general.estimator(estimator), "expect": general.inward(expect)}
        return _delegated(general, ask, points, request, [event, *options.values()], **options)
    statistic = None if expect is None else as_statistic(expect)

    def read(point: Points) -> Readers:
        found = _readers(problem, estimator, point, [cell.support])
        if event is not None:
            found = replace(found, select=readers.of_event(problem, event, point), observed=True)
        if statistic is not None:
            statistics = readers.of_expressions(problem, list(sp.Matrix([statistic])), point)
            found = replace(found, statistics=statistics, observed=True)
        return found

    def refuse() -> None:
        raise MovingRegionError(f"the event {event} moves with a parameter, so it has no FIM")

    unknown = [*map(str, problem.nuisance)]
    symbols = () if event is None else event.free_symbols
    moves = any(symbol in problem.params or symbol.name in unknown for symbol in symbols)
    return sampled_cell(
        partial(_simulators, problem, points, read, problem.true, share=False),
        points.shape,
        request,
        cell.support,
        require_fixed=refuse if moves else None,
        statistic_shape=getattr(statistic, "shape", ()),
    )


def sample_errors(errors: LinearErrors, points: Points, request: Request) -> Result:
    problem, estimator, kind = errors.problem, errors.estimator, errors.kind
    if _needs_general(problem, estimator, points):
        return _general_errors(errors, points, request)

    def read(point: Points) -> Readers:
        if kind == "oracle":
            return Readers(readers.of_support(problem.is_true), may_miss=False)
        return _readers(problem, estimator, point, errors.supports)

    scored = tuple(range(problem.design.size)) if kind == "sms" else problem.true
    ruled_by_sigma = problem.rule.uses_sigma or isinstance(problem.rule, FunctionRule)
    share = (kind == "oracle" or not ruled_by_sigma) and (estimator is None or estimator is MSL)
    share &= kind != "sms" and not problem.nuisance
    return sampled_errors(
        partial(_simulators, problem, points, read, scored, share),
        points.shape,
        request,
        kind,
        biased=estimator is not None,
        supports=errors.supports,
    )


def _readers(
    problem: LinearProblem, estimator: Any, point: Points, wanted: list[Support] | None
) -> Readers:
    rule = problem.rule
    if isinstance(rule, Everything) and as_cml(estimator):
        estimator = MSL  # there is no selection to correct for
    named = estimator is None or estimator is MSL or as_cml(estimator) is not None
    candidates = rule.candidates() if isinstance(rule, GIC | Everything) else [()]
    return Readers(
        readers.of_rule(problem, point),
        None if estimator is None else readers.of_estimator(problem, estimator, point, wanted),
        observed=isinstance(rule, FunctionRule) or not named,
        uses_residual=rule.uses_residual,
        may_miss=not all(set(problem.true) <= set(support) for support in candidates),
        solves_once=estimator is MSL,
        solves_each=isinstance(rule, Lasso | OMP),
    )


def _simulators(
    problem: LinearProblem,
    points: Points,
    read: Callable[[Points], Readers],
    scored: Support,
    share: bool,
) -> Iterator[tuple[tuple[int, ...], LinearSimulator]]:
    start = 0
    for run in points.by_design():
        small = None
        for places in _sharing(problem, run) if share else np.arange(len(run))[:, None]:
            point = replace(run.part(places[0], places[0] + 1), declared=run.design)
            found = read(point)
            design = run.design if found.observed else (small := small or without_rows(run.design))
            rate = float(problem.noise_rate(point)[0]) if problem.nuisance else None
            theta, sigmas, constants = point.theta[0], run.sigma[places], point.constants_at(0)
            yield (
                tuple((start + places).tolist()),
                LinearSimulator(
                    design, found, theta, sigmas, constants, problem.true, scored, rate
                ),
            )
        start += len(run)


def _sharing(problem: LinearProblem, run: Points) -> Iterator[np.ndarray]:
    """Sets of points that differ only in sigma, and by little enough to use each other's draws."""
    alike = defaultdict(list)
    for place in np.argsort(run.sigma, kind="stable"):
        constants = (run.constants.get(s.name, run.sigma)[place] for s in problem.rule.symbols)
        alike[run.theta[place].tobytes(), *constants].append(place)
    span = _SHARED_SPAN / np.sqrt(2 * run.design.parts * run.design.rank)
    for places in map(np.array, alike.values()):
        logs = np.log(run.sigma[places] / run.sigma[places[0]])
        bands = np.floor(logs / (logs[-1] + 1e-9) * np.ceil(logs[-1] / span))
        for band in np.unique(bands):
            members = places[bands == band]
            yield from np.array_split(members, -(-len(members) // _MOST_SHARED))


def _needs_general(problem: LinearProblem, estimator: Any, points: Points) -> bool:
    """For an MSL within ranges, or a CML whose selection probability has to be derived."""
    if isinstance(estimator, MSL):
        return True
    if as_cml(estimator) is None or isinstance(problem.rule, Everything):
        return False
    return not all(is_entrywise(problem, run) for run in points.by_design())


def _general(
    problem: LinearProblem, estimator: Any, supports: tuple[Support, ...], observed: bool
) -> General:
    try:
        if problem.design.parts == 2:
            raise NoFormulaError("a complex design has that only for orthogonal thresholding")
        if len(supports) > MOST_CELLS:
            raise NoFormulaError(f"it is derived for at most {MOST_CELLS} cells")
        return problem.general(supports, observed)
    except NoFormulaError as reason:
        needs = (
            "CML needs the selection probability by formula or quadrature"
            if as_cml(estimator)
            else "MSL(within=...) needs each region of a linear problem as a formula"
        )
        raise NoFormulaError(f"{needs}, but {reason}") from None


def _general_errors(errors: LinearErrors, points: Points, request: Request) -> Result:
    problem = errors.problem
    listed = problem.rule.candidates() if errors.supports is None else errors.supports
    general = _general(problem, errors.estimator, tuple(islice(listed, MOST_CELLS + 1)), False)
    estimator = general.estimator(errors.estimator)
    if errors.kind == "risk":
        ask = general.problem.risk(estimator)
    else:
        ask = general.problem.bound(estimator, supports=errors.supports)
    return _delegated(general, ask, points, request, estimator)


def _delegated(
    general: General, ask: Any, points: Points, request: Request, declared: Any, **options: Any
) -> Result:
    values = general.values(points, declared)
    for symbol in general.problem.names.twins:  # some stand for products of the columns
        if symbol.name not in values and (meaning := general.outward(symbol)) != symbol:
            values[symbol.name] = value_of(meaning, points.constants) * np.ones(len(points))
    shaped = {name: array.reshape(points.shape) for name, array in values.items()}
    return ask.evaluate(shaped, **options, **vars(request))
