"""The named selection rules."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import copy
from itertools import chain, combinations
from math import comb
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np
import sympy as sp

from symcrb.errors import ModelError, NoFormulaError
from symcrb.model.linear.design import Design
from symcrb.model.linear.points import read_constant, value_of
from symcrb.model.linear.symbols import Numbered
from symcrb.model.selection import Support


class Data(NamedTuple):
    """A batch of n observations x, at one point of a sweep, as a rule sees it."""

    design: Design  # `design.rows` is N
    projections: np.ndarray  # (n, M): a_m^H x, complex if the design is
    residual: np.ndarray | None  # (n,): the squared distance from x to the span of all columns
    sigma: float | np.ndarray  # one number, or (n,)
    constants: Mapping[str, float]  # by name


class Rule:
    """Picks a support from `Data`.

    `label` reads `data.sigma` only if `uses_sigma`; otherwise the regions in x are the same at
    every noise level. It reads `data.residual` only if `uses_residual`, so that may else be None.
    Both hold for the rule that `fitted` returns, which is the one that a problem keeps.
    """

    uses_residual = False
    expressions: tuple[sp.Expr, ...] = ()  # its constants, each a number or in known symbols
    uses_sigma = False

    def fitted(self, params: Numbered, rows: int, sigma: sp.Expr, sigma_known: bool) -> Self:
        """A copy for one problem, checked against it."""
        fitted = copy(self)
        fitted._fit(params, rows, sigma_known)
        fitted.uses_sigma |= bool(fitted.symbols & sigma.free_symbols)
        return fitted

    def _fit(self, params: Numbered, rows: int, sigma_known: bool) -> None:
        self.size = len(params)
        self.contested = np.ones(self.size, bool)  # the columns whose coefficients can sway it

    @property
    def symbols(self) -> set[sp.Symbol]:
        return set().union(*(expression.free_symbols for expression in self.expressions))

    def label(self, data: Data) -> np.ndarray:
        """The Boolean mask (n, M) of what each observation selects. Ties go to the first."""
        raise NotImplementedError

    def allows(self, support: Support) -> bool:
        """Whether this is a candidate. Its cell may still be empty."""
        return True

    def count(self) -> int:
        return 1 << self.size

    def candidates(self) -> Iterator[Support]:
        """There are `count()` of them, so look at that first."""
        everyone = range(self.size)
        return chain.from_iterable(combinations(everyone, k) for k in range(self.size + 1))

    def condition(self, support: Support, projections: list[sp.Expr], rss: Any) -> sp.Basic:
        """The region, from each `a_m^H x` and from `rss(support)` in units of sigma^2."""
        raise NoFormulaError(f"the regions of {self!r} have no formula")


class Everything(Rule):
    """No selection."""

    def label(self, data: Data) -> np.ndarray:
        return np.ones(data.projections.shape, bool)

    def allows(self, support: Support) -> bool:
        return len(support) == self.size

    def count(self) -> int:
        return 1

    def candidates(self) -> Iterator[Support]:
        yield tuple(range(self.size))

    def condition(self, support: Support, projections: list[sp.Expr], rss: Any) -> sp.Basic:
        return sp.true

    def __repr__(self) -> str:
        return "no selection"


class FunctionRule(Rule):
    """A user's function. It needs the whole observations (n, N), so it has no `label`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __repr__(self) -> str:
        return f"the function {getattr(self.function, '__name__', self.function)}"


