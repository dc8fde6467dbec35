"""Indexed samples, against NumPy, enumeration, and the same members listed one by one."""

import itertools

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose
from scipy import stats as laws
from sympy import stats

import symcrb as sc

k, N = sp.Symbol("k", integer=True), sp.Symbol("N", integer=True, positive=True)
A, v, g, sigma = sp.symbols("A v g sigma", positive=True)
omega, phi, a, b, c = sp.symbols("omega phi a b c", real=True)
t, h, w = sp.IndexedBase("t"), sp.IndexedBase("h"), sp.IndexedBase("w", positive=True)
ARRAYS = {"t": [0.5, -1.0, 2.0, 1.5], "h": [1.0, 0.25, -0.5, 2.0], "w": [1.0, 2.0, 0.5, 4.0]}


def everything(rv, params, n=N):
    return sc.Problem([sc.Sample(rv, n, index=k)], params).given(tuple(params))


def gram(*columns, weight=1.0):
    table = np.array(np.broadcast_arrays(*columns))
    return (table * weight) @ table.T


def test_the_frequency_of_a_detected_sinusoid():
    x = sc.ComplexNormal("x", A * sp.exp(sp.I * (omega * k + phi)), v)
    signal = sc.Sample(x, N, index=k)
    select = {(omega,): signal.sum(abs(x) ** 2) > g, (): sc.otherwise}
    problem = sc.Problem([signal], [omega], select, nuisance=[A, phi])
    assert sp.cancel(problem.oracle_bound().mse[0] - 6 * v / (A**2 * N * (N**2 - 1))) == 0
    for n, level in ((8, 15.0), (1000, 1650.0)):
        point = {A: 0.8, v: 1.0, N: n, g: level, omega: 0.3, phi: 1.0}
        tails = laws.ncx2.sf(2 * level, [2 * n, 2 * n + 2], 2 * n * 0.64)
        found = problem.given(omega).evaluate(point, method="formula")
        assert_allclose(found.probability, tails[0], 1e-9)
        assert_allclose(found.crb[0, 0], 6 / (0.64 * n * (n**2 - 1)) * tails[0] / tails[1], 1e-9)


@pytest.mark.parametrize("n", [1, 256, 200_000])
def test_a_damped_sinusoid_at_and_near_its_special_values(n):
    x = stats.Normal("x", A * sp.exp(-a * k) * sp.cos(omega * k + phi), sigma)
    cell = everything(x, [A, a, omega, phi])
    assert not cell.fim.has(sp.Sum)
    rates, frequencies = [0.01, 0, 0, 1e-9, 0.02, 0, -1 / n], [0.3, 0, 1e-7, 1e-8, 0, np.pi, 2]
    found = cell.evaluate({A: 2, a: rates, omega: frequencies, phi: 0.4, sigma: 0.5, N: n}).fim
    i = np.arange(n)
    for fim, rate, frequency in zip(found, rates, frequencies, strict=True):
        cos, sin = (np.exp(-rate * i) * f(frequency * i + 0.4) for f in (np.cos, np.sin))
        expected = gram(cos, -2 * i * cos, -2 * i * sin, -2 * sin, weight=4)
        scale = np.sqrt(np.outer(np.diag(expected), np.diag(expected)))
        assert (np.abs(fim - expected) <= 1e-9 * scale).all()


def test_a_pulse_in_nanoseconds_whose_peak_falls_on_a_sample():
    times = 1e-3 + np.arange(-20, 21) * 0.5e-9
    x = stats.Normal("x", sp.sinc(b * (t[k] - a)), 1)
    found = everything(x, [a]).evaluate({"t": times, a: times[20], b: 2e9}).fim
    u = 2e9 * (np.delete(times, 20) - times[20])
    assert_allclose(found, gram(2e9 * (np.cos(u) / u - np.sin(u) / u**2)), 1e-9)


