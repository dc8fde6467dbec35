"""The traced form of each function that generated code can express."""

from collections.abc import Callable
from functools import partial

import sympy as sp
from sympy.codegen.cfunctions import expm1, log1p

from symcrb.compiler.codegen.library import bessel, elementary, gamma
from symcrb.compiler.codegen.library.number import ONE, ZERO, Number
from symcrb.compiler.codegen.library.sensitivity import probed
from symcrb.compiler.kernels import functions
from symcrb.special import ops
from symcrb.special.ops import Real

OF_REALS: dict[type, Callable[..., Real]] = {
    sp.exp: ops.exp,
    expm1: ops.expm1,
    sp.log: ops.log,
    log1p: ops.log1p,
    sp.sin: ops.sin,
    sp.cos: ops.cos,
    sp.tan: ops.tan,
    sp.atan: ops.atan,
    sp.floor: ops.floor,
    sp.ceiling: ops.ceil,
    sp.sign: elementary.sign,
    sp.sinh: elementary.hyperbolic_sine,
    sp.cosh: elementary.hyperbolic_cosine,
    sp.tanh: elementary.tanh,
    sp.asin: elementary.asin,
    sp.acos: elementary.acos,
    sp.atan2: elementary.polar_angle,
    sp.asinh: elementary.asinh,
    sp.acosh: elementary.acosh,
    sp.atanh: elementary.atanh,
    sp.erf: elementary.error_function,
    sp.erfc: elementary.erfc,
    functions.erf_rest: elementary.erf_rest,
    sp.loggamma: gamma.bounded_log_gamma,
    functions.log_gamma: gamma.bounded_log_gamma,
    sp.erfinv: partial(probed, elementary.inverse_erf),
    sp.gamma: partial(probed, gamma.gamma_function),
    sp.binomial: partial(probed, gamma.binomial_coefficient),
    sp.polygamma: partial(probed, gamma.polygamma),
    sp.zeta: lambda s, x=ONE: probed(gamma.hurwitz_zeta, s, x),
    sp.besseli: partial(probed, bessel.bessel_i),
    functions.log_scaled_besseli: partial(probed, bessel.log_scaled_bessel_i),
}


def logarithm(z: Number) -> Number:
    return Number(ops.log(z.magnitude()), elementary.polar_angle(z.im, z.re))


def _expm1(z: Number) -> Number:
    half = ops.sin(0.5 * z.im)
    return Number(ops.expm1(z.re) * ops.cos(z.im) - 2 * half * half, z.exp().im)


def _waves(even: Real, odd: Real, y: Real) -> Number:
    return Number(even * elementary.hyperbolic_cosine(y), odd * elementary.hyperbolic_sine(y))


OF_COMPLEX: dict[type, Callable[[Number], Number]] = {
    sp.re: lambda z: Number(z.re),
    sp.im: lambda z: Number(z.im),
    sp.conjugate: Number.conjugate,
    sp.Abs: lambda z: Number(z.magnitude()),
    sp.exp: Number.exp,
    expm1: _expm1,
    sp.log: logarithm,
    log1p: lambda z: logarithm(z.plus(Number(ONE, ZERO))),
    sp.sin: lambda z: _waves(ops.sin(z.re), ops.cos(z.re), z.im),
    sp.cos: lambda z: _waves(ops.cos(z.re), -ops.sin(z.re), z.im),
}
