"""One real or integer observation."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import sympy as sp
from sympy.logic.boolalg import Boolean

from symcrb.algebra.kinks import smooth_cases
from symcrb.algebra.spans import Span
from symcrb.model.observation import Constraint, Observation


@dataclass(frozen=True)
class Scalar(Observation):
    symbol: sp.Symbol
    density: sp.Expr
    log_density: sp.Expr
    lo: sp.Expr = -sp.oo
    hi: sp.Expr = sp.oo  # inclusive
    discrete: bool = False
    table: tuple[tuple[sp.Expr, sp.Expr], ...] = ()  # values and probabilities, for a listed law
    constraints: tuple[Constraint, ...] = ()
    handmade: bool = False

    @property
    def symbols(self) -> tuple[sp.Symbol, ...]:  # type: ignore[override]
        return (self.symbol,)

    @property
    def inputs(self) -> set[sp.Symbol]:
        return sp.Tuple(self.log_density, self.lo, self.hi).free_symbols - {self.symbol}

    @property
    def formulas(self) -> sp.Tuple:
        return sp.Tuple(self.density, self.lo, self.hi)

    @cached_property
    def occurs(self) -> Boolean:
        """The part of the domain where the density is not cut off."""
        pieces = () if self.table else smooth_cases(sp.Tuple(self.density), self.symbol)
        return sp.And(*(~where for where, (density,) in pieces if density == 0))

    @cached_property
    def log_density_where_it_occurs(self) -> sp.Expr:
        """Without the jumps to minus infinity, beside which no rounding error has a bound."""

        def alive(*branches: Any) -> sp.Expr:
            *first, (last, _) = [b for b in branches if b.expr != -sp.oo] or branches
            return sp.Piecewise(*first, (last, True))

        if self.occurs is sp.true:
            return self.log_density
        return self.log_density.replace(sp.Piecewise, alive)

    @property
    def domain(self) -> Span:
        return Span(self.lo, self.hi + int(self.discrete))
