"""A gamma variable in an interval."""

from typing import Any

import sympy as sp
from mpmath import mpf

from symcrb.special import ops
from symcrb.special.approx import Approx
from symcrb.special.ops import Real
from symcrb.special.tails.combine import Cut, Part, interval, where_valid
from symcrb.special.tails.fraction import gamma_edge
from symcrb.special.tails.interval import ContinuousWindow, End, at_least_zero
from symcrb.special.tails.laws import Pearson
from symcrb.special.tails.precise import PreciseTail, gamma_tail, gamma_weight

_LONGEST_EXPANSION = 8  # sympy writes a numeric shape out as that many terms


@ops.algorithm
def gamma_window(shape: Real, lo: Real, hi: Real) -> dict[str, Approx]:
    def tail_at(cut: Real) -> Cut:
        edge = gamma_edge(shape, cut)
        return edge.below, Part(edge.log_mass, edge.signed_hazard(), edge.spread())

    part = where_valid(shape > 0, lambda: interval(tail_at, Approx(shape), (lo, hi), ops.INF))
    return part._asdict()


def regularized_gamma(shape: sp.Expr, x: sp.Expr, below: bool) -> sp.Expr:
    """A tail of Gamma(shape), in sympy's functions."""
    incomplete = sp.lowergamma if below else sp.uppergamma
    return incomplete(shape, x, evaluate=_is_short(shape)) / complete_gamma(shape)


def complete_gamma(shape: sp.Expr) -> sp.Expr:
    """Gamma(shape), without multiplying out a huge factorial."""
    return sp.gamma(shape, evaluate=_is_short(shape))


def log_gamma(shape: sp.Expr) -> sp.Expr:
    """log Gamma(shape), without multiplying out a huge factorial."""
    return sp.loggamma(shape, evaluate=_is_short(shape))


def _is_short(shape: sp.Expr) -> bool:
    return not shape.is_Number or bool(shape <= _LONGEST_EXPANSION)


class GammaWindow(ContinuousWindow):
    """GammaWindow(order, shape, lo, hi): u ~ Gamma(shape, scale 1), given lo <= u <= hi."""

    nargs = 4
    latex_name = r"\mathrm{Gamma}"
    algorithm = gamma_window

    @staticmethod
    def law(shape: Any) -> Pearson:
        return Pearson(mean=shape, level=shape, slope=1, bend=0)

    @staticmethod
    def admits(shape: mpf, lo: mpf, hi: mpf) -> bool:
        return shape > 0

    @staticmethod
    def precise_cut(cut: mpf, shape: mpf) -> tuple[PreciseTail, mpf]:
        return gamma_tail(shape, cut), gamma_weight(shape, cut)

    @classmethod
    def elementary(cls, order: int, shape: sp.Expr, lo: sp.Expr, hi: sp.Expr) -> sp.Expr | None:
        if not ((shape - 1).is_zero and hi == sp.oo):
            return None
        start = at_least_zero(lo)  # the exponential law has no memory
        return (-start, start)[order] if order < 2 else cls.uncut(order, sp.S.One)

    def mass(self, cut: sp.Expr, below: bool) -> sp.Expr:
        return regularized_gamma(self.params[0], cut, below)

    def flux(self, cut: sp.Expr) -> sp.Expr:
        (shape,) = self.params
        return cut**shape * sp.exp(-cut) / complete_gamma(shape)

    @staticmethod
    def flux_over_density(cut: sp.Expr, shape: sp.Expr) -> sp.Expr:
        return cut

    def ends(self) -> list[End]:
        (shape,) = self.params
        return [(0, shape, lambda cut: sp.exp(-cut) / complete_gamma(shape))]

    def log_density(self, cut: sp.Expr) -> sp.Expr:
        (shape,) = self.params
        return (shape - 1) * sp.log(cut) - cut - log_gamma(shape)
