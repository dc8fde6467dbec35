"""Chains inside the cells of a linear problem, for a rule that offers a fast test of them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from symcrb.errors import NoFormulaError
from symcrb.model.linear.column_space import ColumnSpace, pairs
from symcrb.model.linear.rules.rule import Region
from symcrb.moments.linear.cell_moves import CellMoves, sifted
from symcrb.moments.linear.simulator import LinearSimulator
from symcrb.moments.sampling.simulator import Chain, StuckError

_MOST_WALKED = 4096  # columns and real dimensions together
_FEWEST_STARTS, _NUMBERS_AT_ONCE = 8, 1 << 20
_MOVE_COST = 20  # apart from its test


class WalkingSimulator(LinearSimulator):
    @cached_property
    def sweep_cost(self) -> int | None:
        size = self.design.size
        if self.dimension + size > _MOST_WALKED:
            return None
        try:
            region = self._regions()(np.zeros(size, bool))
        except NoFormulaError:
            return None
        # The cost can be cubic in a support's size, so a few large ones make most of it.
        moves = 2 * self.layout.unknowns + 1.5 * self.usual_sizes + self.dimension / 16 + 4
        tests = np.array([region.passes(selected) for selected in self.usual_sizes])
        sifting = 2 * self.cost * hasattr(region, "is_loose")
        return sifting + int(np.mean(moves * (_MOVE_COST + self._one_pass * tests)))

    def _regions(self) -> Callable[[np.ndarray], Region]:
        if self.functions.regions is None:
            raise NoFormulaError("a Python function has no fast test of a cell")
        return self.functions.regions(self._observe(np.zeros((1, self.dimension)), np.zeros(1))[0])

    def chains(self, generator: np.random.Generator, wanted: np.ndarray) -> Iterator[Chain]:
        matrix, regions = self.design.columns(range(self.design.size)), self._regions()
        lines = CellMoves(matrix, self.mean, self._scale, self.scored, self._hidden)
        tries, batch = 0, _FEWEST_STARTS
        while True:
            normals = generator.standard_normal((batch, self.dimension))
            outside = self._outside(generator, batch)
            masks = self.functions.select(self._observe(normals, outside)[0])
            last, found = -1, np.flatnonzero((masks & wanted).any(axis=1)).tolist()
            for row in found:
                start = normals[row].view(matrix.dtype), outside[row]
                advance = self._chain(lines, regions, masks[row], *start, generator)
                yield Chain(masks[row], tries + row - last, advance)
                tries, last = 0, row
            tries += batch - 1 - last
            batch = batch if found else min(2 * batch, 1 + _NUMBERS_AT_ONCE // self.width)

    def _chain(
        self,
        lines: CellMoves,
        regions: Callable[[np.ndarray], Region],
        selected: np.ndarray,
        noise: np.ndarray,
        outside: float,
        generator: np.random.Generator,
    ) -> Callable[[int], tuple[np.ndarray, np.ndarray | None]]:
        columns = np.flatnonzero(selected)
        rows = self.layout.coordinates(tuple(columns))
        solver = ColumnSpace(lines.matrix[:, columns]).pseudo_inverse
        scored = self._scale * lines.conjugate[:, self.scored]

        def in_cell(noises: np.ndarray, residuals: np.ndarray) -> np.ndarray:
            masks = self.functions.select(self._observe(pairs(noises), residuals)[0])
            return (masks == selected).all(axis=1)

        try:
            region = regions(selected)
            walk = lines.walk(region, columns, solver, noise, outside, generator)
            walk = sifted(walk, in_cell) if hasattr(region, "is_loose") else walk
        except np.linalg.LinAlgError:
            walk = None

        def advance(sweeps: int) -> tuple[np.ndarray, np.ndarray | None]:
            if walk is None:
                raise StuckError
            noises, residuals = walk(sweeps)
            scores = self._scores(noises @ scored, pairs(noises), residuals)
            if self.functions.solves_once:  # least squares is linear in a cell
                bias = pairs(solver @ self.mean) - self.layout.truth[rows]
                return scores, pairs(noises @ (self._scale * solver.T)) + bias
            if self.functions.estimate is None:
                return scores, None
            seen = self._observe(pairs(noises), residuals)[0]
            errors = self._errors(seen, np.tile(selected, (sweeps, 1)))
            return scores, None if errors is None else errors[:, rows]

        return advance
