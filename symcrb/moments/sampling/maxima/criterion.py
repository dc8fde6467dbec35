"""An information criterion on a batch of draws, and the MSL that shares its fits."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import sympy as sp

from symcrb.errors import AccuracyError
from symcrb.model.selection import Support
from symcrb.moments.sampling.declared.estimators import Piece
from symcrb.moments.sampling.declared.expressions import Batch, Expressions, count_of, rows_of
from symcrb.moments.sampling.declared.laws import ObservationSampler
from symcrb.moments.sampling.declared.rules import Selector
from symcrb.moments.sampling.maxima.concave import FINE, ROUGH
from symcrb.moments.sampling.maxima.likelihood import Likelihood
from symcrb.moments.sampling.maxima.piece import Highest
from symcrb.moments.sampling.maxima.regression import Fitter, Regression

_FITS = sp.Symbol("the selected candidate's fit")  # in a batch: (n, M)
_TIE = 1e-9, 1e-14  # absolute and relative: criteria that rounding alone parts


@dataclass(frozen=True)
class FittedCriterion(Selector):
    """`candidates` gives each one's likelihood, or its log density if it has no unknown."""

    masks: np.ndarray
    penalties: Callable[[Batch], np.ndarray]
    regression: Regression | None
    candidates: Callable[[], Sequence[Likelihood | Expressions]]
    shares_fits: bool  # whether an estimator may want them

    @property
    def certain(self) -> Support:
        return tuple(np.flatnonzero(self.masks.all(axis=0)).tolist())

    def prepared(self, laws: Sequence[ObservationSampler], pilot: Callable[[], Batch]) -> Selector:
        penalties = self.penalties(draws := pilot())
        if fitter := self.regression and self.regression.at(draws):
            return _Climbed(self.masks, penalties, fitter, self.shares_fits)
        searches = [
            Highest.tuned(each, laws, draws) if isinstance(each, Likelihood) else each
            for each in self.candidates()
        ]
        return _Searched(self.masks, penalties, searches)


def _winners(heights: Sequence[np.ndarray], penalties: np.ndarray) -> np.ndarray:
    criteria = penalties - 2 * np.stack(heights, axis=1)
    least = criteria.min(axis=1, keepdims=True)
    if not np.isfinite(least).all():
        raise AccuracyError("for some draws, no candidate has a finite maximised likelihood")
    return np.argmax(criteria <= least + _TIE[0] + _TIE[1] * np.abs(least), axis=1)


@dataclass(frozen=True)
class _Climbed(Selector):
    masks: np.ndarray
    penalties: np.ndarray
    fitter: Fitter
    shares_fits: bool

    def cost(self, copies: int) -> int:
        return len(self.masks) * self.fitter.cost

    def select(self, batch: dict[sp.Symbol, np.ndarray]) -> np.ndarray:
        """Every candidate is fitted roughly, and then those that could win are fitted finely."""
        fits = (self.fitter(batch, mask, ROUGH) for mask in self.masks)
        values, heights, doubts = map(np.stack, zip(*fits, strict=True))
        merits = heights - self.penalties[:, None] / 2
        could_win = merits + doubts >= (merits - doubts).max(axis=0) - _TIE[0]
        if not self.shares_fits:
            could_win &= could_win.sum(axis=0) > 1
        for k, mask in enumerate(self.masks):
            if (rows := np.flatnonzero(could_win[k] & (doubts[k] > FINE))).size:
                values[k, rows], heights[k, rows], _ = self.fitter(rows_of(batch, rows), mask)
        winners = _winners(list(heights), self.penalties)
        if self.shares_fits:
            batch[_FITS] = values[winners, np.arange(len(winners))]
        return self.masks[winners]


@dataclass(frozen=True)
class _Searched(Selector):
    masks: np.ndarray
    penalties: np.ndarray
    searches: Sequence[Highest | Expressions]

    def cost(self, copies: int) -> int:
        return sum(search.cost(copies) for search in self.searches)

    def select(self, batch: dict[sp.Symbol, np.ndarray]) -> np.ndarray:
        heights = [np.ravel(search(batch)) for search in self.searches]
        return self.masks[_winners(heights, self.penalties)]


@dataclass(frozen=True)
class Regressed(Piece):
    """The MSL: from the rule's own fit, or else by one climb, or else `otherwise`."""

    regression: Callable[[], Regression | None]
    otherwise: Callable[[], Piece]
    names: Sequence[sp.Symbol]  # of all the parameters

    def prepared(
        self, laws: Sequence[ObservationSampler], pilot: Batch, selected: np.ndarray
    ) -> Piece:
        if _FITS in pilot:
            return _Fitted(self.mask, self.subsets, self.names, None)
        if fitter := (regression := self.regression()) and regression.at(pilot):
            return _Fitted(self.mask, self.subsets, self.names, fitter)
        return self.otherwise().prepared(laws, pilot, selected)


@dataclass(frozen=True)
class _Fitted(Piece):
    names: Sequence[sp.Symbol]
    fitter: Fitter | None

    def cost(self, copies: int) -> int:
        return 0 if self.fitter is None else self.fitter.cost

    def errors(self, batch: Batch, selected: np.ndarray, truth: np.ndarray) -> np.ndarray:
        values = batch[_FITS] if self.fitter is None else _by_support(self.fitter, batch, selected)
        for position in np.flatnonzero(np.isnan(values).any(axis=0)).tolist():
            raise AccuracyError(
                f"the likelihood of some draws has no one maximum in {self.names[position]}: in "
                "the selected model its column is zero, or a combination of the others"
            )
        return values - truth


def _by_support(fitter: Fitter, batch: Batch, selected: np.ndarray) -> np.ndarray:
    values = np.zeros(selected.shape)
    masks, groups = np.unique(selected, axis=0, return_inverse=True)
    for group, mask in enumerate(masks):
        rows = np.flatnonzero(groups.ravel() == group)
        part = batch if len(rows) == count_of(batch) else rows_of(batch, rows)
        values[rows] = fitter(part, mask).values
    return values
