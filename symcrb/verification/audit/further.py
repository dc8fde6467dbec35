"""A further bound from its definition: in one cell, on a target, under constraints, with test
points, or with priors."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import sympy as sp
from scipy import linalg, special

from symcrb.errors import SymcrbError
from symcrb.model.families import read_scalar
from symcrb.moments.bound import Bound
from symcrb.verification.audit.arrays import evaluator, in_real_symbols
from symcrb.verification.audit.laws import ScalarLaw
from symcrb.verification.audit.mixture import Difference, weighted_back
from symcrb.verification.audit.moments import cell_weights
from symcrb.verification.audit.subject import (
    QUICK,
    CellKey,
    Subject,
    Unauditable,
    Values,
    WeightedDraws,
)
from symcrb.verification.verdict import Verdict

_STANDARD_ERRORS, _VAGUEST = 6, 0.5
_INTEGRATED_RTOL, _SAMPLED_RTOL, _LIBRARY_RTOL = 1e-6, 2e-3, 0.03
_REPLICATES, _NODES, _REACH = 8, 16, 4.8  # sets of draws from the priors; each one's size; in sds
_MOST_CELLS, _MOST_FOLLOWED = 64, 4  # the latter of test points, whose own laws are drawn from
_NUDGE = 1e-4  # of a standard error


class _Sums(NamedTuple):
    """Over one cell: of `z z^H`, for `z = (1, test functions, errors)`, and of squared misses."""

    second: np.ndarray
    missed: np.ndarray


Tallies = dict[CellKey, _Sums]


class FurtherBound:
    """Its diagonals are worked out from several sets of draws, whose scatter gives the error."""

    def __init__(self, subject: Subject, bound: Bound) -> None:
        self.subject, self.bound, self.curve = subject, bound, subject.problem.errors(bound)
        if bound.name in ("sms", "inclusion") or (bound.cell and bound.cell.event is not None):
            raise Unauditable("it is not audited by itself")
        if bound.priors and bound.averaged:
            raise Unauditable("the audit takes no average of a hybrid bound")
        self.is_linear = bool(subject.problem.source.vector_names)
        self.names = list(subject.unknowns)
        if np.iscomplexobj(subject.selector):
            true = self.names[: 2 * len(subject.true)]
            self.names[: len(true)] = (f"{('re', 'im')[j % 2]}({n})" for j, n in enumerate(true))
        self.priors = {
            p.name: ScalarLaw(prior, read_scalar(prior), [prior.name], {})
            for p, prior in bound.random
        }

    def verdict(self, given: Values) -> Verdict:
        subject, random = (
            self.subject,
            {name.removeprefix("re(").rstrip(")") for name in self.priors},
        )
        known = {symbol.name for symbol in self.curve.names.twins} - random - set(self.priors)
        if not all(subject.problem.params[m].name in random for m in subject.true):
            known |= subject.problem.source.vector_names
        needed = (known & {*subject.symbols, "theta", *map(str, self._constants)}) - set(given)
        if needed - set(subject.arrays):
            raise Unauditable(f"give `values` for {', '.join(sorted(needed))}")
        values = {
            name: value for name, value in subject.with_arrays(given).items() if name in known
        }
        result = self.curve.evaluate(values)
        found, error = (np.array([r.msse_diagonal, r.mse_diagonal]) for r in (result, result.error))
        with np.errstate(all="ignore"):
            expected, doubt = self._measure(values)
        scale = np.abs(expected) + 1e-3 * np.nanmax(np.abs(expected), initial=0)
        rtol = _INTEGRATED_RTOL if subject.is_integrated and not self.priors else _SAMPLED_RTOL
        rtol += _LIBRARY_RTOL * (result.method == "sampling")  # such a bound errs low on purpose
        tolerance = _STANDARD_ERRORS * np.hypot(doubt, error) + rtol * scale
        if not (
            compared := np.isfinite(found) & (tolerance <= _VAGUEST * scale) & (scale > 0)
        ).any():
            return Verdict("undecided", "the audit's own draws cannot settle it")
        route = "direct integration" if subject.is_integrated else "direct sampling"
        if (compared & (np.abs(found - expected) > tolerance)).any():
            reason = f"its MSSE and MSE diagonals, by {result.method}, differ from {route}"
            return Verdict(
                "refuted", reason, values=(found, expected), points=1, sides=("symcrb", "direct")
            )
        typical = np.median((tolerance / scale)[compared])
        return Verdict(
            "agrees", f"{compared.sum()} numbers match {route}, within {typical:.0e}", points=1
        )

    @property
    def _constants(self) -> set[sp.Symbol]:
        declared = (arg for law in self.priors.values() for arg in law.declared)
        return sp.Tuple(*self.bound.written, *declared).free_symbols

    def _measure(self, values: Values) -> tuple[np.ndarray, np.ndarray]:
        """The two diagonals, and their error."""
        if self.bound.averaged:
            means = [
                sum(w * self._at(at, seed, QUICK)[0] for w, at, seed in nodes)
                for nodes in self._draws(values)
            ]
            return np.mean(means, axis=0), np.std(means, axis=0, ddof=1) / np.sqrt(len(means))
        if self.bound.points and not self.subject.is_integrated:
            return self._jackknife(list(self._from_mixture(values)), values)
        if not self.bound.priors:
            return self._at(values, 0, 1)
        sets = [
            _summed(
                [
                    (w, self._tallies(next(self._observed(at, seed, 2 * QUICK)), at))
                    for w, at, seed in nodes
                ]
            )
            for nodes in self._draws(values)
        ]
        diagonals, error = self._jackknife(sets, values)
        return diagonals, error + self._lost_information(values) * diagonals[0]

    def _lost_information(self, values: Values) -> float:
        """The share of a prior's own that the draws miss: it can lie in the last of its tail."""
        nodes = [(w, self._real(at)) for each in self._draws(values) for w, at, _ in each]
        shares = []
        for name, law in self.priors.items():
            drawn, weights = np.transpose([(at[name], weight) for weight, at in nodes])
            places, masses, _ = law.plain_rule(values, is_rough=False)
            seen, whole = (law.columns(law.score, values, x)[:, 0] ** 2 for x in (drawn, places))
            shares.append(abs(1 - np.average(seen, weights=weights) / (masses @ whole)))
        return max(shares) / 3  # a bias needs less margin than a standard error

    def _from_mixture(self, values: Values) -> Iterator[Tallies]:
        """With draws at and beyond the nearest points whose ratios have long tails."""
        pilot, real = next(self._observed(values, 0, QUICK)), self._real(values)
        height, points = pilot.log_likelihood, self._points(values)
        assert height is not None

        def shifted(steps: Any) -> Values:
            pairs = zip(self.names, steps, strict=True)
            return self._moved(values, {name: real[name] + step for name, step in pairs})

        spreads = np.array([np.var(height(at) - height(values)) for at in points])
        followed = [j for j in np.argsort(spreads) if spreads[j] > 1 / 4][:_MOST_FOLLOWED]
        laws, streams = [values], [list(self._observed(values, 0, 1))]
        for at in (shifted(n * self._steps(values, points[j])) for j in followed for n in (1, 2)):
            with suppress(Unauditable, SymcrbError, np.linalg.LinAlgError):  # out of range
                if np.isfinite(height(at)).all():
                    streams.append(list(self._observed(at, len(laws), 1 / _MOST_FOLLOWED)))
                    laws.append(at)
        steps = _NUDGE * np.diag(np.nan_to_num(1 / pilot.scores.std(axis=0), posinf=1))
        differences = [Difference(shifted(-step), shifted(step), 2 * step.sum()) for step in steps]
        for parts in zip(*streams, strict=True):
            weighted = weighted_back(parts, laws, differences)
            yield _summed([(1.0, self._tallies(part, values)) for part in weighted])

    def _at(self, values: Values, seed: int, effort: float) -> tuple[np.ndarray, np.ndarray]:
        effort = (
            effort if self.subject.is_integrated else max(effort, 2 * QUICK)
        )  # with fresh draws
        sets = [self._tallies(draws, values) for draws in self._observed(values, seed, effort)]
        if not self.subject.is_integrated:
            return (
                self._jackknife(sets, values)
                if effort == 1
                else (self._diagonals(_mean(sets), values),) * 2
            )
        fine, coarse = (self._diagonals(tallies, values) for tallies in sets)
        return fine, np.abs(fine - coarse)

    def _observed(self, values: Values, seed: int, effort: float) -> Iterator[WeightedDraws]:
        """The model takes none of the constants that only the bound names."""
        known = {*self.subject.symbols, *self.subject.arrays, "theta"}
        foreign = set(map(str, self._constants)) - known
        return self.subject.draws({n: values[n] for n in values.keys() - foreign}, seed, effort)

    def _jackknife(self, sets: list[Tallies], values: Values) -> tuple[np.ndarray, np.ndarray]:
        without = [
            self._diagonals(_mean(sets[:i] + sets[i + 1 :]), values) for i in range(len(sets))
        ]
        return self._diagonals(_mean(sets), values), np.std(without, axis=0) * np.sqrt(
            len(sets) - 1
        )

    def _draws(self, values: Values) -> Iterator[list[tuple[float, Values, int]]]:
        """Sets of weighted values of the unknowns. One prior gets a grid of normal scores."""
        from scipy.stats import qmc  # slow to import

        quantiles = {name: law.quantiles(values, False) for name, law in self.priors.items()}
        for number in range(_REPLICATES):
            levels, weights = qmc.Sobol(len(quantiles), rng=number).random(_NODES), np.ones(_NODES)
            if len(quantiles) == 1:
                z = _REACH * (2 * (np.arange(_NODES) + levels[0, 0]) / _NODES - 1)
                levels, weights = special.ndtr(z)[:, None], np.exp(-(z**2) / 2)
            rows = (
                {n: float(q(u)) for (n, q), u in zip(quantiles.items(), row, strict=True)}
                for row in levels
            )
            yield [
                (weight / weights.sum(), self._moved(values, row), number * _NODES + i)
                for i, (weight, row) in enumerate(zip(weights, rows, strict=True))
            ]

    def _real(self, values: Values) -> dict[str, Any]:
        """With each real unknown, and each null parameter, under its own name."""
        subject = self.subject
        if self.is_linear and "theta" not in values:
            return dict(values)
        truth = subject.truth(values)
        entries = {p.name: value for p, value in zip(subject.problem.params, truth, strict=True)}
        parts = {
            f"{tag}({n})": f(v)
            for n, v in entries.items()
            for tag, f in (("re", np.real), ("im", np.imag))
        }
        return {**values, **entries, **parts}

    def _moved(self, values: Values, moves: Mapping[str, float]) -> Values:
        if not self.is_linear:
            return {**values, **moves}
        real = {**self._real(values), **moves}
        theta = self.subject.selector @ [real[name] for name in self.names]
        return (
            values
            | {name: real[name] for name in map(str, self.subject.problem.source.nuisance)}
            | {"theta": theta}
        )

    def _points(self, values: Values) -> list[Values]:
        value = evaluator(self._real(values))
        return [
            self._moved(
                values, {p.name: float(np.real(value(in_real_symbols(to)))) for p, to in point}
            )
            for point in self.bound.points
        ]

    def _tallies(self, draws: WeightedDraws, values: Values) -> Tallies:
        subject, truth, real = self.subject, self.subject.truth(values), self._real(values)
        if draws.own_scores is not None:
            raise Unauditable("the audit does not take it with an unknown for each member")
        scores, count = draws.scores.copy(), len(draws.weights)
        if not self.bound.uses_rule:
            everyone = np.isin(range(subject.size), subject.true)
            scores = scores if draws.blind_scores is None else draws.blind_scores
            draws = draws._replace(selected=np.tile(everyone, (count, 1)), numbers=None)
        for name, law in self.priors.items() if self.bound.priors else ():
            scores[:, self.names.index(name)] += law.columns(
                law.score, values, np.array(real[name])
            )[0]
        assert draws.log_likelihood is not None
        ratios = [
            np.exp(draws.log_likelihood(at) - draws.log_likelihood(values))
            for at in self._points(values)
        ]
        errors = draws.selected * (0 if draws.estimates is None else draws.estimates - truth)
        z = np.column_stack([np.ones(count), scores, *ratios, errors])
        z = np.where(draws.weights[:, None] > 0, z * np.sqrt(draws.weights)[:, None], 0)
        misses, found = np.abs(truth - subject.nulls(values)) ** 2, {}
        if len(cells := cell_weights(draws)) > _MOST_CELLS:
            raise Unauditable(f"the audit sums at most {_MOST_CELLS} cells")
        for key, weight in cells.items():
            part = z[draws.inside(key)]
            found[key] = _Sums(
                part.T @ part.conj(), weight * misses * ~np.isin(range(subject.size), key.support)
            )
        return found

    def _diagonals(self, tallies: Tallies, values: Values) -> np.ndarray:
        bound, subject = self.bound, self.subject
        total, tests = 0.0, slice(1, 1 + len(self.names) + len(bound.points))
        steps = [self._steps(values, at) for at in (self._points(values) if bound.points else ())]
        keeping = (
            linalg.null_space(self._gradient(bound.constraints, values))
            if bound.constraints
            else None
        )
        for key, (second, missed) in tallies.items():
            chance = second[0, 0].real
            if (bound.supports is not None and key.support not in bound.supports) or not chance:
                continue
            mean = second[:, 0] / chance
            spread = second / chance - np.outer(mean, mean.conj())
            least, errors = spread.diagonal()[tests.stop :].real, slice(tests.stop, None)
            gradient = subject.selector * np.isin(range(subject.size), key.support)[:, None]
            if bound.target:
                gradient, missed = self._gradient(bound.target, values), np.zeros(())
            elif bound.estimator is not None:
                gradient = spread[errors, tests]
            elif steps:  # an estimate that is unbiased at a point has E[e L] = step E[L]
                moved = gradient @ np.transpose(steps) * mean[1 + len(self.names) : tests.stop].real
                gradient = np.hstack([gradient, moved])
            if not bound.is_risk:
                least = _least(gradient, spread[tests, tests].real, keeping)
            if bound.estimator is not None:
                least = least + np.abs(mean[errors]) ** 2
            total = total + np.array([least, least + missed / chance]) * (
                1 if bound.cell else chance
            )
        return total + np.full(
            (2, len(bound.target) or subject.size), 0 if np.ndim(total) else np.nan
        )

    def _steps(self, values: Values, at: Values) -> np.ndarray:
        here, there = self._real(values), self._real(at)
        return np.array([there[name] - here[name] for name in self.names])

    def _gradient(self, exprs: tuple[sp.Expr, ...], values: Values) -> np.ndarray:
        value, unknowns = (
            evaluator(self._real(values)),
            [sp.Symbol(n, real=True) for n in self.names],
        )
        return np.real(
            [[value(in_real_symbols(e).diff(u)) for u in unknowns] for e in exprs]
        ).astype(float)


def _least(gradient: np.ndarray, spread: np.ndarray, basis: np.ndarray | None) -> np.ndarray:
    if basis is not None:
        gradient, spread = gradient @ basis, basis.T @ spread @ basis
    sizes = np.sqrt(spread.diagonal())
    scaled = spread / np.outer(sizes, sizes)
    if not (np.isfinite(scaled).all() and np.linalg.eigvalsh(scaled).min(initial=1) > 1e-9):
        return np.where(gradient.any(axis=1), np.nan, 0.0)
    rows = gradient / sizes
    return np.einsum("mi,ij,mj->m", rows, np.linalg.inv(scaled), rows.conj()).real


def _summed(parts: list[tuple[float, Tallies]]) -> Tallies:
    total: Tallies = {}
    for weight, tallies in parts:
        for key, sums in tallies.items():
            before = total.get(key, (0.0, 0.0))
            total[key] = _Sums(*(old + weight * new for old, new in zip(before, sums, strict=True)))
    return total


def _mean(sets: list[Tallies]) -> Tallies:
    return _summed([(1 / len(sets), tallies) for tallies in sets])
