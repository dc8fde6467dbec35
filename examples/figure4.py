"""Figure 4 of Meir and Routtenberg: thresholding with a 7 x 14 dictionary of coherence 0.57.

The paper's dictionary is not published, so this draws one. Its columns are correlated, so the
selective bounds and the risk are sampled. The errors are summed over the three true parameters.
Below 16 dB, one rare support of nearly dependent columns holds most of the MSL's error. It takes
many draws to settle, so those curves are drawn to a looser tolerance.

Usage: python examples/figure4.py [figure4.png]
"""

import sys
from itertools import combinations

import matplotlib.pyplot as plt
import numpy as np
import sympy as sp

import symcrb as sc

rows, size, coherence, threshold = 7, 14, 0.57, 0.95

# A plain Gaussian draw is near 0.85, so push apart the columns that are too close.
A = np.random.default_rng(0).standard_normal((rows, size))
for _ in range(200):
    A /= np.linalg.norm(A, axis=0)
    cosines = A.T @ A - np.eye(size)
    A -= 0.3 * A @ (cosines - np.clip(cosines, -coherence, coherence))


def margin(support):
    """How safely thresholding recovers the support when there is no noise."""
    chosen = np.isin(range(size), support)
    return np.min((np.abs(A.T @ A @ chosen) - threshold) * np.where(chosen, 1, -1))


true = max(combinations(range(size), 3), key=margin)
theta = np.isin(range(size), true).astype(float)

problem = sc.linear_problem(
    A, sp.Symbol("sigma", positive=True), sc.Threshold(threshold), true_support=true
)
unbiased = {"selective CRB": problem.bound(), "oracle CRB": problem.oracle_bound()}
msl = {"MSL": problem.risk(sc.MSL), "MSL's biased selective CRB": problem.bound(sc.MSL)}

figure, ax = plt.subplots(figsize=(8, 5.5), layout="constrained")
for curves, snr, rtol in [(unbiased, np.arange(4, 29), 0.03), (msl, np.arange(4, 29, 2), 0.3)]:
    sigma = np.linalg.norm(A @ theta) / np.sqrt(rows * 10 ** (snr / 10))
    values = {"theta": theta, "sigma": sigma}
    sc.plot(
        curves, values, over="sigma", x=snr, xlabel="SNR (dB)", parameters=true, ax=ax, rtol=rtol
    )
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "figure4.png", dpi=120)
