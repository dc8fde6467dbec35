from itertools import product

import numpy as np
import pytest
import sympy as sp
from scipy import integrate
from scipy import stats as laws
from sympy import stats

import symcrb as sc

mu, c = sp.symbols("mu c", real=True)
v, rate, p = sp.symbols("v rate p", positive=True)
n = sp.Symbol("n", integer=True, positive=True)


def close(value):
    return pytest.approx(value, rel=1e-8, abs=0)


def classical(observations, params, **options):
    return sc.Classical(sc.Problem(observations, params, **options))


def indicator(condition):
    return sp.Piecewise((1, condition), (0, True))


def test_known_signal_reference_values():
    s = sp.Matrix([1, -2, sp.S.Half, 3, 1])
    y = sc.GaussianVector("y", mu * s, v * sp.eye(5))
    model = classical([y], [mu, v])
    mvue = model.rao_blackwell((y[0] - y[4]) ** 2 / 2)
    found = [model.crb(mu), model.crb(v), model.variance(mvue), model.mse(model.ml[v], v)]
    # By quadrature: of the squared numerical score, then over RSS / v ~ chi-square(4).
    assert [sc.kernel(f)(v=1.5) for f in found] == close([0.0983606557377049, 0.9, 1.125, 0.81])


def array_crb(sensors, powers, nuisance):
    w = sp.symbols(f"w_:{powers.rows}", real=True)
    A = sp.Matrix(sensors, len(w), lambda k, i: sp.exp(sp.I * k * w[i]))
    x = sc.ComplexGaussianVector("x", sp.zeros(sensors, 1), A * powers * A.H + v * sp.eye(sensors))
    return classical([sc.Sample(x, 100)], w, nuisance=[*nuisance, v]).crb(w)


def test_array_reference_values():
    # By inverting the full information matrix, with central differences of the covariance.
    one = array_crb(4, sp.Matrix([p]), [p]).xreplace({p: 2, v: 1})
    assert sc.kernel(one, ["w_0"])(0.5)[0, 0] == close(0.0005625)
    q, re, im = sp.symbols("q re im", real=True)
    two = array_crb(5, sp.Matrix([[p, re + sp.I * im], [re - sp.I * im, q]]), [p, q, re, im])
    found = sc.kernel(two)(w_0=0.3, w_1=0.9, p=2, q=1, re=0.5, im=0.4, v=0.5)
    assert list(found[0]) == close([0.00133505313056393, 0.00096156445048893])


def test_survival_estimate_against_direct_integration():
    x = stats.Rayleigh("x", v)
    sample = sc.Sample(x, 4)
    model = classical([sample], [v])
    assert model.sufficient == (sample.sum(x**2),) and model.complete
    t = sp.Symbol("t", positive=True)
    better = model.rao_blackwell(sample.sum(indicator(x > 1)) / 4)
    better, energy = sc.kernel(better.subs(sample.sum(x**2), t)), laws.gamma(4, scale=2 * 0.8**2)
    mean = integrate.quad(lambda u: better(t=u) * energy.pdf(u), 1, np.inf, epsabs=1e-13)[0]
    assert mean == close(laws.rayleigh(scale=0.8).sf(1))
    fisher = laws.rayleigh(scale=0.8).expect(lambda u: (u**2 / 0.8**3 - 2 / 0.8) ** 2)
    assert sc.kernel(model.crb(v**3))(v=0.8) == close((3 * 0.8**2) ** 2 / (4 * fisher))


@pytest.mark.parametrize(
    ("declared", "masses"),
    [
        (lambda name, k: stats.Poisson(name, k * p), lambda k: laws.poisson(0.3 * k)),
        (lambda name, k: stats.Binomial(name, k + 2, p), lambda k: laws.binom(k + 2, 0.3)),
        (lambda name, k: stats.Geometric(name, p), lambda k: laws.geom(0.3)),
    ],
)
def test_counts_given_their_total_against_enumeration(declared, masses):
    xs = [declared(f"x{k}", k) for k in (1, 2, 3)]
    estimate = xs[0] ** 2 * xs[1] + indicator(sp.Eq(xs[2], 1)) + indicator(xs[1] > 2)
    found = sc.kernel(classical(xs, [p]).rao_blackwell(estimate))(x1=1, x2=2, x3=3)
    a, b, d = np.array([k for k in product(range(7), repeat=3) if sum(k) == 6]).T
    weights = masses(1).pmf(a) * masses(2).pmf(b) * masses(3).pmf(d)
    assert found == close(np.average(a**2 * b + (d == 1) + (b > 2), weights=weights))


