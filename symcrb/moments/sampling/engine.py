"""Draw in growing rounds until the answer meets rtol, or the cap on work is reached."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from symcrb.compiler.kernels.tiers import repeatable
from symcrb.errors import LimitError
from symcrb.moments.request import FEWEST_DRAWS, Request
from symcrb.moments.sampling.question import FOLDS, Answer, Evidence, Question
from symcrb.moments.sampling.simulator import Layout, RunsOffError, Simulator
from symcrb.moments.sampling.tally import Tally, add_sums
from symcrb.moments.sampling.workers import Crew, Task
from symcrb.progress import progress

MOST_WORK = 1 << 32  # for one point, in the units of `Simulator.cost`
_LEAST_COST = 32
_PATIENCE = 16  # a run that has no digit yet ends at this fraction of the cap
_FIRST_WORK, _TASK_WORK = 1 << 23, 1 << 25
_WARY_ROUNDS = 4  # times the first round's draws, when something rare has been seen
_SECONDS_BEFORE_PROGRESS = 2


class Outcome(NamedTuple):
    answer: Answer
    draws: int
    converged: bool


class Job(NamedTuple):
    """The points at `places` in the flattened sweep, which share a simulator."""

    places: tuple[int, ...]
    simulator: Simulator
    ask: Callable[[Layout], Question]


@repeatable()
def solve(jobs: Iterable[Job], points: int, request: Request) -> list[Outcome]:
    """Every job starts from the same seed, so that the curves of a sweep are smooth."""
    outcomes: dict[int, Outcome] = {}
    with progress(
        desc="sampling", unit=" draws", unit_scale=True, leave=False,
        delay=_SECONDS_BEFORE_PROGRESS,
    ) as bar:  # fmt: skip
        for job in jobs:
            bar.set_postfix_str(f"{len(outcomes)} of {points} points done", refresh=False)
            found = _finished(job, request.rtol, partial(_Run, job, request, bar))
            outcomes.update(zip(job.places, found, strict=True))
    return [outcomes[place] for place in range(points)]


def _finished(job: Job, rtol: float, start: Callable[[], _Run]) -> list[Outcome]:
    """A run starts again once it knows that an estimate has no mean."""
    simulator, known = job.simulator, job.simulator.layout.meanless
    while True:
        try:
            outcomes = start().until(rtol)
            break
        except RunsOffError as news:
            meanless = tuple(sorted({*simulator.layout.meanless, *news.args[0]}))
            simulator.layout = replace(simulator.layout, meanless=meanless)
    if simulator.layout.meanless != known:
        warnings.warn(
            f"the risk of the parameters at {simulator.layout.meanless} is infinite: in some "
            "draws the likelihood rises for ever, as it does when the data are separated. "
            "MSL(within={parameter: (low, high)}) keeps an estimate finite",
            stacklevel=2,
        )
    return outcomes


class _Run:
    def __init__(self, job: Job, request: Request, bar: tqdm) -> None:
        self.question, self.seed, self.bar = job.ask(job.simulator.layout), request.seed, bar
        self.crew = Crew(job.simulator, request.executor)
        self.cost = max(job.simulator.cost + self.question.width, _LEAST_COST)
        self.cap = _power_of_two(MOST_WORK // self.cost)
        if self.cap < FEWEST_DRAWS:
            raise LimitError(
                f"one draw takes about {self.cost:.1e} numbers, so the cap on work, "
                f"{MOST_WORK:.1e}, leaves too few draws to sample this problem. Make it smaller"
            )
        if request.max_draws is not None:
            self.cap = min(self.cap, int(request.max_draws) // FOLDS * FOLDS)
        self.first = max(_power_of_two(min(_FIRST_WORK // self.cost, self.cap)), FEWEST_DRAWS)
        self.folds: list[dict[str, np.ndarray]] = [{} for _ in range(FOLDS)]
        self.extremes, self.draws, self.tasks = Tally(), 0, 0

    def until(self, rtol: float) -> list[Outcome]:
        points = list(range(len(self.question.layout.score_scales)))
        target = self.first
        self._scout(target // 4)
        while True:
            self._extend(target)
            answers = {}
            for point in points:
                answers[point] = answer = self.question.answer(self._evidence(point))
                if not self._is_over(answer, rtol):
                    break
            else:
                return [
                    Outcome(answers[point], self.draws, answers[point].shortfall <= rtol)
                    for point in sorted(points)
                ]
            points.sort(key=lambda other: other != point)  # it is the likeliest to fail again
            # Small last steps: a bound rises with the draws, so where it stops adds to its scatter.
            growth = 4 if answer.wary else np.clip(min(answer.shortfall / rtol, 2) ** 2, 1.2, 4)
            step = _power_of_two(self.draws // 8)
            target = min(step * int(np.ceil(growth * self.draws / step)), self.cap)

    def _is_over(self, answer: Answer, rtol: float) -> bool:
        if answer.shortfall <= rtol:
            return not answer.wary or self.draws >= min(_WARY_ROUNDS * self.first, self.cap)
        return self.draws * (1 if answer.shortfall < 1 else _PATIENCE) >= self.cap

    def _scout(self, count: int) -> None:
        """Meet the common cells first, so that they have sums of their own from the start."""
        with closing(self.crew.tallies([self._task(count)])) as tallies:
            (tally,) = tallies
        self.question = self.question.taught(tally.strangers)

    def _extend(self, target: int) -> None:
        counts = list(self._split((target - self.draws) // FOLDS))
        tasks = (self._task(count) for count in counts for _ in range(FOLDS))
        self.extremes = Tally(tails=self.extremes.tails)
        with closing(self.crew.tallies(tasks)) as tallies:
            for index, tally in enumerate(tallies):
                add_sums(self.folds[index % FOLDS], tally.sums)
                self.extremes.add(Tally({}, tally.tails, tally.strangers))
                self.bar.update(counts[index // FOLDS])
        self.draws, self.question = target, self.question.taught(self.extremes.strangers)

    def _split(self, count: int) -> Iterator[int]:
        most = _power_of_two(_TASK_WORK // self.cost)
        return (min(most, count - start) for start in range(0, count, most))

    def _task(self, count: int) -> Task:
        self.tasks += 1
        return Task(self.question, np.random.SeedSequence([self.seed, self.tasks]), count)

    def _evidence(self, point: int) -> Evidence:
        sums = {n: np.stack([fold[n][point] for fold in self.folds]) for n in self.folds[0]}
        draws = sums["mass"].sum() ** 2 / sums["mass_squares"].sum()
        tails = self.extremes.tails and self.extremes.tails.at(point)
        scale = self.question.layout.score_scales[point]
        return Evidence(sums, draws, tails, scale, self.first < self.draws < self.cap)


def _power_of_two(count: int) -> int:
    """The largest that is no more than count, or 1."""
    return 1 << (max(count, 1).bit_length() - 1)
