"""From the moments of a few blocks of the noise to those of all of it."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from symcrb.model.linear.column_space import EPS, pairs, real_form
from symcrb.model.linear.design import Design
from symcrb.model.linear.points import Points
from symcrb.model.selection import Support
from symcrb.moments.linear.truncated_normal_blocks import BlockMoments


class NoiseMoments(NamedTuple):
    """A cell at n points. Its statistics are the unit noise in the real form of `design.basis`,
    and then, if sigma is unknown, the noise's squared length less its mean."""

    log_probability: np.ndarray
    mean: np.ndarray
    root: np.ndarray  # the covariance is root @ root.mT, which keeps small variances accurate
    doubt: np.ndarray  # the relative error that rounding leaves in these


class CellEngine(NamedTuple):
    """For some points, supports and a level of refinement, `cells` gives each cell in turn."""

    cells: Callable[[Points, Sequence[Support], int], Iterator[NoiseMoments]]
    supports: Sequence[Support] | None = None  # if it knows which are not empty


def square_root(cov: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Also the condition number of the correlations, by which an inverse magnifies errors."""
    finite = np.isfinite(cov).all(axis=(-2, -1))
    cov = np.where(finite[..., None, None], cov, np.eye(cov.shape[-1]))
    scales = np.sqrt(np.maximum(np.abs(np.einsum("...ii->...i", cov)), EPS**4))
    values, vectors = np.linalg.eigh(cov / scales[..., None] / scales[..., None, :])
    values = np.maximum(values, EPS)
    condition = values.max(axis=-1, initial=1) / values.min(axis=-1, initial=1)
    root = scales[..., None] * vectors * np.sqrt(values)[..., None, :]
    return root, np.where(finite, condition, np.nan)


def complement(basis: np.ndarray) -> np.ndarray:
    return np.linalg.qr(basis, mode="complete")[0][:, basis.shape[1] :]


class Block(NamedTuple):
    """Orthonormal real directions, and the map from theta's real parts to the mean along them."""

    basis: np.ndarray
    loadings: np.ndarray
    hidden: int = 0  # further dimensions, outside the span of A

    @property
    def dimensions(self) -> int:
        return self.basis.shape[1] + self.hidden

    def mean(self, points: Points) -> np.ndarray:
        return pairs(points.theta) @ self.loadings.T / points.noise[:, None]


def block(design: Design, basis: np.ndarray, inert: Sequence[int] = ()) -> Block:
    """The `inert` columns are known to be orthogonal to `basis`, so rounding must not leak them."""
    loadings = basis.conj().T @ design.reduced
    loadings[:, list(inert)] = 0
    return Block(real_form(basis), real_form(loadings))


def column_blocks(design: Design) -> list[Block]:
    """One for each of some orthogonal columns."""
    units, lengths = (
        design.reduced / design.norms,
        np.diag(design.norms).astype(design.matrix.dtype),
    )
    return [Block(real_form(units[:, [m]]), real_form(lengths[[m]])) for m in range(design.size)]


class Frame:
    """Orthogonal blocks at n points, each turned so that its first direction is along its mean.

    With `turn` false they are single directions, and `lengths` keeps their means' signs.
    """

    def __init__(
        self, points: Points, blocks: Sequence[Block], spread: bool, turn: bool = True
    ) -> None:
        design, self.spread = points.design, spread
        size = design.parts * len(design.reduced)
        self.lengths = np.zeros((len(points), len(blocks)))
        self._along = np.zeros((len(points), size, len(blocks)))
        across, owners = [], []
        for j, part in enumerate(blocks):
            mean, width = part.mean(points), part.basis.shape[1]
            length = np.linalg.norm(mean, axis=1, keepdims=True) if turn else mean
            unit = np.where(length != 0, mean / np.where(length != 0, length, 1), np.eye(1, width))
            self.lengths[:, j], self._along[:, :, j] = length[:, 0], unit @ part.basis.T
            if width > 1:
                across.append(part.basis - self._along[:, :, j, None] * unit[:, None, :])
                owners += [j] * width
        rest = complement(np.hstack([np.zeros((size, 0)), *(part.basis for part in blocks)]))
        across.append(np.broadcast_to(rest, (len(points), *rest.shape)))
        self._across, self._owners = np.concatenate(across, axis=-1), np.array(owners, int)
        self._free = design.parts * design.rows - sum(part.dimensions for part in blocks)

    def moments(self, side: BlockMoments, error: float) -> NoiseMoments:
        """`side` has a statistic for each block, then q, each to the relative `error`."""
        count, size, blocks = self._along.shape
        log_probability = np.broadcast_to(side.log_probability, count)
        slots, empty = blocks + self.spread, np.isneginf(log_probability)
        mean = np.where(empty[:, None], 0.0, side.mean)
        cov = np.where(empty[:, None, None], np.eye(slots), side.cov)
        stretch = np.ones((count, self._across.shape[-1]))
        if self._owners.size:
            across = np.where(empty[:, None], 1.0, np.reshape(side.across, (count, -1)))
            stretch[:, : self._owners.size] = np.sqrt(np.abs(across[:, self._owners]))
        turn = np.zeros((count, size + self.spread, slots))
        turn[:, :size, :blocks] = self._along
        if self.spread:
            turn[:, -1, -1] = 1
            cov[:, -1, -1] += 2 * self._free
        inner, condition = square_root(cov)
        outer = np.zeros((count, size + self.spread, stretch.shape[1]))
        outer[:, :size] = self._across * stretch[:, None, :]
        root = np.concatenate([turn @ inner, outer], axis=-1)
        doubt = error * condition + 0 * (mean.sum(axis=1) + stretch.sum(axis=1))  # NaN carries over
        return NoiseMoments(
            log_probability, (turn @ mean[..., None])[..., 0], np.nan_to_num(root), doubt
        )


def nothing(slots: int) -> BlockMoments:
    """An empty event."""
    return BlockMoments(np.array(-np.inf), np.zeros(slots), np.eye(slots), np.ones(slots))
