"""What the engine asks of a model: batches of labelled draws."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from symcrb.errors import NoFormulaError, RegularityError
from symcrb.model.selection import Support
from symcrb.moments.sampling.tails import Outliers


class Draws(NamedTuple):
    """n independent draws, or a randomised set whose averages are unbiased."""

    selected: np.ndarray  # (n, M), Boolean
    scores: np.ndarray  # (n, unknowns)
    weights: np.ndarray  # (points, n): each point's density over the one that was drawn from
    errors: np.ndarray | None = None  # (n, coordinates): zero where not selected
    statistics: np.ndarray | None = None  # (n, any)
    labels: np.ndarray | None = None  # (n, bits) that tell apart the cells of one support


class Chain(NamedTuple):
    """A Markov chain that starts at a draw and stays in its cell, so it needs no burn-in."""

    selected: np.ndarray  # (M,), Boolean
    tries: int  # the draws that it took to find the start
    # It takes so many sweeps, or raises StuckError. It returns the scores after each, and the
    # errors of the selected coordinates if there is an estimator.
    advance: Callable[[int], tuple[np.ndarray, np.ndarray | None]]


class StuckError(Exception):
    """Rounding has put a chain outside its own cell, or the cell has no fast test."""


class RunsOffError(Exception):
    """A draw has shown that the estimates at the positions `args[0]` can be infinite."""


@dataclass(frozen=True)
class Layout:
    """The parameters as real coordinates. A complex one is a (real, imaginary) pair of them."""

    truth: np.ndarray  # (coordinates,), less the null values: what a miss costs
    true: Support
    unknowns: int  # the length of the score
    parts: int = 1
    may_miss: bool = True  # whether the rule can leave a true parameter out
    # Parameters whose estimate is known to have no mean. Their errors in `Draws` mean nothing.
    meanless: Support = ()
    # Points that share draws have scores that differ only by these factors.
    score_scales: np.ndarray = field(default_factory=lambda: np.ones(1))
    outliers: tuple[Outliers, ...] = ()
    certain: Support = ()  # parameters that the rule is known never to leave out
    has_moments: bool = False  # the errors are known to have every moment, however heavy they look
    has_thin_cells: bool = False  # then a cell's FIM that looks singular may be only very small
    # Of an unbiased estimate's true coordinates, in the unknowns. None stands for [I, 0].
    gradient: np.ndarray | None = None

    @property
    def size(self) -> int:
        return len(self.truth) // self.parts

    def require_means(self) -> None:
        if self.meanless:
            raise RegularityError(
                f"the estimate of parameter {self.meanless[0]} runs off to infinity at the edge of "
                "its region, or where the data are separated, so it has no mean, no bias and no "
                "biased bound, and its risk is infinite"
            )

    def coordinates(self, positions: Support | range) -> np.ndarray:
        return (self.parts * np.array(positions, int)[:, None] + np.arange(self.parts)).ravel()

    def mask(self, support: Support) -> np.ndarray:
        return np.isin(np.arange(self.size), support)

    def selector(self, support: Support) -> np.ndarray:
        """The gradient of the selected coordinates in the unknowns."""
        rows = self.coordinates(self.true)
        selector = np.zeros((len(self.truth), self.unknowns))
        selector[rows, np.arange(len(rows))] = self.mask(support)[rows // self.parts]
        return selector

    def joined_rows(self, matrices: np.ndarray) -> np.ndarray:
        """With one row, perhaps complex, for each parameter."""
        if self.parts == 1:
            return matrices
        return matrices[..., ::2, :] + 1j * matrices[..., 1::2, :]

    def joined(self, squares: np.ndarray) -> np.ndarray:
        """`E[e e^H]`, from the second moments of the coordinates."""
        return self.joined_rows(self.joined_rows(squares).conj().mT)

    def joined_diagonal(self, diagonals: np.ndarray) -> np.ndarray:
        return diagonals.reshape(*diagonals.shape[:-1], -1, self.parts).sum(axis=-1)


class Simulator(ABC):
    """A model at one point of a sweep, or at several that share draws. It must pickle."""

    layout: Layout
    width: int  # about how many numbers one draw holds in memory
    cost: int  # the work of one draw, in units of about one random number

    @abstractmethod
    def draw(self, generator: np.random.Generator, count: int) -> Draws:
        """`count` is a power of two. Several threads may call this at once."""

    def alone(self, point: int) -> "Simulator":
        """For one of its points."""
        return self

    @property
    def plain(self) -> "Simulator":
        """The model's own, if this one only changes how its draws are read."""
        return self

    @cached_property
    def sweep_cost(self) -> int | None:
        """The work of one sweep, if it has `chains`."""
        return None

    def chains(self, generator: np.random.Generator, wanted: np.ndarray) -> Iterator[Chain]:
        """Without end, from the first point's draws that select any of the `wanted` parameters."""
        raise NotImplementedError

    @property
    def normals(self) -> int:
        """How many standard normal numbers make a draw in `from_normals`."""
        raise NoFormulaError("a draw of this model is not a function of standard normal numbers")

    def from_normals(self, normals: np.ndarray) -> Draws:
        """The draws that these rows stand for, at the first point, with unit weights."""
        raise NotImplementedError

    def selected_at(self, normals: np.ndarray) -> np.ndarray:
        """Their masks alone."""
        return self.from_normals(normals).selected
