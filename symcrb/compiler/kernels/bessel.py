"""How far SciPy's Bessel functions can be trusted, and the logs that stand in for them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from symcrb.compiler.kernels.approx import EPS
from symcrb.special import ops
from symcrb.special.bessel import is_large, log_i_by_debye, log_scaled_i

WAVES = (special.jv, special.yv)


@ops.algorithm
def first_kind(order: Any, x: Any) -> Any:
    """I(order, x)."""
    return ops.branch(
        (order >= 100) & (x > 1e-300),
        lambda: np.exp(log_i_by_debye(order, x) + x),
        lambda: special.iv(order, x),
    )


def error(function: Callable[..., Any], value: Any, order: Any, x: Any) -> Any:
    """The absolute error. SciPy gives 0 where it gives up, or where a step underflows early."""
    usual = (_wave_error if function in WAVES else _growth_error)(value, order, x)
    usual = np.where(_is_subnormal(order) | _is_subnormal(x), np.inf, usual)
    if not (flushed := np.abs(value) < 1e-280).any():
        return usual
    size = np.abs(x)
    if function is special.kv:  # it is below exp(order**2 / (2 x) - x), from x = 2
        bound = np.where(size > 2, order * order / (2 * size) - size, np.inf)
    else:  # J and I are below the first term of their series, times exp(x)
        first = np.where(order == 0, 0.0, order * np.log(size / 2)) - special.gammaln(order + 1)
        bound = np.where((order >= 0) & np.bool_(function is not special.yv), first + size, np.inf)
    return np.where(flushed, usual + 2 * np.exp(bound), usual)


def _is_subnormal(x: Any) -> Any:
    """Whether it is subnormal, or so small that an intermediate value inside SciPy is."""
    return (np.abs(x) < 1e-300) & (x != 0)


def _wave_error(value: Any, order: Any, x: Any) -> Any:
    """Where these oscillate, the error follows the envelope. Past 1e8 the phase may be lost."""
    envelope = np.where((np.abs(x) > np.abs(order)) | (order < 0), np.abs(x) ** -0.5, 0.0)
    phase = np.where(np.abs(x) > 1e8, 4.0, 8 * EPS * (50 + np.abs(x) + np.abs(order)))
    return phase * (envelope + 4 * np.abs(value))


def _growth_error(value: Any, order: Any, x: Any) -> Any:
    reflected = (order < 0) & (order != np.floor(order)) & (order < -1)  # these have zeros
    return np.where(reflected, np.inf, 16 * EPS * (np.abs(order) + np.abs(x)) * np.abs(value))


def log_error(value: Any, order: Any, x: Any) -> Any:
    """Of the log of I or K with its growth in x taken out. Its terms may cancel a little."""
    terms = 8 * EPS * (abs(value) + np.minimum(abs(order), order * order / x))
    return terms + np.where(is_large(order, x), 16 * EPS, 3e-13)


@ops.algorithm
def excess(order: Any, x: Any) -> Any:
    """`log(I sqrt(2 pi x)) - x`. Far out by Hankel's expansion."""

    def add(total: Any, k: Any) -> tuple:
        return ((2 * k - 1 - 2 * order) * (2 * k - 1 + 2 * order) / (8 * k * x) * (1 + total),)

    return ops.branch(
        _is_asymptotic(order, x),
        lambda: np.log1p(*ops.fold(add, (0,), range(30, 0, -1))),
        lambda: log_scaled_i(order, x) + np.log(2 * np.pi * x) / 2,
    )


def excess_error(value: Any, order: Any, x: Any) -> Any:
    far = 8 * EPS * (1 + order * order) / x + 1e-25
    return np.where(
        _is_asymptotic(order, x), far, 2 * log_error(abs(value) + abs(np.log(x)), order, x)
    )


def _is_asymptotic(order: Any, x: Any) -> Any:
    return x > 30 + order * order
