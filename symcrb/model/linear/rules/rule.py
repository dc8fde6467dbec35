"""What a selection rule is, and the structures that it may offer to the exact routes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from itertools import chain, combinations
from math import comb
from numbers import Integral
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import sympy as sp

from symcrb.errors import ModelError, NoFormulaError
from symcrb.model.constants import value_of
from symcrb.model.functions import BatchFunction
from symcrb.model.linear.design import Design
from symcrb.model.linear.observed import Observed
from symcrb.model.linear.rules import lines
from symcrb.model.linear.symbols import Numbered
from symcrb.model.selection import Support

Rss = Callable[[Support], sp.Expr]  # of a support; over sigma^2 if that is known


class Data(NamedTuple):
    """A batch of n observations x, at one point of a sweep, as a rule sees it."""

    design: Design  # `design.rows` is N
    projections: np.ndarray  # (n, M): a_m^H x, complex if the design is
    residual: np.ndarray | None  # (n,): the squared distance from x to the span of all columns
    sigma: float
    constants: Mapping[str, float]  # by name
    x: np.ndarray = np.zeros((0, 0))  # (n, N), for those that read the observations

    def residual_if(self, counts: bool) -> np.ndarray:
        """Or else zeros."""
        residual = self.residual if counts else 0.0
        assert residual is not None
        return np.full(len(self.projections), residual)

    @property
    def coordinates(self) -> np.ndarray:
        """(n, rank): of x, in the basis of `design.reduced`."""
        whole = self.design.span(tuple(range(self.design.size)))
        return self.projections @ whole.pseudo_inverse.conj()

    def line(self, direction: np.ndarray) -> np.ndarray:
        """(2, M): the projections of the first observation, and how they move in this direction."""
        rates = (direction.conj() @ self.design.matrix).conj()
        largest = np.linalg.norm(direction) * self.design.norms
        return np.array([self.projections[0], lines.denoised(rates, largest)])

    def line_coordinates(self, direction: np.ndarray) -> np.ndarray:
        """(2, rank): the same, in the basis of `design.reduced`."""
        return np.array([self.coordinates[0], direction @ self.design.basis.conj()])


class Cutoff(NamedTuple):
    """Each m is selected if `abs(a_m'x)`, over the column's norm if `normalised`, exceeds it."""

    level: sp.Expr
    normalised: bool = False

    def at(self, constants: Mapping[str, Any]) -> np.ndarray:
        level = value_of(self.level, constants)
        if (level < 0).any():
            raise ModelError(f"the threshold must not be negative, but is {level.min():g}")
        return level


class Hurdles(NamedTuple):
    """What each selected projection must exceed, in size unless `signed`, if it alone moves."""

    levels: np.ndarray  # they broadcast to (n, M)
    signed: bool = False


class Ranking(NamedTuple):
    """The k largest projections are selected, by their size unless `signed`."""

    k: int
    signed: bool

    def label(self, projections: np.ndarray) -> np.ndarray:
        sizes = projections if self.signed else np.abs(projections)
        mask = np.zeros(sizes.shape, bool)
        np.put_along_axis(mask, np.argsort(-sizes, axis=1, kind="stable")[:, : self.k], True, 1)
        return mask

    def on_line(self, line: np.ndarray) -> np.ndarray:
        """As `Rule.on_line`, from `Data.line`."""
        selected, moving = self.label(line[:1])[0], line[1] != 0
        # Of those that stay still, only the last in and the first out can be passed.
        still = np.flatnonzero(~moving)
        still = still[np.argsort((line[0] if self.signed else np.abs(line[0]))[still])]
        moving[still[selected[still]][:1]] = moving[still[~selected[still]][-1:]] = True
        inside, outside = line[:, moving & selected, None], line[:, None, moving & ~selected]
        if self.signed:
            return lines.without(lines.negative(*(inside - outside)))
        return lines.without(
            *(lines.smaller(tuple(m), tuple(outside)) for m in inside.swapaxes(0, 1))
        )

    def hurdles(self, projections: np.ndarray) -> Hurdles:
        sizes = projections if self.signed else np.abs(projections)
        if self.k == sizes.shape[1]:
            return Hurdles(np.zeros(()))
        return Hurdles(-np.partition(-sizes, self.k, axis=1)[:, [self.k]], self.signed)


