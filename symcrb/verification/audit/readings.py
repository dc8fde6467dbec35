"""What the problem itself says at one point: by `evaluate`, by its formulas, and by identities."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from symcrb.bounds import audited
from symcrb.bounds.selective import UnbiasedBound
from symcrb.compiler.kernels import symbols_of
from symcrb.compiler.matrices.frontend import kernel
from symcrb.errors import NoFormulaError
from symcrb.moments.bound import Bound
from symcrb.special import explicit
from symcrb.verification.audit.moments import DirectMoments, Key, Measured
from symcrb.verification.audit.subject import CellKey, Values

_MAIN_CELLS, _CELLS_BY_FORMULA = 2, 4
_SAMPLING_RTOL = 0.03


class ProblemReading(NamedTuple):
    title: str
    value: Any
    error: Any  # as the library states it
    measured: Measured
    is_selective: bool = True  # whether the rule has a part in it
    method: str = "formula"


Job = Callable[[], list[ProblemReading]]


class ProblemReadings:
    def __init__(self, moments: DirectMoments, values: Values) -> None:
        self.moments, self.subject, self.values = moments, moments.subject, values
        self.problem, self.estimator = self.subject.problem, self.subject.estimator

    def jobs(self, only_main: bool) -> Iterator[tuple[str, Job]]:
        """Each can fail or run out of time without harm to the others."""
        for key in self.moments.cells[: _MAIN_CELLS if only_main else None]:
            yield f"the cell {self._label(key)}", partial(self._cell, key)
        for bound in [UnbiasedBound()] if only_main else audited(self.estimator):
            if bound.uses_every_cell and not bound.is_risk:  # only these cells have enough draws
                bound = replace(bound, supports=tuple(self.moments.supports))
            if bound.supports != ():
                yield f"the {bound.title}", partial(self._errors, bound)
        if self.subject.has_formulas and not only_main:
            yield "the formulas", self._all_formulas

    def _given(self, key: CellKey) -> Any:
        return self.subject.cells(key.support)[key.number]

    def _label(self, key: CellKey) -> str:
        is_shared = len(self.subject.cells(key.support)) > 1
        return self.problem.label(key.support) + f" (number {key.number + 1})" * is_shared

    def _all_formulas(self) -> list[ProblemReading]:
        cells = self.moments.cells
        readings = [r for key in cells[:_CELLS_BY_FORMULA] for r in self._formulas(key)]
        is_whole = len(cells) > 1 and len(self.moments.supports) == self.problem.source.count
        is_whole &= self.moments.first.own_scores is None  # eliminating them does not add up
        return readings + (self._totals() if is_whole else [])

    def _given_to(self, holder: Any) -> Values:
        """A result refuses the constants that only an estimator names."""
        known = {symbol.name for symbol in holder.names.twins}
        return {
            n: v
            for n, v in self.values.items()
            if n in known or n not in {*self.subject.symbols, *self.subject.arrays}
        }

    def _reading(self, title: str, key: Key, value: Any, error: Any = 0.0) -> ProblemReading:
        return ProblemReading(title, value, error, self.moments.measured[key])

    def _cell(self, key: CellKey) -> list[ProblemReading]:
        cell, fields = self._given(key), ["probability", "log_probability", "fim"]
        measured = self.moments.measured
        fields += ["crb"] * bool(np.isfinite(measured[key, "crb"].value).all())
        if self.estimator is None or not key.support:
            result = cell.evaluate(self._given_to(cell))
        else:
            result = cell.evaluate(
                self._given_to(self.problem.bound(self.estimator, supports=[key.support])),
                estimator=self.estimator,
            )
            fields += ["bias", "bias_gradient"]
        return [
            self._reading(
                f"the {field} of {self._label(key)}, by {result.method}",
                (key, field),
                getattr(result, field),
                getattr(result.error, field),
            )._replace(method=result.method)
            for field in fields
        ]

    def _errors(self, bound: Bound) -> list[ProblemReading]:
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
                    ProblemReading(title, value, error, measured, bound.uses_rule, result.method)
                )
        return readings

    def _formulas(self, key: CellKey) -> list[ProblemReading]:
        cell, label = self._given(key), self._label(key)
        if (log := _closed(cell)) is None:
            return []
        slope = self._gradient(sp.ImmutableMatrix([log])).T
        written = {
            "probability": ("the written-out probability", _written_out(cell.probability)),
            "fim": ("the written-out FIM", _written_out(cell.fim)),
        }
        formulas = written | {"score_mean": ("the identity grad log pi = E[s]", slope)}
        if (key, "hessian") in self.moments.measured:
            formulas["hessian"] = (
                "the identity hess log pi = J + E[hess log f]",
                self._gradient(slope),
            )
        if self.estimator is not None and key.support and self.estimator.function is None:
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
                readings.append(self._reading(f"{title} of {label}", (key, field), value))
        return readings + (
            self._pointwise(key)
            if self.subject.is_integrated and self.subject.is_seen_whole
            else []
        )

    def _pointwise(self, key: CellKey) -> list[ProblemReading]:
        """The conditional score and density, at the cell's quartiles."""
        draws, cell = self.moments.first, self._given(key)
        assert draws.places is not None and draws.densities is not None
        inside = draws.inside(key)
        mean, probability = (self.moments.measured[key, f] for f in ("score_mean", "probability"))
        below, readings = np.cumsum(draws.weights * inside), []
        for row in np.searchsorted(below, below[-1] * np.array([0.26, 0.76])):
            place = {self.problem.observations[0].name: draws.places[row]}
            where = f"of {self._label(key)} at {draws.places[row]:.6g}"
            score = mean._replace(value=draws.scores[row, :, None] - mean.value)
            density = Measured(
                *(np.array(probability) * draws.densities[row] / probability.value**2)
            )
            readings.append(
                ProblemReading(f"the score {where}", self._number(cell.score, place), 0, score)
            )
            readings.append(
                ProblemReading(
                    f"the density {where}", self._number(cell.density, place), 0, density
                )
            )
        return readings

    def _totals(self) -> list[ProblemReading]:
        information = 0
        for cell in map(self._given, self.moments.cells):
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
    plain = (s for s in symbols_of(column) if not s.is_complex)
    real = {s: sp.Symbol(s.name, real=True) for s in plain}
    column = column.xreplace(real)
    named = {symbol.name: symbol for symbol in column.free_symbols}
    return column.jacobian([named.get(name, sp.Symbol(name)) for name in unknowns])


def _closed(cell: Any) -> sp.Expr | None:
    """The log probability, if it and the FIM have closed forms."""
    formulas = _unless_none(lambda: sp.Tuple(cell.log_probability, cell.fim))
    if formulas is None or formulas.has(sp.Integral):
        return None
    is_closed = all(total.has(sp.Indexed) for total in formulas.atoms(sp.Sum))  # over members
    return formulas[0] if is_closed else None


def _unless_none(derive: Callable[[], Any]) -> Any:
    try:
        return derive()
    except NoFormulaError:
        return None
