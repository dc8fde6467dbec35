"""Estimators as users declare them."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import numpy as np
import sympy as sp

from symcrb.errors import ModelError
from symcrb.model.names import as_sympy
from symcrb.model.selection import Support, read_support


@dataclass(frozen=True)
class MSL:
    """Maximum likelihood in the selected model, as if the selection had not used the data.

    Pass `MSL` itself for the global maximum, or `MSL(within={parameter: (low, high)})` for the
    maximum over those ranges. An end may be infinite, or an expression in known constants.
    """

    within: Mapping[Any, Any] | None = field(default=None, hash=False)

    def __post_init__(self) -> None:
        within = {} if self.within is None else self.within
        if not isinstance(within, Mapping):
            raise ModelError(f"within must be {{parameter: (low, high)}}, not {within!r}")
        object.__setattr__(self, "within", {key: _range(key, within[key]) for key in within})

    def ranges(self, unknowns: Sequence[sp.Symbol]) -> dict[int, sp.Tuple]:
        """By position among the unknowns."""
        places, found = {symbol.name: k for k, symbol in enumerate(unknowns)}, {}
        for key, ends in (self.within or {}).items():
            if (place := places.get(getattr(key, "name", key))) is None:
                raise ModelError(f"within names {key}, which is not a parameter of the problem")
            if place in found:
                raise ModelError(f"within gives two ranges for {key}")
            found[place] = ends
        return found


def _range(key: Any, ends: Any) -> sp.Tuple:
    what = f"the range of {key} in within"
    if (
        not np.iterable(ends)
        or isinstance(ends, str | Set | Mapping)
        or len(ends := list(ends)) != 2
    ):
        raise ModelError(f"{what} must be a pair (low, high), not {ends!r}")
    low, high = (as_sympy(end, f"an end of {what}") for end in ends)
    for end in (low, high):
        if not isinstance(end, sp.Expr) or end.is_Matrix or end.is_extended_real is False:
            raise ModelError(f"{what} must have real ends, not {end}")
    if low == high or (high - low).is_extended_positive is False:
        raise ModelError(f"{what} is empty: {low} is not below {high}")
    return sp.Tuple(low, high)


@dataclass(frozen=True)
class CML:
    """Conditional maximum likelihood: it maximises the density given the selection.

    Pass `CML` itself for the maximum, or `CML(steps=1)` for the MSL less its selective bias at the
    MSL. Each further step takes the bias at the last estimate instead.
    """

    steps: int | None = None

    def __post_init__(self) -> None:
        steps = 1 if self.steps is None else self.steps
        if isinstance(steps, bool) or not isinstance(steps, Integral) or not 1 <= steps <= 8:
            raise ModelError(f"CML takes from 1 to 8 steps, or none for the maximum, not {steps!r}")


def as_msl(estimator: Any) -> MSL | None:
    return MSL() if estimator is MSL else estimator if isinstance(estimator, MSL) else None


def as_cml(estimator: Any) -> CML | None:
    return CML() if estimator is CML else estimator if isinstance(estimator, CML) else None


def is_function(estimator: Any) -> bool:
    return callable(estimator) and estimator is not CML and estimator is not MSL


def is_by_support(estimator: Mapping[Any, Any]) -> bool:
    return any(isinstance(value, Mapping) for value in estimator.values())


def declared_estimates(
    estimator: Any, support: Support, params: Sequence[sp.Symbol]
) -> dict[int, sp.Expr]:
    """A dictionary estimator's expression for each position in the support."""
    if not isinstance(estimator, Mapping):
        raise ModelError(
            "an estimator is {parameter: expression}, {support: {parameter: expression}}, MSL, CML "
            f"or a function of batches, not {estimator!r}"
        )
    selected = tuple(params[position] for position in support)
    by_support = is_by_support(estimator)
    if by_support:
        if not all(isinstance(value, Mapping) for value in estimator.values()):
            raise ModelError("an estimator's keys must be all parameters, or all supports")
        tables = {read_support(key, params): table for key, table in estimator.items()}
        estimator = tables.get(support, {})
    estimates = {}
    for key, value in estimator.items():
        positions = read_support(key, params, "the estimator")
        estimate = as_sympy(value, f"the estimate of {key}")
        if len(positions) != 1 or not isinstance(estimate, sp.Expr) or estimate.is_Matrix:
            raise ModelError(f"the estimator must give one expression for one parameter, at {key}")
        if by_support and positions[0] not in support and estimate != 0:
            raise ModelError(f"the estimate of {key} must be 0 when {selected} is selected")
        estimates[positions[0]] = estimate
    for position in support:
        if position not in estimates:
            raise ModelError(
                f"the estimator has no expression for {params[position]}, "
                f"which the support {selected} selects"
            )
    return {position: estimates[position] for position in support}
