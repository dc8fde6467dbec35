"""Whole observations, with least squares at its plainest: what the audit works from."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np


class Observed(NamedTuple):
    A: np.ndarray
    x: np.ndarray  # (n, N)
    sigma: float | None  # None if it is unknown
    constants: Mapping[str, float]
    number: Callable[[Any], float]  # the value of an expression in the constants

    def least_squares(self, selected: np.ndarray) -> np.ndarray:
        """On each observation's selected columns, and of least norm."""
        estimates = np.zeros(selected.shape, self.A.dtype)
        codes = np.packbits(selected, axis=1)
        order = np.lexsort(codes.T)
        for rows in np.split(order, np.flatnonzero(np.diff(codes[order], axis=0).any(axis=1)) + 1):
            columns = self.A[:, mask := selected[rows[0]]]
            if not mask.any():
                continue
            norms = np.linalg.norm(columns, axis=0)
            # Independent columns are scaled, so that a short one does not pass for rounding.
            independent = norms.all() and np.linalg.matrix_rank(columns / norms) == len(norms)
            scales = norms if independent else 1
            estimates[np.ix_(rows, mask)] = (
                self.x[rows] @ np.linalg.pinv(columns / scales, 1e-12).T / scales
            )
        return estimates

    def residuals(self, selected: np.ndarray) -> np.ndarray:
        return self.x - self.least_squares(selected) @ self.A.T

    def rss(self, selected: np.ndarray) -> np.ndarray:
        return np.square(np.abs(self.residuals(selected))).sum(axis=1)
