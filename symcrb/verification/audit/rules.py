"""The named rules, straight from their definitions, on whole observations x (n, N)."""

from collections.abc import Callable
from typing import Any

import numpy as np

from symcrb.verification.audit.subject import Unauditable

_MOST_SWEEPS = 2_000
Number = Callable[[Any], float]  # the value of one of a rule's constants


def select(rule: Any, A: np.ndarray, x: np.ndarray, sigma: float | None, number: Number) -> Any:
    """The mask (n, M). `sigma` is None if it is unknown."""
    kinds, projections = {kind.__name__ for kind in type(rule).__mro__}, x @ A.conj()
    if "Everything" in kinds:
        return np.ones(projections.shape, bool)
    if "Threshold" in kinds:
        return np.abs(projections) > number(rule.c)
    if "Largest" in kinds:
        sizes = projections.real if rule.signed else np.abs(projections)
        return np.argsort(np.argsort(-sizes, axis=1, kind="stable"), axis=1) < rule.k
    if "GIC" in kinds:
        masks = np.array([np.isin(range(A.shape[1]), support) for support in rule.supports])
        criteria = []
        for mask in masks:
            rss = np.square(np.abs(x - x @ (A[:, mask] @ np.linalg.pinv(A[:, mask])).T)).sum(axis=1)
            size = int(mask.sum())
            penalty = size and size * number(rule.tau(rule.rows, size))
            criteria.append(
                penalty + (rule.rows * np.log(rss) if sigma is None else rss / sigma**2)
            )
        return masks[np.argmin(criteria, axis=0)]
    if "Lasso" in kinds:
        return _lasso(A.conj().T @ A, projections, number(rule.penalty))
    if "OMP" in kinds:
        mask = np.zeros(projections.shape, bool)
        for _ in range(rule.k):
            left = (x - least_squares(A, x, mask) @ A.T) @ A.conj()
            mask[range(len(x)), np.where(mask, -1, np.abs(left)).argmax(axis=1)] = True
        return mask
    raise Unauditable(f"the audit does not know the rule {rule!r}")


def least_squares(A: np.ndarray, x: np.ndarray, selected: np.ndarray) -> np.ndarray:
    """On the selected columns, and of least norm."""
    estimates = np.zeros(selected.shape, A.dtype)
    codes = np.packbits(selected, axis=1)
    order = np.lexsort(codes.T)
    for rows in np.split(order, np.flatnonzero(np.diff(codes[order], axis=0).any(axis=1)) + 1):
        mask = selected[rows[0]]
        estimates[np.ix_(rows, mask)] = x[rows] @ np.linalg.pinv(A[:, mask], 1e-12).T
    return estimates


def _lasso(gram: np.ndarray, projections: np.ndarray, penalty: float) -> np.ndarray:
    """Coordinate descent, which drops each observation once it has settled."""
    found, rows = np.zeros(projections.shape, bool), np.arange(len(projections))
    targets, theta = projections.T.copy(), np.zeros(projections.T.shape, gram.dtype)
    for _ in range(_MOST_SWEEPS):
        before = theta.copy()
        for m in np.flatnonzero(gram.diagonal()):
            free = targets[m] - gram[m] @ theta + gram[m, m] * theta[m]
            theta[m] = free * (1 - penalty / np.maximum(np.abs(free), penalty)) / gram[m, m]
        found[rows] = theta.T != 0
        moving = np.abs(gram @ (theta - before)).max(axis=0) > 1e-7 * penalty
        if moving.sum() <= len(projections) // 5000:
            return found
        rows, targets, theta = rows[moving], targets[:, moving], theta[:, moving]
    raise Unauditable("the audit's own Lasso did not converge")
