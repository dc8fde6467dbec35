"""A real normal vector. A complex one is its real parts, followed by its imaginary parts."""

from dataclasses import dataclass
from functools import cached_property

import sympy as sp

from symcrb.algebra.logs import derivative
from symcrb.algebra.matrices import inverse, log_determinant, symmetric, trace_of_product
from symcrb.algebra.probe import same
from symcrb.errors import ModelError
from symcrb.model.observation import Constraint, Observation


@dataclass(frozen=True)
class Gaussian(Observation):
    name: str
    symbols: tuple[sp.Symbol, ...]
    mean: sp.ImmutableMatrix
    cov: sp.ImmutableMatrix
    circular: bool = False
    constraints: tuple[Constraint, ...] = ()

    @property
    def inputs(self) -> set[sp.Symbol]:
        return self.mean.free_symbols | self.cov.free_symbols

    @cached_property
    def precision(self) -> sp.ImmutableMatrix:
        return inverse(self.cov)

    @property
    def _noise(self) -> sp.ImmutableMatrix:
        return sp.ImmutableMatrix(self.symbols) - self.mean

    @cached_property
    def log_density(self) -> sp.Expr:  # type: ignore[override]
        distance = self._noise.dot(self.precision * self._noise)
        return -(distance + log_determinant(self.cov) + len(self.symbols) * sp.log(2 * sp.pi)) / 2

    def score(self, parameter: sp.Symbol) -> sp.Expr:
        shift, change = self._derivatives(parameter)
        whitened = self.precision * self._noise
        spread = whitened.dot(change * whitened) - trace_of_product(self.precision, change)
        return shift.dot(whitened) + spread / 2

    def information(self, parameters: tuple[sp.Symbol, ...]) -> sp.ImmutableMatrix:
        """The ordinary Fisher information, by the Slepian-Bangs formula."""
        shifts, changes = zip(*map(self._derivatives, parameters), strict=True)
        pulls = [self.precision * shift for shift in shifts]
        ratios = [self.precision * change for change in changes]
        return symmetric(
            len(parameters),
            lambda i, j: shifts[i].dot(pulls[j]) + trace_of_product(ratios[i], ratios[j]) / 2,
        )

    def _derivatives(self, parameter: sp.Symbol) -> tuple[sp.ImmutableMatrix, ...]:
        return tuple(m.applyfunc(lambda e: derivative(e, parameter)) for m in (self.mean, self.cov))


def real_parts(symbol: sp.Symbol) -> tuple[sp.Symbol, sp.Symbol]:
    return sp.Symbol(f"re({symbol})", real=True), sp.Symbol(f"im({symbol})", real=True)


def read_gaussian(
    name: str, entries: sp.Matrix, mean: sp.Matrix, cov: sp.Matrix, circular: bool
) -> Gaussian:
    """The mean and covariance must already be in real symbols."""
    (mean, mean_im), (cov, cov_im) = _split(mean), _split(cov)
    if not circular and not (mean_im.is_zero_matrix and cov_im.is_zero_matrix):
        raise ModelError(f"the law of {name} is complex: declare it with ComplexGaussianVector")
    symbols = tuple(entries)
    if circular:
        symbols = sum(zip(*map(real_parts, entries), strict=True), ())
        mean = mean.col_join(mean_im)
        cov = cov.row_join(-cov_im).col_join(cov_im.row_join(cov)) / 2
    for i in range(cov.rows):
        for j in range(i):
            if not same(cov[i, j], cov[j, i]):
                kind = "Hermitian" if circular else "symmetric"
                at = (i % len(entries), j % len(entries))
                raise ModelError(f"the covariance of {name} is not {kind}: see its entry {at}")
    return Gaussian(name, symbols, mean, symmetric(cov.rows, lambda i, j: cov[j, i]), circular)


def _split(matrix: sp.ImmutableMatrix) -> tuple[sp.ImmutableMatrix, sp.ImmutableMatrix]:
    def parts(entry: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
        if not entry.has(sp.I):
            return entry, sp.S.Zero
        return sp.powsimp(sp.expand_mul(entry), combine="exp").as_real_imag(deep=False)

    pairs = [parts(entry) for entry in matrix]
    real, imaginary = (sp.ImmutableMatrix(*matrix.shape, side) for side in zip(*pairs, strict=True))
    return real, imaginary
