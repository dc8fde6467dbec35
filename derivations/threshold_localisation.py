"""A source's position from received power, where only the anchors above a threshold report.

Anchor k, at (a_k, b_k), receives y_k ~ N(m_k, sigma^2) in decibels, with m_k = P - beta log(d_k)
at distance d_k. It reports y_k if that exceeds gamma. A silent anchor still tells something, so
each has the ordinary information times that of a censored normal (Tobit) observation:
w(z) = 1 - Phi(z) + z phi(z) + phi(z)^2 / Phi(z), for z = (gamma - m_k) / sigma.
"""

import numpy as np
import sympy as sp
from sympy import stats

import symcrb as sc

k, N = sp.Symbol("k", integer=True), sp.Symbol("N", integer=True, positive=True)
a, b = sp.IndexedBase("a"), sp.IndexedBase("b")
u, v, P, gamma = sp.symbols("u v P gamma", real=True)
beta, sigma = sp.symbols("beta sigma", positive=True)
squared_distance = (u - a[k]) ** 2 + (v - b[k]) ** 2
power = P - beta * sp.log(squared_distance) / 2
y = stats.Normal("y", power, sigma)
reports = sc.Sample(sp.Max(y, gamma), N, index=k)

problem = sc.Problem([reports], [u, v])
angles = np.linspace(0, 2 * np.pi, 12, endpoint=False)
anchors = {"a": 50 * np.cos(angles), "b": 50 * np.sin(angles)}
values = anchors | {"u": 20, "v": -10, "P": -30, "beta": 13, "sigma": 4}
values["gamma"] = np.linspace(-95, -70, 11)

if __name__ == "__main__":
    z = (gamma - power) / sigma
    weight = 1 - sc.Phi(z) + z * sc.phi(z) + sc.phi(z) ** 2 / sc.Phi(z)
    slope = beta * sp.Matrix([u - a[k], v - b[k]]) / squared_distance
    term = weight * slope * slope.T / sigma**2
    claim = term.applyfunc(lambda entry: sp.Sum(entry, (k, 0, N - 1)))
    fim = problem.given(u, v).fim
    ranges = {u: (1, 3), v: (-3, -1), P: (-3, 3), gamma: (-3, 3), beta: (0.1, 3), sigma: (1, 5)}
    print(sc.assert_verified(claim, fim, ranges=ranges))
