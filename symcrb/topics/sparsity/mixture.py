"""The mass at zero under standard normal noise, when the values depend on one another.

Dependent values fall in clumps, which a fit to moments takes for signals. A likelihood counts a
clump whatever its shape.
"""

import numpy as np
from scipy.special import ndtr

from symcrb.topics.sparsity.fit import Fit

_EDGES = np.r_[-np.inf, np.arange(-10, 10.1, 0.25), np.inf]
_SIZES = np.arange(0.5, 13, 0.25)
_GAPS = (4.0, 3.0, 2.0, 1.5, 1.0, 0.5)
_MISFIT = 6.0  # the rise in deviance that rejects a gap, for independent values
_ROUNDS = 150  # of EM


def mass_at_zero_among_dependent(data: np.ndarray, inflation: float) -> Fit:
    """With the widest gap that the data allow. Dependence multiplies a deviance by `inflation`."""
    counts = np.histogram(data, _EDGES)[0]
    fits = {gap: _most_likely(counts, gap) for gap in _GAPS}
    least = min(deviance for _, deviance in fits.values())
    gap = next(gap for gap in _GAPS if fits[gap][1] <= least + _MISFIT * inflation)
    return Fit(min(fits[gap][0], 1.0), gap)


def _most_likely(counts: np.ndarray, gap: float) -> tuple[float, float]:
    """The mass at zero, beside atoms at least `gap` away, and the deviance up to a constant."""
    sizes = _SIZES[gap <= _SIZES]
    chances = np.diff(ndtr(_EDGES[:, None] - np.r_[0, sizes, -sizes]), axis=0)
    masses = np.r_[0.5, np.full(2 * sizes.size, 0.25 / sizes.size)]
    for _ in range(_ROUNDS):
        masses *= counts / (chances @ masses + 1e-300) @ chances / counts.sum()
    return float(masses[0]), -2 * counts @ np.log(chances @ masses + 1e-300)