def test_normal_tail_estimate_is_unbiased_by_direct_integration():
    x = stats.Normal("x", mu, sp.sqrt(v))
    sample, (total, squares) = sc.Sample(x, 6), sp.symbols("total squares", real=True)
    better = classical([sample], [mu, v]).rao_blackwell(sample.sum(indicator(x > 1)) / 6)
    better = sc.kernel(better.xreplace({sample.sum(x): total, sample.sum(x**2): squares}))
    # Given the radius, the estimate rises from 0 to 1 as the mean crosses 1 -+ reach.
    (nodes, weights), (fine, fine_weights) = map(np.polynomial.legendre.leggauss, (60, 200))
    radius, angle = 6 * (nodes[:, None] + 1), np.pi / 2 * fine
    reach, average = radius * np.sqrt(5 / 6), laws.norm(0.4, np.sqrt(1 / 6))
    mean = 1 + reach * np.sin(angle)
    inside = better(total=6 * mean, squares=radius**2 + 6 * mean**2) * average.pdf(mean)
    given = (inside * reach * np.cos(angle)) @ fine_weights * np.pi / 2 + average.sf(
        1 + reach[:, 0]
    )
    assert 6 * weights @ (given * laws.chi(5).pdf(radius[:, 0])) == close(laws.norm(0.4).sf(1))


@pytest.mark.parametrize(
    ("x", "at", "density"),
    [
        (stats.Gamma("x", p, v), 0.7, laws.gamma.pdf(0.7, 0.3, scale=0.4)),
        (stats.Beta("x", p, v), 0.7, laws.beta.pdf(0.7, 0.3, 0.4)),
        (stats.VonMises("x", p, v), 0.7, laws.vonmises.pdf(0.7, 0.4, loc=0.3)),
        (stats.LogNormal("x", p, v), 0.7, laws.lognorm.pdf(0.7, 0.4, scale=np.exp(0.3))),
        (stats.FiniteRV("x", {0: 1 - p - v, 1: p, 2: v}), 2, 0.4),
    ],
)
def test_the_exponential_family_form_is_the_density(x, at, density):
    model = classical([x], [p, v])
    natural, statistics, log_scale, log_base = model.exponential_family
    form = sp.exp(log_scale + sp.Matrix(natural).dot(statistics) + log_base)
    assert sc.kernel(form)(x=at, p=0.3, v=0.4) == close(density)
    assert model.complete and len(statistics) == 2 and not statistics.has(p, v)


def test_completeness_is_left_open_without_its_condition():
    assert classical([sc.Sample(stats.Normal("x", v, v), n)], [v]).complete is None
    assert classical([stats.Cauchy("x", mu, 1)], [mu]).complete is None
    # Two statistics and two parameters, but the natural parameters lie on a curve.
    tied = [stats.Normal("x", mu + c, 1), stats.Normal("y", (mu + c) ** 2, 1)]
    assert classical(tied, [mu, c]).complete is None


def test_unbiased_and_efficient_are_affirmed_only_where_they_hold():
    x = stats.Exponential("x", rate)
    sample = sc.Sample(x, n)
    model, corrected = classical([sample], [rate]), (n - 1) / sample.sum(x)
    assert model.efficient(sample.mean, 1 / rate)
    assert model.unbiased(model.ml[rate], rate).status == "refuted"
    assert model.unbiased(corrected, rate).status == "undecided"  # at n = 1 it is zero
    assert model.unbiased(corrected, rate, assume=n > 1)
    assert model.efficient(corrected, rate, assume=n > 2).status == "refuted"
    assert not model.unbiased(sample.mean * (1 + sp.Rational(1, 10**12)), 1 / rate)


def test_refusals():
    x = stats.Cauchy("x", mu, 1)
    with pytest.raises(sc.NoFormulaError, match="does not separate"):
        _ = classical([sc.Sample(x, n)], [mu]).sufficient
    with pytest.raises(sc.ModelError, match="uses the unknown parameter mu"):
        classical([x], [mu]).mean(x - mu)
    with pytest.raises(sc.ModelError, match="function of the parameters"):
        classical([x], [mu]).crb(x)
    x = stats.Gamma("x", p, v)
    sample = sc.Sample(x, n)
    with pytest.raises(sc.NoFormulaError, match="more than one sufficient statistic"):
        classical([sample], [p, v]).rao_blackwell(sample.sum(x**2))


@pytest.mark.parametrize(
    ("law", "solution"),
    [
        (lambda p: stats.Bernoulli("k", p), lambda mean: mean),
        (lambda p: stats.Binomial("k", 7, p), lambda mean: mean / 7),
        (lambda p: stats.Geometric("k", p), lambda mean: 1 / mean),
    ],
)
def test_a_probability_is_estimated_from_the_mean_count(law, solution):
    chance = sp.Symbol("chance", positive=True)
    sample = sc.Sample(law(chance), 12)
    assert sp.cancel(classical([sample], [chance]).ml[chance] - solution(sample.mean)) == 0
