"""The Marcum Q function and the ball's window, as sympy functions."""

from typing import Any, ClassVar

import sympy as sp
from mpmath import mp, mpf

from symcrb.errors import ModelError
from symcrb.special.marcum.algorithm import ball_window, marcum_q, output_name
from symcrb.special.marcum.precise import ball_order
from symcrb.special.primitive import Primitive, Recipe
from symcrb.special.tails.interval import at_most
from symcrb.special.tails.precise import exponential

LOG_MASS, EXCESS, VARIANCE, RATIO, SLOPE = range(5)
_UNCUT = (0, 0, 1, 1, 0)


class MarcumSide(Primitive):
    """Q or 1 - Q, at (nu, a, b). Kernels evaluate either as the exponential of its log."""

    nargs = 3
    outside: ClassVar[int]

    def in_squares(self) -> tuple[sp.Expr, sp.Expr, sp.Expr]:
        """nu, a^2 and b^2, where squaring does not round a Float."""
        exact = {number: sp.Rational(number) for number in self.atoms(sp.Float)}
        nu, a, b = (arg.xreplace(exact) for arg in self.args)
        return nu, a**2, b**2

    def logarithm(self) -> sp.Expr:
        return BallWindow(LOG_MASS, *self.in_squares(), self.outside)

    def lowered(self) -> sp.Expr:
        return sp.exp(self.logarithm())

    def minus_one(self) -> sp.Expr:
        return -(MarcumComplement if self.outside else MarcumQ)(*self.args)

    @classmethod
    def precise(cls, nu: mpf, a: mpf, b: mpf) -> mpf:
        if mp.isinf(a) and mp.isfinite(b) and 0 < nu < mp.inf:
            return mpf(cls.outside)
        lam, level = (mp.fmul(radius, radius, exact=True) for radius in (a, b))
        return exponential(lambda: BallWindow.precise(LOG_MASS, nu, lam, level, cls.outside))


class MarcumComplement(MarcumSide):
    """1 - Q as one node, for kernels alone."""

    outside = 0


class MarcumQ(MarcumSide):
    """MarcumQ(nu, a, b), the generalised Marcum Q function, for real nu > 0.

    It is the chance that a noncentral chi-square variable, with 2 nu degrees of freedom and
    noncentrality a^2, exceeds b^2.
    """

    outside = 1

    @classmethod
    def eval(cls, nu: sp.Expr, a: sp.Expr, b: sp.Expr) -> sp.Expr | None:
        if nu.is_extended_positive is False:
            raise ModelError(f"the order of MarcumQ must be positive, not {nu}")
        if sp.nan in (nu, a, b) or (a.is_infinite and b.is_infinite):
            return sp.nan
        if b.is_zero or a.is_infinite:
            return sp.S.One
        if b.is_infinite:
            return sp.S.Zero
        return sp.exp(-(b**2) / 2) if a.is_zero and nu == 1 else None

    def derivative(self, position: int) -> sp.Expr | None:
        nu, a, b = self.args
        if position == 0:
            return None
        above = self.func(nu + 1, a, b)
        if position == 1:
            return a * (above - self)
        # This is -b (Q_nu - Q_(nu-1)), by a recurrence that keeps the orders positive.
        return -(2 * nu * (above - self) + a**2 * (self.func(nu + 2, a, b) - above)) / b

    def _eval_is_extended_real(self) -> bool:
        return True

    def _eval_is_extended_nonnegative(self) -> bool:
        return True

    def _latex(self, printer: Any, exp: str | None = None) -> str:
        nu, a, b = map(printer._print, self.args)
        power = "" if exp is None else f"^{{{exp}}}"
        return rf"Q_{{{nu}}}{power}\left({a}, {b}\right)"


