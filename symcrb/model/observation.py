"""What every kind of observation offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import fields, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import sympy as sp
from sympy.logic.boolalg import Boolean

from symcrb.algebra.logs import derivative
from symcrb.algebra.matrices import entrywise
from symcrb.algebra.singular import Pinned, described, divisors, pinned_to
from symcrb.errors import ModelError


class Constraint(NamedTuple):
    """What a family demands of its parameters, and how to say so."""

    condition: Boolean
    message: str


class Observation(ABC):
    """A frozen dataclass of sympy objects, independent of every other observation."""

    symbols: tuple[sp.Symbol, ...]
    log_density: sp.Expr
    constraints: tuple[Constraint, ...]

    @property
    @abstractmethod
    def inputs(self) -> set[sp.Symbol]:
        """The parameters and constants that its law depends on."""

    @property
    def single(self) -> "Observation":
        """One copy, if this is a sample."""
        return self

    @property
    def is_whole(self) -> bool:
        """Whether all of it is seen. If not, its law is not its likelihood."""
        return self.single is self or self.single.is_whole

    @property
    def log_likelihood(self) -> sp.Expr:
        """Of what is seen, up to a term without parameters. `score` is its gradient."""
        return self.log_density

    def score(self, parameter: sp.Symbol) -> sp.Expr:
        return derivative(self.log_density, parameter)

    @cached_property
    def divisors(self) -> set[sp.Expr]:
        """Where one is zero, its law or its score is only a limit."""
        return divisors(self.formulas, self.symbols)

    @property
    @abstractmethod
    def formulas(self) -> sp.Tuple:
        """Its law, as it was declared."""

    def xreplace(self, rule: Mapping[Any, Any]) -> Self:
        rule = {old: new for old, new in rule.items() if old != new}
        return self._changed(lambda part: _replaced(part, rule)) if rule else self

    def pinned(self, pinned: Pinned) -> Self:
        """With these values put in, by way of limits where it must be."""
        if not any(symbol in self.inputs for symbol, _ in pinned):
            return self
        law = self._changed(lambda part: pinned_to(part, pinned))
        if law.formulas.has(sp.nan, sp.zoo):
            raise ModelError(
                f"the law of {self.symbols[0]} divides by zero when {described(pinned)}"
            )
        return law

    def with_null(self, null: Mapping[sp.Symbol, sp.Expr] | Iterable[sp.Symbol]) -> Self:
        """With these at their null values, or at zero; as a limit if it then divides by zero."""
        null = null if isinstance(null, Mapping) else dict.fromkeys(null, sp.S.Zero)
        if any(divisor.xreplace(null) == 0 for divisor in (self.divisors if null else ())):
            with suppress(ModelError):
                return self.pinned(tuple(null.items()))
        return self.xreplace(null)

    def _changed(self, change: Callable[[Any], Any]) -> Self:
        def changed(part: Any) -> Any:
            if isinstance(part, Constraint):
                return part._replace(condition=change(part.condition))
            if isinstance(part, tuple):
                return tuple(map(changed, part))
            if isinstance(part, Observation):
                return part._changed(change)
            return change(part) if isinstance(part, sp.Basic) else part

        mine: Any = self
        return replace(mine, **{f.name: changed(getattr(self, f.name)) for f in fields(mine)})


def _replaced(part: Any, rule: Mapping[Any, Any]) -> Any:
    return entrywise(part, lambda e: e.xreplace(rule)) if part.is_Matrix else part.xreplace(rule)
