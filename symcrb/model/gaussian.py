"""A real normal vector. A complex one is its real parts, followed by its imaginary parts."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import sympy as sp

from symcrb.algebra.logs import derivative
from symcrb.algebra.matrices import (
    entrywise,
    inverse,
    log_determinant,
    product,
    symmetric,
    trace_of_product,
)
from symcrb.algebra.parts import parts
from symcrb.algebra.probe import same
from symcrb.algebra.singular import Pinned, pinned_to
from symcrb.algebra.terms import tidy
from symcrb.errors import ModelError
from symcrb.model.observation import Constraint, Observation
from symcrb.special import InverseForm, InverseTrace


@dataclass(frozen=True)
class Gaussian(Observation):
    name: str
    symbols: tuple[sp.Symbol, ...]
    mean: sp.ImmutableMatrix
    cov: sp.ImmutableMatrix
    complex_cov: sp.ImmutableMatrix | None = None  # as declared, for a circular vector
    constraints: tuple[Constraint, ...] = ()

    @property
    def circular(self) -> bool:
        return self.complex_cov is not None

    @property
    def inputs(self) -> set[sp.Symbol]:
        return self.formulas.free_symbols

    @cached_property
    def formulas(self) -> sp.Tuple:
        return sp.Tuple(*dict.fromkeys([*self.mean.values(), *self.cov.values()]))

    @cached_property
    def log_density(self) -> sp.Expr:
        noise = self._noise
        weighted = self._solve(noise) if self._precision is None else self._precision * noise
        distance = noise.dot(weighted)
        return -(distance + log_determinant(self.cov) + len(noise) * sp.log(2 * sp.pi)) / 2

    def score(self, parameter: sp.Symbol) -> sp.Expr:
        shift, change = (_derivative(matrix, parameter) for matrix in (self.mean, self.cov))
        noise, size = self._noise, len(self.symbols)
        if self._precision is not None:
            ratio = product(self._precision, change)
            square = product(ratio, self._precision).todok()
            spread = sp.Add(*(entry * noise[i] * noise[j] for (i, j), entry in square.items()))
            return noise.dot(self._solve(shift)) + (spread - tidy(ratio.trace())) / 2
        # Term by term, so that the matrix is not repeated inside a product of inverses.
        units = {
            (i, j): sp.ImmutableMatrix.from_dok(size, size, {(i, j): 1})
            for j in range(size)
            for i in range(j + 1)
        }
        squares = (
            InverseTrace(self.cov, change, unit) * noise[i] * noise[j] / (1 + (i == j))
            for (i, j), unit in units.items()
        )
        return noise.dot(self._solve(shift)) + sp.Add(*squares) - InverseTrace(self.cov, change) / 2

    def information(
        self, parameters: tuple[sp.Symbol, ...], pinned: Pinned = ()
    ) -> sp.ImmutableMatrix:
        """The ordinary Fisher information, by the Slepian-Bangs formula."""
        return pinned_to(self._information(parameters), pinned)

    def _information(self, parameters: tuple[sp.Symbol, ...]) -> sp.ImmutableMatrix:
        shifts = [_derivative(self.mean, parameter) for parameter in parameters]
        if self._precision is None:
            R, share = (self.cov, sp.S.Half) if self.complex_cov is None else (self.complex_cov, 1)
            changes = [_derivative(R, parameter) for parameter in parameters]
            return symmetric(
                len(parameters),
                lambda i, j: (
                    InverseForm(self.cov, shifts[i], shifts[j])
                    + share * InverseTrace(R, changes[i], changes[j])
                ),
            )
        pulls = list(map(self._solve, shifts))
        ratios = [
            product(self._precision, _derivative(self.cov, parameter)) for parameter in parameters
        ]
        return symmetric(
            len(parameters),
            lambda i, j: tidy(
                product(shifts[i].T, pulls[j])[0] + trace_of_product(ratios[i], ratios[j]) / 2
            ),
        )

    @cached_property
    def _precision(self) -> sp.ImmutableMatrix | None:
        return inverse(self.cov)

    @property
    def _noise(self) -> sp.ImmutableMatrix:
        return sp.ImmutableMatrix(self.symbols) - self.mean

    def _solve(self, column: sp.ImmutableMatrix) -> sp.ImmutableMatrix:
        if self._precision is not None:
            return product(self._precision, column)
        unit = sp.eye(len(column))
        return sp.ImmutableMatrix(
            [InverseForm(self.cov, unit[:, i], column) for i in range(len(column))]
        )


def _derivative(matrix: sp.ImmutableMatrix, parameter: sp.Symbol) -> sp.ImmutableMatrix:
    return entrywise(matrix, lambda entry: derivative(entry, parameter))


def real_parts(symbol: sp.Symbol) -> tuple[sp.Symbol, sp.Symbol]:
    return sp.Symbol(f"re({symbol})", real=True), sp.Symbol(f"im({symbol})", real=True)


def real_symbols(entries: Sequence[sp.Symbol], circular: bool) -> tuple[sp.Symbol, ...]:
    return sum(zip(*map(real_parts, entries), strict=True), ()) if circular else tuple(entries)


def read_gaussian(
    name: str, entries: Sequence[sp.Symbol], mean: sp.Matrix, cov: sp.Matrix, circular: bool
) -> Gaussian:
    """The mean and covariance must already be in real symbols."""
    complex_cov = cov if circular else None
    (mean, mean_im), (cov, cov_im) = _split(mean), _split(cov)
    if not circular and not (mean_im.is_zero_matrix and cov_im.is_zero_matrix):
        raise ModelError(f"the law of {name} is complex: declare it with ComplexGaussianVector")
    symbols, size = real_symbols(entries, circular), len(entries)
    if circular:
        mean = mean.col_join(mean_im)
        cov = cov.row_join(-cov_im).col_join(cov_im.row_join(cov)) / 2
    known = cov.todok()
    lower = {(max(at), min(at)): known.get((max(at), min(at)), sp.S.Zero) for at in known}
    for (i, j), entry in sorted(lower.items()):
        if not same(entry, known.get((j, i), sp.S.Zero), rounding=True):
            kind = "Hermitian" if circular else "symmetric"
            at = (i % size, j % size)
            raise ModelError(f"the covariance of {name} is not {kind}: see its entry {at}")
    mirrored = lower | {(j, i): entry for (i, j), entry in lower.items()}
    cov = sp.ImmutableMatrix.from_dok(*cov.shape, mirrored)
    return Gaussian(name, symbols, mean, cov, complex_cov)


def _split(matrix: sp.ImmutableMatrix) -> tuple[sp.ImmutableMatrix, sp.ImmutableMatrix]:
    halves = cache(lambda entry: parts(sp.expand_mul(entry) if entry.has(sp.I) else entry))
    return entrywise(matrix, lambda e: halves(e)[0]), entrywise(matrix, lambda e: halves(e)[1])
