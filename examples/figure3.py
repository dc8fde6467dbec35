"""Figure 3 of Meir and Routtenberg: GIC between one column and two, from AIC's penalty to MDL's.

Usage: python examples/figure3.py [figure3.png]
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
import sympy as sp

import symcrb as sc

rows, theta = 150, np.array([4, -3])
design = np.c_[np.ones(rows), np.random.default_rng(0).uniform(0, 10, rows)]
sigma, tau = sp.symbols("sigma tau", positive=True)
problem = sc.linear_problem(design, sigma, sc.GIC([[0], [0, 1]], tau))
curves = {
    "MSL": problem.risk(sc.MSL),
    "biased selective CRB": problem.bound(sc.MSL),
    "selective CRB": problem.bound(),
    "SMS bound": problem.sms_bound(),
    "oracle CRB": problem.oracle_bound(),
}

figure, axes = plt.subplots(1, 2, figsize=(13, 5), layout="constrained")
for ax, snr in zip(axes, (-3.5, 0), strict=True):
    noise = np.sqrt(np.mean((design @ theta) ** 2)) * 10 ** (-snr / 20)
    values = {"theta": theta, "sigma": noise, "tau": np.linspace(2, np.log(rows), 25)}
    sc.plot(curves, values, over="tau", log=False, ax=ax).set_title(f"SNR = {snr} dB")
    ax.ticklabel_format(axis="y", useOffset=False)
figure.suptitle(r"GIC, $N = 150$, $\theta = (4, -3)$")
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "figure3.png", dpi=120)
