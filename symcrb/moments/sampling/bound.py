"""The selective CRB and its relatives, estimated from below."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from symcrb.model.selection import Support
from symcrb.moments.result import Estimate
from symcrb.moments.sampling.buckets import Buckets
from symcrb.moments.sampling.cell_index import CellIndex, keys_of
from symcrb.moments.sampling.errors import HEAVY_TAILS, ErrorQuestion
from symcrb.moments.sampling.projection import Packing
from symcrb.moments.sampling.question import Answer, Evidence, Fields
from symcrb.moments.sampling.simulator import Draws
from symcrb.moments.sampling.tails import Tails
from symcrb.moments.sampling.tally import Tally, squares

_TABLE_NUMBERS, _MOST_BUCKETS = 1 << 21, 1 << 16  # for one fold
# The relative scatter over seeds of the number of draws. Weights, in a shared sweep, double it.
_WANDER = 0.1
_LEAST_TAIL_POWER = 1.75  # the product of error and score needs a variance, nearly


@dataclass(frozen=True)
class BoundQuestion(ErrorQuestion):
    biased: bool = False
    supports: tuple[Support, ...] | None = None  # the cells to sum, if not all
    cell_index: CellIndex = field(default_factory=CellIndex)

    @property
    def counted(self) -> Support:
        return super().counted if self.biased else self.layout.true

    @cached_property
    def packing(self) -> Packing:
        unknowns, gradient = self.layout.unknowns, self.layout.gradient
        if gradient is None:
            gradient = np.eye(len(self.rows), unknowns)
        return Packing(unknowns, len(self.rows), None if self.biased else gradient)

    @property
    def width(self) -> int:
        return self.packing.width

    def taught(self, strangers: np.ndarray) -> Self:
        points = len(self.layout.score_scales)
        capacity = np.clip(_TABLE_NUMBERS // (points * (self.width + 1)), 4, _MOST_BUCKETS)
        grouped = len(self.layout.true) < self.layout.size
        return replace(self, cell_index=self.cell_index.extended(strangers, int(capacity), grouped))

    def tally(self, draws: Draws) -> Tally:
        draws = self._wanted(draws)
        tally, missed = self._bucket_sums(draws), self.missed(draws)
        # What the MSE adds to the MSSE is a plain average, since a cell fixes the missed part.
        if draws.errors is None:
            tally.sums["excess"] = squares(missed, draws.weights, self.full)
        else:
            tally.sums["excess"] = squares(draws.errors - missed, draws.weights, self.full)
            tally.sums["excess"] -= squares(draws.errors, draws.weights, self.full)
            tally.tails = Tails.of(draws.errors, draws.weights)
        return tally

    def _wanted(self, draws: Draws) -> Draws:
        if self.supports is None:
            return draws
        masks = np.array([self.layout.mask(s) for s in self.supports], bool)
        keep = np.isin(keys_of(draws.selected), keys_of(masks.reshape(-1, self.layout.size)))
        errors = None if draws.errors is None else draws.errors[keep]
        labels = None if draws.labels is None else draws.labels[keep]
        selected, scores = draws.selected[keep], draws.scores[keep]
        return Draws(selected, scores, draws.weights[:, keep], errors, labels=labels)

    def _bucket_sums(self, draws: Draws) -> Tally:
        cells = (
            draws.selected if draws.labels is None else np.hstack([draws.selected, draws.labels])
        )
        buckets, strangers = self.cell_index.place(cells, np.array(self.layout.true, int))
        targets = self.chosen(draws) if draws.errors is None else draws.errors
        packed, size = self.packing.pack(draws.scores, targets), len(self.cell_index.parents)
        starts = np.arange(len(buckets) + 1, dtype=np.int32)
        members = sparse.csc_array((draws.weights[0], buckets, starts), (size, len(buckets)))
        sums, noise, places = [], [], buckets.astype(np.intp)
        for members.data in draws.weights:
            sums.append(members @ packed)
            noise.append(np.bincount(places, np.square(members.data), size))
        return Tally({"buckets": np.stack(sums), "noise": np.stack(noise)}, None, strangers)

    def _buckets(self, evidence: Evidence) -> Buckets:
        size = evidence.sums["noise"].shape[1]  # the index may since have grown
        parents, is_cell = (
            np.array(self.cell_index.parents[:size]),
            self.cell_index.is_cell()[:size],
        )
        return Buckets(self.packing, evidence, parents, is_cell, self.full)

    def answer(self, evidence: Evidence) -> Answer:
        buckets = self._buckets(evidence)
        usual, infinite = buckets.plug_in(), buckets.infinite_rows()
        unit = 1.0 if self.biased else evidence.score_scale**-2.0

        def fields(msse: np.ndarray) -> Fields:
            return self.fields({"msse": unit * msse, "mse": unit * msse + evidence.means("excess")})

        heavy = np.zeros(len(self.rows), bool)
        if evidence.tails is not None:
            heavy = np.isinf(evidence.tails.unseen(_LEAST_TAIL_POWER, evidence.draws))
        doubt = np.where(heavy | usual.blurred, np.inf, 0.0)
        safe = self.amended(fields(buckets.safe()), infinite=infinite, doubt=doubt)
        upper = self.amended(fields(usual.folds), infinite=infinite, rise=unit * usual.rest)
        supports = [self.counted, ()] if self.supports is None else self.supports  # the extremes
        answer = self.judged(
            safe,
            evidence.draws,
            upper=upper,
            selects=any(set(self.counted) & set(s) for s in supports),
            may_miss=self.layout.may_miss and any(set(self.layout.true) - set(s) for s in supports),
        )
        if evidence.adaptive:
            wander = _WANDER * (2 if len(self.layout.score_scales) > 1 else 1)
            answer.fields = {n: _widened(answer.fields[n], upper[n], wander) for n in upper}
        answer.plug_in, answer.covered, answer.wary = upper, usual.covered, usual.wary
        if heavy.any():
            answer.obstacle = HEAVY_TAILS
        elif usual.blurred.any():
            answer.obstacle = "a FIM is too close to singular for sampling to invert"
        elif safe["msse_trace"].value:
            answer.obstacle = (
                f"the bound may be up to its .plug_in, as the cells with enough draws cover "
                f"{usual.covered:.2%} of the probability"
            )
        return answer


def _widened(safe: Estimate, upper: Estimate, wander: float) -> Estimate:
    """With the scatter that comes of where the run stops.

    The shortfall is about half the gap, and falls as the root of the draws.
    """
    with np.errstate(invalid="ignore"):
        gap = np.abs(upper.value - safe.value)
    return Estimate(
        safe.value, np.hypot(safe.error, np.where(np.isfinite(gap), wander * gap / 4, 0.0))
    )
