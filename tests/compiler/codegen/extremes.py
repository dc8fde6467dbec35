"""Formulas that cancel, overflow or underflow somewhere, and points at which they do."""

import random
from functools import cache

import mpmath as mp
import numpy as np
import sympy as sp

import symcrb as sc
from symcrb.compiler.codegen import checked

x, y, z = ARGS = sp.symbols("x y z", real=True)


def _inverse(a, b, c):
    return b and b / (b * b - a * c)  # with b = 0, the limit from J + eps I is 0


def _cdf(t):
    return mp.ncdf(t) if abs(t) < 1e6 else mp.mpf(t > 0)


def _bessel_half(x, y, z):
    return x and -mp.expm1(-2 * abs(x)) / mp.sqrt(2 * mp.pi * abs(x))


def _gamma_tail(x, y, z):
    return (1 + abs(x / y)) * mp.exp(-abs(x / y)) if y else mp.mpf(0)


_M = sp.ImmutableMatrix([[x, y], [y, z]])
# Each formula has a twin in mpmath. With None, that is sympy's own translation of it.
FORMULAS = {
    "root_difference": ((sp.sqrt(1 + x) - 1) / x, None),
    "quadratic_root": ((sp.sqrt(y**2 - 4 * x * z) - y) / (2 * x), None),
    "expanded_square": (x**2 - 2 * x * y + y**2, None),
    "thirds": (x / 3 - y / 3 + z / 7, None),
    "product": (x**3 * y / z**2, None),
    "hypotenuse": (x / sp.sqrt(x**2 + y**2), None),
    "reciprocal_square": (z / (1 + x**2 * y**2), None),
    "power": (x**y * z, None),
    "high_power": ((x - y) ** 21 * z, None),
    "exponentials": ((sp.exp(x) - sp.exp(y)) / (x - y), None),
    "scaled_exponential": (z * sp.exp(-x * y), None),
    "second_order": ((sp.exp(x) - 1 - x) / x**2, None),
    "logistic": (z / (1 + sp.exp(x - y)), None),
    "log_less_linear": (sp.log(1 + x) - x, None),
    "log_ratio": (sp.log(x / y), None),
    "wave": (sp.sin(x * y) + sp.cos(x + z), None),
    "tangent": (sp.tan(x / 3) - x / 3, None),
    "arctangent": (sp.pi / 2 - sp.atan(x * y), None),
    "angle": (sp.atan2(x - y / 3, z), None),
    "arcsine": (sp.asin(x / y) + sp.acos(x / y) * z, None),
    "hyperbolic": (sp.sinh(x) * sp.tanh(y) - sp.asinh(z), None),
    "area_functions": (sp.acosh(x / y) - sp.atanh(y / x), None),
    "floor": (sp.floor(x / y) * z, None),
    "remainder": (sp.Mod(x, y), lambda x, y, z: x - y * mp.floor(x / y)),
    "step": (sp.Piecewise((1, x * y > z), (2, True)), None),
    "sign": (sp.sign(x + y - z), None),
    "ramp": (sp.Max(x * y - z, 0), lambda x, y, z: max(x * y - z, 0)),
    "modulus": (abs(sp.exp(sp.I * x) * y + z), None),
    "constant": (sp.sqrt(2) * x - sp.pi * y / sp.sqrt(2), None),
    "determinant": (sp.Determinant(_M), lambda x, y, z: x * z - y * y),
    "inverse": (sp.Inverse(_M)[0, 1], _inverse),
    "form": (sc.special.InverseForm(_M, [1, 0], [0, 1]), _inverse),
    "normal_window": (sc.Phi(x) - sc.Phi(y), lambda x, y, z: _cdf(x) - _cdf(y)),
    "normal_tail": (z * sc.Phi(x * y), lambda x, y, z: z * _cdf(x * y)),
    "log_gamma_step": (
        sp.loggamma(abs(x) + 1) - sp.loggamma(abs(x)),
        lambda x, y, z: mp.log(abs(x)),
    ),
    "gamma_ratio": (sp.gamma(x / 3 + 1) / sp.gamma(x / 3), lambda x, y, z: x / 3),
    "digamma_step": (sp.digamma(abs(x) + 1) - sp.digamma(abs(x)), lambda x, y, z: 1 / abs(x)),
    "erf_undone": (sp.erfinv(sp.erf(x)), lambda x, y, z: x),
    "bessel_half": (sp.besseli(sp.S.Half, abs(x), evaluate=False) * sp.exp(-abs(x)), _bessel_half),
    "gamma_window": (sp.exp(sc.special.GammaWindow(0, 2, abs(x / y), sp.oo)), _gamma_tail),
}


def rows(count, seed=0):
    """Magnitudes from 1e-300 to 1e300, with signs, zeros, whole numbers and near ties."""
    source = random.Random(seed)

    def number():
        if (kind := source.random()) < 0.15:
            return float(source.choice([0, 1, -1, 2, 3, 0.5, source.randint(-40, 40)]))
        reach = 1 if kind < 0.4 else 3 if kind < 0.55 else 18 if kind < 0.8 else 300
        return source.choice([1, 1, -1]) * 10 ** source.uniform(-reach, reach)

    def near(value):
        return value * (1 + source.choice([0, 1, -1]) * 10 ** source.uniform(-17, -3))

    def row():
        a, b, c = number(), number(), number()
        ties = [(a, near(a), c), (a, b, near(a * b)), (a, b, near(a + b)), (near(3 * b), b, c)]
        return source.choice([*ties, (a, b, near(b / a * b) if a else c), *[(a, b, c)] * 5])

    return [values for values in (row() for _ in range(count)) if np.isfinite(values).all()]


@cache
def code():
    return checked({name: formula for name, (formula, _) in FORMULAS.items()}, ARGS)


def truths(name, points):
    """NaN where the formula has no real value."""
    formula, twin = FORMULAS[name]
    function = twin or sp.lambdify(ARGS, formula, "mpmath")

    def truth(point):
        spread = max(abs(mp.mag(v)) for v in (*point, 1) if v)
        try:
            with mp.workprec(300 + 4 * spread):  # enough for these formulas to cancel
                value = mp.mpmathify(function(*map(mp.mpf, point)))
        except ZeroDivisionError:
            return np.nan
        return np.nan if mp.im(value) else float(mp.re(value))

    return np.array(list(map(truth, points)))


def is_wrong(found, truth):
    """At a pole, an infinity of either sign is as good as NaN."""
    with np.errstate(all="ignore"):
        right = np.isclose(found, truth, rtol=1e-8, atol=0) | (abs(found) + abs(truth) < 2e-300)
    return ~(right | np.isnan(found) | (np.isnan(truth) & np.isinf(found)))
