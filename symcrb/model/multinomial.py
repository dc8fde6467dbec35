"""`stats.Multinomial`, read as a sample of categories whose counts alone are used."""

from dataclasses import dataclass, replace
from typing import Any

import sympy as sp
from sympy.stats.joint_rv import JointRandomSymbol
from sympy.stats.joint_rv_types import MultinomialDistribution

from symcrb.algebra.logs import log_of
from symcrb.algebra.probe import same
from symcrb.errors import ModelError
from symcrb.model.declaration import Declaration
from symcrb.model.families import listed_law
from symcrb.model.names import Names, exact
from symcrb.model.observation import Observation
from symcrb.model.sample import Repeated, SampleSum


@dataclass(frozen=True)
class Counts(Repeated):
    """What is seen of this sample is how many of its members fall in each category."""

    @property
    def counts(self) -> list[sp.Expr]:
        return [self.sum(_is(self.symbols[0], value)) for value, _ in self.copy.table]  # type: ignore[attr-defined]


class Multinomial(Declaration):
    """The count `x[i]` is the symbol `x_i` in results."""

    def __init__(self, variable: JointRandomSymbol) -> None:
        law = getattr(variable.pspace, "distribution", None)
        if not isinstance(law, MultinomialDistribution):
            raise ModelError(
                f"{variable} is a joint random variable. Of those, only stats.Multinomial is an "
                "observation; a normal vector is declared with GaussianVector"
            )
        self.variable, self.category = variable, sp.Symbol(variable.name, real=True)
        self.size, self.chances = exact(law.args[0]), exact(sp.Tuple(*law.args[1]))
        self.counts = [
            SampleSum(_is(self.category, i), self.size, [self.category])
            for i in range(len(self.chances))
        ]

    @property
    def meanings(self) -> dict[sp.Symbol, sp.Expr]:
        named = enumerate(self.counts)
        return {sp.Symbol(f"{self.category}_{i}", real=True): count for i, count in named}

    @property
    def variables(self) -> dict[Any, sp.Expr]:
        entries = {f"{self.category}[{i}]": count for i, count in enumerate(self.counts)}
        return entries | dict.fromkeys([self.variable, self.category.name], self.category)

    @property
    def parts(self) -> dict[sp.Expr, sp.Expr]:
        return {count: symbol for symbol, count in self.meanings.items()}

    @property
    def inputs(self) -> set[sp.Symbol]:
        return self.chances.free_symbols | self.size.free_symbols

    @property
    def positive(self) -> set[sp.Expr]:
        return {self.size}

    def read(self, names: Names) -> Observation:
        chances, x = self.chances.xreplace(names.twins), self.category
        if not same(sp.Add(*chances), sp.S.One, rounding=True):
            raise ModelError(
                f"the probabilities of {self.variable} add up to {sp.Add(*chances)}: write the "
                "last as 1 less the others"
            )
        law = listed_law(x, dict(enumerate(chances)))
        # Linear in the counts, as its likelihood is usually written.
        log_density = sp.Add(*(_is(x, i) * log_of(p) for i, p in enumerate(chances) if p != 0))
        return Counts(replace(law, log_density=log_density), self.size.xreplace(names.twins))


def _is(category: sp.Symbol, value: sp.Expr | int) -> sp.Expr:
    return sp.Piecewise((1, sp.Eq(category, value)), (0, True))
