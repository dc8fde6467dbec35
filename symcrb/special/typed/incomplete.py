"""sympy's incomplete gamma and beta functions, through the algorithms of our windows.

Unlike the windows, these go on analytically to negative shapes and to limits outside the
support. There the float64 forms give NaN, and mpmath's own functions take over.
"""

from collections.abc import Callable
from typing import Any, ClassVar

import sympy as sp
from mpmath import mp, mpf
from scipy.special import gammaln

from symcrb.special import approx, ops
from symcrb.special.approx import Approx
from symcrb.special.beta import BetaWindow, beta_window
from symcrb.special.gamma import GammaWindow, gamma_window
from symcrb.special.ops import Algorithm, Real
from symcrb.special.primitive import Primitive, Recipe, settled
from symcrb.special.tails.interval import IntervalWindow
from symcrb.special.tails.precise import exponential, log_beta


@ops.algorithm
def incomplete_gamma(shape: Real, lo: Real, hi: Real) -> dict[str, Approx]:
    log_share = gamma_window(shape, lo, hi)["log_mass"]
    return _forms((lo >= 0) & (lo <= hi), log_share, _log_gamma(shape))


@ops.algorithm
def incomplete_beta(a: Real, b: Real, lo: Real, hi: Real) -> dict[str, Approx]:
    log_share = beta_window(a, b, lo, hi)["log_mass"]
    log_total = _log_gamma(a) + _log_gamma(b) - _log_gamma(a + b)
    return _forms((lo >= 0) & (lo <= hi) & (hi <= 1), log_share, log_total)


def _log_gamma(shape: Real) -> Approx:
    return Approx(gammaln(shape), 8 * ops.EPS, 8 * ops.EPS)


def _forms(valid: Real, estimate: Approx, log_total: Approx) -> dict[str, Approx]:
    log_share = estimate._replace(value=ops.select(valid, estimate.value, ops.NAN))
    logs = {True: log_share, False: log_share + log_total}
    return {
        _output_name(logged, regularized): log if logged else approx.exp(log)
        for regularized, log in logs.items()
        for logged in (False, True)
    }


def _output_name(logged: bool, regularized: bool) -> str:
    return ("log_" if logged else "") + ("share" if regularized else "integral")


class Incomplete(Primitive):
    """Arguments (logged, regularized, *shapes, lo, hi), of which the first two are 0 or 1."""

    window: ClassVar[type[IntervalWindow]]
    algorithm: ClassVar[Algorithm]
    continued: ClassVar[Callable[..., Any]]
    log_total: ClassVar[Callable[..., mpf]]
    total: ClassVar[type[sp.Function]]

    def recipe(self) -> Recipe:
        logged, regularized, *args = self.args
        output = _output_name(bool(logged), bool(regularized))
        return Recipe(type(self).algorithm, tuple(args), output)

    def logarithm(self) -> sp.Expr | None:
        return None if self.args[0] else self.func(1, *self.args[1:])

    def minus_one(self) -> sp.Expr | None:
        logged, regularized, *shapes, lo, hi = self.args
        end = sp.sympify(self.window.last(*shapes))
        if logged or not regularized or not (lo == 0 or hi == end):
            return None
        return -self.func(0, 1, *shapes, *((hi, end) if lo == 0 else (0, lo)))

    @classmethod
    def precise(cls, logged: mpf, regularized: mpf, *args: mpf) -> Any:
        *shapes, lo, hi = args
        if not (cls.window.admits(*args) and 0 <= lo <= hi <= cls.window.last(*shapes)):
            value = cls.continued(*args, regularized=bool(regularized))
            return mp.log(value) if logged else value

        def logarithm() -> mpf:
            return cls.window.precise(0, *args) + (0 if regularized else cls.log_total(*shapes))

        if not logged:
            return exponential(logarithm)
        return logarithm() if regularized else settled(logarithm)


def gamma_integral(shape: mpf, lo: mpf, hi: mpf = mp.inf, regularized: bool = False) -> mpf:
    """mpmath's `gammainc`, but +inf at a pole."""
    is_pole = mp.isnpint(shape) and (lo == 0) != (hi == 0) and not regularized
    return mp.inf if is_pole else mp.gammainc(shape, lo, hi, regularized=regularized)


class IncompleteGamma(Incomplete):
    window, algorithm, total = GammaWindow, incomplete_gamma, sp.gamma
    continued, log_total = staticmethod(gamma_integral), staticmethod(mp.loggamma)


class IncompleteBeta(Incomplete):
    window, algorithm, total = BetaWindow, incomplete_beta, sp.beta
    continued, log_total = staticmethod(mp.betainc), staticmethod(log_beta)


_OURS: dict[type, Any] = {
    sp.uppergamma: lambda shape, x: IncompleteGamma(0, 0, shape, x, sp.oo),
    sp.lowergamma: lambda shape, x: IncompleteGamma(0, 0, shape, 0, x),
    sp.betainc: lambda *args: IncompleteBeta(0, 0, *args),
    sp.betainc_regularized: lambda *args: IncompleteBeta(0, 1, *args),
}


def as_incomplete(expr: sp.Basic) -> sp.Basic:
    """Ours for one of sympy's functions at real arguments, and anything else as it is."""
    ours = _OURS.get(type(expr))
    return expr if ours is None or expr.has(sp.I) else ours(*expr.args)


def regularized_product(product: sp.Expr) -> sp.Expr:
    """A product, with each incomplete function that is divided by its total regularized."""
    powers = product.as_powers_dict()
    for base, power in list(powers.items()):
        if isinstance(base, Incomplete) and base.args[:2] == (0, 0) and power.is_Integer:
            total = base.total(*base.args[2:-2], evaluate=False)
            if (powers.get(total, 0) / power + 1).is_nonpositive:
                powers[total] += power
                product *= (base.func(0, 1, *base.args[2:]) * total / base) ** power
    return product
