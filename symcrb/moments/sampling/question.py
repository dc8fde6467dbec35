"""What is asked of the draws. A question says what to add up, and reads its answer from the sums.

The draws are dealt into independent folds of equal size, and every standard error comes from the
scatter among the folds.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from symcrb.moments.result import Estimate
from symcrb.moments.sampling.simulator import Draws, Layout
from symcrb.moments.sampling.tails import Tails
from symcrb.moments.sampling.tally import Tally

FOLDS = 16
SPREAD = 2  # standard errors that must fit within rtol
Fields = dict[str, Estimate]


class Evidence(NamedTuple):
    """All the draws so far, as they bear on one point."""

    sums: Mapping[str, np.ndarray]  # folds first; "mass" is the sum of the weights
    draws: float  # how many unweighted draws they are worth
    tails: Tails | None
    score_scale: float
    adaptive: bool  # whether their number was chosen by looking at them

    def means(self, name: str) -> np.ndarray:
        """Each fold's own average."""
        return (self.sums[name].T / self.sums["mass"]).T


@dataclass
class Answer:
    fields: Fields
    shortfall: float  # the relative error to set against rtol
    obstacle: str = "the standard error is still too large"  # what to say if it is not met
    wary: bool = False  # something seen is too rare to judge, so more draws are worth a while
    plug_in: Fields = field(default_factory=dict)
    covered: float = 1.0


@dataclass(frozen=True)
class Question(ABC):
    layout: Layout

    @property
    @abstractmethod
    def width(self) -> int:
        """About how many numbers `tally` makes of one draw."""

    @abstractmethod
    def tally(self, draws: Draws) -> Tally: ...

    @abstractmethod
    def answer(self, evidence: Evidence) -> Answer: ...

    def taught(self, strangers: np.ndarray) -> Self:
        """The question for the next round, knowing of the cells that the last one met."""
        return self


def average(folds: np.ndarray) -> Estimate:
    return Estimate(folds.mean(axis=0), folds.std(axis=0, ddof=1) / np.sqrt(len(folds)))


def pseudo_folds(
    function: Callable[[Mapping[str, np.ndarray]], Mapping[str, np.ndarray]],
    sums: Mapping[str, np.ndarray],
) -> dict[str, np.ndarray]:
    """The jackknife: values that scatter about a function of the totals as the folds' own would."""
    totals = {name: folds.sum(axis=0) for name, folds in sums.items()}
    others = [function({n: totals[n] - sums[n][k] for n in sums}) for k in range(FOLDS)]
    found = {}
    for name, value in function(totals).items():
        without = np.array([other[name] for other in others])
        found[name] = value + (FOLDS - 1) * (without.mean(axis=0) - without)
    return found


def relative(doubt: np.ndarray | float, size: np.ndarray | float) -> float:
    """The worst ratio. No doubt is fine at any size, and NaN is as bad as can be."""
    with np.errstate(all="ignore"):
        ratios = np.where(doubt == 0, 0.0, np.divide(doubt, np.abs(size)))
    return float(np.where(np.isnan(ratios), np.inf, ratios).max(initial=0))
