"""Maximum likelihood in the selected model."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import numpy as np
import sympy as sp

from symcrb.compiler.kernels.binding import name_of
from symcrb.errors import ModelError, NoFormulaError
from symcrb.model.linear.model import LinearModel
from symcrb.model.linear.points import Points
from symcrb.model.model import Model
from symcrb.model.names import as_sympy
from symcrb.model.sample import Repeated
from symcrb.model.selection import Support
from symcrb.moments.estimates import BatchEstimator, Estimates, Estimator, regression_of
from symcrb.moments.linear.least_squares import least_squares
from symcrb.moments.sampling.declared.estimators import Piece
from symcrb.moments.sampling.maxima.criterion import Regressed
from symcrb.moments.sampling.maxima.piece import Maximised

_LONG_LIST = 16  # observations


@dataclass(frozen=True)
class MSL(Estimator):
    """Maximum likelihood in the selected model, as if the selection had not used the data.

    Pass `MSL` itself for the global maximum, or `MSL(within={parameter: (low, high)})` for the
    maximum over those ranges. An end may be infinite, or an expression in known constants.
    """

    within: Mapping[sp.Symbol | str, Sequence[float | sp.Expr]] | None = field(
        default=None, hash=False
    )

    title = "MSL"

    def __post_init__(self) -> None:
        within = {} if self.within is None else self.within
        if not isinstance(within, Mapping):
            raise ModelError(f"within must be {{parameter: (low, high)}}, not {within!r}")
        object.__setattr__(self, "within", {key: _range(key, within[key]) for key in within})

    @property
    def is_least_squares(self) -> bool:
        return not self.within

    @property
    def symbols(self) -> set[sp.Symbol]:
        return sp.Tuple(*(self.within or {}).values()).free_symbols

    def written(self, model: Model, support: Support) -> Mapping[int, sp.Basic]:
        places, found = (
            {symbol.name: k for k, symbol in enumerate(model.params + model.nuisance)},
            {},
        )
        for key, ends in (self.within or {}).items():
            if (place := places.get(name_of(key))) is None:
                raise ModelError(f"within names {key}, which is not a parameter of the problem")
            if place in found:
                raise ModelError(f"within gives two ranges for {key}")
            found[place] = ends
        return found

    def check(self, estimates: Estimates) -> None:
        for unknown, ends in _ranges(estimates).items():
            if ends.has(*estimates.unknowns, *estimates.observed):
                raise ModelError(
                    f"the range of {unknown} in within may use only numbers and known constants, "
                    f"but it is {ends}"
                )

    def check_linear(self, model: LinearModel) -> None:
        for key in (key for key in self.within or () if name_of(key) not in model):
            raise ModelError(f"within names {key}, which is not a parameter of the problem")
        if self.within and model.design.parts == 2:
            raise ModelError("within needs a real design: a complex parameter has no range")

    def formulas(self, estimates: Estimates) -> Mapping[int, sp.Expr]:
        found = estimates.maximum(estimates.selected, _ranges(estimates))
        return dict(zip(estimates.support, map(found.get, estimates.selected), strict=True))

    def maximised_within(self, estimates: Estimates) -> Mapping[sp.Symbol, sp.Tuple]:
        return _ranges(estimates)

    def piece(self, estimates: Estimates, subsets: bool) -> Piece:
        otherwise = cache(partial(self._solved_or_searched, estimates, subsets))
        if self.within:
            return otherwise()
        model = estimates.model
        # Like members have sufficient sums, which a regression would not use.
        varied = any(isinstance(law, Repeated) and law.varies for law in model.free)
        varied |= len(model.free) > _LONG_LIST
        regression = partial(regression_of, model, estimates.known) if varied else lambda: None
        return Regressed(estimates.mask, subsets, regression, otherwise, model.params)

    def _solved_or_searched(self, estimates: Estimates, subsets: bool) -> Piece:
        if not subsets or len(estimates.support) == 1:  # else too many supports to solve each
            with suppress(NoFormulaError):
                return super().piece(estimates, subsets)
        return Maximised(estimates.mask, subsets, estimates.likelihood(_ranges(estimates)))

    def on_linear(self, point: Points, wanted: Sequence[Support] | None) -> BatchEstimator:
        if self.within:
            raise NoFormulaError(
                "MSL(within=...) needs each region of a linear problem as a formula"
            )
        return least_squares

    def translated(
        self,
        params: Sequence[sp.Symbol],
        supports: Sequence[Support],
        parts: int,
        inward: Callable[[Any], Any],
    ) -> Estimator:
        return MSL({key: inward(ends) for key, ends in (self.within or {}).items()})


def _ranges(estimates: Estimates) -> dict[sp.Symbol, sp.Tuple]:
    return {estimates.unknowns[place]: ends for place, ends in estimates.written.items()}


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