class Threshold(Rule):
    """`Threshold(c)` selects each m with `abs(a_m'x) > c`. The columns are not normalised."""

    def __init__(self, c: Any) -> None:
        self.c = read_constant(c, "the threshold")
        self.expressions = (self.c,)
        if self.c.is_negative:
            raise ModelError(f"the threshold must not be negative, but is {self.c}")

    def level(self, constants: Mapping[str, Any]) -> np.ndarray:
        level = value_of(self.c, constants)
        if (level < 0).any():
            raise ModelError(f"the threshold must not be negative, but is {level.min():g}")
        return level

    def label(self, data: Data) -> np.ndarray:
        return np.abs(data.projections) > self.level(data.constants)

    def condition(self, support: Support, projections: list[sp.Expr], rss: Any) -> sp.Basic:
        tests = (squared(p) > self.c**2 if p.has(sp.I) else abs(p) > self.c for p in projections)
        return sp.And(*(test if m in support else ~test for m, test in enumerate(tests)))

    def __repr__(self) -> str:
        return f"Threshold({self.c})"


class Largest(Rule):
    """`Largest(k)` selects the k largest `abs(a_m'x)`; with `signed`, the k largest `a_m'x`."""

    def __init__(self, k: int, signed: bool = False) -> None:
        if isinstance(k, bool) or not isinstance(k, Integral) or k < 1:
            raise ModelError(f"Largest needs a whole number k of at least 1, not {k!r}")
        self.k: int = int(k)
        self.signed: bool = bool(signed)

    def _fit(self, params: Numbered, rows: int, sigma_known: bool) -> None:
        super()._fit(params, rows, sigma_known)
        if self.k > self.size:
            raise ModelError(f"{self!r} cannot select from the {self.size} columns of A")
        if self.signed and not params[0].is_real:
            raise ModelError("complex projections have no order: use Largest(k) with signed=False")

    def label(self, data: Data) -> np.ndarray:
        sizes = data.projections if self.signed else np.abs(data.projections)
        mask = np.zeros(sizes.shape, bool)
        np.put_along_axis(mask, np.argsort(-sizes, axis=1, kind="stable")[:, : self.k], True, 1)
        return mask

    def allows(self, support: Support) -> bool:
        return len(support) == self.k

    def count(self) -> int:
        # The exact count of a huge problem takes seconds, and only its being huge matters.
        return comb(self.size, min(self.k, self.size - self.k, 64))

    def candidates(self) -> Iterator[Support]:
        return combinations(range(self.size), self.k)

    def condition(self, support: Support, projections: list[sp.Expr], rss: Any) -> sp.Basic:
        sizes = [p if self.signed else squared(p) if p.has(sp.I) else abs(p) for p in projections]
        others = [m for m in range(self.size) if m not in support]
        return sp.And(*(_beats(sizes[m], sizes[j], m < j) for m in support for j in others))

    def __repr__(self) -> str:
        return f"Largest({self.k}{', signed=True' * self.signed})"


