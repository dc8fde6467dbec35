"""Simulators whose draws all fall in one cell. One of their draws is a whole weighted batch."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from symcrb.moments.sampling.rare.descent import Route, follow
from symcrb.moments.sampling.rare.mixture import Mixture
from symcrb.moments.sampling.rare.product import Product
from symcrb.moments.sampling.rare.target import Target
from symcrb.moments.sampling.simulator import Draws, Simulator

_NEGLIGIBLE = 60  # the log of the probability over a weight that is not worth a call of the rule
_BLENDED = 0.25
_USUAL_SQUARE = 25  # of a standardised score


class Blend(NamedTuple):
    """A product, with a mixture to reach the modes that it lacks."""

    product: Product
    mixture: Mixture

    def draw(self, generator: np.random.Generator, count: int) -> np.ndarray:
        few = generator.binomial(count, _BLENDED)
        return np.vstack(
            [self.product.draw(generator, count - few), self.mixture.draw(generator, few)]
        )

    def log_weights(self, points: np.ndarray) -> np.ndarray:
        return -np.logaddexp(
            np.log(1 - _BLENDED) - self.product.log_weights(points),
            np.log(_BLENDED) - self.mixture.log_weights(points),
        )


Proposal = Mixture | Product | Blend


class Sketch(NamedTuple):
    """What a pilot has shown of a cell."""

    log_probability: float
    point: np.ndarray  # a typical one
    score: np.ndarray  # at that point
    score_variances: np.ndarray

    def importance(self, scores: np.ndarray) -> np.ndarray:
        """A mode of little probability can hold much of the FIM, if its score is far off."""
        varies = self.score_variances > 0
        squares = np.square(scores - self.score)[:, varies] / self.score_variances[varies]
        return np.maximum(squares.max(axis=1, initial=0) / _USUAL_SQUARE, 1)


class Inside(Simulator):
    """Weights are in units of the sketch's probability, and add up to about 1 for each draw.

    Scores are measured from the sketch's, since a rare cell's are far from zero and vary little.
    """

    def __init__(self, target: Target, sketch: Sketch, batch: int, sweeps: int) -> None:
        self.target, self.sketch, self.batch = target, sketch, batch
        self.evaluations = batch * sweeps  # of the rule, for one draw and at most
        self.layout, self.width = target.simulator.layout, 4 * batch * target.simulator.width
        self.cost = self.evaluations * target.simulator.cost

    @abstractmethod
    def weighted(self, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Points of the cell, and the logs of weights whose sum is unbiased for its probability."""

    def draw(self, generator: np.random.Generator, count: int) -> Draws:
        points, logs = zip(*(self.weighted(generator) for _ in range(count)), strict=True)
        # The typical point has no weight, and keeps the batch from being empty.
        draws = self.target.draws(np.vstack([self.sketch.point, *points]))
        weights = np.r_[0.0, np.exp(np.concatenate(logs) - self.sketch.log_probability)]
        return draws._replace(scores=draws.scores - self.sketch.score, weights=weights[None])


class Tilted(Inside):
    """Importance sampling."""

    def __init__(self, target: Target, sketch: Sketch, batch: int, law: Proposal) -> None:
        super().__init__(target, sketch, batch, 2)
        self.law = law

    def weighted(self, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        points = self.law.draw(generator, self.batch - 1)
        points = points[self.target.inside(points)]
        logs = self.law.log_weights(points)
        matter = logs > self.sketch.log_probability - _NEGLIGIBLE
        return points[matter], logs[matter] - np.log(self.batch - 1)


class Annealed(Inside):
    """Sequential Monte Carlo, along one route for each branch."""

    def __init__(self, target: Target, sketch: Sketch, batch: int, routes: Sequence[Route]) -> None:
        sweeps = sum(route.sweeps + len(route.stages) + 3 + 2 * len(routes) for route in routes)
        super().__init__(target, sketch, batch, sweeps)
        self.routes = routes

    def weighted(self, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        found = (follow(self.target, r, generator, self.batch, self._boost) for r in self.routes)
        points, logs = map(np.concatenate, zip(*found, strict=True))
        if len(self.routes) > 1:  # branches may overlap
            within = (~self.target.misses(points, r.branch).any(axis=1) for r in self.routes)
            logs = logs - np.log(sum(within))
        return points, logs

    def _boost(self, points: np.ndarray) -> np.ndarray:
        """Relative to the usual point of this level, which may itself be far from the sketch."""
        importance = self.sketch.importance(self.target.draws(points).scores)
        importance = np.where(np.isfinite(importance), importance, 1.0)
        return np.maximum(importance / (4 * np.quantile(importance, 0.9)), 1)
