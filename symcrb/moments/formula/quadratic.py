"""Moments of quadratics in a normal vector, parts of which may be conditioned on their length."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import sympy as sp

from symcrb.algebra.matrices import product, trace_of_product
from symcrb.algebra.probe import same
from symcrb.algebra.terms import cleaned, terms, tidy
from symcrb.errors import NoFormulaError
from symcrb.moments.formula.law import Law

Update = tuple[sp.Expr, sp.Matrix]


class Quadratic(NamedTuple):
    """`constant + gradient' e + e' hessian e / 2`."""

    constant: sp.Expr
    gradient: sp.Matrix
    hessian: sp.Matrix


def degree(expr: sp.Basic, symbols: set[sp.Symbol]) -> float:
    """As a polynomial in the symbols, before any cancellation; infinite if it is none."""
    if not expr.has_xfree(symbols):
        return 0
    if expr.is_Add or expr.is_Mul:
        return (max if expr.is_Add else sum)([degree(part, symbols) for part in expr.args])
    if expr.is_Pow and expr.exp.is_Integer and expr.exp > 0:
        return int(expr.exp) * degree(expr.base, symbols)
    return 1 if expr in symbols else float("inf")


def quadratic(expr: sp.Expr, symbols: Sequence[sp.Symbol], centre: sp.Matrix) -> Quadratic:
    """The expression in e, the symbols less the centre."""
    if degree(expr, set(symbols)) > 2:
        raise NoFormulaError("a statistic of a normal vector is of too high a degree")
    place = {symbol: i for i, symbol in enumerate(symbols)}
    parts = terms(expr.xreplace({s: s + centre[i] for s, i in place.items()}), *symbols)
    constant, size = parts.pop(sp.S.One, sp.S.Zero), len(symbols)
    gradient = sp.zeros(size, 1)
    hessian: dict[tuple[int, int], sp.Expr] = defaultdict(int)
    for monomial, coefficient in parts.items():
        i, *j = (place[s] for s, power in monomial.as_powers_dict().items() for _ in range(power))
        if j:
            hessian[i, j[0]] += coefficient
            hessian[j[0], i] += coefficient
        else:
            gradient[i] = tidy(coefficient)
    entries = {at: tidy(entry) for at, entry in hessian.items()}
    return Quadratic(constant, gradient, sp.Matrix.from_dok(size, size, entries))


@dataclass(frozen=True)
class NoiseBlock:
    """A part of the noise that, with `offset` added, is conditioned on its whitened length.

    With F the log probability as a function of the noncentrality, `rates[k]` is 2^(k+1) times F's
    derivative of order k + 1. These give all the cumulants up to the fourth.
    """

    cov: sp.Matrix
    offset: sp.Matrix
    noncentrality: sp.Expr
    rates: tuple[sp.Expr, ...]
    across: sp.Expr  # 1 + rates[0], the variance across the offset
    along: sp.Expr  # across + noncentrality * rates[1], without the cancellation


class QuadraticLaw(Law):
    """`symbols = centre + free noise + each block's noise`.

    The free noise has covariance `free`, plus `w v v'` for each (w, v) in `updates`.
    """

    def __init__(
        self,
        symbols: Sequence[sp.Symbol],
        centre: sp.Matrix,
        free: sp.Matrix,
        copies: Sequence[sp.Expr],
        updates: Sequence[Update] = (),
        blocks: Sequence[NoiseBlock] = (),
    ) -> None:
        self.free, self.copies, self.updates, self.blocks = free, copies, updates, blocks
        # The conditional covariance, as weighted matrices and weighted outer products.
        self.spreads = [(sp.S.One, free), *((block.across, block.cov) for block in blocks)]
        self.ranks = [*updates, *((block.rates[1], block.offset) for block in blocks)]
        self.symbols, self.expand = symbols, cache(self._expanded)
        self.middle = sum((block.rates[0] * block.offset for block in blocks), centre)

    def _expanded(self, g: sp.Expr) -> Quadratic:
        return quadratic(g, self.symbols, self.middle)

    def mean(self, g: sp.Expr) -> sp.Expr:
        constant, _, A = self.expand(g)
        spreads = (w * self._trace(A, C) for w, C in self.spreads)
        return constant + sp.Add(*spreads, *(w * self._form(v, A, v) for w, v in self.ranks)) / 2

    def covariance(self, g: sp.Expr, h: sp.Expr) -> sp.Expr:
        (_, a, A), (_, b, B) = self.expand(g), self.expand(h)
        taken = (w * self._dot(a, v) * self._dot(b, v) for w, v in self.updates)
        total = cleaned(sp.Add(self._form(a, self.free, b), *taken))
        for block in self.blocks:
            total += (
                self._linear(block, a, b)
                + (self._third(block, a, B) + self._third(block, b, A)) / 2
            )
        if A.todok() and B.todok():
            fourth = (self._fourth(block, A, B) / 4 for block in self.blocks)
            square = self._second_squared(A, B) / 2 + sp.Add(*fourth)
            total += cleaned(square)  # zero for a block's own length
        return total

    def _trace(self, left: sp.Matrix, right: sp.Matrix) -> sp.Expr:
        return tidy(trace_of_product(left, right, self.copies))

    def _second_squared(self, A: sp.Matrix, B: sp.Matrix) -> sp.Expr:
        """tr(A K B K), for K the conditional covariance."""
        spreads, ranks = self.spreads, self.ranks
        return sp.Add(
            *(
                v * w * self._trace(product(A, C), product(B, D))
                for v, C in spreads
                for w, D in spreads
            ),
            *(
                2 * v * w * self._form(product(A, m), C, product(B, m))
                for v, m in ranks
                for w, C in spreads
            ),
            *(
                v * w * self._form(m, A, n) * self._form(m, B, n)
                for v, m in ranks
                for w, n in ranks
            ),
        )

    def _third(self, block: NoiseBlock, b: sp.Matrix, A: sp.Matrix) -> sp.Expr:
        C, m, rates = block.cov, block.offset, block.rates
        pull = self._dot(b, m)
        paired = pull * self._trace(A, C) + 2 * self._form(b, C, product(A, m))
        return rates[1] * paired + rates[2] * pull * self._form(m, A, m)

    def _fourth(self, block: NoiseBlock, A: sp.Matrix, B: sp.Matrix) -> sp.Expr:
        C, m, rates = block.cov, block.offset, block.rates
        (ta, ma), (tb, mb) = ((self._trace(X, C), self._form(m, X, m)) for X in (A, B))
        return (
            rates[1] * (ta * tb + 2 * self._trace(product(A, C), product(B, C)))
            + rates[2] * (ta * mb + tb * ma + 4 * self._form(product(A, m), C, product(B, m)))
            + rates[3] * ma * mb
        )

    def _dot(self, left: sp.Matrix, right: sp.Matrix) -> sp.Expr:
        return product(left.T, right)[0]

    def _form(self, left: sp.Matrix, matrix: sp.Matrix, right: sp.Matrix) -> sp.Expr:
        return self._dot(left, product(matrix, right))

    def _linear(self, block: NoiseBlock, a: sp.Matrix, b: sp.Matrix) -> sp.Expr:
        plain, pulls = (
            self._form(a, block.cov, b),
            self._dot(a, block.offset) * self._dot(b, block.offset),
        )
        if block.noncentrality != 0 and same(plain * block.noncentrality, pulls):
            return block.along * plain
        return block.across * plain + block.rates[1] * pulls
