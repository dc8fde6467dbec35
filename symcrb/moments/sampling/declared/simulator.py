"""Draws from the declared observations, with their derived score."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import sympy as sp
from sympy.logic.boolalg import Boolean

from symcrb.errors import AccuracyError, LimitError, ModelError
from symcrb.model.functions import BatchFunction
from symcrb.model.model import Model
from symcrb.model.selection import Support
from symcrb.moments.sampling.declared.estimators import Piece
from symcrb.moments.sampling.declared.expressions import (
    Batch,
    Expressions,
    Statistics,
    count_of,
    rows_of,
)
from symcrb.moments.sampling.declared.laws import ObservationSampler, Sampler, as_rows
from symcrb.moments.sampling.simulator import Draws, Layout, Simulator

Rule = Mapping[Support, Boolean] | Callable[..., Any]
_MOST_NUMBERS = 1 << 22  # in one draw
_EDGE_SHARE = 1e-3  # of the draws, which rounding may put on the edge of two regions
_PILOT_DRAWS, _PILOT_NUMBERS = 1024, 1 << 21


class Regions:
    """A last region of None holds whatever the others leave."""

    def __init__(self, regions: Mapping[Support, Boolean], size: int, has_counts: bool) -> None:
        # Only counts fall exactly on the edge of a region, where rounding would decide.
        conditions = [sp.true if region is None else region for region in regions.values()]
        self.conditions = Statistics(conditions, careful=has_counts)
        self.is_partition = None not in regions.values()
        self.masks = np.array([np.isin(np.arange(size), s) for s in (*regions, ())])

    def select(self, batch: Batch) -> np.ndarray:
        inside = self.conditions(batch).astype(bool)
        holders = inside.sum(axis=1)
        if self.is_partition and (holders != 1).sum() > 2 + _EDGE_SHARE * len(holders):
            cause = "overlap" if holders.max() > 1 else "leave a gap"
            raise ModelError(
                f"the regions {cause} where {np.mean(holders != 1):.1%} of the probability lies. "
                "Use `otherwise` for what is left"
            )
        return self.masks[np.where(inside.any(axis=1), inside.argmax(axis=1), -1)]


@dataclass(frozen=True)
class Blueprint:
    """What the simulators of one sweep share, compiled once."""

    laws: Sequence[ObservationSampler]
    rule: Regions | Callable[..., Any]
    truth: Expressions
    true: Support
    score: Expressions
    may_miss: bool
    pieces: Sequence[Piece] | None
    partial: bool  # whether the pieces are meant to leave some cells out
    statistics: Expressions | None

    @classmethod
    def of(
        cls,
        model: Model,
        rule: Rule,
        *,
        pieces: Sequence[Piece] | None = None,
        partial: bool = False,
        statistics: Sequence[sp.Expr] | None = None,
        score: Sequence[sp.Expr] | None = None,
    ) -> Blueprint:
        candidates = list(rule) if isinstance(rule, Mapping) else [()]
        return cls(
            [ObservationSampler(observation) for observation in model.observations],
            Regions(rule, len(model.params), model.has_counts)
            if isinstance(rule, Mapping)
            else rule,
            Expressions(list(model.truth)),
            model.true,
            Statistics(model.score if score is None else score, careful=True),
            any(set(model.true) - set(support) for support in candidates),
            pieces,
            partial,
            None if statistics is None else Statistics(statistics, careful=True),
        )


class DeclaredSimulator(Simulator):
    def __init__(self, blueprint: Blueprint, values: Batch) -> None:
        self.blueprint, self.values, laws = blueprint, dict(values), blueprint.laws
        needed = set().union(*(law.observation.inputs for law in laws))
        if missing := sorted(symbol.name for symbol in needed - set(values)):
            raise ModelError(f"no value is given for {', '.join(missing)}")
        self.copies = [law.copies(values) for law in laws]
        numbers = sum(n * len(law.copy.symbols) for n, law in zip(self.copies, laws, strict=True))
        if numbers > _MOST_NUMBERS:
            raise LimitError(
                f"one draw holds {numbers:,} numbers, past the limit of {_MOST_NUMBERS:,} for "
                "sampling. Declare the sample's sufficient statistic as the observation instead"
            )
        truth, self.pieces = blueprint.truth(values)[0].astype(float), blueprint.pieces
        if blueprint.pieces:
            count = max(2, min(_PILOT_DRAWS, _PILOT_NUMBERS // numbers))
            selected = self._select(pilot := self._observe(np.random.default_rng(0), count))
            self.pieces = [piece.prepared(laws, pilot, selected) for piece in blueprint.pieces]
        meanless = np.flatnonzero(sum(piece.meanless for piece in self.pieces or ()))
        unknowns, most = len(blueprint.score.outputs), max(self.copies)
        outliers = tuple(filter(None, (piece.outliers for piece in self.pieces or ())))
        self.layout = Layout(
            truth,
            blueprint.true,
            unknowns,
            1,
            blueprint.may_miss,
            tuple(meanless.tolist()),
            outliers=outliers,
        )
        self.width = 2 * (numbers + len(truth))
        self.cost = self.width + blueprint.score.cost(most)
        self.cost += max((piece.cost(most) for piece in self.pieces or ()), default=0)

    def __getstate__(self) -> dict[str, Any]:
        """The tables of the densities are quicker to make again than to send with every task."""
        return {name: value for name, value in vars(self).items() if name != "_samplers"}

    @cached_property
    def _samplers(self) -> list[Sampler]:
        return [law.sampler(self.values) for law in self.blueprint.laws]

    def _observe(self, generator: np.random.Generator, count: int) -> Batch:
        batch = dict(self.values)
        for law, sampler, copies in zip(
            self.blueprint.laws, self._samplers, self.copies, strict=True
        ):
            drawn = np.moveaxis(sampler(generator, (count, copies)), -1, 0)
            batch.update(zip(law.copy.symbols, drawn, strict=True))
        return batch

    def _select(self, batch: Batch) -> np.ndarray:
        if isinstance(rule := self.blueprint.rule, Regions):
            return rule.select(batch)
        constants = {symbol.name: float(value) for symbol, value in self.values.items()}
        function = BatchFunction(rule, "rule", constants, len(self.blueprint.truth.outputs))
        return function.select(as_rows(self.blueprint.laws, batch))

    def draw(self, generator: np.random.Generator, count: int) -> Draws:
        batch = self._observe(generator, count)
        selected, scores = self._select(batch), self.blueprint.score(batch).astype(float)
        if not np.isfinite(scores).all():
            raise AccuracyError("the score is not finite at some draws, so it cannot be sampled")
        errors = None if self.pieces is None else self._errors(self.pieces, batch, selected)
        wanted = self.blueprint.statistics
        statistics = None if wanted is None else wanted(batch)
        return Draws(selected, scores, np.ones((1, count)), errors, statistics)

    def _errors(self, pieces: Sequence[Piece], batch: Batch, selected: np.ndarray) -> np.ndarray:
        errors, left = np.zeros(selected.shape), np.any(selected, axis=1)
        for piece in pieces:
            if (rows := np.flatnonzero(left & piece.applies(selected))).size:
                part = batch if len(rows) == count_of(batch) else rows_of(batch, rows)
                errors[rows] = piece.errors(part, selected[rows], self.layout.truth)
                left[rows] = False
        if left.any() and not self.blueprint.partial:
            support = tuple(np.flatnonzero(selected[left.argmax()]).tolist())
            raise ModelError(f"the estimator has no expressions for the selected support {support}")
        return np.where(selected, errors, 0.0)
