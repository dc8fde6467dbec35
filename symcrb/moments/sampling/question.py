"""What is asked of the draws. A question says what to add up, and reads its answer from the sums.

The draws are dealt into independent folds of equal size, and every standard error comes from the
scatter among the folds.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple, Self

import numpy as np

from symcrb.moments.result import Estimate
from symcrb.moments.sampling.simulator import Draws, Layout, Simulator
from symcrb.moments.sampling.tails import Tails
from symcrb.moments.sampling.tally import Tally

FOLDS = 16
SPREAD = 2  # standard errors that must fit within rtol
_BATCH_NUMBERS, _LARGEST_BATCH = 1 << 21, 1 << 15
Fields = dict[str, Estimate]


class Evidence(NamedTuple):
    """All the draws so far, as they bear on one point."""

    sums: Mapping[str, np.ndarray]  # folds first; "mass" is the sum of the weights
    draws: float  # how many unweighted draws they are worth
    tails: Tails | None
    score_scale: float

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
    # The shortfall of each number that is judged: a bound's distance to `plug_in`, and the rest.
    gaps: np.ndarray = field(default_factory=lambda: np.zeros(1))
    doubts: np.ndarray = field(default_factory=lambda: np.zeros(1))

    @property
    def gap(self) -> float:
        return float(self.gaps.max())

    def widen(self, share: float) -> None:
        """Add this share of the distance to `plug_in` to the errors, as independent noise."""
        for name, upper in self.plug_in.items():
            value, error = self.fields[name]
            with np.errstate(invalid="ignore"):
                gap = np.abs(upper.value - value)
            self.fields[name] = Estimate(
                value, np.hypot(error, share * np.where(gap < np.inf, gap, 0))
            )


@dataclass(frozen=True)
class Question(ABC):
    layout: Layout
    draws_each: ClassVar[int] = 1

    @property
    @abstractmethod
    def width(self) -> int:
        """About how many numbers `tally` makes of one draw."""

    @abstractmethod
    def tally(self, draws: Draws) -> Tally: ...

    @abstractmethod
    def answer(self, evidence: Evidence) -> Answer: ...

    def tallies(
        self, simulator: Simulator, generator: np.random.Generator, count: int
    ) -> Iterator[Tally]:
        fits = min(_BATCH_NUMBERS // (simulator.width + self.width), _LARGEST_BATCH)
        while count:
            batch = 1 << (max(1, min(count, fits)).bit_length() - 1)
            draws = simulator.draw(generator, batch)
            tally = self.tally(draws)
            tally.sums["mass"] = draws.weights.sum(axis=1)
            tally.sums["mass_squares"] = np.einsum("pn,pn->p", draws.weights, draws.weights)
            count -= batch
            yield tally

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


def ratios(doubt: np.ndarray | float, size: np.ndarray | float) -> np.ndarray:
    """No doubt is fine at any size, and NaN is as bad as can be."""
    with np.errstate(all="ignore"):
        found = np.where(doubt == 0, 0.0, np.divide(doubt, np.abs(size)))
    return np.where(np.isnan(found), np.inf, found)


def relative(doubt: np.ndarray | float, size: np.ndarray | float) -> float:
    """The worst ratio."""
    return float(ratios(doubt, size).max(initial=0))