class Criterion(NamedTuple):
    """The least cost plus `RSS / sigma^2` wins; or plus `N log RSS`, if `profiled`."""

    supports: Sequence[Support]
    costs: Sequence[sp.Expr]
    profiled: bool

    def penalties(self, constants: Mapping[str, Any]) -> np.ndarray:
        """With the candidates on the last axis."""
        values = (value_of(cost, constants) for cost in self.costs)
        return np.stack(np.broadcast_arrays(*values), axis=-1)

    def require_residual(self, design: Design) -> None:
        for support in self.supports if self.profiled else ():
            if len(support) >= design.rows and design.span(support).rank == design.rows:
                raise ModelError(
                    f"the candidate {support} fits all {design.rows} observations exactly, so "
                    "log RSS is undefined. With sigma unknown, each candidate needs a residual"
                )


class Region(Protocol):
    """One cell of a rule, for a walk that tests millions of points.

    It is a named tuple of arrays and numbers, and Numba compiles its `contains`. One that
    sets `is_loose` holds more than the cell, and `label` then sifts what the walk records.
    """

    def features(self, projections: np.ndarray, x: np.ndarray) -> np.ndarray:
        """What `contains` reads of each row. It is linear, so a step adds to it."""

    def passes(self, selected: float) -> float:
        """About how often a test goes over the features, if so many columns are selected."""

    def contains(self, features: np.ndarray, residual: float) -> bool:
        """`residual` is the squared length of the noise that x leaves out."""


class Rule:
    """Picks a support from `Data`. With `label` alone it can be sampled.

    `label` reads `data.sigma` only if `uses_sigma`; otherwise the regions in x are the same at
    every noise level. It reads `data.residual` only if `uses_residual`, and `data.x` only if
    `uses_observations`. These hold for the rule that `fitted` returns, which a problem keeps.
    """

    size: int  # M, once it is fitted
    expressions: tuple[sp.Expr, ...] = ()  # its constants, each a number or in known symbols
    function: Callable[..., Any] | None = None  # if the user wrote it in Python
    uses_sigma = uses_residual = uses_observations = False
    is_iterative = False  # it solves a system as each column is added, which costs work

    def __init_subclass__(cls) -> None:
        """What a parent says of its own `label` is not true of a child's."""
        for name in _ABOUT_LABEL if "label" in vars(cls) else ():
            owner = next(parent for parent in cls.__mro__ if name in vars(parent))
            if owner is not cls and "label" in vars(owner):
                setattr(cls, name, getattr(Rule, name))

    def fitted(self, params: Numbered, rows: int, sigma: sp.Expr, sigma_known: bool) -> Self:
        """A copy for one problem, checked against it."""
        fitted = copy(self)
        fitted.size = len(params)
        fitted._fit(params, rows, sigma if sigma_known else None)
        fitted.uses_sigma |= bool(fitted.symbols & sigma.free_symbols)
        return fitted

    def _fit(self, params: Numbered, rows: int, sigma: sp.Expr | None) -> None:
        """`sigma` is None if it is unknown."""

    @property
    def symbols(self) -> set[sp.Symbol]:
        return set().union(*(expression.free_symbols for expression in self.expressions))

    @property
    def comparisons(self) -> int:
        """How many candidates `label` fits one by one, which costs work."""
        return 0

    def label(self, data: Data) -> np.ndarray:
        """The Boolean mask (n, M) of what each observation selects. Ties go to the first."""
        raise NotImplementedError

    def by_definition(self, seen: Observed) -> np.ndarray:
        """The same mask for the audit: as plainly as can be, and sharing no code with `label`."""
        raise NoFormulaError(f"{self!r} has no second definition to be checked against")

    def allows(self, support: Support) -> bool:
        """Whether this is a candidate. Its cell may still be empty."""
        return True

    def count(self) -> int:
        return 1 << self.size

    def candidates(self) -> Iterator[Support]:
        """There are `count()` of them, so look at that first."""
        everyone = range(self.size)
        return chain.from_iterable(combinations(everyone, k) for k in range(self.size + 1))

    def always_selected(self) -> Support | range:
        """The columns whose coefficients cannot sway it."""
        return ()

    def condition(self, support: Support, projections: list[sp.Expr], rss: Rss) -> sp.Basic:
        """The region, from each `a_m^H x` and from the residual sums of squares."""
        raise NoFormulaError(f"the regions of {self!r} have no formula")

    def regions(self, data: Data) -> Callable[[np.ndarray], Region]:
        """From a mask to its cell, at the constants of `data`. Its batch is not read."""
        raise NoFormulaError(f"{self!r} has no fast test of a cell")

    def on_line(self, data: Data, direction: np.ndarray) -> np.ndarray:
        """The t at which `x + t * direction` selects just what x does, for a batch of one x.

        It has a row (start, end) for each stretch, in order. The direction is a vector like x, in
        the span of the columns and not zero.
        """
        raise NoFormulaError(f"{self!r} does not say where a line meets its cells")

    def hurdles(self, data: Data) -> Hurdles:
        """The same along every selected column at once, if the columns are orthogonal."""
        raise NoFormulaError(f"{self!r} does not judge each column by its projection")

    def threshold(self, orthogonal: bool) -> Cutoff:
        """Some rules are thresholds only if the columns are `orthogonal`."""
        raise NoFormulaError(f"{self!r} is not a threshold on each column")

    def ranking(self) -> Ranking:
        raise NoFormulaError(f"{self!r} is not a ranking of the columns")

    def criterion(self) -> Criterion:
        raise NoFormulaError(f"{self!r} is not an information criterion")

    def __repr__(self) -> str:
        return type(self).__name__


