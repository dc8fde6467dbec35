"""Intervals after selection, beside what a user would write with SciPy and scikit-learn."""

from functools import partial

import numpy as np
import sympy as sp
from scipy import optimize, sparse, special
from sklearn import linear_model
from sympy import stats

import symcrb as sc
from benchmarks.timing import best_times, print_table

THRESHOLD, COUNT, BY_HAND = 2.0, 100_000, 200
# In standard errors about an estimate. An interval's end can depend on pieces that are far away.
_FAR = np.geomspace(10.5, 300, 25)
GRID = np.r_[-_FAR[::-1], np.arange(-10, 10.01, 0.1), _FAR]


def ends(seen, pieces):
    """Of the 95% interval for the mean of a unit normal that lies in these pieces."""

    def log_mass(mean, low, high):
        low, high = np.array([low, high])[:, low < high] - mean
        low, high = np.where(low > 0, (-high, -low), (low, high))
        top = special.log_ndtr(high)
        return np.logaddexp.reduce(top + np.log1p(-np.exp(special.log_ndtr(low) - top)))

    def excess(mean, chance):
        low, high = np.transpose(pieces)
        above = log_mass(mean, np.maximum(low, seen), high)
        return np.exp(above - log_mass(mean, low, high)) - chance

    return [optimize.brentq(excess, seen - 1e4, seen + 1e4, (c,)) for c in (0.025, 0.975)]


def z_scores():
    z = THRESHOLD + np.abs(np.random.default_rng(0).normal(0, 2, COUNT))  # all are selected
    theta, pieces = sp.Symbol("theta", real=True), [(-np.inf, -THRESHOLD), (THRESHOLD, np.inf)]
    x = stats.Normal("x", theta, 1)

    def general():
        cells = {(theta,): abs(x) > THRESHOLD, (): sc.otherwise}
        return sc.Problem([x], [theta], cells).fit({"x": z}).interval(theta)

    def linear():
        problem = sc.linear_problem(sparse.eye_array(COUNT), 1, sc.Threshold(THRESHOLD))
        return problem.fit({"x": z}).interval()

    def by_hand():
        return np.transpose([ends(seen, pieces) for seen in z[:BY_HAND]])

    rivals = {"a batch in a `Problem`": general, "a `linear_problem`": linear}
    times, expected = best_times(rivals | {"": by_hand}, 3), by_hand()
    looped = times[""] * COUNT / BY_HAND
    rows = [
        [name, times[name], looped, np.abs(np.array(work())[:, :BY_HAND] - expected).max()]
        for name, work in rivals.items()
    ]
    title = f"{COUNT:,} thresholded z-scores. The loop is scaled up from {BY_HAND}."
    print_table(title, ["As", "symcrb, s", "A loop of `brentq`, s", "Largest gap"], rows)


def searched(A, x, penalty):
    """A grid on each line, with each change of the support found by halving. Starts are warm."""
    lasso = linear_model.Lasso(
        penalty / len(A), fit_intercept=False, warm_start=True, tol=1e-14, max_iter=100_000
    )

    def mask_of(data):
        return lasso.fit(A, data, check_input=False).coef_ != 0

    def stays(direction, t):
        return (mask_of(x + t * direction) == mask).all() - 0.5

    mask, found = mask_of(x), []
    for contrast in np.linalg.pinv(A[:, mask]):
        error = np.linalg.norm(contrast)
        test, seen = partial(stays, contrast / error), contrast @ x / error
        inside = np.array([test(t) > 0 for t in GRID])
        changes = np.flatnonzero(np.diff(inside))
        edges = [optimize.bisect(test, *GRID[k : k + 2], xtol=1e-6) for k in changes]
        edges = [-np.inf] * int(inside[0]) + edges + [np.inf] * int(inside[-1])
        found.append(error * np.array(ends(seen, np.reshape(edges, (-1, 2)) + seen)))
    return np.transpose(found)


def lasso(penalty):
    rng = np.random.default_rng(0)
    A = rng.standard_normal((100, 500))
    A = np.asfortranarray(A / np.linalg.norm(A, axis=0))
    x = 6 * A[:, :5].sum(axis=1) + rng.standard_normal(100)

    def ours():
        fit = sc.linear_problem(A, 1, sc.Lasso(penalty)).fit({"x": x})
        return np.array(fit.interval())[:, fit.mask]

    found, expected = ours(), searched(A, x, penalty)
    times = best_times({"ours": ours, "search": partial(searched, A, x, penalty)}, 2)
    agree = int(np.isclose(found, expected, 1e-3, 1e-3).all(axis=0).sum())
    return [penalty, found.shape[1], *times.values(), times["search"] / times["ours"], agree]


if __name__ == "__main__":
    z_scores()
    print_table(
        "All the intervals of a 100 x 500 Lasso, from declaring the problem.",
        ["Penalty", "Selected", "symcrb, s", "scikit-learn, s", "Ratio", "Agree to 1e-3"],
        [lasso(penalty) for penalty in (3.0, 2.0, 1.5)],
    )
