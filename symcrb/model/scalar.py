"""One real or integer observation."""

from dataclasses import dataclass

import sympy as sp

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
    def domain(self) -> Span:
        return Span(self.lo, self.hi + int(self.discrete))
