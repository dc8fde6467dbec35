"""Intervals and p-values from their definitions, with no use of symcrb."""

import mpmath as mp
import numpy as np
from scipy import optimize, stats


def upper_tail(mean, seen, pieces):
    """Of a unit normal, given that it lies in one of the pieces."""

    def mass(low, high):
        low, high = (low - mean) / mp.sqrt(2), (high - mean) / mp.sqrt(2)
        if low >= high:
            return 0
        return mp.erfc(low) - mp.erfc(high) if low > 0 else mp.erfc(-high) - mp.erfc(-low)

    mean = mp.mpf(mean)
    above = sum(mass(max(low, seen), high) for low, high in pieces)
    return above / sum(mass(low, high) for low, high in pieces)


@mp.workdps(60)
def truncated_normal(seen, pieces, level=0.95):
    """The interval's ends, and the p-value of a zero mean."""

    def end(chance):
        def excess(mean):
            return float(upper_tail(mean, seen, pieces)) - chance

        return optimize.brentq(excess, seen - 1e8, seen + 1e8, xtol=1e-13, maxiter=500)

    tail = upper_tail(0, seen, pieces)
    return end((1 - level) / 2), end((1 + level) / 2), float(2 * min(tail, 1 - tail))


def counted(law, seen, allowed, null, within):
    """The same for a count among those `allowed`, whose `law` rises with its parameter."""

    def tails(value):
        logs = law(value).logpmf(allowed)
        chances = np.exp(logs - logs.max())
        return np.array([chances[allowed >= seen].sum(), chances[allowed <= seen].sum()]) / sum(
            chances
        )

    ends = [
        optimize.brentq(lambda v, k=k: tails(v)[k] - 0.025, *within, xtol=1e-14) for k in (0, 1)
    ]
    return *ends, min(2 * tails(null).min(), 1)


def scanned(stays):
    """The pieces of the line on which `stays` holds, by a fine grid and then by halving."""
    grid = np.r_[-np.geomspace(300, 15, 40), np.arange(-14.9, 15, 0.05), np.geomspace(15, 300, 40)]
    inside = np.array([stays(t) for t in grid])
    edges = [
        optimize.bisect(lambda t: stays(t) - 0.5, grid[k], grid[k + 1], xtol=1e-11)
        for k in np.flatnonzero(np.diff(inside))
    ]
    return np.reshape([-np.inf] * int(inside[0]) + edges + [np.inf] * int(inside[-1]), (-1, 2))


def answer(fit, param):
    return *fit.interval(param), fit.p_value(param)


def assert_calibrated(fit, param, truth, conservative=False):
    """For a batch of draws: 90% intervals cover, and the p-values of the truth are uniform."""
    low, high = fit.interval(param, 0.9)
    kept = ~np.isnan(low)
    truth = np.broadcast_to(truth, kept.shape)
    p_values = fit.p_value(param, np.where(kept, truth, truth[kept][0]))[kept]
    covers = ((low <= truth) & (truth <= high))[kept]
    assert len(covers) >= 200
    np.testing.assert_array_equal(covers, p_values >= 0.1)
    sides = ("less", "greater") if conservative else ("two-sided", "two-sided")
    assert stats.binomtest(int(covers.sum()), len(covers), 0.9, sides[0]).pvalue > 1e-3
    assert stats.kstest(p_values, "uniform", alternative=sides[1]).pvalue > 1e-3
