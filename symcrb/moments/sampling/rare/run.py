"""Answer a question from inside one cell, in growing rounds of independent batches."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from symcrb.moments.request import Request
from symcrb.moments.sampling.question import FOLDS, Answer, Evidence, Question
from symcrb.moments.sampling.rare.inside import Inside, Sketch
from symcrb.moments.sampling.rare.survey import Survey
from symcrb.moments.sampling.rare.target import Target
from symcrb.moments.sampling.simulator import Simulator
from symcrb.moments.sampling.tally import Tally, add_sums
from symcrb.moments.sampling.workers import Crew, Task
from symcrb.progress import progress

FEWEST_EVALUATIONS = 1 << 14  # with fewer, a search cannot be expected to end
MOST_WORK = 1 << 32  # for one cell, in the units of `Simulator.cost`
_MOST_EVALUATIONS, _LEAST_CAP = 1 << 27, 1 << 20
_TASK_WORK = 1 << 25
_TO_BE_KNOWN = 8  # draws in a cell, for a question to give it sums of its own
_UNSETTLED = 0.3  # the relative error past which a few batches hold nearly all the weight


class Reached(NamedTuple):
    answer: Answer
    log_unit: float  # of the weights that its question was given
    draws: int


class Unreached(NamedTuple):
    reason: str
    draws: int


def from_inside(
    simulator: Simulator,
    mask: np.ndarray,
    ask: Callable[[Sketch], Question],
    request: Request,
) -> Reached | Unreached:
    cap = int(np.clip(MOST_WORK // simulator.cost, _LEAST_CAP, _MOST_EVALUATIONS))
    cap = min(cap, int(request.max_draws or cap))
    target = Target(simulator, mask, cap // 2)
    survey = Survey(target, np.random.default_rng([request.seed, 0, 1]), request.rtol)
    if (inside := survey.simulator()) is None:
        if survey.is_cut_short:
            return Unreached("the search for the cell ran out of draws", target.spent)
        return Unreached("a search found no point of the cell, which may be empty", target.spent)
    spent = target.spent
    if (np.abs(inside.sketch.point) > target.reaches).any():
        return Unreached("the cell lies further out than its laws are tabulated", spent)
    if (room := (cap - spent - _TO_BE_KNOWN) // FOLDS) < inside.evaluations:
        sweeps = inside.evaluations // inside.batch
        inside.batch, inside.evaluations = room // sweeps, room // sweeps * sweeps
        if inside.batch < 16:
            return Unreached("the cell was found, but too few draws were left for it", spent)
    question = ask(inside.sketch)
    typical = inside.target.draws(np.tile(inside.sketch.point, (_TO_BE_KNOWN, 1)))
    question = question.taught(question.tally(typical).strangers)
    outcome = _rounds(inside, question, request, room // inside.evaluations)
    return outcome._replace(draws=outcome.draws + spent)


def _rounds(inside: Inside, question: Question, request: Request, most: int) -> Reached | Unreached:
    """Each fold gets up to `most` batches."""
    crew, extremes = Crew(inside, request.executor), Tally()
    folds: list[dict[str, np.ndarray]] = [{} for _ in range(FOLDS)]
    done, goal, step = 0, 1, max(_TASK_WORK // inside.cost, 1)
    with progress(desc="rare cell", unit=" draws", unit_scale=True, leave=False, delay=2) as bar:
        while True:
            tasks = [
                Task(question, np.random.SeedSequence([request.seed, start, 2, fold]), count)
                for start in range(done, goal, step)
                for count in [min(step, goal - start)]
                for fold in range(FOLDS)
            ]
            with closing(crew.tallies(tasks)) as tallies:
                for index, tally in enumerate(tallies):
                    add_sums(folds[index % FOLDS], tally.sums)
                    extremes.add(Tally({}, tally.tails))
                    bar.update(tasks[index].draws * inside.evaluations)
            done, draws = goal, goal * FOLDS * inside.evaluations
            answer, doubt = _answer(question, folds, extremes, done)
            if answer.shortfall <= request.rtol or done == most:
                break
            # Aiming past the mark keeps a run from ending just when its errors look small.
            growth = np.clip(1.2 * min(answer.shortfall / request.rtol, 4) ** 2, 1.5, 4)
            goal = min(int(np.ceil(growth * done)), most)
    if not doubt < _UNSETTLED:
        return Unreached("the cell was found, but runs inside it disagree too widely", draws)
    return Reached(answer, inside.sketch.log_probability, draws)


def _answer(
    question: Question, folds: list[dict[str, np.ndarray]], extremes: Tally, batches: int
) -> tuple[Answer, float]:
    """With the relative error of the probability."""
    sums = {name: np.stack([fold[name][0] for fold in folds]) for name in folds[0]}
    mass = sums["mass"]
    with np.errstate(all="ignore"):
        worth = np.nan_to_num(mass.sum() ** 2 / sums["mass_squares"].sum())
        doubt = mass.std(ddof=1) / mass.mean() / np.sqrt(FOLDS)
    sums["mass"] = np.full(FOLDS, float(batches))
    tails = extremes.tails and extremes.tails.at(0)
    answer = question.answer(Evidence(sums, worth, tails, 1.0))
    return (answer if doubt < _UNSETTLED else replace(answer, shortfall=np.inf)), doubt
