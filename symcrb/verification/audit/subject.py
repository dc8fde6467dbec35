"""What the audit needs of each kind of problem."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import sympy as sp
from scipy.stats import qmc

Values = dict[str, Any]  # one point, by name
Support = tuple[int, ...]

REPLICATES = 16
_MOST_DRAWS, _FEWEST_DRAWS = 1 << 14, 1 << 7  # in one replicate
_NUMBERS = 1 << 19  # in one replicate
_MOST_SOBOL_DIMENSIONS = 64


class Unauditable(Exception):
    """The audit has no way to check this; that says nothing against the problem."""


class Draws(NamedTuple):
    """Weighted observations: the nodes of a quadrature rule, or random draws."""

    weights: np.ndarray  # (n,), summing to 1
    selected: np.ndarray  # (n, M)
    scores: np.ndarray  # (n, unknowns)
    estimates: np.ndarray | None  # (n, M)
    curvatures: np.ndarray | None = None  # (n, unknowns^2): the Hessian of a smooth log density
    places: np.ndarray | None = None  # (n,): the nodes
    densities: np.ndarray | None = None  # (n,): at the nodes


class Subject(ABC):
    """A problem and an estimator, as declared."""

    problem: Any
    estimator: Any
    size: int  # M
    true: Support
    unknowns: list[str]
    symbols: dict[str, sp.Symbol]  # all that need values
    originals: dict[str, sp.Symbol]  # as the user made them, by name
    selector: np.ndarray  # (M, unknowns): the derivative of theta in the unknowns
    is_integrated = False  # if so, `draws` gives a fine rule and a coarse one, and not replicates
    has_formulas = True
    selects: bool  # whether there is more than one candidate
    notes: list[str]

    @abstractmethod
    def truth(self, values: Values) -> np.ndarray:
        """The parameter vector."""

    @abstractmethod
    def draws(self, values: Values, seed: int, effort: float) -> Iterator[Draws]:
        """With an `effort` of 1 as the usual."""

    @abstractmethod
    def guess(self, chance: np.random.Generator, given: Values) -> Values:
        """Values for every symbol, which may well be invalid."""

    def scalars(self, values: Values) -> Mapping[str, Any]:
        """The values of the symbols that formulas hold."""
        return values


def uniforms(dimensions: int, seed: int, effort: float, cost: int) -> Iterator[np.ndarray]:
    """Independent replicates, each (n, dimensions). `cost` is the work of one draw, in numbers."""
    if cost * _FEWEST_DRAWS > 4 * _NUMBERS:
        raise Unauditable(f"one draw needs {cost:,} numbers, which is too many to sample")
    power = int(np.log2(max(effort * min(_MOST_DRAWS, _NUMBERS / cost), _FEWEST_DRAWS)))
    for chance in np.random.default_rng(seed).spawn(REPLICATES):
        if dimensions <= _MOST_SOBOL_DIMENSIONS:
            yield qmc.Sobol(dimensions, rng=chance).random_base2(power) + 2.0**-31
        else:
            yield np.maximum(chance.random((1 << power, dimensions)), 2.0**-54)


def guess_for(symbol: sp.Symbol, chance: np.random.Generator, whole: bool = False) -> float:
    """Mostly near 1, and never a round number, at which terms could vanish."""
    if whole or symbol.is_integer:
        size = float(chance.integers(2, 9))
    else:
        scale = chance.choice([0.5, 1.6, 5, 30], p=[0.35, 0.4, 0.2, 0.05])
        size = round(scale * chance.uniform(0.65, 1.55), 2) + 0.003
    signed = not (symbol.is_nonnegative or whole or symbol.is_integer) and chance.random() < 0.25
    return round(-size if symbol.is_nonpositive or signed else size, 3)
