"""A circular complex normal scalar, as users declare it."""

from typing import Any, Self

import sympy as sp

from symcrb.errors import ModelError
from symcrb.model.declaration import Declaration
from symcrb.model.gaussian import read_gaussian, real_parts
from symcrb.model.names import Names, as_sympy, exact
from symcrb.model.observation import Observation


class ComplexNormal(sp.Symbol):
    """`ComplexNormal(name, mean, variance)`: circular, with `variance = E|x - mean|^2`.

    It is used as a complex symbol.
    """

    mean: sp.Expr
    variance: sp.Expr

    def __new__(cls, name: str, mean: Any, variance: Any) -> Self:
        symbol = sp.Symbol.__xnew__(cls, name, complex=True)  # past the cache, which goes by name
        symbol.mean = _scalar(mean, f"the mean of {name}")
        symbol.variance = _scalar(variance, f"the variance of {name}")
        if symbol.variance.is_positive is False:
            raise ModelError(f"the variance of {name} must be positive, not {variance}")
        return symbol

    @property
    def declaration(self) -> Declaration:
        return _Circular(self)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return type(self), (self.name, self.mean, self.variance)


class _Circular(Declaration):
    def __init__(self, variable: ComplexNormal) -> None:
        self.law = sp.Tuple(variable.mean, variable.variance)
        self.symbol = sp.Symbol(variable.name, complex=True)

    @property
    def meanings(self) -> dict[sp.Symbol, sp.Expr]:
        real, imaginary = real_parts(self.symbol)
        return {self.symbol: real + sp.I * imaginary}

    @property
    def inputs(self) -> set[sp.Symbol]:
        return self.law.free_symbols

    @property
    def positive(self) -> set[sp.Expr]:
        return {self.law[1]}

    def read(self, names: Names) -> Observation:
        law = exact(self.law.xreplace(names.twins))
        entries, mean, variance = (sp.ImmutableMatrix([part]) for part in (self.symbol, *law))
        return read_gaussian(self.symbol.name, entries, mean, variance, True)


def _scalar(value: Any, what: str) -> sp.Expr:
    scalar = as_sympy(value, what)
    if not isinstance(scalar, sp.Expr) or scalar.is_Matrix or scalar.has(sp.oo, -sp.oo, sp.zoo):
        raise ModelError(f"{what} must be one finite number or expression, not {value!r}")
    return scalar
