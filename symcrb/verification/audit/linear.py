"""A linear problem, sampled as `x = A theta + sigma w`."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import sympy as sp
from scipy import sparse, special

from symcrb.errors import AccuracyError, ModelError, NoFormulaError
from symcrb.estimators import MSL
from symcrb.estimators.formulas import FormulaEstimator
from symcrb.model.functions import BatchFunction
from symcrb.model.linear.observed import Observed
from symcrb.moments.estimates import Estimator
from symcrb.verification.audit.arrays import evaluator, in_real_symbols
from symcrb.verification.audit.laws import white_noise
from symcrb.verification.audit.subject import (
    Subject,
    Unauditable,
    Values,
    WeightedDraws,
    uniforms,
)

_MOST_COLUMNS, _MOST_ENTRIES = 128, 10**7
_ITERATIVE_COST = 16  # of Lasso and OMP, against a simple rule


class Linear(Subject):
    """With no estimator named, least squares is checked."""

    estimator: Estimator

    def __init__(self, problem: Any, estimator: Estimator | None) -> None:
        self.problem, self.model, self.notes = problem, problem.source.model, []
        design = self.model.design
        if design.size > _MOST_COLUMNS or design.size * design.rows > _MOST_ENTRIES:
            raise Unauditable(
                f"the audit takes at most {_MOST_COLUMNS} columns and {_MOST_ENTRIES:,} entries"
            )
        self.estimator = estimator or MSL()
        if not (self.estimator.is_least_squares or self.estimator.uses_observations):
            self.estimator = MSL()
            self.notes.append(
                "the audit has no CML or MSL within ranges, so it checked MSL instead"
            )
        self.size, self.true, self.parts = design.size, self.model.true, design.parts
        self.selects = self.model.rule.count() > 1
        # With more columns, or with three that are correlated, deriving would take minutes.
        most = 3 if getattr(design, "orthogonal", False) else 2
        self.has_formulas = self.parts == 1 and self.size <= most
        pairs = [(m, unit) for m in self.true for unit in (1, 1j)[: self.parts]]
        self.unknowns = [problem.params[m].name for m, _ in pairs] + list(
            map(str, self.model.nuisance)
        )
        self.selector = np.zeros(
            (self.size, len(self.unknowns)), complex if self.parts == 2 else float
        )
        for column, (m, unit) in enumerate(pairs):
            self.selector[m, column] = unit
        self.symbols = self._symbols()
        self.in_laws = {symbol.name for symbol in design.symbols | self.model.sigma.free_symbols}
        self.whole = {name for name, symbol in self.symbols.items() if symbol.is_integer}
        self.originals = {**self.symbols, **{p.name: p for p in problem.params}}

    def _symbols(self) -> dict[str, sp.Symbol]:
        optional, names = (
            self.optional(self.model.rule.function),
            self.problem.bound(self.estimator).names,
        )
        return {symbol.name: symbol for symbol in names.twins if symbol.name not in optional}

    def truth(self, values: Values) -> np.ndarray:
        return np.asarray(values["theta"])

    def read(self, given: Values) -> Values:
        entries = {name for name in given if self.model.params.position(name) is not None}
        if not entries or "theta" in given:
            return given
        if missing := {self.problem.params[m].name for m in self.true} - entries:
            raise ModelError(f'no value is given for {min(missing)}; or give "theta" whole')
        theta = np.array([given.get(parameter.name, 0.0) for parameter in self.problem.params])
        return {name: given[name] for name in given.keys() - entries} | {"theta": theta}

    def scalars(self, values: Values) -> Mapping[str, Any]:
        entries = {p.name: v for p, v in zip(self.problem.params, values["theta"], strict=True)}
        return entries | {name: value for name, value in values.items() if name != "theta"}

    def completed(self, values: Values, fixed: set[str], seed: int) -> Values:
        chance = np.random.default_rng(seed)
        norms = np.linalg.norm(self._design(values), axis=0)
        noise = abs(float(evaluator(values)(self.model.sigma)))
        sizes = chance.uniform(0.5, 2, self.size) * chance.choice([1, 1, 2, 4]) * noise
        sizes /= np.where(norms > 0, norms, 1)
        theta = np.array([float(f"{size:.3g}") for size in sizes]) * chance.choice(
            [1, -1], self.size
        )
        theta = (
            theta * (0.6 + 0.8j if self.parts == 2 else 1) * np.isin(range(self.size), self.true)
        )
        return {"theta": theta + 0} | values

    def is_scale(self, name: str) -> bool:
        return True

    def _design(self, values: Values) -> np.ndarray:
        design = self.model.design
        if not design.symbols:
            return design.matrix.toarray() if sparse.issparse(design.matrix) else design.matrix
        entries = np.array(list(map(evaluator(values), design.exact)))
        return entries.reshape(design.exact.shape).astype(complex if self.parts == 2 else float)

    def draws(self, values: Values, seed: int, effort: float) -> Iterator[WeightedDraws]:
        self.problem.oracle_bound().evaluate(
            {n: v for n, v in values.items() if n in ("theta", *map(str, self.problem.names.twins))}
        )  # it refuses values that are not valid
        value, A = evaluator(values), self._design(values)
        sigma, rows = float(value(self.model.sigma)), len(A)
        if np.shape(values["theta"]) != (self.size,):
            raise ModelError(f"theta must have {self.size} entries")
        # To a named rule, the rows beyond the columns' span matter only by their length.
        spare = max(rows - self.size, 0) * (
            not self.model.rule.uses_observations and self.estimator.is_least_squares
        )
        if spare:
            A = np.vstack([np.linalg.qr(A, mode="r"), np.zeros(self.size)])
        cost = (len(A) + self.size) * self.parts
        cost *= _ITERATIVE_COST if self.model.rule.is_iterative else 1
        for uniform in uniforms(len(A) * self.parts, seed, effort, cost):
            w = white_noise(uniform, self.parts)
            if spare:
                squares = (
                    special.gammaincinv(spare * self.parts / 2, uniform[:, -1]) * 2 / self.parts
                )
                w[:, -1] = np.sqrt(squares)
            scores = self.parts * (w.conj() @ A @ self.selector).real / sigma
            for symbol in self.model.nuisance:
                rate = (
                    value(in_real_symbols(self.model.sigma).diff(in_real_symbols(symbol))) / sigma
                )
                scores[:, -1] = rate * self.parts * (np.square(np.abs(w)).sum(axis=1) - rows)
            x = A @ self.truth(values) + sigma * w
            known = None if self.model.nuisance else sigma
            seen = Observed(A, x, known, values, lambda c: float(value(sp.sympify(c))))
            try:
                selected = self.model.rule.by_definition(seen)
            except (NoFormulaError, AccuracyError) as refusal:
                raise Unauditable(str(refusal)) from None
            draws = WeightedDraws(
                np.full(len(x), 1 / len(x)), selected, scores, self._estimate(seen, selected)
            )
            yield draws._replace(log_likelihood=partial(self._log_likelihood, A, x))

    def _log_likelihood(self, A: np.ndarray, x: np.ndarray, values: Values) -> np.ndarray:
        sigma = float(evaluator(values)(self.model.sigma))
        distance = np.square(np.abs(x - A @ self.truth(values))).sum(axis=1) / sigma**2
        return -self.parts * (distance / 2 + self.model.design.rows * np.log(sigma))

    def _estimate(self, seen: Observed, selected: np.ndarray) -> np.ndarray:
        x, values, estimator = seen.x, dict(seen.constants), self.estimator
        if estimator.function is not None:
            function = BatchFunction(estimator.function, "estimator", values, self.size)
            return function.estimate(x, selected, self.parts == 2)
        if not isinstance(estimator, FormulaEstimator):
            return seen.least_squares(selected)
        value = evaluator(values | dict(zip(map(str, self.problem.observations), x.T, strict=True)))
        estimates = np.zeros(selected.shape, x.dtype)
        for mask in np.unique(selected, axis=0):
            members, support = (selected == mask).all(axis=1), tuple(np.flatnonzero(mask).tolist())
            for m, formula in estimator.of(support, self.problem.params).items():
                estimates[members, m] = np.broadcast_to(value(formula), len(x))[members]
        return estimates
