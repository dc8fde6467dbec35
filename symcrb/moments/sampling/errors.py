"""What bounds and risks share: from each fold's second moments to the fields of a result."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from symcrb.model.selection import Support
from symcrb.moments.result import KINDS, Estimate
from symcrb.moments.sampling.inverse import with_infinite
from symcrb.moments.sampling.question import SPREAD, Answer, Fields, Question, average, ratios
from symcrb.moments.sampling.simulator import Draws

NOTHING_SELECTED = "no draw selected a parameter that counts"
HEAVY_TAILS = (
    "the estimator's tails are too heavy for a standard error, and the value may be infinite"
)


@dataclass(frozen=True)
class ErrorQuestion(Question):
    full: bool = False  # whether to keep whole matrices, and not just their diagonals

    @property
    def counted(self) -> Support:
        """The parameters whose errors may be other than zero."""
        return tuple(range(self.layout.size))

    @cached_property
    def rows(self) -> np.ndarray:
        return self.layout.coordinates(self.counted)

    def chosen(self, draws: Draws) -> np.ndarray:
        return draws.selected[:, self.rows // self.layout.parts]

    def missed(self, draws: Draws) -> np.ndarray:
        return np.where(self.chosen(draws), 0.0, self.layout.truth[self.rows])

    def fields(self, folds: Mapping[str, np.ndarray]) -> Fields:
        """`folds` holds, for each kind, each fold's second moments over `rows`."""
        layout, fields, places = self.layout, {}, np.array(self.counted, int)
        for kind, moments in folds.items():
            diagonals = layout.joined_diagonal(
                np.einsum("fii->fi", moments) if self.full else moments
            )
            fields[f"{kind}_trace"] = average(diagonals.sum(axis=1))
            fields[f"{kind}_diagonal"] = _padded(average(diagonals), places, layout.size)
            if self.full:
                fields[kind] = _padded(average(layout.joined(moments)), places, layout.size)
        return fields

    def amended(
        self,
        fields: Fields,
        *,
        infinite: np.ndarray | None = None,
        rise: np.ndarray | None = None,
        doubt: np.ndarray | None = None,
    ) -> Fields:
        """With some of `rows` infinite, or with a rise in their diagonal or in its error."""
        lost, rise, doubt = (self._by_parameter(part) for part in (infinite, rise, doubt))
        lost, fields = lost > 0, dict(fields)
        for kind in KINDS:
            value, error = fields[f"{kind}_diagonal"]
            value = np.where(lost, np.inf, value + rise)
            fields[f"{kind}_diagonal"] = Estimate(value, np.where(lost, 0.0, error + doubt))
            error = np.where(lost.any(), 0.0, fields[f"{kind}_trace"].error + doubt.sum())
            fields[f"{kind}_trace"] = Estimate(value.sum(), error)
            if self.full:
                value, error = fields[kind]
                error = np.where(lost[:, None] | lost, 0.0, error + np.maximum.outer(doubt, doubt))
                fields[kind] = Estimate(with_infinite(value + np.diag(rise), lost), error)
        return fields

    def judged(
        self, fields: Fields, draws: float, *, upper: Fields, selects: bool, may_miss: bool
    ) -> Answer:
        """The traces and each true parameter's MSE must be within rtol, up to `upper`.

        `selects` says that some counted parameter can be selected, so that zero is no answer.
        """
        layout, true = self.layout, list(self.layout.true)
        # A miss that is too rare to be seen can still outweigh a small error.
        hidden = may_miss * layout.joined_diagonal(layout.truth**2) / draws
        hidden[list(layout.certain)] = 0
        value, error, top = (
            np.r_[[of[f"{kind}_trace"][side] for kind in KINDS], of["mse_diagonal"][side][true]]
            for of, side in ((fields, 0), (fields, 1), (upper, 0))
        )
        with np.errstate(invalid="ignore"):
            parts = np.abs(top - value), SPREAD * error + np.r_[np.zeros(len(KINDS)), hidden[true]]
        gaps, doubts = (ratios(np.where(np.isfinite(value), part, 0.0), value) for part in parts)
        answer = Answer(fields, float((gaps + doubts).max()), gaps=gaps, doubts=doubts)
        diagonal = fields["msse_diagonal"].value
        if selects and not diagonal.any():
            answer.shortfall, answer.obstacle = np.inf, NOTHING_SELECTED
        if selects:  # an entry that no draw has touched is not known to be zero
            scale = np.abs(diagonal[np.isfinite(diagonal)]).max(initial=0) or np.inf
            untouched = diagonal[self.rows // layout.parts] == 0
            answer.fields = self.amended(fields, doubt=np.where(untouched, scale / draws, 0.0))
        return answer

    def _by_parameter(self, of_rows: np.ndarray | None) -> np.ndarray:
        coordinates = np.zeros(len(self.layout.truth))
        coordinates[self.rows] = 0 if of_rows is None else of_rows
        return self.layout.joined_diagonal(coordinates)


def _padded(estimate: Estimate, places: np.ndarray, size: int) -> Estimate:
    def pad(part: np.ndarray) -> np.ndarray:
        whole = np.zeros((size,) * part.ndim, part.dtype)
        whole[np.ix_(*[places] * part.ndim)] = part
        return whole

    return Estimate(*map(pad, estimate))
