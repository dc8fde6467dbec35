"""What the problem itself says at one point: by `evaluate`, by its formulas, and by identities."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from symcrb.bounds import audited
from symcrb.bounds.selective import UnbiasedBound
from symcrb.compiler.kernels import kernel
from symcrb.errors import NoFormulaError
from symcrb.moments.bound import Bound
from symcrb.special import explicit
from symcrb.verification.audit.moments import DirectMoments, Key, Measured
from symcrb.verification.audit.subject import Support, Values

_MAIN_CELLS, _CELLS_BY_FORMULA = 2, 4
_SAMPLING_RTOL = 0.03


class Reading(NamedTuple):
    title: str
    value: Any
    error: Any  # as the library states it
    measured: Measured
    is_selective: bool = True  # whether the rule has a part in it
    method: str = "formula"


Job = Callable[[], list[Reading]]


class Readings:
    def __init__(self, moments: DirectMoments, values: Values) -> None:
        self.moments, self.subject, self.values = moments, moments.subject, values
        self.problem, self.estimator = self.subject.problem, self.subject.estimator

    def jobs(self, only_main: bool) -> Iterator[tuple[str, Job]]:
        """Each can fail or run out of time without harm to the others."""
        problem, cells = self.problem, self.moments.cells
        for support in cells[: _MAIN_CELLS if only_main else None]:
            yield f"the cell {problem.label(support)}", partial(self._cell, support)
        for bound in [UnbiasedBound()] if only_main else audited(self.estimator):
            if bound.uses_every_cell and not bound.is_risk:  # only these cells have enough draws
                bound = replace(bound, supports=tuple(sorted(cells)))
            if bound.supports != ():
                yield f"the {bound.title}", partial(self._errors, bound)
        if self.subject.has_formulas and not only_main:
            yield "the formulas", self._all_formulas

    def _all_formulas(self) -> list[Reading]:
        cells = self.moments.cells
        readings = [r for support in cells[:_CELLS_BY_FORMULA] for r in self._formulas(support)]
        is_whole = 1 < len(cells) == self.problem.source.count
        return readings + (self._totals() if is_whole else [])

    def _given_to(self, holder: Any) -> Values:
        """A result refuses the constants that only an estimator names."""
        known = {symbol.name for symbol in holder.names.twins}
        return {n: v for n, v in self.values.items() if n in known or n not in self.subject.symbols}

    def _reading(self, title: str, key: Key, value: Any, error: Any = 0.0) -> Reading:
        return Reading(title, value, error, self.moments.measured[key])

    def _cell(self, support: Support) -> list[Reading]:
        cell, fields = self.problem.given(support), ["probability", "log_probability", "fim"]
        measured = self.moments.measured
        fields += ["crb"] * bool(np.isfinite(measured[support, "crb"].value).all())
        if self.estimator is None or not support:
            result = cell.evaluate(self._given_to(cell))
        else:
            result = cell.evaluate(
                self._given_to(self.problem.bound(self.estimator, supports=[support])),
                estimator=self.estimator,
            )
            fields += ["bias", "bias_gradient"]
        return [
            self._reading(
                f"the {field} of {self.problem.label(support)}, by {result.method}",
                (support, field),
                getattr(result, field),
                getattr(result.error, field),
            )._replace(method=result.method)
            for field in fields
        ]

    def _errors(self, bound: Bound) -> list[Reading]:
        name, errors, fields = (
            bound.name,
            self.problem.errors(bound),
            ("msse_diagonal", "mse_diagonal"),
        )
        if not np.isfinite(self.moments.measured[name, fields[0]].value).any():
            return []
        result, readings = errors.evaluate(self._given_to(errors)), []
        for field in fields:
            value, error = getattr(result, field), getattr(result.error, field)
            if result.method == "sampling":  # such a bound errs low on purpose
                error = error + _SAMPLING_RTOL * np.abs(value).sum() / 4
            if result.method != "sampling" or np.all(getattr(result, "converged", True)):
                title = f"the {field} of the {errors.title}, by {result.method}"
                measured = self.moments.measured[name, field]
                readings.append(
                    Reading(title, value, error, measured, bound.uses_rule, result.method)
                )
        return readings

    def _formulas(self, support: Support) -> list[Reading]:
        cell, label = self.problem.given(support), self.problem.label(support)
        if (log := _closed(cell)) is None:
            return []
        slope = self._gradient(sp.ImmutableMatrix([log])).T
        written = {
            "probability": ("the written-out probability", _written_out(cell.probability)),
            "fim": ("the written-out FIM", _written_out(cell.fim)),
        }
        formulas = written | {"score_mean": ("the identity grad log pi = E[s]", slope)}
        if (support, "hessian") in self.moments.measured:
            formulas["hessian"] = (
                "the identity hess log pi = J + E[hess log f]",
                self._gradient(slope),
            )
        if self.estimator is not None and support and self.estimator.function is None:
            bias = _unless_none(lambda: cell.bias(self.estimator))
            if bias is not None and not bias.has(sp.Integral, sp.Sum):
                title = "the identity D + grad b = Cov(estimate, s)"
                formulas["bias_gradient"] = title, self._gradient(bias)
        readings = []
        for field, (title, formula) in formulas.items():
            value = self._number(formula)
            # Differentiating can leave a 0/0, which is no fault in what was differentiated.
            if field not in written and np.isnan(value).any():
                self.subject.notes.append(
                    f"{title} of {label}: not checked, as the derivative is NaN"
                )
            else:
                readings.append(self._reading(f"{title} of {label}", (support, field), value))
        return readings + (self._pointwise(support) if self.subject.is_integrated else [])

    def _pointwise(self, support: Support) -> list[Reading]:
        """The conditional score and density, at the cell's quartiles."""
        draws, cell = self.moments.first, self.problem.given(support)
        assert draws.places is not None and draws.densities is not None
        inside = (draws.selected == np.isin(range(self.subject.size), support)).all(axis=1)
        mean, probability = (
            self.moments.measured[support, f] for f in ("score_mean", "probability")
        )
        below, readings = np.cumsum(draws.weights * inside), []
        for row in np.searchsorted(below, below[-1] * np.array([0.26, 0.76])):
            place = {self.problem.observations[0].name: draws.places[row]}
            where = f"of {self.problem.label(support)} at {draws.places[row]:.6g}"
            score = mean._replace(value=draws.scores[row, :, None] - mean.value)
            density = Measured(
                *(np.array(probability) * draws.densities[row] / probability.value**2)
            )
            readings.append(
                Reading(f"the score {where}", self._number(cell.score, place), 0, score)
            )
            readings.append(
                Reading(f"the density {where}", self._number(cell.density, place), 0, density)
            )
        return readings

    def _totals(self) -> list[Reading]:
        information = 0
        for cell in map(self.problem.given, self.moments.cells):
            if (log := _closed(cell)) is None:
                return []
            slope = self._number(self._gradient(sp.ImmutableMatrix([log])).T)
            information += self._number(cell.probability) * (
                self._number(cell.fim) + slope @ slope.T
            )
        title = "the identity J = sum of pi (J_k + grad log pi grad log pi')"
        return [self._reading(title, ("all", "fim"), information)]

    def _gradient(self, column: sp.ImmutableMatrix) -> sp.ImmutableMatrix:
        return _jacobian(column, tuple(self.subject.unknowns))

    def _number(self, formula: Any, place: Any = None) -> Any:
        function, known = _kernel(formula), {**self.subject.scalars(self.values), **(place or {})}
        return function(**{symbol.name: known[symbol.name] for symbol in function.args})


_kernel, _written_out = lru_cache(maxsize=64)(kernel), lru_cache(maxsize=64)(explicit)


@lru_cache(maxsize=64)
def _jacobian(column: sp.ImmutableMatrix, unknowns: tuple[str, ...]) -> sp.ImmutableMatrix:
    real = {s: sp.Symbol(s.name, real=True) for s in column.free_symbols if not s.is_real}
    column = column.xreplace(real)
    named = {symbol.name: symbol for symbol in column.free_symbols}
    return column.jacobian([named.get(name, sp.Symbol(name)) for name in unknowns])


def _closed(cell: Any) -> sp.Expr | None:
    """The log probability, if it and the FIM have closed forms."""
    formulas = _unless_none(lambda: sp.Tuple(cell.log_probability, cell.fim))
    return None if formulas is None or formulas.has(sp.Integral, sp.Sum) else formulas[0]


def _unless_none(derive: Callable[[], Any]) -> Any:
    try:
        return derive()
    except NoFormulaError:
        return None
