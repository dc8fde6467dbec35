"""Gaussian vectors, as users declare them."""

from functools import cache, partial
from typing import Any, Self

import numpy as np
import sympy as sp

from symcrb.algebra.matrices import entrywise
from symcrb.errors import ModelError
from symcrb.model.declaration import Declaration
from symcrb.model.gaussian import read_gaussian, real_parts
from symcrb.model.names import Names, exact
from symcrb.model.observation import Observation


class _Vector(sp.ImmutableDenseMatrix):
    """A column of plain symbols that remembers its law. Arithmetic gives ordinary matrices."""

    name: str
    mean: sp.ImmutableMatrix
    cov: sp.ImmutableMatrix
    _assumptions_of_entries: dict[str, bool]

    def __new__(cls, name: Any, mean: Any = None, cov: Any = None) -> Self:
        if mean is None and not isinstance(name, str):  # sympy converting an operand
            return sp.ImmutableMatrix(name)
        mean, cov = _matrix(mean, f"the mean of {name}"), _matrix(cov, f"the covariance of {name}")
        if min(mean.shape) != 1 or cov.shape != (len(mean), len(mean)):
            raise ModelError(
                f"{name} needs a mean of n entries and an n x n covariance, "
                f"not shapes {mean.shape} and {cov.shape}"
            )
        entries = [
            sp.Symbol(f"{name}_{i}", **cls._assumptions_of_entries) for i in range(len(mean))
        ]
        vector = super()._fromrep(sp.ImmutableMatrix(entries)._rep)
        vector.name, vector.mean, vector.cov = str(name), mean.reshape(len(mean), 1), cov
        return vector

    @classmethod
    def _new(cls, *args: Any, **options: Any) -> sp.ImmutableMatrix:
        return sp.ImmutableMatrix._new(*args, **options)

    @classmethod
    def _fromrep(cls, rep: Any) -> sp.ImmutableMatrix:
        return sp.ImmutableMatrix._fromrep(rep)

    @property
    def func(self) -> type:
        return sp.ImmutableMatrix

    @property
    def declaration(self) -> Declaration:
        return _Entries(self)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return type(self), (self.name, self.mean, self.cov)


class GaussianVector(_Vector):
    """`GaussianVector(name, mean, cov)`: a real normal vector, used as a sympy column matrix.

    The mean and covariance may depend on the parameters. Entry i is the symbol `name_i`.
    """

    _assumptions_of_entries = {"real": True}  # noqa: RUF012


class ComplexGaussianVector(_Vector):
    """A circular complex normal vector, with `cov = E[(x - mean)(x - mean)^H]`."""

    _assumptions_of_entries = {"complex": True}  # noqa: RUF012


class _Entries(Declaration):
    def __init__(self, vector: _Vector) -> None:
        self.vector, self.circular = vector, isinstance(vector, ComplexGaussianVector)

    @property
    def meanings(self) -> dict[sp.Symbol, sp.Expr]:
        if not self.circular:
            return {entry: entry for entry in self.vector}
        return {entry: re + sp.I * im for entry in self.vector for re, im in [real_parts(entry)]}

    @property
    def inputs(self) -> set[sp.Symbol]:
        return sp.Tuple(*{*self.vector.mean.values(), *self.vector.cov.values()}).free_symbols

    def read(self, names: Names) -> Observation:
        mean, cov = (
            entrywise(matrix, lambda entry: exact(entry.xreplace(names.twins)))
            for matrix in (self.vector.mean, self.vector.cov)
        )
        return read_gaussian(self.vector.name, self.vector, mean, cov, self.circular)


def _matrix(entries: Any, what: str) -> sp.ImmutableMatrix:
    if isinstance(entries, sp.MatrixExpr):
        if not all(sp.sympify(length).is_Integer for length in entries.shape):
            raise ModelError(
                f"{what} has the symbolic shape {entries.shape}. Give the size as a number, or "
                "use Sample(rv, n) for a symbolic number of like observations"
            )
        entries = entries.as_explicit()
    matrix = (
        sp.ImmutableMatrix(entries) if isinstance(entries, sp.MatrixBase) else _read(entries, what)
    )
    if any(entry.has(sp.nan, sp.oo, -sp.oo, sp.zoo) for entry in set(matrix.values())):
        raise ModelError(f"{what} holds NaN or an infinity")
    return matrix


def _read(entries: Any, what: str) -> sp.ImmutableMatrix:
    try:
        table = np.asarray(entries, dtype=object)
        table = table.reshape(len(table), -1)
        convert = cache(partial(sp.sympify, strict=True))
        known = {at: convert(table[at]) for at in zip(*np.nonzero(table != 0), strict=True)}
        return sp.ImmutableMatrix.from_dok(
            *table.shape, {tuple(map(int, at)): e for at, e in known.items()}
        )
    except (TypeError, ValueError):
        raise ModelError(f"{what} must be a matrix of numbers or sympy expressions") from None
