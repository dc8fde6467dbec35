"""An estimator in one cell: as expressions in the model's own symbols, or as a likelihood."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import sympy as sp
from sympy.functions.elementary.trigonometric import TrigonometricFunction
from sympy.logic.boolalg import Boolean

from symcrb.algebra.singular import Pinned, pinned_to
from symcrb.deadline import kept
from symcrb.errors import ModelError, MovingRegionError, NoFormulaError
from symcrb.model.estimators import as_cml, as_msl, declared_estimates, is_by_support, is_function
from symcrb.model.functions import constants_of
from symcrb.model.model import Model
from symcrb.model.names import Names
from symcrb.model.observation import Observation
from symcrb.model.selection import Support, read_support
from symcrb.moments.formula.conditioned import Conditioned
from symcrb.moments.formula.likelihood import maximum_likelihood
from symcrb.moments.formula.unsolved import depth
from symcrb.moments.sampling.maxima.likelihood import Likelihood
from symcrb.moments.sampling.maxima.ranges import domain_of


class Estimates:
    """Declared expressions are checked at once; the likelihood is solved on first use.

    `event` is the cell's region, which CML needs. It is None if the rule is a function.
    """

    def __init__(
        self,
        model: Model,
        estimator: Any,
        support: Support,
        names: Names,
        event: Boolean | None = None,
    ) -> None:
        self.model, self.estimator, self.support, self.names = model, estimator, support, names
        self.event, self.cml, self._declared = event, as_cml(estimator), {}
        self.msl = as_msl(estimator)
        self._special: dict[Pinned, Estimates] = {}
        self._within: dict[sp.Symbol, sp.Tuple] = {}
        if is_function(estimator):
            self.names = with_constants(model, names, estimator, "estimator")
        elif self.msl is not None:
            self._read_ranges(self.msl.ranges(model.params + model.nuisance))
        elif self.cml is None:
            declared = declared_estimates(estimator, support, model.declared_params)
            self.names = names.covering(declared.values())
            self._declared = {m: model.read(value, self.names) for m, value in declared.items()}
        for position, value in self._declared.items():
            for unknown in value.free_symbols.intersection(model.params + model.nuisance):
                raise ModelError(
                    f"the estimate of {model.params[position]} uses the unknown parameter "
                    f"{unknown}: an estimator may use only observations and known constants"
                )

    def _read_ranges(self, ranges: Mapping[int, sp.Tuple]) -> None:
        model, self.names = self.model, self.names.covering(ranges.values())
        unknowns = model.params + model.nuisance
        for place, ends in ranges.items():
            self._within[unknowns[place]] = read = sp.Tuple(
                *(model.read(e, self.names) for e in ends)
            )
            if read.has(*unknowns, *self._observed):
                raise ModelError(
                    f"the range of {unknowns[place]} in within may use only numbers and known "
                    f"constants, but it is {ends}"
                )

    def pinned(self, pinned: Pinned) -> "Estimates":
        """Derived again for special values of the constants. It cannot know the parameters'."""
        known = tuple(pair for pair in pinned if not sp.Tuple(*pair).has(*self._unknowns))
        if not known or (self.msl is None and self.cml is None):
            return self
        if known not in self._special:
            event = pinned_to(self.event, known) if self.event is not None else None
            special = Estimates(self.model, self.estimator, self.support, self.names, event)
            special._observations = [law.pinned(known) for law in self._observations]
            self._special[known] = special
        return self._special[known]

    @property
    def provisos(self) -> set[Boolean]:
        """What CML's selection probability assumes of the constants."""
        found = self._law.provisos if self.cml is not None and self.support else ()
        return {proviso for proviso in found if not proviso.has(*self._unknowns)}

    @property
    def _unknowns(self) -> tuple[sp.Symbol, ...]:
        return self.model.params + self.model.nuisance

    def __getstate__(self) -> dict[str, Any]:
        """Laws hold closures, and are derived again."""
        return {
            name: value for name, value in vars(self).items() if name not in ("_law", "_solved")
        }

    @property
    def _observed(self) -> list[sp.Symbol]:
        return [symbol for observation in self.model.free for symbol in observation.symbols]

    @property
    def column(self) -> tuple[sp.Expr, ...]:
        """One estimate for each parameter, zero outside the support."""
        solved = self._solved()
        return tuple(solved.get(m, sp.S.Zero) for m in range(len(self.model.params)))

    @cached_property
    def _solved(self) -> Callable[[], Mapping[int, sp.Expr]]:
        return kept(self._solve)

    def _solve(self) -> Mapping[int, sp.Expr]:
        if is_function(self.estimator):
            raise NoFormulaError("the estimator is a Python function")
        if not self.support or (self.msl is None and self.cml is None):
            return self._declared
        solution = self._maximum(self._selected) if self.cml is None else self._stepped()
        return {position: solution[self.model.params[position]] for position in self.support}

    def likelihood(self) -> Likelihood:
        """What MSL or the full CML maximises, in the selected and the nuisance parameters."""
        observations, unknowns = self._observations, (*self._selected, *self.model.nuisance)
        height = sp.Add(*(o.log_density for o in observations))
        score = [sp.Add(*(o.score(p) for o in observations)) for p in unknowns]
        domain = domain_of(observations, unknowns)
        setting = unknowns, len(self.support), self._observed, domain, self._within
        plain = Likelihood(height, score, *setting)
        if self.cml is None:
            return plain
        score = [entry - self._law.mean(entry) for entry in score]
        return Likelihood(height - self._law.log_probability, score, *setting, guide=plain)

    @property
    def _selected(self) -> list[sp.Symbol]:
        return [self.model.params[position] for position in self.support]

    @cached_property
    def _observations(self) -> list[Observation]:
        """Of the selected model."""
        dropped = [p for p in self.model.params if p not in self._selected]
        return [observation.with_null(dropped) for observation in self.model.free]

    @cached_property
    def _law(self) -> Conditioned:
        needs = "CML needs the selection probability by formula or quadrature, but"
        if self.event is None:
            raise NoFormulaError(f"{needs} the rule is a Python function")
        if self.event.has(*self.model.unknowns):
            raise MovingRegionError(f"CML needs a fixed region, but {self.event} has a parameter")
        try:
            law = Conditioned(self._observations, self.event, True)
        except NoFormulaError as reason:
            raise NoFormulaError(f"{needs} {reason}") from None
        if depth(sp.Tuple(law.log_probability)) > 1:
            raise NoFormulaError(
                f"{needs} here it is a double integral, too slow to redo each draw"
            )
        return law

    def _maximum(self, wanted: Sequence[sp.Symbol]) -> dict[sp.Symbol, sp.Expr]:
        others = [p for p in self.model.nuisance if p not in wanted]
        laws = sp.Tuple(*(o.log_density for o in self._observations))
        if any(node.has(*self._selected) for node in laws.atoms(TrigonometricFunction)):
            raise NoFormulaError("the likelihood may be periodic, so its maximum is searched for")
        return maximum_likelihood(self._observations, wanted, others, self._within)

    def _stepped(self) -> dict[sp.Symbol, sp.Expr]:
        """The MSL less its bias, which is taken at the last estimate of all the unknowns."""
        assert self.cml is not None
        law = self._law
        if self.cml.steps is None:
            raise NoFormulaError("the full CML is found numerically")
        start = estimate = self._maximum([*self._selected, *self.model.nuisance])
        moved = start if self.cml.steps > 1 else self._selected
        bias = {p: law.mean(start[p]) - p for p in moved}
        for _ in range(self.cml.steps):
            estimate = {p: start[p] - bias[p].xreplace(estimate) for p in moved}
        return estimate


def supports_named(model: Model, estimator: Any) -> list[Support]:
    """Supports that bring out the whole of an estimator, when the rule's candidates are unknown."""
    params = model.declared_params
    if not isinstance(estimator, Mapping):
        return [tuple(range(len(params)))]
    keys = [read_support(key, params, "the estimator") for key in estimator]
    return keys if is_by_support(estimator) else [tuple(sorted(set().union(*keys)))]


def with_constants(model: Model, names: Names, function: Callable[..., Any], role: str) -> Names:
    """Also knowing the constants that only this rule or estimator names."""
    named = constants_of(function, role)
    for unknown in (p for p in model.params + model.nuisance if p.name in named):
        raise (MovingRegionError if role == "rule" else ModelError)(
            f"the {role} {getattr(function, '__name__', function)} names the unknown parameter "
            f"{unknown}, but it may use only observations and known constants"
        )
    taken = {symbol.name for symbol in names.twins}
    return names.including(sp.Symbol(name) for name in named if name not in taken)
