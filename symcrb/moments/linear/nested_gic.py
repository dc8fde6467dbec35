"""GIC over nested candidates, by quadrature.

Each step up the chain adds a block of independent normals, whose squared length is the fall in
RSS. Order k wins when the steps down from it and the steps up from it each pass a series of tests
on their partial sums. The two are independent, and one pass finds each for every k.

With sigma unknown, fix the winning value of `RSS exp(penalty / N)`. Then every candidate's RSS
has a fixed bar to clear, so the same walks serve, inside one more integral over that value.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from symcrb.errors import NoFormulaError
from symcrb.model.linear.column_space import DEPENDENT, EPS
from symcrb.model.linear.design import Design
from symcrb.model.linear.model import LinearModel
from symcrb.model.linear.points import Points
from symcrb.model.linear.rules.rule import Criterion
from symcrb.model.selection import Support
from symcrb.moments.linear.chi_square_partial_sums import Walks
from symcrb.moments.linear.noise_coordinates import (
    Block,
    CellEngine,
    Frame,
    NoiseMoments,
    block,
    complement,
    nothing,
)
from symcrb.moments.linear.truncated_normal_blocks import (
    BlockMoments,
    mixture,
    side_by_side,
    stacked,
)
from symcrb.moments.linear.winning_bar import BarRule

MOST_CANDIDATES = 41


class NestedModels(NamedTuple):
    rule: Criterion
    order: list[int]  # of the rule's candidates, by rank
    steps: list[Block]  # what each candidate adds to the one before, which may be nothing
    residual: Block  # all that the last one leaves
    error: float

    @property
    def supports(self) -> list[Support]:
        return [self.rule.supports[k] for k in self.order]

    def penalties(self, points: Points) -> np.ndarray:
        penalties = self.rule.penalties(points.constants)[..., self.order]
        return np.broadcast_to(penalties, (len(points), len(self.order)))


def nested(model: LinearModel, design: Design) -> NestedModels:
    """The candidates as a chain. It is their spans that must be nested."""
    rule = model.rule.criterion()
    if len(rule.supports) > MOST_CANDIDATES:
        raise NoFormulaError(f"there are more than {MOST_CANDIDATES} candidates")
    rule.require_residual(design)
    order = sorted(range(len(rule.supports)), key=lambda k: design.span(rule.supports[k]).rank)
    spans = [design.span(rule.supports[k]) for k in order]
    condition = max(span.condition for span in spans)
    steps, inert = [], set(rule.supports[order[0]])
    for (small, large), k in zip(pairwise(spans), order[1:], strict=True):
        inside = large.basis.conj().T @ small.basis
        apart = np.abs(large.basis @ inside - small.basis).max(initial=0)
        if apart > DEPENDENT * condition:
            raise NoFormulaError("the candidates are not nested")
        steps.append(block(design, large.basis @ complement(inside), sorted(inert)))
        inert |= set(rule.supports[k])
    rest = block(design, complement(spans[-1].basis), sorted(inert))
    rest = rest._replace(hidden=design.parts * (design.rows - len(design.reduced)))
    return NestedModels(rule, order, steps, rest, 4 * EPS * condition)


def nested_chain(model: LinearModel, design: Design) -> CellEngine:
    chain, unknown = nested(model, design), bool(model.nuisance)
    # The residual's log density is a difference of terms of the size of N log N.
    error = chain.error + 20 * EPS + unknown * EPS * design.rows * np.log(design.rows + 1)

    def cells(points: Points, supports: Sequence[Support], level: int) -> Iterator[NoiseMoments]:
        penalties = chain.penalties(points)[0]
        alive = _contenders(chain, penalties)
        blocks = [_merged(chain.steps[a:b]) for a, b in pairwise(alive)]
        if unknown:
            blocks.append(_merged([*chain.steps[alive[-1] :], chain.residual]))
        frame = Frame(points, blocks, unknown)
        dimensions, lengths = [part.dimensions for part in blocks], frame.lengths[0]
        place = {chain.supports[k]: i for i, k in enumerate(alive)}
        asked = sorted(place[support] for support in supports if support in place)
        if not asked:
            sides = []
        elif unknown:
            sides = _profiled(dimensions, lengths, penalties[alive] / design.rows, asked, level)
        else:
            walks = Walks(design.parts * np.diff(penalties[alive]), level)
            table = _winners(walks, dimensions, lengths, np.ones(1), asked)
            sides = [table.take((i, 0)) for i in range(len(asked))]
        found = dict(zip(asked, sides, strict=True))
        for support in supports:
            side = found[place[support]] if support in place else nothing(len(blocks) + unknown)
            # A rare cell's moments are far from zero, and its weights have long logarithms.
            rarity = np.nan_to_num(-side.log_probability, posinf=0)
            yield frame.moments(side, error + 300 * EPS * rarity)

    return CellEngine(cells)


def _contenders(chain: NestedModels, penalties: np.ndarray) -> list[int]:
    """Without each candidate that another beats always, by fitting as well at no more cost."""
    ranks = np.cumsum([0, *(step.dimensions for step in chain.steps)])
    keys = [(cost, -rank, k) for cost, rank, k in zip(penalties, ranks, chain.order, strict=True)]
    return [
        i
        for i, key in enumerate(keys)
        if not any(other < key for other, rank in zip(keys, ranks, strict=True) if rank >= ranks[i])
    ]


def _merged(blocks: Sequence[Block]) -> Block:
    bases, loadings, hidden = zip(*blocks, strict=True)
    return Block(np.hstack(bases), np.vstack(loadings), sum(hidden))


def _winners(
    walks: Walks, dimensions: list[int], lengths: np.ndarray, scales: np.ndarray, asked: list[int]
) -> BlockMoments:
    """By asked order and scale, its event, with the statistics in the order of the blocks."""
    below = walks.down(dimensions, lengths, scales, asked[-1])
    above = walks.up(dimensions, lengths, scales, asked[0])
    return stacked([side_by_side([below[k], above[k]], walks.spread) for k in asked])


def _profiled(
    dimensions: list[int], lengths: np.ndarray, costs: np.ndarray, asked: list[int], level: int
) -> list[BlockMoments]:
    """The trapezoid rule in the root of the first candidate's bar, where the cells are likely."""
    bars = np.exp(costs[0] - costs)
    rises = np.r_[bars[:-1] * -np.expm1(-np.diff(costs)), bars[-1]]
    rule = BarRule(dimensions, lengths, rises, asked, level)
    walks = Walks(rule.usual * rises[:-1], level, rule.usual * bars[-1])

    def at(indices: np.ndarray) -> BlockMoments:
        values, weights = rule.nodes(indices)
        found = _winners(walks, dimensions, lengths, values / rule.usual, asked)
        logs = found.log_probability + np.log(weights * bars[asked, None])
        return found._replace(log_probability=logs)

    table = rule.covering(at)
    return [mixture(table.take(i)) for i in range(len(asked))]
