"""Figure 2 of Meir and Routtenberg: AIC between one column and two, with 1500 observations.

Usage: python examples/figure2.py [figure2.png]
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
import sympy as sp

import symcrb as sc

rows, theta = 1500, np.array([4, -3])
design = np.c_[np.ones(rows), np.random.default_rng(0).uniform(0, 10, rows)]
problem = sc.linear_problem(design, sp.Symbol("sigma", positive=True), sc.AIC([[0], [0, 1]]))
curves = {
    "MSL": problem.risk(sc.MSL),
    "biased selective CRB": problem.bound(sc.MSL),
    "selective CRB": problem.bound(),
    "SMS bound": problem.sms_bound(),
    "oracle CRB": problem.oracle_bound(),
}

snr = np.linspace(-40, -10, 121)
sigma = np.sqrt(np.mean((design @ theta) ** 2)) * 10 ** (-snr / 20)
values = {"theta": theta, "sigma": sigma}
probability = problem.given(0, 1).evaluate(values).probability

figure, (left, right) = plt.subplots(1, 2, figsize=(13, 5), layout="constrained")
sc.plot(curves, values, over="sigma", x=snr, xlabel="SNR (dB)", ax=left)
sc.plot(curves, values, over="sigma", x=probability, xlabel=r"$\pi_2$", ax=right)
left.get_legend().remove()
figure.suptitle(r"AIC, $N = 1500$, $\theta = (4, -3)$")
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "figure2.png", dpi=120)
