"""The normal distribution's functions: Phi, phi and the cumulants of a truncated normal."""

from typing import Any, ClassVar

import mpmath
import sympy as sp

from symcrb.special.normal_moments import normal_gap, normal_window
from symcrb.special.normal_tail import normal_cdf
from symcrb.special.ops import Algorithm
from symcrb.special.primitive import Primitive, Recipe, settled
from symcrb.special.window import Window, cumulants_from_moments, lower_terms

_OUTPUTS = ("log_probability", "mean", "variance", "third", "fourth")


class _Standard(Primitive):
    nargs = 1

    def _eval_is_positive(self) -> bool | None:
        return True if self.args[0].is_real else None

    def _eval_is_real(self) -> bool | None:
        return True if self.args[0].is_extended_real else None


class phi(_Standard):
    """The standard normal density."""

    latex_name = r"\phi"

    @classmethod
    def eval(cls, z: sp.Expr) -> sp.Expr | None:
        if z is sp.nan:
            return sp.nan
        return sp.S.Zero if z in (sp.oo, -sp.oo) else None

    @classmethod
    def precise(cls, *args: Any) -> Any:
        return _density(*args)

    def derivative(self, position: int) -> sp.Expr:
        return -self.args[0] * self

    def logarithm(self) -> sp.Expr:
        return -(self.args[0] ** 2) / 2 - sp.log(2 * sp.pi) / 2

    def lowered(self) -> sp.Expr:
        return sp.exp(-(self.args[0] ** 2) / 2) / sp.sqrt(2 * sp.pi)

    def _eval_rewrite_as_exp(self, *args: sp.Expr, **hints: Any) -> sp.Expr:
        return self.lowered()


class Phi(_Standard):
    """The standard normal cdf. Unlike erfc, it never rewrites itself and loses a tail."""

    latex_name = r"\Phi"

    @classmethod
    def eval(cls, z: sp.Expr) -> sp.Expr | None:
        known = {sp.nan: sp.nan, -sp.oo: sp.S.Zero, sp.S.Zero: sp.S.Half, sp.oo: sp.S.One}
        return known.get(z)

    @classmethod
    def precise(cls, *args: Any) -> Any:
        return _beyond(mpmath.fneg(args[0], exact=True))

    def recipe(self) -> Recipe:
        return Recipe(normal_cdf, self.args, "value")

    def derivative(self, position: int) -> sp.Expr:
        return phi(*self.args)

    def logarithm(self) -> sp.Expr:
        return NormalWindow(0, 0, 1, -sp.oo, *self.args)

    def minus_one(self) -> sp.Expr:
        return -Phi(-self.args[0])

    def _eval_rewrite_as_erf(self, z: sp.Expr, **hints: Any) -> sp.Expr:
        return (1 + sp.erf(z / sp.sqrt(2))) / 2


def _density(z: Any) -> Any:
    return mpmath.exp(mpmath.ldexp(mpmath.fmul(z, -z, exact=True), -1)) / mpmath.sqrt(2 * mpmath.pi)


def _beyond(t: Any) -> Any:
    if not mpmath.isfinite(t):
        return t if mpmath.isnan(t) else mpmath.mpf(t < 0)
    with mpmath.extraprec(2 * max(0, mpmath.mag(t)) + 10):
        if abs(t) < 1e100:
            return mpmath.erfc(t / mpmath.sqrt(2)) / 2
        smaller = mpmath.gammainc(0.5, t * t / 2, regularized=True) / 2  # mpmath's erfc overflows
        return smaller if t > 0 else 1 - smaller


