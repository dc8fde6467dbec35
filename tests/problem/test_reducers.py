"""Vector models in unusual arrangements, against a seeded simulation of their definitions."""

import numpy as np
import pytest
import sympy as sp
from scipy import special
from sympy import stats

import symcrb as sc
from tests.direct import direct

a, b = sp.symbols("a b", real=True)
s, g = sp.symbols("s g", positive=True)
n = sp.Symbol("n", integer=True, positive=True)
AT = {a: 0.6, b: -0.4, s: 1.3, g: 2.0}
DRAWS = 400_000
CORRELATED = sp.Matrix([[2, 1, 0.5], [1, 2, 1], [0.5, 1, 2]])
LINE = sp.Matrix([[1, k] for k in range(-2, 4)])
FIT = LINE * (LINE.T * LINE).inv() * LINE.T
LEVEL = sp.ones(6, 6) / 6


def square(x):
    return sum(entry**2 for entry in x)


# The mean, the covariance, the region, and the method that must serve.
VECTORS = {
    "a linear form": ([a, b, a * b], CORRELATED, lambda x: abs(x[0] - 2 * x[2]) > g, "formula"),
    "a covariance that moves": ([a, b, 0], s * CORRELATED, lambda x: x[0] + x[1] > g, "formula"),
    "a correlation that moves": ([a, b], [[s, a], [a, 2]], lambda x: x[1] < 1, "formula"),
    "uncorrelated forms": (
        [a, b],
        s * sp.eye(2),
        lambda x: (x[0] + x[1] > 1) | (abs(x[0] - x[1]) > g),
        "formula",
    ),
    "a squared form": (
        [a, b, 1],
        CORRELATED,
        lambda x: sp.expand((x[0] + x[1] - 1) ** 2) > g,
        "formula",
    ),
    "a disc": ([a, b, a], s**2 * sp.eye(3), lambda x: x[0] ** 2 + x[1] ** 2 > g, "formula"),
    "a shifted ball": (
        [a, b, a],
        s * sp.eye(3),
        lambda x: sp.sqrt(square(x - sp.ones(3, 1))) < g,
        "formula",
    ),
    "a shell": ([a, b], s * sp.eye(2), lambda x: (square(x) > 1) & (square(x) < 2 * g), "formula"),
    "a whitened ball": (
        [a, b, 0],
        CORRELATED,
        lambda x: (x.T * CORRELATED.inv() * x)[0] > g,
        "formula",
    ),
    "a disc and a line": (
        [a, b, a],
        sp.eye(3),
        lambda x: (square(x[:2]) > g) & (x[2] > 0),
        "formula",
    ),
    "a residual": (
        LINE * sp.Matrix([a, b]),
        s * sp.eye(6),
        lambda x: square(x - FIT * x) > g,
        "formula",
    ),
    "an F test": (
        LINE * sp.Matrix([a, b]),
        s * sp.eye(6),
        lambda x: square(x - LEVEL * x) / square(x - FIT * x) > g,
        "quadrature",
    ),
    "an F test of two": (
        LINE * sp.Matrix([a, b]),
        s * sp.eye(6),
        lambda x: square(FIT * x) > g * square(x - FIT * x),
        "quadrature",
    ),
    "a quadrant": ([a, b, 0], CORRELATED, lambda x: (x[0] > 0) & (abs(x[1]) > 1), "quadrature"),
    "an ellipse": (
        [a, b],
        s * sp.eye(2),
        lambda x: x[0] ** 2 + 4 * x[1] ** 2 < 2 * g,
        "quadrature",
    ),
    "a product": ([a, b], [[1, 0.5], [0.5, 1]], lambda x: x[0] * x[1] > g / 4, "quadrature"),
    "a parabola": ([a, b], sp.eye(2), lambda x: x[0] > x[1] ** 2 - g, "quadrature"),
    "the largest size": (
        [a, b, 0, 1],
        sp.eye(4),
        lambda x: abs(x[0]) > sp.Max(*map(abs, x[1:])),
        "quadrature",
    ),
    "an octant": (
        [a, b, 0],
        CORRELATED,
        lambda x: (x[0] > 0) & (x[1] > 0) & (x[2] < 1),
        "quadrature",
    ),
}


