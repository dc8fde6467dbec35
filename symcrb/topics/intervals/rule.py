"""An interval rule as declared: the two ends of the interval in each cell."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import sympy as sp
from sympy.logic.boolalg import Boolean

from symcrb.errors import ModelError, NoFormulaError
from symcrb.estimators import EstimatorLike, read_estimator
from symcrb.model.names import Names, as_sympy
from symcrb.model.selection import Support, label, otherwise, read_support
from symcrb.moments.declared.source import DeclaredSource
from symcrb.moments.estimates import Estimates
from symcrb.problem import as_declared
from symcrb.problem.problem import Problem

Bounds: TypeAlias = sp.Expr | float | Sequence[sp.Expr | float]  # a half-width, or the two ends
IntervalRule: TypeAlias = Bounds | Mapping[Any, Bounds]


class Ends(NamedTuple):
    """In the model's own symbols."""

    region: Boolean
    lower: sp.Expr
    upper: sp.Expr


def with_regions(problem: Problem) -> DeclaredSource:
    source = as_declared(problem, "an interval or a worst case", selecting=True)
    if not source.cells:
        raise NoFormulaError(
            "intervals and worst cases need the regions as conditions, but the selection rule is "
            "a Python function, or needs a numerical fit"
        )
    return source


def read_target(source: DeclaredSource, param: sp.Symbol | None) -> int:
    """The position of the parameter that the interval is for."""
    if param is None and len(source.params) == 1:
        return 0
    if param is None or len(found := read_support(param, source.params, "param")) != 1:
        raise ModelError(f"an interval is for one of {source.params}: name it with param=")
    return found[0]


def read_rule(
    source: DeclaredSource, estimator: EstimatorLike | None, rule: IntervalRule, target: int
) -> tuple[list[Ends], Names]:
    """Also the names, which now know the constants of the estimator and of the rule."""
    names, cells = source.names, []
    for support, entry in _by_support(source, rule).items():
        region, is_pair = source.regions[support], isinstance(entry, tuple | list)
        declared = _expressions(entry if is_pair else [entry], label(support, source.params))
        if len(declared) != 2 and is_pair:
            raise ModelError(f"an interval is a half-width or a pair (lower, upper), not {entry}")
        names = names.covering(declared)
        parts = [source.model.read(part, names) for part in declared]
        _require_observable(source, parts)
        if not is_pair:
            if estimator is None:
                raise ModelError("a half-width needs an estimator; without one give (lower, upper)")
            estimates = Estimates(source.model, read_estimator(estimator), support, names, region)
            names, centre = estimates.names, _centre(estimates, target)
            parts = [centre - parts[0], centre + parts[0]]
        if (parts[1] - parts[0]).is_extended_negative:
            raise ModelError(
                f"the interval for {label(support, source.params)} ends before it starts"
            )
        cells.append(Ends(region, *parts))
    return cells, names


def _by_support(source: DeclaredSource, rule: IntervalRule) -> dict[Support, Any]:
    table = rule if isinstance(rule, Mapping) else {otherwise: rule}
    named = {
        source.candidate(read_support(key, source.params, "the interval rule")): entry
        for key, entry in table.items()
        if key is not otherwise
    }
    for support in source.regions:
        if support not in named and otherwise not in table:
            raise ModelError(f"the interval rule has no entry for {label(support, source.params)}")
    return {support: named.get(support, table.get(otherwise)) for support in source.regions}


def _expressions(entries: Any, label: str) -> list[sp.Expr]:
    found = [as_sympy(entry, f"the interval for {label}") for entry in entries]
    if not all(isinstance(entry, sp.Expr) and not entry.is_Matrix for entry in found):
        raise ModelError(f"the interval for {label} must be made of scalar expressions")
    return found


def _require_observable(source: DeclaredSource, parts: list[sp.Expr]) -> None:
    for unknown in source.model.params + source.model.nuisance:
        if any(part.has(unknown) for part in parts):
            raise ModelError(
                f"the interval uses the unknown parameter {unknown}, but it may use only "
                "observations and known constants"
            )


def _centre(estimates: Estimates, target: int) -> sp.Expr:
    try:
        if target not in estimates.support:
            return estimates.model.nulls[estimates.model.params[target]]
        return estimates.column[target]
    except NoFormulaError as reason:
        raise NoFormulaError(f"an interval needs its estimate as a formula, but {reason}") from None
