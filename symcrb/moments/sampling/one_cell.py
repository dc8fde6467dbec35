"""One cell's term of a bound or a risk: by rejection, or from inside if the cell is rare."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from symcrb.errors import AccuracyError
from symcrb.model.selection import Support
from symcrb.moments.request import FEWEST_DRAWS, Request
from symcrb.moments.sampling.derived import InCell, batch_of, inside
from symcrb.moments.sampling.engine import Job, finished
from symcrb.moments.sampling.question import Answer, Evidence, Question
from symcrb.moments.sampling.rare.questions import least_rate, less, with_means
from symcrb.moments.sampling.rare.run import Reached
from symcrb.moments.sampling.run import Outcome, Run
from symcrb.moments.sampling.simulator import Draws, Simulator
from symcrb.moments.sampling.tally import Tally

_PILOT_WORK, _PILOT_HITS = 1 << 28, 16


def in_one_cell(
    support: Support,
    aimed: Callable[[Simulator], Simulator],
    job: Job,
    request: Request,
    start: Callable[..., Run],
) -> list[Outcome]:
    """As `finished`. `aimed` gives a simulator the bound's target and constraints."""
    whole, mask = job.simulator, job.simulator.layout.mask(support)
    whole.layout = replace(whole.layout, may_miss=False)  # the cell fixes what is missed
    pilot, reason = _Pilot(whole, mask, request), "max_draws leaves too few to search for it"
    if (rate := least_rate(request)) and not pilot.finds_it(_PILOT_HITS / rate):
        simulator = aimed(whole)
        question = _Given(simulator.layout, job.ask(simulator.layout))
        found = with_means(simulator, mask, lambda _: question, less(request, pilot.draws))
        pilot.searched = found.draws
        if isinstance(found, Reached):
            return [Outcome(found.answer, pilot.spent, found.answer.shortfall <= request.rtol)]
        reason = found.reason
    if not pilot.finds_it(np.inf):
        raise AccuracyError(
            f"the cell is empty, or too rare to sample: it had {pilot.hits} of {pilot.draws:,} "
            f"draws, and {reason}"
        )
    tries = 1 << round(np.log2(pilot.draws / pilot.hits))
    if left := less(request, pilot.spent).max_draws:
        request = request._replace(max_draws=max(left // tries, FEWEST_DRAWS))
    (kept,) = finished(job._replace(simulator=aimed(InCell(whole, mask, tries))), request, start)
    return [kept._replace(draws=pilot.spent + kept.draws * tries)]


class _Pilot:
    """Plain draws, which show how rare the cell is."""

    def __init__(self, whole: Simulator, mask: np.ndarray, request: Request) -> None:
        self.whole, self.mask = whole, mask
        self.generator = np.random.default_rng([request.seed, 0, 6])
        self.allowed = min(_PILOT_WORK / whole.cost, (request.max_draws or np.inf) / 8)
        self.hits = self.draws = self.searched = 0

    @property
    def spent(self) -> int:
        return self.draws + self.searched

    def finds_it(self, most: float) -> bool:
        """Often enough to tell its probability, within about so many draws."""
        while self.hits < _PILOT_HITS and self.draws < min(most, self.allowed):
            count = min(max(self.draws, FEWEST_DRAWS), batch_of(self.whole))
            self.hits += len(inside(self.whole.draw(self.generator, count), self.mask).selected)
            self.draws += count
        return self.hits >= _PILOT_HITS


@dataclass(frozen=True)
class _Given(Question):
    """Its averages are over the weights themselves, so the cell's probability cancels."""

    asked: Question

    @property
    def width(self) -> int:
        return self.asked.width

    def tally(self, draws: Draws) -> Tally:
        tally = self.asked.tally(draws)
        tally.sums["inside"] = draws.weights.sum(axis=1)
        return tally

    def taught(self, strangers: np.ndarray) -> "_Given":
        return replace(self, asked=self.asked.taught(strangers))

    @np.errstate(invalid="ignore", divide="ignore")  # a fold may have no weight yet
    def answer(self, evidence: Evidence) -> Answer:
        sums = {**evidence.sums, "mass": evidence.sums["inside"]}
        return self.asked.answer(evidence._replace(sums=sums))