def assert_simulated(result, inside, scores, estimate):
    """Within five standard errors."""
    assert abs(result.probability - inside.mean()) < 5 * inside.std() / np.sqrt(inside.size)
    table = np.c_[scores, estimate][inside]
    centred = table - table.mean(axis=0)
    products = centred[:, :, None] * centred[:, None, :-1]
    gradient = result.bias_gradient[:1] + np.eye(1, scores.shape[1])
    gap = np.r_[result.fim, gradient] - products.mean(axis=0)
    assert (np.abs(gap) < 5 * products.std(axis=0) / np.sqrt(len(table))).all()


def scores_of(log_density, point):
    """By central differences."""
    steps = 1e-5 * np.eye(len(point))
    return np.array([log_density(*(point + h)) - log_density(*(point - h)) for h in steps]).T / 2e-5


@pytest.mark.parametrize("name", VECTORS)
def test_gaussian_vectors(name):
    mean, cov, region, method = VECTORS[name]
    x = sc.GaussianVector("x", mean, cov)
    unknowns = [symbol for symbol in (a, b, s) if x.mean.has(symbol) or x.cov.has(symbol)]
    problem = sc.Problem([x], [a, b], {(a, b): region(x), (): sc.otherwise}, nuisance=unknowns[2:])
    values = {symbol: AT[symbol] for symbol in problem.names.twins}
    result = problem.given(a, b).evaluate(values, estimator={a: x[0] * x[1], b: x[1]})
    assert result.method == method

    law, point = sp.lambdify(unknowns, [x.mean, x.cov]), np.array([AT[u] for u in unknowns])
    draws = np.random.default_rng(1).multivariate_normal(
        law(*point)[0][:, 0], law(*point)[1], DRAWS
    )

    def log_density(*at):
        centre, spread = law(*at)
        noise = draws - centre[:, 0]
        return (
            -(np.sum(noise @ np.linalg.inv(spread) * noise, axis=1) + np.linalg.slogdet(spread)[1])
            / 2
        )

    inside = sp.lambdify(list(x), region(x).subs(AT))(*draws.T)
    assert_simulated(result, inside, scores_of(log_density, point), draws[:, 0] * draws[:, 1])


def test_a_complex_vector():
    steering = np.array([1, 1j, -1, 0.6 + 0.8j])
    z = sc.ComplexGaussianVector("z", (a + sp.I * b) * sp.Matrix(steering), s * sp.eye(4))
    output = (sp.Matrix(steering).H * z)[0]
    problem = sc.Problem([z], [a, b], {(a, b): abs(output) > g, (): sc.otherwise}, nuisance=[s])
    result = problem.given(a, b).evaluate(AT, estimator=sc.MSL)
    assert result.method == "formula"
    noise = np.random.default_rng(2).standard_normal((DRAWS, 4, 2)) @ [1, 1j]
    draws = (0.6 - 0.4j) * steering + np.sqrt(1.3 / 2) * noise

    def log_density(u, v, power):
        return -np.sum(np.abs(draws - (u + 1j * v) * steering) ** 2, axis=1) / power - 4 * np.log(
            power
        )

    matched = draws @ steering.conj()
    assert_simulated(
        result, np.abs(matched) > 2, scores_of(log_density, [0.6, -0.4, 1.3]), matched.real / 4
    )


def test_snapshots_of_a_vector():
    x = sc.GaussianVector("x", [a, 2 * a], s * sp.eye(2))
    sample = sc.Sample(x, n)
    region = (sample.sum(x.dot(x)) > 8 * g) | (sample.sum(x.dot(x)) < 4 * g)
    problem = sc.Problem([sample], [a], {(a,): region, (): sc.otherwise}, nuisance=[s])
    result = problem.given(a).evaluate({a: 0.6, s: 1.3, g: 2, n: 3}, estimator={a: sample.mean[0]})
    assert result.method == "formula"
    draws = [0.6, 1.2] + np.sqrt(1.3) * np.random.default_rng(3).standard_normal((DRAWS, 3, 2))

    def log_density(u, power):
        return -np.sum((draws - [u, 2 * u]) ** 2, axis=(1, 2)) / (2 * power) - 3 * np.log(power)

    energy = np.sum(draws**2, axis=(1, 2))
    scores = scores_of(log_density, [0.6, 1.3])
    assert_simulated(result, (energy > 16) | (energy < 8), scores, draws[..., 0].mean(axis=1))