_ABOUT_LABEL = (
    *("by_definition", "allows", "count", "candidates", "always_selected"),
    *("condition", "regions", "on_line", "hurdles"),
    *("threshold", "ranking", "criterion"),
)


class FixedSize(Rule):
    """Its candidates are the supports of k columns."""

    def __init__(self, k: int) -> None:
        if isinstance(k, bool) or not isinstance(k, Integral) or k < 1:
            raise ModelError(
                f"{type(self).__name__} needs a whole number k of at least 1, not {k!r}"
            )
        self.k: int = int(k)

    def allows(self, support: Support) -> bool:
        return len(support) == self.k

    def count(self) -> int:
        # The exact count of a huge problem takes seconds, and only its being huge matters.
        return comb(self.size, min(self.k, self.size - self.k, 64))

    def candidates(self) -> Iterator[Support]:
        return combinations(range(self.size), self.k)


class Everything(FixedSize):
    """No selection."""

    def label(self, data: Data) -> np.ndarray:
        return np.ones(data.projections.shape, bool)

    def by_definition(self, seen: Observed) -> np.ndarray:
        return np.ones((len(seen.x), self.size), bool)

    def always_selected(self) -> range:
        return range(self.size)

    def condition(self, support: Support, projections: list[sp.Expr], rss: Rss) -> sp.Basic:
        return sp.true

    def on_line(self, data: Data, direction: np.ndarray) -> np.ndarray:
        return lines.WHOLE

    def hurdles(self, data: Data) -> Hurdles:
        return Hurdles(np.zeros(()))

    def threshold(self, orthogonal: bool) -> Cutoff:
        return Cutoff(sp.S.Zero)

    def __repr__(self) -> str:
        return "no selection"


class FunctionRule(Rule):
    """A user's function of the whole observations."""

    uses_sigma = uses_observations = True  # it may name any constant
    function: Callable[..., Any]

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def label(self, data: Data) -> np.ndarray:
        return BatchFunction(self.function, "rule", data.constants, self.size).select(data.x)

    def by_definition(self, seen: Observed) -> np.ndarray:
        return BatchFunction(self.function, "rule", seen.constants, self.size).select(seen.x)

    def __repr__(self) -> str:
        return f"the function {getattr(self.function, '__name__', self.function)}"


def squared(z: sp.Expr) -> sp.Expr:
    """`abs(z)^2`, for an expression in real symbols."""
    return sp.Add(*(part**2 for part in z.as_real_imag())) if z.has(sp.I) else z**2
