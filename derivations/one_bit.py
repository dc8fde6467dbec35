"""A level in normal noise, of which each sample shows only the side of a threshold it is on.

With z = (theta - tau) / sigma, N such bits give the CRB sigma^2 Phi(z) Phi(-z) / (N phi(z)^2). It
is least with the threshold at the level, where it is pi/2 times that of the samples themselves.
Thresholds that differ from sample to sample add their information.
"""

import numpy as np
import sympy as sp
from sympy import stats

import symcrb as sc

theta, tau = sp.symbols("theta tau", real=True)
sigma = sp.Symbol("sigma", positive=True)
k, N = sp.Symbol("k", integer=True), sp.Symbol("N", integer=True, positive=True)
y = stats.Normal("y", theta, sigma)

problem = sc.Problem([sc.Sample(sp.sign(y - tau), N)], [theta])
values = {"theta": np.linspace(-3, 3, 25), "tau": 0, "sigma": 1, "N": 100}


def information(threshold):
    z = (theta - threshold) / sigma
    return sc.phi(z) ** 2 / (sigma**2 * sc.Phi(z) * sc.Phi(-z))


if __name__ == "__main__":
    ranges = {theta: (-5, 5), tau: (-5, 5), sigma: (0.2, 5)}
    bound = problem.oracle_bound().mse[0]
    print(sc.assert_verified(1 / (N * information(tau)), bound, ranges=ranges))
    print(sc.assert_verified(sp.pi * sigma**2 / (2 * N), bound.subs(tau, theta)))

    ramp = sc.Sample(sp.sign(y - k * tau), 4, index=k)
    total = sum(information(member * tau) for member in range(4))
    print(sc.assert_verified(total, sc.Problem([ramp], [theta]).given(theta).fim[0], ranges=ranges))