class BallWindow(Primitive):
    """BallWindow(order, nu, lam, level, outside): w ~ N(m, I), given its side of a sphere.

    There are 2 nu dimensions and |m|^2 = lam. The condition is |w|^2 > level if `outside` is 1,
    and |w|^2 <= level if it is 0. With P_nu its probability and rho = P_(nu+1) / P_nu, the orders
    are

        0  log P_nu
        1  rho - 1, so that E[w] - m is m times this
        2  the variance of w along m
        3  rho, the variance of w across m
        4  d rho / d lam
    """

    nargs = 5

    @classmethod
    def eval(cls, order: Any, nu: Any, lam: Any, level: Any, outside: Any) -> sp.Expr | None:
        if order not in range(len(_UNCUT)) or outside not in (0, 1):
            raise ModelError(
                f"BallWindow takes an order from 0 to 4 and a side 0 or 1, not {order}, {outside}"
            )
        if sp.nan in (nu, lam, level):
            return sp.nan
        if not (at_most(level, 0) or level == sp.oo):
            return None
        if (level == sp.oo) != bool(outside):
            return sp.Integer(_UNCUT[order])
        return -sp.oo if order == LOG_MASS else sp.nan

    @property
    def order(self) -> int:
        return int(self.args[0])

    def of_order(self, order: int, shift: int = 0) -> sp.Expr:
        """Another order for the same ball, with `shift` added to nu."""
        return self.func(order, self.args[1] + shift, *self.args[2:])

    def recipe(self) -> Recipe:
        _, nu, lam, level, outside = self.args
        output, radii = output_name(self.order, bool(outside)), (_root(lam), _root(level))
        if None in radii:
            return Recipe(ball_window, (nu, lam, level), output)
        return Recipe(marcum_q, (nu, *radii), output)

    @classmethod
    def precise(cls, order: Any, nu: mpf, lam: mpf, level: mpf, outside: Any) -> mpf:
        if not (0 < nu < mp.inf and 0 <= lam < mp.inf) or mp.isnan(level):
            return mp.nan
        if 0 < level < mp.inf:
            return ball_order(int(order), nu, mp.ldexp(lam, -1), mp.ldexp(level, -1), not outside)
        if (level > 0) != bool(outside):
            return mpf(_UNCUT[int(order)])
        return mp.nan if order else mp.ninf

    def derivative(self, position: int) -> sp.Expr | None:
        if position == 2:
            return self._by_lam()
        return self._by_level() if position == 3 else None

    def _by_lam(self) -> sp.Expr:
        excess, ratio, slope = map(self.of_order, (EXCESS, RATIO, SLOPE))
        bend = slope**2 / ratio + ratio * (self.of_order(SLOPE, shift=1) - slope) / 2
        return (excess / 2, slope, 3 * slope + 2 * self.args[2] * bend, slope, bend)[self.order]

    def _by_level(self) -> sp.Expr:
        """Every order is made of derivatives of order 0 in lam, and these commute with it."""
        _, nu, lam, level, outside = self.args
        free = sp.Dummy("lam", nonnegative=True)
        excess, ratio, slope = (
            self.func(order, nu, free, level, outside) for order in (EXCESS, RATIO, SLOPE)
        )
        log_mass = -(nu * excess + free * (ratio * excess / 2 + slope)) / level
        first = 2 * log_mass.diff(free)
        second = first.diff(free)
        by_order = (log_mass, first, first + 2 * free * second, first, second)
        return by_order[self.order].xreplace({free: lam})

    def explicit(self) -> sp.Expr:
        _, nu, lam, level, outside = self.args
        tails = (MarcumQ(nu + k, sp.sqrt(lam), sp.sqrt(level)) for k in range(3))
        first, second, third = (q if outside else 1 - q for q in tails)
        ratio = second / first
        bend = third / first - ratio**2
        return (sp.log(first), ratio - 1, ratio + lam * bend, ratio, bend / 2)[self.order]

    def _eval_is_extended_real(self) -> bool:
        return True

    def _latex(self, printer: Any, exp: str | None = None) -> str:
        nu, lam, level = map(printer._print, self.args[1:4])
        head = (r"\log P", r"\delta", "v", r"\rho", r"\dot{\rho}")[self.order]
        side = ">" if self.args[4] else r"\le"
        text = rf"{head}^{{{side}}}_{{{nu}}}\left({lam}, {level}\right)"
        return text if exp is None else rf"\left({text}\right)^{{{exp}}}"


def _root(square: sp.Expr) -> sp.Expr | None:
    """A square root, up to sign, if one can be read off."""
    if square.is_Rational:
        (top, exact_top), (bottom, exact_bottom) = (
            sp.integer_nthroot(abs(n), 2) for n in (square.p, square.q)
        )
        return sp.Rational(top, bottom) if square >= 0 and exact_top and exact_bottom else None
    return square.base if square.is_Pow and square.exp == 2 else None
