"""Draws of which half go where the true law seldom does, and are weighted back."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from scipy import special

from symcrb.moments.sampling.rare.inside import Proposal
from symcrb.moments.sampling.simulator import Chain, Draws, Simulator

_NEGLIGIBLE = 80  # the log of a weight so small that its draw may be beyond what a law can make


class Defended(Simulator):
    """The other half come from the true law, so no weight exceeds 2.

    Scores are measured from `origin`, so that a thin cell's spread there is not lost in rounding.
    """

    def __init__(
        self, simulator: Simulator, laws: Sequence[Proposal], origin: np.ndarray | float
    ) -> None:
        self.origin = origin
        self.simulator, self.laws, self.layout = simulator, laws, simulator.layout
        self.shares = np.r_[0.5, np.full(len(laws), 0.5 / len(laws))]
        self.width = simulator.width + 4 * simulator.normals
        self.cost = simulator.cost + 4 * len(laws) * simulator.normals

    def draw(self, generator: np.random.Generator, count: int) -> Draws:
        plain, *others = generator.multinomial(count, self.shares)
        tilted = (law.draw(generator, n) for law, n in zip(self.laws, others, strict=True) if n)
        normals = np.vstack([generator.standard_normal((plain, self.simulator.normals)), *tilted])
        ratios = [np.zeros(count), *(-law.log_weights(normals) for law in self.laws)]
        logs = -special.logsumexp(ratios, axis=0, b=self.shares[:, None])
        normals[logs < -_NEGLIGIBLE] = 0
        draws = self.simulator.from_normals(normals)
        return draws._replace(scores=draws.scores - self.origin, weights=np.exp(logs)[None])

    @cached_property
    def sweep_cost(self) -> int | None:
        return self.simulator.sweep_cost

    def chains(self, generator: np.random.Generator, wanted: np.ndarray) -> Iterator[Chain]:
        return self.simulator.chains(generator, wanted)
