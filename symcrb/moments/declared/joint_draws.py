"""Draws of the unknowns from their priors, each with one draw of the observations."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import sympy as sp

from symcrb.errors import AccuracyError, ModelError, NoFormulaError
from symcrb.model.gaussian import Gaussian
from symcrb.model.matrix_gaussian import MatrixGaussian
from symcrb.moments.declared.priors import Priors, drawn, prior_score
from symcrb.moments.declared.simulation import points_of, shape_of
from symcrb.moments.declared.sums import CellSum
from symcrb.moments.quadrature.special_points import Values
from symcrb.moments.request import Request
from symcrb.moments.result import Result
from symcrb.moments.sampled import sampled_errors
from symcrb.moments.sampling.declared.expressions import Batch, Expressions, Statistics
from symcrb.moments.sampling.declared.laws import ObservationSampler
from symcrb.moments.sampling.declared.matrices import matrix_transform
from symcrb.moments.sampling.declared.rules import CELL
from symcrb.moments.sampling.declared.simulator import Blueprint, DeclaredSimulator
from symcrb.moments.sampling.declared.varied import VariedLaw
from symcrb.moments.sampling.engine import finished
from symcrb.moments.sampling.maxima.piece import Maximised
from symcrb.moments.sampling.simulator import Draws, Simulator

_PILOT_DRAWS = 1024
_NO_INDEX = sp.Symbol("the member", integer=True)


def sampled_jointly(
    total: CellSum, blueprint: Blueprint, values: Values, request: Request
) -> Result:
    """The Bayesian bound, or an average risk."""
    model = total.model
    if model.own:
        raise ModelError("with an unknown for each member, only the selective CRB can be sampled")
    own = {law.symbol: prior_score(law) for law in total.priors.laws}
    scores = (
        s + own.get(p, 0) for s, p in zip(blueprint.score.outputs, model.unknowns, strict=True)
    )
    gaps = [value - null for value, null in zip(model.truth, model.nulls.values(), strict=True)]
    blueprint = replace(
        blueprint, score=Statistics(list(scores), careful=True), statistics=Expressions(gaps)
    )
    priors = total.averaging if total.bound.averaged else total.priors

    def simulators() -> Iterator[tuple[tuple[int, ...], Simulator]]:
        for place, point in enumerate(points_of(values)):
            yield (place,), JointSimulator(blueprint, priors, point)

    return sampled_errors(simulators, shape_of(values), request, total.bound, finished)


class JointSimulator(DeclaredSimulator):
    """The copies of an observation in all the draws are drawn as one sample of unlike members.

    Rules and estimators start from typical values of the unknowns, and never see the drawn ones.
    """

    def __init__(self, blueprint: Blueprint, priors: Priors, values: Batch) -> None:
        self.priors, self.values = priors, dict(values)
        pilot = drawn(self._of_priors, np.random.default_rng(0), _PILOT_DRAWS)
        typical = zip(priors.symbols, map(np.asarray, np.median(pilot, axis=0)), strict=True)
        super().__init__(blueprint, self.values | dict(typical))
        if any(isinstance(piece, Maximised) for piece in self.pieces or ()):
            raise NoFormulaError("a search for a maximum is tuned to one value of the unknowns")
        unknowns = dict(zip(priors.symbols, pilot.T[..., None], strict=True))
        gaps = np.median(np.abs(self._gaps(self.values | unknowns)), axis=0)
        self.layout = replace(self.layout, truth=gaps)
        laws = zip(self.copies, blueprint.laws, strict=True)
        extra = 2 * sum(n * len(law.copy.symbols) ** 2 for n, law in laws)  # each has a covariance
        extra += max(self.copies) * len(priors.symbols)
        self.width, self.cost = self.width + extra, self.cost + extra

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return {name: kept for name, kept in state.items() if name not in ("_of_priors", "_varied")}

    @cached_property
    def _of_priors(self) -> Any:
        return self.priors.samplers(self.values)

    @cached_property
    def _varied(self) -> Sequence[VariedLaw]:
        return [VariedLaw(law.copy, _index(law)) for law in self.blueprint.laws]

    def _observe(self, generator: np.random.Generator, count: int) -> dict[sp.Symbol, np.ndarray]:
        columns = drawn(self._of_priors, generator, count).T[..., None]
        unknowns, batch = dict(zip(self.priors.symbols, columns, strict=True)), dict(self.values)
        for law, varied, copies in zip(self.blueprint.laws, self._varied, self.copies, strict=True):
            used = (symbol for symbol in unknowns if symbol in law.observation.inputs)
            members = self.values | {s: np.repeat(unknowns[s], copies)[None] for s in used}
            members[_index(law)] = np.tile(np.arange(float(copies)), count)[None]
            shape = 1, count * copies
            if isinstance(law.copy, Gaussian):
                made = (
                    matrix_transform(law.copy, members)
                    if isinstance(law.copy, MatrixGaussian)
                    else varied.transform(members)
                )
                found = made(generator.standard_normal((*shape, len(law.copy.symbols))))
            else:
                found = varied.sampler(members)(generator, shape)
            found = found.reshape(count, copies, -1)
            batch.update(zip(law.copy.symbols, np.moveaxis(found, -1, 0), strict=True))
        return batch | {_drawn_key(symbol): column for symbol, column in unknowns.items()}

    def _gaps(self, whole: Batch) -> np.ndarray:
        assert self.blueprint.statistics is not None
        return self.blueprint.statistics(whole)

    def draw(self, generator: np.random.Generator, count: int) -> Draws:
        batch = self._observe(generator, count)
        selected = self.rule.select(batch)
        whole = batch | {symbol: batch[_drawn_key(symbol)] for symbol in self.priors.symbols}
        gaps, scores, errors = self._gaps(whole), np.zeros((count, 0)), None
        if self.pieces is None:
            scores = self.blueprint.score(whole).astype(float)
        else:
            errors = self._errors(self.pieces, batch, selected)
            errors -= selected * (gaps - self._gaps(self.values))
        if not np.isfinite(scores).all():
            raise AccuracyError("the score is not finite at some draws, so it cannot be sampled")
        return Draws(selected, scores, np.ones((1, count)), errors, gaps, batch.get(CELL))


def _drawn_key(unknown: sp.Symbol) -> sp.Symbol:
    """Under which a batch holds its drawn values."""
    return sp.Symbol(f"drawn {unknown.name}")


def _index(law: ObservationSampler) -> sp.Symbol:
    return _NO_INDEX if law.index is None else law.index
