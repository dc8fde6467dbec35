"""Fits of general problems, against their definitions and by simulation."""

import numpy as np
import pytest
import scipy
import sympy as sp
from pytest import approx
from sympy import stats

import symcrb as sc
from tests.inference.references import answer, assert_calibrated, counted, truncated_normal

mu, nu, c = sp.symbols("mu nu c", real=True)
sigma, rate, p = sp.symbols("sigma rate p", positive=True)
N, k = sp.Symbol("N", integer=True, positive=True), sp.Symbol("k", integer=True)
x, y, w = stats.Normal("x", mu, 1), stats.Normal("y", mu, 1), stats.Normal("w", 0, 1)
INF, norm = np.inf, scipy.stats.norm


def detected(observations, param, condition, **options):
    return sc.Problem(observations, [param], {(param,): condition, (): sc.otherwise}, **options)


def maximum(height, start):
    options = {"xatol": 1e-10, "fatol": 1e-14}
    return scipy.optimize.minimize(
        lambda v: -height(*v), start, method="Nelder-Mead", options=options
    ).x


@pytest.mark.parametrize("true_support", [None, []])
def test_the_winners_curse(true_support):
    """The values solve the tail equations, and the likelihood equation, in mpmath."""
    fit = detected([x], mu, abs(x) > 5.45, true_support=true_support).fit({"x": 5.6})
    assert fit.support == (0,) and fit.mask.tolist() == [True] and fit.method() == "exact"
    assert fit.estimate(sc.MSL) == [5.6]
    assert fit.estimate(sc.CML) == approx([0.5049307584951227], rel=1e-10)
    expected = -0.24330808483390454, 6.90309338411734, 0.42555602680869903
    assert answer(fit, mu) == answer(fit, 0) == approx(expected, rel=1e-10)


@pytest.mark.parametrize("past", [1e-6, 0.15, 40])
@pytest.mark.parametrize("is_two_sided", [False, True])
@pytest.mark.parametrize("is_sample", [False, True])
def test_ends_near_the_threshold_and_far_past_it(past, is_two_sided, is_sample):
    """A scalar is a truncated normal, and a sample takes the route of any monotone family."""
    observation = sc.Sample(x, N) if is_sample else x
    mean = observation.mean if is_sample else x
    problem = detected([observation], mu, (abs(mean) if is_two_sided else mean) > 4)
    fit = problem.fit({"x": [4 + past] if is_sample else 4 + past})
    expected = truncated_normal(4 + past, [(-INF, -4)] * is_two_sided + [(4, INF)])
    assert answer(fit, mu) == approx(expected, rel=1e-8, abs=0)


@pytest.mark.parametrize(("unit", "origin"), [(1e-9, 0), (1e9, 0), (1e3, 5e9)])
def test_units_and_origin(unit, origin):
    sample = sc.Sample(stats.Normal("x", mu, sigma), N)
    problem = detected([sample], mu, abs(sample.mean - nu) > c, null={mu: nu})
    data = origin + unit * np.array([1.0, 2, 0, 1.4])
    fit = problem.fit({sample: data, c: unit, sigma: unit, nu: origin})
    low, high, p_value = truncated_normal(2.2, [(-INF, -2), (2, INF)])
    assert (np.array(fit.interval(mu)) - origin) * 2 / unit == approx([low, high], rel=1e-7)
    assert fit.p_value(mu) == approx(p_value, rel=1e-7)


@pytest.mark.parametrize("origin", [0, 1e8])
@pytest.mark.parametrize("is_sample", [False, True])
def test_a_variance_about_a_known_mean(origin, is_sample):
    member, vector = (
        stats.Normal("x", c, sigma),
        sc.GaussianVector("x", [c] * 3, sigma**2 * sp.eye(3)),
    )
    observation = sc.Sample(member, 3) if is_sample else vector
    energy = observation.sum((member - c) ** 2) if is_sample else sum((e - c) ** 2 for e in vector)
    problem = detected([observation], sigma, energy > 3, null={sigma: 1})
    fit = problem.fit({"x": origin + np.array([1, -2, 0.5]), c: origin})
    assert fit.estimate(sc.MSL) == approx([np.sqrt(5.25 / 3)], rel=1e-9)
    above, selected = scipy.stats.chi2.sf(np.outer([5.25, 3], np.power(fit.interval(sigma), -2)), 3)
    assert above / selected == approx([0.025, 0.975], rel=1e-8)


