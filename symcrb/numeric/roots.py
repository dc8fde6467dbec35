"""Every change of sign of a function that has no inverse in closed form."""

from collections.abc import Callable

import numpy as np

from symcrb.errors import AccuracyError

# (rows, x) -> values and their rounding errors
Function = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]

_STEPS = np.array([0, 0.113, 0.251, 0.372, 0.5, 0.619, 0.757, 0.879, 1])  # uneven, against aliasing
_OFFSETS = 10.0 ** np.array([-300, -100, -30, -16, *range(-12, 13, 2), 16, 30, 70])
_CROWDED, _MOST = 300, 20_000  # open intervals in one row
_FAINT = 800.0  # below the top log weight, nothing shows in a double


def sign_changes(
    function: Function, log_weight: Function, anchors: np.ndarray, what: str
) -> tuple[np.ndarray, np.ndarray]:
    """Roots between each row's first and last anchor, padded with NaN, and their uncertainty.

    Where there are very many, those under a weight too faint to matter are left out.
    """
    rows, lo, hi = _first_intervals(anchors)
    top = np.full(len(anchors), -np.inf)
    np.fmax.at(top, rows, log_weight(rows, lo + (hi - lo) / 2)[0])
    found = []
    while rows.size:
        crowd = np.bincount(rows)[rows]
        if crowd.max() > _CROWDED:
            level = np.fmax(log_weight(rows, lo)[0], log_weight(rows, hi)[0])
            keep = (crowd <= _CROWDED) | (level > top[rows] - _FAINT)
            rows, lo, hi = rows[keep], lo[keep], hi[keep]
            if np.bincount(rows, minlength=1).max() > _MOST:
                raise AccuracyError(f"{what} changes sign too often for quadrature")
        x = lo[:, None] + (hi - lo)[:, None] * _STEPS
        x[:, -1] = hi
        value, error = (
            a.reshape(x.shape) for a in function(np.repeat(rows, _STEPS.size), x.ravel())
        )
        crossing, unclear = _classified(np.clip(value, -1e300, 1e300))
        blurred = (np.abs(value) <= error) & np.isfinite(error)
        finest = (blurred[:, 1:] & blurred[:, :-1]) | (
            np.diff(x) <= np.spacing(np.abs(x[:, 1:])) + 1e-305
        )
        i, j = np.nonzero(crossing & finest)
        found.append((rows[i], x[i, j], x[i, j + 1]))
        i, j = np.nonzero((crossing | unclear) & ~finest)
        rows, lo, hi = rows[i], x[i, j], x[i, j + 1]
    rows, lo, hi = map(np.concatenate, zip(*found, strict=True))
    return _padded(rows, lo, hi, len(anchors))


def _first_intervals(anchors: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    around = np.c_[anchors, np.zeros(len(anchors))][:, :, None] + np.r_[-_OFFSETS, 0, _OFFSETS]
    limits = np.clip(anchors[:, [0, -1]], -_OFFSETS[-1], _OFFSETS[-1])
    grid = np.sort(np.clip(around.reshape(len(anchors), -1), limits[:, :1], limits[:, 1:]))
    rows, step = np.nonzero(np.diff(grid) > 0)
    return rows, grid[rows, step], grid[rows, step + 1]


def _classified(value: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which steps change sign, and which bend enough to hide two changes."""
    side = np.where(np.isnan(value), 2, value > 0)
    slope = np.diff(value) / np.diff(_STEPS)
    bend = np.abs(np.diff(slope)).max(axis=1, keepdims=True) / 4
    nearest = np.minimum(np.abs(value[:, 1:]), np.abs(value[:, :-1]))
    monotone = (slope >= 0).all(axis=1, keepdims=True) | (slope <= 0).all(axis=1, keepdims=True)
    closest = (nearest == nearest.min(axis=1, keepdims=True)) & (slope != 0)
    return side[:, 1:] != side[:, :-1], (nearest < bend) & (closest | ~monotone) & (nearest > 0)


def _padded(
    rows: np.ndarray, lo: np.ndarray, hi: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    order = np.argsort(rows, kind="stable")
    rows, lo, hi = rows[order], lo[order], hi[order]
    place = np.arange(rows.size) - np.searchsorted(rows, rows)
    roots, widths = np.full((2, count, place.max(initial=-1) + 1), np.nan)
    roots[rows, place], widths[rows, place] = lo + (hi - lo) / 2, hi - lo
    return roots, widths
