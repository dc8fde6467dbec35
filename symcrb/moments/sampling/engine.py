"""Sample every point of a sweep."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from symcrb.compiler.kernels.tiers import repeatable
from symcrb.moments.request import Request
from symcrb.moments.sampling.bound import BoundQuestion
from symcrb.moments.sampling.many_cells import summed_over_cells
from symcrb.moments.sampling.question import Question
from symcrb.moments.sampling.run import Outcome, Run
from symcrb.moments.sampling.simulator import Layout, RunsOffError, Simulator
from symcrb.progress import progress

_SECONDS_BEFORE_PROGRESS = 2


class Job(NamedTuple):
    """The points at `places` in the flattened sweep, which share a simulator."""

    places: tuple[int, ...]
    simulator: Simulator
    ask: Callable[[Layout], Question]


def finished(job: Job, request: Request, start: Callable[..., Run]) -> list[Outcome]:
    """A run starts again once it knows that an estimate has no mean."""
    simulator, known = job.simulator, job.simulator.layout.meanless
    while True:
        try:
            run = start(simulator, question := job.ask(simulator.layout), request)
            sums_cells = isinstance(question, BoundQuestion) and question.sums_every_cell
            outcomes = summed_over_cells(run) if sums_cells else run.finish()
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


@repeatable()
def solve(
    jobs: Iterable[Job],
    points: int,
    request: Request,
    finish: Callable[..., list[Outcome]] = finished,
) -> list[Outcome]:
    """Every job starts from the same seed, so that the curves of a sweep are smooth."""
    outcomes: dict[int, Outcome] = {}
    with progress(
        desc="sampling", unit=" draws", unit_scale=True, leave=False,
        delay=_SECONDS_BEFORE_PROGRESS,
    ) as bar:  # fmt: skip
        for job in jobs:
            bar.set_postfix_str(f"{len(outcomes)} of {points} points done", refresh=False)
            found = finish(job, request, partial(Run, bar=bar))
            outcomes.update(zip(job.places, found, strict=True))
    return [outcomes[place] for place in range(points)]
