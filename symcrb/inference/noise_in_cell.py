"""Moments of a linear problem's unit noise in the cell of the data, at values that a search tries.

The statistics are the noise along the selected columns and, if sigma is unknown, its squared length
less the number of its real coordinates.
"""

from contextlib import suppress
from functools import partial
from typing import Protocol

import numpy as np

from symcrb.errors import AccuracyError, NoFormulaError
from symcrb.model.linear.column_space import ColumnSpace, pairs, real_form
from symcrb.model.linear.design import Design
from symcrb.model.linear.points import Points
from symcrb.model.linear.rules.rule import Data
from symcrb.model.selection import Support
from symcrb.moments.linear.cell_by_cell import engine_for
from symcrb.moments.linear.cell_moments import squares
from symcrb.moments.linear.cell_moves import CellMoves, sifted
from symcrb.moments.linear.noise_coordinates import CellEngine
from symcrb.moments.linear.refinement import Entry, refined, symmetric_entry
from symcrb.moments.request import first_willing
from symcrb.moments.sampling.simulator import StuckError

_RTOL = 1e-8
_SWEEPS, _BATCHES = 1024, 32  # in a run, and in the estimate of its error
_MOST_WORK = 5e10  # sweeps, times moves, times the numbers that a move reads


class NoiseInCell(Protocol):
    least_error: float
    is_sampled: bool

    def moments(self, point: Points, error: float) -> tuple[np.ndarray, np.ndarray]:
        """The mean, to about `error` standard deviations, and the covariance."""


def noise_in_cell(point: Points, support: Support, span: ColumnSpace, x: np.ndarray) -> NoiseInCell:
    """`span` is that of the selected columns of `design.reduced`."""
    with suppress(NoFormulaError):
        methods = "formula", "quadrature"
        engine = first_willing(partial(engine_for, point.model, point.design, m) for m in methods)
        return _Integrated(engine, support, span)
    try:
        return _Walked(point, support, span, x)
    except NoFormulaError:
        raise NoFormulaError(
            f"the CML needs the moments of the cell, and {point.model.rule!r} gives only its masks"
        ) from None


class _Integrated:
    least_error, is_sampled = 1e-7, False

    def __init__(self, engine: CellEngine, support: Support, span: ColumnSpace) -> None:
        self.engine, self.support, self.axes = engine, support, real_form(span.basis)

    @np.errstate(all="ignore")
    def moments(self, point: Points, error: float) -> tuple[np.ndarray, np.ndarray]:
        mean, covariance = refined(partial(self._entries, point), _RTOL).values()
        return mean.value, covariance.value

    def _entries(self, point: Points, level: int) -> dict[str, Entry]:
        found = next(self.engine.cells(point, [self.support], level))
        if np.isneginf(found.log_probability[0]):
            raise AccuracyError("the cell is too rare near the CML for its moments to be found")
        both, size = np.c_[found.mean[0], found.root[0]], len(self.axes)
        both = np.r_[self.axes.T @ both[:size], both[size:]]
        mean, root, variances = both[:, 0], both[:, 1:], squares(both[:, 1:])
        spread = np.sqrt(variances) + np.abs(mean)
        return {
            "mean": Entry(mean, spread, found.doubt[0] * spread),
            "covariance": symmetric_entry(root @ root.T, variances, found.doubt[0] * variances),
        }


class _Walked:
    """One chain, which starts at the data and carries on from each point to the next."""

    least_error, is_sampled = 0.01, True

    def __init__(self, point: Points, support: Support, span: ColumnSpace, x: np.ndarray) -> None:
        design, self.span, self.columns = point.design, span, np.array(support)
        small = Design(design.reduced)
        small.rows, self.x = design.rows, x @ design.basis.conj()
        self.residual = float(np.linalg.norm(x - design.basis @ self.x) ** 2)
        self.hidden = design.parts * (design.rows - len(self.x)) * len(point.model.nuisance)
        data = Data(small, np.zeros((0, design.size)), None, point.sigma[0], point.constants_at(0))
        self.data, self.selected = data, np.isin(range(design.size), support)
        self.region = point.model.rule.regions(data)(self.selected)
        moves = design.parts * (4 * len(support) + len(self.x) / 16) + 8
        reads = design.parts**2 * (design.size + len(self.x)) * self.region.passes(len(support))
        self.sweeps_left = _MOST_WORK / (moves * (reads + 300))
        self.generator = np.random.default_rng(0)

    def moments(self, point: Points, error: float) -> tuple[np.ndarray, np.ndarray]:
        matrix, scale = point.design.reduced, float(point.noise[0])
        centre = matrix @ point.theta[0]
        noise, outside = (self.x - centre) / scale, self.residual / scale**2 * bool(self.hidden)
        moves = CellMoves(matrix, centre, scale, self.columns, self.hidden)
        solver = self.span.pseudo_inverse
        walk = moves.walk(self.region, self.columns, solver, noise, outside, self.generator)

        def counted(sweeps: int) -> tuple[np.ndarray, np.ndarray]:
            self.sweeps_left -= sweeps
            self._require_sweeps(0)
            return walk(sweeps)

        def in_cell(noises: np.ndarray, outsides: np.ndarray) -> np.ndarray:
            projections = (centre + scale * noises) @ matrix.conj()
            seen = self.data._replace(projections=projections, residual=scale**2 * outsides)
            return (point.model.rule.label(seen) == self.selected).all(axis=1)

        take = sifted(counted, in_cell) if hasattr(self.region, "is_loose") else counted

        def run(sweeps: int) -> np.ndarray:
            try:
                noises, outsides = take(sweeps)
            except StuckError:
                raise AccuracyError("the data lie on the edge of their cell, as in a tie") from None
            self.x, self.residual = centre + scale * noises[-1], scale**2 * outsides[-1]
            along = pairs(noises @ self.span.basis.conj())
            energy = squares(pairs(noises)) + outsides - point.design.parts * point.design.rows
            return np.c_[along, energy] if point.model.nuisance else along

        run(_SWEEPS // 4)  # to forget the last point
        draws = run(_SWEEPS)
        while True:
            covariance = np.atleast_2d(np.cov(draws.T))
            means = draws.reshape(_BATCHES, -1, draws.shape[1]).mean(axis=1)
            doubts = np.linalg.solve(covariance, np.atleast_2d(np.cov(means.T))) / _BATCHES
            if (excess := np.trace(doubts) / len(doubts) / error**2) <= 1:
                return draws.mean(axis=0), covariance
            self._require_sweeps((excess / 2 - 1) * len(draws))
            more = (run(_SWEEPS) for _ in range(1 + len(draws) // (2 * _SWEEPS)))
            draws = np.vstack([draws, *more])

    def _require_sweeps(self, count: float) -> None:
        if self.sweeps_left < max(count, 0):
            self.sweeps_left = 0
            raise AccuracyError(
                "the walk in the cell does not settle on a CML within its limit of work, as "
                "happens when many columns are selected or the data lie near an edge"
            )
