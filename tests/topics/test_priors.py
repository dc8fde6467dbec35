"""Priors with atoms, steps and second peaks. References are SciPy integrals, or normal algebra."""

import itertools

import numpy as np
import pytest
import sympy as sp
from scipy import integrate, optimize
from scipy.stats import multivariate_normal, norm
from sympy import stats

import symcrb as sc

theta, u, a, b = sp.symbols("theta u a b", real=True)
p, s = sp.symbols("p s", positive=True)
delta, step = sp.DiracDelta, sp.Heaviside
PROBLEM = sc.Problem([stats.Normal("x", theta, s)], [theta])
HALF_LINE = sp.Interval(0, sp.oo)


def close(value):
    return pytest.approx(value, rel=1e-7, abs=1e-12)


def bayes(density, *domain):
    return sc.Bayes(PROBLEM, {theta: stats.ContinuousRV(u, density, *domain)})


def spike_and_slab(share=p, width=2):
    return (1 - share) * delta(u) + share * sc.phi(u / width) / width


def direct(x, atoms, slab, edges):
    """The posterior mean, median, variance and log evidence, for unit noise."""

    def total(g, top=np.inf):
        parts = itertools.pairwise(np.minimum(edges, top))
        weight = lambda t: g(t) * slab(t) * norm.pdf(x - t)  # noqa: E731
        smooth = sum(integrate.quad(weight, *ends, epsabs=1e-15, epsrel=1e-12)[0] for ends in parts)
        return smooth + sum(g(t) * m * norm.pdf(x - t) for t, m in atoms.items() if t <= top)

    mass = total(np.ones_like)
    mean = total(lambda t: t) / mass
    median = optimize.bisect(lambda m: total(np.ones_like, m) / mass - 0.5, -20, 20, xtol=1e-13)
    return [mean, median, total(lambda t: (t - mean) ** 2) / mass, np.log(mass)]