def test_logistic_regression_over_a_batch_of_designs():
    rows, X = np.random.default_rng(0).normal(size=(3, 50, 2)) * 8, sp.IndexedBase("X")
    y = stats.Bernoulli("y", 1 / (1 + sp.exp(-a * X[k, 0] - b * X[k, 1])))
    found = everything(y, [a, b]).evaluate({"X": rows, a: 1.0, b: -2.0}).fim
    for fim, design in zip(found, rows, strict=True):
        assert_allclose(fim, gram(*design.T, weight=laws.logistic.pdf(design @ [1, -2])), 1e-9)


def test_a_power_law_from_time_zero():
    found = everything(stats.Normal("x", A * k**c, 1), [A, c], 3).evaluate({A: 1, c: 2}).fim
    assert_allclose(found, gram([1, 4], [0, 4 * np.log(2)]), 1e-12)


def test_a_complex_template():
    z, template = sp.IndexedBase("z", complex=True), np.array([1 + 2j, -1j, 0.5])
    x = sc.ComplexNormal("x", A * sp.exp(sp.I * phi) * z[k], v)
    sample = sc.Sample(x, N, index=k)
    cell = sc.Problem([sample], [A, phi]).where(abs(sample.sum(sp.conjugate(z[k]) * x)) > g)
    found = cell.evaluate({"z": template, A: 0.4, phi: 1, v: 2, g: 5}, method="formula")
    tails = laws.ncx2.sf(25 / 6.25, [2, 4], 0.16 * 6.25)
    assert_allclose(found.probability, tails[0], 1e-10)
    assert_allclose(found.fim[1, 1], 0.16 * 6.25 * tails[1] / tails[0], 1e-9)


def test_an_observation_whose_cut_moves_with_another():
    dither, y = stats.Normal("w", 0, 1), stats.Normal("y", a, 1)
    found = sc.Problem([dither, sp.sign(y - dither)], [a]).given(a).evaluate({a: 0}).fim
    weight = lambda z: np.exp(2 * laws.norm.logpdf(z) - laws.norm.logcdf(z) - laws.norm.logsf(z))  # noqa: E731
    assert_allclose(found, laws.norm.expect(weight, lb=-12, ub=12), 1e-7)


def test_members_that_need_quadrature():
    y = stats.Logistic("y", a + b * t[k], sigma * w[k])
    found = everything(y, [a, b]).evaluate(
        {"t": ARRAYS["t"], "w": ARRAYS["w"], a: [1, 2], b: 2, sigma: 0.5}
    )
    assert found.method == "quadrature"
    expected = gram(1, ARRAYS["t"], weight=4 / 3 / np.square(ARRAYS["w"]))
    assert_allclose(found.fim, [expected] * 2, 1e-8)


def test_censoring_times_that_differ():
    lifetime = stats.Exponential("y", A)
    found = everything(sp.Min(lifetime, w[k]), [A]).evaluate({"w": ARRAYS["w"], A: 0.7}).fim
    assert_allclose(found, -np.expm1(-0.7 * np.array(ARRAYS["w"])).sum() / 0.49, 1e-9)


RULES = {
    "matched filter": lambda total: total(lambda x: h[k] * x) > c,
    "its size": lambda total: abs(total(lambda x: h[k] * x) - 1) > c,
    "two filters": lambda total: total(lambda x: h[k] * x) > total(lambda x: x) + c,
    "two tests": lambda total: (total(lambda x: h[k] * x) > c) & (total(lambda x: x) < 3),
    "a filter twice": lambda total: (total(lambda x: k * x) > c) & (total(lambda x: k * x - 1) < 3),
    "whitened energy": lambda total: total(lambda x: x**2 / w[k]) > 4 * c,
    "distance": lambda total: total(lambda x: (x - h[k]) ** 2 / w[k]) < 4 * c,
    "in parts": lambda total: total(lambda x: x**2 / w[k]) - total(lambda x: h[k] * x) > c,
}


