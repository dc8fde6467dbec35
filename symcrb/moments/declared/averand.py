"""A bound or a risk at one point of a sweep, as a function of the unknowns that have priors."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from symcrb.errors import AccuracyError, LimitError, NoFormulaError
from symcrb.model.names import Names
from symcrb.moments.bound import Bound
from symcrb.moments.declared.missed import MissedPart
from symcrb.moments.estimates import CellQuery
from symcrb.moments.named_values import Named
from symcrb.moments.quadrature.special_points import Values
from symcrb.moments.request import Options, Request, first_willing
from symcrb.moments.result import Result


class Evaluator(Protocol):
    """The part of a `Source` that an average uses."""

    vector_names: frozenset[str]

    def queries(self) -> list[CellQuery]: ...

    def cell_names(self, query: CellQuery) -> Names: ...

    def bound_names(self, bound: Bound) -> Names: ...

    def rough_log_probability(self, query: CellQuery, values: Named) -> np.ndarray:
        """Good enough to show how far off the cell is. It is never sampled."""

    def evaluate_bound(self, bound: Bound, values: Named, options: Options) -> Result: ...


class Averand(NamedTuple):
    """Its functions take a row for each draw, with a column for each unknown that is averaged."""

    source: Evaluator
    bound: Bound
    values: Callable[[np.ndarray | None], Named]  # None leaves those unknowns out
    missable: Callable[[np.ndarray], np.ndarray]  # each parameter's size, or 0 if it is always kept
    constants: Values
    null: float  # the first unknown's value when it is not selected, near which results turn fast
    patience: float  # seconds for two panels, past which sampling is likely the quicker

    def at(self, rows: np.ndarray, options: Options) -> Result:
        plain = replace(self.bound, averaged=())
        values = self._named(self.source.bound_names(plain), rows)
        return self.source.evaluate_bound(plain, values, options)

    def log_probabilities(self, rows: np.ndarray) -> np.ndarray:
        """With a column for each cell that the result depends on."""
        source, bound, columns = self.source, self.bound, [np.zeros(len(rows))]
        if bound.uses_rule and bound.priors:
            raise NoFormulaError("a cell's probability is itself an average")
        try:
            queries = [bound.cell] if bound.cell else source.queries() if bound.uses_rule else []
        except LimitError as limit:
            raise NoFormulaError(str(limit)) from None
        for query in (CellQuery(query.support, query.event) for query in queries):
            values = self._named(source.cell_names(query), rows)
            columns.append(np.broadcast_to(source.rough_log_probability(query, values), len(rows)))
        return np.column_stack(columns)

    def worst_misses(self, rows: np.ndarray) -> np.ndarray | float:
        """What leaving each parameter out would typically add to its MSE."""
        bound = self.bound
        if bound.cell or not (bound.uses_rule and bound.counts_misses):
            return 0.0
        return np.inf if bound.priors else np.median(np.atleast_2d(self.missable(rows)), 0) ** 2

    def with_misses(self, msse: np.ndarray, request: Request) -> Result:
        """The average MSE's diagonal, from that of the MSSE."""
        bound = self.bound
        part = MissedPart(averaged=bound.random, msse=tuple(msse), counted=bound.supports)
        values = self._named(self.source.bound_names(part), None)
        return self.source.evaluate_bound(part, values, Options(*request))

    def _named(self, names: Names, rows: np.ndarray | None) -> Named:
        wanted = {symbol.name for symbol in names.twins} | self.source.vector_names
        return {name: value for name, value in self.values(rows).items() if name in wanted}


def exactly(evaluate: Callable[[Options], Result], rtol: float = 0.5) -> Result:
    """By formula or by quadrature, or else it declines. The default rtol is for a rough look."""
    options = (Options(method, rtol) for method in ("formula", "quadrature"))
    try:
        return first_willing(partial(evaluate, each) for each in options)
    except AccuracyError as failure:
        raise NoFormulaError(str(failure)) from None
