"""What the audit needs of each kind of problem."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from symcrb.compiler.kernels.arrays import Shapes
from symcrb.model.functions import constants_of
from symcrb.model.selection import Support
from symcrb.moments.estimates import Estimator

Values = dict[str, Any]  # one point, by name

REPLICATES = 16
QUICK = 1 / 32  # the effort of a first look
_MOST_DRAWS, _FEWEST_DRAWS = 1 << 14, 1 << 7  # in one replicate
_NUMBERS = 1 << 19  # in one replicate
MOST_NUMBERS = 4 * _NUMBERS  # even in the smallest replicate
_MOST_SOBOL_DIMENSIONS = 64
_QUICK_SEED = 10**6  # unlike that of any full look


class Unauditable(Exception):
    """The audit has no way to check this; that says nothing against the problem."""


class CellKey(NamedTuple):
    support: Support
    number: int = 0  # among the cells that share it


class WeightedDraws(NamedTuple):
    """Weighted observations: the nodes of a quadrature rule, or random draws."""

    weights: np.ndarray  # (n,), summing to 1
    selected: np.ndarray  # (n, M)
    scores: np.ndarray  # (n, unknowns)
    estimates: np.ndarray | None  # (n, M)
    curvatures: np.ndarray | None = None  # (n, unknowns^2): the Hessian of a smooth log density
    places: np.ndarray | None = None  # (n,): the nodes
    densities: np.ndarray | None = None  # (n,): at the nodes
    margins: np.ndarray | None = None  # (n, comparisons in the rule): one side less the other
    blur: float = 0.0  # the spacing of doubles at the observations, over their spread
    numbers: np.ndarray | None = None  # (n,): which of the cells that share its support
    blind_scores: np.ndarray | None = None  # without what the cell tells of hidden variables
    own_scores: np.ndarray | None = None  # (n, any): in the members' own unknowns
    log_likelihood: Callable[[Values], np.ndarray] | None = (
        None  # at other values, up to a constant
    )

    def inside(self, cell: CellKey) -> np.ndarray:
        alike = (self.selected == np.isin(range(self.selected.shape[1]), cell.support)).all(axis=1)
        return alike if self.numbers is None else alike & (self.numbers == cell.number)


class Subject(ABC):
    """A problem and an estimator, as declared."""

    problem: Any
    estimator: Estimator | None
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
    in_laws: set[str]  # the symbols that the observations depend on
    whole: set[str]  # the symbols that take whole values
    declared: Sequence[sp.Basic] = ()  # the laws' arguments and the regions, as written
    law_parts: Sequence[sp.Expr] = ()  # log densities, and the entries of means and covariances
    arrays: Shapes = MappingProxyType({})
    counts: Mapping[str, int] = MappingProxyType({})  # sizes to start from, where 4 is too few
    is_seen_whole = True

    @abstractmethod
    def truth(self, values: Values) -> np.ndarray:
        """The parameter vector."""

    @abstractmethod
    def draws(self, values: Values, seed: int, effort: float) -> Iterator[WeightedDraws]:
        """With an `effort` of 1 as the usual."""

    @abstractmethod
    def completed(self, values: Values, fixed: set[str], seed: int) -> Values:
        """Suited to each other, so far as the symbols that are not `fixed` allow."""

    def optional(self, rule: Callable[..., Any] | None) -> set[str]:
        """The constants for which the user's functions have defaults, unless a law needs them."""
        functions = {"rule": rule, "estimator": self.estimator and self.estimator.function}
        named = (constants_of(f, role).items() for role, f in functions.items() if f)
        return {name for each in named for name, needed in each if not needed} - {
            symbol.name for symbol in self.problem.source.model.names.twins
        }

    def nulls(self, values: Values) -> np.ndarray:
        """Each parameter's value when it is not selected."""
        return np.zeros(self.size)

    def cells(self, support: Support) -> list[Any]:
        """The problem's own, that select it."""
        return [self.problem.given(support)]

    def with_arrays(self, values: Values) -> Values:
        """With the arrays that the user left out, which follow from their lengths."""
        return values

    def read(self, given: Values) -> Values:
        """The user's values, in the form that the audit works with."""
        return given

    def pilot(self, values: Values) -> WeightedDraws:
        """A few draws, to judge the values by."""
        return next(self.draws(values, 0, QUICK))

    def is_scale(self, name: str) -> bool:
        """Whether it should stay put when the origin moves."""
        return bool(self.symbols[name].is_positive)

    def scalars(self, values: Values) -> Mapping[str, Any]:
        """The values of the symbols that formulas hold."""
        return values


def uniforms(dimensions: int, seed: int, effort: float, cost: int) -> Iterator[np.ndarray]:
    """Independent replicates, each (n, dimensions). `cost` is the work of one draw, in numbers."""
    if cost * _FEWEST_DRAWS > MOST_NUMBERS:
        raise Unauditable(f"one draw needs {cost:,} numbers, which is too many to sample")
    power = int(np.log2(max(effort * min(_MOST_DRAWS, _NUMBERS / cost), _FEWEST_DRAWS)))
    if effort <= QUICK:
        return iter(_quick_replicates(dimensions, power))
    return _replicates(dimensions, power, seed, REPLICATES)


@lru_cache(maxsize=4)
def _quick_replicates(dimensions: int, power: int) -> list[np.ndarray]:
    """Every first look uses the same ones."""
    return list(_replicates(dimensions, power, _QUICK_SEED, REPLICATES // 2))


def _replicates(dimensions: int, power: int, seed: int, count: int) -> Iterator[np.ndarray]:
    from scipy.stats import qmc  # slow to import, and a quadrature does without it

    for chance in np.random.default_rng(seed).spawn(count):
        if dimensions <= _MOST_SOBOL_DIMENSIONS:
            yield qmc.Sobol(dimensions, rng=chance).random_base2(power) + 2.0**-31
        else:
            yield np.maximum(chance.random((1 << power, dimensions)), 2.0**-54)
