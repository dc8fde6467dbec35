"""Logistic regression on 200 rows, with the number of columns chosen by AIC.

Three of five coefficients are true, and the weakest is often dropped. The selective bound and the
risk of the refitted model have no closed form, so they are checked against a plain simulation.
"""

import numpy as np
import sympy as sp
from scipy import special
from sympy import stats

import symcrb as sc

k, X = sp.Symbol("k", integer=True), sp.IndexedBase("X")
beta = sp.symbols("beta_0:5", real=True)
y = stats.Bernoulli("y", 1 / (1 + sp.exp(-sum(b * X[k, j] for j, b in enumerate(beta)))))
orders = [beta[:size] for size in range(1, 6)]

problem = sc.Problem([sc.Sample(y, 200, index=k)], beta, sc.AIC(orders), true_support=beta[:3])
estimator = sc.MSL
rows = np.c_[np.ones(200), np.random.default_rng(0).standard_normal((200, 4))]
truth = np.array([0.3, 0.8, 0.35, 0, 0])
values = {"X": rows, "beta_0": truth[0], "beta_1": truth[1], "beta_2": truth[2]}


def refitted(outcomes, size):
    """Iteratively reweighted least squares on the first columns: the estimates, and their AIC."""
    columns, fits = rows[:, :size], np.zeros((len(outcomes), size))
    squares = np.einsum("ki,kj->kij", columns, columns)
    for _ in range(6):
        p = special.expit(fits @ columns.T)
        information = np.tensordot(p * (1 - p), squares, 1)
        fits += np.linalg.solve(information, ((outcomes - p) @ columns)[..., None])[..., 0]
    height = special.log_expit((2 * outcomes - 1) * (fits @ columns.T)).sum(axis=1)
    return np.pad(fits, [(0, 0), (0, len(beta) - size)]), 2 * size - 2 * height


def simulated(seed, draws=1000):
    """The MSE traces of the bound and of the refitted model, from their definitions."""
    p = special.expit(rows @ truth)
    outcomes = 1.0 * (np.random.default_rng(seed).random((draws, len(rows))) < p)
    fits, criteria = zip(*(refitted(outcomes, len(order)) for order in orders), strict=True)
    best, scores = np.argmin(criteria, axis=0), (outcomes - p) @ rows[:, :3]
    bound = np.mean([np.square(truth[order + 1 :]).sum() for order in best])
    for order in np.flatnonzero(np.bincount(best) > 10):
        cell = scores[best == order]
        unbiased = (len(cell) - 5) / (len(cell) - 1)  # the inverse of a sample covariance errs high
        variances = unbiased * np.diag(np.linalg.inv(np.cov(cell.T)))
        bound += len(cell) / draws * variances[: order + 1].sum()
    return bound, np.square(np.array(fits)[best, np.arange(draws)] - truth).sum(axis=1).mean()


if __name__ == "__main__":
    p = special.expit(rows @ truth)
    oracle = np.trace(np.linalg.inv(rows[:, :3].T * (p * (1 - p)) @ rows[:, :3]))
    found = problem.oracle_bound().evaluate(values).mse_trace
    print(sc.assert_verified(f"{oracle:.9f}", f"{found:.9f}"))

    runs = np.array([simulated(seed) for seed in range(16)])
    results = {"bound": problem.bound(), "risk": problem.risk(estimator)}
    for (name, derived), column in zip(results.items(), runs.T, strict=True):
        result = derived.evaluate(values)
        error = np.hypot(result.error.mse_trace, column.std(ddof=1) / np.sqrt(len(column)))
        assert abs(result.mse_trace - column.mean()) < 4 * error, name
        print(f"agrees: {name} {result.mse_trace:.4f}, simulated {column.mean():.4f} ({error:.4f})")
