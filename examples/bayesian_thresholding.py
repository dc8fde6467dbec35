"""Hard and soft thresholding, on average over a prior, against the bound that both must obey.

python examples/bayesian_thresholding.py [FILE.png]
"""

import sys

import numpy as np
import sympy as sp
from sympy import stats

import symcrb as sc

theta, c = sp.Symbol("theta", real=True), sp.Symbol("c", positive=True)
x = stats.Normal("x", theta, 1)
problem = sc.Problem([x], [theta], select={(theta,): abs(x) > c, (): sc.otherwise})
priors = {theta: stats.Logistic("prior", 0, 1)}
curves = {
    "Bayesian bound": problem.bayesian_bound(priors),
    "unbiased CRB, averaged": problem.bound().average(priors),
    "hard thresholding": problem.risk(sc.MSL).average(priors),
    "soft thresholding": problem.risk({theta: x - c * sp.sign(x)}).average(priors),
}
ax = sc.plot(curves, {"c": np.linspace(0.1, 4, 27)}, over="c", log=False)
ax.set_ylim(0, 3.8)
ax.figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "bayesian_thresholding.png", dpi=90)
