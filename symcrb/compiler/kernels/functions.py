"""Library functions: their float64 forms, how far those can be trusted, and their mpmath forms."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import mpmath
import numpy as np
import sympy as sp
from mpmath.libmp import NoConvergence
from scipy import special
from sympy.codegen.cfunctions import log1p

from symcrb.compiler.kernels import approx, bessel, doubled
from symcrb.compiler.kernels.approx import EPS, SMALLEST, Approx
from symcrb.compiler.kernels.doubled import Doubled
from symcrb.compiler.kernels.opaque import LEAST_HURWITZ_ARGUMENT, keeping_sums_exact
from symcrb.compiler.kernels.operations import Operation
from symcrb.deadline import TimeLimit
from symcrb.special import ball, ops
from symcrb.special.ball import Ball
from symcrb.special.bessel import log_scaled_i, log_scaled_k
from symcrb.special.ops import cases, is_whole
from symcrb.special.primitive import settled
from symcrb.special.typed.incomplete import gamma_integral
from symcrb.special.zeta import hurwitz_zeta

_STRIDE = 1e-3


@dataclass
class Function(Operation):
    """With no `in_numpy`, even the float64 pass goes through mpmath, a point at a time."""

    in_mpmath: Callable[..., Any]
    in_numpy: Callable[..., Any] | None = None
    relative: float = 4 * EPS
    own_error: Callable[..., Any] | None = None  # absolute, from (value, *arguments)
    slope: Callable[..., Any] | None = None  # bounds the derivative nearby, from (value, argument)
    floor: float = 4 * SMALLEST  # what underflow may cost
    damps: bool = False  # for real arguments it is finite, and never magnifies a relative error
    smooth: bool = True
    oscillates: bool = False  # so a large error in an argument is large at any size
    entire: bool = False  # the NumPy form takes complex arguments, and has no cut
    in_pairs: Callable[[Doubled], Doubled] | None = None  # for a real argument
    poles: Callable[..., Any] | None = None  # where an infinite value is no overflow
    traceable: bool = True

    def __post_init__(self) -> None:
        self.traceable &= self.in_numpy is not None

    def plain(self, *values: Any) -> Any:
        is_complex = any(value.dtype.kind == "c" for value in values)
        if self.in_numpy is not None and (self.entire or not is_complex):
            return self.in_numpy(*values)
        points = np.broadcast(*values)
        results = np.reshape(list(map(cache(self._rounded), points)), points.shape)
        return (results if is_complex else np.where(results.imag == 0, results.real, np.nan))[()]

    def _rounded(self, point: Sequence[Any]) -> complex:
        if any(np.isnan(value) for value in point):
            return complex(np.nan)
        with mpmath.workprec(70):
            args = [Ball(mpmath.mpmathify(value.item())) for value in point]
            result = TimeLimit.FUNCTION_VALUE.attempt(lambda: self.precise(args, False))
        return complex((result or ball.LOST).value)

    def guarded(self, *args: Approx) -> Approx:
        values = [arg.value for arg in args]
        value = self.plain(*values)
        if self.damps and args[0].absolute is None and not args[0].is_complex:
            return Approx(value, self.relative + args[0].relative)
        if (overflows := np.isinf(value)).any() and self.poles is not None:
            overflows = overflows & ~self.poles(*(x.real for x in values))
        result = Approx(value, self.relative).lost_where(overflows)
        if any(arg.is_complex for arg in args):
            result = result._replace(relative=16 * EPS)
        elif self.own_error is not None:
            result = result.widened(self.own_error(value, *values))
        if self.floor:
            result = result.floored(self.floor)
        for position, arg in enumerate(args):
            if not arg.exact:
                result = result.widened(self._carried(value, args, position))
        return result

    def doubled(self, *args: Doubled) -> Doubled:
        if self.in_pairs is None or args[0].is_complex:
            return super().doubled(*args)
        return self.in_pairs(*args)

    def _carried(self, value: Any, args: Sequence[Approx], position: int) -> Any:
        arg = args[position]
        if self.oscillates:
            arg = arg.lost_where(arg.error() > _STRIDE)
            args = [*args[:position], arg, *args[position + 1 :]]

        def probed() -> Any:
            return approx.probe(
                lambda *moved: [self.plain(*moved)], args, position, [value], smooth=self.smooth
            )[0]

        if (slope := self.slope) is None or arg.is_complex:
            return probed()
        error = arg.error()
        return approx.by_slope(error, lambda: slope(value, arg.value) * error, probed)

    def precise(self, args: Sequence[Ball], decisive: bool) -> Ball:
        if any(map(ball.is_vast, args)) or (self.oscillates and args[-1].error > _STRIDE):
            return ball.LOST
        return ball.apply(self.in_mpmath, args, smooth=self.smooth, exact=not self.relative)

    def is_saturated(self, args: Sequence[Ball], result: Ball) -> bool:
        return bool(self.relative) and is_flat(self.in_mpmath, args, result)


def is_flat(function: Callable[..., Any], args: Sequence[Ball], result: Ball) -> bool:
    """Whether moving some argument a good way leaves most of the result's digits as they are."""
    if not mpmath.isnormal(result.value):
        return False
    noise = mpmath.ldexp(abs(result.value), -mpmath.mp.prec // 4)
    changes = []
    for position, arg in enumerate(args):
        if mpmath.isnormal(arg.value):
            moved = [Ball(item.value) for item in args]
            moved[position] = Ball(arg.value * 1.001)
            changes.append(abs(ball.apply(function, moved, smooth=True).value - result.value))
    return bool(changes) and not any(change > noise for change in changes)


class erf_rest(sp.Function):
    """`sign(z) - erf(z)`: what erf lacks of its nearer limit."""


class log_gamma(sp.Function):
    """`log(gamma(x))` for x > 0, and NaN elsewhere."""


class log_scaled_besseli(sp.Function):
    """`log(besseli(nu, x)) - x`."""


class log_besseli_excess(sp.Function):
    """`log(besseli(nu, x) sqrt(2 pi x)) - x`, which tends to 0."""


class log_scaled_besselk(sp.Function):
    """`log(besselk(nu, x)) + x`."""


def _erfc(x: Any) -> Any:
    """SciPy's jumps to zero a little before the doubles end."""
    return cases(x < 26, lambda: special.erfc(x), lambda: special.erfcx(x) * np.exp(-x * x))


def _mp_erf_rest(z: Any) -> Any:
    if z.imag:
        return settled(lambda: mpmath.sign(z) - mpmath.erf(z))
    return mpmath.sign(z) * mpmath.erfc(abs(z))


def _erfc_error(value: Any, x: Any) -> Any:
    return EPS * np.minimum(x * x, 800.0) * np.abs(value)


def _erf_slope(value: Any, x: Any) -> Any:
    return 1.13 * np.exp(-x * x)


def _is_pole(x: Any) -> Any:
    return (x <= 0) & is_whole(x)


def _gamma(x: Any) -> Any:
    return np.where(x > -170, np.where(_is_pole(x), np.inf, special.gamma(x)), np.nan)[()]


def _binomial(n: Any, k: Any) -> Any:
    """SciPy multiplies out up to 20 factors. Otherwise it loses digits as n grows."""
    is_short = is_whole(k) & ((k < 20) | (is_whole(n) & (n - k < 20)))
    inside = np.where((n < 170) | is_short, special.binom(n, k), np.nan)
    outside = np.where(is_whole(n) & is_whole(k) & (n >= 0), 0.0, np.nan)
    return np.where((k >= 0) & (k <= n), inside, outside)[()]


def _expint(order: Any, x: Any) -> Any:
    known = is_whole(order) & (order >= 0) & (order <= 50) & (x > 0)
    return np.where(known, special.expn(np.where(known, order, 1).astype(int), x), np.nan)[()]


def _zeta(s: Any, x: Any = np.float64(1)) -> Any:  # noqa: B008
    """SciPy must not see a negative x: it would step from there to zero, one by one."""
    known = (s > 1) & (s <= 50) & (x > 0)
    found = special.zeta(np.where(known, s, 2.0), np.where(known, x, 1.0))
    return np.where(known, found, np.nan)[()]


def _with_poles(function: Callable[..., Any]) -> Callable[..., Any]:
    """At 0, -1, -2, ..., where mpmath raises the same ValueError as when it fails to converge."""
    return lambda x: mpmath.inf if mpmath.mp.isnpint(x) else function(x)


def _bessel(in_mpmath: Callable[..., Any], in_numpy: Callable[..., Any]) -> Function:
    def with_limit(order: Any, x: Any) -> Any:
        if x == mpmath.inf and mpmath.isfinite(order):
            return x if in_numpy is special.iv else mpmath.mpf(0)
        return in_mpmath(order, x)

    own_error = partial(bessel.error, in_numpy)
    form = bessel.first_kind if in_numpy is special.iv else in_numpy
    return Function(with_limit, form, 3e-13, own_error, oscillates=in_numpy in bessel.WAVES)


def _incomplete_gamma(in_mpmath: Callable[..., Any], regularised: Callable[..., Any]) -> Function:
    def in_numpy(a: Any, x: Any) -> Any:
        share = regularised(a, x)
        return np.where((a > 0) & (share > 1e-290), share * special.gamma(a), np.nan)[()]

    return Function(in_mpmath, in_numpy, 1e-12)


@ops.algorithm
def _polygamma(order: Any, x: Any) -> Any:
    def higher() -> Any:
        sign = np.where(order == 2 * np.floor(order / 2), -1.0, 1.0)
        return sign * special.gamma(order + 1) * _zeta(order + 1, x)

    known = is_whole(order) & (order >= 0) & (order < 50) & (x > 0)
    return np.where(known, ops.branch(order == 0, lambda: special.digamma(x), higher), np.nan)


def _mp_polygamma(order: Any, x: Any) -> Any:
    if not (mpmath.isint(order) and order >= 0):
        if x.real < LEAST_HURWITZ_ARGUMENT:
            raise NoConvergence
        return sp.polygamma(order, x)._to_mpmath(mpmath.mp.prec)
    if mpmath.mp.isnpint(x):
        return mpmath.inf
    if order and x.real < 0:  # mpmath would step from there to the right half plane, one by one
        return (-1) ** (order + 1) * mpmath.factorial(order) * hurwitz_zeta(order + 1, x)
    with mpmath.extraprec(80 + int(order) * max(0, mpmath.mag(x) if mpmath.isnormal(x) else 0)):
        return mpmath.psi(int(order), x)


def _lambert(x: Any, branch: Any = np.float64(0)) -> Any:  # noqa: B008
    value = special.lambertw(x, branch.astype(int), tol=1e-15)
    return np.where((value.imag == 0) & (x > -0.36), value.real, np.nan)[()]


def _step(in_mpmath: Callable[..., Any], in_numpy: Callable[..., Any]) -> Function:
    return Function(in_mpmath, in_numpy, relative=0.0, floor=0.0, smooth=False)


_LOG_GAMMA = Function(
    _with_poles(mpmath.loggamma),
    lambda x: np.where(x >= 0, special.gammaln(x), np.nan)[()],
    8 * EPS,
    lambda v, x: np.where((x == 1) | (x == 2), 0.0, 8 * EPS),
    lambda v, x: 1 + 2 / x + abs(np.log(x)),
    floor=0.0,
    poles=_is_pole,
)
FUNCTIONS: dict[type, Function] = {
    sp.sin: Function(
        mpmath.sin, np.sin, slope=lambda v, x: 1, oscillates=True, entire=True, in_pairs=doubled.sin
    ),
    sp.cos: Function(
        mpmath.cos,
        np.cos,
        slope=lambda v, x: 1,
        oscillates=True,
        entire=True,
        floor=0.0,
        in_pairs=doubled.cos,
    ),
    sp.tan: Function(mpmath.tan, np.tan, 8 * EPS, oscillates=True, entire=True),
    sp.sinh: Function(mpmath.sinh, np.sinh, 8 * EPS, slope=lambda v, x: abs(v) + 1, entire=True),
    sp.cosh: Function(mpmath.cosh, np.cosh, 8 * EPS, slope=lambda v, x: v, entire=True),
    sp.tanh: Function(
        mpmath.tanh, np.tanh, 8 * EPS, slope=lambda v, x: 1.001 - v * v, damps=True, entire=True
    ),
    sp.asin: Function(mpmath.asin, np.arcsin, 8 * EPS),
    sp.acos: Function(mpmath.acos, np.arccos, 8 * EPS),
    sp.atan: Function(
        mpmath.atan, np.arctan, 8 * EPS, slope=lambda v, x: 1 / (1 + x * x), damps=True
    ),
    sp.asinh: Function(mpmath.asinh, np.arcsinh, 8 * EPS),
    sp.acosh: Function(mpmath.acosh, np.arccosh, 8 * EPS),
    sp.atanh: Function(mpmath.atanh, np.arctanh, 8 * EPS),
    sp.atan2: Function(
        lambda y, x: mpmath.atan2(y.real, x.real) if x or y else mpmath.nan,
        lambda y, x: np.where((x == 0) & (y == 0), np.nan, np.arctan2(y + 0.0, x))[()],
        8 * EPS,
        smooth=False,
    ),
    log1p: Function(
        mpmath.log1p, np.log1p, 8 * EPS, slope=lambda v, x: 2 / (1 + x), in_pairs=doubled.log1p
    ),
    sp.floor: _step(mpmath.floor, np.floor),
    sp.ceiling: _step(mpmath.ceil, np.ceil),
    sp.sign: _step(mpmath.sign, np.sign),
    sp.erf: Function(mpmath.erf, special.erf, 8 * EPS, slope=_erf_slope),
    sp.erfc: Function(mpmath.erfc, _erfc, 32 * EPS, _erfc_error, _erf_slope),
    erf_rest: Function(
        _mp_erf_rest,
        lambda z: np.sign(z) * _erfc(np.abs(z)),
        32 * EPS,
        _erfc_error,
        _erf_slope,  # the jump at zero is charged to the sign that goes with it
    ),
    sp.erfinv: Function(mpmath.erfinv, special.erfinv, 1e-14),
    sp.erfcinv: Function(
        keeping_sums_exact(lambda y: mpmath.erfinv(1 - y)),
        lambda y: np.where(y > 1e-300, special.erfcinv(y), np.nan)[()],  # SciPy halves y
        1e-14,
    ),
    sp.gamma: Function(_with_poles(mpmath.gamma), _gamma, 1e-14, poles=_is_pole),
    sp.loggamma: _LOG_GAMMA,
    log_gamma: _LOG_GAMMA,
    sp.binomial: Function(
        keeping_sums_exact(mpmath.binomial),
        _binomial,
        5e-13,
    ),
    sp.polygamma: Function(
        _mp_polygamma,
        _polygamma,
        1e-14,
        lambda v, order, x: np.where(order == 0, 4 * EPS, 0.0),
        floor=1e-240,
    ),
    sp.zeta: Function(hurwitz_zeta, _zeta, 1e-13, floor=1e-240),
    sp.expint: Function(mpmath.expint, _expint, 1e-13, floor=1e-300, traceable=False),
    sp.Ei: Function(
        mpmath.ei, special.expi, 1e-13, lambda v, x: np.where(x > 0, 8 * EPS, 0.0), floor=1e-300
    ),
    sp.erfi: Function(mpmath.erfi, special.erfi, 1e-13, _erfc_error),
    sp.Si: Function(mpmath.si, lambda x: special.sici(x)[0], 16 * EPS, traceable=False),
    sp.uppergamma: _incomplete_gamma(gamma_integral, special.gammaincc),
    sp.lowergamma: _incomplete_gamma(lambda a, x: gamma_integral(a, 0, x), special.gammainc),
    sp.besselj: _bessel(mpmath.besselj, special.jv),
    sp.bessely: _bessel(mpmath.bessely, special.yv),
    sp.besseli: _bessel(mpmath.besseli, special.iv),
    sp.besselk: _bessel(mpmath.besselk, special.kv),
    log_scaled_besseli: Function(
        lambda n, x: mpmath.log(mpmath.besseli(n, x)) - x, log_scaled_i, own_error=bessel.log_error
    ),
    log_besseli_excess: Function(
        lambda n, x: settled(
            lambda: mpmath.log(mpmath.besseli(n, x) * mpmath.sqrt(2 * mpmath.pi * x)) - x
        ),
        bessel.excess,
        own_error=bessel.excess_error,
    ),
    log_scaled_besselk: Function(
        lambda n, x: mpmath.log(mpmath.besselk(n, x)) + x, log_scaled_k, own_error=bessel.log_error
    ),
    sp.LambertW: Function(
        lambda x, k=0: mpmath.lambertw(x, int(k)), _lambert, 1e-14, smooth=False, traceable=False
    ),
}


class FloorDivide(Operation):
    """`floor(a / b)`. It is exact for exact arguments, even where the quotient is whole."""

    traceable = True

    def guarded(self, *args: Approx) -> Approx:
        a, b = args
        if a.exact and b.exact and not (a.is_complex or b.is_complex):
            value = np.floor_divide(a.value, b.value)
            return Approx(value).lost_where(~(np.abs(value) < 2.0**50))
        return FUNCTIONS[sp.floor].guarded(approx.divide(a, b))

    def precise(self, args: Sequence[Ball], decisive: bool) -> Ball:
        quotient = args[0] / args[1]
        if ball.is_lost(quotient):
            return quotient
        return FUNCTIONS[sp.floor].precise(
            [ball.snapped(quotient) if decisive else quotient], False
        )