class _Truncated(Window):
    """What a window and a gap share. Each is the other with the two ends' roles swapped."""

    nargs = 5
    algorithm: ClassVar[Algorithm]
    inside: ClassVar[bool]

    @classmethod
    def eval(cls, order: Any, mu: Any, sigma: Any, lo: Any, hi: Any) -> sp.Expr | None:
        if sp.nan in (mu, sigma, lo, hi):
            return sp.nan
        closed = lo == hi or lo == sp.oo or hi == -sp.oo or (lo - hi).is_extended_nonnegative
        if not closed and (lo, hi) != (-sp.oo, sp.oo):
            possible = not cls.inside or (hi - lo).is_positive
            return sp.S.Zero if order % 2 and possible and lo + hi == 2 * mu else None
        if bool(closed) == cls.inside:
            return -sp.oo if order == 0 else sp.nan
        return sp.Integer(int(order == 2))

    def recipe(self) -> Recipe | None:
        if self.order >= len(_OUTPUTS):
            return None
        return Recipe(self.algorithm, self.args[1:], _OUTPUTS[self.order])

    def minus_one(self) -> sp.Expr | None:
        return _VarianceMinusOne(int(self.inside), *self.args[1:]) if self.order == 2 else None

    @classmethod
    def precise(cls, *args: Any) -> Any:
        order = int(args[0])
        return _cumulant_change(order, cls.inside, *args[1:], base=int(order == 2))

    def _ends(self) -> list[tuple[int, sp.Expr]]:
        """Each finite end, standardised, with +1 where the region starts and -1 where it stops."""
        _, mu, sigma, lo, _ = self.args
        sign = 1 if self.inside else -1
        ends = ((sign, lo), (-sign, self._upper_end()))
        return [(side, (end - mu) / sigma) for side, end in ends if not end.is_infinite]

    def _upper_end(self) -> sp.Expr:
        """Written out, ends that cross must give what ends that meet do."""
        lo, hi = self.args[3:]
        in_order = lo.is_infinite or hi.is_infinite or (hi - lo).is_nonnegative
        matters = self.order == 0 or not self.inside
        return sp.Max(lo, hi, evaluate=False) if matters and not in_order else hi

    def explicit(self) -> sp.Expr:
        ends, order = self._ends(), self.order
        if order == 0:
            if self.inside and len(ends) == 2:
                return sp.log(Phi(ends[1][1]) - Phi(ends[0][1]))
            return sp.log(sp.Add(*(Phi(_negated(z) if side > 0 else z) for side, z in ends)))
        probability = sp.exp(self.of_order(0))
        hermite_means = [
            sp.Add(*(side * sp.hermite_prob(k, z) * phi(z) for side, z in ends)) / probability
            for k in range(order)
        ]
        changes = [self.of_order(k) - int(k == 2) for k in range(1, order)]
        lower = [self.of_order(1), *hermite_means[1:]][: order - 1]
        return int(order == 2) + hermite_means[-1] - lower_terms(changes, lower)

    def derivative(self, position: int) -> sp.Expr | None:
        _, mu, sigma, lo, hi = self.args
        if position == 0:
            return None
        if position == 1:
            return (self.of_order(self.order + 1) - int(self.order == 1)) / sigma
        if position == 2:  # scaling sigma, and both ends about mu, changes nothing
            moves = ((end - mu) * self.derivative(i) for i, end in ((3, lo), (4, hi)))
            return -sp.Add(*(move for move in moves if move is not sp.nan)) / sigma
        if self.args[position].is_infinite:
            return sp.S.Zero
        z = (self.args[position] - mu) / sigma
        sign = 1 if (position == 4) == self.inside else -1
        rate = sign * phi(z) * sp.exp(-self.of_order(0)) * self.edge_effect(z) / sigma
        if self.inside or self._upper_end() == hi:
            return rate
        return sp.Piecewise((rate, lo < hi), (0, True))


def _negated(z: sp.Expr) -> sp.Expr:
    top, bottom = z.as_numer_denom() if z.is_Mul else (z, 1)
    return (-top) / bottom


class NormalWindow(_Truncated):
    """`NormalWindow(order, mu, sigma, lo, hi)`: x ~ N(mu, sigma^2), given lo <= x <= hi.

    Orders from 1 up are cumulants of (x - mu) / sigma. Either end may be infinite.
    """

    algorithm, inside, latex_name = normal_window, True, r"\mathcal{N}_{\mathrm{in}}"


class NormalGap(_Truncated):
    """`NormalGap(order, mu, sigma, lo, hi)`: x ~ N(mu, sigma^2), given x < lo or x > hi.

    Orders from 1 up are cumulants of (x - mu) / sigma.
    """

    algorithm, inside, latex_name = normal_gap, False, r"\mathcal{N}_{\mathrm{out}}"


class _VarianceMinusOne(Primitive):
    """For kernels only. The arguments are (inside, mu, sigma, lo, hi)."""

    def recipe(self) -> Recipe:
        algorithm = normal_window if self.args[0] == 1 else normal_gap
        return Recipe(algorithm, self.args[1:], "variance_minus_one")

    @classmethod
    def precise(cls, *args: Any) -> Any:
        return _cumulant_change(2, bool(args[0]), *args[1:], base=0)


def _cumulant_change(
    order: int, inside: bool, mu: Any, sigma: Any, lo: Any, hi: Any, *, base: int
) -> Any:
    """`base` plus what truncation adds to a cumulant, in mpmath."""
    if not (sigma > 0 and mpmath.isfinite(mu)) or mpmath.isnan(lo) or mpmath.isnan(hi):
        return mpmath.nan
    if lo >= hi or (mpmath.isinf(lo) and mpmath.isinf(hi)):
        if (lo >= hi) == inside:
            return -mpmath.inf if order == 0 else mpmath.nan
        return mpmath.mpf(base)
    if order % 2 and mpmath.fadd(lo, hi, exact=True) == mpmath.ldexp(mu, 1):
        return mpmath.mpf(0)

    def formula() -> Any:
        a, b = (lo - mu) / sigma, (hi - mu) / sigma
        outside = _beyond(-a) + _beyond(b)
        within = _beyond(a) - _beyond(b) if a + b > 0 else _beyond(-b) - _beyond(-a)
        probability, rest = (within, outside) if inside else (outside, within)
        if order == 0:
            return mpmath.log(probability) if probability < 0.5 else mpmath.log1p(-rest)
        pairs = zip(_hermite_heights(a, order), _hermite_heights(b, order), strict=True)
        means = [(at_a - at_b if inside else at_b - at_a) / probability for at_a, at_b in pairs]
        return base + cumulants_from_moments(means)[-1]

    # Two precisions can agree on a wrong value when both round away what tells the ends apart.
    sizes = [mpmath.mag(x) for x in (mu, sigma, lo, hi, hi - lo) if x and mpmath.isfinite(x)]
    return settled(formula, least_extra=(order + 2) * (max(sizes) - min(sizes)))


def _hermite_heights(z: Any, count: int) -> list[Any]:
    """He_k(z) phi(z) for k below `count`."""
    if mpmath.isinf(z):
        return [0] * count
    heights = [0, _density(z)]
    for k in range(count - 1):
        heights.append(z * heights[-1] - k * heights[-2])
    return heights[1:]
