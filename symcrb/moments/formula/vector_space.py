"""Forms and statistics of a normal vector whose law is kept as matrices.

A circular vector counts as a real one of twice its length, with `Re(a^H b)` as the inner product.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from functools import cache, partial
from typing import NamedTuple

import sympy as sp

from symcrb.algebra.terms import terms
from symcrb.compiler.matrices.calculus import derivative
from symcrb.compiler.matrices.expressions import (
    Matrix,
    adjoint,
    applied,
    held,
    plus,
    times,
)
from symcrb.compiler.matrices.listed import Listed
from symcrb.compiler.matrices.node import trace
from symcrb.errors import NoFormulaError
from symcrb.model.matrix_gaussian import MatrixGaussian, written_traces
from symcrb.moments.formula.quadratic import degree

Entries = Mapping[int, sp.Expr]  # of a column


class Direction(NamedTuple):
    """The linear form `<gradient, e>` of the noise e. `pull` is its covariance with e."""

    gradient: Matrix
    pull: Matrix


class Statistic(NamedTuple):
    """`mean + <gradient, e> + <e, H e> / 2`, less the mean of that last term.

    `bend` is `C H`, for C the covariance.
    """

    mean: sp.Expr
    linear: Direction
    hessian: Matrix
    bend: Matrix


class Polynomial(NamedTuple):
    """`constant + <gradient, x> + <x, hessian x> / 2`."""

    constant: sp.Expr
    gradient: Entries
    hessian: Mapping[tuple[int, int], sp.Expr]


class Space:
    """A vector's statistics, and the sealed scalars that their moments are made of."""

    def __init__(self, law: MatrixGaussian) -> None:
        self.law, self.size, self.parts = law, len(law.entries), 1 + law.circular
        self.cov = times(sp.Rational(1, self.parts), law.covariance)
        self.polynomial, self.statistic = cache(self._polynomial), cache(self._statistic)
        self.dot, self.trace = cache(self._dot), cache(self._trace)

    def _sealed(self, left: Matrix, right: Matrix) -> sp.Expr:
        scalars = [trace(1, left, right)]
        return self.law.table(scalars, partial(written_traces, scalars))[0]

    def _dot(self, a: Matrix, b: Matrix) -> sp.Expr:
        return self._sealed(adjoint(a), b)

    def _trace(self, left: Matrix, right: Matrix | None = None) -> sp.Expr:
        return self.parts * self._sealed(left, sp.Identity(self.size) if right is None else right)

    def covariance(self, a: Direction, b: Direction) -> sp.Expr:
        return self.dot(a.gradient, b.pull)

    def direction(self, gradient: Matrix) -> Direction:
        return Direction(gradient, applied(self.cov, gradient))

    def column(self, entries: Entries) -> Matrix:
        known = {(i, 0): entry for i, entry in entries.items() if entry != 0}
        return Listed.of(self.size, 1, known) if known else sp.ZeroMatrix(self.size, 1)

    def _polynomial(self, expr: sp.Expr) -> Polynomial:
        place = {symbol: i for i, symbol in enumerate(self.law.symbols)}
        if degree(expr, set(place)) > 2:
            raise NoFormulaError("a statistic of a normal vector is of too high a degree")
        monomials = _monomials(expr, set(place))
        constant = monomials.pop(sp.S.One, sp.S.Zero)
        gradient: dict[int, sp.Expr] = defaultdict(int)
        real: dict[tuple[int, int], sp.Expr] = defaultdict(int)
        for monomial, c in monomials.items():
            i, *j = (
                place[s] for s, power in monomial.as_powers_dict().items() for _ in range(power)
            )
            if j:
                real[i, j[0]] += c
                real[j[0], i] += c
            else:
                gradient[i % self.size] += c if i < self.size else sp.I * c
        return Polynomial(constant, dict(gradient), self._hermitian(real))

    def _hermitian(self, real: Mapping[tuple[int, int], sp.Expr]) -> dict[tuple[int, int], sp.Expr]:
        if not self.law.circular:
            return dict(real)
        n, found = self.size, {}
        for i, j in {(i % self.size, j % self.size) for i, j in real}:
            a, b, c, d = (real.get((i + r, j + s), sp.S.Zero) for r in (0, n) for s in (0, n))
            if a != d or b != -c:
                raise NoFormulaError("a quadratic form of a circular vector is not Hermitian")
            found[i, j] = a + sp.I * c
        return found

    def _statistic(self, g: sp.Expr) -> Statistic:
        law = self.law
        for parameter, score in law.scores.items():
            if g == score != 0:
                shift, change = (derivative(matrix, parameter) for matrix in law.formulas)
                scale, bend = sp.Integer(self.parts), times(change, law.precision)
                linear = Direction(times(scale, applied(law.precision, shift)), shift)
                return Statistic(sp.S.Zero, linear, times(scale, law.precision, bend), bend)
        constant, gradient, entries = self.polynomial(g)
        hessian = held(sp.Matrix.from_dok(self.size, self.size, entries))
        slope, turn = self.column(gradient), applied(hessian, law.location)
        bend = times(self.cov, hessian)
        mean = constant + self.dot(slope, law.location)
        mean += (self.dot(turn, law.location) + self.trace(bend)) / 2
        return Statistic(mean, self.direction(plus(slope, turn)), hessian, bend)


def _monomials(expr: sp.Expr, symbols: set[sp.Symbol]) -> dict[sp.Expr, sp.Expr]:
    """As `terms`, but quick for those terms of a long sum that are monomials already."""
    found: dict[sp.Expr, sp.Expr] = defaultdict(int)
    others = []
    for term in sp.Add.make_args(expr):
        scale, rest = term.as_coeff_Mul()
        if rest.as_base_exp()[0] in symbols:
            found[rest] += scale
        else:
            others.append(term)
    for monomial, scale in terms(sp.Add(*others), *symbols).items():
        found[monomial] += scale
    return found