class GIC(Rule):
    """`GIC(supports, tau)` selects the candidate with the least `RSS / sigma^2 + tau * size`.

    `tau` is a number, an expression or a function `f(N, size)`. If sigma is a nuisance parameter,
    the criterion is `N log RSS + tau * size`.
    """

    def __init__(self, supports: Iterable[Any], tau: Any) -> None:
        if not isinstance(supports, Iterable) or not (listed := list(supports)):
            raise ModelError(f"GIC needs a list of candidate supports, not {supports!r}")
        self._declared = [tuple(s) if isinstance(s, Iterator) else s for s in listed]
        is_function = isinstance(tau, sp.Lambda) or (callable(tau) and not isinstance(tau, sp.Expr))
        self.tau = tau if is_function else sp.Lambda(sp.symbols("n k", cls=sp.Dummy), _tau(tau))

    def _fit(self, params: Numbered, rows: int, sigma_known: bool) -> None:
        super()._fit(params, rows, sigma_known)
        self.supports = [params.support(s, "a candidate support") for s in self._declared]
        if len(set(self.supports)) < len(self.supports):
            raise ModelError("GIC lists a candidate support twice")
        self.contested[list(set.intersection(*map(set, self.supports)))] = False
        try:
            inspect.signature(self.tau).bind(rows, 1)
        except (TypeError, ValueError):
            raise ModelError("a function for tau must take (N, size)") from None
        self.expressions = tuple(
            len(s) * _tau(self.tau(rows, len(s))) if s else sp.S.Zero for s in self.supports
        )
        self.rows, self.uses_sigma, self.uses_residual = rows, sigma_known, not sigma_known

    def penalties(self, constants: Mapping[str, Any]) -> np.ndarray:
        """With the candidates on the last axis."""
        values = (value_of(penalty, constants) for penalty in self.expressions)
        return np.stack(np.broadcast_arrays(*values), axis=-1)

    def require_residual(self, design: Design) -> None:
        for support in self.supports if self.uses_residual else ():
            if len(support) >= design.rows and design.span(support).rank == design.rows:
                raise ModelError(
                    f"the candidate {support} fits all {design.rows} observations exactly, so "
                    "log RSS is undefined. With sigma unknown, each candidate needs a residual"
                )

    def label(self, data: Data) -> np.ndarray:
        design = data.design
        self.require_residual(design)
        coordinates = data.projections @ design.span(tuple(range(self.size))).pseudo_inverse.conj()
        criteria = np.empty((len(self.supports), len(coordinates)))
        masks = np.zeros((len(self.supports), self.size), bool)
        alike: dict[bytes, np.ndarray] = {}
        for k, support in enumerate(self.supports):
            basis = design.span(support).basis
            if design.rank < design.size:  # equal spans must tie, whatever the rounding
                basis = alike.setdefault(((basis @ basis.conj().T).round(12) + 0).tobytes(), basis)
            unexplained = coordinates - (coordinates @ basis.conj()) @ basis.T
            criteria[k] = np.einsum("ij,ij->i", unexplained, unexplained.conj()).real
            masks[k, list(support)] = True
        if self.uses_residual:
            assert data.residual is not None
            criteria = design.rows * np.log(criteria + data.residual)
        else:
            criteria /= np.square(data.sigma)
        return masks[np.argmin(criteria.T + self.penalties(data.constants), axis=1)]

    def allows(self, support: Support) -> bool:
        return support in self.supports

    def count(self) -> int:
        return len(self.supports)

    def candidates(self) -> Iterator[Support]:
        return iter(self.supports)

    def condition(self, support: Support, projections: list[sp.Expr], rss: Any) -> sp.Basic:
        k, tests = self.supports.index(support), []
        for j, other in enumerate(self.supports):
            # Each pair is compared the same way round in both cells, so that they are complements.
            first, second = sorted((j, k))
            rise = self.expressions[second] - self.expressions[first]
            before, after = rss(self.supports[first]), rss(self.supports[second])
            if self.uses_residual:
                wins = sp.expand(before - after) > (sp.exp(rise / self.rows) - 1) * after
            else:
                wins = sp.expand(before - after) > rise
            if other != support:
                tests.append(wins if k == second else ~wins)
        return sp.And(*tests)

    def __repr__(self) -> str:
        return f"{type(self).__name__} over {len(self._declared)} candidates"


class AIC(GIC):
    """`AIC(supports)`: GIC with `tau = 2`."""

    def __init__(self, supports: Iterable[Any]) -> None:
        super().__init__(supports, 2)


class MDL(GIC):
    """`MDL(supports)`, also called BIC: GIC with `tau = log N`."""

    def __init__(self, supports: Iterable[Any]) -> None:
        rows, size = sp.symbols("n k", cls=sp.Dummy)
        super().__init__(supports, sp.Lambda((rows, size), sp.log(rows)))


def squared(z: sp.Expr) -> sp.Expr:
    """`abs(z)^2`, for an expression in real symbols."""
    return sp.Add(*(part**2 for part in z.as_real_imag())) if z.has(sp.I) else z**2


def _beats(size: sp.Expr, other: sp.Expr, wins_ties: bool) -> sp.Basic:
    return size >= other if wins_ties else size > other


def _tau(value: Any) -> sp.Expr:
    return read_constant(value, "the penalty tau")
