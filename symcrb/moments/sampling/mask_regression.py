"""The part of the score, and of the error, that is linear in the bits of the mask.

It is constant in a cell, so taking it away changes no cell's share of a bound. Cells that are
merged, though, then no longer differ in their means, which is most of what merging loses.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from symcrb.moments.sampling.question import Answer, Evidence, Question
from symcrb.moments.sampling.simulator import Draws
from symcrb.moments.sampling.tally import Tally

MOST_BITS = 1024
_RIDGES = np.geomspace(1e-2, 1e6, 33)


class MaskRegression(NamedTuple):
    bits: np.ndarray  # the positions in the mask that it reads
    coefficients: np.ndarray  # (1 + bits, scores then errors)

    def predicted(self, selected: np.ndarray) -> np.ndarray:
        return selected[:, self.bits] @ self.coefficients[1:] + self.coefficients[0]


@dataclass(frozen=True)
class MaskPilot(Question):
    bits: np.ndarray

    @property
    def width(self) -> int:
        return len(self.bits) + self.layout.unknowns + len(self.layout.truth)

    def tally(self, draws: Draws) -> Tally:
        targets = draws.scores if draws.errors is None else np.c_[draws.scores, draws.errors]
        roots = np.sqrt(draws.weights.mean(axis=0))[:, None]
        z, targets = np.c_[roots, draws.selected[:, self.bits] * roots], targets * roots
        return Tally({"second": z.T @ z, "cross": z.T @ targets, "own": np.square(targets).sum(0)})

    def answer(self, evidence: Evidence) -> Answer:
        raise NotImplementedError

    def fit(self, tally: Tally) -> MaskRegression:
        """Ridge regression, with each target's ridge chosen by generalised cross-validation."""
        second, cross, own = (tally.sums[name] for name in ("second", "cross", "own"))
        count, centre, level = second[0, 0], second[0, 1:] / second[0, 0], cross[0] / second[0, 0]
        values, vectors = np.linalg.eigh(second[1:, 1:] - count * np.outer(centre, centre))
        values, turned = np.maximum(values, 0), vectors.T @ (cross[1:] - np.outer(centre, cross[0]))
        shrunk = 1 / (values + _RIDGES[:, None])
        left = own - count * level**2 - (shrunk * (2 - values * shrunk)) @ np.square(turned)
        spare = np.maximum(count - 1 - 1.2 * shrunk @ values, 1e-3)  # leaning to a larger ridge
        slopes = vectors @ (shrunk[np.argmin(left / spare[:, None] ** 2, axis=0)].T * turned)
        return MaskRegression(self.bits, np.vstack([level - centre @ slopes, slopes]))
