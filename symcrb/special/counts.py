"""Poisson, binomial and negative binomial counts in a range.

The limits are whole numbers and inclusive, and may lie outside the support. The counts from k up
have the probability of a lower gamma or beta tail with first shape k.
"""

from collections.abc import Callable
from typing import Any

import sympy as sp
from mpmath import mp, mpf

from symcrb.special import ops
from symcrb.special.approx import Approx, accurate_to
from symcrb.special.beta import beta_flux, regularized_beta
from symcrb.special.gamma import complete_gamma, regularized_gamma
from symcrb.special.ops import Real
from symcrb.special.tails.combine import ZERO, Cut, Part, interval, where_valid
from symcrb.special.tails.fraction import Edge, beta_edge, gamma_edge
from symcrb.special.tails.interval import IntervalWindow, at_most
from symcrb.special.tails.laws import Katz
from symcrb.special.tails.precise import (
    PreciseTail,
    beta_tail,
    beta_weight,
    gamma_tail,
    gamma_weight,
)

_EXACT_BELOW = 2.0**53  # past this, adding 1 to a count rounds


@ops.algorithm
def poisson_window(rate: Real, lo: Real, hi: Real) -> dict[str, Any]:
    def tail_at(cut: Real) -> Cut:
        return _count_tail(gamma_edge(cut, rate))

    return _counts(rate > 0, tail_at, Approx(rate), lo, hi, ops.INF)


@ops.algorithm
def binomial_window(n: Real, p: Real, lo: Real, hi: Real) -> dict[str, Any]:
    def tail_at(cut: Real) -> Cut:
        return _count_tail(beta_edge(cut, n - cut + 1, p))

    valid = (n >= 0) & (n < _EXACT_BELOW) & ops.is_whole(n) & (p > 0) & (p < 1)
    return _counts(valid, tail_at, accurate_to(3, n * p * (1 - p)), lo, hi, n)


@ops.algorithm
def negative_binomial_window(r: Real, q: Real, lo: Real, hi: Real) -> dict[str, Any]:
    rest = accurate_to(1, 1 - q)

    def tail_at(cut: Real) -> Cut:
        edge = beta_edge(cut, r, q)
        upper = edge.count_variance() + (edge.first + 1) * q
        lower = edge.first * (edge.x + edge.second - edge.first)
        variance = ops.select(edge.below, upper, lower) / (rest * rest)
        return ~edge.below, Part(edge.log_mass, -edge.signed_hazard() / rest, variance)

    valid = (r > 0) & (q > 0) & (q < 1)
    return _counts(valid, tail_at, accurate_to(1, r * q) / (rest * rest), lo, hi, ops.INF)


def _count_tail(edge: Edge) -> Cut:
    return ~edge.below, Part(edge.log_mass, -edge.signed_hazard(), edge.count_variance())


def _counts(
    valid: Real, tail_at: Callable[[Real], Cut], variance: Approx, lo: Real, hi: Real, last: Real
) -> dict[str, Any]:
    def window() -> Part:
        part = interval(tail_at, variance, (lo, hi + 1), last + 1)
        single = ops.equal(ops.maximum(lo, 0), ops.minimum(hi, last))
        return part._replace(variance=ops.select(single, ZERO, part.variance))

    exact = (hi < _EXACT_BELOW) | (hi >= last)
    part = where_valid(valid & exact & ops.is_whole(lo) & ops.is_whole(hi), window)
    return part._asdict() | {"slopes": {"lo": 0.0, "hi": 0.0}}  # a whole number is not rounded


class CountWindow(IntervalWindow):
    """A range of a Katz law: an exponential family in its last parameter."""

    step = 1

    @staticmethod
    def log_mass_at_zero(*params: Any) -> sp.Expr:
        raise NotImplementedError

    def tilt(self) -> sp.Expr:
        """The derivative of the natural parameter in the last parameter."""
        return 1 / self.params[-1]

    @classmethod
    def elementary(cls, order: int, *args: Any) -> sp.Expr | None:
        *params, lo, hi = args
        if not (at_most(lo, 0) and hi.is_zero):
            return None
        return _at_one_value(order, cls.log_mass_at_zero(*params), -cls.law(*params).mean)

    def derivative(self, position: int) -> sp.Expr | None:
        if position != len(self.params):
            return None
        drift = self.uncut(2, *self.params) if self.order == 1 else 0
        return (self.of_order(self.order + 1) - drift) * self.tilt()


def _at_one_value(order: int, log_mass: sp.Expr, shift: sp.Expr) -> sp.Expr:
    return (log_mass, shift)[order] if order < 2 else sp.S.Zero


def _whole(*values: mpf) -> bool:
    return all(mp.isinf(value) or mp.isint(value) for value in values)


def _mirrored(tail: PreciseTail) -> PreciseTail:
    """The counts from k up are a lower gamma or beta tail."""
    return PreciseTail(not tail.below, tail.mass)


