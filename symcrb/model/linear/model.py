"""The model `x = A theta + sigma w` and its rule, read from a declaration."""

from functools import cached_property
from typing import Any

import numpy as np
import sympy as sp

from symcrb.errors import ModelError, MovingRegionError
from symcrb.model.constants import read_constant
from symcrb.model.functions import constants_of, require_known
from symcrb.model.linear.design import read_design
from symcrb.model.linear.rules.rule import Everything, FunctionRule, Rule
from symcrb.model.linear.symbols import Numbered
from symcrb.model.names import Names


class LinearModel:
    """It holds no symbol for each parameter, since there may be 1e6."""

    def __init__(self, A: Any, sigma: Any, select: Any, true_support: Any, nuisance: Any) -> None:
        self.design = design = read_design(A)
        self.column_labels = getattr(A, "columns", None)  # of a data frame
        self.row_labels = None if self.column_labels is None else getattr(A, "index", None)
        self.params = Numbered("theta", design.size, design.parts == 2)
        self.observations = Numbered("x", design.rows, design.parts == 2)
        self.sigma = read_constant(sigma, "sigma")
        if self.sigma.is_positive is False:
            raise ModelError(f"sigma must be positive, not {self.sigma}")
        self.nuisance = self._read_nuisance(nuisance)
        self.support_is_stated = true_support is not None
        everyone = true_support is None or (isinstance(true_support, str) and true_support == "all")
        self.true = self.params.support(
            range(design.size) if everyone else true_support, "true_support"
        )
        self.is_true = np.zeros(design.size, bool)
        self.is_true[list(self.true)] = True
        self.rule = _read_rule(select, design.size).fitted(
            self.params, design.rows, self.sigma, not self.nuisance
        )
        self._check_constants()

    @cached_property
    def names(self) -> Names:
        """The known constants and sigma."""
        return Names().including(self.design.symbols | self.sigma.free_symbols | self.rule.symbols)

    @cached_property
    def contested(self) -> np.ndarray:
        """A mask of the columns whose coefficients can sway the rule."""
        contested = np.ones(self.design.size, bool)
        contested[list(self.rule.always_selected())] = False
        return contested

    def __contains__(self, name: object) -> bool:
        """Whether this names a parameter, or the nuisance one."""
        return str(name) in map(str, self.nuisance) or self.params.position(str(name)) is not None

    def names_with(self, symbols: set[sp.Symbol]) -> Names:
        """Also knowing the constants among these symbols, and those that its rule names."""
        function = self.rule.function
        named = {} if function is None else constants_of(function, "rule")
        found = {name: sp.Symbol(name) for name in named} | {s.name: s for s in symbols}
        known = {symbol.name for symbol in self.names.twins}
        return self.names.including(
            symbol
            for name, symbol in found.items()
            if not (name in known or symbol in self.params or symbol in self.observations)
        )

    def _read_nuisance(self, nuisance: Any) -> tuple[sp.Symbol, ...]:
        listed = tuple(nuisance) if np.iterable(nuisance) else (nuisance,)
        if listed and (len(listed) > 1 or self.sigma.free_symbols != {listed[0]}):
            raise ModelError(
                "the one nuisance parameter of a linear problem is the symbol in sigma, here "
                f"{self.sigma}, not {nuisance!r}. For others, declare a Problem"
            )
        return listed

    def _check_constants(self) -> None:
        for symbol in self.names.twins:
            if symbol.name == "theta" or symbol in self.params or symbol in self.observations:
                raise ModelError(
                    f"the name {symbol} is taken by the problem's own parameters or observations, "
                    "so A, sigma and the rule cannot use it"
                )
        if self.rule.function is not None:
            require_known(self.rule.function, "rule", self)
        for symbol in self.nuisance:
            if symbol in self.rule.symbols:
                raise MovingRegionError(
                    f"{self.rule!r} depends on the unknown parameter {symbol}, which a selection "
                    "rule cannot see. Use a known constant"
                )
            if symbol in self.design.symbols:
                raise ModelError(f"A depends on the nuisance parameter {symbol}, so is not known")


def _read_rule(select: Any, size: int) -> Rule:
    if select is None:
        return Everything(size)
    if isinstance(select, Rule):
        return select
    if isinstance(select, type) or not callable(select):
        raise ModelError(
            "select must be a rule such as Threshold(c) or AIC(supports), or a function of "
            f"batches, not {select!r}. For regions written as conditions, declare a Problem"
        )
    return FunctionRule(select)
