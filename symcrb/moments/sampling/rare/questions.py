"""When a cell, or a bound over listed cells, is sampled from inside."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from symcrb.model.selection import Support
from symcrb.moments.request import FEWEST_DRAWS, Request
from symcrb.moments.result import Estimate
from symcrb.moments.sampling.cell import CellQuestion
from symcrb.moments.sampling.engine import Job, Outcome, solve
from symcrb.moments.sampling.question import SPREAD, Answer, Fields, Question
from symcrb.moments.sampling.rare.inside import Sketch
from symcrb.moments.sampling.rare.run import FEWEST_EVALUATIONS, Reached, Unreached, from_inside
from symcrb.moments.sampling.simulator import Layout, RunsOffError, Simulator

_COMMON = 0.005  # a probability at which plain draws always serve
_USUAL_EVALUATIONS = 1 << 21  # of the rule, for one cell from inside
_DRAWS_A_MOMENT = 4  # the squared relative scatter of one draw's part in a FIM, roughly
_UNCOVERED = 0.06  # of rtol: a mode as slight as this may pass the survey unseen
_MOST_LISTED, _PROBE_DRAWS, _PROBE_WORK = 8, 1 << 11, 1 << 21


def least_rate(request: Request) -> float:
    """The probability below which a cell is quicker to sample from inside."""
    allowed = min(request.max_draws or np.inf, _USUAL_EVALUATIONS)
    if allowed < 2 * FEWEST_EVALUATIONS:
        return 0.0
    return min(_DRAWS_A_MOMENT * (SPREAD / request.rtol) ** 2 / allowed, _COMMON)


def cell_from_inside(
    simulator: Simulator, question: CellQuestion, plain: Outcome, request: Request
) -> Outcome:
    """`plain` is the run that found it too rare."""

    def ask(sketch: Sketch) -> Question:
        return replace(
            question,
            is_inside=True,
            least_error=_UNCOVERED * request.rtol,
            log_unit=sketch.log_probability,
            origin=sketch.score,
        )

    mask = simulator.layout.mask(question.support)
    found = with_means(simulator, mask, ask, less(request, plain.draws))
    spent = plain.draws + found.draws
    if isinstance(found, Reached):
        return Outcome(found.answer, spent, found.answer.shortfall <= request.rtol)
    if plain.answer.fields["probability"].value:  # plain draws do reach it, however slowly
        (outcome,) = solve([Job((0,), simulator, lambda _: question)], 1, less(request, spent))
        return outcome._replace(draws=outcome.draws + spent)
    return Outcome(Answer(plain.answer.fields, np.inf, found.reason), spent, False)


def listed_from_inside(
    simulator: Simulator,
    supports: Sequence[Support],
    ask: Callable[[Layout, tuple[Support, ...]], Question],
    request: Request,
) -> tuple[dict[Support, Outcome], int]:
    """The terms of those cells that are rare and can be reached; and the draws that were made."""
    if not (rate := least_rate(request)) or len(simulator.layout.score_scales) > 1:
        return {}, 0
    count = 1 << int(np.log2(np.clip(_PROBE_WORK / simulator.cost, FEWEST_DRAWS, _PROBE_DRAWS)))
    selected = simulator.draw(np.random.default_rng([request.seed, 0, 3]), count).selected
    masks = {support: simulator.layout.mask(support) for support in supports}
    rare = [s for s, mask in masks.items() if (selected == mask).all(axis=1).mean() < rate]
    share = request.max_draws and (request.max_draws - count) // (len(rare) + 1)
    if len(rare) > _MOST_LISTED or (share or np.inf) < FEWEST_EVALUATIONS:
        return {}, count
    terms = {}
    for place, support in enumerate(rare, 1):
        own = request._replace(seed=request.seed + (place << 64), max_draws=share)
        question = ask(simulator.layout, (support,))
        found = with_means(simulator, masks[support], partial(_as_it_is, question), own)
        count += found.draws
        if isinstance(found, Reached):
            answer = _scaled(found.answer, np.exp(found.log_unit))
            terms[support] = Outcome(answer, found.draws, answer.shortfall <= request.rtol)
    return terms, count


def added(outcomes: Sequence[Outcome], draws: int) -> Outcome:
    """Of independent runs over different cells."""

    def total(parts: Sequence[Fields]) -> Fields:
        return {
            name: Estimate(
                np.sum([part[name].value for part in parts], axis=0),
                np.hypot.reduce([np.abs(part[name].error) for part in parts]),
            )
            for name in parts[0]
        }

    answers = [outcome.answer for outcome in outcomes]
    answer = replace(
        max(answers, key=lambda answer: answer.shortfall),
        fields=total([answer.fields for answer in answers]),
        plug_in=total([answer.plug_in for answer in answers]),
        covered=sum(answer.covered for answer in answers),
    )
    return Outcome(answer, draws, all(outcome.converged for outcome in outcomes))


def less(request: Request, draws: int) -> Request:
    """With that many fewer allowed."""
    most = request.max_draws
    return request._replace(max_draws=most and max(int(most) - draws, FEWEST_DRAWS))


def _as_it_is(question: Question, _: Sketch) -> Question:
    return question


def with_means(
    simulator: Simulator, mask: np.ndarray, ask: Callable[[Sketch], Question], request: Request
) -> Reached | Unreached:
    try:
        return from_inside(simulator, mask, ask, request)
    except RunsOffError as news:
        replace(simulator.layout, meanless=news.args[0]).require_means()
        raise


def _scaled(answer: Answer, unit: float) -> Answer:
    def scaled(fields: Fields) -> Fields:
        """What is infinite stays so, though the unit may have underflowed."""
        with np.errstate(invalid="ignore"):
            return {
                name: Estimate(*(np.where(np.isinf(part), part, unit * part) for part in estimate))
                for name, estimate in fields.items()
            }

    return replace(
        answer,
        fields=scaled(answer.fields),
        plug_in=scaled(answer.plug_in),
        covered=unit * answer.covered,
    )
