"""A selection problem, as declared."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import sympy as sp
from sympy.logic.boolalg import Boolean

from symcrb.compiler.kernels import bind
from symcrb.deadline import TimeLimit
from symcrb.errors import ModelError, MovingRegionError
from symcrb.model.model import Model
from symcrb.model.names import Names
from symcrb.model.scalar import Scalar
from symcrb.model.selection import (
    Support,
    read_condition,
    read_regions,
    read_support,
    require_nested,
)
from symcrb.moments.declared.validation.regularity import check_regular
from symcrb.moments.declared.validation.suite import Checks
from symcrb.problem.cell import Cell
from symcrb.problem.errormatrix import ErrorMatrix
from symcrb.problem.estimates import with_constants
from symcrb.problem.kinds import InclusionBound, OracleBound, Risk, SelectiveBound, SmsBound


class Problem:
    """Independent observations, their parameters, and a rule that selects a support.

    `select` maps each candidate support, a tuple of parameters, to the region that selects it;
    `otherwise` stands for what is left. It may instead be a function from a batch of observations
    (n, L) to a mask (n, M). Parameters outside `true_support` are null, that is zero.
    `nuisance` parameters are unknown and in every model, but their errors do not count.
    """

    select_function: Callable[..., Any] | None = None  # if so, `regions` is empty

    def __init__(
        self,
        observations: Any,
        params: Any,
        select: Any = None,
        *,
        true_support: Any = None,
        nuisance: Any = (),
    ) -> None:
        if isinstance(observations, Iterator):
            observations = list(observations)
        self._model = model = Model(observations, params, true_support, nuisance)
        self.params, self.observations = model.declared_params, model.declared_symbols
        self._everything = tuple(range(len(self.params)))
        if isinstance(select, Mapping) or select is None:
            declared = read_regions(
                {self._everything: sp.true} if select is None else select, self.params
            )
            self.names = model.names.covering(declared.values())
        elif callable(select) and not isinstance(select, type):
            declared, self.select_function = {}, select
            self.names = with_constants(model, model.names, select, "rule")
        else:
            raise ModelError(
                "select must be a dictionary {support: condition} or a function of batches, not "
                f"{select!r}. Named rules are for linear_problem"
            )
        self._as_written = observations, declared
        # Mistakes should show at once, but a large model is read the rest of the way when used.
        TimeLimit.DECLARATION.attempt(lambda: self.checks)

    @cached_property
    def model(self) -> Model:
        for law in (observation.single for observation in self._model.free):
            if isinstance(law, Scalar):
                check_regular(law, self._model.params + self._model.nuisance)
        return self._model

    @cached_property
    def regions(self) -> dict[Support, Boolean]:
        declared = self._as_written[1]
        return {support: self._fixed(support, region) for support, region in declared.items()}

    @cached_property
    def checks(self) -> Checks:
        model = self.model
        labelled = {self.label(support): region for support, region in self.regions.items()}
        return Checks(model.observations, labelled, model.unknowns).check_declaration()

    def given(self, *support: Any) -> Cell:
        """The cell that selects these parameters; `given()` is that of the empty support."""
        members = support[0] if len(support) == 1 and isinstance(support[0], Iterable) else support
        return self._cell(read_support(members, self.params))

    def where(self, condition: Any) -> Cell:
        """The cell of any event, with every parameter selected."""
        condition = read_condition(condition, "the event")
        names = self.names.covering([condition])
        event = self.model.read(condition, names).xreplace(self.model.null)
        return Cell(self, self._everything, event, names, self.checks.of_event(event))

    def bound(self, estimator: Any = None, *, supports: Iterable[Any] | None = None) -> ErrorMatrix:
        """The selective CRB: for selectively unbiased estimators, or for this estimator's bias.

        With `supports`, only those cells are summed, which gives a lower bound still.
        """
        chosen = (
            self.regions
            if supports is None
            else {read_support(s, self.params): None for s in supports}
        )
        return SelectiveBound(self, list(map(self._cell, chosen)), estimator, supports is not None)

    def risk(self, estimator: Any) -> ErrorMatrix:
        """The estimator's actual error."""
        if estimator is None:
            raise ModelError("a risk needs an estimator")
        return Risk(self, list(self._cells.values()), estimator)

    def oracle_bound(self) -> ErrorMatrix:
        """The ordinary CRB of one who knows the true support."""
        return OracleBound(self)

    def sms_bound(self) -> ErrorMatrix:
        """The Sando-Mitra-Stoica bound, for nested candidates. It ignores underfitting."""
        require_nested(self._cells, self.label)
        return SmsBound(self, list(self._cells.values()))

    def inclusion_bound(self) -> ErrorMatrix:
        """A weaker bound on the diagonal, that needs one event for each true parameter."""
        return InclusionBound(self)

    def check(self, values: Mapping[Any, Any] | None = None, *, estimator: Any = None) -> Any:
        """A verdict on this problem's results, against direct integration, summation or sampling.

        Symbols that `values` leaves out get defaults. `estimator` adds its bias, bound and risk.
        """
        from symcrb.verification.audit import Declared, audit

        return audit(lambda: Declared(self, *self._as_written, estimator), values)

    def bind(self, values: Mapping[Any, Any], names: Names) -> dict[sp.Symbol, np.ndarray]:
        """Checked arrays for the symbols that are given. Each result asks for those it needs."""
        nulls = {symbol: sp.Symbol(symbol.name) for symbol in self.model.null}
        bound = bind((), values, optional=[nulls.get(twin, twin) for twin in names.twins.values()])
        for symbol, array in bound.items():
            if symbol in nulls.values() and array.any():
                raise ModelError(f"{symbol} is outside true_support, so its value must be 0")
            if symbol in self.model.inputs and np.isinf(array).any():
                raise ModelError(f"the value of {symbol} must be finite")
        self.checks.check_values(bound)
        # Copied, because some of a result's fields are computed later.
        return {symbol: array.copy() for symbol, array in bound.items()}

    def __getstate__(self) -> dict[str, Any]:
        """The cells refer back to it, and are made again."""
        return {name: value for name, value in vars(self).items() if name != "_cells"}

    @cached_property
    def _cells(self) -> dict[Support, Cell]:
        return {s: Cell(self, s, region, self.names) for s, region in self.regions.items()}

    def label(self, support: Support) -> str:
        return "{" + ", ".join(self.params[position].name for position in support) + "}"

    def _cell(self, support: Support) -> Cell:
        if self.select_function is not None:
            return Cell(self, support, None, self.names)
        if support not in self._cells:
            known = ", ".join(map(self.label, self._cells))
            raise ModelError(f"{self.label(support)} is not a candidate support; they are {known}")
        return self._cells[support]

    def _fixed(self, support: Support, region: Boolean) -> Boolean:
        region = self.model.read(region, self.names)
        for parameter in self.model.params + self.model.nuisance:
            if region.has(parameter):
                raise MovingRegionError(
                    f"the region of {self.label(support)} depends on the unknown parameter "
                    f"{parameter}, which a selection rule cannot see. Use a known constant, or "
                    "problem.where(...) for the probability of such an event"
                )
        return region

    def __repr__(self) -> str:
        rule = (
            "a function as its rule"
            if self.select_function
            else f"{len(self._as_written[1])} candidate supports"
        )
        return f"<Problem in {self.label(self._everything)} with {rule}>"
