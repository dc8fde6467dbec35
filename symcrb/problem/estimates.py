"""An estimator in one cell, as expressions in the model's own symbols."""

from functools import cached_property
from typing import Any

import sympy as sp

from symcrb.errors import ModelError, NoFormulaError
from symcrb.model.estimators import MSL, declared_estimates
from symcrb.model.model import Model
from symcrb.model.names import Names
from symcrb.model.selection import Support
from symcrb.symbolic.likelihood import maximum_likelihood


class Estimates:
    """Declared expressions are checked at once; the likelihood is solved on first use."""

    def __init__(self, model: Model, estimator: Any, support: Support, names: Names) -> None:
        self.model, self.estimator, self.support, self.names = model, estimator, support, names
        self._declared = {}
        if estimator is not MSL and not callable(estimator):
            declared = declared_estimates(estimator, support, model.declared_params)
            self.names = names.covering(declared.values())
            self._declared = {m: model.read(value, self.names) for m, value in declared.items()}
        for position, value in self._declared.items():
            for unknown in value.free_symbols.intersection(model.params + model.nuisance):
                raise ModelError(
                    f"the estimate of {model.params[position]} uses the unknown parameter "
                    f"{unknown}: an estimator may use only observations and known constants"
                )

    @cached_property
    def column(self) -> tuple[sp.Expr, ...]:
        """One estimate for each parameter, zero outside the support."""
        if callable(self.estimator):
            raise NoFormulaError("the estimator is a Python function")
        estimates = self._selected_likelihood() if self.estimator is MSL else self._declared
        return tuple(estimates.get(m, sp.S.Zero) for m in range(len(self.model.params)))

    def _selected_likelihood(self) -> dict[int, sp.Expr]:
        model = self.model
        selected = [model.params[position] for position in self.support]
        dropped = {parameter: sp.S.Zero for parameter in model.params if parameter not in selected}
        observations = [observation.xreplace(dropped) for observation in model.free]
        solution = maximum_likelihood(observations, selected, model.nuisance)
        return {position: solution[model.params[position]] for position in self.support}