@pytest.mark.parametrize(
    ("one", "term", "total", "region"),
    [
        (stats.Poisson("x", s), lambda x: x, stats.Poisson("t", 10 * s), [(4, 150)]),
        (stats.Bernoulli("x", s), lambda x: x, stats.Binomial("t", 10, s), [(4, 10)]),
        (stats.Binomial("x", 3, s), lambda x: x, stats.Binomial("t", 30, s), [(4, 30)]),
        (stats.Geometric("x", s), lambda x: x - 1, stats.NegativeBinomial("t", 10, s), [(4, 400)]),
        (stats.Gamma("x", 2, s), lambda x: x, stats.Gamma("t", 20, s), [(3, 99)]),
        (stats.Rayleigh("x", s), lambda x: x**2, stats.Gamma("t", 10, 2 * s**2), [(3, 99)]),
        (stats.LogNormal("x", s, 1), sp.log, stats.Normal("t", 10 * s, sp.sqrt(10)), [(3, 99)]),
        (stats.Normal("x", 0, s), lambda x: x**2, stats.Gamma("t", 5, 2 * s**2), [(3, 99)]),
    ],
)
def test_a_sum_whose_law_is_known(one, term, total, region):
    sample = sc.Sample(one, n)
    cell = sc.Problem([sample], [s]).where(sample.sum(term(one)) / n > g)
    result = cell.evaluate({s: 0.4, n: 10, g: 0.3})
    expected = direct(total, [s], {"s": 0.4}, region, discrete=region[0][0] == 4)
    assert result.method == "formula"
    assert result.probability == pytest.approx(expected["probability"], rel=1e-10)
    np.testing.assert_allclose(result.fim, expected["fim"], 1e-9)


def test_a_gamma_sample_of_unknown_shape():
    x = stats.Gamma("x", g, s)
    sample = sc.Sample(x, 4)
    cell = sc.Problem([sample], [g, s]).where(sample.mean > 3)
    result = cell.evaluate({g: 2, s: 1.3}, estimator={g: sample.mean, s: 0})
    draws = np.random.default_rng(4).gamma(2, 1.3, (DRAWS, 4))

    def log_density(k, scale):
        return np.sum(
            (k - 1) * np.log(draws) - draws / scale - k * np.log(scale) - special.gammaln(k), 1
        )

    assert_simulated(result, draws.mean(1) > 3, scores_of(log_density, [2, 1.3]), draws.mean(1))


def test_the_bias_of_an_inverse_mean():
    sample = sc.Sample(stats.Exponential("x", s), n)
    bias = sc.Problem([sample], [s]).given(s).bias(sc.MSL)
    np.testing.assert_allclose(sc.kernel(bias)(s=2, n=[2, 5]).ravel(), [2, 0.5], 1e-12)


def test_unlike_variables_in_one_inequality():
    x, y, k = stats.Exponential("x", s), stats.Logistic("y", a, 1), stats.Poisson("k", g)
    cell = sc.Problem([x, y, k], [s, a, g]).where(x + y > k)
    result = cell.evaluate({s: 1.3, a: 0.6, g: 2}, estimator={s: x, a: 0, g: 0})
    assert result.method == "quadrature"
    generator = np.random.default_rng(5)
    u, v, w = (
        generator.exponential(1 / 1.3, DRAWS),
        generator.logistic(0.6, 1, DRAWS),
        generator.poisson(2, DRAWS),
    )
    scores = np.c_[1 / 1.3 - u, np.tanh((v - 0.6) / 2), w / 2 - 1]
    assert_simulated(result, u + v > w, scores, u)


