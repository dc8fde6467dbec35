"""The MSL of nonlinear regressions in their own units, against SciPy's fit from the true values."""

import numpy as np
import pytest
import sympy as sp
from scipy import optimize
from sympy import stats

import symcrb as sc

k, N = sp.Symbol("k", integer=True), sp.Symbol("N", integer=True, positive=True)
a, b, c, sigma = sp.symbols("a b c sigma", positive=True)
x, q, r = sp.symbols("x q r", real=True)
MOLAR = np.geomspace(2e-6, 3e-3, 36)
# The mean, the true values, the design, and sigma.
CURVES = {
    "inhibition": (a * x / (b + x + x**2 / c), {a: 3e-8, b: 4e-5, c: 1e-3}, MOLAR, 1e-9),
    "with poles": (a * x / (b + x + q * x**2), {a: 3e-8, b: 4e-5, q: 60}, MOLAR, 1e-9),
    "resonance": (
        a / (1 + ((x - q) / b) ** 2) + r,
        {a: 2e-6, q: 5.001e9, b: 2e5, r: 1e-6},
        np.linspace(5e9, 5.002e9, 80),
        5e-8,
    ),
    "dose response": (
        r + (q - r) / (1 + (x / b) ** c),
        {r: 0.1, q: 2.1, b: 5e-9, c: 1.2},
        np.geomspace(1e-12, 1e-5, 24),
        0.04,
    ),
    "power law": (a * x**q, {a: 70, q: 0.75}, np.geomspace(0.02, 400, 24), 30),
}


def declared(name):
    mean, truth, *_ = CURVES[name]
    y = stats.Normal("y", mean.subs(x, sp.IndexedBase("X")[k]), sigma)
    return sc.Problem([sc.Sample(y, N, index=k)], list(truth), nuisance=[sigma])


@pytest.mark.parametrize("name", CURVES)
def test_a_fit_needs_no_starting_values(name):
    mean, truth, design, noise = CURVES[name]
    curve, units = sp.lambdify([list(truth), x], mean), np.array([*truth.values()])
    y = curve(units, design) + noise * np.random.default_rng(0).standard_normal(len(design))
    best = optimize.least_squares(
        lambda u: (curve(u * units, design) - y) / noise, units**0, ftol=1e-14, x_scale="jac"
    )
    found = declared(name).fit({"y": y, "X": design}).estimate(sc.MSL)
    assert found == pytest.approx(best.x * units, rel=1e-5, abs=0)


@pytest.mark.parametrize("name", ["resonance", "power law"])
def test_at_a_high_snr_its_risk_is_the_crb(name):
    (_, truth, design, noise), problem = CURVES[name], declared(name)
    values = truth | {"X": design, sigma: noise}
    risk = problem.risk(sc.MSL).evaluate(values, rtol=0.15)
    excess = risk.mse_diagonal - problem.oracle_bound().evaluate(values).mse_diagonal
    assert (np.abs(excess) < 4 * risk.error.mse_diagonal).all()
