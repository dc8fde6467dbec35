"""Bounds and risks of which much lies in events too rare for plain draws: thin cells and misses."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from symcrb.errors import NoFormulaError
from symcrb.moments.request import Request
from symcrb.moments.sampling.bound import BoundQuestion
from symcrb.moments.sampling.engine import Job, finished
from symcrb.moments.sampling.question import SPREAD, Answer
from symcrb.moments.sampling.rare.defended import Defended
from symcrb.moments.sampling.rare.inside import Proposal
from symcrb.moments.sampling.rare.misses import law_of_misses, never_missed
from symcrb.moments.sampling.rare.mixture import Mixture
from symcrb.moments.sampling.rare.thin import laws_of_thin_cells
from symcrb.moments.sampling.run import Outcome, Run

# The work of waiting for misses, past which they are screened for, and then sought.
_PATIENCE = (1 << 26, 1 << 30, np.inf)
_RARE = 0.003
_NEGLIGIBLE = 0.03  # of rtol


class _RareMissError(Exception):
    """`args[0]` has, for each parameter in doubt, the chance of a miss that would not matter."""


def with_rare_parts(job: Job, request: Request, start: Callable[..., Run]) -> list[Outcome]:
    """As `finished`. The search takes many draws, so `max_draws` rules it out."""
    simulator, question = job.simulator, job.ask(job.simulator.layout)
    try:
        is_searched = simulator.normals > 0 and not request.max_draws
    except NoFormulaError:
        is_searched = False
    if not is_searched:
        return finished(job, request, start)
    laws: Sequence[Mixture] = ()
    if isinstance(question, BoundQuestion) and question.sums_every_cell and not question.biased:
        noisiest = simulator.alone(int(simulator.layout.score_scales.argmin()))
        laws = laws_of_thin_cells(noisiest, np.random.default_rng([request.seed, 0, 5]))
    if laws and len(job.places) > 1:
        return [with_rare_parts(one, request, start)[0] for one in _apart(job)]
    if laws:
        simulator.layout = replace(simulator.layout, has_thin_cells=True)
    return _with_misses(job, request, start, laws, 0)


def _with_misses(
    job: Job, request: Request, start: Callable[..., Run], laws: Sequence[Proposal], stage: int
) -> list[Outcome]:
    simulator, generator = job.simulator, np.random.default_rng([request.seed, stage, 4])
    origin = 0.0
    if simulator.layout.has_thin_cells and isinstance(laws[0], Mixture):
        nearest = min((slab.mean for slab in laws[0].normals), key=np.linalg.norm)
        origin = simulator.from_normals(nearest[None]).scores[0]
    try:
        drawn = job._replace(simulator=Defended(simulator, laws, origin)) if laws else job
        return finished(drawn, request, partial(start, watch=partial(_watch, _PATIENCE[stage])))
    except _RareMissError as news:
        (doubtful,) = news.args
    if stage == 0:
        noisiest = simulator.alone(int(simulator.layout.score_scales.argmin()))
        kept = never_missed(noisiest, min(doubtful.values()), generator)
        settled = [m for m in simulator.layout.true if kept[m]]
    elif len(job.places) > 1:
        return [_with_misses(one, request, start, laws, stage)[0] for one in _apart(job)]
    else:
        found = {m: law_of_misses(simulator, m, generator) for m in doubtful}
        settled = [m for m, (chance, law) in found.items() if law or chance < doubtful[m]]
        laws = [*laws, *(law for m, (chance, law) in found.items() if law and chance > doubtful[m])]
    certain = tuple(sorted({*simulator.layout.certain, *settled}))
    simulator.layout = replace(simulator.layout, certain=certain)
    return _with_misses(job, request, start, laws, stage + 1)


def _apart(job: Job) -> list[Job]:
    return [Job((at,), job.simulator.alone(k), job.ask) for k, at in enumerate(job.places)]


def _watch(patience: float, run: Run, answer: Answer) -> None:
    """End a run that would wait too long: to show that a miss is rare enough, or how rare."""
    layout, rtol = run.question.layout, run.request.rtol
    msse, mse = (answer.fields[f"{kind}_diagonal"].value for kind in ("msse", "mse"))
    squares = layout.joined_diagonal(layout.truth**2)
    with np.errstate(all="ignore"):
        chances, ratios = (mse - msse) / squares, squares / mse
        draws = np.maximum(ratios / rtol, chances * (SPREAD * ratios / rtol) ** 2)
    is_rare = (chances < _RARE) & (mse > 0) & ~layout.mask(layout.certain) & layout.may_miss
    if (is_rare & (draws > max(patience / run.cost, 2 * run.draws))).any():
        worst = np.maximum(draws, ratios * (SPREAD / rtol) ** 2)  # at the worst chance
        positions = np.flatnonzero(is_rare & (worst * run.cost > patience)).tolist()
        raise _RareMissError({m: min(_NEGLIGIBLE * rtol / ratios[m], _RARE) for m in positions})
