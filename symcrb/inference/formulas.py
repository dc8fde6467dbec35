"""Moments of some observations given an event, at values of the parameters that a search tries."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import sympy as sp
from sympy.logic.boolalg import Boolean

from symcrb.algebra.singular import Pinned
from symcrb.compiler.kernels import symbols_of
from symcrb.deadline import kept
from symcrb.model.observation import Observation
from symcrb.model.sample import SampleSum
from symcrb.moments.declared.exact import Exact, undefined
from symcrb.moments.declared.sweep import Sweep
from symcrb.moments.formula.conditioned import Conditioned
from symcrb.moments.quadrature.numbers import Wanted
from symcrb.moments.quadrature.special_points import Values
from symcrb.moments.request import Options, Request
from symcrb.moments.result import Result
from symcrb.moments.sampling.declared.expressions import Batch


class Conditional:
    """`formula` is given the law of the observations in each of the events, and makes one result.

    As for a bound, it is evaluated in closed form or by quadrature, and special values of the
    constants are derived again. Making one raises NoFormulaError if it has no formula.
    """

    def __init__(
        self,
        laws: Sequence[Observation],
        events: Sequence[Boolean],
        formula: Callable[..., Any],
        rtol: float | None = None,
    ) -> None:
        self.laws, self.events, self.formula = laws, events, formula
        self.options = Options(rtol=rtol)
        self._wanted = kept(self._derive, 64)
        derived = self._wanted(True, ())["result"]
        self.inputs = symbols_of(derived.formula, *derived.provisos, *events)
        self.inputs |= set().union(*(law.inputs for law in laws))
        self.inputs -= {symbol for law in laws for symbol in law.symbols}

    def _derive(self, closed: bool, pinned: Pinned) -> Mapping[str, Wanted]:
        given = [Conditioned(self.laws, event, closed, pinned) for event in self.events]
        formula = self.formula(*given)
        for law in given:
            formula = law.guarded(formula)
        provisos = set().union(*(law.provisos for law in given))
        return {"result": Wanted(formula, formula.is_Matrix, formula.is_Matrix, provisos=provisos)}

    def __call__(self, batch: Batch, count: int) -> np.ndarray:
        """(count, ...). The batch has a column for each symbol that varies."""
        values = {s: a[:, 0] if a.ndim else a for s, a in batch.items() if s in self.inputs}
        divisors = set().union(*(law.divisors for law in self.laws))
        sweep = Sweep(dict.fromkeys(["formula", "quadrature"], self._route), divisors, self.options)
        found = np.asarray(sweep.evaluate(values).result)
        is_shared = not any(array.ndim for array in values.values())
        return np.broadcast_to(found, (count, *found.shape[not is_shared :]))

    def _route(self, values: Values, request: Request, pinned: Pinned) -> Result:
        exact = Exact(self._wanted, values, request, pinned)
        axes = max((array.ndim for array in values.values()), default=0)
        exact.pass_on(undefined(exact.found.values(), axes))
        return Result(request.method, exact.found)


def held_still(
    event: Boolean, laws: Sequence[Observation]
) -> tuple[Boolean, dict[sp.Symbol, sp.Expr]]:
    """The event with the data of these laws as constants, and what each of those stands for."""
    symbols = {symbol for law in laws for symbol in law.symbols}
    sums = [node for node in sp.ordered(event.atoms(SampleSum)) if symbols.issuperset(node.symbols)]
    names = {node: sp.Symbol(f"observed sum {k}", real=True) for k, node in enumerate(sums)}
    event = event.xreplace(names)
    names |= {s: sp.Symbol(f"observed {s}", real=True) for s in symbols & event.free_symbols}
    return event.xreplace(names), {name: meaning for meaning, name in names.items()}