def test_the_best_of_three_is_given_the_others():
    means = sp.symbols("m:3", real=True)
    arms = [stats.Normal(f"x{i}", mean, 1) for i, mean in enumerate(means)]
    cells = {(i,): sp.And(*(a > b for b in arms if b != a)) for i, a in enumerate(arms)}
    fit = sc.Problem(arms, means, cells).fit({"x0": 1, "x1": 2, "x2": 1.5})
    assert answer(fit, means[1]) == approx(truncated_normal(2, [(1.5, INF)]), rel=1e-9)


def test_a_cell_that_shares_its_support_is_given_alone():
    problem = sc.Problem([x], [mu], [((mu,), x > 2), ((mu,), x < -2), ((), sc.otherwise)])
    assert answer(problem.fit({"x": 2.3}), mu) == approx(truncated_normal(2.3, [(2, INF)]))


def test_a_mean_that_is_flat_at_zero():
    cubed = stats.Normal("x", mu**3, 1)
    fit = detected([cubed], mu, cubed > 2).fit({"x": 2.5})
    assert fit.interval(mu) == approx(np.cbrt(truncated_normal(2.5, [(2, INF)])[:2]))


def test_an_indexed_regression():
    t, times = sp.IndexedBase("t", real=True), np.linspace(0, 1e-9, 30)
    member = stats.Normal("x", mu * t[k], 1)
    sample, length = sc.Sample(member, N, index=k), np.linalg.norm(times)
    data = 1e9 * times + np.random.default_rng(0).standard_normal(30)
    problem = detected([sample], mu, abs(sample.sum(t[k] * member)) > c)
    fit = problem.fit({"x": data, "t": times, "c": 2 * length})
    expected = truncated_normal(times @ data / length, [(-INF, -2), (2, INF)])
    assert np.multiply(answer(fit, mu), [length, length, 1]) == approx(expected, rel=1e-8)


@pytest.mark.parametrize("seen", [2 + 1e-6, 2.5, 42])
def test_an_exponential_forgets_its_threshold(seen):
    wait = stats.Exponential("x", rate)
    fit = detected([wait], rate, wait > 2).fit({"x": seen})
    assert fit.interval(rate) == approx(-np.log([0.975, 0.025]) / (seen - 2), rel=1e-8)
    assert fit.estimate(sc.CML) == approx([1 / (seen - 2)], rel=1e-8)


def test_counts():
    count, wins = stats.Poisson("x", rate), stats.Binomial("x", 40, p)
    fit = detected([count], rate, count >= 3, null={rate: 2}).fit({"x": 5})
    expected = counted(scipy.stats.poisson, 5, np.arange(3, 200), 2, (1e-3, 50))
    assert answer(fit, rate) == approx(expected, rel=1e-9) and "conservative" in fit.method()
    fit = detected([wins], p, wins >= 25, null={p: 0.5}).fit({"x": 27})
    expected = counted(lambda v: scipy.stats.binom(40, v), 27, np.arange(25, 41), 0.5, (0.01, 0.99))
    assert answer(fit, p) == approx(expected, rel=1e-9)


def test_the_least_count_of_a_cell_reaches_the_end_of_the_range():
    count = stats.Poisson("x", rate)
    fit = detected([count], rate, count >= 3).fit({"x": 3})
    low, high = fit.interval(rate)
    assert low == 0 == fit.estimate(sc.CML)[0]
    assert scipy.stats.poisson.pmf(3, high) / scipy.stats.poisson.sf(2, high) == approx(0.025)


@pytest.mark.parametrize("second", [y, sp.Piecewise((y, x > 2), (0, True))])
def test_a_second_stage(second):
    def tail(mean):
        above = scipy.integrate.quad(
            lambda a: norm.pdf(a - mean) * norm.sf(2.8 - a - mean), 2, 20, epsabs=0
        )
        return above[0] / norm.sf(2 - mean)

    fit = detected([x, second], mu, x > 2).fit({"x": 2.3, "y": 0.5})
    assert fit.method() == "exact"
    assert list(map(tail, fit.interval(mu))) == approx([0.025, 0.975], rel=1e-7)


def test_each_part_of_a_complex_parameter():
    alpha = sp.Symbol("alpha", complex=True)
    z, scale = sc.ComplexNormal("z", alpha, 1), np.sqrt(2)
    fit, edge = detected([z], alpha, abs(z) > 2).fit({"z": 2 + 1.5j}), scale * np.sqrt(1.75)
    expected = truncated_normal(2 * scale, [(-INF, -edge), (edge, INF)])
    assert np.multiply(answer(fit, sp.re(alpha)), [scale, scale, 1]) == approx(expected)
    assert fit.estimate(sc.MSL) == approx([2 + 1.5j])
    with pytest.raises(sc.ModelError, match="is complex"):
        fit.interval(alpha)


