"""The span of some columns, and least squares on them, whatever their lengths and rank."""

from functools import cached_property

import numpy as np

EPS = np.finfo(float).eps
DEPENDENT = 200 * EPS  # unit columns this close to dependent differ from it only by rounding


def lengths(columns: np.ndarray) -> np.ndarray:
    """With 1 for a column of zeros, so that it is safe to divide by."""
    norms = np.linalg.norm(columns, axis=0)
    return np.where(norms > 0, norms, 1.0)


def real_form(matrix: np.ndarray) -> np.ndarray:
    """The same map on (real, imaginary) pairs. A real matrix comes back as it is."""
    if not np.iscomplexobj(matrix):
        return matrix
    return np.kron(matrix.real, np.eye(2)) + np.kron(matrix.imag, [[0, -1], [1, 0]])


def pairs(vectors: np.ndarray) -> np.ndarray:
    """Complex entries as (real, imaginary) pairs along the last axis."""
    return np.ascontiguousarray(vectors).view(float) if np.iscomplexobj(vectors) else vectors


class ColumnSpace:
    """The rank is judged on unit columns, so that a short column is not taken for a zero."""

    def __init__(self, columns: np.ndarray) -> None:
        self._lengths = lengths(columns)
        left, values, right = np.linalg.svd(columns / self._lengths, full_matrices=False)
        self.rank = rank = int(np.sum(values > DEPENDENT * values.max(initial=1.0)))
        self.basis, self._values, self._right = left[:, :rank], values[:rank], right[:rank]
        self.condition = float(values[0] / values[rank - 1]) if rank else 1.0
        self.independent = rank == columns.shape[1]

    @cached_property
    def null(self) -> np.ndarray:
        """The projector on the coefficients that make zero, with exact zeros where it has them."""
        size = len(self._lengths)
        if self.independent:
            return np.zeros((size, size))
        unit = np.eye(size) - self._right.conj().T @ self._right
        vectors = np.linalg.eigh(unit)[1][:, self.rank :]
        noise = DEPENDENT * self.condition
        affected = np.linalg.norm(vectors, axis=1) > min(noise, 1e-3)
        basis = np.zeros_like(vectors)
        basis[affected] = np.linalg.qr((vectors / self._lengths[:, None])[affected])[0]
        projector = basis @ basis.conj().T
        sizes = np.linalg.norm(basis, axis=1)
        return np.where(np.abs(projector) > min(noise, 1e-3) * np.outer(sizes, sizes), projector, 0)

    @cached_property
    def solver(self) -> np.ndarray:
        """From coordinates in `basis` to the coefficients of least norm."""
        any_solution = self._right.conj().T / self._values / self._lengths[:, None]
        return any_solution if self.independent else any_solution - self.null @ any_solution

    @cached_property
    def pseudo_inverse(self) -> np.ndarray:
        return self.solver @ self.basis.conj().T

    @property
    def coordinates(self) -> np.ndarray:
        """Of the columns, in `basis`."""
        return self._values[:, None] * self._right * self._lengths


def unpaired(rows: np.ndarray, parts: int) -> np.ndarray:
    """Each (real, imaginary) pair of rows as one complex row."""
    return rows if parts == 1 else rows[..., ::2, :] + 1j * rows[..., 1::2, :]


def folded(second_moments: np.ndarray, parts: int) -> np.ndarray:
    """From `E[e e']` of the real parts to `E[e e^H]`."""
    return unpaired(unpaired(second_moments, parts).mT.conj(), parts).mT.conj()


def with_infinities(inverse: np.ndarray, null: np.ndarray) -> np.ndarray:
    """The singular rule: the limit of `inv(J + eps I)`, from J's pseudo-inverse and null space."""
    if not null.any():
        return inverse
    limit = inverse.copy()
    for part, signs in [(limit.real, null.real), (limit.imag, null.imag)][
        : 1 + np.iscomplexobj(limit)
    ]:
        real = np.abs(signs) > 1e-8 * np.abs(null)
        part[...] = np.where(real, np.copysign(np.inf, signs), part)
    return limit
