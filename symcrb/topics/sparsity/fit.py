"""The mass at zero, from a law of the signals that is fitted to trigonometric moments.

Everything here is in units of the noise's scale, about its centre. The law is a nonnegative mix of
an atom at zero, atoms at least a `gap` from zero, and bumps too broad to pass for an atom. So
another atom, however large, has a term of its own.
"""

from collections.abc import Callable

import numpy as np
from scipy import linalg, optimize

from symcrb.errors import AccuracyError
from symcrb.topics.sparsity.moments import trigonometric_moments

# Observations fade out between these distances. One period holds all the rest, so none can alias.
_NEAR, _FAR = 10.0, 20.0
_STEP = 2 * np.pi / (2.4 * _FAR)
FREQUENCIES = _STEP * np.arange(41)
_PLACES = np.r_[-_FAR:-4:0.5, -4:4:0.125, 4 : _FAR + 0.25 : 0.5]
_GAPS = (1.5, 1.0, 0.75, 0.5)
_BUMP_WIDTH = 0.85  # of the gap
_FLOOR = 0.5  # under the covariance, so that a stretch with no data is not taken as certain
_MISFIT = 6.0  # the rise in chi-square that rejects a gap


def mass_at_zero(data: np.ndarray, psi: np.ndarray) -> tuple[float, float]:
    """The mass, and the widest gap that the data allow. `psi` is the noise's at `FREQUENCIES`."""
    solve = _least_squares(data, psi)
    _, least_misfit = solve(0.0)
    for gap in _GAPS:
        share, misfit = solve(gap)
        if misfit <= least_misfit + _MISFIT:
            return min(share, 1.0), gap
    raise AccuracyError(
        f"the data show signals within {_GAPS[-1]:g} noise scales of zero, which cannot be told "
        "from zeros. Check the centre and the scale of the noise"
    )


def _least_squares(data: np.ndarray, psi: np.ndarray) -> Callable[[float], tuple[float, float]]:
    """From a gap to the fitted mass at zero and the chi-square of the fit."""
    order = FREQUENCIES.size - 1
    near = data[np.abs(data) < _FAR]
    fade = np.sin(np.pi / 2 * np.minimum((_FAR - np.abs(near)) / (_FAR - _NEAR), 1)) ** 2
    moments, second = (
        trigonometric_moments(near, _STEP, count, weights / data.size)
        for count, weights in ((order, fade), (2 * order, fade**2))
    )
    root = linalg.cholesky(linalg.toeplitz(second) + _FLOOR * np.eye(second.size), lower=True)

    def whitened(columns: np.ndarray) -> np.ndarray:
        both_signs = np.concatenate([columns[:0:-1].conj(), columns])
        white = linalg.solve_triangular(root, both_signs, lower=True)
        return np.concatenate([white.real, white.imag])

    shifted = psi[:, None] * np.exp(1j * np.outer(FREQUENCIES, _PLACES))
    zero, atoms, target = whitened(psi), whitened(shifted), whitened(moments)

    def solve(gap: float) -> tuple[float, float]:
        blur = np.exp(-((_BUMP_WIDTH * gap * FREQUENCIES) ** 2) / 2)
        bumps = whitened(blur[:, None] * shifted[:, np.abs(_PLACES) <= 2 * gap])
        terms = np.column_stack([zero, atoms[:, np.abs(_PLACES) >= gap], bumps])
        masses, residual = optimize.nnls(terms, target, maxiter=100 * terms.shape[1])
        return float(masses[0]), data.size * residual**2

    return solve