def test_a_python_rule_is_searched_and_says_so():
    fit = sc.Problem([x], [mu], lambda x: (abs(x) > 2).reshape(-1, 1)).fit({"x": 2.3})
    assert answer(fit, mu) == approx(truncated_normal(2.3, [(-INF, -2), (2, INF)]), rel=1e-8)
    assert "searching a line" in fit.method(mu) and "searching a line" in str(fit)
    with pytest.raises(sc.NoFormulaError, match="Python function"):
        fit.estimate(sc.CML)


def simulated(name, rng, count=3000):
    """A problem, its parameter and true value, and draws."""
    normal = rng.normal(1, 1, (2, count))
    if name == "scalar":
        return detected([x], mu, abs(x) > 2), mu, 1, {"x": normal[0]}
    if name == "searched":
        problem = sc.Problem(
            [sc.Sample(x, 3)], [mu], lambda x: np.median(x, 1, keepdims=True) > 1.3
        )
        return problem, mu, 1, {"x": rng.normal(1, 1, (900, 3))}
    if name == "randomised":
        problem = detected([x], mu, x + w > 2, hidden=[w])
        return problem, mu, 1, {"x": normal[0, :1000], "w": normal[1, :1000] - 1}
    if name == "variance":
        member = stats.Normal("x", 0, sigma)
        sample = sc.Sample(member, 6)
        problem = detected([sample], sigma, sample.sum(member**2) > 30, null={sigma: 1})
        return problem, sigma, 2, {"x": rng.normal(0, 2, (count, 6))}
    if name == "logistic":
        z = stats.Logistic("x", mu, 1)
        return detected([z], mu, abs(z) > 2), mu, 1, {"x": rng.logistic(1, 1, count)}
    member = stats.Poisson("x", rate)
    sample = sc.Sample(member, 5)
    problem = detected([sample], rate, sample.sum(member) > 22, null={rate: 1})
    return problem, rate, 4, {"x": rng.poisson(4, (count, 5))}


@pytest.mark.parametrize(
    "name", ["scalar", "searched", "randomised", "variance", "logistic", "counts"]
)
def test_coverage_and_uniform_p_values(name):
    problem, param, truth, draws = simulated(name, np.random.default_rng(1))
    assert_calibrated(problem.fit(draws), param, truth, conservative=name == "counts")


@pytest.mark.parametrize("origin", [0, 1e6])
def test_with_a_nuisance_parameter_the_interval_is_approximate(origin):
    """The expected and the observed information agree at an exponential family's maximum."""
    data = np.random.default_rng(1).normal(0.8, 1.5, 20)

    def height(mean, scale):
        tails = norm.sf([0.6 - mean, 0.6 + mean], scale=scale / np.sqrt(20))
        return norm.logpdf(data, mean, scale).sum() - np.log(tails.sum())

    top, steps = maximum(height, [1, 1]), 1e-4 * np.eye(2)
    bends = [
        [
            sum(-s * t * height(*top + s * a + t * b) for s in (1, -1) for t in (1, -1))
            for a in steps
        ]
        for b in steps
    ]
    reach = norm.isf(0.025) * np.sqrt(np.linalg.inv(np.array(bends) / 4e-8)[0, 0])
    sample = sc.Sample(stats.Normal("x", mu, sigma), N)
    general = detected([sample], mu, abs(sample.mean - c) > 0.6, nuisance=[sigma])
    linear = sc.linear_problem(np.ones((20, 1)), sigma, sc.Threshold(12), nuisance=[sigma])
    for fit, shift in (
        (general.fit({"x": data + origin, c: origin}), origin),
        (linear.fit({"x": data}), 0),
    ):
        assert fit.estimate(sc.CML) - shift == approx(top[:1], abs=1e-6)
        assert np.array(fit.interval(0)) - shift == approx(top[0] + [-reach, reach], abs=1e-5)
        assert "approximate" in fit.method(0) and "approximate" in str(fit)


