"""A linear model in which some unknowns have priors."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np
import sympy as sp

from symcrb.algebra.singular import Pinned
from symcrb.compiler.kernels.binding import as_numbers, name_of
from symcrb.errors import ModelError, NoFormulaError
from symcrb.model.constants import value_of
from symcrb.model.linear.column_space import EPS, ColumnSpace, pairs
from symcrb.model.linear.design import Design
from symcrb.model.linear.model import LinearModel
from symcrb.model.linear.points import THETA, Points
from symcrb.model.linear.rules.rule import Data
from symcrb.model.names import Names
from symcrb.moments.bound import Bound
from symcrb.moments.declared.average import averaged_values
from symcrb.moments.declared.averand import Averand, Evaluator
from symcrb.moments.declared.exact import Exact
from symcrb.moments.declared.priors import Priors, drawn, prior_score
from symcrb.moments.estimates import Estimator
from symcrb.moments.formula.scalar import scalar_law
from symcrb.moments.linear.aimed import in_twins, true_columns, unknowns_of
from symcrb.moments.linear.refinement import Entry, checked
from symcrb.moments.linear.simulator import without_rows
from symcrb.moments.quadrature.numbers import Wanted
from symcrb.moments.request import Request
from symcrb.moments.result import KINDS, Estimate, Fields, Result
from symcrb.moments.sampled import sampled_errors
from symcrb.moments.sampling.declared.expressions import Expressions
from symcrb.moments.sampling.engine import finished
from symcrb.moments.sampling.simulator import Draws, Layout, Simulator

_PILOT_DRAWS = 64
_PATIENCE = 0.5  # seconds for a trial of quadrature over a prior


class LinearPriors:
    """Those of a Bayesian bound, and those that a result is averaged over."""

    def __init__(self, model: LinearModel, bound: Bound, names: Names) -> None:
        self.model, self.bound = model, bound
        read, unknowns = in_twins(model, bound), set(unknowns_of(model))
        self.priors = Priors(read.priors, names, unknowns)
        self.averaging = Priors(read.averaged, self.priors.names, unknowns)
        self.names, _ = self.averaging.names, self.priors.smoothness
        self._places = {unknown: j for j, unknown in enumerate(unknowns_of(model))}
        self._true = np.flatnonzero(np.repeat(model.is_true, model.design.parts))
        self.is_random = np.zeros(model.design.parts * model.design.size + 1, bool)  # sigma is last
        self.is_random[self.places(self.priors) + self.places(self.averaging)] = True
        for symbol in (self.names.twins[s] for s in model.nuisance if self.is_random[-1]):
            for law in (law for p in (self.priors, self.averaging) for law, _ in p.groups):
                if (
                    law.symbol == symbol
                    and law.lo.is_extended_negative
                    and symbol.is_positive is None
                ):
                    raise ModelError(f"the prior of {symbol} has mass where sigma is not positive")

    def places(self, priors: Priors) -> list[int]:
        """Among the real parts of theta, with -1 for the nuisance parameter."""
        return np.append(self._true, -1)[[self._places[s] for s in priors.symbols]].tolist()

    def completed(self, values: Mapping[Any, Any]) -> Mapping[Any, Any]:
        """With 1 in place of each unknown that has a prior."""
        if not isinstance(values, Mapping):
            return values
        model, named = self.model, {name_of(key): value for key, value in values.items()}
        drawn = self.is_random[: -1 : model.design.parts]
        is_all = bool(drawn[model.is_true].all())
        for name in named:
            position = model.params.position(name)
            is_noise = self.is_random[-1] and name in map(str, model.nuisance)
            if (
                is_noise
                or (position is not None and drawn[position])
                or (name == THETA.name and is_all)
            ):
                raise ModelError(f"{name} has a prior, so it takes no value")
        named |= {symbol.name: 1.0 for symbol in model.nuisance if self.is_random[-1]}
        if is_all:
            return named | {THETA.name: 1.0 * model.is_true}
        if THETA.name not in named:
            return named | {model.params[m].name: 1.0 for m in np.flatnonzero(drawn).tolist()}
        theta = as_numbers(THETA.name, named[THETA.name], True, True)
        return named | {
            THETA.name: np.where(drawn, 1.0, theta) if theta.shape[-1:] == drawn.shape else theta
        }

    def constants(self, points: Points) -> dict[sp.Symbol, np.ndarray]:
        twins = self.names.twins.values()
        return {
            twin: points.constants[twin.name] for twin in twins if twin.name in points.constants
        }

    def check_values(self, points: Points) -> None:
        self.priors.check_values(self.constants(points), smooth=True)
        self.averaging.check_values(self.constants(points), smooth=False)

    def without_selection(self, points: Points, request: Request) -> Fields:
        """The Bayesian bound, for which each prior adds its information to the FIM."""
        model, design = self.model, points.design
        if model.rule.count() > 1 or not set(model.true) <= set(next(model.rule.candidates())):
            raise NoFormulaError("the rule selects")
        if self.is_random[-1]:
            raise NoFormulaError("the information is itself an average")

        def wanted(closed: bool, pinned: Pinned) -> dict[str, Wanted]:
            laws = [law.pinned(pinned) for law, _ in self.priors.groups]
            squares = [
                scalar_law(law, sp.true, closed).covariance(*[prior_score(law)] * 2) for law in laws
            ]
            return {"information": Wanted(sp.ImmutableMatrix(squares), vector=True)}

        found = Exact(wanted, self.constants(points), request).found["information"]
        known = np.zeros((len(points), len(self._true)))
        for column, (_, members) in zip(
            np.moveaxis(found.value, -1, 0), self.priors.groups, strict=True
        ):
            known[:, [self._places[self.priors.symbols[m]] for m in members]] = np.reshape(
                column, (-1, 1)
            )
        least, doubt = np.zeros((2, len(points), design.parts * design.size))
        doubt += np.reshape(np.max(found.error / found.value, axis=-1), (-1, 1)) + 8 * EPS
        lost = np.zeros(least.shape, bool)
        if design.orthogonal:
            norms = np.repeat(design.norms, design.parts)[self._true]
            least[:, self._true] = 1 / ((norms / points.noise[:, None]) ** 2 + known)
        for row in range(0 if design.orthogonal else len(points)):
            span = ColumnSpace(
                np.vstack([true_columns(points) / points.noise[row], np.diag(np.sqrt(known[row]))])
            )
            least[row, self._true], lost[row, self._true] = (
                (span.solver**2).sum(axis=1),
                span.null.any(axis=1),
            )
            doubt[row] += 8 * EPS * span.condition
        entry = np.where(lost, np.inf, least), least, least * doubt
        diagonal = checked(
            Entry(*(a.reshape(len(points), -1, design.parts).sum(-1) for a in entry)), request.rtol
        )
        column = Estimate(*(part[..., None] for part in diagonal))
        return {f"{kind}_diagonal": diagonal for kind in KINDS} | dict.fromkeys(KINDS, column)

    def by_values(self, source: Evaluator, points: Points, request: Request) -> Result:
        """The average of the bound's values."""
        parts = [
            Averand(
                source,
                self.bound,
                partial(self._at, row),
                partial(self._missable, row),
                known,
                0.0,
                _PATIENCE,
            )
            for row, known in self._rows(points)
        ]
        return averaged_values(self.averaging, parts, points.shape, request)

    def sampled(self, points: Points, request: Request) -> Result:
        """The Bayesian bound, or an average risk."""
        estimator = self.bound.estimator
        priors = self.averaging if self.bound.averaged else self.priors

        def simulators() -> Iterator[tuple[tuple[int, ...], Simulator]]:
            for place, (row, known) in enumerate(self._rows(points)):
                yield (place,), JointSimulator(row, priors, self.places(priors), known, estimator)

        return sampled_errors(simulators, points.shape, request, self.bound, finished)

    def _rows(self, points: Points) -> Iterator[tuple[Points, dict[sp.Symbol, np.ndarray]]]:
        for row in (points.part(place, place + 1) for place in range(len(points))):
            yield row, {symbol: array[0, ...] for symbol, array in self.constants(row).items()}

    def _at(self, point: Points, rows: np.ndarray | None) -> dict[str, Any]:
        """The values, with these draws for the unknowns that are averaged over, or with none."""
        free = self.places(self.priors) + self.places(self.averaging) * (rows is None)
        theta, values = point.theta[0], dict[str, Any](point.constants_at(0))
        if rows is not None:
            theta, values = _filled(point, self.places(self.averaging), rows)
            if not self.model.support_is_stated:  # then 0 is refused, as perhaps a null parameter
                theta[theta == 0] = np.finfo(float).tiny
        if -1 in free:
            del values[self.model.nuisance[0].name]
        if set(self._true.tolist()) - set(free):
            values[THETA.name] = theta
        return values

    def _missable(self, point: Points, rows: np.ndarray) -> np.ndarray:
        theta = _filled(point, self.places(self.averaging), rows)[0]
        return np.abs(theta) * self.model.contested


