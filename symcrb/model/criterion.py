"""An information criterion, for a model that is declared by its densities."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import sympy as sp

from symcrb.errors import ModelError
from symcrb.model.model import Model
from symcrb.model.sample import Repeated
from symcrb.model.selection import Support

_ANY_COUNT = 100  # at which a penalty shows its constants


@dataclass(frozen=True, eq=False)
class InformationCriterion:
    """The least `-2 log(maximised likelihood) + penalty(N, size)` wins, and of equals the first."""

    model: Model
    supports: Sequence[Support]
    penalty: Callable[[Any, int], sp.Expr]

    @cached_property
    def symbols(self) -> set[sp.Symbol]:
        """The constants of the penalty, as the user wrote them."""
        symbols = sp.Tuple(*self.penalties(_ANY_COUNT)).free_symbols
        unknowns = {symbol.name for symbol in self.model.params + self.model.nuisance}
        for symbol in symbols:
            if symbol.name in unknowns or symbol.name in self.model.names.observed:
                raise ModelError(f"the penalty tau may use only known constants, not {symbol}")
        return symbols

    @property
    def count(self) -> sp.Expr:
        """N: the members of the samples or, if there is none, the scalar entries."""
        seen = (law for law in self.model.free if self.model.hidden.isdisjoint(law.symbols))
        sizes = [law.size for law in seen if isinstance(law, Repeated)]
        return sp.Add(*sizes) if sizes else sp.Integer(len(self.model.declared_symbols))

    def penalties(self, count: int | sp.Expr) -> list[sp.Expr]:
        return [self.penalty(count, len(support)) for support in self.supports]
