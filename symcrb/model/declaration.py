"""An observation as the user declared it, before its law is read."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from functools import cached_property

import sympy as sp
from sympy.stats.rv import RandomSymbol

from symcrb.errors import ModelError
from symcrb.model.censored import Censored
from symcrb.model.families import arguments, plain_symbol, read_scalar
from symcrb.model.gaussian import real_parts
from symcrb.model.names import Names
from symcrb.model.observation import Observation
from symcrb.model.scalar import Scalar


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
    def parts(self) -> dict[sp.Expr, sp.Expr]:
        """The way back from `meanings`. Unless overridden, they split complex symbols."""
        split = (symbol for symbol, meaning in self.meanings.items() if meaning != symbol)
        return {
            part: take(symbol)
            for symbol in split
            for part, take in zip(real_parts(symbol), (sp.re, sp.im), strict=True)
        }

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

    @cached_property
    def variables(self) -> dict[RandomSymbol, sp.Symbol]:
        if not sp.Tuple(*arguments(self.variable)).has(sp.Piecewise):
            return {self.variable: self.symbol}
        # In a Piecewise's condition, sympy splits a variable whose own density has cases.
        split = sp.Piecewise((1, self.variable > sp.Dummy()), (0, True)).atoms(RandomSymbol)
        return dict.fromkeys([self.variable, *split], self.symbol)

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

    def read(self, names: Names) -> Scalar:
        scalar = read_scalar(self.variable)
        if scalar.density.has(sp.DiracDelta):
            raise ModelError(
                f"the density of {self.variable} has an atom, a DiracDelta, which an observation "
                "may not have. Declare the variable, and then what is seen of it, such as Max(y, 0)"
            )
        return scalar.xreplace(names.twins)


class FunctionOfVariable(RandomVariable):
    """Only `seen` is observed. Its other random variables are `known`: observed themselves."""

    def __init__(self, seen: sp.Expr, known: Collection[RandomSymbol]) -> None:
        new = seen.atoms(RandomSymbol) - set(known)
        if len(new) > 1:  # the conditions of a second stage look at the first
            values = seen.replace(
                sp.Piecewise, lambda *cases: sp.Function("f")(*(c[0] for c in cases))
            )
            new = new & values.atoms(RandomSymbol) or new
        if len(new) != 1:
            cause = (
                f"ties {' and '.join(sorted(map(str, new)))}: list all but one as observations too"
                if new
                else "has no random variable of its own: use it in a region or an estimator"
            )
            raise ModelError(f"an observation shows part of one variable, but {seen} {cause}")
        super().__init__(new.pop())
        self.seen = seen

    @property
    def inputs(self) -> set[sp.Symbol]:
        plain = self.seen.xreplace({v: plain_symbol(v) for v in self.seen.atoms(RandomSymbol)})
        return super().inputs | (
            plain.free_symbols - set(map(plain_symbol, self.seen.atoms(RandomSymbol)))
        )

    def read(self, names: Names) -> Scalar:
        names.covering([self.seen])  # it refuses a variable that is not observed
        return Censored.of(super().read(names), names.inward(self.seen))


def declaration_of(observation: object, known: Collection[RandomSymbol] = ()) -> Declaration:
    if isinstance(observation, RandomSymbol):
        return RandomVariable(observation)
    if isinstance(declaration := getattr(observation, "declaration", None), Declaration):
        return declaration
    if (
        isinstance(observation, sp.Expr)
        and observation.has(RandomSymbol)
        and not observation.is_Matrix
    ):
        return FunctionOfVariable(observation, known)
    raise ModelError(
        f"{observation!r} is not an observation. Give a sympy.stats random variable, a function of "
        "one such as Min(t, C), a Sample or a GaussianVector"
    )
