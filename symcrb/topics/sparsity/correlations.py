"""The share of zeros in a correlation matrix, and the universal threshold that it gives."""

from functools import lru_cache

import mpmath
import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, special
from scipy.special import ndtr

from symcrb.errors import ModelError
from symcrb.topics.sparsity.data import (
    FEWEST_VALUES,
    Sparsity,
    column_name,
    read_numbers,
    require_method,
    threshold_for,
)
from symcrb.topics.sparsity.moments import largest_atom, trigonometric_moments

_FEWEST_ROWS = 10
_PRIOR_POINTS = 256  # quantiles that stand for the large correlations
_NEARLY_ONE = 1 - 1e-15
_EDGES = np.r_[-np.inf, np.arange(-10, 10.1, 0.25), np.inf]
_SIZES = np.arange(0.5, 13, 0.25)
_GAPS = (4.0, 3.0, 2.0, 1.5, 1.0, 0.5)
_MISFIT = 6.0  # the rise in deviance that rejects a gap, for independent values
_ROUNDS = 150  # of EM


def correlation_sparsity(data: ArrayLike, *, method: str = "fit") -> Sparsity:
    """Estimate the share of uncorrelated pairs of columns, from independent Gaussian rows.

    Sample correlations of a size up to `.threshold` are to become zero. The default method
    estimates the mass at zero, even if more pairs share another value. The others are
    `"largest_atom"` and `"bayes"`.
    """
    methods = {"fit": _by_fit, "largest_atom": _by_largest_atom, "bayes": _by_empirical_bayes}
    require_method(method, methods)
    table = _read_table(data)
    pairs = np.corrcoef(table, rowvar=False)[np.triu_indices(table.shape[1], 1)]
    return methods[method](pairs, len(table))


@lru_cache(maxsize=4096)
def null_characteristic(rows: int, t: float) -> float:
    """Of the sample correlation of independent columns. SciPy's 0F1 fails at 400 rows."""
    with mpmath.workprec(53):
        return float(mpmath.hyp0f1((rows - 1) / 2, -(t**2) / 4))


def _read_table(data: ArrayLike) -> np.ndarray:
    table = read_numbers(data)
    if table.ndim != 2:
        raise ModelError(f"the data need a row for each sample, but their shape is {table.shape}")
    rows, columns = table.shape
    if rows < _FEWEST_ROWS:
        raise ModelError(f"too few samples: {rows} rows, where {_FEWEST_ROWS} are needed")
    if (pairs := columns * (columns - 1) // 2) < FEWEST_VALUES:
        raise ModelError(f"too few columns: {pairs} pairs, where {FEWEST_VALUES} are needed")
    sizes = np.abs(table).max(axis=0)
    for position in np.flatnonzero(np.ptp(table, axis=0) <= 1e-15 * sizes):
        name = column_name(data, int(position))
        raise ModelError(f"column {name} is constant, so it has no correlations: drop it")
    if rows == columns and np.allclose(table / sizes.max(), table.T / sizes.max()):
        raise ModelError("this is a symmetric matrix: give the samples, not their correlations")
    return table / sizes  # so that no square overflows


def _fisher(pairs: np.ndarray, rows: int) -> np.ndarray:
    """On this scale the noise is nearly standard normal about every true correlation."""
    return np.arctanh(np.clip(pairs, -_NEARLY_ONE, _NEARLY_ONE)) * np.sqrt(rows - 3)


def _by_fit(pairs: np.ndarray, rows: int) -> Sparsity:
    share, gap = _mass_at_zero(_fisher(pairs, rows), _inflation(pairs, rows))
    resolution = float(np.tanh(gap / np.sqrt(rows - 3)))
    return Sparsity(share, threshold_for(share, pairs), resolution=resolution)


def _inflation(pairs: np.ndarray, rows: int) -> float:
    """Of the variance of the pairs' mean or mean square: related columns err together."""
    others = (np.sqrt(1 + 8 * pairs.size) - 1) / 2
    relatedness = max(abs(pairs.mean()), np.mean(pairs**2) - 1 / (rows - 1))
    return (1 + others * relatedness) ** 2


def _by_largest_atom(pairs: np.ndarray, rows: int) -> Sparsity:
    """At the order for which the correlations that it takes for zeros look most like the null."""
    highest = int(2 * np.sqrt(rows))
    psi = [null_characteristic(rows, t) for t in range(highest + 1)]
    moments = trigonometric_moments(pairs, 1.0, highest) / psi
    null_cdf = special.betainc(0.5, (rows - 2) / 2, np.sort(pairs**2))
    shares = {order: largest_atom(moments[: order + 1]) for order in range(1, highest + 1)}

    def distance(order: int) -> float:
        count = max(int(shares[order] * pairs.size), 1)
        excess = null_cdf[:count] - np.arange(count) / count
        return max(excess.max(), 1 / count - excess.min())

    order = min(shares, key=distance)
    return Sparsity(shares[order], threshold_for(shares[order], pairs), order=order)


def _by_empirical_bayes(pairs: np.ndarray, rows: int) -> Sparsity:
    """The large correlations serve as the prior of the nonzero ones."""
    z = _fisher(pairs, rows)
    prior = z[np.abs(pairs) > 2 * np.sqrt(np.log(rows) / rows)]
    if not prior.size:
        return Sparsity(1.0, threshold_for(1.0, pairs))
    if prior.size > _PRIOR_POINTS:
        levels = (np.arange(_PRIOR_POINTS) + 0.5) / _PRIOR_POINTS
        prior = np.quantile(prior, levels, method="inverted_cdf")
    null = np.exp(-(z**2) / 2)
    other = sum(np.exp(-((z - mean) ** 2) / 2) for mean in prior) / prior.size

    def loss(share: float) -> float:
        return -np.log(share * null + (1 - share) * other + 1e-300).sum()

    share = float(optimize.minimize_scalar(loss, bounds=(0, 1), method="bounded").x)
    return Sparsity(share, threshold_for(share, pairs))


def _mass_at_zero(data: np.ndarray, inflation: float) -> tuple[float, float]:
    """The mass, and the widest gap that the data allow. A deviance is `inflation` times too large.

    Dependent values cluster, which a fit to moments takes for signals, so this fits a likelihood.
    """
    counts = np.histogram(data, _EDGES)[0]
    fits = {gap: _most_likely(counts, gap) for gap in _GAPS}
    least = min(deviance for _, deviance in fits.values())
    gap = next(gap for gap in _GAPS if fits[gap][1] <= least + _MISFIT * inflation)
    return min(fits[gap][0], 1.0), gap


def _most_likely(counts: np.ndarray, gap: float) -> tuple[float, float]:
    """The mass at zero, beside atoms at least `gap` away, and the deviance up to a constant."""
    sizes = _SIZES[gap <= _SIZES]
    chances = np.diff(ndtr(_EDGES[:, None] - np.r_[0, sizes, -sizes]), axis=0)
    masses = np.r_[0.5, np.full(2 * sizes.size, 0.25 / sizes.size)]
    for _ in range(_ROUNDS):
        masses *= counts / (chances @ masses + 1e-300) @ chances / counts.sum()
    return float(masses[0]), -2 * counts @ np.log(chances @ masses + 1e-300)
