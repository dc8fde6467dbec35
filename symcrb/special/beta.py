"""A beta variable in an interval."""

from typing import Any

import sympy as sp
from mpmath import mpf

from symcrb.special import ops
from symcrb.special.approx import Approx, accurate_to
from symcrb.special.gamma import log_gamma
from symcrb.special.ops import Real
from symcrb.special.tails.combine import Cut, Part, interval, where_valid
from symcrb.special.tails.fraction import beta_edge
from symcrb.special.tails.interval import ContinuousWindow, End
from symcrb.special.tails.laws import Pearson
from symcrb.special.tails.precise import PreciseTail, beta_tail, beta_weight


@ops.algorithm
def beta_window(a: Real, b: Real, lo: Real, hi: Real) -> dict[str, Approx]:
    total = accurate_to(1, a + b)
    scale = total * (total + 1)

    def tail_at(cut: Real) -> Cut:
        edge = beta_edge(a, b, cut)
        depth = edge.x + edge.first
        variance = (edge.spread() - depth * depth / total) / scale
        return edge.below, Part(edge.log_mass, edge.signed_hazard() / total, variance)

    variance = (
        (accurate_to(0, a) / total) * (accurate_to(0, b) / total) / (total + 1)
    )  # a b may underflow
    return where_valid(
        (a > 0) & (b > 0), lambda: interval(tail_at, variance, (lo, hi), 1)
    )._asdict()


def regularized_beta(a: sp.Expr, b: sp.Expr, x: sp.Expr, below: bool) -> sp.Expr:
    """A tail of Beta(a, b), in sympy's functions."""
    return sp.betainc_regularized(a, b, *((0, x) if below else (x, 1)))


def beta_flux(a: sp.Expr, b: sp.Expr, x: sp.Expr) -> sp.Expr:
    """x (1 - x) times the beta density."""
    return x**a * (1 - x) ** b / sp.beta(a, b)


class BetaWindow(ContinuousWindow):
    """BetaWindow(order, a, b, lo, hi): u ~ Beta(a, b), given lo <= u <= hi."""

    nargs = 5
    latex_name = r"\mathrm{Beta}"
    algorithm = beta_window

    @staticmethod
    def law(a: Any, b: Any) -> Pearson:
        total = a + b
        return Pearson(a / total, a * b / total**3, (b - a) / total**2, -1 / total)

    @staticmethod
    def last(a: Any, b: Any) -> Any:
        return 1

    @staticmethod
    def is_symmetric(a: mpf, b: mpf) -> bool:
        return a == b

    @staticmethod
    def admits(a: mpf, b: mpf, lo: mpf, hi: mpf) -> bool:
        return a > 0 and b > 0

    @staticmethod
    def precise_cut(cut: mpf, a: mpf, b: mpf) -> tuple[PreciseTail, mpf]:
        return beta_tail(a, b, cut), beta_weight(a, b, cut) / (a + b)

    def mass(self, cut: sp.Expr, below: bool) -> sp.Expr:
        a, b = self.params
        return regularized_beta(a, b, cut, below)

    def flux(self, cut: sp.Expr) -> sp.Expr:
        a, b = self.params
        return beta_flux(a, b, cut) / (a + b)

    @staticmethod
    def flux_over_density(cut: sp.Expr, a: sp.Expr, b: sp.Expr) -> sp.Expr:
        return cut * (1 - cut) / (a + b)

    def ends(self) -> list[End]:
        a, b = self.params
        return [
            (0, a, lambda cut: (1 - cut) ** (b - 1) / sp.beta(a, b)),
            (1, b, lambda cut: cut ** (a - 1) / sp.beta(a, b)),
        ]

    def log_density(self, cut: sp.Expr) -> sp.Expr:
        a, b = self.params
        log_beta = log_gamma(a) + log_gamma(b) - log_gamma(a + b)
        return (a - 1) * sp.log(cut) + (b - 1) * sp.log(1 - cut) - log_beta
