"""A bound on the diagonal that needs only one event for each true parameter."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from symcrb.bounds.oracle import TrueColumns
from symcrb.bounds.selective import UnbiasedBound
from symcrb.model.linear.column_space import EPS
from symcrb.model.linear.points import Points
from symcrb.moments.bound import Bound, Cells, Term
from symcrb.moments.linear.refinement import Entry, checked
from symcrb.moments.linear.truncated_normal_blocks import PRIMITIVE_ERROR, ball
from symcrb.moments.request import Request
from symcrb.moments.result import KINDS, Estimate, Fields
from symcrb.moments.sampling.bound import BoundQuestion
from symcrb.moments.sampling.buckets import Buckets
from symcrb.moments.sampling.errors import ErrorQuestion
from symcrb.moments.sampling.question import Evidence
from symcrb.moments.sampling.simulator import Draws, Layout
from symcrb.moments.sampling.tally import Tally


class InclusionBound(Bound):
    """For each true parameter, it conditions on the one event that this is selected."""

    title, audience = "inclusion bound", UnbiasedBound.audience
    name = part = "inclusion"
    diagonal_only = is_entrywise = True

    def terms(self, cells: Cells) -> Iterator[Term]:
        for position in cells.true:
            for event in (event for event in cells.selecting(position) if not event.is_empty):
                yield Term(event, event.least_covariance(None), missed=())
            yield Term(cells.dropping(position), missed=(position,))

    def question(self, layout: Layout) -> ErrorQuestion:
        return InclusionQuestion(layout)

    def linear_shortcut(self, points: Points, request: Request) -> Fields:
        request.require("formula", "a threshold's inclusion bound")
        return _thresholded(points, points.radii, request)


@dataclass(frozen=True)
class InclusionQuestion(BoundQuestion):
    """The buckets are the events that each true parameter is selected. They overlap."""

    @property
    def sums_every_cell(self) -> bool:
        return False

    def taught(self, strangers: np.ndarray) -> Self:
        return self

    def _bucket_sums(self, draws: Draws) -> Tally:
        chosen, events = self.chosen(draws), draws.selected[:, list(self.layout.true)].T
        packed = self.packing.pack(draws.scores, chosen)
        sums = np.stack([(events * weight) @ packed for weight in draws.weights])
        self.packing.own(sums)[...] *= np.repeat(np.eye(len(events)), self.layout.parts, axis=1)
        return Tally({"buckets": sums, "noise": np.square(draws.weights) @ events.T})

    def buckets(self, evidence: Evidence) -> Buckets:
        events = np.arange(len(self.layout.true))
        return Buckets(self.packing, evidence, events, events >= 0, self.full)


def _thresholded(points: Points, radii: np.ndarray, request: Request) -> Fields:
    """Selecting m bends the noise only along a_m, so the FIM changes by one rank."""
    design, truth, spread = points.design, TrueColumns(points), bool(points.model.nuisance)
    theta, noise = points.theta[:, truth.true], points.noise[:, None]
    norms = np.where(truth.norms > 0, truth.norms, 1.0)
    if truth.span is None:
        length = reach = np.abs(theta) * norms / noise
    else:
        columns = truth.span.coordinates
        length = np.abs(theta @ columns.T @ columns.conj()) / norms / noise
        reach = (np.abs(theta) @ truth.norms)[:, None] / noise
    # A column of zeros passes no threshold, unless there is no selection.
    never = np.inf if points.model.rule.count() > 1 else 0.0
    radius = np.where(truth.norms > 0, radii[:, truth.true], never)
    kept = ball(design.parts, length, radius, True, spread, guarded=True)
    dropped = ball(design.parts, length, radius, False, False)
    along = kept.cov[..., 0, 0]
    if spread:
        others = 2 * design.parts * (design.rows - 1)
        along = along - kept.cov[..., 0, 1] ** 2 / (kept.cov[..., 1, 1] + others)
    own = (1 / along + (design.parts - 1) / kept.across) / design.parts / norms**2
    shared = 0.0 if truth.span is None else np.maximum(truth.variances - norms**-2.0, 0)
    errors_of = points.sigma[:, None] ** 2 * (own + shared), np.abs(theta) ** 2
    doubts = (
        PRIMITIVE_ERROR * kept.cov[..., 0, 0] / along
        + truth.doubt * truth.variances / (own + shared),
        PRIMITIVE_ERROR,
    )
    lost = truth.lost & ~np.isneginf(kept.log_probability)
    fields: dict[str, Estimate] = {}
    size, rounding = np.zeros((2, *theta.shape))
    for kind, side, error, doubt in zip(KINDS, (kept, dropped), errors_of, doubts, strict=True):
        chance = np.exp(side.log_probability)
        doubt = doubt + 4 * EPS * (reach + radius) * np.abs(side.mean[..., 0])
        size = size + np.where(chance == 0, 0.0, chance * error)
        rounding = rounding + np.where(chance == 0, 0.0, chance * error * doubt)
        entry = Entry(*map(truth.padded, (np.where(lost, np.inf, size), size, rounding)))
        fields[f"{kind}_diagonal"] = diagonal = checked(entry, request.rtol)
        fields[kind] = Estimate(*(part[..., None] for part in diagonal))
    return fields
