"""Where a line stays in a cell, for a rule that can only be asked about points."""

from collections.abc import Callable

import numpy as np

from symcrb.errors import ModelError

# In standard deviations: close together where the probability may lie, and sparser beyond.
_CLOSE = np.arange(-8, 8.01, 0.05)
_BEYOND = np.r_[np.geomspace(8, 100, 64), np.geomspace(100, 1e7, 32)]
_GRID = np.r_[0, _CLOSE, _BEYOND, -_BEYOND]
_HALVINGS, _TOLERANCE = 64, 1e-11
_MOST_NUMBERS = 1 << 22


def searched(stays: Callable[[np.ndarray], np.ndarray], zero: float, size: int) -> np.ndarray:
    """The stretches of t in which a batch `stays`, where a point is `size` numbers.

    The estimate is 0 at t = `zero`, about which a rule tends to drop a parameter.
    """

    def asked(t: np.ndarray) -> np.ndarray:
        parts = min(len(t), 1 + len(t) * size // _MOST_NUMBERS)
        return np.concatenate([stays(part) for part in np.array_split(t, parts)])

    around_zero = zero + _CLOSE
    grid = np.unique(np.r_[_GRID, zero, around_zero[np.abs(around_zero) > _CLOSE[-1]]].round(9))
    inside = asked(grid)
    if not inside[grid == 0].all() or (asked(grid[::16]) != inside[::16]).any():
        raise ModelError(
            "the rule selects differently each time it is given the same data. Fix its seed, and "
            "let no row of its batch depend on another"
        )
    changes = np.flatnonzero(np.diff(inside))
    low, high = grid[changes], grid[changes + 1]
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        if not (rows := np.flatnonzero(high - low > _TOLERANCE * np.abs(middle))).size:
            break
        same = asked(middle[rows]) == inside[changes[rows]]
        low[rows[same]], high[rows[~same]] = middle[rows[same]], middle[rows[~same]]
    edges = np.where(inside[changes], low, high)
    return np.r_[[-np.inf] * int(inside[0]), edges, [np.inf] * int(inside[-1])].reshape(-1, 2)
