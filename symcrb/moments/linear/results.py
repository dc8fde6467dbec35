"""The cells, bounds and risks of a linear problem, as users hold them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import sympy as sp
from sympy.logic.boolalg import Boolean

from symcrb.errors import ModelError, NoFormulaError
from symcrb.model import MSL
from symcrb.model.estimators import as_msl
from symcrb.model.linear.points import Points, bind_points, mentioned
from symcrb.model.names import Names
from symcrb.model.selection import Support
from symcrb.moments.linear import delegated, simulation
from symcrb.moments.linear import threshold_cml as conditional
from symcrb.moments.linear.cell_by_cell import listed_cell, listed_errors
from symcrb.moments.linear.marginal import oracle, threshold_inclusion
from symcrb.moments.linear.orthogonal_threshold import separable_cell, separable_errors
from symcrb.moments.linear.refinement import Fields, as_result, first_willing
from symcrb.moments.request import Request, first_that_applies
from symcrb.moments.result import Result
from symcrb.problem.derived import notebook

if TYPE_CHECKING:
    from symcrb.moments.linear.problem import LinearProblem

Kind = Literal["bound", "risk", "oracle", "sms", "inclusion"]
Route = Callable[[Points, Request], Fields]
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
        self.names = _names(problem, event)

    @cached_property
    def condition(self) -> Boolean:
        """The event, in the observations."""
        return self._formula("condition", observed=True)

    @cached_property
    def probability(self) -> sp.Expr:
        return self._formula("probability")

    @cached_property
    def log_probability(self) -> sp.Expr:
        return self._formula("log_probability")

    @cached_property
    def density(self) -> sp.Expr:
        return self._formula("density", observed=True)

    @cached_property
    def score(self) -> sp.ImmutableMatrix:
        return self._formula("score", observed=True)

    @cached_property
    def fim(self) -> sp.ImmutableMatrix:
        return self._formula("fim")

    @cached_property
    def crb(self) -> sp.ImmutableMatrix:
        return self._formula("crb", rows=True, columns=True)

    def expect(self, g: Any) -> Any:
        return self._formula("expect", g, observed=True)

    def bias(self, estimator: Any) -> sp.ImmutableMatrix:
        estimator = _checked(self.problem, estimator)
        return self._formula("bias", estimator, observed=not as_msl(estimator), rows=True)

    def bias_gradient(self, estimator: Any) -> sp.ImmutableMatrix:
        estimator = _checked(self.problem, estimator)
        return self._formula("bias_gradient", estimator, observed=not as_msl(estimator), rows=True)

    def _formula(self, name: str, *args: Any, observed: bool = False, **folds: bool) -> Any:
        def derive() -> Any:
            general, cell = delegated.general_cell(self, observed)
            found = getattr(cell, name)
            if args:
                found = found(
                    general.inward(*args) if name == "expect" else general.estimator(*args)
                )
            return general.outward(found, **folds)

        return _published(f"the cell's {name}", derive)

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
        """`.probability`, `.log_probability`, `.fim` and `.crb` at the values, which broadcast.

        `estimator` adds `.bias` and `.bias_gradient`, and `expect` adds `.expectation`.
        """
        estimator = _checked(self.problem, estimator)
        names = _names(self.problem, self.event, estimator, expect)
        points = bind_points(self.problem, values, names.twins)
        if self.event is None and expect is None and (estimator is None or estimator is MSL):
            listed = partial(listed_cell, self, estimator is MSL)
            exact = _exact(
                points, [partial(separable_cell, self, estimator is MSL), listed], [listed]
            )
        else:
            general = partial(delegated.delegated_cell, self, estimator, expect)
            entrywise = partial(conditional.conditional_cell, self, estimator, expect)
            exact = _exact(points, [general], [entrywise, general])
        sampled = partial(simulation.sample_cell, self, points, estimator=estimator, expect=expect)
        return first_that_applies(exact | {"sampling": sampled}, method, rtol, seed, executor)

    def _repr_latex_(self) -> str | None:
        return notebook(lambda: {"pi": self.probability, "J": self.fim})

    def __repr__(self) -> str:
        chosen_by = self.problem.rule if self.event is None else self.event
        return f"Cell({self.problem.label(self.support)}: {chosen_by})"


class LinearErrors:
    """A bound or a risk. `estimator` is as declared, and `supports` is None for all cells."""

    def __init__(
        self,
        problem: LinearProblem,
        kind: Kind,
        estimator: Any = None,
        supports: list[Support] | None = None,
    ) -> None:
        self.problem, self.kind, self.supports = problem, kind, supports
        self.estimator, self.diagonal_only = _checked(problem, estimator), kind == "inclusion"
        self.title = _TITLES.get(kind, f"{'un' * (estimator is None)}biased selective CRB")
        self.names = _names(problem, estimator)

    @cached_property
    def _formulas(self) -> dict[str, sp.ImmutableMatrix]:
        return _published(f"the {self.title}", lambda: delegated.error_formulas(self))

    @property
    def msse(self) -> sp.ImmutableMatrix:
        return self._formulas["msse"]

    @property
    def mse(self) -> sp.ImmutableMatrix:
        return self._formulas["mse"]

    def evaluate(
        self,
        values: Mapping[Any, Any],
        *,
        method: str = "auto",
        rtol: float | None = None,
        seed: int = 0,
        executor: Executor | None = None,
    ) -> Result:
        """The traces and diagonals at the values, which broadcast, and the matrices on demand."""
        points = bind_points(self.problem, values, self.names.twins)
        if self.estimator is None or self.estimator is MSL:
            routes = [oracle, threshold_inclusion, separable_errors, listed_errors]
            formulas = [partial(route, self) for route in routes]
            exact = _exact(points, formulas, formulas[-1:])
        else:
            general = partial(delegated.delegated_errors, self)
            entrywise = partial(conditional.conditional_errors, self)
            exact = _exact(points, [general], [entrywise, general])
        sampled = partial(simulation.sample_errors, self, points)
        return first_that_applies(exact | {"sampling": sampled}, method, rtol, seed, executor)

    def _repr_latex_(self) -> str | None:
        return notebook(lambda: {"MSSE": self.msse, "MSE": self.mse})

    def __repr__(self) -> str:
        return f"<{self.title}>"


def _exact(
    points: Points, formulas: Sequence[Route], quadratures: Sequence[Route]
) -> dict[str, Callable[[Request], Result]]:
    """Each method takes the first of its routes that does not decline."""

    def run(routes: Sequence[Route], request: Request) -> Result:
        with np.errstate(all="ignore"):
            groups = [
                first_willing(partial(route, group, request) for route in routes)
                for group in points.by_design()
            ]
        return as_result(request.method, points, groups)

    return {"formula": partial(run, formulas), "quadrature": partial(run, quadratures)}


def _published(what: str, derive: Callable[[], Any]) -> Any:
    try:
        return derive()
    except NoFormulaError as reason:
        if "evaluate" in str(reason):
            raise
        raise NoFormulaError(f"{what} has no formula: {reason}. Use evaluate for numbers") from None


def _checked(problem: LinearProblem, estimator: Any) -> Any:
    """With `MSL` itself for least squares, however that was asked for."""
    if (msl := as_msl(estimator)) is not None:
        for key in msl.within or ():
            name = getattr(key, "name", key)
            if problem.params.position(str(name)) is None and name not in map(
                str, problem.nuisance
            ):
                raise ModelError(f"within names {key}, which is not a parameter of the problem")
            if problem.design.parts == 2:
                raise ModelError("within needs a real design: a complex parameter has no range")
        return msl if msl.within else MSL
    if isinstance(estimator, str | int | float | list | tuple | np.ndarray | sp.Expr):
        raise ModelError(
            "an estimator is {parameter: expression}, {support: {parameter: expression}}, MSL, CML "
            f"or a function of batches, not {estimator!r}"
        )
    return estimator


def _names(problem: LinearProblem, *declared: Any) -> Names:
    """The known constants, with those that only these events and estimators mention."""
    known = {symbol.name for symbol in problem.names.twins}
    found = {s.name: s for s in mentioned([getattr(problem.rule, "function", None), *declared])}
    return problem.names.including(
        symbol
        for name, symbol in found.items()
        if not (name in known or symbol in problem.params or symbol in problem.observations)
    )
