"""A cell as a set of standard normal vectors, and what is known of the way to it."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import linalg

from symcrb.model.selection import Support
from symcrb.moments.sampling.declared.simulator import DeclaredSimulator
from symcrb.moments.sampling.declared.tables import REACH
from symcrb.moments.sampling.rare.margins import Margins, margins_of
from symcrb.moments.sampling.simulator import Draws, Simulator

_PILOT_DRAWS, _MOST_DIRECTIONS = 128, 64
_FEWEST_SLOPED, _MOST_SLOPED, _LONG_STEP = 8, 2048, 2.5  # a shorter step may not change a count
_MOST_FACTORS = 256
_OFTEN_DROPPED, _OFTEN_ADDED = 0.02, 0.5


class OutOfDrawsError(Exception):
    """The search has used its share of the cap on work."""


class Target:
    """The cell that selects `mask`, as the union of some branches. It counts the rule's draws.

    With `positions`, it is the union of the cells that agree with the mask there.
    """

    def __init__(
        self,
        simulator: Simulator,
        mask: np.ndarray,
        allowance: float,
        positions: Support | None = None,
    ) -> None:
        self.counted = True if positions is None else simulator.layout.mask(positions)
        self.simulator, self.mask, self.size = simulator, mask, simulator.normals
        self.spent, self.allowance = 0, allowance
        self.margins, self.reaches = list[Margins](), np.full(self.size, np.inf)
        self.columns: np.ndarray | None = None  # if the model is linear
        self.plain = simulator = simulator.plain
        if isinstance(simulator, DeclaredSimulator):
            self.reaches = simulator.reaches
            if (region := simulator.rule.region(self._agrees)) is not None:
                self.margins = margins_of(region, simulator.observed_at(self._pilot()))
            spanning = np.c_[simulator.common_shifts(), self._slopes(simulator)]
        else:
            self.columns = self._contested_columns(simulator)
            # A last number may stand for the noise outside the span of the columns.
            self.reaches[_dimension(simulator) :] = REACH
            beyond = np.isfinite(self.reaches)
            spanning = np.c_[self.columns.reshape(-1, self.size).T, beyond]
        # Orthonormal columns, along which the cell is likely to lie.
        basis = linalg.orth(spanning, 1e-6) if spanning.any() else spanning[:, :0]
        self.directions = basis if 0 < basis.shape[1] < self.size else None

    @property
    def branches(self) -> range:
        return range(max(len(self.margins), 1))

    @property
    def groupings(self) -> list[np.ndarray]:
        """Ways to number the coordinates of a product law, alike for those that may be alike."""
        if self.columns is not None:
            count = self.columns.size // self.size
            return [np.arange(count)] if 0 < count <= self.size else []
        assert isinstance(self.plain, DeclaredSimulator)
        apart, shifts = np.arange(self.size), self.plain.common_shifts()
        pooled = np.where(shifts.any(axis=1), -1 - shifts @ np.arange(shifts.shape[1]), apart)
        return [pooled] * bool(shifts.size) + [apart] * (self.size <= _MOST_FACTORS)

    @np.errstate(all="ignore")
    def draws(self, normals: np.ndarray) -> Draws:
        self._spend(normals)
        return self.simulator.from_normals(normals)

    def inside(self, normals: np.ndarray) -> np.ndarray:
        return self._wrong(normals).sum(axis=1) == 0

    @np.errstate(all="ignore")
    def misses(self, normals: np.ndarray, branch: int) -> np.ndarray:
        """(n, conditions): how far each is from holding. A row of zeros is in the branch."""
        if not self.margins or not len(normals):
            return self._wrong(normals).astype(float)
        self._spend(normals)
        assert isinstance(self.plain, DeclaredSimulator)
        batch = self.plain.observed_at(normals)
        outside = ~self._agrees(self.plain.rule.select(batch))
        misses = self.margins[branch](batch)
        # On an edge, the rule itself has the last word.
        misses[outside & ~misses.any(axis=1), 0] = np.finfo(float).tiny
        return misses

    @np.errstate(all="ignore")
    def _wrong(self, normals: np.ndarray) -> np.ndarray:
        if not len(normals):
            return np.zeros((0, len(self.mask)), bool)
        self._spend(normals)
        return self._differences(self.plain.selected_at(normals))

    def _differences(self, selected: np.ndarray) -> np.ndarray:
        return (selected != self.mask) & self.counted

    def _agrees(self, selected: np.ndarray) -> np.ndarray:
        return self._differences(selected).sum(axis=1) == 0

    def _spend(self, normals: np.ndarray) -> None:
        if self.spent + len(normals) > self.allowance:
            raise OutOfDrawsError
        self.spent += len(normals)

    def _pilot(self) -> np.ndarray:
        return np.random.default_rng(0).standard_normal((_PILOT_DRAWS, self.size))

    def _slopes(self, simulator: DeclaredSimulator) -> np.ndarray:
        """Of the sides of the region's conditions, or else of the score, as unit columns."""
        if not _FEWEST_SLOPED <= self.size <= _MOST_SLOPED:
            return np.zeros((self.size, 0))

        def heights(normals: np.ndarray) -> np.ndarray:
            batch = simulator.observed_at(normals)
            if not self.margins:
                return simulator.blueprint.score(batch).astype(float)
            return np.hstack([margins.sides(batch).real for margins in self.margins])

        steps = _LONG_STEP * np.eye(self.size)
        with np.errstate(all="ignore"):
            slopes = heights(steps) - heights(-steps)
            slopes = slopes / np.linalg.norm(slopes, axis=0)
        slopes = slopes[:, np.isfinite(slopes).all(axis=0)]
        return slopes if slopes.shape[1] <= self.size // 2 else slopes[:, :0]

    def _contested_columns(self, linear: Any) -> np.ndarray:
        """(columns, parts, size): those on which the rule often disagrees with the cell."""
        wrong = self._wrong(self._pilot()).mean(axis=0)
        contested = np.flatnonzero(wrong > np.where(self.mask, _OFTEN_DROPPED, _OFTEN_ADDED))
        rows = linear.design.columns(contested[:_MOST_DIRECTIONS]).T[:, None]
        rows = rows[rows.any(axis=(1, 2))]
        if np.iscomplexobj(rows):
            rows = np.ascontiguousarray(np.hstack([rows, 1j * rows])).view(float)
        rows = rows / np.linalg.norm(rows, axis=2, keepdims=True)
        return np.pad(rows, [(0, 0), (0, 0), (0, self.size - _dimension(linear))])


def _dimension(linear: Any) -> int:
    return linear.design.parts * len(linear.mean)