def at_member(expr, i):
    entries = {base[i]: sp.Rational(ARRAYS[base.name][i]) for base in (t, h, w)}
    return sp.sympify(expr).subs(k, i).xreplace(entries)


@pytest.mark.parametrize("name", RULES)
def test_reductions_agree_with_the_members_listed(name):
    mean, point = a * t[k] + b, {a: 0.7, b: -0.2, sigma: 1.3, c: 1.5}
    x = stats.Normal("x", mean, sigma * sp.sqrt(w[k]))
    sample = sc.Sample(x, N, index=k)
    params = [a, b] if name == "two tests" else [a, b, sigma]  # for time: it needs an integral
    event = RULES[name](lambda term: sample.sum(term(x)))
    indexed = sc.Problem([sample], params).where(event)
    y = sc.GaussianVector(
        "y", [at_member(mean, i) for i in range(4)], sigma**2 * sp.diag(*ARRAYS["w"])
    )
    event = RULES[name](lambda term: sum(at_member(term(y[i]), i) for i in range(4)))
    expected = sc.Problem([y], params).where(event).evaluate(point)
    used = {name: ARRAYS[name] for name in "twh"[: 2 + indexed.condition.has(h)]}
    found = indexed.evaluate(point | used)
    assert found.method != "sampling"
    assert_allclose(found.probability, expected.probability, 1e-8)
    assert_allclose(found.fim, expected.fim, 1e-7)


@pytest.mark.parametrize("frequency", [0.5, 0.7])
def test_the_modulus_of_a_complex_correlator(frequency):
    x = sc.ComplexNormal("x", A * sp.exp(sp.I * (omega * k + phi)), v)
    sample = sc.Sample(x, N, index=k)
    peak = abs(sample.sum(sp.exp(-sp.I * c * k) * x)) > g
    point = {A: 0.5, omega: frequency, phi: 0.3, v: 1, c: 0.5, g: 5, N: 10}
    found = sc.Problem([sample], [A, omega, phi]).where(peak).evaluate(point, method="formula")

    def log_tail(at):
        gain = abs(at[0] * np.exp(1j * (at[1] - 0.5) * np.arange(10)).sum()) ** 2
        return laws.ncx2.logsf(5, 2, gain / 5)

    at, step = np.array([0.5, frequency]), np.array([1e-4, 0])
    assert_allclose(found.log_probability, log_tail(at), 1e-9)
    # The mean is linear in A, so selection adds just the curvature of the log probability.
    bend = (log_tail(at + step) - 2 * log_tail(at) + log_tail(at - step)) / 1e-8
    assert_allclose(found.fim[0, 0], 20 + bend, 1e-6)


def test_a_total_of_counts_against_enumeration():
    y = stats.Poisson("y", A * sp.exp(a * t[k]) + v)
    sample, times = sc.Sample(y, N, index=k), np.array([0.0, 1.0, -2.0])
    problem = sc.Problem([sample], [A, a], {(A, a): sample.sum(y) > 3, (): sc.otherwise})
    found = problem.given((A, a)).evaluate({"t": times, A: 1.5, a: 0.3, v: 0.2}, method="formula")
    shape = np.exp(0.3 * times)
    rates, counts = 1.5 * shape + 0.2, np.array(list(itertools.product(range(28), repeat=3)))
    mass = laws.poisson.pmf(counts, rates).prod(axis=1) * (counts.sum(axis=1) > 3)
    scores = counts / rates @ np.array([shape, 1.5 * times * shape]).T
    assert_allclose(found.probability, mass.sum(), 1e-10)
    assert_allclose(found.fim, np.cov(scores.T, aweights=mass, bias=True), 1e-9)


