"""The share of zeros among signals that are seen through known noise."""

from numbers import Real

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike

from symcrb.errors import ModelError
from symcrb.topics.sparsity.data import (
    FEWEST_VALUES,
    Sparsity,
    read_numbers,
    require_method,
    threshold_for,
)
from symcrb.topics.sparsity.fit import FREQUENCIES, mass_at_zero
from symcrb.topics.sparsity.moments import fejer_mean, largest_atom, trigonometric_moments
from symcrb.topics.sparsity.noise import Noise, read_noise

_FROM_MOMENTS = {"largest_atom": largest_atom, "fejer": fejer_mean}
_HIGHEST_ORDER = 64
_CLEAR = 3.0  # standard errors by which the noise's own moment must stand out


def signal_sparsity(
    data: ArrayLike,
    noise: sp.Expr,
    *,
    method: str = "fit",
    step: float | None = None,
    order: int | None = None,
) -> Sparsity:
    """Estimate P(signal = 0) from independent values of signal + noise.

    `noise` is a `sympy.stats` variable, or an expression in one, with numbers for its parameters.
    The default method estimates the mass at zero, even if another atom is larger. `"largest_atom"`
    and `"fejer"` read the Toeplitz matrix of the moments at `step` times 0, 1, ..., `order`.
    """
    require_method(method, ["fit", *_FROM_MOMENTS])
    law = read_noise(noise)
    values = _read_signals(data) - law.centre
    _require_noisy(values, law)
    if method == "fit":
        if step is not None or order is not None:
            raise ModelError(f"step and order are for the methods {' and '.join(_FROM_MOMENTS)}")
        share, gap = mass_at_zero(values / law.scale, law.characteristic(FREQUENCIES / law.scale))
        return Sparsity(share, threshold_for(share, values), resolution=float(gap * law.scale))
    moments = _signal_moments(values, law, step, order)
    share = _FROM_MOMENTS[method](moments)
    return Sparsity(share, threshold_for(share, values), order=moments.size - 1)


def _read_signals(data: ArrayLike) -> np.ndarray:
    values = read_numbers(data)
    if values.squeeze().ndim > 1:
        raise ModelError(
            f"the data must be one list or one column, but their shape is {values.shape}. "
            "Choose a column, or pool them with numpy.ravel"
        )
    if values.size < FEWEST_VALUES:
        raise ModelError(f"too few samples: {values.size}, where {FEWEST_VALUES} are needed")
    if np.ptp(values) == 0:
        raise ModelError("the data are constant, so they cannot hold the declared noise")
    return values.ravel()


def _require_noisy(values: np.ndarray, law: Noise) -> None:
    """Adding signals can only shrink the noise's moments. Hoeffding's bound allows for chance."""
    moments = trigonometric_moments(values / law.scale, FREQUENCIES[1], FREQUENCIES.size - 1)
    excess = np.abs(moments) - np.abs(law.characteristic(FREQUENCIES / law.scale))
    if excess.max() > 6 / np.sqrt(values.size):
        raise ModelError("the data are less spread than the declared noise alone: check its scale")


def _signal_moments(
    values: np.ndarray, law: Noise, step: float | None, order: int | None
) -> np.ndarray:
    step = 0.5 / law.scale if step is None else step
    if not (isinstance(step, Real) and 0 < float(step) < np.inf):
        raise ModelError(f"step must be a positive number, not {step!r}")
    if order not in (None, *range(1, _HIGHEST_ORDER + 1)):
        raise ModelError(f"order must be an integer from 1 to {_HIGHEST_ORDER}, not {order!r}")
    psi = law.characteristic(float(step) * np.arange(1 + (order or _HIGHEST_ORDER)))
    # A chosen order may be noisy, but it may not divide by what quadrature cannot tell from zero.
    clear = np.abs(psi) >= (_CLEAR / np.sqrt(values.size) if order is None else 1e-7)
    usable = psi.size if clear.all() else int(clear.argmin())
    if usable <= (order or 1):
        raise ModelError(
            f"the noise leaves nothing of the signal at frequency {usable * step:g}: "
            "take a smaller step or order"
        )
    return trigonometric_moments(values, float(step), usable - 1) / psi[:usable]
