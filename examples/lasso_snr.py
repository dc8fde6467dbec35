"""The selective CRB after the Lasso, for 10 true parameters among 512, from 128 observations.

Nearly every draw selects a new support, so the bound comes from chains that walk inside the cells.
The errors are summed over the true parameters. At low SNR the Lasso misses some of them, which the
oracle CRB does not show. At high SNR its shrinkage costs more than the selection does.

Usage: python examples/lasso_snr.py [lasso_snr.png]
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
import sympy as sp

import symcrb as sc

rows, size, true, penalty = 128, 512, range(10), 2.5  # the penalty is in units of sigma
A = np.random.default_rng(1).standard_normal((rows, size))
A /= np.linalg.norm(A, axis=0)
theta, gram = 1.0 * np.isin(range(size), true), A.T @ A


def lasso(x, mask, sigma):
    """The Lasso's own estimate, by iterated soft thresholding on the columns that it selected."""
    columns = np.argsort(~mask, axis=1)[:, : mask.sum(axis=1).max()]
    at, step = (np.arange(len(x))[:, None], columns), 0.4
    blocks, projections = gram[columns[:, :, None], columns[:, None, :]], (x @ A)[at]
    kept, estimates = np.zeros(columns.shape), np.zeros(mask.shape)
    for _ in range(60):
        free = kept + step * (projections - np.matvec(blocks, kept))
        kept = mask[at] * np.sign(free) * np.maximum(abs(free) - step * penalty * sigma, 0)
    estimates[at] = kept
    return estimates


sigma = sp.Symbol("sigma", positive=True)
problem = sc.linear_problem(A, sigma, sc.Lasso(penalty * sigma), true_support=true)
curves = {
    "Lasso": problem.risk(lasso),
    "Lasso, then least squares": problem.risk(sc.MSL),
    "selective CRB": problem.bound(),
    "oracle CRB": problem.oracle_bound(),
}
snr = np.arange(-2, 11, 2)
values = {"theta": theta, "sigma": np.linalg.norm(A @ theta) / np.sqrt(rows * 10 ** (snr / 10))}

figure, ax = plt.subplots(figsize=(8, 5.5), layout="constrained")
sc.plot(curves, values, over="sigma", x=snr, xlabel="SNR (dB)", parameters=true, ax=ax, rtol=0.1)
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "lasso_snr.png", dpi=120)
