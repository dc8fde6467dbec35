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

if __name__ == "__main__":
    print(sc.assert_verified("sigma^2 / n", problem.oracle_bound().mse))

    # At theta = 0 the statistic has Student's law, which for n = 3 has an elementary tail.
    size = problem.given(theta).evaluate({"theta": 0, "sigma": 1, "n": 3, "t": 2}).probability
    print(sc.assert_verified("1 - t / sqrt(t^2 + 2)", f"{size:.7f}", definitions={"t": 2}))
