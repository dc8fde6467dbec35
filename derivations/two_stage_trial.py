"""A trial that stops early if its first stage is convincing.

n patients are seen, and m more only if the first mean is at most c. With
z = sqrt(n) (c - mu) / sigma, the trial goes on with probability Phi(z), so its information is
(n + m Phi(z)) / sigma^2. Given that it stopped, the information is that of a truncated normal mean,
and the first mean is biased upward by sigma phi(z) / (sqrt(n) Phi(-z)).
"""

import numpy as np
import sympy as sp
from sympy import stats

import symcrb as sc

mu, c = sp.symbols("mu c", real=True)
sigma = sp.Symbol("sigma", positive=True)
n, m = sp.symbols("n m", integer=True, positive=True)
first = sc.Sample(stats.Normal("x", mu, sigma), n)
goes_on = first.mean <= c
second = sc.Sample(sp.Piecewise((stats.Normal("y", mu, sigma), goes_on), (0, True)), m)

problem = sc.Problem([first, second], [mu], [((mu,), ~goes_on), ((mu,), goes_on)])
values = {"mu": np.linspace(0, 1, 21), "sigma": 1, "c": 0.56, "n": 25, "m": 25}

if __name__ == "__main__":
    stopped, continued = problem.cells
    z = sp.sqrt(n) * (c - mu) / sigma
    hazard = sc.phi(z) / sc.Phi(-z)
    ranges = {mu: (-1, 1), c: (-1, 1), sigma: (0.5, 3), n: (1, 50), m: (1, 50)}
    for claim, truth in [
        (sc.Phi(z), continued.probability),
        (sigma**2 / (n + m * sc.Phi(z)), problem.oracle_bound().mse[0]),
        (n * (1 + z * hazard - hazard**2) / sigma**2, stopped.fim[0]),
        (sigma * hazard / sp.sqrt(n), stopped.bias({mu: first.mean})[0]),
    ]:
        print(sc.assert_verified(claim, truth, ranges=ranges))
