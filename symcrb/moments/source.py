"""What a `Problem` asks of its model: the candidates, and formulas or numbers for any question."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

import sympy as sp

from symcrb.model.linear.model import LinearModel
from symcrb.model.model import Model
from symcrb.model.names import Names
from symcrb.model.selection import Support, SupportLike
from symcrb.moments.bound import Bound
from symcrb.moments.declared.quantities import Quantity
from symcrb.moments.declared.source import DeclaredSource
from symcrb.moments.estimates import CellQuery
from symcrb.moments.request import Options
from symcrb.moments.result import Result


class Source(Protocol):
    """The methods that give `Names` also refuse what is wrongly declared."""

    params: Sequence[sp.Symbol]
    observations: Sequence[sp.Symbol]
    true: Support
    nuisance: tuple[sp.Symbol, ...]
    names: Names  # the known constants, at least
    vector_names: frozenset[str]  # those whose value is a whole vector, on the last axis

    @property
    def model(self) -> Model | LinearModel: ...

    @property
    def count(self) -> int:
        """Of the candidates; 0 if the rule is a function, which does not list them."""

    def candidates(self) -> Iterator[Support]: ...

    def candidate(self, members: SupportLike) -> Support: ...

    def queries(self) -> list[CellQuery]:
        """One for each of the rule's cells."""

    def describe(self, query: CellQuery) -> str:
        """What selects this cell, for its repr."""

    def cell_names(self, query: CellQuery) -> Names: ...

    def cell_formula(self, query: CellQuery, quantity: Quantity) -> Any: ...

    def evaluate_cell(
        self, query: CellQuery, values: Mapping[Any, Any], options: Options
    ) -> Result: ...

    def bound_names(self, bound: Bound) -> Names: ...

    def bound_formula(self, bound: Bound, kind: str) -> sp.ImmutableMatrix: ...

    def evaluate_bound(
        self, bound: Bound, values: Mapping[Any, Any], options: Options
    ) -> Result: ...

    def declared(self, topic: str, selecting: bool) -> DeclaredSource:
        """The same model by its densities, for a topic. The rule is kept only if `selecting`."""
