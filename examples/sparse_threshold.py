"""From data to a threshold, and from the threshold to its selective CRB.

Usage: python examples/sparse_threshold.py
"""

import numpy as np
import sympy as sp
from sympy import stats
from tabulate import tabulate

import symcrb as sc

rng = np.random.default_rng(0)
signals = np.where(rng.random(5000) < 0.9, 0, rng.normal(4, 1, 5000))
data = signals + rng.normal(size=5000)

found = sc.signal_sparsity(data, stats.Normal("z", 0, 1))
print(f"zeros: {found.share:.3f} estimated, {np.mean(signals == 0):.3f} in truth")
print(f"threshold: {found.threshold:.3f}\n")

# One value among thousands hardly moves the threshold, so the bound takes it as a constant.
theta, c = sp.Symbol("theta", real=True), sp.Symbol("c", positive=True)
x = stats.Normal("x", theta, 1)
problem = sc.Problem([x], [theta], {(theta,): abs(x) > c, (): sc.otherwise})
values = {"theta": np.arange(1.0, 7.0), "c": found.threshold}
columns = {
    "theta": values["theta"],
    "P(kept)": problem.given(theta).evaluate(values).probability,
    "selective CRB": problem.bound().evaluate(values).mse_trace,
    "risk of thresholding": problem.risk({theta: x}).evaluate(values).mse_trace,
}
print(tabulate(columns, headers="keys", floatfmt=".3f"))
