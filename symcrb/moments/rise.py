"""What test points add to the selective CRB, in floating point, and never too much.

Each entry of the test functions' covariance comes with an error. Adding those to the diagonal
gives a matrix above the true one, so its bound is below the true bound however nearly dependent
the points are.
"""

import warnings
from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from symcrb.errors import AccuracyError, ModelError, RegularityError
from symcrb.model.linear.column_space import EPS
from symcrb.moments.result import Estimate, Result

MOST_USED, MOST_WRITTEN = 64, 24  # test points at once, and in a formula
_MOST_SETTLED = 20_000  # entries of their covariance, over a sweep
_CLEAR, _NOTICEABLE = 1e3, 1e-6  # a pivot over its error; and a shortfall worth a warning
_SPREAD_MERIT = 1e-3
_LEAST_PIVOT, _LEAST_GAIN = 1e-11, 1e-13
_NUMBERS = 1 << 20  # in the covariances of one block of a sweep


class CellTable(NamedTuple):
    """With the cells on the first axis, and the sweep on the second."""

    weight: np.ndarray
    fim: Estimate
    with_score: Estimate  # (cells, n, K, unknowns): the covariance of each ratio and the score


class RatioTables(Protocol):
    """Of the likelihood ratios given each cell. A point is the values of the unknowns that move."""

    selected: np.ndarray  # (cells, true coordinates), which come first among the unknowns
    moved: np.ndarray  # positions among the unknowns

    def singly(self, rows: slice, points: np.ndarray) -> CellTable:
        """For these rows of the sweep, at points (n, K, moved)."""

    def log_products(self, rows: slice, a: np.ndarray, b: np.ndarray) -> Estimate:
        """`log E[L_a L_b]`, as (cells, n, K)."""


def outside_range(number: int, fault: object) -> ModelError:
    return ModelError(
        f"test point {number} (counting from 0) is outside the range of the parameters: {fault}"
    )


def no_variance(number: int) -> RegularityError:
    return RegularityError(
        f"the likelihood ratio of test point {number} (counting from 0) has no variance before "
        "selection: its law has too heavy a tail, or mass where the true law has none. Move it "
        "nearer to the true values"
    )


def require_variance(log_squares: np.ndarray) -> None:
    """Given `log E[L^2]`, with the points on the last axis."""
    if (lost := ~np.isfinite(log_squares)).any():
        raise no_variance(np.argwhere(lost)[0, -1])


class Rise(NamedTuple):
    """For each row of the sweep, over the true coordinates."""

    matrix: np.ndarray
    error: np.ndarray  # of its diagonal
    blurred: np.ndarray  # rounding hides what some point adds, which may be much


def is_affordable(rows: int, points: int) -> bool:
    """Whether to redo so many rows of a sweep in mpmath."""
    return points <= MOST_WRITTEN and rows * points**2 <= _MOST_SETTLED


def warn_if_short(result: Result, blurred: np.ndarray) -> None:
    if (blurred | (result.error.msse_trace > _NOTICEABLE * result.msse_trace)).any():
        warnings.warn(
            "the test points are too nearly dependent for their moments' accuracy, so part of what "
            "they add is left out. The result is a lower bound still. Use fewer points, "
            "further apart",
            stacklevel=2,
        )


def rise(tables: RatioTables, points: np.ndarray, truth: np.ndarray) -> Rise:
    blocks = []
    with np.errstate(all="ignore"):
        for rows in _blocks(tables, points):
            used = points[rows]
            if used.shape[1] > MOST_USED:
                best = chosen(tables, rows, used, truth[rows], MOST_USED)
                used = np.take_along_axis(used, best[..., None], axis=1)
            blocks.append(_rise(tables, rows, used, truth[rows]))
    return Rise(*map(np.concatenate, zip(*blocks, strict=True)))


