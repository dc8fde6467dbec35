"""Problems that the tests of the further bounds share."""

import numpy as np
import sympy as sp
from sympy import stats

import symcrb as sc

theta, a, b, d, omega, varphi = sp.symbols("theta a b d omega varphi", real=True)
sigma, c, rate, tau, amplitude = sp.symbols("sigma c rate tau amplitude", positive=True)
n, k = sp.Symbol("n", integer=True, positive=True), sp.Symbol("k", integer=True)
x = stats.Normal("x", theta, sigma)
AT = {"theta": 1, "sigma": 1, "c": 2}
NOISE = {"sigma": 1, "c": 2}
DESIGN = np.random.default_rng(0).standard_normal((12, 3))


def detecting(parameter, condition):
    return {(parameter,): condition, (): sc.otherwise}


HODGES = sc.Problem([x], [theta], detecting(theta, abs(x) > c))
ONE_COLUMN = sc.linear_problem(np.eye(1), sigma, sc.Threshold(c), true_support="all")


def assert_sampling_agrees(curve, values):
    exact, sampled = curve.evaluate(values), curve.evaluate(values, method="sampling")
    assert exact.method != "sampling"
    for name in ("msse_diagonal", "mse_diagonal"):
        slack = 5 * getattr(sampled.error, name) + 0.01 * getattr(exact, name)
        assert (np.abs(getattr(sampled, name) - getattr(exact, name)) <= slack).all()
