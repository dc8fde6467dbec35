"""Every change of sign of a function that has no inverse in closed form."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from symcrb.compiler.integration.scan import row_maximum
from symcrb.errors import AccuracyError

# (rows, x) -> values and their rounding errors
Function = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]

# (rows, lo, hi) -> which of the open intervals in crowded rows to keep
Thinning = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]

_STEPS = np.array([0, 0.113, 0.251, 0.372, 0.5, 0.619, 0.757, 0.879, 1])  # uneven, against aliasing
# Powers of ten. The fraction keeps round numbers, where a root may well be, off the grid.
_DECADES = 0.0437 + np.array([-300, -100, -60, -40, *range(-30, 31, 2), 40, 70])
_FEW, _CROWDED, _MOST = 20, 300, 20_000  # roots, or open intervals, in one row
_FAINT = 800.0  # below the top log weight, nothing shows in a double
_SLIGHT = 34.0  # this far below it, a part is lost in the rounding of the whole
_ROWS_AT_ONCE = 128


def sign_changes(
    function: Function, log_weight: Function, anchors: np.ndarray, what: str
) -> tuple[np.ndarray, np.ndarray]:
    """Roots between each row's first and last anchor, padded with NaN, and their uncertainty.

    The edge of a stretch where the function is undefined counts too. Where there are very many,
    those under a weight too faint to matter are left out.
    """
    return _search(function, anchors, partial(_visible, log_weight, what), sure=False)


def rough_zeros(
    functions: Sequence[Function], log_size: Function, envelope: Function, places: np.ndarray
) -> np.ndarray:
    """Breakpoints that have no formula. A row of `places` has two ends, then the known ones.

    `envelope` is the integrand's `log_size` without its oscillations. Gentle ones hide nothing,
    so their zeros, which may never end, are left out.
    """
    anchors, found = anchors_of(places), []
    for function in functions:
        zeros = np.sort(_search(function, anchors, partial(_heaviest, envelope), sure=True)[0])
        if (many := np.isfinite(zeros).sum(axis=1) > _FEW).any():
            if _are_gentle(log_size, zeros[many], np.flatnonzero(many)):
                zeros[many] = np.nan
            else:
                zeros = _search(function, anchors, partial(_weighty, envelope), sure=True)[0]
        found.append(zeros[:, np.isfinite(zeros).any(axis=0)])
    return np.hstack(found)


def _are_gentle(log_size: Function, zeros: np.ndarray, rows: np.ndarray) -> bool:
    """Whether the integrand is smooth at nearly all the zeros, on the scale of their spacing."""
    spacing = np.diff(zeros, prepend=np.nan), np.diff(zeros, append=np.nan)
    i, j = np.nonzero(np.isfinite(zeros))
    x = zeros[i, j] + np.outer([-2, -1, 0, 1, 2], np.fmin(*spacing)[i, j] / 40)
    with np.errstate(all="ignore"):
        level = log_size(np.tile(rows[i], 5), x.ravel())[0].reshape(x.shape)
        size = np.exp(level - level.max(axis=0))
        near, far = size[1] + size[3] - 2 * size[2], size[0] + size[4] - 2 * size[2]
        gentle = np.abs(far - 4 * near) <= np.abs(far) / 4 + np.abs(size[3] - size[1]) / 100 + 1e-13
    return bool((np.bincount(i, gentle) > 0.9 * np.bincount(i)).all())


def _visible(log_weight: Function, what: str, rows: np.ndarray, *ends: np.ndarray) -> np.ndarray:
    keep = _depth(log_weight, rows, ends, 0.0) < _FAINT
    if np.bincount(rows[keep], minlength=1).max() > _MOST:
        raise AccuracyError(f"{what} changes sign too often for quadrature")
    return keep


def _weighty(log_weight: Function, rows: np.ndarray, *ends: np.ndarray) -> np.ndarray:
    depth = _depth(log_weight, rows, ends, np.log(np.abs(ends).max(axis=0)))
    for deepest in _FAINT, _SLIGHT:
        if np.bincount(rows[depth < deepest], minlength=1).max() <= _MOST:
            return depth < deepest
    raise AccuracyError("the integrand has too many kinks or narrow peaks for quadrature")


def _heaviest(log_weight: Function, rows: np.ndarray, *ends: np.ndarray) -> np.ndarray:
    order = np.lexsort((_depth(log_weight, rows, ends, np.log(np.abs(ends).max(axis=0))), rows))
    keep = np.empty(rows.size, bool)
    keep[order] = np.arange(rows.size) - np.searchsorted(rows[order], rows[order]) < _CROWDED
    return keep


def _depth(
    log_weight: Function, rows: np.ndarray, ends: Sequence[np.ndarray], extra: np.ndarray | float
) -> np.ndarray:
    """How far each interval's higher end lies below the highest of its row."""
    level = np.fmax(*(log_weight(rows, end)[0] for end in ends)) + extra
    level = np.where(level < np.inf, level, -np.inf)
    return row_maximum(level, rows, rows.max() + 1)[rows] - level


