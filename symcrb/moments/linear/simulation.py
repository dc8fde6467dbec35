"""The sampling route of linear models."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import sympy as sp

from symcrb.errors import MovingRegionError, NoFormulaError
from symcrb.model.linear.points import Points
from symcrb.model.selection import Support
from symcrb.moments.bound import Bound
from symcrb.moments.estimates import CellQuery, Estimator
from symcrb.moments.linear.expressions import of_expressions
from symcrb.moments.linear.least_squares import least_squares
from symcrb.moments.linear.simulator import BatchFunctions, LinearSimulator, without_rows
from symcrb.moments.linear.walking import WalkingSimulator
from symcrb.moments.request import Request
from symcrb.moments.result import Result
from symcrb.moments.sampled import Simulators, sampled_cell

_MOST_SHARED = 16
_SHARED_SPAN = 5  # of log sigma, in standard deviations of the log of the noise's radius


def sample_cell(query: CellQuery, points: Points, request: Request) -> Result:
    model, event, estimator, size = points.model, query.event, query.estimator, points.declared.size
    if event is not None and estimator is not None and estimator.is_conditional:
        raise NoFormulaError(f"{estimator.title} needs the probability of the event")

    def read(point: Points) -> BatchFunctions:
        found = _functions(estimator, point, [query.support])
        if event is not None:
            holds = of_expressions([event], point)
            found = replace(
                found,
                select=lambda data: np.repeat(holds(data.x).astype(bool), size, axis=1),
                regions=None,
            )
        if query.statistic is not None:
            statistics = of_expressions(list(sp.Matrix([query.statistic])), point)
            found = replace(found, statistics=lambda data: statistics(data.x))
        return found if event is None and query.statistic is None else replace(found, observed=True)

    def refuse() -> None:
        raise MovingRegionError(f"the event {event} moves with a parameter, so it has no FIM")

    moves = event is not None and any(symbol.name in model for symbol in event.free_symbols)
    simulators = partial(_simulators, points, read, model.true, share=False)
    return sampled_cell(simulators, points.shape, request, query, refuse if moves else None)


def error_simulators(bound: Bound, points: Points) -> Simulators:
    model, estimator, is_true = points.model, bound.estimator, points.model.is_true

    def read(point: Points) -> BatchFunctions:
        if bound.uses_rule:
            return _functions(estimator, point, bound.supports)
        return BatchFunctions(lambda data: np.tile(is_true, (len(data.x), 1)), may_miss=False)

    scored = tuple(range(model.design.size)) if bound.scores_nulls else model.true
    # Noise levels can share draws if nothing that is made of a draw depends on the level.
    share = not (
        (bound.uses_rule and model.rule.uses_sigma) or bound.scores_nulls or model.nuisance
    )
    share &= estimator is None or estimator.is_least_squares
    share &= bound.supports is None  # a rare one is sampled from inside, at one level
    share &= not (bound.cell or bound.is_aimed or bound.points)
    return partial(_simulators, points, read, scored, share)


def _functions(
    estimator: Estimator | None, point: Points, wanted: Sequence[Support] | None
) -> BatchFunctions:
    model, rule = point.model, point.model.rule
    estimate = None if estimator is None else estimator.on_linear(point, wanted)
    return BatchFunctions(
        rule.label,
        estimate,
        observed=rule.uses_observations or (estimator is not None and estimator.uses_observations),
        uses_residual=rule.uses_residual,
        may_miss=bool((model.contested & model.is_true).any()),
        solves_once=estimate is least_squares,
        solves_each=rule.is_iterative,
        comparisons=rule.comparisons,
        regions=None if rule.function else rule.regions,
    )


def _simulators(
    points: Points,
    read: Callable[[Points], BatchFunctions],
    scored: Support,
    share: bool,
) -> Iterator[tuple[tuple[int, ...], LinearSimulator]]:
    start, model = 0, points.model
    for run in points.by_design():
        small = None
        for places in _sharing(run) if share else np.arange(len(run))[:, None]:
            point = replace(run.part(places[0], places[0] + 1), declared=run.design)
            found = read(point)
            design = run.design if found.observed else (small := small or without_rows(run.design))
            rate = float(point.noise_rate[0]) if model.nuisance else None
            theta, sigmas, constants = point.theta[0], run.sigma[places], point.constants_at(0)
            yield (
                tuple((start + places).tolist()),
                WalkingSimulator(design, found, theta, sigmas, constants, model.true, scored, rate),
            )
        start += len(run)


def _sharing(run: Points) -> Iterator[np.ndarray]:
    """Sets of points that differ only in sigma, and by little enough to use each other's draws."""
    alike = defaultdict(list)
    for place in np.argsort(run.sigma, kind="stable"):
        constants = (run.constants.get(s.name, run.sigma)[place] for s in run.model.rule.symbols)
        alike[run.theta[place].tobytes(), *constants].append(place)
    span = _SHARED_SPAN / np.sqrt(2 * run.design.parts * run.design.rank)
    for places in map(np.array, alike.values()):
        logs = np.log(run.sigma[places] / run.sigma[places[0]])
        bands = np.floor(logs / (logs[-1] + 1e-9) * np.ceil(logs[-1] / span))
        for band in np.unique(bands):
            members = places[bands == band]
            yield from np.array_split(members, -(-len(members) // _MOST_SHARED))
