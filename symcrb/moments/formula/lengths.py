"""The squared length of a whitened part of a normal vector: chi-square, or Marcum Q."""

from collections.abc import Sequence

import sympy as sp
from sympy.logic.boolalg import Boolean

from symcrb.algebra.spans import Span, spans
from symcrb.model.scalar import Scalar
from symcrb.moments.formula import shapes
from symcrb.moments.formula.independent import Variable
from symcrb.moments.formula.law import Fixed, Law, Mixture
from symcrb.moments.formula.quadratic import Block
from symcrb.special import BallWindow

_LAMBDA = sp.Dummy("lambda", nonnegative=True)


def squared_length(
    cov: sp.Matrix, offset: sp.Matrix, noncentrality: sp.Expr, rank: sp.Expr
) -> tuple[Variable, Block]:
    """The variable, and the law of the block's noise in terms of it."""
    s = sp.Dummy("s", real=True)
    if noncentrality != 0:
        length = _Noncentral(s, rank / 2, noncentrality)
        first, second, across, along, *higher = length.stand_ins
        return length, Block(cov, offset, noncentrality, (first, second, *higher), across, along)
    # Given its length, central noise is uniform on a sphere.
    log_density = sp.expand_log(shapes.Gamma(rank / 2).log_density(s / 2)) - sp.log(2)
    rates = [s / rank - 1, -2 * s**2 / (rank**2 * (rank + 2)), sp.S.Zero, sp.S.Zero]
    block = Block(cov, 0 * offset, sp.S.Zero, tuple(rates), s / rank, s / rank)
    return Scalar(s, sp.exp(log_density), log_density, sp.S.Zero), block


class _Noncentral:
    """Its moments given the length would need Bessel functions, so it conditions on intervals."""

    def __init__(self, symbol: sp.Symbol, order: sp.Expr, noncentrality: sp.Expr) -> None:
        self.symbol, self.order, self.noncentrality = symbol, order, noncentrality
        self.stand_ins = [sp.Dummy(real=True) for _ in range(6)]

    def given(self, condition: Boolean) -> Law:
        region = spans(condition, self.symbol, Span(sp.S.Zero, sp.oo), discrete=False)
        return Mixture([self._on(span) for span in region])

    def _on(self, span: Span) -> Law:
        def ball(order: int, level: sp.Expr, outside: bool) -> sp.Expr:
            return BallWindow(order, self.order, _LAMBDA, level, int(outside))

        if span.lo == 0 or span.hi == sp.oo:
            edge = (span.lo, True) if span.hi == sp.oo else (span.hi, False)
            log_mass, first, along, across, half = (ball(order, *edge) for order in range(5))
            rates = [first, 2 * half]
        else:
            log_mass = sp.log(sp.exp(ball(0, span.lo, True)) - sp.exp(ball(0, span.hi, True)))
            rates = [2 * log_mass.diff(_LAMBDA), 4 * log_mass.diff(_LAMBDA, 2)]
            across, along = 1 + rates[0], 1 + rates[0] + _LAMBDA * rates[1]
        at = {_LAMBDA: self.noncentrality}
        low = dict(zip(self.stand_ins[:4], (*rates, across, along), strict=True))
        return _Rates(low, self.stand_ins[4:], at, log_mass.xreplace(at), span.possible)


class _Rates(Fixed):
    """The two highest rates are slow to derive, and only an unknown covariance needs them."""

    def __init__(
        self,
        low: dict[sp.Symbol, sp.Expr],
        high: Sequence[sp.Symbol],
        at: dict[sp.Symbol, sp.Expr],
        log_probability: sp.Expr,
        possible: Boolean,
    ) -> None:
        self.known = {symbol: value.xreplace(at) for symbol, value in low.items()}
        self.second, self.high, self.at = list(low.values())[1], high, at
        super().__init__(self.known, log_probability, possible)

    def mean(self, g: sp.Expr) -> sp.Expr:
        for order, symbol in enumerate(self.high, start=1):
            if symbol not in self.known and g.has_xfree({symbol}):
                self.known[symbol] = 2**order * self.second.diff(_LAMBDA, order).xreplace(self.at)
        return super().mean(g)
