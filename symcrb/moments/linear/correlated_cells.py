"""The cells of correlated columns, where the rule looks at no more than three directions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np
from scipy.linalg import block_diag

from symcrb.errors import NoFormulaError
from symcrb.model.linear.column_space import DEPENDENT, EPS, Span
from symcrb.model.linear.design import Design
from symcrb.model.linear.points import Points
from symcrb.model.selection import Support
from symcrb.moments.linear.noise_coordinates import Block, Cells, Frame, Moments, block, nothing
from symcrb.moments.linear.polytopes import Polytope, union_moments, witnesses
from symcrb.moments.linear.quadrics import Region
from symcrb.moments.linear.rules import GIC, Data, Largest, Threshold
from symcrb.moments.linear.truncated_normal_blocks import Side

if TYPE_CHECKING:
    from symcrb.moments.linear.problem import LinearProblem

# By the number of dimensions. Past these, sampling is the quicker way.
MOST_COLUMNS = {1: 64, 2: 16, 3: 6}
MOST_CANDIDATES = {1: 32, 2: 20, 3: 8}


_FARTHEST = 1e6  # standard deviations; a quadric squares this distance


def _require_few(
    design: Design, dimensions: int, count: int, most: dict[int, int], what: str
) -> None:
    if design.parts == 2:
        raise NoFormulaError("there is no quadrature over the cells of complex columns")
    if dimensions not in most:
        raise NoFormulaError(f"the rule looks at {dimensions} dimensions, and quadrature at 3")
    if count > most[dimensions]:
        raise NoFormulaError(f"there are over {most[dimensions]} {what} in {dimensions} dimensions")


def _cells(
    problem: LinearProblem,
    blocks: list[Block],
    error: float,
    side: Callable[[Points, np.ndarray, Support, int], Side | None],
) -> Cells:
    spread = bool(problem.nuisance)

    def cells(points: Points, supports: Sequence[Support], level: int) -> Iterator[Moments]:
        frame = Frame(points, blocks, spread, turn=False)
        for support in supports:
            found = side(points, frame.lengths[0], support, level)
            yield frame.moments(found or nothing(len(blocks) + spread), error)

    return cells


class FlatCells:
    """Thresholds and the largest: each cell is some polytopes, which differ in their signs."""

    def __init__(self, problem: LinearProblem, design: Design) -> None:
        rule = problem.rule
        if not isinstance(rule, Threshold | Largest):
            raise NoFormulaError("")
        if design.size > max(MOST_COLUMNS.values()):
            raise NoFormulaError(f"there are over {max(MOST_COLUMNS.values())} columns")
        self.rule, self.design, self.spread = rule, design, bool(problem.nuisance)
        self.signed = isinstance(rule, Largest) and rule.signed
        seen = design.reduced - self.signed * design.reduced[:, :1]
        # Differences of columns may be pure rounding, which only the columns' lengths can tell.
        basis = Span(seen * (np.linalg.norm(seen, axis=0) > DEPENDENT * design.norms)).basis
        _require_few(design, basis.shape[1], design.size, MOST_COLUMNS, "columns")
        self.columns = (basis.T @ design.reduced).T
        self.pieces = self._pieces()
        blocks = [block(design, direction[:, None]) for direction in basis.T]
        self._cells = _cells(problem, blocks, 20 * EPS, self._side)

    def __call__(
        self, points: Points, supports: Sequence[Support], level: int
    ) -> Iterator[Moments]:
        return self._cells(points, supports, level)

    def _pieces(self) -> dict[Support, list[Polytope]]:
        """A threshold's polytopes are those for a level of 1, which others only rescale."""
        columns, scale = self.columns, self.design.norms.max()
        if isinstance(self.rule, Threshold):
            planes = self._faces([(sign * a, scale) for a in columns for sign in (1, -1)])
            projections = witnesses(planes) @ columns.T
            masks = np.abs(projections) > scale
        else:
            signs = (1,) if self.signed else (1, -1)
            ties = [(a - sign * b, 0) for a, b in combinations(columns, 2) for sign in signs]
            planes = self._faces(ties + [(a, 0) for a in columns if not self.signed])
            projections = witnesses(planes) @ columns.T
            masks = self.rule.label(Data(self.design, self._tied(projections), None, 1.0, {}))
        pieces = defaultdict(list)
        for pattern in np.unique(masks * (1 if self.signed else np.sign(projections)), axis=0):
            support = tuple(np.flatnonzero(pattern).tolist())
            chosen, others = (pattern[:, None] * columns)[pattern != 0], columns[pattern == 0]
            others = others if self.signed else np.r_[others, -others]
            if isinstance(self.rule, Threshold):
                faces = [(a, 1) for a in chosen] + [(b, -1) for b in others]
            else:
                faces = [(a - b, 0) for a in chosen for b in others]
                faces += [(a, 0) for a in chosen if not self.signed]
            pieces[support].append(self._faces(faces))
        return dict(pieces)

    def _tied(self, projections: np.ndarray) -> np.ndarray:
        """With repeated columns given equal projections, so that rounding breaks no tie."""
        for i, j in combinations(range(self.design.size), 2):
            for sign in (1,) if self.signed else (1, -1):
                gap = np.linalg.norm(self.columns[i] - sign * self.columns[j])
                if gap <= DEPENDENT * self.design.norms[i]:
                    projections[:, j] = sign * projections[:, i]
        return projections

    def _faces(self, faces: Sequence[tuple[np.ndarray, float]]) -> Polytope:
        normals = np.reshape([normal for normal, _ in faces], (-1, self.columns.shape[1]))
        norms, own = np.linalg.norm(normals, axis=1), self.design.norms
        real = norms > DEPENDENT * own[own > 0].min()
        levels = np.array([level for _, level in faces], float)
        return Polytope(normals[real] / norms[real, None], levels[real] / norms[real])

    def _side(self, points: Points, mean: np.ndarray, support: Support, level: int) -> Side | None:
        scale = 1.0
        if isinstance(self.rule, Threshold):
            scale = float((self.rule.level(points.constants) / points.noise)[0])
        if support not in self.pieces:
            return None
        if scale == 0:
            if len(support) < np.count_nonzero(self.design.norms):
                return None
            return union_moments([Polytope(self.columns[:0], np.zeros(0))], self.spread, level)
        moved = [Polytope(n, scale * levels - n @ mean) for n, levels in self.pieces[support]]
        return union_moments(moved, self.spread, level)