def test_two_normals_compared_in_closed_form():
    x, y = stats.Normal("x", a, s), stats.Normal("y", b, g)
    probability = sc.explicit(sc.Problem([x, y], [a, b]).where(x > y).probability)
    assert probability == sc.Phi((a - b) / sp.sqrt(s**2 + g**2))


@pytest.mark.parametrize(
    ("declare", "reason"),
    [
        (lambda x: sum((k + 1) * entry**2 for k, entry in enumerate(x)) > 1, "ties 5 variables"),
        (lambda x: sp.And(*(entry > 0 for entry in x)), "variables together"),
    ],
)
def test_a_reducer_that_declines_says_why(declare, reason):
    x = sc.GaussianVector("x", [a] * 5, sp.eye(5) + sp.ones(5, 5) * int(reason[0] == "v"))
    with pytest.raises(sc.NoFormulaError, match=reason):
        _ = sc.Problem([x], [a]).where(declare(x)).fim


@pytest.mark.parametrize(
    ("statistic", "simulated"),
    [
        (lambda z, sample: 4 * abs(sample.mean[0]), lambda z, mean: 4 * np.abs(mean[:, 0])),
        (
            lambda z, sample: sample.sum((z.H * z)[0]) / 5,
            lambda z, mean: np.sum(np.abs(z) ** 2, axis=(1, 2)) / 5,
        ),
        (
            lambda z, sample: sample.sum(((z - sample.mean).H * (z - sample.mean))[0]),
            lambda z, mean: np.sum(np.abs(z - mean[:, None]) ** 2, axis=(1, 2)),
        ),
    ],
)
def test_complex_snapshots(statistic, simulated):
    z = sc.ComplexGaussianVector("z", [a, sp.I * a], s * sp.eye(2))
    sample = sc.Sample(z, 3)
    cell = sc.Problem([sample], [a], nuisance=[s]).where(statistic(z, sample) > g)
    result = cell.evaluate({a: 0.6, s: 1.3, g: 2}, estimator={a: sp.re(sample.mean[0])})
    assert result.method == "formula"
    noise = np.random.default_rng(6).standard_normal((DRAWS, 3, 2, 2)) @ [1, 1j]
    draws = np.array([0.6, 0.6j]) + np.sqrt(1.3 / 2) * noise
    mean = draws.mean(axis=1)

    def log_density(u, power):
        return -np.sum(np.abs(draws - [u, 1j * u]) ** 2, axis=(1, 2)) / power - 6 * np.log(power)

    inside = simulated(draws, mean) > 2
    assert_simulated(result, inside, scores_of(log_density, [0.6, 1.3]), mean[:, 0].real)


def test_a_long_regression_in_coloured_noise():
    """The FIM changes by one rank, and least squares meets its biased bound."""
    design = np.random.default_rng(7).standard_normal((16, 2))
    noise = 0.7 ** np.abs(np.subtract.outer(range(16), range(16)))
    fim = design.T @ np.linalg.solve(noise, design) / 1.3**2
    weights = np.linalg.solve(fim, np.linalg.solve(noise, design).T / 1.3**2)
    x = sc.GaussianVector("x", design @ sp.Matrix([a, b]), s**2 * sp.Matrix(noise))
    problem = sc.Problem([x], [a, b], {(a, b): abs((weights @ x)[1]) > g / 4, (a,): sc.otherwise})
    spread = np.sqrt(np.linalg.inv(fim)[1, 1])
    kept = direct(stats.Normal("y", b, spread), [b], {"b": -0.4}, [(-30, -0.5), (0.5, 30)])
    expected = fim + np.diag([0, kept["fim"][0, 0] - spread**-2])
    np.testing.assert_allclose(problem.given(a, b).evaluate(AT).fim, expected, 1e-9)
    risk, bound = (kind(sc.MSL).evaluate(AT).mse for kind in (problem.risk, problem.bound))
    np.testing.assert_allclose(risk, bound, 1e-10)
