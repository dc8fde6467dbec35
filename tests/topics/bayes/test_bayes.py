import itertools

import numpy as np
import pytest
import sympy as sp
from scipy import integrate, optimize
from scipy import stats as laws
from sympy import stats

import symcrb as sc

mu = sp.Symbol("mu", real=True)
rate, alpha, v = sp.symbols("rate alpha v", positive=True)
n = sp.Symbol("n", integer=True, positive=True)


def close(value):
    return pytest.approx(value, rel=1e-8, abs=1e-12)


def bayes(observation, priors, **options):
    return sc.Bayes(sc.Problem([observation], list(priors)), priors, **options)


def quad(f, *edges):
    parts = itertools.pairwise(edges)
    return sum(integrate.quad(f, a, b, epsabs=0, epsrel=1e-11, limit=200)[0] for a, b in parts)


def direct(weight, lo, hi):
    """The mean, the median, the variance and the log evidence, split at zero for its kinks."""
    edges = sorted({lo, max(lo, 0), hi})
    mass = quad(weight, *edges)
    mean = quad(lambda t: t * weight(t), *edges) / mass
    spread = quad(lambda t: (t - mean) ** 2 * weight(t), *edges) / mass

    def below(m):
        return quad(weight, *(e for e in edges if e < m), m) / mass - 0.5

    ends = max(lo + 1e-9, mean - spread**0.5), mean + spread**0.5
    return [mean, optimize.brentq(below, *ends, xtol=1e-13), spread, np.log(mass)]


def test_exponential_reference_values():
    model = bayes(stats.Exponential("y", rate), {rate: stats.Exponential("prior", alpha)})
    # By quadrature of the posterior, and by roots of its distribution function and its slope.
    expected = [0.571428571428571, 0.479527711433332, 0.285714285714286]
    assert [sc.kernel(f)(alpha=2, y=1.5) for f in (model.mmse, model.mmae, model.map)] == close(
        expected
    )
    found = model.evaluate({"alpha": 2, "y": 1.5})
    assert [found.mmse, found.mmae, found.map] == close(expected) and found.method == "formula"
    # By double quadrature over the joint density.
    assert model.risk("mmse").evaluate({"alpha": 2}).risk == close(0.166666666666667)


@pytest.mark.parametrize(
    ("prior", "law", "y"),
    [
        (stats.Laplace("m", 0, 1), laws.laplace(), 0.3),
        (stats.Logistic("m", 0, 1), laws.logistic(), 2.0),
        (stats.Uniform("m", -1, 2), laws.uniform(-1, 3), -3.0),
        (stats.Gamma("m", 3, 2), laws.gamma(3, scale=2), 1.0),
    ],
)
def test_a_normal_mean_against_direct_integration(prior, law, y):
    model = bayes(stats.Normal("y", mu, 1), {mu: prior})
    found, (lo, hi) = model.evaluate({"y": y}), np.clip(law.support(), -20, 20)
    expected = direct(lambda t: law.pdf(t) * laws.norm.pdf(y - t), lo, hi)
    assert [found.mmse, found.mmae, found.variance, found.log_evidence] == close(expected)
    assert sc.kernel(model.mmse)(y=y) == close(expected[0])
    density = law.pdf(0.5) * laws.norm.pdf(y - 0.5) / np.exp(expected[3])
    assert sc.kernel(model.posterior)(y=y, mu=0.5) == close(density)


def test_the_mode_is_the_highest_peak_kink_or_end():
    y = np.array([-40, -0.4, 0.9, 2.5])
    soft = bayes(stats.Normal("y", mu, 1), {mu: stats.Laplace("m", 0, 1)}).evaluate({"y": y})
    assert list(soft.map) == close([-39, 0, 0, 1.5])
    data = np.array([-8, -7.5, 5, 9])
    model = bayes(sc.Sample(stats.Cauchy("y", mu, 1), 4), {mu: stats.Normal("m", 0, 10)})

    def slope(t):
        return (2 * (data - t) / (1 + (data - t) ** 2)).sum() - t / 100

    assert model.evaluate({"y": data}).map == close(optimize.brentq(slope, -9, -6, xtol=1e-14))


def test_a_sample_and_its_risks_against_direct_summation():
    model = bayes(sc.Sample(stats.Poisson("y", rate), n), {rate: stats.Gamma("m", 0.5, 2)})
    found = model.evaluate({"y": [[0, 2, 3], [0, 0, 0]]})
    assert list(found.mmae) == close(list(laws.gamma.median([5.5, 0.5], scale=1 / 3.5)))
    assert list(found.map) == close([4.5 / 3.5, 0])
    total = np.arange(400)
    weight, shape = laws.nbinom.pmf(total, 0.5, 1 / 7), total + 0.5
    mean, mode = shape / 3.5, np.maximum(shape - 1, 0) / 3.5
    absolute = mean * (1 - 2 * laws.gamma.cdf(laws.gamma.median(shape), shape + 1))
    losses = {"mmse": mean / 3.5, "mmae": absolute, "map": mean / 3.5 + (mean - mode) ** 2}
    for name, loss in losses.items():
        assert model.risk(name).evaluate({"n": 3}).risk == close(weight @ loss)


