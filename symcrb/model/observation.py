"""What every kind of observation offers."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any, NamedTuple, Self

import sympy as sp
from sympy.logic.boolalg import Boolean

from symcrb.algebra.logs import derivative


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

    def score(self, parameter: sp.Symbol) -> sp.Expr:
        return derivative(self.log_density, parameter)

    def xreplace(self, rule: Mapping[Any, Any]) -> Self:
        mine: Any = self
        return replace(
            mine, **{f.name: _replaced(getattr(self, f.name), rule) for f in fields(mine)}
        )


def _replaced(part: Any, rule: Mapping[Any, Any]) -> Any:
    if isinstance(part, Constraint):
        return part._replace(condition=part.condition.xreplace(rule))
    if isinstance(part, tuple):
        return tuple(_replaced(item, rule) for item in part)
    return part.xreplace(rule) if isinstance(part, sp.Basic | Observation) else part