def _blocks(tables: RatioTables, points: np.ndarray) -> Iterator[slice]:
    (cells, true), count = tables.selected.shape, points.shape[1]
    step = max(1, _NUMBERS // (max(cells, 1) * (true + count) * (true + min(count, MOST_USED))))
    return (slice(start, start + step) for start in range(0, len(points), step))


def _rise(tables: RatioTables, rows: slice, points: np.ndarray, truth: np.ndarray) -> Rise:
    table, count = tables.singly(rows, points), points.shape[1]
    i, j = np.triu_indices(count)
    places = np.zeros((count, count), int)
    places[i, j] = places[j, i] = np.arange(len(i))
    logs, slips = (
        part[..., places] for part in tables.log_products(rows, points[:, i], points[:, j])
    )
    half = np.einsum("...ii->...i", logs) / 2  # each ratio is scaled to a mean square of 1
    both = half[..., None] + half[..., None, :]
    products, shrink = np.exp(logs - both), np.exp(-half)
    own = np.where(logs < 1, np.expm1(logs) * np.exp(-both), products - np.exp(-both))
    own_error = products * (slips + 4 * EPS * (np.abs(logs) + np.abs(both)))
    scales, fim, cross = _scaled(table, shrink)
    matrix, error = (
        np.block([[a, b.mT], [b, c]]) for a, b, c in zip(fim, cross, (own, own_error), strict=True)
    )
    size = matrix.shape[-1]
    ridge = error.sum(axis=-1) + 2 * size * EPS * np.einsum("...ii->...i", matrix) + EPS**2
    live = table.weight > 0
    matrix = np.where(live[..., None, None], matrix + ridge[..., None] * np.eye(size), np.eye(size))
    try:
        root = np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        root = np.full_like(matrix, np.nan)
    if not np.isfinite(root).all():
        raise AccuracyError(
            "the moments of the test points' likelihood ratios cannot be settled at these values"
        )
    gradient = np.concatenate(_gradients(tables, points, truth, scales, shrink), axis=-2)
    whitened = np.linalg.solve(root, np.where(live[..., None, None], gradient, 0.0))
    added, slopes = whitened[..., size - count :, :], np.linalg.solve(root.mT, whitened)
    doubt = 2 * (np.nan_to_num(ridge)[..., None] * slopes**2).sum(axis=-2)
    weight = np.where(live, table.weight, 0.0)
    every = np.concatenate([truth[:, None], points], axis=1)
    is_new = ~np.tril((every[:, :, None] == every[:, None]).all(axis=-1), -1).any(axis=-1)[:, 1:]
    is_lost = (np.einsum("...ii->...i", root) ** 2 < _CLEAR * ridge)[..., size - count :] & is_new
    return Rise(
        np.einsum("cn,cnij->nij", weight, added.mT @ added),
        np.einsum("cn,cni->ni", weight, doubt),
        (is_lost & live[..., None]).any(axis=(0, 2)),
    )


def _scaled(table: CellTable, shrink: np.ndarray) -> tuple[np.ndarray, Estimate, Estimate]:
    """The scores' sizes, and the moments of the scaled scores and ratios."""
    sizes = np.sqrt(np.einsum("...ii->...i", table.fim.value))
    scales = np.where(sizes > 0, sizes, 1.0)[..., None, :]
    fim = Estimate(*(part / scales / scales.mT for part in table.fim))
    cross = Estimate(*(part / scales * shrink[..., None] for part in table.with_score))
    return scales.mT, fim, cross


def _gradients(
    tables: RatioTables,
    points: np.ndarray,
    truth: np.ndarray,
    scales: np.ndarray,
    shrink: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The covariances of an unbiased estimate with the scaled scores, and with the ratios."""
    selected = tables.selected[:, None, None, :]
    unit = np.eye(scales.shape[-2], selected.shape[-1])
    steps = (points - truth[:, None]) @ unit[tables.moved]
    return selected * unit / scales, selected * steps * shrink[..., None]


def chosen(
    tables: RatioTables,
    rows: slice,
    points: np.ndarray,
    truth: np.ndarray,
    most: int,
    spread: bool = False,
) -> np.ndarray:
    """For each row of the sweep, the positions of the points that add most, taken one by one.

    It is a Cholesky factorisation that pivots on the gain, so few products are ever found.
    With `spread` it also values near points that differ, for cells that the tables do not show.
    """
    table, half = tables.singly(rows, points), tables.log_products(rows, points, points).value / 2
    scales, fim, cross = _scaled(table, np.exp(-half))
    of_scores, of_ratios = _gradients(tables, points, truth, scales, np.exp(-half))
    live = np.nan_to_num(table.weight)[..., None, None]
    inverse = np.linalg.pinv(np.nan_to_num(fim.value), hermitian=True)
    slopes = cross.value @ inverse
    left = of_ratios - slopes @ of_scores
    variance = -np.expm1(-2 * half) - (slopes * cross.value).sum(axis=-1)
    total = np.nansum(live * of_scores * (inverse @ of_scores), axis=(0, 2))[:, None]
    columns, picks, each = np.zeros((*half.shape, 0)), list[np.ndarray](), np.arange(len(points))
    while len(picks) < most:
        usable = variance > _LEAST_PIVOT
        gains = np.nansum(live * np.where(usable[..., None], left**2 / variance[..., None], 0), 0)
        merits = np.nansum(gains / total, axis=-1)
        merits += spread * _SPREAD_MERIT * np.where(usable, variance * np.exp(-half), 0).sum(axis=0)
        if picks and not (merits > _LEAST_GAIN).any():
            break
        picks.append(best := merits.argmax(axis=1))
        total = total + gains[each, best][:, None]
        at = (slice(None), each, best, None)
        other = np.broadcast_to(points[each, best, None], points.shape)
        both = half + half[at]
        column = np.exp(tables.log_products(rows, points, other).value - both) - np.exp(-both)
        column -= (slopes * cross.value[at]).sum(axis=-1) + (columns * columns[at]).sum(axis=-1)
        pivot = np.where(usable[at], np.sqrt(variance[at]), np.inf)
        column = column / pivot
        left = left - column[..., None] * left[at] / pivot[..., None]
        variance, columns = variance - column**2, np.concatenate([columns, column[..., None]], -1)
    return np.stack(picks, axis=1)
