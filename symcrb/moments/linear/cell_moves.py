"""The lines along which a chain moves in one cell of a linear problem."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from symcrb.model.linear.column_space import ColumnSpace, lengths
from symcrb.model.linear.rules.rule import Region
from symcrb.moments.sampling.simulator import StuckError

_PHASES = 16
_PLAN_SWEEPS = 64
_MOST_SIFTED = 200  # records for each that is kept
_FEWEST_SWEEPS, _MOST_SWEEPS = 8, 1 << 12  # sifted at once
Walk = Callable[[int], tuple[np.ndarray, np.ndarray]]


class Moves(NamedTuple):
    """The last two lines run from the noise and from x to 0. The walk fills them in."""

    lines: np.ndarray  # unit vectors in the space of the standard noise, one a row
    images: np.ndarray  # what a unit step along each adds to the region's features
    mean: np.ndarray  # of x, in units of the noise
    centre: np.ndarray  # the features of that mean
    phases: np.ndarray  # 1 and -1, or points spread evenly round the unit circle; 1 is first
    hidden: int  # the dimensions of the noise that x leaves out
    variance: float  # of each real coordinate of the noise
    # (sweeps, moves), repeated: the line of each move, or ~line for a turn. A number past the lines
    # counts through the selected columns, for a change of the region's `signed_part`.
    plan: np.ndarray
    lengths: np.ndarray  # of the duals and the columns that end `lines`, in units of the noise


class CellMoves:
    """For `x = mean + scale * noise`, where the noise has standard normal coordinates.

    A sweep moves along each direction of the score, since the FIM is their covariance; changes
    the sign of each selected column's part; and takes a few other directions in turn.
    """

    def __init__(
        self, matrix: np.ndarray, mean: np.ndarray, scale: float, scored: np.ndarray, hidden: int
    ) -> None:
        self.matrix, self.mean, self.scale, self.hidden = matrix, mean, scale, hidden
        self.parts = 2 if np.iscomplexobj(matrix) else 1
        span = ColumnSpace(matrix[:, scored]).basis
        # Turned at random, so that no other direction is special to the design.
        others = np.random.default_rng(0).standard_normal((len(matrix), len(matrix)))
        self.basis = np.ascontiguousarray(np.linalg.qr(np.c_[span, others])[0].T)
        self.scores, self.conjugate = span.shape[1], np.ascontiguousarray(matrix.conj())
        self.projections = scale * self.basis @ self.conjugate
        self.phases = np.array([1.0, -1.0])
        if self.parts == 2:
            self.phases = np.exp(2j * np.pi * np.arange(_PHASES) / _PHASES)

    @cached_property
    def _shared_plan(self) -> np.ndarray:
        others = len(self.basis) - self.scores
        each = min(others, max(self.scores, 4, -(-others // 16))) * self.parts
        turns = self.scores + np.arange(_PLAN_SWEEPS * each).reshape(_PLAN_SWEEPS, each) % max(
            others, 1
        )
        return np.c_[np.tile(np.arange(self.scores), (_PLAN_SWEEPS, self.parts)), turns]

    def _features(self, region: Region, noise: np.ndarray) -> np.ndarray:
        x = self.mean + self.scale * noise[None]
        return region.features(x @ self.conjugate, x)[0]

    def walk(
        self,
        region: Region,
        columns: np.ndarray,
        solver: np.ndarray,
        noise: np.ndarray,
        outside: float,
        generator: np.random.Generator,
    ) -> Walk:
        """A function that takes some sweeps, and returns the noise and `outside` after each.

        `solver` is the pseudo-inverse of the selected `columns`. A row moves one coefficient.
        """
        from symcrb.moments.linear.walk import walker

        moves, last = self._within(region, columns, solver), np.array([outside])

        def take(sweeps: int) -> tuple[np.ndarray, np.ndarray]:
            noises, residuals = np.empty((sweeps, len(noise)), noise.dtype), last.repeat(sweeps)
            points = np.tile(self._features(region, noise), (2, 1))
            if not walker(type(region))(region, moves, noise, points, generator, noises, residuals):
                raise StuckError
            last[0] = residuals[-1]
            return noises, residuals

        return take

    def _within(self, region: Region, columns: np.ndarray, solver: np.ndarray) -> Moves:
        own = np.c_[solver.conj().T, self.matrix[:, columns]]
        own = np.r_[(own / (sizes := lengths(own))).T, np.zeros((2, len(own)))]
        lines = np.r_[self.basis, own]
        images = region.features(
            np.r_[self.projections, self.scale * own @ self.conjugate], self.scale * lines
        )
        radial, duals = len(lines) - 2, len(self.basis) + np.arange(len(columns))
        odd = np.arange(_PLAN_SWEEPS)[:, None] % 2
        # A sign changes with the other coefficients kept, or else with its neighbours following.
        signs = ~(duals + odd * len(columns))
        if self.parts == 1 and hasattr(region, "signed_part"):
            signs[np.arange(_PLAN_SWEEPS) % 8 > 1] = len(lines) + np.arange(len(columns))
        rest = np.broadcast_to([radial], (_PLAN_SWEEPS, 1)), ~(radial + odd)
        turn = 3 * np.arange(-(-len(duals) // 3)) + np.arange(_PLAN_SWEEPS)[:, None]
        some = duals[turn % max(len(duals), 1)]
        plan = np.concatenate([self._shared_plan, signs, some, *rest], axis=1)
        centre = self._features(region, np.zeros_like(self.mean))
        return Moves(
            lines,
            images,
            self.mean / self.scale,
            centre,
            self.phases,
            self.hidden,
            self.scale**2,
            plan,
            sizes / self.scale,
        )


def sifted(walk: Walk, in_cell: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> Walk:
    """A chain that is watched only while it is in a cell is a chain in that cell."""
    kept: list[np.ndarray] = []
    made, hits = 0, 0

    def take(sweeps: int) -> tuple[np.ndarray, np.ndarray]:
        nonlocal kept, made, hits
        while (lacking := sweeps - (len(kept[0]) if kept else 0)) > 0:
            if made > _MOST_SIFTED * (hits + _FEWEST_SWEEPS):
                raise StuckError
            count = min(_FEWEST_SWEEPS + lacking * (made + 1) // (hits + 1), _MOST_SWEEPS)
            noises, residuals = walk(count)
            inside = in_cell(noises, residuals)
            new = [noises[inside], residuals[inside]]
            kept = list(map(np.concatenate, zip(kept, new, strict=True))) if kept else new
            made, hits = made + count, hits + int(inside.sum())
        (noises, residuals), kept = (k[:sweeps] for k in kept), [k[sweeps:] for k in kept]
        return noises, residuals

    return take
