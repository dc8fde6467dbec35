"""Draws from the declared observations, with their derived score."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import sympy as sp
from scipy import linalg

from symcrb.errors import AccuracyError, LimitError, ModelError
from symcrb.model.model import Model
from symcrb.model.sample import Repeated
from symcrb.model.selection import Support
from symcrb.moments.sampling.declared.estimators import Piece
from symcrb.moments.sampling.declared.expressions import (
    Batch,
    Expressions,
    Statistics,
    count_of,
    null_key,
    rows_of,
)
from symcrb.moments.sampling.declared.laws import ObservationSampler
from symcrb.moments.sampling.declared.own import Elimination, OwnScores
from symcrb.moments.sampling.declared.rules import CELL, Cell, Regions, Selector
from symcrb.moments.sampling.declared.tables import REACH
from symcrb.moments.sampling.declared.varied import Sampler, Transform
from symcrb.moments.sampling.simulator import Draws, Layout, RunsOffError, Simulator

Rule = Sequence[Cell] | Selector
_MOST_NUMBERS = 1 << 22  # in one draw
_MOST_SHIFTS = 16  # for one sample
_PILOT_DRAWS, _PILOT_NUMBERS = 1024, 1 << 21


@dataclass(frozen=True)
class Blueprint:
    """What the simulators of one sweep share, compiled once."""

    laws: Sequence[ObservationSampler]
    rule: Selector
    params: Sequence[sp.Symbol]
    truth: Expressions
    nulls: Expressions
    true: Support
    score: Expressions
    may_miss: bool
    certain: Support
    pieces: Sequence[Piece] | None
    cells: Sequence[int]  # the place of each piece's region in the rule, if it has regions
    partial: bool  # whether the pieces are meant to leave some cells out
    statistics: Expressions | None
    own: OwnScores | None  # if the members have unknowns, to be eliminated in each cell

    @classmethod
    def of(
        cls,
        model: Model,
        rule: Rule,
        *,
        pieces: Sequence[Piece] | None = None,
        cells: Sequence[int] = (),
        partial: bool = False,
        statistics: Sequence[sp.Expr] | None = None,
        score: Sequence[sp.Expr] | None = None,
    ) -> Blueprint:
        candidates = [()] if isinstance(rule, Selector) else [support for support, _ in rule]
        owners = [law for law in model if isinstance(law, Repeated) and law.own]
        return cls(
            [ObservationSampler(law, model.hidden.isdisjoint(law.symbols)) for law in model],
            rule
            if isinstance(rule, Selector)
            else Regions(rule, len(model.params), model.has_counts),
            model.params,
            Expressions(list(model.truth)),
            Expressions(list(model.nulls.values())),
            model.true,
            Statistics(model.score if score is None else score, careful=True),
            any(set(model.true) - set(support) for support in candidates),
            rule.certain if isinstance(rule, Selector) else (),
            pieces,
            cells,
            partial,
            None if statistics is None else Statistics(statistics, careful=True),
            OwnScores(owners) if owners else None,
        )


class DeclaredSimulator(Simulator):
    def __init__(self, blueprint: Blueprint, values: Batch) -> None:
        self.blueprint, self.values, laws = blueprint, dict(values), blueprint.laws
        needed = set().union(*(law.observation.inputs for law in laws))
        if missing := sorted(symbol.name for symbol in needed - set(values)):
            raise ModelError(f"no value is given for {', '.join(missing)}")
        self.copies = [law.copies(values) for law in laws]
        self.sizes = [n * len(law.copy.symbols) for n, law in zip(self.copies, laws, strict=True)]
        if (numbers := self.normals) > _MOST_NUMBERS:
            raise LimitError(
                f"one draw holds {numbers:,} numbers, past the limit of {_MOST_NUMBERS:,} for "
                "sampling. Declare the sample's sufficient statistic as the observation instead"
            )
        self.truth, nulls = (e(values)[0].astype(float) for e in (blueprint.truth, blueprint.nulls))
        for symbol, value, null in zip(blueprint.params, self.truth, nulls, strict=True):
            self.values |= {symbol: np.asarray(value), null_key(symbol): np.asarray(null)}
        self.pieces = blueprint.pieces
        count = max(2, min(_PILOT_DRAWS, _PILOT_NUMBERS // numbers))
        pilot = cache(lambda: self._observe(np.random.default_rng(0), count))
        self.rule = blueprint.rule.prepared(laws, pilot)
        self.elimination = Elimination(blueprint.own, self._pilot) if blueprint.own else None
        if blueprint.pieces:
            selected = self.rule.select(pilot())
            self.pieces = [
                piece.prepared(laws, pilot(), selected & self._in_cell(pilot(), place)[:, None])
                for place, piece in enumerate(blueprint.pieces)
            ]
        meanless = np.flatnonzero(sum(piece.meanless for piece in self.pieces or ()))
        unknowns, most = len(blueprint.score.outputs), max(self.copies)
        outliers = tuple(filter(None, (piece.outliers for piece in self.pieces or ())))
        self.layout = Layout(
            self.truth - nulls,
            blueprint.true,
            unknowns,
            1,
            blueprint.may_miss,
            tuple(meanless.tolist()),
            outliers=outliers,
            certain=blueprint.certain,
        )
        self.width = 2 * (numbers + len(nulls))
        self.cost = self.width + blueprint.score.cost(most) + self.rule.cost(most)
        self.cost += max((piece.cost(most) for piece in self.pieces or ()), default=0)

    def __getstate__(self) -> dict[str, Any]:
        """The tables of the densities are quicker to make again than to send with every task."""
        tables = ("_samplers", "_transforms")
        state = {name: value for name, value in vars(self).items() if name not in tables}
        return state | {"blueprint": replace(self.blueprint, rule=self.rule, pieces=self.pieces)}

    @cached_property
    def _samplers(self) -> list[Sampler]:
        return [law.sampler(self.values) for law in self.blueprint.laws]

    @cached_property
    def _transforms(self) -> list[Transform]:
        return [law.transform(self.values) for law in self.blueprint.laws]

    @property
    def normals(self) -> int:
        return sum(self.sizes)

    @property
    def reaches(self) -> np.ndarray:
        """For each of those numbers, the size up to which its law is followed."""
        laws = self.blueprint.laws
        return np.repeat([np.inf if law.is_normal else REACH for law in laws], self.sizes)

    def common_shifts(self) -> np.ndarray:
        """As columns, the changes in those numbers that move all of a sample's members alike."""
        blocks = (
            np.tile(np.eye(size // copies, min(size // copies, _MOST_SHIFTS)), (copies, 1))
            for size, copies in zip(self.sizes, self.copies, strict=True)
        )
        shifts = linalg.block_diag(*blocks)
        return shifts[:, shifts.sum(axis=0) > 1]

    def _batch(self, drawn: Iterable[np.ndarray]) -> dict[sp.Symbol, np.ndarray]:
        batch = dict(self.values)
        for law, block in zip(self.blueprint.laws, drawn, strict=True):
            batch.update(zip(law.copy.symbols, np.moveaxis(block, -1, 0), strict=True))
        return batch

    def _observe(self, generator: np.random.Generator, count: int) -> dict[sp.Symbol, np.ndarray]:
        pairs = zip(self._samplers, self.copies, strict=True)
        return self._batch(sampler(generator, (count, copies)) for sampler, copies in pairs)

    @np.errstate(all="ignore")
    def selected_at(self, normals: np.ndarray) -> np.ndarray:
        return self.rule.select(self.observed_at(normals))

    def observed_at(self, normals: np.ndarray) -> dict[sp.Symbol, np.ndarray]:
        blocks = np.hsplit(normals, np.cumsum(self.sizes)[:-1])
        return self._batch(
            transform(block.reshape(len(block), copies, -1))
            for transform, block, copies in zip(self._transforms, blocks, self.copies, strict=True)
        )

    def _scored(self, batch: dict[sp.Symbol, np.ndarray]) -> tuple[Batch, np.ndarray, np.ndarray]:
        selected, scores = self.rule.select(batch), self.blueprint.score(batch).astype(float)
        if not np.isfinite(scores).all():
            raise AccuracyError("the score is not finite at some draws, so it cannot be sampled")
        return batch, selected, scores

    def _pilot(
        self, generator: np.random.Generator, count: int
    ) -> tuple[Batch, np.ndarray, np.ndarray]:
        return self._scored(self._observe(generator, count))

    def draw(self, generator: np.random.Generator, count: int) -> Draws:
        return self._draws(*self._pilot(generator, count))

    def from_normals(self, normals: np.ndarray) -> Draws:
        return self._draws(*self._scored(self.observed_at(normals)))

    def _draws(self, batch: Batch, selected: np.ndarray, scores: np.ndarray) -> Draws:
        scores = self.elimination(batch, selected, scores) if self.elimination else scores
        errors = None if self.pieces is None else self._errors(self.pieces, batch, selected)
        wanted = self.blueprint.statistics
        statistics = None if wanted is None else wanted(batch)
        weights = np.ones((1, len(scores)))
        return Draws(selected, scores, weights, errors, statistics, batch.get(CELL))

    def _in_cell(self, batch: Batch, piece: int) -> np.ndarray:
        """Where its support alone does not say so."""
        return batch[CELL][:, self.blueprint.cells[piece]] if CELL in batch else np.ones(1, bool)

    def _errors(self, pieces: Sequence[Piece], batch: Batch, selected: np.ndarray) -> np.ndarray:
        errors, left = np.zeros(selected.shape), np.any(selected, axis=1)
        for place, piece in enumerate(pieces):
            applies = piece.applies(selected) & self._in_cell(batch, place)
            if (rows := np.flatnonzero(left & applies)).size:
                part = batch if len(rows) == count_of(batch) else rows_of(batch, rows)
                errors[rows] = piece.errors(part, selected[rows], self.truth)
                left[rows] = False
        if left.any() and not self.blueprint.partial:
            support = tuple(np.flatnonzero(selected[left.argmax()]).tolist())
            raise ModelError(f"the estimator has no expressions for the selected support {support}")
        errors = np.where(selected & ~self.layout.mask(self.layout.meanless), errors, 0.0)
        if (infinite := np.isinf(errors).any(axis=0)).any():
            raise RunsOffError(tuple(np.flatnonzero(infinite).tolist()))
        return errors
