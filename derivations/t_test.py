"""A normal mean that is reported only if a two-sided t test rejects zero.

There are n copies of N(theta, sigma^2), and sigma is a nuisance parameter. Given the sample
variance the mean is a truncated normal, so every moment is one integral over a chi-square.
"""

import numpy as np
import sympy as sp
from sympy import stats

import symcrb as sc

theta = sp.Symbol("theta", real=True)
sigma, t = sp.symbols("sigma t", positive=True)
n = sp.Symbol("n", integer=True, positive=True)
x = stats.Normal("x", theta, sigma)
sample = sc.Sample(x, n)
variance = sample.sum((x - sample.mean) ** 2) / (n - 1)
rejects = n * sample.mean**2 > t**2 * variance

problem = sc.Problem([sample], [theta], {(theta,): rejects, (): sc.otherwise}, nuisance=[sigma])
estimator = sc.MSL
values = {"theta": np.linspace(0, 2, 21), "sigma": 1, "n": 10, "t": 2.25}
