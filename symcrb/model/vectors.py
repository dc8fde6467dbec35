"""Gaussian vectors, as users declare them."""

from functools import cache, cached_property, partial
from typing import Any, Self, TypeAlias

import numpy as np
import sympy as sp

from symcrb.algebra.matrices import entrywise
from symcrb.algebra.singular import nodes
from symcrb.compiler.matrices.expressions import held, mapped
from symcrb.errors import ModelError
from symcrb.model.declaration import Declaration
from symcrb.model.gaussian import read_gaussian, real_parts
from symcrb.model.matrix_gaussian import MatrixGaussian, is_small
from symcrb.model.names import Names, exact
from symcrb.model.observation import Observation

AnyMatrix: TypeAlias = sp.MatrixBase | sp.MatrixExpr


class _Vector(sp.ImmutableDenseMatrix):
    """A column of plain symbols that remembers its law. Arithmetic gives ordinary matrices."""

    name: str
    as_given: tuple[AnyMatrix, AnyMatrix]  # the mean, as a column, and the covariance
    _assumptions_of_entries: dict[str, bool]

    def __new__(cls, name: Any, mean: Any = None, cov: Any = None) -> Self:
        if mean is None and not isinstance(name, str):  # sympy converting an operand
            return sp.ImmutableMatrix(name)
        mean, cov = _matrix(mean, f"the mean of {name}"), _matrix(cov, f"the covariance of {name}")
        size = int(max(mean.shape))
        if min(mean.shape) != 1 or cov.shape != (size, size):
            raise ModelError(
                f"{name} needs a mean of n entries and an n x n covariance, "
                f"not shapes {mean.shape} and {cov.shape}"
            )
        entries = [sp.Symbol(f"{name}_{i}", **cls._assumptions_of_entries) for i in range(size)]
        vector = super()._fromrep(sp.ImmutableMatrix(entries)._rep)
        vector.name, vector.as_given = str(name), (mean if mean.cols == 1 else mean.T, cov)
        return vector

    @cached_property
    def mean(self) -> AnyMatrix:
        return self._immutable(self.as_given[0])

    @cached_property
    def cov(self) -> AnyMatrix:
        return self._immutable(self.as_given[1])

    def _immutable(self, matrix: AnyMatrix) -> AnyMatrix:
        """A small expression is written out, and a large one stays as it is."""
        small = is_small(*self.declaration.matrices)
        if not isinstance(matrix, sp.MatrixBase):
            return sp.ImmutableMatrix(matrix.as_explicit()) if small else matrix
        sparse = not small and 4 * len(matrix.todok()) < len(matrix)
        return (sp.ImmutableSparseMatrix if sparse else sp.ImmutableMatrix)._fromrep(matrix._rep)

    @classmethod
    def _new(cls, *args: Any, **options: Any) -> sp.ImmutableMatrix:
        return sp.ImmutableMatrix._new(*args, **options)

    @classmethod
    def _fromrep(cls, rep: Any) -> sp.ImmutableMatrix:
        return sp.ImmutableMatrix._fromrep(rep)

    @property
    def func(self) -> type:
        return sp.ImmutableMatrix

    @cached_property
    def declaration(self) -> "_Entries":
        return _Entries(self)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return type(self), (self.name, *self.as_given)


class GaussianVector(_Vector):
    """`GaussianVector(name, mean, cov)`: a real normal vector, used as a sympy column matrix.

    The mean and covariance may depend on the parameters, and may be matrix expressions.
    Entry i is the symbol `name_i`.
    """

    _assumptions_of_entries = {"real": True}  # noqa: RUF012


class ComplexGaussianVector(_Vector):
    """A circular complex normal vector, with `cov = E[(x - mean)(x - mean)^H]`."""

    _assumptions_of_entries = {"complex": True}  # noqa: RUF012


class _Entries(Declaration):
    def __init__(self, vector: _Vector) -> None:
        self.vector, self.circular = vector, isinstance(vector, ComplexGaussianVector)
        self.matrices = tuple(map(held, vector.as_given))

    @property
    def meanings(self) -> dict[sp.Symbol, sp.Expr]:
        if not self.circular:
            return {entry: entry for entry in self.vector}
        return {entry: re + sp.I * im for entry in self.vector for re, im in [real_parts(entry)]}

    @property
    def inputs(self) -> set[sp.Symbol]:
        return sp.Tuple(*self.matrices).free_symbols

    def read(self, names: Names) -> Observation:
        def inward(entry: sp.Expr) -> sp.Expr:
            return exact(entry.xreplace(names.twins))

        name, entries = self.vector.name, tuple(self.vector)
        if is_small(*self.matrices):
            mean, cov = (entrywise(m, inward) for m in (self.vector.mean, self.vector.cov))
            return read_gaussian(name, entries, mean, cov, self.circular)
        mean, cov = (mapped(matrix, inward) for matrix in self.matrices)
        listed = all(isinstance(matrix, sp.MatrixBase) for matrix in self.vector.as_given)
        return MatrixGaussian(name, entries, mean, cov, self.circular, listed)


def _matrix(entries: Any, what: str) -> AnyMatrix:
    """An explicit one is kept mutable, since an immutable one lists all its zeros."""
    if isinstance(entries, sp.MatrixBase):
        matrix = sp.Matrix._fromrep(entries._rep.copy())
    elif isinstance(matrix := entries, sp.MatrixExpr):
        shapes = (part.shape for part in nodes(matrix) if isinstance(part, sp.MatrixExpr))
        if shape := next((s for s in shapes if sp.Tuple(*s).free_symbols), None):
            raise ModelError(
                f"{what} has the symbolic shape {shape}. Give the size as a number, or "
                "use Sample(rv, n) for a symbolic number of like observations"
            )
    else:
        matrix = _read(entries, what)
    parts = set(matrix.values()) if isinstance(matrix, sp.MatrixBase) else [matrix]
    if not {sp.nan, sp.oo, -sp.oo, sp.zoo}.isdisjoint(nodes(sp.Tuple(*parts))):
        raise ModelError(f"{what} holds NaN or an infinity")
    return matrix


def _read(entries: Any, what: str) -> sp.Matrix:
    try:
        table = np.asarray(entries, dtype=object)
        table = table.reshape(len(table), -1)
        convert = cache(partial(sp.sympify, strict=True))
        known = {at: convert(table[at]) for at in zip(*np.nonzero(table != 0), strict=True)}
        return sp.Matrix.from_dok(*table.shape, {tuple(map(int, at)): e for at, e in known.items()})
    except (TypeError, ValueError):
        raise ModelError(f"{what} must be a matrix of numbers or sympy expressions") from None
