"""Sequential Monte Carlo from an easy normal law down to the true one, inside a cell.

First the slack on the cell's conditions is taken in, as in subset simulation. Then the law is
annealed to the standard one. A route that is found once and then followed afresh gives an
unbiased estimate of the probability.
"""

from __future__ import annotations

from collections.abc import Callable
from copy import deepcopy
from typing import NamedTuple

import numpy as np
from scipy import special

from symcrb.errors import SymcrbError
from symcrb.moments.sampling.rare.target import Target
from symcrb.moments.sampling.rare.walk import Chains, Level, Moves, Spread

_ISOTROPIC = (1, 1.2, 1.5, 2, 3, 5, 8, 16, 40, 200, 0.8, 0.5, 0.2, 0.03)
_ALONG, _ACROSS = (2, 4, 8, 16, 40, 200), (1, 0.6, 0.15)
_KEPT_SHARE, _EFFECTIVE_SHARE = 0.25, 0.5  # of the chains, by a step in slack and in spread
_MOST_STAGES, _LEAST_PROGRESS = 600, 1e-5
_ENOUGH_ARRIVALS, _PATIENCE = 24, 32
_SCOUTING_WORK, _SCOUTING_SHARE = 1 << 24, 64
# The steps charged for a condition that no pilot draw met, with a margin to follow and without.
_UNMET_MARGIN, _UNMET_BIT = 30, 1000


class Stage(NamedTuple):
    """Sweeps that keep one level, while the points are weighed for the next."""

    level: Level
    following: Level
    moves: Moves
    sweeps: int


class Route(NamedTuple):
    branch: int
    stages: list[Stage]

    @property
    def sweeps(self) -> int:
        return sum(stage.sweeps for stage in self.stages)


class Expedition(NamedTuple):
    route: Route
    log_probability: float
    variance: float  # of that, times the number of chains, if they mixed well
    points: np.ndarray  # from the true law in the branch, with relatives next to each other
    strays: np.ndarray  # never resampled inside the cell, so that they keep its lesser modes


def starts(
    target: Target, branch: int, generator: np.random.Generator, count: int
) -> list[tuple[float, Spread]]:
    """Laws to start from, each with a guess at the length of its route. The best comes first."""
    spreads = [Spread(scale, scale) for scale in _ISOTROPIC]
    if target.directions is not None:
        spreads += [Spread(along, across) for along in _ALONG for across in _ACROSS]
    found = []
    for spread in spreads:
        try:
            met = target.misses(spread.draw(target, generator, count), branch) == 0
        except SymcrbError:
            if spread == Spread():
                raise
            continue  # a rule need not cope with data that its model could never give
        shares, hits = met.mean(axis=0), met.all(axis=1).sum()
        unmet = (shares == 0).sum() * (_UNMET_MARGIN if target.margins else _UNMET_BIT)
        apart = unmet - np.log(shares[shares > 0]).sum()
        depth = np.log(count / hits) + 8 / hits if hits else max(apart, np.log(count) + 8)
        found.append((depth + spread.length(target), spread))
    return sorted(found)


def explore(
    target: Target,
    branch: int,
    start: Spread,
    generator: np.random.Generator,
    count: int,
    sweeps: int,
) -> Expedition | None:
    """None if the chains stall outside the cell."""
    level, moves, stages = Level(start, np.inf), Moves(target), list[Stage]()
    chains, strays = _fresh(target, branch, start, generator, count), None
    log_probability = variance = 0.0
    while len(stages) < _MOST_STAGES:
        following, turns = _following(target, level, chains), sweeps
        if not (stages or target.margins):
            following, turns = _nearest(target, start, generator, count)
        if 0 < np.ptp(chains.misses) < _LEAST_PROGRESS * following.slack and stages:
            return None
        moves.learn_chords(generator, chains.points)
        stage = Stage(level, following, moves, turns)
        kept, weights, made = _weighed(target, branch, stage, chains, generator, True)
        if not np.isfinite(weights).any():
            return None
        stages.append(stage._replace(moves=deepcopy(moves), sweeps=made))
        log_probability += (log_mean := special.logsumexp(weights) - np.log(count))
        variance += np.exp(weights - log_mean).var()
        for turn in range(sweeps if strays else 0):
            assert strays is not None
            moves.sweep(target, branch, following, strays, generator, turn, local=True)
        chains = kept[_resampled(weights, generator)]
        if strays is None and not following.slack:
            strays = chains[::2]
        if level == following:
            assert strays is not None
            route = Route(branch, stages)
            return Expedition(route, log_probability, variance, chains.points, strays.points)
        level = following
    return None


