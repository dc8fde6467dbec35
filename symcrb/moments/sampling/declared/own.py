"""Eliminate the members' own unknowns inside each cell, by a regression on pilot draws.

The model's score is orthogonal to their scores before selection, but a rule may tie them again.
Any coefficients leave the FIM at or above its true value, so the bound stays a bound.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from symcrb.errors import AccuracyError, LimitError
from symcrb.model.sample import Repeated
from symcrb.moments.formula.own import own_scores
from symcrb.moments.sampling.declared.expressions import (
    Batch,
    MemberExpressions,
    along_members,
    count_of,
    indexed,
)
from symcrb.moments.sampling.declared.rules import CELL

# A batch of that many draws, with what each selects and its score.
Pilot = Callable[[np.random.Generator, int], tuple[Batch, np.ndarray, np.ndarray]]
_MOST_UNKNOWNS, _MOST_CELLS = 1000, 32
_BATCH, _PILOT_SEED = 1 << 11, 1 << 62
_PILOTS = 1 << 14, 3 << 14  # with many unknowns, the second is drawn only if the first gains
_FEW_UNKNOWNS, _NEGLIGIBLE = 128, 0.01
_DRAWS_AN_UNKNOWN = 4  # in a cell, or else it is left as it is


class _Fit(NamedTuple):
    centre: np.ndarray  # of the own scores
    slopes: np.ndarray
    gain: float  # the largest share of a score's variance that it removes
    excess: float  # the largest share that the noise in its slopes may leave


class OwnScores:
    """Of the samples that share these unknowns."""

    def __init__(self, samples: Sequence[Repeated]) -> None:
        self.samples = samples
        self.scores = [MemberExpressions(own_scores(sample), sample.index) for sample in samples]

    def __call__(self, batch: Batch) -> np.ndarray:
        """(n, members times unknowns)."""
        shape = count_of(batch), batch[self.samples[0].symbols[0]].shape[1]
        known = indexed(batch, self.samples[0].index, shape[1])
        columns = zip(*(scores.each(known) for scores in self.scores), strict=True)
        totals = (along_members(np.asarray(sum(parts)), shape[1]) for parts in columns)
        return np.hstack([np.broadcast_to(total, shape) for total in totals])


class Elimination:
    """For one point. It changes no cell's mean score."""

    def __init__(self, own: OwnScores, pilot: Pilot) -> None:
        self.own, self.fits = own, dict[bytes, _Fit]()
        generator = np.random.default_rng(_PILOT_SEED)
        if (count := own(pilot(generator, 2)[0]).shape[1]) > _MOST_UNKNOWNS:
            raise LimitError(
                f"the members have {count:,} unknowns of their own, and a sampled rule can "
                f"eliminate at most {_MOST_UNKNOWNS:,}. The oracle bound has no such limit"
            )
        masks, drawn = dict[bytes, np.ndarray](), 0
        grams: dict[bytes, Any] = defaultdict(float)
        for draws in _PILOTS:
            for _ in range(draws // _BATCH):
                batch, selected, scores = pilot(generator, _BATCH)
                table = np.hstack([np.ones((_BATCH, 1)), own(batch), scores])
                for cell, rows in _cells(batch, selected).items():
                    if cell in grams or len(grams) < _MOST_CELLS:
                        grams[cell] += (part := table[rows]).T @ part
                        masks[cell] = selected[rows.argmax()]
            drawn += draws
            enough = _DRAWS_AN_UNKNOWN * (count + 8)
            self.fits = {cell: _fitted(g, count) for cell, g in grams.items() if g[0, 0] > enough}
            if count > _FEW_UNKNOWNS and all(fit.gain < _NEGLIGIBLE for fit in self.fits.values()):
                break
        self.cells = [
            (masks[cell], gram[0, 0] / drawn, self.fits.get(cell)) for cell, gram in grams.items()
        ]

    def require(self, rtol: float, mask: np.ndarray | None) -> None:
        """Refuse if what is left uneliminated could exceed `rtol`: in one cell, or in a bound."""
        asked = [cell for cell in self.cells if mask is None or (cell[0] == mask).all()]
        whole = 1.0 if mask is None else sum(chance for _, chance, _ in asked)
        # A cell that selects nothing has no part in a bound.
        settled = sum(
            chance
            if mask is None and not selected.any()
            else chance * (1 - fit.excess)
            if fit
            else 0
            for selected, chance, fit in asked
        )
        if not whole or settled < (1 - rtol) * whole:
            raise AccuracyError(
                "too few draws fall in a cell to eliminate the members' own unknowns there within "
                f"rtol = {rtol:g}. Raise rtol, take fewer members, or write the rule in sample.sum"
            )

    def __call__(self, batch: Batch, selected: np.ndarray, scores: np.ndarray) -> np.ndarray:
        if not self.fits:
            return scores
        own, scores = self.own(batch), scores.copy()
        for cell, rows in _cells(batch, selected).items():
            if cell in self.fits:
                centre, slopes, *_ = self.fits[cell]
                scores[rows] -= (own[rows] - centre) @ slopes
        return scores


def _cells(batch: Batch, selected: np.ndarray) -> dict[bytes, np.ndarray]:
    marks = np.hstack([selected, batch[CELL]]) if CELL in batch else selected
    distinct, where = np.unique(marks, axis=0, return_inverse=True)
    return {mark.tobytes(): where.ravel() == place for place, mark in enumerate(distinct)}


def _fitted(gram: np.ndarray, count: int) -> _Fit:
    """With the slopes shrunk as James and Stein would."""
    draws, mean = gram[0, 0], gram[0, 1:] / gram[0, 0]
    cov = gram[1:, 1:] / draws - np.outer(mean, mean)
    cross, units = cov[:count, count:], np.sqrt(np.diag(gram)[1 : 1 + count, None] / draws)
    units = np.where(units > 0, units, 1.0)
    inverse = np.linalg.pinv(cov[:count, :count] / units / units.T, rcond=1e-10, hermitian=True)
    slopes = inverse @ (cross / units) / units
    explained = (slopes * cross).sum(axis=0)
    noise = count * (np.diag(cov)[count:] - explained) / (draws - count - 1)
    share = np.maximum(explained - noise, 0) / np.where(explained > 0, explained, 1.0)
    gains = share * explained / np.maximum(np.diag(cov)[count:], np.finfo(float).tiny)
    return _Fit(mean[:count], slopes * share, gains.max(), share.max() * count / draws)
