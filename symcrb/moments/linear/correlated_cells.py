"""The cells of correlated columns, where the rule looks at no more than three directions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import combinations

import numpy as np
import scipy

from symcrb.errors import NoFormulaError
from symcrb.model.linear.column_space import DEPENDENT, EPS, ColumnSpace
from symcrb.model.linear.design import Design
from symcrb.model.linear.model import LinearModel
from symcrb.model.linear.points import Points
from symcrb.model.selection import Support
from symcrb.moments.linear.noise_coordinates import (
    Block,
    CellEngine,
    Frame,
    NoiseMoments,
    block,
    nothing,
)
from symcrb.moments.linear.polytopes import Polytope, union_moments, witnesses
from symcrb.moments.linear.quadrics import QuadricRegion
from symcrb.moments.linear.truncated_normal_blocks import BlockMoments

# By the number of dimensions. Past these, sampling is the quicker way.
MOST_COLUMNS = {1: 64, 2: 16, 3: 6}
MOST_CANDIDATES = {2: 20, 3: 8}  # in one dimension they are nested

Faces = Sequence[tuple[np.ndarray, float]]  # each a normal and a level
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
    model: LinearModel,
    blocks: list[Block],
    error: float,
    side: Callable[[Points, np.ndarray, Support, int], BlockMoments | None],
) -> CellEngine:
    spread = bool(model.nuisance)

    def cells(points: Points, supports: Sequence[Support], level: int) -> Iterator[NoiseMoments]:
        frame = Frame(points, blocks, spread, turn=False)
        for support in supports:
            found = side(points, frame.lengths[0], support, level)
            yield frame.moments(found or nothing(len(blocks) + spread), error)

    return CellEngine(cells)


class _Polytopes:
    """Cells with flat faces. Each is some polytopes, which differ in their projections' signs."""

    def __init__(self, design: Design, signed: bool = False) -> None:
        if design.size > max(MOST_COLUMNS.values()):
            raise NoFormulaError(f"there are over {max(MOST_COLUMNS.values())} columns")
        self.design, self.signed = design, signed
        seen = design.reduced - signed * design.reduced[:, :1]
        # Differences of columns may be pure rounding, which only the columns' lengths can tell.
        basis = ColumnSpace(seen * (np.linalg.norm(seen, axis=0) > DEPENDENT * design.norms)).basis
        _require_few(design, basis.shape[1], design.size, MOST_COLUMNS, "columns")
        self.columns = (basis.T @ design.reduced).T
        self.blocks = [block(design, direction[:, None]) for direction in basis.T]

    def pieces(
        self,
        planes: Faces,
        label: Callable[[np.ndarray], np.ndarray],
        faces: Callable[[np.ndarray, np.ndarray], Faces],
    ) -> dict[Support, list[Polytope]]:
        """The cells that the `planes` cut out. `faces` takes the chosen columns and the others."""
        projections = witnesses(self._faces(planes)) @ self.columns.T
        masks, pieces = label(projections), defaultdict(list)
        for pattern in np.unique(masks * (1 if self.signed else np.sign(projections)), axis=0):
            chosen, others = (
                (pattern[:, None] * self.columns)[pattern != 0],
                self.columns[pattern == 0],
            )
            others = others if self.signed else np.r_[others, -others]
            pieces[tuple(np.flatnonzero(pattern).tolist())].append(
                self._faces(faces(chosen, others))
            )
        return dict(pieces)

    def tied(self, projections: np.ndarray) -> np.ndarray:
        """With repeated columns given equal projections, so that rounding breaks no tie."""
        for i, j in combinations(range(self.design.size), 2):
            for sign in (1,) if self.signed else (1, -1):
                gap = np.linalg.norm(self.columns[i] - sign * self.columns[j])
                if gap <= DEPENDENT * self.design.norms[i]:
                    projections[:, j] = sign * projections[:, i]
        return projections

    def _faces(self, faces: Faces) -> Polytope:
        normals = np.reshape([normal for normal, _ in faces], (-1, self.columns.shape[1]))
        norms, own = np.linalg.norm(normals, axis=1), self.design.norms
        real = norms > DEPENDENT * own[own > 0].min()
        levels = np.array([level for _, level in faces], float)
        return Polytope(normals[real] / norms[real, None], levels[real] / norms[real])


