"""Find a rare cell, and choose how to draw from it.

Importance sampling is far the quicker, but it cannot tell that its mixture lacks a mode. So the
mixture must also account for the points of expeditions that it was not fitted to.
"""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy import special

from symcrb.moments.sampling.rare.descent import Expedition, explore, starts
from symcrb.moments.sampling.rare.inside import Annealed, Blend, Inside, Proposal, Sketch, Tilted
from symcrb.moments.sampling.rare.mixture import Mixture, Normal, fitted
from symcrb.moments.sampling.rare.product import Product
from symcrb.moments.sampling.rare.target import OutOfDrawsError, Target
from symcrb.moments.sampling.rare.walk import Spread, mirrored

_FEWEST_CHAINS, _MOST_CHAINS, _SWEEPS_A_SURVEY = 48, 512, 2000
_BATCH_NUMBERS, _LARGEST_BATCH = 1 << 20, 1 << 13
_TRIES, _ROUNDS, _REFITS, _SNAPSHOTS = 3, 4, 3, 8
_NEGLIGIBLE = 25  # the log of the ratio by which a mode's probability cannot matter to the FIM
_EVEN_SHARE, _DEFENSIVE_SHARE = 0.2, 0.05
_CHEAP, _VERY_CHEAP = 60, 15  # draws for an effective one, at which a law is good enough
_PATCHES, _PATCH_SHARE, _FEWEST_TO_FIT = 2, 0.4, 200
_LAG = 5  # in the log probability
_HOPELESS = 100  # times the waste of a product, at which the mixture is given up
_SLOW_MIXING = 5  # about how far chains fall short of their ideal variance


class _Trial(NamedTuple):
    law: Proposal
    sketch: Sketch
    waste: float  # draws for one effective draw


class _Pilot(NamedTuple):
    trial: _Trial
    points: np.ndarray
    weights: np.ndarray
    importance: np.ndarray


