"""An observation as the user declared it, before its law is read."""

from abc import ABC, abstractmethod

import sympy as sp
from sympy.stats.rv import RandomSymbol

from symcrb.errors import ModelError
from symcrb.model.families import arguments, plain_symbol, read_scalar
from symcrb.model.names import Names
from symcrb.model.observation import Observation


class Declaration(ABC):
    """Each of our own kinds of observation has one, as its `declaration`."""

    @property
    @abstractmethod
    def meanings(self) -> dict[sp.Symbol, sp.Expr]:
        """The plain symbols that results hold, each in terms of real ones."""

    @property
    def variables(self) -> dict[RandomSymbol, sp.Symbol]:
        """The random variables by which users may name those symbols too."""
        return {}

    @property
    @abstractmethod
    def inputs(self) -> set[sp.Symbol]:
        """The parameters and constants that it mentions."""

    @property
    def positive(self) -> set[sp.Expr]:
        """The inputs that its law needs to be positive."""
        return set()

    @abstractmethod
    def read(self, names: Names) -> Observation: ...


class RandomVariable(Declaration):
    def __init__(self, variable: RandomSymbol) -> None:
        self.variable, self.symbol = variable, plain_symbol(variable)

    @property
    def meanings(self) -> dict[sp.Symbol, sp.Expr]:
        return {self.symbol: self.symbol}

    @property
    def variables(self) -> dict[RandomSymbol, sp.Symbol]:
        return {self.variable: self.symbol}

    @property
    def inputs(self) -> set[sp.Symbol]:
        return sp.Tuple(*arguments(self.variable)).free_symbols

    @property
    def positive(self) -> set[sp.Expr]:
        if not any(arg.is_Symbol for arg in arguments(self.variable)):
            return set()
        demands = [
            c.canonical for c, _ in read_scalar(self.variable).constraints if c.is_Relational
        ]
        return {d.lhs for d in demands if isinstance(d, sp.Gt) and d.rhs == 0}

    def read(self, names: Names) -> Observation:
        scalar = read_scalar(self.variable)
        if scalar.density.has(sp.DiracDelta):
            raise ModelError(
                f"the density of {self.variable} has an atom, a DiracDelta, which an observation "
                "may not have. Declare the variable before it is censored, and the censoring as a "
                "region"
            )
        return scalar.xreplace(names.twins)


def declaration_of(observation: object) -> Declaration:
    if isinstance(observation, RandomSymbol):
        return RandomVariable(observation)
    if isinstance(declaration := getattr(observation, "declaration", None), Declaration):
        return declaration
    raise ModelError(
        f"{observation!r} is not an observation. Give a sympy.stats random variable, a Sample or a "
        "GaussianVector; a function of one belongs in a region or an estimator"
    )
