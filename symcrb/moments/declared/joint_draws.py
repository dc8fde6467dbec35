"""Draws of the unknowns from their priors, each with one draw of the observations."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import sympy as sp

from symcrb.errors import AccuracyError, ModelError
from symcrb.model.gaussian import Gaussian
from symcrb.model.matrix_gaussian import MatrixGaussian
from symcrb.moments.declared.priors import Priors, drawn, prior_score
from symcrb.moments.declared.sums import CellSum
from symcrb.moments.quadrature.special_points import Values
from symcrb.moments.sampled import Simulators
from symcrb.moments.sampling.declared.expressions import Batch, Expressions, Statistics, null_key
from symcrb.moments.sampling.declared.laws import ObservationSampler
from symcrb.moments.sampling.declared.matrices import matrix_transform
from symcrb.moments.sampling.declared.rules import CELL
from symcrb.moments.sampling.declared.simulator import Blueprint
from symcrb.moments.sampling.declared.varied import VariedLaw
from symcrb.moments.sampling.simulator import Draws, Layout, Simulator

_PILOT_DRAWS, _PILOT_NUMBERS = 1024, 1 << 19
_NO_INDEX = sp.Symbol("the member", integer=True)


def points_of(values: Values) -> tuple[list[dict[sp.Symbol, np.ndarray]], tuple[int, ...]]:
    shape = np.broadcast_shapes(*(array.shape for array in values.values()))
    whole = {symbol: np.broadcast_to(array, shape) for symbol, array in values.items()}
    return [{s: a[(*at, ...)] for s, a in whole.items()} for at in np.ndindex(shape)], shape


def joint_simulators(
    total: CellSum, blueprint: Blueprint, values: Values
) -> tuple[Simulators, tuple[int, ...]]:
    model, (points, shape) = total.model, points_of(values)
    if model.own:
        raise ModelError("with an unknown for each member, only the selective CRB can be sampled")
    own = {law.symbol: prior_score(law) for law in total.priors.laws}
    scores = (
        s + own.get(p, 0) for s, p in zip(blueprint.score.outputs, model.unknowns, strict=True)
    )
    gaps = [model.params[m] - model.nulls[model.params[m]] for m in model.true]
    blueprint = replace(
        blueprint, score=Statistics(list(scores), careful=True), statistics=Expressions(gaps)
    )

    def simulators() -> Iterator[tuple[tuple[int, ...], Simulator]]:
        for place, point in enumerate(points):
            yield (place,), JointSimulator(blueprint, total.priors, point)

    return simulators, shape


class JointSimulator(Simulator):
    """The copies of an observation in all the draws are drawn as one sample of unlike members."""

    def __init__(self, blueprint: Blueprint, priors: Priors, values: Batch) -> None:
        self.blueprint, self.priors, self.values = blueprint, priors, dict(values)
        laws = blueprint.laws
        needed = set().union(*(law.observation.inputs for law in laws)) - {*priors.symbols}
        if missing := sorted(symbol.name for symbol in needed - set(values)):
            raise ModelError(f"no value is given for {', '.join(missing)}")
        self.copies = [law.copies(values) for law in laws]
        numbers = sum(
            n * len(law.copy.symbols) ** 2 for n, law in zip(self.copies, laws, strict=True)
        )
        # A rule that fits a likelihood starts from typical values, and never sees the drawn ones.
        typical = np.median(drawn(self._samplers, np.random.default_rng(0), _PILOT_DRAWS), axis=0)
        self.values |= dict(zip(priors.symbols, map(np.asarray, typical), strict=True))
        truth, nulls = (e(self.values)[0].astype(float) for e in (blueprint.truth, blueprint.nulls))
        for symbol, value, null in zip(blueprint.params, truth, nulls, strict=True):
            self.values |= {symbol: np.asarray(value), null_key(symbol): np.asarray(null)}
        count = max(2, min(_PILOT_DRAWS, _PILOT_NUMBERS // numbers))
        self.rule = blueprint.rule.prepared(
            laws, cache(lambda: self._observe(np.random.default_rng(0), count)[0])
        )
        self.layout = Layout(
            0 * truth, blueprint.true, len(blueprint.score.outputs), may_miss=False
        )
        self.width = 2 * (numbers + len(truth)) + max(self.copies) * len(priors.symbols)
        self.cost = (
            2 * self.width
            + blueprint.score.cost(max(self.copies))
            + self.rule.cost(max(self.copies))
        )

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: kept for name, kept in vars(self).items() if name not in ("_samplers", "_varied")
        }

    @cached_property
    def _samplers(self) -> Any:
        return self.priors.samplers(self.values)

    @cached_property
    def _varied(self) -> Sequence[VariedLaw]:
        return [VariedLaw(law.copy, _index(law)) for law in self.blueprint.laws]

    def _observe(
        self, generator: np.random.Generator, count: int
    ) -> tuple[dict[sp.Symbol, np.ndarray], Batch]:
        """A batch, and the unknowns behind it."""
        columns = drawn(self._samplers, generator, count).T[..., None]
        unknowns, batch = dict(zip(self.priors.symbols, columns, strict=True)), dict(self.values)
        for law, varied, copies in zip(self.blueprint.laws, self._varied, self.copies, strict=True):
            used = (symbol for symbol in unknowns if symbol in law.observation.inputs)
            members = self.values | {s: np.repeat(unknowns[s], copies)[None] for s in used}
            members[_index(law)] = np.tile(np.arange(float(copies)), count)[None]
            shape = 1, count * copies
            if isinstance(law.copy, Gaussian | MatrixGaussian):
                is_matrix = isinstance(law.copy, MatrixGaussian)
                made = (
                    matrix_transform(law.copy, members) if is_matrix else varied.transform(members)
                )
                found = made(generator.standard_normal((*shape, len(law.copy.symbols))))
            else:
                found = varied.sampler(members)(generator, shape)
            found = found.reshape(count, copies, -1)
            batch.update(zip(law.copy.symbols, np.moveaxis(found, -1, 0), strict=True))
        return batch, unknowns

    def draw(self, generator: np.random.Generator, count: int) -> Draws:
        assert self.blueprint.statistics is not None
        batch, unknowns = self._observe(generator, count)
        selected, whole = self.rule.select(batch), {**batch, **unknowns}
        scores, gaps = self.blueprint.score(whole).astype(float), self.blueprint.statistics(whole)
        if not np.isfinite(scores).all():
            raise AccuracyError("the score is not finite at some draws, so it cannot be sampled")
        return Draws(selected, scores, np.ones((1, count)), None, gaps, batch.get(CELL))


def _index(law: ObservationSampler) -> sp.Symbol:
    return _NO_INDEX if law.index is None else law.index
