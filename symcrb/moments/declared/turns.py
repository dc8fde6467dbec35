"""Where the selection turns from one cell to another, as one unknown moves over a wide range."""

from collections.abc import Callable

import numpy as np

from symcrb.errors import NoFormulaError

# In standard deviations of the noise: a cell further off has no say, and a shorter step hides none.
_OUT_OF_REACH, _SHORT_STEP = 12.0, 2.0
_PARTS, _MOST_PROBES, _FINEST = 4, 4000, 1e-12


def edges_of_turns(
    log_probabilities: Callable[[np.ndarray], np.ndarray], panels: np.ndarray
) -> np.ndarray:
    """Edges that cut these panels so finely, where a cell comes or goes, that none can be missed.

    A thin cell leaves no trace in values far from it. But `sqrt(-2 log P)` is about the distance
    to it, which falls steadily on the way there. `log_probabilities` gives a column for each cell.
    """
    found, probes = [np.zeros(0)], 0
    while len(panels):
        places = np.linspace(panels[:, 0], panels[:, 1], _PARTS + 1, axis=1)
        distinct, where = np.unique(places, return_inverse=True)
        if (probes := probes + len(distinct)) > _MOST_PROBES:
            raise NoFormulaError("the selection changes too often over the range of the prior")
        distances = np.sqrt(-2 * np.minimum(log_probabilities(distinct), 0))[where]
        # Two places can be about as far off on either side of a cell. A third shows the slope.
        middle = np.clip(distances.argmin(axis=1, keepdims=True), 1, _PARTS - 1)
        around = np.take_along_axis(distances, middle + np.array([[-1], [0], [1]]), 1)
        least = distances.min(axis=1)
        with np.errstate(invalid="ignore"):  # an empty cell is infinitely far
            step, rise = around.max(axis=1) - least, distances.max(axis=1) - least
            may_hide = (step > _SHORT_STEP) & (least - 2 * step < _OUT_OF_REACH)
            is_sharp = (rise > _PARTS * _SHORT_STEP) & (least < _OUT_OF_REACH)
            is_turning = (rise > 1) & (least < _OUT_OF_REACH)
        is_open = (may_hide | is_sharp).any(axis=1)
        is_finest = np.diff(panels)[:, 0] < _FINEST * np.maximum(np.abs(panels).max(axis=1), 1)
        if (is_open & is_finest & np.isfinite(distances).all(axis=(1, 2))).any():
            raise NoFormulaError("the noise is lost in the rounding of the prior's values")
        is_open &= ~is_finest
        found.append(panels[is_turning.any(axis=1) & ~is_open].ravel())
        panels = np.stack([places[is_open, :-1], places[is_open, 1:]], -1).reshape(-1, 2)
    return np.concatenate(found)
