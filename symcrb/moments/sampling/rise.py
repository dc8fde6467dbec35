"""What test points add to the selective CRB, by sampling.

A likelihood ratio has a long tail, whose variance plain draws would miss, and the bound would then
come out too high. So draws also come from each point's law `f_i` and from `f_i^2 / f`, and every
weighted product of two ratios is bounded.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from scipy import sparse, special

from symcrb.moments.result import KINDS
from symcrb.moments.sampling.cell_index import CellIndex
from symcrb.moments.sampling.derived import inside
from symcrb.moments.sampling.errors import ErrorQuestion
from symcrb.moments.sampling.question import FOLDS, SPREAD, Answer, Evidence, relative
from symcrb.moments.sampling.simulator import Draws, Layout, Simulator
from symcrb.moments.sampling.tally import Tally

MOST_SAMPLED = 12  # test points
FARTHEST = 200  # `log E[L^2]`, past which a point is left out
_TABLE_NUMBERS, _DRAWS_A_TEST = 1 << 19, 20
_RIDGE = 1e-9  # any slopes give a lower bound, so nearly dependent ratios need only be tamed
_PRIOR_DRAWS = 0.5  # from the whole mixture, added to each cell: it may not have met every law

# From one law's draws to the true scores, followed by the log of each point's ratio.
Reading = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class RatioLayout(Layout):
    """The last `points` of its unknowns are ratios, each over the root of its mean square."""

    points: int = 0
    floor: np.ndarray | float = 0.0  # the diagonal of the bound that the points add to


class Mixed(Simulator):
    """`parts` draw from the true law, then each `f_i`, then each `f_i^2 / f`."""

    def __init__(
        self,
        parts: Sequence[tuple[Simulator, Reading]],
        log_squares: np.ndarray,
        steps: np.ndarray,
        floor: np.ndarray,
        scores: int,
    ) -> None:
        """`steps` has a row for each point, over the true coordinates."""
        self.parts, self.log_squares, first = parts, log_squares, parts[0][0]
        plain, count = first.layout, len(log_squares)
        gradient = np.hstack([np.eye(steps.shape[1], scores), steps.T])
        self.width, self.cost = first.width + 4 * count, first.cost + 4 * count
        self.layout = RatioLayout(
            plain.truth,
            plain.true,
            scores + count,
            plain.parts,
            gradient=gradient,
            points=count,
            floor=floor,
        )

    def draw(self, generator: np.random.Generator, count: int) -> Draws:
        others = len(self.parts) - 1
        each = 1 << (max(count // (2 * others), 1).bit_length() - 1)
        counts = np.array([max(count // 2, 1), *[each] * others])
        found = [
            part.draw(generator, int(n)) for (part, _), n in zip(self.parts, counts, strict=True)
        ]
        tests = np.vstack([read(d.scores) for (_, read), d in zip(self.parts, found, strict=True)])
        scores, logs = np.hsplit(tests, [-len(self.log_squares)])
        heights = np.column_stack([np.zeros(len(logs)), logs, 2 * logs - self.log_squares])
        weights = np.exp(-special.logsumexp(heights, axis=1, b=counts / counts.sum()))
        ratios = np.exp(np.minimum(logs - self.log_squares / 2, 350))
        labels = None if found[0].labels is None else np.vstack([d.labels for d in found])  # type: ignore[misc]
        selected = np.vstack([d.selected for d in found])
        return Draws(selected, np.hstack([scores, ratios]), weights[None], labels=labels)


def as_they_are(tests: np.ndarray) -> np.ndarray:
    return tests


@dataclass(frozen=True)
class RiseQuestion(ErrorQuestion):
    """In each cell with enough draws, a regression on all the test functions, less that on the
    scores alone. Each is fitted to half of the folds, and tried on the others."""

    layout: RatioLayout
    cell: tuple[int, ...] | None = None  # the support of the one cell, whose term is not weighted
    cell_index: CellIndex = field(default_factory=CellIndex)

    @property
    def counted(self) -> tuple[int, ...]:
        return self.layout.true

    @property
    def width(self) -> int:
        return (1 + self.layout.unknowns) ** 2 + len(self.rows) + 2

    def taught(self, strangers: np.ndarray) -> Self:
        capacity = max(_TABLE_NUMBERS // self.width, 4)
        return replace(self, cell_index=self.cell_index.extended(strangers, capacity, False))

    def tally(self, draws: Draws) -> Tally:
        draws = draws if self.cell is None else inside(draws, self.layout.mask(self.cell))
        cells = (
            draws.selected if draws.labels is None else np.hstack([draws.selected, draws.labels])
        )
        buckets, strangers = self.cell_index.place(cells, np.array(self.layout.true, int))
        (weights,), count = draws.weights, len(buckets)
        z = np.column_stack([np.ones(count), draws.scores]) * np.sqrt(weights)[:, None]
        products = (z[:, :, None] * z[:, None]).reshape(count, z.shape[1] ** 2)
        packed = np.column_stack([products, self.chosen(draws), np.ones(count), weights**2])
        shape = len(self.cell_index.parents), count
        members = sparse.csc_array((np.ones(count), buckets, np.arange(count + 1)), shape)
        return Tally({"cells": (members @ packed)[None]}, None, strangers)

    def answer(self, evidence: Evidence) -> Answer:
        size, sums = 1 + self.layout.unknowns, evidence.sums["cells"]
        second, totals = sums[..., : size**2].reshape(FOLDS, -1, size, size), sums.sum(axis=0)
        chance, masks = second[..., 0, 0].sum(axis=0), totals[:, size**2 : -2] > 0
        worth = chance**2 / np.where(totals[:, -1] > 0, totals[:, -1], np.inf)
        used, given = worth >= _DRAWS_A_TEST * size, self.cell is not None
        used[0] = False  # it holds the cells that are not listed
        prior = _PRIOR_DRAWS * second.sum(axis=(0, 1)) / max(totals[:, -2].sum(), 1)
        second, masks = second[:, used], masks[used]
        first, last = slice(FOLDS // 2), slice(FOLDS // 2, None)
        pairs = ((last, first), (first, last), (slice(None), slice(None)))
        found = [
            self._rise(second[fit].sum(axis=0) + prior, second[on], masks) for fit, on in pairs
        ]
        mass = second[..., 0, 0].sum(axis=1).mean() if given else evidence.sums["mass"].mean()
        safe, upper = (
            self.fields(dict.fromkeys(KINDS, folds / (mass or 1.0)))
            for folds in (np.concatenate(found[:2]), found[2])
        )
        covered = float(used.any() if given else chance[used].sum() / chance.sum())
        (value, error), top = safe["msse_diagonal"], upper["msse_diagonal"].value
        rest = np.abs(top) * (1 - covered) / covered if covered else np.inf
        whole, doubt = self.layout.floor + value, np.abs(top - value) + SPREAD * error + rest
        matters = np.isfinite(whole) & (whole != 0)
        obstacle = f"the cells with enough draws for the test points cover only {covered:.2%}"
        answer = Answer(
            safe, relative(doubt[matters], whole[matters]), plug_in=upper, covered=covered
        )
        return answer if covered > 0.99 else replace(answer, obstacle=obstacle)

    def _rise(self, fitted: np.ndarray, trials: np.ndarray, masks: np.ndarray) -> np.ndarray:
        plain = slice(fitted.shape[-1] - self.layout.points)
        alone = self._share(fitted[..., plain, plain], trials[..., plain, plain], masks)
        return self._share(fitted, trials, masks) - alone

    def _share(self, fitted: np.ndarray, trials: np.ndarray, masks: np.ndarray) -> np.ndarray:
        """For each fold, `B X' + X B' - B Z B'`, where `Z = E[z z']` and `X = E[e z']`."""
        means = fitted / fitted[:, :1, :1]
        centre, squares = means[:, 1:, :1], np.einsum("cii->ci", means)[:, 1:]
        spread = means[:, 1:, 1:] - centre * centre.mT
        scales = np.sqrt(np.where(squares > 0, squares, 1.0))[:, None]
        inverse = np.linalg.inv(spread / scales / scales.mT + _RIDGE * np.eye(spread.shape[-1]))
        slopes = self._cross(means, masks)[..., 1:] / scales @ inverse / scales
        fit = np.concatenate([-slopes @ centre, slopes], axis=2)
        pull = 2 * self._cross(trials, masks) - fit @ trials
        if not self.full:
            return np.einsum("crj,fcrj->fr", fit, pull)
        half = np.einsum("crj,fcsj->frs", fit, pull)
        return (half + half.mT) / 2

    def _cross(self, second: np.ndarray, masks: np.ndarray) -> np.ndarray:
        """An estimate that is unbiased at a point has `E[e L] = step E[L]` in each cell."""
        assert self.layout.gradient is not None
        factors, scores = second[..., :1, :].copy(), self.layout.unknowns - self.layout.points
        factors[..., 1 : 1 + scores] = factors[..., :1]
        gradient = np.pad(self.layout.gradient, ((0, 0), (1, 0)))[:, : second.shape[-1]]
        return masks[..., None] * gradient * factors
