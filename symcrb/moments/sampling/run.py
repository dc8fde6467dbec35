"""Draw in growing rounds until the answer meets rtol, or the cap on work is reached."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import closing
from typing import NamedTuple

import numpy as np
from scipy import special
from tqdm import tqdm

from symcrb.errors import LimitError
from symcrb.moments.request import FEWEST_DRAWS, Request
from symcrb.moments.sampling.question import FOLDS, Answer, Evidence, Question
from symcrb.moments.sampling.simulator import Simulator
from symcrb.moments.sampling.tally import Tally, add_sums
from symcrb.moments.sampling.workers import Crew, Task, Work

MOST_WORK = 1 << 32  # for one point, in the units of `Simulator.cost`
_LEAST_COST = 32
_PATIENCE = 16  # a run that has no digit yet ends at this fraction of the cap on work
_FIRST_WORK, _TASK_WORK = 1 << 23, 1 << 25
_SHORTFALL_SCATTER = 0.05  # over seeds, relative
_RISE = 0.35  # of a bound when the draws double, as a share of its distance to the plug-in
_WARY_WORK = 1 << 25  # the least, when something rare has been seen


class Outcome(NamedTuple):
    answer: Answer
    draws: int
    converged: bool


class Folds:
    """Sums that have been dealt evenly into the folds."""

    def __init__(self) -> None:
        self.parts: list[dict[str, np.ndarray]] = [{} for _ in range(FOLDS)]
        self.count = 0

    def changed(self, change: Callable[[dict[str, np.ndarray]], dict[str, np.ndarray]]) -> Folds:
        other = Folds()
        other.parts, other.count = list(map(change, self.parts)), self.count
        return other

    def at(self, point: int) -> dict[str, np.ndarray]:
        return {n: np.stack([part[n][point] for part in self.parts]) for n in self.parts[0]}


class Run:
    """One question, of the points that share a simulator.

    `watch` sees each answer that falls short, and may raise to end the run.
    """

    def __init__(
        self,
        simulator: Simulator,
        question: Question,
        request: Request,
        bar: tqdm,
        watch: Callable[[Run, Answer], None] = lambda run, answer: None,
    ) -> None:
        self.watch = watch
        self.question, self.request, self.bar = question, request, bar
        self.crew = Crew(simulator, request.executor)
        self.cost = max(simulator.cost + question.width, _LEAST_COST)
        self.most_work, self.affordable = MOST_WORK, power_of_two(MOST_WORK // self.cost)
        if self.affordable < FEWEST_DRAWS:
            raise LimitError(
                f"one draw takes about {self.cost:.1e} numbers, so the cap on work, "
                f"{MOST_WORK:.1e}, leaves too few draws to sample this problem. Make it smaller"
            )
        self.allowed = request.max_draws or np.inf  # what is left of it, scouts counted too
        points = len(question.layout.score_scales)
        self.first = max(power_of_two((points + 1) // 2 * _FIRST_WORK // self.cost), FEWEST_DRAWS)
        self.folds, self.extremes, self._tasks = Folds(), Tally(), 0

    @property
    def draws(self) -> int:
        return self.folds.count

    @property
    def cap(self) -> int:
        return int(min(self.affordable, self.draws + self.allowed)) // FOLDS * FOLDS

    def finish(self) -> list[Outcome]:
        """Meet the common cells first, so that they have sums of their own from the start."""
        self.question = self.question.taught(self.scout().strangers)
        return self.until()

    def until(self, gives_up: Callable[[Answer], bool] = lambda _: False) -> list[Outcome]:
        points, rtol = list(range(len(self.question.layout.score_scales))), self.request.rtol
        target, last = self.first, np.inf
        while True:
            self.extend(target)
            answers = {}
            for point in points:
                answers[point] = answer = self.question.answer(self.evidence(point))
                if answer.shortfall > rtol:
                    self.watch(self, answer)
                if not (self._is_over(answer) or gives_up(answer)):
                    break
            else:
                break
            points.sort(key=lambda other: other != point)  # it is the likeliest to fail again
            target, last = self.draws * (2 if answer.shortfall < 2 * rtol else 4), answer.shortfall
        # A bound rises with the draws, so a round more or fewer, by chance, adds to its scatter.
        margins = np.log(
            np.array([last, max(a.shortfall for a in answers.values()) + 1e-300]) / rtol
        )
        chances = special.ndtr(margins / _SHORTFALL_SCATTER)
        for answer in answers.values():
            answer.widen(_RISE * np.sqrt(np.sum(chances * (1 - chances))))
        return [Outcome(a, self.draws, a.shortfall <= rtol) for _, a in sorted(answers.items())]

    def _is_over(self, answer: Answer) -> bool:
        if answer.shortfall <= self.request.rtol:
            return not answer.wary or self.draws >= min(_WARY_WORK // self.cost, self.cap)
        hopeless = answer.shortfall >= 1 and self.draws * _PATIENCE >= self.affordable
        return hopeless or self.draws >= self.cap

    def scout(self, work: Work | None = None, count: int | None = None) -> Tally:
        """Draws that teach the question, and play no other part in its answer."""
        total, count = Tally(), count or min(self.first // 4, self.cap // 16)
        for _, tally in self._tallies(work or self.question, self._split(count, self.cost)):
            total.add(tally)
        return total

    def extend(self, target: int) -> None:
        """To this many draws, or to the cap."""
        more = self.deal(self.question, self.folds, min(target, self.cap) - self.draws, self.cost)
        self.extremes = Tally(tails=self.extremes.tails)
        self.extremes.add(more)
        self.question = self.question.taught(more.strangers)

    def deal(self, work: Work, folds: Folds, count: int, cost: int) -> Tally:
        """Add as many to each fold. What comes back is the rest of their tallies."""
        extremes = Tally()
        counts = (part for part in self._split(count // FOLDS, cost) for _ in range(FOLDS))
        for index, (part, tally) in enumerate(self._tallies(work, counts)):
            add_sums(folds.parts[index % FOLDS], tally.sums)
            extremes.add(Tally({}, tally.tails, tally.strangers))
            folds.count += part
        return extremes

    def _tallies(self, work: Work, counts: Iterator[int]) -> Iterator[tuple[int, Tally]]:
        listed, start = list(counts), self._tasks
        self._tasks += len(listed)
        tasks = (
            Task(work, np.random.SeedSequence([int(self.request.seed), start + k]), count)
            for k, count in enumerate(listed, 1)
        )
        with closing(self.crew.tallies(tasks)) as tallies:
            for count, tally in zip(listed, tallies, strict=True):
                self.allowed -= count * work.draws_each
                self.bar.update(count * work.draws_each)
                yield count, tally

    def _split(self, count: int, cost: int) -> Iterator[int]:
        most = power_of_two(_TASK_WORK // cost)
        return (min(most, count - start) for start in range(0, count, most))

    def evidence(self, point: int) -> Evidence:
        sums = self.folds.at(point)
        draws = sums["mass"].sum() ** 2 / sums["mass_squares"].sum()
        tails = self.extremes.tails and self.extremes.tails.at(point)
        scale = self.question.layout.score_scales[point]
        return Evidence(sums, draws, tails, scale)


def power_of_two(count: int) -> int:
    """The largest that is no more than count, or 1."""
    return 1 << (max(count, 1).bit_length() - 1)
