"""A linear problem, sampled as `x = A theta + sigma w`."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import sympy as sp
from scipy import sparse, special

from symcrb.errors import ModelError
from symcrb.model import MSL
from symcrb.model.estimators import declared_estimates, is_function
from symcrb.model.functions import BatchFunction, constants_of
from symcrb.verification.audit import rules
from symcrb.verification.audit.arrays import evaluator, in_real_symbols
from symcrb.verification.audit.laws import white_noise
from symcrb.verification.audit.subject import (
    Draws,
    Subject,
    Unauditable,
    Values,
    uniforms,
)

_MOST_COLUMNS, _MOST_ENTRIES = 128, 10**7
_ITERATIVE_COST = 16  # of Lasso and OMP, against a simple rule


class Linear(Subject):
    """With no estimator named, least squares is checked."""

    def __init__(self, problem: Any, estimator: Any) -> None:
        design, self.problem, self.notes = problem.design, problem, []
        if design.size > _MOST_COLUMNS or design.size * design.rows > _MOST_ENTRIES:
            raise Unauditable(
                f"the audit takes at most {_MOST_COLUMNS} columns and {_MOST_ENTRIES:,} entries"
            )
        self.estimator = MSL if estimator is None else estimator
        if not (self.estimator is MSL or isinstance(estimator, Mapping) or is_function(estimator)):
            self.estimator = MSL
            self.notes.append(
                "the audit has no CML or MSL within ranges, so it checked MSL instead"
            )
        self.size, self.true, self.parts = design.size, problem.true, design.parts
        self.function: Any = getattr(problem.rule, "function", None)
        self.selects = problem.rule.count() > 1
        # With more columns, or with three that are correlated, deriving would take minutes.
        most = 3 if getattr(design, "orthogonal", False) else 2
        self.has_formulas = self.parts == 1 and self.size <= most
        pairs = [(m, unit) for m in self.true for unit in (1, 1j)[: self.parts]]
        self.unknowns = [problem.params[m].name for m, _ in pairs] + list(
            map(str, problem.nuisance)
        )
        self.selector = np.zeros(
            (self.size, len(self.unknowns)), complex if self.parts == 2 else float
        )
        for column, (m, unit) in enumerate(pairs):
            self.selector[m, column] = unit
        self.symbols = self._symbols()
        self.in_laws = {symbol.name for symbol in design.symbols | problem.sigma.free_symbols}
        self.whole = {name for name, symbol in self.symbols.items() if symbol.is_integer}
        self.originals = {**self.symbols, **{p.name: p for p in problem.params}}

    def _symbols(self) -> dict[str, sp.Symbol]:
        symbols = {s.name: s for s in self.problem.bound(self.estimator).names.twins}
        for function, role in ((self.function, "rule"), (self.estimator, "estimator")):
            for name, needed in (
                constants_of(function, role).items() if is_function(function) else ()
            ):
                if not needed and name not in map(str, self.problem.names.twins):
                    symbols.pop(name, None)
        return symbols

    def truth(self, values: Values) -> np.ndarray:
        return np.asarray(values["theta"])

    def scalars(self, values: Values) -> Mapping[str, Any]:
        entries = {p.name: v for p, v in zip(self.problem.params, values["theta"], strict=True)}
        return entries | {name: value for name, value in values.items() if name != "theta"}

    def completed(self, values: Values, fixed: set[str], seed: int) -> Values:
        chance = np.random.default_rng(seed)
        norms = np.linalg.norm(self._design(values), axis=0)
        noise = abs(float(evaluator(values)(self.problem.sigma)))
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
        design = self.problem.design
        if not design.symbols:
            return design.matrix.toarray() if sparse.issparse(design.matrix) else design.matrix
        entries = np.array(list(map(evaluator(values), design.exact)))
        return entries.reshape(design.exact.shape).astype(complex if self.parts == 2 else float)

    def draws(self, values: Values, seed: int, effort: float) -> Iterator[Draws]:
        self.problem.oracle_bound().evaluate(
            {n: v for n, v in values.items() if n in ("theta", *map(str, self.problem.names.twins))}
        )  # it refuses values that are not valid
        value, A = evaluator(values), self._design(values)
        sigma, rows = float(value(self.problem.sigma)), len(A)
        if np.shape(values["theta"]) != (self.size,):
            raise ModelError(f"theta must have {self.size} entries")
        # To a named rule, the rows beyond the columns' span matter only by their length.
        spare = max(rows - self.size, 0) * (self.function is None and self.estimator is MSL)
        if spare:
            A = np.vstack([np.linalg.qr(A, mode="r"), np.zeros(self.size)])
        cost = (len(A) + self.size) * self.parts
        cost *= _ITERATIVE_COST if type(self.problem.rule).__name__ in ("Lasso", "OMP") else 1
        for uniform in uniforms(len(A) * self.parts, seed, effort, cost):
            w = white_noise(uniform, self.parts)
            if spare:
                squares = (
                    special.gammaincinv(spare * self.parts / 2, uniform[:, -1]) * 2 / self.parts
                )
                w[:, -1] = np.sqrt(squares)
            scores = self.parts * (w.conj() @ A @ self.selector).real / sigma
            for symbol in self.problem.nuisance:
                rate = (
                    value(in_real_symbols(self.problem.sigma).diff(in_real_symbols(symbol))) / sigma
                )
                scores[:, -1] = rate * self.parts * (np.square(np.abs(w)).sum(axis=1) - rows)
            x = A @ self.truth(values) + sigma * w
            selected = self._select(A, x, sigma, values)
            estimates = self._estimate(A, x, selected, values)
            yield Draws(np.full(len(x), 1 / len(x)), selected, scores, estimates)

    def _select(self, A: np.ndarray, x: np.ndarray, sigma: float, values: Values) -> np.ndarray:
        if self.function is not None:
            return BatchFunction(self.function, "rule", values, self.size).select(x)
        known, value = None if self.problem.nuisance else sigma, evaluator(values)
        return rules.select(self.problem.rule, A, x, known, lambda c: float(value(sp.sympify(c))))

    def _estimate(self, A: np.ndarray, x: np.ndarray, selected: np.ndarray, values: Values) -> Any:
        if self.estimator is MSL:
            return rules.least_squares(A, x, selected)
        if is_function(self.estimator):
            function = BatchFunction(self.estimator, "estimator", values, self.size)
            return function.estimate(x, selected, self.parts == 2)
        value = evaluator(values | dict(zip(map(str, self.problem.observations), x.T, strict=True)))
        estimates = np.zeros(selected.shape, x.dtype)
        for mask in np.unique(selected, axis=0):
            members, support = (selected == mask).all(axis=1), tuple(np.flatnonzero(mask).tolist())
            for m, formula in declared_estimates(
                self.estimator, support, self.problem.params
            ).items():
                estimates[members, m] = np.broadcast_to(value(formula), len(x))[members]
        return estimates