def _filled(
    point: Points, places: list[int], rows: np.ndarray
) -> tuple[np.ndarray, dict[str, Any]]:
    """Theta and the constants, with these draws in their places."""
    theta, constants = (
        np.repeat(point.theta, len(rows), axis=0),
        dict[str, Any](point.constants_at(0)),
    )
    is_noise = np.array(places) < 0
    pairs(theta)[:, np.array(places)[~is_noise]] = rows[:, ~is_noise]
    if is_noise.any():
        constants[point.model.nuisance[0].name] = rows[:, is_noise.argmax()]
    return theta, constants


class JointSimulator(Simulator):
    """Each draw has its own theta. Its statistics are the real parts of that."""

    def __init__(
        self,
        point: Points,
        priors: Priors,
        places: list[int],
        constants: Mapping[sp.Symbol, np.ndarray],
        estimator: Estimator | None,
    ) -> None:
        self.point, self.priors, self.places, self.constants = point, priors, places, constants
        model, parts = point.model, point.design.parts
        self.estimate = None if estimator is None else estimator.on_linear(point, None)
        self.is_observed = model.rule.uses_observations or bool(
            estimator and estimator.uses_observations
        )
        self.design: Design = point.design if self.is_observed else without_rows(point.design)
        unknowns = {unknown: j for j, unknown in enumerate(unknowns_of(model))}
        self.columns = [unknowns[symbol] for symbol in priors.symbols]
        pilot = drawn(self._samplers[0], np.random.default_rng(0), _PILOT_DRAWS)
        typical = _filled(point, places, np.median(np.abs(pilot), axis=0)[None])[0]
        may_miss = bool((model.contested & model.is_true).any())
        self.layout = Layout(pairs(typical)[0], model.true, len(unknowns), parts, may_miss)
        self.width = 2 * parts * (self.design.matrix.shape[0] + self.design.size)
        self.cost = (
            self.width * (1 + 8 * model.rule.is_iterative)
            + self.design.matrix.size * parts**2 // 32
        )

    def __getstate__(self) -> dict[str, Any]:
        return {name: kept for name, kept in vars(self).items() if name != "_samplers"}

    @cached_property
    def _samplers(self) -> tuple[Any, list[Expressions]]:
        scores = [Expressions([prior_score(law)]) for law, _ in self.priors.groups]
        return self.priors.samplers(self.constants), scores

    def draw(self, generator: np.random.Generator, count: int) -> Draws:
        design, model, (samplers, slopes) = self.design, self.point.model, self._samplers
        rows = drawn(samplers, generator, count)
        theta, constants = _filled(self.point, self.places, rows)
        sigma, true, parts = value_of(model.sigma, constants), list(model.true), design.parts
        if not (sigma > 0).all():
            raise ModelError("the prior has mass where sigma is not positive")
        scale, size = np.reshape(sigma / np.sqrt(parts), (-1, 1)), parts * design.matrix.shape[0]
        unit = generator.standard_normal((count, size))
        hidden = parts * design.rows - size
        outside = (
            generator.chisquare(hidden, count) if hidden and model.nuisance else np.zeros(count)
        )
        noise = (scale * unit).view(design.matrix.dtype)
        x, residual = theta @ design.matrix.T + noise, outside * scale[:, 0] ** 2
        if self.is_observed and model.rule.uses_residual:
            residual = np.square(np.abs(noise - noise @ design.basis.conj() @ design.basis.T)).sum(
                axis=1
            )
        projections = np.ascontiguousarray(x @ design.matrix.conj())
        known = self.point.constants_at(0)
        seen = Data(design, projections, residual, self.point.sigma[0], known, x)
        selected, weights = model.rule.label(seen), np.ones((1, count))
        if self.estimate is not None:
            errors = pairs(selected * (self.estimate(seen, selected) - theta))
            return Draws(selected, np.zeros((count, 0)), weights, errors, pairs(theta))
        scores = pairs(np.ascontiguousarray(noise @ design.matrix[:, true].conj())) / scale**2
        for symbol in (model.names.twins[s] for s in model.nuisance):
            rate = value_of(model.sigma.xreplace(model.names.twins).diff(symbol), constants) / sigma
            scores = np.column_stack(
                [scores, rate * ((unit**2).sum(axis=1) + outside - parts * design.rows)]
            )
        for (law, members), slope in zip(self.priors.groups, slopes, strict=True):
            scores[:, [self.columns[m] for m in members]] += slope.each(
                {**self.constants, law.symbol: rows[:, members]}
            )[0]
        return Draws(selected, scores, weights, None, pairs(theta))