class PoissonWindow(CountWindow):
    """PoissonWindow(order, rate, lo, hi): u ~ Poisson(rate), given lo <= u <= hi."""

    nargs = 4
    latex_name = r"\mathrm{Poisson}"
    algorithm = poisson_window

    @staticmethod
    def law(rate: Any) -> Katz:
        return Katz(mean=rate, variance=rate, excess=0)

    @staticmethod
    def admits(rate: mpf, lo: mpf, hi: mpf) -> bool:
        return rate >= 0 and _whole(lo, hi)

    @staticmethod
    def precise_cut(cut: mpf, rate: mpf) -> tuple[PreciseTail, mpf]:
        return _mirrored(gamma_tail(cut, rate)), gamma_weight(cut, rate)

    @staticmethod
    def log_mass_at_zero(rate: sp.Expr) -> sp.Expr:
        return -rate

    def mass(self, cut: sp.Expr, below: bool) -> sp.Expr:
        return regularized_gamma(cut, self.params[0], not below)

    def flux(self, cut: sp.Expr) -> sp.Expr:
        (rate,) = self.params
        return rate**cut * sp.exp(-rate) / complete_gamma(cut)


class BinomialWindow(CountWindow):
    """BinomialWindow(order, n, p, lo, hi): u ~ Binomial(n, p), given lo <= u <= hi."""

    nargs = 5
    latex_name = r"\mathrm{Binomial}"
    algorithm = binomial_window

    @staticmethod
    def law(n: Any, p: Any) -> Katz:
        return Katz(mean=n * p, variance=n * p * (1 - p), excess=-p)

    @staticmethod
    def last(n: Any, p: Any) -> Any:
        return n

    @staticmethod
    def is_symmetric(n: mpf, p: mpf) -> bool:
        return p == 0.5

    @staticmethod
    def admits(n: mpf, p: mpf, lo: mpf, hi: mpf) -> bool:
        return n >= 0 and 0 <= p <= 1 and _whole(n, lo, hi)

    @staticmethod
    def precise_cut(cut: mpf, n: mpf, p: mpf) -> tuple[PreciseTail, mpf]:
        rest = mp.fadd(mp.fsub(n, cut, exact=True), 1, exact=True)
        return _mirrored(beta_tail(cut, rest, p)), beta_weight(cut, rest, p)

    @staticmethod
    def log_mass_at_zero(n: sp.Expr, p: sp.Expr) -> sp.Expr:
        return n * sp.log(1 - p)

    @classmethod
    def elementary(cls, order: int, *args: Any) -> sp.Expr | None:
        n, p, lo, hi = args
        if lo == n and at_most(n, hi):
            return _at_one_value(order, n * sp.log(p), n * (1 - p))
        return super().elementary(order, *args)

    def tilt(self) -> sp.Expr:
        _, p = self.params
        return 1 / (p * (1 - p))

    def mass(self, cut: sp.Expr, below: bool) -> sp.Expr:
        n, p = self.params
        return regularized_beta(cut, n - cut + 1, p, not below)

    def flux(self, cut: sp.Expr) -> sp.Expr:
        n, p = self.params
        return beta_flux(cut, n - cut + 1, p)


class NegativeBinomialWindow(CountWindow):
    """NegativeBinomialWindow(order, r, q, lo, hi): u given lo <= u <= hi.

    The pmf of u = 0, 1, ... is proportional to Gamma(u + r) q^u / u!.
    """

    nargs = 5
    latex_name = r"\mathrm{NegBin}"
    algorithm = negative_binomial_window

    @staticmethod
    def law(r: Any, q: Any) -> Katz:
        odds = q / (1 - q)
        return Katz(mean=r * odds, variance=r * odds / (1 - q), excess=odds)

    @staticmethod
    def admits(r: mpf, q: mpf, lo: mpf, hi: mpf) -> bool:
        return r > 0 and 0 <= q < 1 and _whole(lo, hi)

    @staticmethod
    def precise_cut(cut: mpf, r: mpf, q: mpf) -> tuple[PreciseTail, mpf]:
        return _mirrored(beta_tail(cut, r, q)), beta_weight(cut, r, q) / (1 - q)

    @staticmethod
    def log_mass_at_zero(r: sp.Expr, q: sp.Expr) -> sp.Expr:
        return r * sp.log(1 - q)

    @classmethod
    def elementary(cls, order: int, *args: Any) -> sp.Expr | None:
        r, q, lo, hi = args
        if (r - 1).is_zero and hi == sp.oo:
            start = sp.Max(lo, 0)  # the geometric law has no memory
            return (start * sp.log(q), start)[order] if order < 2 else cls.uncut(order, r, q)
        return super().elementary(order, *args)

    def mass(self, cut: sp.Expr, below: bool) -> sp.Expr:
        r, q = self.params
        return regularized_beta(cut, r, q, not below)

    def flux(self, cut: sp.Expr) -> sp.Expr:
        r, q = self.params
        return beta_flux(cut, r, q) / (1 - q)
