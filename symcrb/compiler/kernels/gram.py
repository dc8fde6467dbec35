"""Sums of `weight * left * right` over members, for every left and right, with error bounds.

Values come from one product of matrices. Bounds come from the Cauchy-Schwarz inequality, and so
cost a pass for each factor, and none for each pair.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from symcrb.compiler.kernels.approx import EPS, SMALLEST, Approx

CHUNK = 128  # terms of one dot product. Those are added pairwise, so rounding does not pile up
_ROUNDINGS = 64
Shape = tuple[int, int]  # points and members


def _rows(values: Any, shape: Shape) -> np.ndarray:
    return values.reshape(shape) if np.ndim(values) else np.full(shape, values)


def _is_whole(factor: Approx) -> bool:
    if not factor.exact or factor.is_complex or factor.value.flat[-1] % 1:
        return False
    return bool((factor.value == np.rint(factor.value)).all())


class Factors:
    """Their `values` have the axes (points, factors, members)."""

    def __init__(self, factors: Sequence[Approx], shape: Shape) -> None:
        self.factors, self.shape = factors, shape
        kind = complex if any(factor.is_complex for factor in factors) else float
        self.values = np.empty((shape[0], len(factors), shape[1]), kind)
        for i, factor in enumerate(factors):
            self.values[:, i] = factor.value.reshape(shape) if factor.value.ndim else factor.value

    @cached_property
    def is_whole(self) -> bool:
        return all(map(_is_whole, self.factors))

    def norms(self, weights: np.ndarray, weighted: np.ndarray | None = None) -> np.ndarray:
        """`weighted` is the product of the weights and the values, if that is at hand."""
        weighted = self.values * weights[:, None] if weighted is None else weighted
        return np.sqrt(np.vecdot(weighted, self.values).real + self.shape[1] * SMALLEST)

    def error_norms(self, weights: np.ndarray, norms: np.ndarray) -> np.ndarray:
        errors = norms * [factor.relative for factor in self.factors]
        for i, factor in enumerate(self.factors):
            if factor.absolute is not None:
                error = _rows(factor.absolute, self.shape)
                errors[:, i] += np.sqrt(
                    np.vecdot(error * weights, error) + self.shape[1] * SMALLEST
                )
        return errors


def gram(weight: Approx, left: Factors, right: Factors, *, bounded: bool) -> tuple[Any, Any]:
    """Values and errors, with the axes (points, left, right).

    Sums of small whole numbers are exact, so that counts can be compared and used as indices.
    """
    shape = left.shape
    weighted = left.values * _rows(weight.value, shape)[:, None]
    values = _products(weighted, right.values)
    if not bounded:
        return values, np.zeros(values.shape)
    size = _rows(weight.size(), shape)
    a = left.norms(size, weighted if weight.nonnegative else None)
    b = a if right is left else right.norms(size)
    if left.is_whole and right.is_whole and _is_whole(weight) and a.max() * b.max() < 2.0**45:
        return values, np.zeros(values.shape)

    def with_errors(weights: np.ndarray, a: np.ndarray, b: np.ndarray) -> tuple[Any, Any]:
        """Bounds on the sums of sizes, and on what the factors' own errors add to those."""
        off_a = left.error_norms(weights, a)
        off_b = off_a if right is left else right.error_norms(weights, b)
        return _outer(a, b), _outer(off_a, b + off_b) + _outer(a, off_b)

    whole, errors = with_errors(size, a, b)
    errors += (weight.relative + EPS * min(shape[1] + 8, _ROUNDINGS)) * whole
    if weight.absolute is not None:
        slack = _rows(weight.absolute, shape)
        a = left.norms(slack)
        errors += sum(with_errors(slack, a, a if right is left else right.norms(slack)))
    return values, np.where(np.isfinite(values), errors + 2 * SMALLEST * shape[1], np.inf)


def _outer(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a[:, :, None] * b[:, None, :]


def _products(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Of each row of a with each row of b."""
    count = a.shape[-1]
    if count <= CHUNK:
        return a @ b.mT
    whole = count - count % CHUNK
    first, second = (x[..., :whole].reshape(*x.shape[:2], -1, CHUNK).swapaxes(1, 2) for x in (a, b))
    total = np.ascontiguousarray(np.moveaxis(first @ second.mT, 1, -1)).sum(axis=-1)
    return total if whole == count else total + a[..., whole:] @ b[..., whole:].mT