def test_risks_without_a_closed_form_against_direct_integration():
    model = bayes(stats.Normal("y", mu, 1), {mu: stats.Logistic("m", 0, 1)})
    t = np.arange(-45, 45, 0.125)  # the trapezoid rule is exact to rounding for these integrands
    joint = laws.logistic.pdf(t) * laws.norm.pdf(t[:, None] - t) * 0.125**2
    mean, mode = joint @ t / joint.sum(axis=1), t.copy()
    for _ in range(60):
        mode = t - np.tanh(mode / 2)
    for name, estimate in (("mmse", mean), ("map", mode)):
        expected = (joint * (estimate[:, None] - t) ** 2).sum()
        assert model.risk(name).evaluate({}).risk == close(expected)


def test_listed_and_counting_priors():
    signs = bayes(stats.Normal("y", mu, 1), {mu: stats.Rademacher("m")})
    assert sc.kernel(signs.mmse)(y=0.7) == close(np.tanh(0.7))
    assert signs.risk("mmae").evaluate({}).risk == close(2 * laws.norm.sf(1))
    assert signs.risk("map").evaluate({}).risk == close(4 * laws.norm.sf(1))
    y, k = np.array([-1, 2.45, 6.2, 30]), np.arange(80)
    found = bayes(stats.Normal("y", mu, 2), {mu: stats.Poisson("m", 3)}).evaluate({"y": y})
    weight = laws.poisson.pmf(k, 3) * laws.norm.pdf(y[:, None], k, 2)
    share = weight.cumsum(axis=1) / weight.sum(axis=1, keepdims=True)
    assert list(found.map) == list(weight.argmax(axis=1))
    assert list(found.mmae) == list((share >= 0.5).argmax(axis=1))


def test_other_unknowns_are_integrated_out():
    data = np.array([0.1, 2, 3])
    priors = {mu: stats.Normal("m", 0, 1), v: stats.GammaInverse("w", 3, 2)}
    model = bayes(sc.Sample(stats.Normal("y", mu, sp.sqrt(v)), n), priors, of=mu)
    variance = np.exp(np.arange(-6, 12, 0.1))
    mass = 0.1 * variance * laws.invgamma.pdf(variance, 3, scale=2)

    def weight(t):
        likelihood = (
            np.exp(-((data - t) ** 2).sum() / (2 * variance)) / (2 * np.pi * variance) ** 1.5
        )
        return laws.norm.pdf(t) * (likelihood @ mass)

    found = model.evaluate({"y": data})
    assert [found.mmse, found.mmae, found.variance, found.log_evidence] == close(
        direct(weight, -12, 12)
    )


def test_a_vector_against_the_normal_equations():
    other, H = sp.Symbol("other", real=True), np.array([[1, 1], [1, -2], [0, 1]])
    y = sc.GaussianVector("y", sp.Matrix(H) * sp.Matrix([mu, other]), sp.eye(3))
    model = bayes(y, {mu: stats.Normal("a", 0, 1), other: stats.Normal("b", 1, 2)}, of=other)
    cov = np.linalg.inv(H.T @ H + np.diag([1, 0.25]))
    assert model.evaluate({"y": [1, 2, 3]}).mmse == close((cov @ (H.T @ [1, 2, 3] + [0, 0.25]))[1])
    assert float(model.risk("mmse").formula) == close(cov[1, 1])


def test_refusals():
    y = stats.Poisson("y", rate)
    with pytest.raises(sc.ModelError, match="does not allow"):
        bayes(y, {rate: stats.Normal("m", 0, 1)})
    with pytest.raises(sc.ModelError, match="integrates to 2"):
        bayes(y, {rate: stats.ContinuousRV(v, 2 * sp.exp(-v), sp.Interval(0, sp.oo))})
    model = bayes(y, {rate: stats.LogNormal("m", 0, alpha)})
    with pytest.raises(sc.NoFormulaError, match="median"):
        _ = model.mmae
    for values, message in [
        ({"y": 1.5, "alpha": 1}, "cannot take"),
        ({"y": np.nan, "alpha": 1}, "finite"),
        ({"alpha": 1}, "no data"),
        ({"y": 1, "alpha": -1}, "alpha"),
        ({"y": 1, "alpha": 1, "rate": 2}, "has a prior"),
    ]:
        with pytest.raises(sc.ModelError, match=message):
            model.evaluate(values)
    heavy = bayes(sc.Sample(stats.Cauchy("y", mu, 1), 4), {mu: stats.Normal("m", 0, 1)})
    with pytest.raises(sc.ModelError, match="3 members"):
        heavy.evaluate({"y": [1, 2, 3]})
    with pytest.raises(sc.LimitError, match="one sufficient statistic"):
        heavy.risk("mmse").evaluate({})
