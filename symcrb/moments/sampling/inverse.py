"""`H inv(J)` for stacks of sampled FIMs, which may be singular."""

from typing import NamedTuple

import numpy as np

SURE_DRAWS = 100_000  # a direction that has not varied in this many draws is taken for fixed
_RIDGE = 1e-10  # of the scores' mean squares; well above the rounding of their sums


class Solved(NamedTuple):
    """The masks have one entry for each row of H."""

    slopes: np.ndarray  # zero in the singular rows
    singular: np.ndarray  # the row is outside the range of J
    blurred: np.ndarray  # rounding hides whether it is


def solve(gradient: np.ndarray, fim: np.ndarray, mean_squares: np.ndarray) -> Solved:
    """A row is outside the range when its form is mostly due to a tiny ridge added to J."""
    scales = np.sqrt(np.where(mean_squares > 0, mean_squares, 1.0))[..., None, :]
    scaled = gradient / scales
    slopes = scaled @ np.linalg.inv(fim / (scales * scales.mT) + _RIDGE * np.eye(fim.shape[-1]))
    form = np.einsum("...j,...j", slopes, scaled)
    from_ridge = _RIDGE * np.einsum("...j,...j", slopes, slopes)
    singular = from_ridge > 0.98 * np.abs(form)
    blurred = (from_ridge > 0.003 * np.abs(form)) & ~singular
    return Solved(np.where(singular[..., None], 0.0, slopes / scales), singular, blurred)


def with_infinite(matrices: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Infinite on the diagonal in these rows. The rest of such a row is left undefined."""
    crossed = np.where(rows[:, None] | rows, np.nan, matrices)
    return np.where(np.diag(rows), np.inf, crossed)