def threshold_cells(model: LinearModel, design: Design) -> CellEngine:
    cutoff, spread = model.rule.threshold(False), bool(model.nuisance)
    if model.rule.count() == 1:
        raise NoFormulaError("with no selection there is nothing to integrate")
    space, unit = _Polytopes(design), design.norms.max()
    pieces = space.pieces(  # for a level of 1, which other levels only rescale
        [(sign * a, unit) for a in space.columns for sign in (1, -1)],
        lambda projections: np.abs(projections) > unit,
        lambda chosen, others: [(a, 1) for a in chosen] + [(b, -1) for b in others],
    )

    def side(points: Points, mean: np.ndarray, support: Support, level: int) -> BlockMoments | None:
        if scale := float((cutoff.at(points.constants) / points.noise)[0]):
            return _about(mean, scale, pieces.get(support), spread, level)
        if support not in pieces or len(support) < np.count_nonzero(design.norms):
            return None
        return union_moments([Polytope(space.columns[:0], np.zeros(0))], spread, level)

    return _cells(model, space.blocks, 20 * EPS, side)._replace(supports=list(pieces))


def ranking_cells(model: LinearModel, design: Design) -> CellEngine:
    ranking = model.rule.ranking()
    space, signs = _Polytopes(design, ranking.signed), (1,) if ranking.signed else (1, -1)

    def positive(columns: np.ndarray) -> list[tuple[np.ndarray, float]]:
        return [(a, 0) for a in columns if not ranking.signed]

    ties = [(a - sign * b, 0.0) for a, b in combinations(space.columns, 2) for sign in signs]
    pieces = space.pieces(
        ties + positive(space.columns),
        lambda projections: ranking.label(space.tied(projections)),
        lambda chosen, others: [(a - b, 0.0) for a in chosen for b in others] + positive(chosen),
    )

    def side(points: Points, mean: np.ndarray, support: Support, level: int) -> BlockMoments | None:
        return _about(mean, 1.0, pieces.get(support), bool(model.nuisance), level)

    return _cells(model, space.blocks, 20 * EPS, side)._replace(supports=list(pieces))


def _about(
    mean: np.ndarray, scale: float, pieces: list[Polytope] | None, spread: bool, level: int
) -> BlockMoments | None:
    if pieces is None:
        return None
    moved = [Polytope(normals, scale * levels - normals @ mean) for normals, levels in pieces]
    return union_moments(moved, spread, level)


def curved_cells(model: LinearModel, design: Design) -> CellEngine:
    """GIC over any candidates. What all of them fit alike is no part of the regions."""
    rule, count = model.rule.criterion(), model.rule.count()
    if model.nuisance:
        raise NoFormulaError("sigma is unknown")
    if count > max(MOST_CANDIDATES.values()):
        raise NoFormulaError(f"there are over {max(MOST_CANDIDATES.values())} candidates")
    spans = [design.span(support) for support in rule.supports]
    fits = np.array([span.basis @ span.basis.conj().T for span in spans])
    condition = max(span.condition for span in spans)
    left, values, _ = np.linalg.svd(np.hstack(list(fits - fits[0])), full_matrices=False)
    basis = left[:, values > DEPENDENT * condition]
    _require_few(design, basis.shape[1], count, MOST_CANDIDATES, "candidates")
    fits, inert = basis.T @ fits @ basis, np.flatnonzero(~model.contested).tolist()

    @lru_cache(maxsize=count)  # the levels of refinement share it
    def region(
        k: int, mean: tuple[float, ...], penalties: tuple[float, ...]
    ) -> QuadricRegion | None:
        quadrics = []
        for j, (gain, cost) in enumerate(
            zip(fits[k] - fits, np.subtract(penalties[k], penalties), strict=True)
        ):
            values = np.linalg.eigvalsh(gain)
            may_gain, may_lose = ((sign * values > DEPENDENT * condition).any() for sign in (1, -1))
            if not may_gain and (cost > 0 or (cost == 0 and (may_lose or j < k))):
                return None
            if may_lose or cost > 0:
                quadrics.append(scipy.linalg.block_diag(-cost, gain))
        size = len(mean) + 1
        found = QuadricRegion(
            np.reshape(quadrics, (-1, size, size)),
            np.array(mean),
            float(np.sqrt(np.ptp(penalties))) or 1.0,
        )
        return None if found.empty else found

    def side(points: Points, mean: np.ndarray, support: Support, level: int) -> BlockMoments | None:
        if np.linalg.norm(mean) > _FARTHEST:
            raise NoFormulaError("the signal is too strong for curved regions to be resolved")
        penalties = tuple(rule.penalties(points.constants).ravel())
        found = region(rule.supports.index(support), tuple(mean), penalties)
        return None if found is None else found.moments(level)

    blocks = [block(design, direction[:, None], inert) for direction in basis.T]
    return _cells(model, blocks, 20 * EPS * condition, side)