class Survey:
    def __init__(self, target: Target, generator: np.random.Generator, rtol: float) -> None:
        self.target, self.generator, self.rtol = target, generator, rtol
        self.batch = int(np.clip(_BATCH_NUMBERS // target.simulator.width, 64, _LARGEST_BATCH))
        affordable = target.allowance / _SWEEPS_A_SURVEY / len(target.branches)
        usual = _MOST_CHAINS / np.sqrt(len(target.branches))
        self.chains = int(max(min(affordable, usual, 4 * self.batch), _FEWEST_CHAINS))
        self.sweeps = 12 + min(target.size // 8, 12)
        self.found: list[Expedition] = []
        self.trials: list[_Trial] = []
        self.is_cut_short = False

    def simulator(self) -> Inside | None:
        """None if the cell was not found."""
        try:
            for branch in self.target.branches:
                self._find(branch)
            if not self.found:
                return None
        except OutOfDrawsError:  # a branch that was not searched may hold any probability
            self.is_cut_short = True
            return None
        with suppress(OutOfDrawsError):
            self._fit()
        self.target.allowance = np.inf
        leaders = self._leaders()
        routes = [leader.route for leader in leaders]
        logs = np.array([leader.log_probability for leader in leaders])
        variance = special.softmax(logs) ** 2 @ [leader.variance for leader in leaders]
        waste = _SLOW_MIXING * variance * sum(route.sweeps for route in routes)
        waste = min(waste, plain := np.exp(min(-special.logsumexp(logs), 700)))
        if self.trials and (best := min(self.trials, key=lambda trial: trial.waste)).waste < waste:
            return Tilted(self.target, best.sketch, self.batch, best.law)
        points = leaders[logs.argmax()].points[:: self.chains // _FEWEST_CHAINS]
        scores = self.target.draws(points).scores
        sketch = _sketch(special.logsumexp(logs), points, scores, np.ones(len(points)))
        if waste == plain:
            standard = Mixture([self._normal(Spread())], np.ones(1))
            return Tilted(self.target, sketch, self.batch, standard)
        return Annealed(self.target, sketch, 2 * self.chains, routes)

    def _explore(self, branch: int, start: Spread) -> Expedition | None:
        return explore(self.target, branch, start, self.generator, self.chains, self.sweeps)

    def _find(self, branch: int) -> None:
        """From the best start that leads there, and again from others."""
        options, tried = starts(self.target, branch, self.generator, self.chains), list[Spread]()
        for _ in range(_TRIES if self.target.margins else 2 * _TRIES):
            # Each kind of law has its turn before any has another.
            length, start = min(options, key=lambda o: [*map(_kind, tried)].count(_kind(o[1])))
            options.remove((length, start))
            tried.append(start)
            if expedition := self._explore(branch, start):
                self.found.append(expedition)
                with suppress(OutOfDrawsError):
                    for other in _others(options, start, 3 * length + 20):
                        self.found += filter(None, [self._explore(branch, other)])
                return
            if not options:
                return

    def _again(self, leader: Expedition) -> Expedition | None:
        branch, (first, *_) = leader.route
        tries = (self._explore(branch, first.level.spread) for _ in range(_TRIES))
        return next(filter(None, tries), None)

    def _leaders(self) -> list[Expedition]:
        """For each branch that matters, its first expedition, unless another found much more."""
        leaders: dict[int, Expedition] = {}
        for rival in self.found:
            held = leaders.setdefault(rival.route.branch, rival)
            doubt = 3 * np.sqrt(_SLOW_MIXING * (held.variance + rival.variance) / self.chains)
            if rival.log_probability > held.log_probability + doubt:
                leaders[rival.route.branch] = rival
        most = max(leader.log_probability for leader in leaders.values())
        return [one for one in leaders.values() if one.log_probability > most - _NEGLIGIBLE]

    def _fit(self) -> None:
        points, waste = self._points(self.found), np.inf
        most = int(np.clip(4096 // self.target.size, 8, 64))
        mixture, backing = fitted(points, self.target.directions, most), self._starting_laws()
        is_hopeless = False
        for _ in range(_ROUNDS):
            trials = list[_Trial]()
            if not is_hopeless:
                for _ in range(_REFITS):
                    self._mirror(points)
                    visited = self._walked(mixture, points)
                    mixture = fitted(visited, self.target.directions, most)
                trials += filter(None, [self._balanced(self._patched(mixture, visited))])
            if trials and trials[0].waste < _HOPELESS * _CHEAP:
                assert isinstance(trials[0].law, Mixture)
                backing = trials[0].law
            for groups in self.target.groupings:
                if all(trial.waste > _VERY_CHEAP for trial in trials):
                    trials += self._products(points, groups, backing)
            leaders = self._leaders()
            if len(fresh := list(filter(None, map(self._again, leaders)))) < len(leaders):
                return
            self.trials += [self._tested(trial, fresh) for trial in trials]
            self.found += fresh
            before, waste = waste, min((trial.waste for trial in self.trials), default=np.inf)
            reached = special.logsumexp([one.log_probability for one in fresh])
            if all(trial.sketch.log_probability > reached + _LAG for trial in trials):
                self.sweeps *= 2  # chains that lag so far behind are no test of a law
            elif waste < _CHEAP or before / 1.5 < waste < 10 * _CHEAP:
                return
            mixtures = [trial for trial in self.trials if isinstance(trial.law, Mixture)]
            is_hopeless = all(trial.waste > _HOPELESS * waste for trial in mixtures)
            points = np.vstack([points, self._points(fresh)])

    def _points(self, expeditions: list[Expedition]) -> np.ndarray:
        """Of every mode that could matter."""
        most = max(one.log_probability for one in self.found)
        points = []
        for one in expeditions:
            if (room := one.log_probability - most + _NEGLIGIBLE) > 0:
                energies, of_strays = (np.square(p).sum(1) / 2 for p in (one.points, one.strays))
                points += [one.points, one.strays[of_strays < np.quantile(energies, 0.9) + room]]
        return np.vstack([np.zeros((0, self.target.size)), *points])

    def _walked(self, mixture: Mixture, points: np.ndarray) -> np.ndarray:
        """Move the points in place, each within its own mode. Return where they have been."""
        generator, step, count, visited = self.generator, 0.7, len(points), []
        logs, chances = mixture.weighed(points)
        for turn in range(2 * _SNAPSHOTS):
            labels = (chances.cumsum(axis=1)[:, :-1] < generator.random((count, 1))).sum(axis=1)
            means, noise = mixture.around(generator, labels)
            steps = np.minimum(step * np.exp(0.7 * generator.standard_normal((count, 1))), 1)
            proposed = means + np.sqrt(1 - steps**2) * (points - means) + steps * noise
            new_logs, new_chances = mixture.weighed(proposed)
            rows = np.flatnonzero(generator.standard_exponential(count) > logs - new_logs)
            rows = rows[self.target.inside(proposed[rows])]
            points[rows], logs[rows] = proposed[rows], new_logs[rows]
            chances[rows] = new_chances[rows]
            step = min(step * np.exp(2.5 * (len(rows) / count - 0.3)), 2.0)
            if turn % 2:
                visited.append(points.copy())
        return np.stack(visited, axis=1).reshape(-1, self.target.size)

    def _mirror(self, points: np.ndarray) -> None:
        """Move some chains to images that are in the cell too, where a lost mode may lie."""
        rows = np.flatnonzero(self.generator.random(len(points)) < 0.3)
        images = mirrored(self.target, points[rows], self.generator)
        inside = self.target.inside(images)
        points[rows[inside]] = images[inside]

    def _patched(self, mixture: Mixture, visited: np.ndarray) -> Mixture:
        """With more normals where it is too thin, as it is at the tip of a cone."""
        for _ in range(_PATCHES):
            rows = self._chosen(special.softmax(mixture.log_weights(visited)), len(visited))[0]
            patch = fitted(visited[rows], self.target.directions, 1)
            shares = np.r_[mixture.shares, _PATCH_SHARE * mixture.shares.sum()]
            mixture = Mixture([*mixture.normals, *patch.normals], shares)
        return mixture

    def _chosen(self, weights: np.ndarray, count: int) -> tuple[np.ndarray, float]:
        """Rows in order, by weights that are flattened until they are worth enough to fit to."""
        enough = min(np.count_nonzero(weights) / 2, _FEWEST_TO_FIT)
        while (worth := weights.sum() ** 2 / (weights @ weights)) < enough:
            weights = weights**0.8
        return np.sort(self.generator.choice(len(weights), count, p=weights / weights.sum())), worth

    def _tried(self, law: Proposal) -> _Pilot | None:
        draws = 32 * self.chains
        counts = map(len, np.array_split(np.arange(draws), -(-draws // self.batch)))
        drawn = (law.draw(self.generator, count) for count in counts)
        if not len(points := np.vstack([part[self.target.inside(part)] for part in drawn])):
            return None
        logs = law.log_weights(points)
        points, logs = (part[logs > logs.max() - 2 * _NEGLIGIBLE] for part in (points, logs))
        weights, scores = special.softmax(logs), self.target.draws(points).scores
        sketch = _sketch(special.logsumexp(logs) - np.log(draws), points, scores, weights)
        trial = _Trial(law, sketch, draws * weights @ weights)
        return _Pilot(trial, points, weights, sketch.importance(scores))

    def _balanced(self, mixture: Mixture) -> _Trial | None:
        """With each normal's share set by what a pilot finds there, and with the starting laws."""
        count, even = len(mixture.normals), 1 / len(mixture.normals)
        mixture = mixture._replace(shares=mixture.shares / mixture.shares.sum() + even)
        if (pilot := self._tried(mixture)) is None:
            return None
        trial, points, weights, importance = pilot
        needs = (weights * importance @ mixture.weighed(points)[1]).reshape(count, -1).sum(axis=1)
        trust = 1 / (1 + 4 * count * weights @ weights)  # a poor pilot says little of the shares
        shares = trust * needs / needs.sum() + (1 - trust) * mixture.shares / 2 + _EVEN_SHARE * even
        wide = self._starting_laws()
        shares = np.r_[shares, _DEFENSIVE_SHARE * wide.shares]
        return trial._replace(law=Mixture([*mixture.normals, *wide.normals], shares))

    def _starting_laws(self) -> Mixture:
        spreads = sorted({one.route.stages[0].level.spread for one in self.found})
        wide = [self._normal(spread.eased(share)) for spread in spreads for share in (0, 0.4)]
        return Mixture(wide, np.full(len(wide), 1 / len(wide)))

    def _products(self, points: np.ndarray, groups: np.ndarray, backing: Mixture) -> list[_Trial]:
        """The best of a series, each fitted to the weighted draws of the last.

        A few of those points go into every fit, since they keep the lesser modes.
        """
        law, trials = Product(self.target, groups, points, len(points) / 8), list[_Trial]()
        while len(trials) < _ROUNDS and (pilot := self._tried(Blend(law, backing))):
            trials.append(pilot.trial)
            rows, worth = self._chosen(pilot.weights, 16 * self.chains)
            few = points[:: max(len(points) // self.chains, 1)]
            law = Product(self.target, groups, np.vstack([pilot.points[rows], few]), worth / 4)
        return sorted(trials, key=lambda trial: trial.waste)[:1]

    def _normal(self, spread: Spread) -> Normal:
        size, axes = self.target.size, self.target.directions
        axes = np.zeros((size, 0)) if axes is None else axes
        return Normal(np.zeros(size), axes, np.repeat(spread, [axes.shape[1], 1]) ** 2.0)

    def _tested(self, trial: _Trial, fresh: list[Expedition]) -> _Trial:
        """The waste is also the mean weight under the true law: vast, if a mode is left out."""
        unit = trial.sketch.log_probability
        total = special.logsumexp([one.log_probability for one in fresh])
        # An expedition from another start may have been the only one to see some mode.
        shares = [(one, one.log_probability - total) for one in fresh]
        shares += [(one, min(one.log_probability - unit, 0)) for one in self.found]
        worst = -np.inf
        for one, share in shares:
            logs = np.sort(trial.law.log_weights(one.points))
            logs = logs[: len(logs) - int(self.rtol / 10 * len(logs))]
            worst = max(worst, share + special.logsumexp(logs) - np.log(len(logs)) - unit)
        return trial._replace(waste=max(trial.waste, np.exp(min(worst, 700))))


def _kind(spread: Spread) -> tuple[bool, bool]:
    return spread.along == spread.across, spread == Spread()


def _others(options: list[tuple[float, Spread]], start: Spread, longest: float) -> list[Spread]:
    """A law of another kind and a narrower one, which may see modes that the first did not."""
    laws = [spread for length, spread in options if length < longest and spread != Spread()]
    narrower = [s for s in laws if _kind(s) == _kind(start) and 1 < s.along < start.along]
    return [spread for spread in laws if _kind(spread) != _kind(start)][:1] + narrower[:1]


def _sketch(
    log_probability: float, points: np.ndarray, scores: np.ndarray, weights: np.ndarray
) -> Sketch:
    squares = np.square(scores - np.average(scores, axis=0, weights=weights))
    variances = np.average(squares, axis=0, weights=weights)
    typical = (squares / np.where(variances > 0, variances, 1.0)).sum(axis=1).argmin()
    return Sketch(log_probability, points[typical], scores[typical], variances)