def test_a_criterion_with_no_formula_estimates_but_gives_no_interval():
    t, times = sp.IndexedBase("t", real=True), np.linspace(0, 1, 30)
    sample = sc.Sample(stats.Poisson("x", sp.exp(mu + nu * t[k])), N, index=k)
    data = np.random.default_rng(0).poisson(np.exp(1 + 2 * times))
    fit = sc.Problem([sample], [mu, nu], sc.AIC([(0,), (0, 1)])).fit({"x": data, "t": times})
    top = maximum(
        lambda a, b: scipy.stats.poisson.logpmf(data, np.exp(a + b * times)).sum(), [1, 1]
    )
    assert fit.support == (0, 1) and fit.estimate(sc.MSL) == approx(top, abs=1e-6)
    with pytest.raises(sc.NoFormulaError, match=r"no exact interval.*no approximate one"):
        fit.interval(nu)
    assert "Left out" in str(fit)


def test_every_kind_of_estimator_on_a_batch():
    fit = detected([x], mu, x > 2, null={mu: -1}).fit({"x": [[1.0], [2.5]], "c": 0.25})
    bias = norm.pdf(-0.5) / norm.sf(-0.5)
    for estimator, expected in [
        (sc.MSL, 2.5),
        (sc.MSL(within={mu: (0, 2.2)}), 2.2),
        (sc.CML(steps=1), 2.5 - bias),
        ({mu: x - c}, 2.25),
        (lambda x, mask: np.where(mask, x.reshape(-1, 1) / 2, -1), 1.25),
    ]:
        assert fit.estimate(estimator) == approx(np.reshape([-1, expected], (2, 1, 1)))


def test_a_t_test_of_a_million_members_is_nearly_the_z_test():
    mean, scale = sp.Symbol("mean", real=True), sp.Symbol("scale", positive=True)
    size, y = sp.Symbol("size", integer=True, positive=True), stats.Normal("y", mean, scale)
    sample = sc.Sample(y, size)
    rejects = size * sample.mean**2 > 4 * sample.sum((y - sample.mean) ** 2) / (size - 1)
    problem = sc.Problem([sample], [mean], {(mean,): rejects, (): sc.otherwise}, nuisance=[scale])
    values = {mean: 3e-3, scale: 1, size: 10**6}
    with pytest.raises(sc.AccuracyError, match=r"size = 1e\+06.*Raise rtol"):
        problem.bound().evaluate(values)
    chance = problem.given(mean).evaluate(values, rtol=1e-6).probability
    assert chance == pytest.approx(scipy.stats.ncf.sf(4, 1, 10**6 - 1, 9), rel=1e-6)
    found = problem.fit({"y": 8e-3 + np.resize([1.0, -1], 10**6)}).interval(mean)
    assert found == pytest.approx(8e-3 + 1e-3 * scipy.stats.norm.ppf([0.025, 0.975]), rel=1e-5)


@pytest.mark.parametrize(("length", "origin"), [(1, 0), (2.5e-4, 0.025), (1e-9, 0)])
@pytest.mark.parametrize("seen", [205, 215])
def test_counts_behind_an_absorber_have_an_exact_interval_in_any_units(length, origin, seen):
    depth, source = sp.Symbol("depth", real=True), sp.Symbol("source", nonnegative=True)
    counts = stats.Poisson("counts", source * sp.exp(-(depth - origin) / length) + 5)
    problem = sc.Problem([counts], [depth], {(depth,): counts > 190, (): sc.otherwise})
    fit = problem.fit({"counts": seen, "source": 200})
    low, high = (
        scipy.stats.poisson(200 * np.exp(-(end - origin) / length) + 5)
        for end in fit.interval(depth)
    )
    tails = 1 - low.sf(seen) / low.sf(190), high.sf(seen - 1) / high.sf(190)
    assert tails == approx([0.025, 0.025], rel=1e-8) and fit.method().startswith("exact")


@pytest.mark.parametrize(("slope", "seen"), [(1.5, (14, 13)), (-1.5, (12, 8)), (0.3, (14, 13))])
def test_ties_of_a_weighted_count_are_in_both_tails(slope, seen):
    first = stats.Binomial("first", 20, 1 / (1 + sp.exp(-mu)))
    second = stats.Binomial("second", 20, 1 / (1 + sp.exp(-slope * mu)))
    problem = sc.Problem([first, second], [mu], {(mu,): first > 8, (): sc.otherwise})
    i, j = np.mgrid[9:21, 0:21]
    masses = scipy.stats.binom.pmf(i, 20, 0.5) * scipy.stats.binom.pmf(j, 20, 0.5)
    excess = 10 * (i - seen[0]) + round(10 * slope) * (j - seen[1])
    tail = min(masses[excess >= 0].sum(), masses[excess <= 0].sum()) / masses.sum()
    fit = problem.fit(dict(zip(("first", "second"), seen, strict=True)))
    assert fit.p_value(mu) == approx(min(2 * tail, 1), rel=1e-8)