def test_two_samples_share_an_index_and_an_energy():
    x, y = stats.Normal("x", a * t[k], 1), stats.Normal("y", a * h[k], 1)
    first, second = sc.Sample(x, N, index=k), sc.Sample(y, N, index=k)
    cell = sc.Problem([first, second], [a]).where(first.sum(x**2) + second.sum(y**2) > 9)
    found = cell.evaluate({"t": ARRAYS["t"], "h": ARRAYS["h"], a: 0.5}, method="formula")
    energy = np.square([ARRAYS["t"], ARRAYS["h"]]).sum()
    assert_allclose(found.probability, laws.ncx2.sf(9, 8, energy / 4), 1e-10)


@pytest.mark.parametrize("term", [lambda x: abs(x), lambda x: h[k] * x**2])
def test_other_rules_have_no_formula(term):
    x = stats.Normal("x", a * t[k], 1)
    sample = sc.Sample(x, N, index=k)
    with pytest.raises(sc.NoFormulaError):
        _ = sc.Problem([sample], [a]).where(sample.sum(term(x)) > 1).probability


@pytest.mark.parametrize("params", [[a], [a, b], [a, b, c]])
def test_least_squares_attains_the_bound(params):
    x = stats.Normal("x", sum(p * t[k] ** i for i, p in enumerate(params, 1)), sigma)
    problem = sc.Problem([sc.Sample(x, N, index=k)], params, nuisance=[sigma])
    point = {"t": ARRAYS["t"], sigma: 2} | dict.fromkeys(params, 1)
    powers = (np.power(ARRAYS["t"], i + 1) for i in range(len(params)))
    found = problem.risk(sc.MSL()).evaluate(point, method="formula").mse
    assert_allclose(found, 4 * np.linalg.inv(gram(*powers)), 1e-9)


def test_the_estimate_of_a_rate_with_known_exposures():
    problem = sc.Problem([sc.Sample(stats.Poisson("y", A * w[k]), N, index=k)], [A])
    found = problem.risk(sc.MSL()).evaluate({"w": ARRAYS["w"], A: 3}, method="formula").mse
    assert_allclose(found, 3 / 7.5)


def test_a_size_that_no_sum_could_reach():
    cell = everything(stats.Normal("x", a + b * k, 1), [a, b])
    assert_allclose(cell.evaluate({a: 0, b: 1, N: 1e12}).crb[1, 1], 12e-36, 1e-9)
    cell = everything(stats.Normal("x", a * sp.cos(omega * k), 1), [a])
    assert_allclose(cell.evaluate({a: 1, omega: [0, 1], N: 1e12}).fim.ravel(), [1e12, 5e11], 1e-9)


def test_the_member_at_fault_is_named():
    times = np.where(np.arange(100_000) == 17, -3.0, 1.0)
    with pytest.raises(sc.ModelError, match=r"member 17, .*t\[k\] = -3"):
        everything(stats.Poisson("y", A + t[k]), [A]).evaluate({"t": times, A: [5, 2]})
    with pytest.raises(sc.ModelError, match="member 6,"):
        everything(stats.Poisson("y", A - k), [A]).evaluate({A: 6, N: [3, 7]})
    with pytest.raises(sc.ModelError, match="not positive definite for member 17"):
        everything(sc.ComplexNormal("x", a, t[k]), [a]).evaluate({"t": times, a: 1})
    assert_allclose(everything(stats.Poisson("y", A - k), [A]).evaluate({A: 2, N: 2}).fim, 1.5)


def test_regions_of_an_indexed_sum_must_not_overlap():
    x = stats.Normal("x", a * t[k], 1)
    sample = sc.Sample(x, N, index=k)
    total = sample.sum(h[k] * x)
    with pytest.raises(sc.ModelError, match="overlap"):
        sc.Problem([sample], [a], {(a,): total > 1, (): total < 2})


@pytest.mark.parametrize("mean", [a * t[k], sp.cos(a * k)])
def test_a_forgotten_index(mean):
    with pytest.raises(sc.ModelError, match="index=k"):
        sc.Sample(stats.Normal("x", mean, 1), N)
