"""Samples and Gaussian vectors against the reference values."""

import numpy as np
import pytest
import sympy as sp
from sympy import stats

import symcrb as sc
from tests.problem.test_reference import assert_matches
from tests.reference import points

theta = sp.Symbol("theta", real=True)
sigma, c, r, g, t = sp.symbols("sigma c r g t", positive=True)
n = sp.Symbol("n", integer=True, positive=True)


def selecting(observations, params, region, **options):
    return sc.Problem(observations, params, {tuple(params): region, (): sc.otherwise}, **options)


def without(values, *names):
    return {key: value for key, value in values.items() if key not in names}


@pytest.mark.parametrize("method", ["formula", "quadrature"])
def test_sample_mean(method):
    sample = sc.Sample(stats.Normal("x", theta, sigma), n)
    cell = selecting([sample], [theta], abs(sample.mean) > c).given(theta)
    for point in points("sample_mean"):
        assert_matches(cell.evaluate(point["at"], method=method), point, 1e-10)


@pytest.mark.parametrize("method", ["formula", "quadrature"])
def test_exponential_sum(method):
    x = stats.Exponential("x", r)
    sample = sc.Sample(x, n)
    cell = selecting([sample], [r], sample.sum(x) > c).given(r)
    for point in points("exponential_sum"):
        assert_matches(cell.evaluate(point["at"], method=method), point, 1e-10)


@pytest.mark.parametrize(("name", "support"), [("energy_above", (theta,)), ("energy_below", ())])
def test_energy(name, support):
    for point in points(name):
        d = point["at"]["d"]
        x = sc.GaussianVector("x", theta * sp.eye(d)[:, 0], sp.eye(d))
        cell = selecting([x], [theta], sum(entry**2 for entry in x) > g).given(*support)
        assert_matches(cell.evaluate(without(point["at"], "d"), method="formula"), point, 1e-10)
        assert sc.explicit(cell.probability).has(sc.MarcumQ)


def test_largest():
    for point in points("largest"):
        means = sp.symbols(f"m:{len(point['at']['theta'])}", real=True)
        x = [stats.Normal(f"x{i}", mean, 1) for i, mean in enumerate(means)]
        cell = sc.Problem(x, means).where(sp.And(*(x[0] > other for other in x[1:])))
        values = dict(zip(means, point["at"]["theta"], strict=True))
        result = cell.evaluate(values, estimator=dict(zip(means, x, strict=True)))
        assert result.method == ("formula" if len(x) == 2 else "quadrature")
        assert result.bias[0, 0] == pytest.approx(point["bias_of_x0"], rel=1e-10)
        assert_matches(result, without(point, "bias_of_x0"), 1e-10)


@pytest.mark.parametrize("form", ["squared", "studentised", "listed"])
def test_t_test(form):
    (point,) = points("t_test")
    values, x = point["at"], stats.Normal("x", theta, sigma)
    if form == "listed":
        observations = [stats.Normal(f"x{i}", theta, sigma) for i in range(values["n"])]
        size, values = len(observations), without(values, "n")
        mean = sum(observations) / size
        variance = sum((member - mean) ** 2 for member in observations) / (size - 1)
    else:
        size, observations = n, [sample := sc.Sample(x, n)]
        mean, variance = sample.mean, sample.sum((x - sample.mean) ** 2) / (n - 1)
    if form == "studentised":
        region = abs(mean) / sp.sqrt(variance / size) > t
    else:
        region = size * mean**2 > t**2 * variance
    problem = selecting(observations, [theta], region, nuisance=[sigma])
    assert_matches(problem.given(theta).evaluate(values), without(point, "msse_trace"), 1e-8)
    result = problem.bound().evaluate(values)
    assert result.method == "quadrature"
    assert result.msse_trace == pytest.approx(point["msse_trace"], rel=1e-8)


def test_direction_finding():
    angles, powers = sp.symbols("a:2", real=True), sp.symbols("p:2", positive=True)
    noise = sp.Symbol("v", positive=True)
    steering = sp.Matrix(6, 2, lambda k, i: sp.exp(sp.I * sp.pi * k * sp.sin(angles[i])))
    cov = steering * sp.diag(*powers) * steering.H + noise * sp.eye(6)
    snapshots = sc.Sample(sc.ComplexGaussianVector("x", sp.zeros(6, 1), cov), n)
    cell = sc.Problem([snapshots], angles, nuisance=[*powers, noise]).given(*angles)
    (point,) = points("doa_uncorrelated")
    crb = cell.evaluate({"a0": 0.1, "a1": 0.4, "p0": 1, "p1": 2, "v": 0.5, "n": 100}).crb
    np.testing.assert_allclose(crb, point["crb"], 1e-10)
    # Sources so close that a float64 inverse has no digits left.
    crb = cell.evaluate({"a0": 0, "a1": 1e-4, "p0": 1, "p1": 1, "v": 1, "n": 100}).crb
    np.testing.assert_allclose(np.diag(crb), [316805689.3137778, 316805692.4818347], 1e-10)
