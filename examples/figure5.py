"""Figure 5 of Meir and Routtenberg: thresholding 8 observations, of which 3 hold a signal.

The errors are summed over the three true parameters.

Usage: python examples/figure5.py [figure5.png]
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
import sympy as sp

import symcrb as sc

size, true = 8, range(3)
sigma, c = sp.symbols("sigma c", positive=True)
problem = sc.linear_problem(np.eye(size), sigma, sc.Threshold(c), true_support=true)
curves = {
    "selective CRB": problem.bound(),
    "MSL": problem.risk(sc.MSL),
    "MSL's biased selective CRB": problem.bound(sc.MSL),
    "one-step CML": problem.risk(sc.CML(steps=1)),
    "one-step CML's biased selective CRB": problem.bound(sc.CML(steps=1)),
}

figure, axes = plt.subplots(1, 2, figsize=(13, 6), layout="constrained")
for ax, (level, noise) in zip(axes, [(1, 0.4), (0.5, 1.2)], strict=True):
    theta = level * np.isin(np.arange(size), true)
    values = {"theta": theta, "sigma": noise, "c": np.linspace(0.05, level + 3 * noise, 60)}
    sc.plot(curves, values, over="c", parameters=true, log=False, ax=ax)
    ax.legend(loc="upper center", bbox_to_anchor=(0.5, -0.12), fontsize="small")
    ax.set_title(rf"$\theta_m = {level}$, $\sigma = {noise}$")
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "figure5.png", dpi=120)