def follow(
    target: Target,
    route: Route,
    generator: np.random.Generator,
    count: int,
    importance: Callable[[np.ndarray], np.ndarray],
) -> tuple[np.ndarray, np.ndarray]:
    """Points, and the logs of weights whose sum is unbiased for the branch's probability.

    Inside the cell, chains are resampled in proportion to their `importance` too.
    """
    chains = _fresh(target, route.branch, route.stages[0].level.spread, generator, count)
    carried = np.full(count, -np.log(count))
    for stage in route.stages:
        kept, weights, _ = _weighed(target, route.branch, stage, chains, generator, False)
        if not (alive := np.isfinite(weights)).any():
            return chains.points[:0], weights[:0]
        if stage.level == stage.following:
            break
        boost = np.zeros(count)
        if not stage.following.slack:
            boost[alive] = np.log(importance(kept.points[alive]))
        rows = _resampled(weights := weights + carried + boost, generator)
        chains, carried = kept[rows], special.logsumexp(weights) - np.log(count) - boost[rows]
    return np.vstack([kept.points, chains.points]), np.tile(carried - np.log(2), 2)


def _fresh(
    target: Target, branch: int, spread: Spread, generator: np.random.Generator, count: int
) -> Chains:
    points = spread.draw(target, generator, count)
    return Chains(points, target.misses(points, branch).sum(axis=1))


def _nearest(
    target: Target, start: Spread, generator: np.random.Generator, count: int
) -> tuple[Level, int]:
    """The least slack that plain draws reach, and how many sweeps of them that takes.

    Masks give no slope to follow, so chains that begin further out may end in the wrong basin.
    """
    draws = min(_SCOUTING_WORK / target.simulator.cost, target.allowance / _SCOUTING_SHARE)
    arrivals, turns = np.zeros(len(target.mask) + 1), 0
    while not turns or (arrivals[0] < count / 2 and turns * count < draws):
        misses = _fresh(target, 0, start, generator, count).misses.astype(int)
        arrivals, turns = arrivals + np.bincount(misses, minlength=len(arrivals)), turns + 1
    return Level(start, float(np.argmax(arrivals.cumsum() >= _ENOUGH_ARRIVALS))), turns


def _following(target: Target, level: Level, chains: Chains) -> Level:
    if level.slack:
        misses = np.sort(chains.misses)
        slack = misses[int(_KEPT_SHARE * len(misses))]
        if slack == misses[-1]:  # counts and masks tie, so ask for any gain at all
            slack = misses[misses < slack][-1] if misses[0] < slack else slack * (1 - 1e-9)
        return Level(level.spread, slack)
    before = level.spread.log_density(target, chains.points)
    for share in 0.8 ** np.arange(60):
        rise = (spread := level.spread.eased(share)).log_density(target, chains.points) - before
        weights = np.exp(rise - rise.max())
        if weights.mean() ** 2 >= _EFFECTIVE_SHARE * np.square(weights).mean():
            break
    return Level(spread, 0.0)


def _weighed(
    target: Target,
    branch: int,
    stage: Stage,
    chains: Chains,
    generator: np.random.Generator,
    adapt: bool,
) -> tuple[Chains, np.ndarray, int]:
    """For each chain, its log mean weight and one point in proportion; and the sweeps made."""
    level, following, moves, sweeps = stage
    count, is_first = len(chains.points), level.slack == np.inf
    kept, totals = chains[:], np.full(count, -np.inf)
    most = sweeps * (_PATIENCE if adapt else 1)
    for turn in range(most):
        if is_first:
            chains = _fresh(target, branch, level.spread, generator, count)
        else:
            moves.sweep(target, branch, level, chains, generator, turn, tune=adapt)
        weights = np.where(chains.misses <= following.slack, 0.0, -np.inf)
        if following.spread != level.spread:
            weights += following.spread.log_density(target, chains.points)
            weights -= level.spread.log_density(target, chains.points)
        totals = np.logaddexp(totals, weights)
        kept.take(weights + generator.standard_exponential(count) > totals, chains)
        if adapt and turn + 1 >= sweeps and np.isfinite(totals).sum() >= _ENOUGH_ARRIVALS:
            break
    return kept, totals - np.log(turn + 1), turn + 1


def _resampled(log_weights: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Systematically, which keeps the order."""
    edges, count = np.cumsum(np.exp(log_weights - log_weights.max())), len(log_weights)
    return np.searchsorted(edges, (np.arange(count) + generator.random()) * edges[-1] / count)
