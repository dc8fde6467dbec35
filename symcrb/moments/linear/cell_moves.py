"""The lines along which a chain moves in one cell of a linear problem."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from symcrb.model.linear.column_space import ColumnSpace, lengths
from symcrb.model.linear.rules.rule import Region
from symcrb.moments.linear.walk import Moves

_PHASES = 16
_PLAN_SWEEPS = 64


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

    def features(self, region: Region, noise: np.ndarray) -> np.ndarray:
        x = self.mean + self.scale * noise[None]
        return region.features(x @ self.conjugate, x)[0]

    def within(self, region: Region, columns: np.ndarray, solver: np.ndarray) -> Moves:
        """`solver` is the pseudo-inverse of the selected columns. A row moves one coefficient."""
        own = np.c_[solver.conj().T, self.matrix[:, columns]]
        own = np.r_[(own / lengths(own)).T, np.zeros((2, len(own)))]
        lines = np.r_[self.basis, own]
        images = region.features(
            np.r_[self.projections, self.scale * own @ self.conjugate], self.scale * lines
        )
        radial, duals = len(lines) - 2, len(self.basis) + np.arange(len(columns))
        odd = np.arange(_PLAN_SWEEPS)[:, None] % 2
        # A sign changes with the other coefficients kept, or else with its neighbours following.
        signs = ~(duals + odd * len(columns))
        rest = np.broadcast_to([radial], (_PLAN_SWEEPS, 1)), ~(radial + odd)
        turn = 3 * np.arange(-(-len(duals) // 3)) + np.arange(_PLAN_SWEEPS)[:, None]
        some = duals[turn % max(len(duals), 1)]
        plan = np.concatenate([self._shared_plan, signs, some, *rest], axis=1)
        centre = self.features(region, np.zeros_like(self.mean))
        return Moves(
            lines,
            images,
            self.mean / self.scale,
            centre,
            self.phases,
            self.hidden,
            self.scale**2,
            plan,
        )