def curved_cells(problem: LinearProblem, design: Design) -> Cells:
    """GIC over any candidates. What all of them fit alike is no part of the regions."""
    rule = problem.rule
    if not isinstance(rule, GIC):
        raise NoFormulaError("")
    if problem.nuisance:
        raise NoFormulaError("sigma is unknown")
    if rule.count() > max(MOST_CANDIDATES.values()):
        raise NoFormulaError(f"there are over {max(MOST_CANDIDATES.values())} candidates")
    spans = [design.span(support) for support in rule.supports]
    fits = np.array([span.basis @ span.basis.conj().T for span in spans])
    condition = max(span.condition for span in spans)
    left, values, _ = np.linalg.svd(np.hstack(list(fits - fits[0])), full_matrices=False)
    basis = left[:, values > DEPENDENT * condition]
    _require_few(design, basis.shape[1], rule.count(), MOST_CANDIDATES, "candidates")
    fits, inert = basis.T @ fits @ basis, np.flatnonzero(~rule.contested).tolist()

    @lru_cache(maxsize=rule.count())  # the levels of refinement share it
    def region(k: int, mean: tuple[float, ...], penalties: tuple[float, ...]) -> Region | None:
        quadrics = []
        for j, (gain, cost) in enumerate(
            zip(fits[k] - fits, np.subtract(penalties[k], penalties), strict=True)
        ):
            values = np.linalg.eigvalsh(gain)
            may_gain, may_lose = ((sign * values > DEPENDENT * condition).any() for sign in (1, -1))
            if not may_gain and (cost > 0 or (cost == 0 and (may_lose or j < k))):
                return None
            if may_lose or cost > 0:
                quadrics.append(block_diag(-cost, gain))
        size = len(mean) + 1
        found = Region(
            np.reshape(quadrics, (-1, size, size)),
            np.array(mean),
            float(np.sqrt(np.ptp(penalties))) or 1.0,
        )
        return None if found.empty else found

    def side(points: Points, mean: np.ndarray, support: Support, level: int) -> Side | None:
        if np.linalg.norm(mean) > _FARTHEST:
            raise NoFormulaError("the signal is too strong for curved regions to be resolved")
        penalties = tuple(rule.penalties(points.constants).ravel())
        found = region(rule.supports.index(support), tuple(mean), penalties)
        return None if found is None else found.moments(level)

    blocks = [block(design, direction[:, None], inert) for direction in basis.T]
    return _cells(problem, blocks, 20 * EPS * condition, side)
