"""The cells, bounds and risks of a linear problem, as users hold them."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from concurrent.futures import Executor
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import sympy as sp
from sympy.logic.boolalg import Boolean

from symcrb.linear import simulation
from symcrb.linear.values import Points, bind_points
from symcrb.model.selection import Support
from symcrb.problem.methods import first_that_applies
from symcrb.problem.result import Result

if TYPE_CHECKING:
    from symcrb.linear.problem import LinearProblem

Kind = Literal["bound", "risk", "oracle", "sms", "inclusion"]
_TITLES = {
    "risk": "estimator's risk",
    "oracle": "oracle CRB",
    "sms": "SMS bound",
    "inclusion": "inclusion bound",
}


class LinearCell:
    """The rule's cell of `support`; or, if `event` is not None, that event in the observations.

    For a complex design the unknowns run (re, im) for each true parameter, then the nuisance one.
    `fim` is real over those, `bias` (M x 1) and `bias_gradient` (M x unknowns) are complex, and
    `crb` is `E[e e^H]` over the true parameters.
    """

    def __init__(self, problem: LinearProblem, support: Support, event: Boolean | None = None):
        self.problem, self.support, self.event = problem, support, event

    def evaluate(
        self,
        values: Mapping[Any, Any],
        *,
        estimator: Any = None,
        expect: Any = None,
        method: str = "auto",
        rtol: float | None = None,
        seed: int = 0,
        executor: Executor | None = None,
    ) -> Result:
        points = _points(self.problem, values, self.event, estimator, expect)
        routes = {
            "sampling": partial(
                simulation.sample_cell, self, points, estimator=estimator, expect=expect
            )
        }
        return first_that_applies(routes, method, rtol, seed, executor)


class LinearErrors:
    """A bound or a risk. `estimator` is as declared, and `supports` is None for all cells."""

    def __init__(
        self,
        problem: LinearProblem,
        kind: Kind,
        estimator: Any = None,
        supports: list[Support] | None = None,
    ) -> None:
        self.problem, self.kind, self.estimator, self.supports = problem, kind, estimator, supports
        self.diagonal_only = kind == "inclusion"
        self.title = _TITLES.get(kind, f"{'un' * (estimator is None)}biased selective CRB")

    def evaluate(
        self,
        values: Mapping[Any, Any],
        *,
        method: str = "auto",
        rtol: float | None = None,
        seed: int = 0,
        executor: Executor | None = None,
    ) -> Result:
        points = _points(self.problem, values, self.estimator)
        routes = {"sampling": partial(simulation.sample_errors, self, points)}
        return first_that_applies(routes, method, rtol, seed, executor)


def _points(problem: LinearProblem, values: Mapping[Any, Any], *declared: Any) -> Points:
    known = {symbol.name: symbol for symbol in problem.names.twins}
    for symbol in _mentioned([getattr(problem.rule, "function", None), *declared]):
        if symbol not in problem.params and symbol not in problem.observations:
            known.setdefault(symbol.name, symbol)
    return bind_points(problem, values, known.values())


def _mentioned(declared: Any) -> set[sp.Symbol]:
    """The symbols in expressions, and the arguments that functions name after their first."""
    if isinstance(declared, sp.Basic | sp.MatrixBase):
        return declared.free_symbols
    if isinstance(declared, Mapping | list | tuple):
        members = declared.values() if isinstance(declared, Mapping) else declared
        return set().union(*map(_mentioned, members))
    if callable(declared):
        return set(map(sp.Symbol, list(inspect.signature(declared).parameters)[1:]))
    return set()
