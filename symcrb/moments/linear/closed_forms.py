"""Listed cells that have a closed form."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from symcrb.errors import NoFormulaError
from symcrb.model.linear.column_space import EPS
from symcrb.model.linear.design import Design
from symcrb.model.linear.model import LinearModel
from symcrb.model.linear.points import Points
from symcrb.model.selection import Support
from symcrb.moments.linear.nested_gic import nested
from symcrb.moments.linear.noise_coordinates import CellEngine, Frame, NoiseMoments, column_blocks
from symcrb.moments.linear.truncated_normal_blocks import (
    PRIMITIVE_ERROR,
    BlockMoments,
    ball,
    side_by_side,
)

MOST_ORTHOGONAL_COLUMNS = 256  # for routes that hold the covariance of all of them


def one_candidate(model: LinearModel, design: Design) -> CellEngine:
    if model.rule.count() != 1:
        raise NoFormulaError("there are several candidates")
    return no_selection(model)


def no_selection(model: LinearModel) -> CellEngine:
    spread = len(model.nuisance)

    def cells(points: Points, supports: Sequence[Support], level: int) -> Iterator[NoiseMoments]:
        certain = BlockMoments(
            np.zeros(()), np.zeros(spread), np.zeros((spread, spread)), np.zeros(0)
        )
        yield Frame(points, [], bool(spread)).moments(certain, EPS)

    return CellEngine(cells)


def two_models(model: LinearModel, design: Design) -> CellEngine:
    """The larger model wins outside a sphere in the directions that it adds."""
    chain = nested(model, design)
    if model.nuisance:
        raise NoFormulaError("with sigma unknown, the criterion is an F test")
    if len(chain.order) != 2 or not chain.steps[0].dimensions:
        raise NoFormulaError("only two nested models, of different ranks, have a closed form")

    def cells(points: Points, supports: Sequence[Support], level: int) -> Iterator[NoiseMoments]:
        frame = Frame(points, chain.steps, False)
        rise = np.diff(chain.penalties(points))[:, 0]
        radius = np.sqrt(design.parts * np.maximum(rise, 0))
        for support in supports:
            larger = support == chain.supports[1]
            side = ball(chain.steps[0].dimensions, frame.lengths[:, 0], radius, larger, False)
            yield frame.moments(side, PRIMITIVE_ERROR + chain.error)

    return CellEngine(cells)


def independent_thresholds(model: LinearModel, design: Design) -> CellEngine:
    """For orthogonal columns whose entries are tied together, as by an unknown sigma's score."""
    model.rule.threshold(design.orthogonal)
    if not design.orthogonal:
        raise NoFormulaError("the columns are correlated")
    if design.size > MOST_ORTHOGONAL_COLUMNS:
        raise NoFormulaError(f"over {MOST_ORTHOGONAL_COLUMNS} columns are tied together")
    blocks, spread = column_blocks(design), bool(model.nuisance)

    def cells(points: Points, supports: Sequence[Support], level: int) -> Iterator[NoiseMoments]:
        frame = Frame(points, blocks, spread)
        sides = [
            ball(design.parts, frame.lengths.T, points.radii.T, outside, spread, guarded=True)
            for outside in (False, True)
        ]
        for support in supports:
            parts = [sides[m in support].take(m) for m in range(design.size)]
            yield frame.moments(side_by_side(parts, spread), PRIMITIVE_ERROR)

    return CellEngine(cells)