def _search(
    function: Function, anchors: np.ndarray, thin: Thinning, *, sure: bool
) -> tuple[np.ndarray, np.ndarray]:
    found = [(np.zeros(0, int), np.zeros(0), np.zeros(0))]
    with np.errstate(all="ignore"):
        for start in range(0, len(anchors), _ROWS_AT_ONCE):
            rows, x = _first_stencils(anchors[start : start + _ROWS_AT_ONCE])
            found += _narrowed(function, rows + start, x, thin, sure)
    rows, roots, widths = map(np.concatenate, zip(*found, strict=True))
    return _padded(rows, roots, widths, len(anchors))


def anchors_of(places: np.ndarray) -> np.ndarray:
    """Each row of places, sorted and clipped to the range between its first two."""
    lo, hi = np.sort(places[:, :2]).T[:, :, None]
    return np.sort(np.clip(np.where(np.isnan(places), lo, places), lo, hi))


def _first_stencils(anchors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From each anchor halfway to the next, on a logarithmic scale, so that no unit is favoured."""
    anchors = np.sort(np.c_[anchors, np.clip(0.0, anchors[:, 0], anchors[:, -1])])
    lo, hi = anchors[:, :-1], anchors[:, 1:]
    origin, reach = np.stack([lo, hi], axis=-1), np.log10(hi / 2 - lo / 2)[..., None, None]
    nearest = np.log10(np.spacing(np.abs(origin)))[..., None]
    rows, piece, side, k = np.nonzero((_DECADES[:-1] < reach) & (_DECADES[1:] > nearest))
    start, stop = _DECADES[k], np.minimum(_DECADES[k + 1], reach[rows, piece, 0, 0])
    offsets = 10.0 ** (start[:, None] + (stop - start)[:, None] * _STEPS)
    offsets[(k == 0) | (start <= nearest[rows, piece, side, 0]), 0] = 0
    x = origin[rows, piece, side][:, None] + (1 - 2 * side)[:, None] * offsets
    halfway = stop < _DECADES[k + 1]
    x[halfway, -1] = (lo / 2 + hi / 2)[rows, piece][halfway]
    return rows, np.sort(x)


def _narrowed(
    function: Function, rows: np.ndarray, x: np.ndarray, thin: Thinning, sure: bool
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Look closer at each step of the stencils `x` that may hold a root, until rounding ends it.

    With `sure`, only a change between two signs that are beyond doubt counts.
    """
    while rows.size:
        value, error = (
            a.reshape(x.shape) for a in function(np.repeat(rows, _STEPS.size), x.ravel())
        )
        crossing, unclear = _classified(np.clip(value, -1e300, 1e300))
        blurred = (np.abs(value) <= error) & np.isfinite(error)
        finest = (blurred[:, 1:] & blurred[:, :-1]) | (
            np.diff(x) <= np.spacing(np.abs(x[:, 1:])) + 1e-305
        )
        if sure:
            sign = np.where(np.abs(value) > error, np.sign(value), 0)
            last = np.maximum.accumulate(np.where(sign != 0, np.arange(_STEPS.size), 0), axis=1)
            crossing = np.take_along_axis(sign, last, axis=1)[:, :-1] * sign[:, 1:] < 0
            finest |= sign[:, :-1] * sign[:, 1:] == 0
        i, j = np.nonzero(crossing & finest)
        step = x[i, j + 1] - x[i, j]
        yield rows[i], x[i, j] + step / 2, step * (1 + blurred[i].sum(axis=1))
        i, j = np.nonzero((crossing | unclear) & ~finest)
        rows, lo, hi = rows[i], x[i, j], x[i, j + 1]
        if (crowded := np.bincount(rows)[rows] > _CROWDED).any():
            keep = ~crowded
            keep[crowded] = thin(rows[crowded], lo[crowded], hi[crowded])
            rows, lo, hi = rows[keep], lo[keep], hi[keep]
        x = lo[:, None] + (hi - lo)[:, None] * _STEPS
        x[:, -1] = hi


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
    rows: np.ndarray, roots: np.ndarray, widths: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    order = np.argsort(rows, kind="stable")
    place = np.arange(rows.size) - np.searchsorted(rows[order], rows[order])
    table = np.full((2, count, place.max(initial=-1) + 1), np.nan)
    table[:, rows[order], place] = roots[order], widths[order]
    return table[0], table[1]