CASES = {
    "normal slab": (
        [spike_and_slab(sp.Rational(1, 100))],
        {0: 0.99},
        lambda t: norm.pdf(t, 0, 2) / 100,
        [-20, 20],
    ),
    "Laplace slab": (
        [delta(2 * u - 2) + sp.exp(-abs(u)) / 4],
        {1: 0.5},
        lambda t: np.exp(-abs(t)) / 4,
        [-20, 0, 20],
    ),
    "Cauchy slab": (
        [(delta(u) + 1 / (sp.pi * (1 + u**2))) / 2],
        {0: 0.5},
        lambda t: 0.5 / np.pi / (1 + t * t),
        [-20, 20],
    ),
    "at an end": (
        [0.3 * delta(u) + 0.7 * sp.exp(-u), HALF_LINE],
        {0: 0.3},
        lambda t: 0.7 * np.exp(-t),
        [0, 20],
    ),
    "outside the slab": (
        [(delta(u + 1) + delta(u - 4)) / 4 + step(u) * step(1 - u) / 2],
        {-1: 0.25, 4: 0.25},
        lambda t: 0.5,
        [0, 1],
    ),
    "atoms alone": ([0.2 * delta(u) + 0.8 * delta(u - 3)], {0: 0.2, 3: 0.8}, lambda t: 0, [0, 1]),
    "a step": ([sp.exp(-u) * step(u)], {}, lambda t: np.exp(-t), [0, 20]),
    "two steps": ([(step(u - 1) - step(u - 3)) / 2], {}, lambda t: 0.5, [1, 3]),
    "a gap": (
        [sp.Piecewise((0.25, (abs(u) > 1) & (abs(u) < 3)), (0, True))],
        {},
        lambda t: (abs(t) > 1) / 4,
        [-3, -1, 1, 3],
    ),
    "a narrow second peak": (
        [sc.phi(u) / 2 + 500 * sc.phi(1000 * (u - 3))],
        {},
        lambda t: (norm.pdf(t) + norm.pdf(t, 3, 1e-3)) / 2,
        [-20, 2.98, 3.02, 20],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_estimates_and_evidence(name):
    declared, *reference = CASES[name]
    data = [-0.7, 1.1, 5.0]
    found = bayes(*declared).evaluate({"x": data, s: 1})
    expected = [direct(x, *reference) for x in data]
    assert np.transpose([found.mmse, found.mmae, found.variance, found.log_evidence]) == close(
        np.array(expected)
    )


@pytest.mark.parametrize(("unit", "origin"), [(1e-9, 0), (1e12, 0), (1e-3, 1000)])
def test_symbolic_places_and_shares_in_any_units(unit, origin):
    model = bayes((1 - p) * delta(u - a) + p * sc.phi((u - a) / (2 * s)) / (2 * s))
    found = model.evaluate({"x": (origin + 3) * unit, a: origin * unit, s: unit, p: [0.01, 0.3, 1]})
    shares = [(q, lambda t, q=q: q * norm.pdf(t, 0, 2)) for q in (0.01, 0.3, 1)]
    mean, median, variance, _ = np.transpose(
        [direct(3, {0: 1 - q}, f, [-20, 20]) for q, f in shares]
    )
    assert found.mmse / unit - origin == close(mean) and found.variance / unit**2 == close(variance)
    assert found.mmae / unit - origin == pytest.approx(median, abs=1e-8)


def test_the_posterior_keeps_its_atom():
    model, at = bayes(spike_and_slab()), {"x": 3, "s": 1, "p": 0.01}
    spike, slab = 0.99 * norm.pdf(3), 0.01 * norm.pdf(3, 0, 5**0.5)
    assert sc.kernel(model.posterior.coeff(delta(theta)))(**at) == close(spike / (spike + slab))
    density = norm.pdf(1, 2.4, 0.8**0.5) * slab / (spike + slab)
    assert sc.kernel(model.posterior.subs(theta, 1))(**at) == close(density)
    assert sc.kernel(model.mmse)(**at) == close(2.4 * slab / (spike + slab))


def test_risks():
    def average(loss):
        def weighted(x):
            spike, slab = 0.8 * norm.pdf(x), 0.2 * norm.pdf(x, 0, 5**0.5)
            return (spike + slab) * loss(slab / (spike + slab), 0.8 * x, 0.8**0.5)

        return 2 * integrate.quad(weighted, 0, 25, epsabs=0, epsrel=1e-9, limit=200)[0]

    def absolute(share, mean, width):
        median = max(mean + width * norm.isf(0.5 / share), 0) if share > 0.5 else 0
        z = (median - mean) / width
        return (1 - share) * median + share * width * (2 * norm.pdf(z) + z * (2 * norm.cdf(z) - 1))

    model, at = bayes(spike_and_slab()), {s: 1, p: 0.2}
    squared = average(lambda share, mean, width: share * (width**2 + (1 - share) * mean**2))
    assert model.risk("mmse").evaluate(at).risk == close(squared)
    assert model.risk("mmae").evaluate(at, rtol=1e-5).risk == pytest.approx(average(absolute), 1e-5)


def test_sparse_regression_on_a_linear_problem():
    design, x = (
        np.array([[1, 0.5, 0], [0, 1, 0.5], [0.5, 0, 1], [1, 1, -1]]),
        np.array([2, 0.5, 1, 3]),
    )
    problem, prior = sc.linear_problem(design, 1), stats.ContinuousRV(u, spike_and_slab(0.25))
    model = sc.Bayes(problem, dict.fromkeys(problem.params, prior), of=problem.params[1])
    weights, means = [], []
    for active in map(np.array, itertools.product([0, 1], repeat=3)):
        cov = np.eye(4) + (design * 4 * active) @ design.T
        weights.append(np.where(active, 0.25, 0.75).prod() * multivariate_normal.pdf(x, cov=cov))
        means.append(4 * active[1] * design[:, 1] @ np.linalg.solve(cov, x))
    found = model.evaluate({"x": x})
    assert [found.mmse, found.log_evidence] == close(
        [np.average(means, weights=weights), np.log(sum(weights))]
    )


def test_the_higher_peak_of_a_posterior_that_another_unknown_splits():
    problem = sc.Problem([stats.Normal("x", theta + a, 0.1)], [theta], nuisance=[a])
    offset = stats.ContinuousRV(u, 0.1 * delta(u) + 0.9 * sc.phi((u - 8) / 0.1) / 0.1)
    found = sc.Bayes(problem, {theta: stats.Normal("m", 0, 10), a: offset}).evaluate({"x": 3})
    assert found.map == close(-5 * 100 / 100.02)


def test_a_bernoulli_gaussian_source():
    source = stats.ContinuousRV(u, spike_and_slab(0.2))
    found = sc.Mismatch(source, a, b).evaluate({a: 1, b: 1.5})
    assert found.mmse == close(bayes(spike_and_slab(0.2)).risk("mmse").evaluate({s: 1}).risk)
    # The two informations add up to the source's power.
    assert found.output_information + found.conditional_information == close(0.2 * 4)


def test_atoms_and_a_density_have_no_mode():
    model = bayes(spike_and_slab(0.5))
    for ask in (
        lambda: model.map,
        lambda: model.risk("map"),
        lambda: model.evaluate({"x": 1, s: 1}).map,
    ):
        with pytest.raises(sc.ModelError, match="no MAP estimate"):
            ask()


@pytest.mark.parametrize(
    ("declared", "said"),
    [
        ([delta(u) / 2 + sc.phi(u)], "integrates to 2"),
        ([delta(u) + sc.phi(u)], "leave some probability"),
        ([delta(u) / 2], "sums to 0.5"),
        ([sc.phi(u) * step(u)], "integrates to 0.5"),
        ([sp.exp(-(u**2))], "integrates to 1.77"),
        ([2 * sc.phi(u) - delta(u)], "negative"),
        ([delta(u + 1) / 2 + sp.exp(-u) / 2, HALF_LINE], "in the domain"),
        ([delta(u, 1) + sc.phi(u)], "other than as an atom"),
        ([delta(u**2 - 1)], "other than as an atom"),
        ([sp.exp(delta(u)) * sc.phi(u)], "other than as an atom"),
    ],
)
def test_what_is_no_distribution(declared, said):
    with pytest.raises(sc.ModelError, match=said):
        _ = bayes(*declared).evaluate({"x": 1, s: 1}).mmse


def test_a_prior_must_keep_to_the_parameters_range():
    problem = sc.Problem([stats.Poisson("k", s)], [s])
    cut = sc.Bayes(problem, {s: stats.ContinuousRV(u, sp.exp(-u) * step(u))})
    assert cut.evaluate({"k": 3}).mmse == close(2)  # the posterior is Gamma(4, 1/2)
    with pytest.raises(sc.ModelError, match="does not allow"):
        sc.Bayes(problem, {s: stats.ContinuousRV(u, (delta(u + 1) + sp.exp(-u) * step(u)) / 2)})
