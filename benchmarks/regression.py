"""A sampled logistic regression against a hand-vectorised NumPy simulation of equal error.

OMP_NUM_THREADS=1 python -m benchmarks.regression
"""

import time

import numpy as np
import sympy as sp
from scipy import special
from sympy import stats

import symcrb as sc
from benchmarks.timing import print_table

ROWS, COLUMNS, TRUE = 200, 6, 3
RTOL, SEEDS, PLAIN_DRAWS, PLAIN_BATCH = 0.02, 8, 1 << 14, 256
X = np.c_[np.ones(ROWS), np.random.default_rng(0).standard_normal((ROWS, COLUMNS - 1))]
BETA = np.r_[0.3, 0.8, 0.35, np.zeros(COLUMNS - TRUE)]
ORDERS = np.tri(COLUMNS, dtype=bool)


def screening(y, X):
    """The intercept, and each column whose correlation with the response is significant."""
    centred = X[:, 1:] - X[:, 1:].mean(axis=0)
    z = y @ centred / np.linalg.norm(centred, axis=0) / y.std(axis=1, keepdims=True)
    return np.c_[np.ones(len(y), bool), np.abs(z) > 2]


def declared(select):
    k, rows, beta = sp.Symbol("k", integer=True), sp.IndexedBase("X"), sp.symbols(f"b:{COLUMNS}")
    y = stats.Bernoulli("y", 1 / (1 + sp.exp(-sum(b * rows[k, j] for j, b in enumerate(beta)))))
    return sc.Problem([sc.Sample(y, ROWS, index=k)], beta, select, true_support=range(TRUE))


def plain_fit(y, mask):
    """Newton's method from the truth, for all draws at once: estimates and log likelihoods."""
    columns = X[:, mask]
    size = columns.shape[1]
    squares = (columns[:, :, None] * columns[:, None]).reshape(ROWS, -1)
    fit, step = np.tile(BETA[mask], (len(y), 1)), np.inf
    while np.abs(step).max() > 1e-2:  # the step that is taken leaves an error of its square
        p = 1 / (1 + np.exp(-fit @ columns.T))
        curvature = ((p * (1 - p)) @ squares).reshape(-1, size, size)
        fit += (step := np.linalg.solve(curvature, ((y - p) @ columns)[..., None])[..., 0])
    eta = fit @ columns.T
    return fit, (y * eta - np.log1p(np.exp(eta))).sum(axis=1)


def plain_aic(y):
    fits, criteria = np.zeros((COLUMNS, len(y), COLUMNS)), np.empty((COLUMNS, len(y)))
    for order, mask in enumerate(ORDERS):
        fits[order][:, mask], height = plain_fit(y, mask)
        criteria[order] = 2 * mask.sum() - 2 * height
    best = criteria.argmin(axis=0)
    return ORDERS[best], fits[best, np.arange(len(y))]


def plain_screening(y):
    return screening(y, X), np.zeros((len(y), COLUMNS))


def plain(rule, is_risk, seed):
    """The MSE trace of the MSL, or of the bound from each cell's sample covariance."""
    generator, p, parts = np.random.default_rng(seed), special.expit(X @ BETA), []
    for _ in range(PLAIN_DRAWS // PLAIN_BATCH):
        y = (generator.random((PLAIN_BATCH, ROWS)) < p).astype(float)
        parts.append((*rule(y), (y - p) @ X[:, :TRUE]))
    selected, fits, scores = map(np.concatenate, zip(*parts, strict=True))
    if is_risk:
        return np.square(fits - BETA).sum(axis=1).mean()
    total, cells = (~selected @ BETA**2).mean(), selected @ 2 ** np.arange(COLUMNS)
    for cell in np.flatnonzero(np.bincount(cells) >= 12):
        inside = cells == cell
        variances = np.diag(np.linalg.inv(np.cov(scores[inside].T)))
        total += inside.mean() * variances @ selected[inside.argmax(), :TRUE]
    return total


def over_seeds(run):
    """The mean, the scatter, and the CPU seconds of one run."""
    start = time.process_time()
    found = [run(seed) for seed in range(SEEDS)]
    return np.mean(found), np.std(found, ddof=1), (time.process_time() - start) / SEEDS


def compare(title, derived, rule, is_risk):
    """Both average independent draws, so equal draws give equal errors."""
    values, draws = {"X": X, "b0": BETA[0], "b1": BETA[1], "b2": BETA[2]}, []

    def ours(seed):
        result = derived.evaluate(values, rtol=RTOL, seed=seed)
        draws.append(result.draws)
        return result.mse_trace

    start = time.process_time()
    derived.evaluate(values, rtol=RTOL)
    first = time.process_time() - start
    value, scatter, seconds = over_seeds(ours)
    plain_value, plain_scatter, plain_seconds = over_seeds(lambda s: plain(rule, is_risk, s))
    share = np.mean(draws) / PLAIN_DRAWS
    return [
        title,
        f"{value:.5f} ({scatter:.5f})",
        f"{plain_value:.5f} ({plain_scatter / np.sqrt(share):.5f})",
        first,
        seconds,
        plain_seconds * share,
        seconds / (plain_seconds * share),
    ]


if __name__ == "__main__":
    aic, screened = declared(sc.AIC(map(np.flatnonzero, ORDERS))), declared(screening)
    print_table(
        f"Logistic regression, {ROWS} x {COLUMNS}: the MSE trace, with its scatter over seeds",
        ["Case", "symcrb", "NumPy", "First call, s", "symcrb, s", "NumPy, s", "Ratio"],
        [
            compare("bound after AIC", aic.bound(), plain_aic, False),
            compare("risk of the MSL after AIC", aic.risk(sc.MSL), plain_aic, True),
            compare("bound after a Python rule", screened.bound(), plain_screening, False),
        ],
    )
