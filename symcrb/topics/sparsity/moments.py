"""Trigonometric moments, and what their Toeplitz matrix says about atoms."""

import numpy as np
from scipy import linalg


def trigonometric_moments(
    data: np.ndarray, step: float, order: int, weights: np.ndarray | None = None
) -> np.ndarray:
    """The mean, or the weighted sum, of exp(i j step data) for j from 0 to `order`."""
    turn = np.exp(1j * step * data)
    term = (np.ones(data.size) / data.size if weights is None else weights).astype(complex)
    moments = np.empty(order + 1, dtype=complex)
    for j in range(order + 1):
        moments[j] = term.sum()
        term *= turn
    return moments


def largest_atom(moments: np.ndarray) -> float:
    """An atom of mass p, wherever it is, adds a rank-one term with eigenvalue p (order + 1)."""
    largest = linalg.eigvalsh(linalg.toeplitz(moments))[-1]
    return float(np.clip((largest - 1) / (moments.size - 1), 0, 1))


def fejer_mean(moments: np.ndarray) -> float:
    """The mean of Fejér's kernel, which is 1 at zero and never negative: so it errs high."""
    return float(np.clip(linalg.toeplitz(moments).mean().real, 0, 1))
