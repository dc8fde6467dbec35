"""Parts of a line `x + t * direction`: arrays with a row (start, end) for each stretch of t."""

from collections.abc import Callable

import numpy as np

from symcrb.errors import AccuracyError

WHOLE, NOWHERE = np.array([[-np.inf, np.inf]]), np.zeros((0, 2))
TIE = 1e-9  # sizes that agree this well all along a line are equal, and the rule says which wins
_ROUNDING, _STILL = 1e-13, 1e-10
_HORIZON = 1e11  # in scales of t. Further out, the point is lost in the rounding of the direction
_MOST_PROBES = 100_000

# From a value of t to a stretch about it, and the part of that stretch which is in the cell.
Probe = Callable[[float], tuple[np.ndarray, np.ndarray]]


def denoised(
    rates: np.ndarray | np.floating, largest: np.ndarray | np.floating | float
) -> np.ndarray:
    """With 0 for those that are only the rounding of the largest that they could have been."""
    return np.where(np.abs(rates) > _STILL * largest, rates, 0)


def below(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Where any of the squares `first` is less than its `second`. The stretches may overlap.

    A square is `(a, b, c)`, on the first axis, for `a t^2 + 2 b t + c`.
    """
    sizes = np.abs(first) + np.abs(second)
    sizes[1] = np.sqrt(first[0] * first[2]) + np.sqrt(second[0] * second[2])
    return _negative(first - second, sizes, None)


def smaller(first: tuple, second: tuple) -> np.ndarray:
    """The same for `abs(u + t v) < abs(r + t s)`, from (u, v) and (r, s), which broadcast."""
    parts = np.array(np.broadcast_arrays(*first, *second)).reshape(4, -1)
    u, v, r, s = parts / np.maximum(np.abs(parts).max(axis=0), np.finfo(float).tiny)
    (su, sv, sr, ss), cross = np.abs([u, v, r, s]), u * v.conj() - r * s.conj()
    gaps = np.array([(sv - ss) * (sv + ss), cross.real, (su - sr) * (su + sr)])
    sizes = np.array([sv**2 + ss**2, su * sv + sr * ss, su**2 + sr**2])
    # In this form the discriminant keeps its digits when the stretch is thin and far away.
    return _negative(gaps, sizes, np.abs(u * s - v * r) ** 2 - cross.imag**2)


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def _negative(gaps: np.ndarray, sizes: np.ndarray, discriminant: np.ndarray | None) -> np.ndarray:
    (a, b), c = np.where(np.abs(gaps[:2]) > _ROUNDING * sizes[:2], gaps[:2], 0.0), gaps[2]
    plain, untied = b * b - a * c, (np.abs(gaps) > TIE * sizes).any(axis=0)
    square = plain if discriminant is None else np.where(a * b == 0, plain, discriminant)
    q = -(b + np.copysign(np.sqrt(square), b))
    low, high, crosses = np.minimum(q / a, c / q), np.maximum(q / a, c / q), untied & (square > 0)
    if (untied & (square <= 0) & ((a < 0) | (c < 0))).any():
        return WHOLE
    inner, outer = crosses & (a >= 0), crosses & (a < 0)
    starts = np.concatenate([low[inner], [-np.inf, high[outer].min(initial=np.inf)]])
    ends = np.concatenate([high[inner], [low[outer].max(initial=-np.inf), np.inf]])
    return np.array([starts, ends]).T


@np.errstate(divide="ignore", invalid="ignore")
def negative(values: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """Where any of the real `values + t * rates` is."""
    if (values[rates == 0] < 0).any():
        return WHOLE
    roots = -values / rates
    first, last = roots[rates > 0].max(initial=-np.inf), roots[rates < 0].min(initial=np.inf)
    return np.array([[-np.inf, first], [last, np.inf]])


def without(*excluded: np.ndarray) -> np.ndarray:
    """What these stretches leave of the line, in order."""
    table = np.concatenate([NOWHERE, *excluded])
    table = table[table[:, 0] < table[:, 1]]
    starts, ends = table[np.argsort(table[:, 0])].T
    reached = np.maximum.accumulate(np.concatenate([[-np.inf], ends]))
    gaps = np.array([reached, np.concatenate([starts, [np.inf]])]).T
    return gaps[gaps[:, 0] < gaps[:, 1]]


def exceeding(line: np.ndarray, levels: np.ndarray, selected: np.ndarray) -> np.ndarray:
    """Where just the selected projections, those at t = 0, are larger in size than their levels."""
    projections, rates = line
    levels, moving = np.broadcast_to(levels, selected.shape), rates != 0
    kept, left = moving & selected, moving & ~selected
    return without(
        smaller((projections[kept], rates[kept]), (levels[kept], 0)),
        smaller((levels[left], 0), (projections[left], rates[left])),
    )


def nearest(stretches: np.ndarray, t: float) -> np.ndarray:
    """The one that holds t, or that would but for rounding."""
    if not len(stretches):
        return np.array([t, t])
    return stretches[np.maximum(stretches[:, 0] - t, t - stretches[:, 1]).argmin()]


def covered(probe: Probe, scale: float) -> np.ndarray:
    """The cell, by probing each part of the line that no stretch has accounted for yet.

    It takes no steps, so none can pass over a thin piece. `scale` is a typical size of t.
    """
    gaps, found, horizon = [(-np.inf, np.inf)], [NOWHERE], _HORIZON * scale
    for _ in range(_MOST_PROBES):
        if not gaps:
            return _joined(np.concatenate(found), scale)
        low, high = gaps.pop()
        near = float(min(max(0, low), high))  # the first gap is the only one that holds 0
        t = near + np.sign(near) * min((high - low) / 2, abs(near) + scale)
        stretch, inside = probe(t)
        # Within a tie of its end, the rule may still go by a stretch that t has just left.
        reach = max(stretch[0] - t, t - stretch[1], _ROUNDING * (abs(t) + scale))
        start, end = min(stretch[0], t - reach), max(stretch[1], t + reach)
        start, end = -np.inf if start < -horizon else start, np.inf if end > horizon else end
        found.append(np.clip(inside, low, high))
        parts = (low, start), (end, high)
        gaps += [(a, b) for a, b in parts if a < b and not _is_crack(a, b, scale)]
    raise AccuracyError(f"the rule changes over {_MOST_PROBES:,} times along one line")


def _joined(stretches: np.ndarray, scale: float) -> np.ndarray:
    """In order, and without the cracks that rounding leaves between neighbours."""
    gaps = without(stretches)
    return without(gaps[[not _is_crack(a, b, scale) for a, b in gaps]])


def _is_crack(start: float, end: float, scale: float) -> bool:
    return bool(end - start < 4 * _ROUNDING * (min(abs(start), abs(end)) + scale))
