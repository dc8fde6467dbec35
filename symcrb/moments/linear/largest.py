"""The k largest of independent projections: one integral, over the least of those selected."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import scipy
from scipy.special import logsumexp

from symcrb.errors import NoFormulaError
from symcrb.model.linear.column_space import EPS
from symcrb.model.linear.design import Design
from symcrb.model.linear.model import LinearModel
from symcrb.model.linear.points import Points
from symcrb.model.selection import Support
from symcrb.moments.linear.closed_forms import MOST_ORTHOGONAL_COLUMNS
from symcrb.moments.linear.noise_coordinates import CellEngine, Frame, NoiseMoments, column_blocks
from symcrb.moments.linear.slices import gauss_rule
from symcrb.moments.linear.truncated_normal_blocks import BlockMoments, ball, shell, window

_REACH = 40  # standard deviations; a probability beyond them is below the smallest double


def independent_largest(model: LinearModel, design: Design) -> CellEngine:
    rule, spread = model.rule.ranking(), bool(model.nuisance)
    if not design.orthogonal:
        raise NoFormulaError("the columns are correlated")
    if design.size > MOST_ORTHOGONAL_COLUMNS:
        raise NoFormulaError(f"there are more than {MOST_ORTHOGONAL_COLUMNS} columns")
    blocks, norms = column_blocks(design), design.norms

    def cells(points: Points, supports: Sequence[Support], level: int) -> Iterator[NoiseMoments]:
        frame = Frame(points, blocks, spread, turn=not rule.signed)
        means = frame.lengths[0]
        nodes, weights = _nodes(means * norms, norms, rule.signed, level)
        bars = nodes[:, None] / norms
        if rule.signed:
            below, above = (
                window(-np.inf, bars - means, spread),
                window(bars - means, np.inf, spread),
            )
            edge = _point(bars - means, spread)
        else:
            below, above = (ball(design.parts, means, bars, out, spread) for out in (False, True))
            edge = shell(design.parts, means, bars).moments(means, spread)
        edge.log_probability[...] += np.log(weights[:, None] / norms)
        for support in supports:
            side = _cell(np.isin(np.arange(design.size), support), below, above, edge)
            yield frame.moments(side, 20 * EPS)

    return CellEngine(cells)


def _nodes(
    centres: np.ndarray, widths: np.ndarray, signed: bool, level: int
) -> tuple[np.ndarray, np.ndarray]:
    """Panels as fine as each projection needs near its mean. Powers of two let them be shared."""
    lo = (centres - _REACH * widths).min() if signed else 0.0
    hi = (centres + _REACH * widths).max()
    cuts = [np.array([lo, hi])]
    ranges = [(c - _REACH * w, c + _REACH * w, 2 * w) for c, w in zip(centres, widths, strict=True)]
    for start, stop, step in [*ranges, (lo, hi, max((hi - lo) / 256, 2 * widths.max()))]:
        step = 2.0 ** (np.floor(np.log2(step)) - level)
        cuts.append(step * np.arange(np.ceil(max(start, lo) / step), np.floor(stop / step) + 1))
    if not signed:  # a short column that beats long ones holds them all close to zero
        cuts.append(widths.min() * 2.0 ** np.arange(-3, np.log2(hi / widths.min())))
    edges = np.unique(np.concatenate(cuts))
    unit, weights = gauss_rule(16)
    lengths = np.diff(edges)[:, None]
    return (edges[:-1, None] + lengths * unit).ravel(), (lengths * weights).ravel()


def _point(u: np.ndarray, spread: bool) -> BlockMoments:
    mean = np.stack([u, u**2 - 1][: 1 + spread], axis=-1)
    log_density = -(u**2 + np.log(2 * np.pi)) / 2
    return BlockMoments(log_density, mean, np.zeros((*mean.shape, 1 + spread)), 0 * u)


def _cell(
    selected: np.ndarray, below: BlockMoments, above: BlockMoments, edge: BlockMoments
) -> BlockMoments:
    """The arrays run over the nodes, then the columns. One selected column sits at the node."""
    product = np.where(selected, above.log_probability, below.log_probability).sum(axis=1)
    hazards = (edge.log_probability - above.log_probability)[:, selected]
    logs = product + logsumexp(hazards, axis=1)
    total = logsumexp(logs)
    kept = logs > total - 60
    weights = np.exp(logs[kept] - total)
    weights /= weights.sum()
    chances = np.zeros((len(weights), len(selected)))
    chances[:, selected] = np.exp(hazards[kept] - logsumexp(hazards[kept], axis=1, keepdims=True))
    side, edge = below.take(kept), edge.take(kept)
    for part, other in zip(side, above.take(kept), strict=True):
        part[:, selected] = other[:, selected]

    jump = edge.mean - side.mean
    own = side.cov + chances[..., None, None] * (
        edge.cov - side.cov + jump[..., None] * jump[..., None, :]
    )
    shift = (chances[..., None] * jump).reshape(len(weights), -1)
    means = side.mean.reshape(shift.shape) + shift
    mean = weights @ means
    cov = scipy.linalg.block_diag(*np.tensordot(weights, own, 1)) - (shift.T * weights) @ shift
    cov += ((means - mean).T * weights) @ (means - mean)
    across = weights @ (side.across + chances * (edge.across - side.across))
    if jump.shape[-1] == 2:  # each column's q goes into one
        merge = np.vstack([np.eye(len(mean))[::2], np.arange(len(mean)) % 2])
        mean, cov = merge @ mean, merge @ cov @ merge.T
    return BlockMoments(np.asarray(total), mean, cov, across)
