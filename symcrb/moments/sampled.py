"""The sampling route, for any kind of problem that can make simulators."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache, partial
from math import prod
from numbers import Integral
from typing import Any

import numpy as np

from symcrb.compiler.kernels.tiers import repeatable
from symcrb.errors import LimitError, ModelError
from symcrb.model.selection import Support
from symcrb.moments.bound import Bound
from symcrb.moments.estimates import CellQuery
from symcrb.moments.request import Request
from symcrb.moments.result import KINDS, Estimate, Field, Result
from symcrb.moments.sampling.cell import CellQuestion, TooRare
from symcrb.moments.sampling.engine import Job, Outcome, solve
from symcrb.moments.sampling.question import Fields, Question
from symcrb.moments.sampling.rare.questions import (
    added,
    cell_from_inside,
    least_rate,
    less,
    listed_from_inside,
)
from symcrb.moments.sampling.rare_parts import with_rare_parts
from symcrb.moments.sampling.simulator import Layout, Simulator

# Each simulator, with the places in the flattened sweep that it serves. It is called for each pass.
Simulators = Callable[[], Iterable[tuple[tuple[int, ...], Simulator]]]
Supports = tuple[Support, ...] | None  # the cells to sum, if not all
_MOST_EAGER_ROWS, _MOST_MATRIX_ROWS = 16, 1024
_PROBE_SHARE = 16


@repeatable()
def sampled_cell(
    simulators: Simulators,
    shape: tuple[int, ...],
    request: Request,
    query: CellQuery,
    require_fixed: Callable[[], Any] | None,
) -> Result:
    """For an event that moves, `require_fixed` raises the reason why it has no FIM."""

    def ask(layout: Layout, rate: float = 0.0) -> CellQuestion:
        layout.require_means()
        shape = getattr(query.statistic, "shape", ())
        return CellQuestion(layout, query.support, require_fixed is None, shape, rate)

    request = _checked(request, shape)
    first, rate = request, least_rate(request)
    if rate and request.max_draws:  # most of them are kept until it is known how to spend them
        first = request._replace(max_draws=int(request.max_draws) // _PROBE_SHARE)
    jobs = (Job(at, made, partial(ask, rate=rate)) for at, made in simulators())
    outcomes = solve(jobs, prod(shape), first)
    unfinished = [
        isinstance(o.answer, TooRare) or not (o.converged or first is request) for o in outcomes
    ]
    for (place,), made in simulators() if any(unfinished) else ():
        if isinstance((plain := outcomes[place]).answer, TooRare):
            outcomes[place] = cell_from_inside(made, ask(made.layout), plain, request)
        elif unfinished[place]:
            (longer,) = solve([Job((0,), made, ask)], 1, less(request, plain.draws))
            outcomes[place] = longer._replace(draws=plain.draws + longer.draws)
    fields: dict[str, Field] = {**_stacked([o.answer.fields for o in outcomes], shape)}
    if require_fixed is not None:
        fields |= dict.fromkeys(("fim", "crb"), require_fixed)
    return Result(request.method, fields, **_status(outcomes, shape, request))


@repeatable()
def sampled_errors(
    simulators: Simulators,
    shape: tuple[int, ...],
    request: Request,
    bound: Bound,
    finish: Callable[..., list[Outcome]] = with_rare_parts,
) -> Result:
    """`finish` runs each job, unless the bound is a sum over listed cells."""

    def ask(layout: Layout, supports: Supports, on_demand: bool = False) -> Question:
        question = replace(bound, supports=supports).question(layout)
        if on_demand and max(len(question.rows), layout.size // 4) > _MOST_MATRIX_ROWS:
            raise LimitError(
                f"a sampled {layout.size} x {layout.size} matrix is past the limit on size. "
                "Use .msse_diagonal and .mse_diagonal"
            )
        small = layout.size <= _MOST_EAGER_ROWS and prod(shape) == 1
        return replace(question, full=not bound.diagonal_only and (small or on_demand))

    def summed(request: Request, ask: Callable[..., Question]) -> list[Outcome]:
        if bound.supports is not None and bound.cell is None:
            return _listed(simulators, shape, request, bound.supports, ask)
        jobs = (Job(at, made, partial(ask, supports=bound.supports)) for at, made in simulators())
        return solve(jobs, prod(shape), request, finish)

    request = _checked(request, shape)
    outcomes = summed(request, ask)

    @cache
    def again() -> list[Outcome]:
        """The same draws, with whole matrices kept. The executor may be shut down by now."""
        return summed(request._replace(executor=None), partial(ask, on_demand=True))

    def fields(part: str) -> dict[str, Field]:
        def stacked(found: list[Outcome]) -> Fields:
            return _stacked([getattr(outcome.answer, part) for outcome in found], shape)

        def whole(name: str) -> Estimate:
            if bound.diagonal_only:
                return Estimate(*(column[..., None] for column in known[f"{name}_diagonal"]))
            return stacked(again())[name]

        known = stacked(outcomes)
        return {**known, **{name: partial(whole, name) for name in KINDS if name not in known}}

    extras = _status(outcomes, shape, request)
    if not bound.is_risk:
        extras["plug_in"] = Result(request.method, fields("plug_in"))
        extras["covered"] = np.reshape([o.answer.covered for o in outcomes], shape)[()]
    return Result(request.method, fields("fields"), **extras)


def _listed(
    simulators: Simulators,
    shape: tuple[int, ...],
    request: Request,
    supports: tuple[Support, ...],
    ask: Callable[..., Question],
) -> list[Outcome]:
    """Rare cells are each sampled from inside, and the rest together."""
    outcomes: dict[int, Outcome] = {}
    for at, made in simulators():
        terms, spent = listed_from_inside(made, supports, ask, request)
        rest = tuple(support for support in supports if support not in terms)
        job = Job(tuple(range(len(at))), made, partial(ask, supports=rest))
        for place, common in zip(at, solve([job], len(at), less(request, spent)), strict=True):
            outcomes[place] = added([common, *terms.values()], spent + common.draws)
    return [outcomes[place] for place in range(prod(shape))]


def _checked(request: Request, shape: tuple[int, ...]) -> Request:
    seed, executor = request.seed, request.executor
    if isinstance(seed, bool) or not isinstance(seed, Integral) or seed < 0:
        raise ModelError(f"seed must be a whole number, 0 or more, not {seed!r}")
    if executor is not None and (
        hasattr(executor, "get_executor") or not hasattr(executor, "submit")
    ):
        raise ModelError(
            f"executor must be a concurrent.futures executor, not {executor!r}. For Dask, pass "
            "client.get_executor()"
        )
    if not prod(shape):
        raise ModelError("the values hold no points")
    return request._replace(seed=int(seed))


def _stacked(points: Sequence[Fields], shape: tuple[int, ...]) -> Fields:
    def stack(parts: Sequence[np.ndarray]) -> np.ndarray:
        return np.reshape(parts, shape + np.shape(parts[0]))[()]

    return {
        name: Estimate(*map(stack, zip(*(point[name] for point in points), strict=True)))
        for name in points[0]
    }


def _status(
    outcomes: Sequence[Outcome], shape: tuple[int, ...], request: Request
) -> dict[str, Any]:
    """Warns if the cap on work ended any run."""
    if short := [outcome for outcome in outcomes if not outcome.converged]:
        where = f" at {len(short)} of {len(outcomes)} points" if shape else ""
        warnings.warn(
            f"sampling reached its cap on work before rtol = {request.rtol:g} was met{where}: "
            f"after {short[0].draws:,} draws, {short[0].answer.obstacle}. See .converged",
            stacklevel=2,
        )
    converged = np.reshape([outcome.converged for outcome in outcomes], shape)
    return {
        "converged": converged if shape else bool(converged),
        "draws": np.reshape([outcome.draws for outcome in outcomes], shape)[()],
    }
