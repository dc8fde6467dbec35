"""Published formulas, against the forms in Kay's and in Lehmann and Casella's books."""

import mpmath
import numpy as np
import pytest
import sympy as sp
from scipy import integrate, special
from scipy import stats as laws
from sympy import exp, pi, polygamma, sqrt, stats

import symcrb as sc
from symcrb.special import InverseForm

a, b, c, s, v, A = sp.symbols("a b c sigma v A", positive=True)
p, q, rho, mu, B, w, phase = sp.symbols("p q rho mu B omega varphi", real=True)
n, m = sp.symbols("n m", integer=True, positive=True)
k = sp.Symbol("k", integer=True)
POINTS = [
    {a: 2.5, b: 1.5, c: 0.7, s: 1.3, v: 0.6, A: 2.0, p: 0.3, q: 0.2, rho: -0.4, n: 7, m: 3},
    {a: 3.5, b: 0.4, c: 2.0, s: 0.2, v: 5.0, A: 0.5, p: 0.05, q: 0.9, rho: 0.8, n: 40, m: 11},
]
OTHERS = {mu: 0.4, B: -1.0, w: 0.3, phase: 1.0}


def alike(family, *args):
    return lambda: sc.Sample(getattr(stats, family)("x", *args), n)


def indexed(member):
    return lambda: sc.Sample(member(), n, index=k)


def pairs(cov):
    return lambda: sc.Sample(sc.GaussianVector("x", [mu, mu], sp.Matrix(cov)), n)


def counts(*chances):
    return lambda: stats.Multinomial("x", n, chances)


line = indexed(lambda: stats.Normal("x", mu + B * k, s))
tone = indexed(lambda: sc.ComplexNormal("x", A * exp(sp.I * (w * k + phase)), v))
genotypes = (p**2, 2 * p * (1 - p), (1 - p) ** 2)
trigamma, euler = polygamma(1, a), sp.EulerGamma
# The observations, the unknowns, the target, and the CRB.
TEXTBOOK = {
    "Bernoulli": (alike("Bernoulli", p), [p], p, p * (1 - p) / n),
    "log odds": (alike("Bernoulli", p), [p], sp.log(p / (1 - p)), 1 / (n * p * (1 - p))),
    "binomial": (alike("Binomial", m, p), [p], p, p * (1 - p) / (m * n)),
    "geometric": (alike("Geometric", p), [p], p, p**2 * (1 - p) / n),
    "Poisson zeros": (alike("Poisson", a), [a], exp(-a), a * exp(-2 * a) / n),
    "Hardy-Weinberg": (counts(*genotypes), [p], p, p * (1 - p) / (2 * n)),
    "multinomial": (counts(p, q, 1 - p - q), [p, q], p, p * (1 - p) / n),
    "linkage": (
        counts((2 + p) / 4, (1 - p) / 4, (1 - p) / 4, p / 4),
        [p],
        p,
        2 * p * (1 - p) * (2 + p) / (n * (1 + 2 * p)),
    ),
    "variance": (alike("Normal", mu, sqrt(v)), [mu, v], v, 2 * v**2 / n),
    "mean equal to variance": (alike("Normal", a, sqrt(a)), [a], a, 2 * a**2 / (n * (2 * a + 1))),
    "quantile": (alike("Normal", mu, s), [mu, s], mu + c * s, s**2 * (1 + c**2 / 2) / n),
    "gamma shape": (alike("Gamma", a, b), [a, b], a, a / (n * (a * trigamma - 1))),
    "gamma mean": (alike("Gamma", a, b), [a, b], a * b, a * b**2 / n),
    "beta": (alike("Beta", a, a), [a], a, 1 / (2 * n * (trigamma - 2 * polygamma(1, 2 * a)))),
    "Weibull shape": (alike("Weibull", b, a), [a, b], a, 6 * a**2 / (pi**2 * n)),
    "Gumbel": (alike("Gumbel", b, mu), [mu, b], mu, b**2 * (1 + 6 * (1 - euler) ** 2 / pi**2) / n),
    "logistic": (alike("Logistic", mu, b), [mu], mu, 3 * b**2 / n),
    "logistic scale": (alike("Logistic", mu, b), [mu, b], b, 9 * b**2 / (n * (3 + pi**2))),
    "log-logistic": (alike("LogLogistic", a, b), [a, b], a, 3 * a**2 / (n * b**2)),
    "Lomax": (alike("Lomax", a, b), [a, b], a, a**2 * (a + 1) ** 2 / n),
    "inverse Gaussian": (alike("GaussianInverse", a, b), [a, b], a, a**3 / (n * b)),
    "von Mises": (
        alike("VonMises", mu, a),
        [mu],
        mu,
        sp.besseli(0, a) / (n * a * sp.besseli(1, a)),
    ),
    "correlation": (
        pairs([[a**2, rho * a * b], [rho * a * b, b**2]]),
        [rho, a, b],
        rho,
        (1 - rho**2) ** 2 / n,
    ),
    "correlated mean": (pairs([[v, rho * v], [rho * v, v]]), [mu], mu, v * (1 + rho) / (2 * n)),
    "intercept": (line, [mu, B], mu, 2 * s**2 * (2 * n - 1) / (n * (n + 1))),
    "slope": (line, [mu, B], B, 12 * s**2 / (n * (n**2 - 1))),
    "curvature": (
        indexed(lambda: stats.Normal("x", mu + B * k + q * k**2, s)),
        [mu, B, q],
        q,
        180 * s**2 / (n * (n**2 - 1) * (n**2 - 4)),
    ),
    "frequency": (tone, [A, w, phase], w, 6 * v / (A**2 * n * (n**2 - 1))),
    "phase": (tone, [A, w, phase], phase, v * (2 * n - 1) / (A**2 * n * (n + 1))),
    "one bit": (
        lambda: sc.Sample(sp.sign(stats.Normal("x", mu, s)), n),
        [mu],
        mu,
        s**2 * sc.Phi(mu / s) * (1 - sc.Phi(mu / s)) / (n * sc.phi(mu / s) ** 2),
    ),
    "censored life": (
        lambda: sc.Sample(sp.Min(stats.Exponential("x", a), c), n),
        [a],
        a,
        a**2 / (n * (1 - exp(-a * c))),
    ),
}


def bound(name):
    observation, unknowns, target, _ = TEXTBOOK[name]
    return sc.Problem([observation()], unknowns).oracle_bound(target=target)


def at(formula, values):
    """By a kernel, as users would evaluate it."""
    names = {symbol.name for symbol in formula.free_symbols}
    return sc.kernel(formula)(**{str(s): x for s, x in values.items() if str(s) in names})


@pytest.mark.parametrize("name", TEXTBOOK)
def test_a_crb_is_within_two_operations_of_the_textbooks(name):
    printed, textbook = bound(name).mse[0], TEXTBOOK[name][-1]
    assert sp.count_ops(printed) <= sp.count_ops(textbook) + 2, printed
    for point in POINTS:
        exact = {symbol: sp.Rational(str(x)) for symbol, x in (point | OTHERS).items()}
        left, right = (side.xreplace(exact).evalf(40) for side in (printed, textbook))
        assert abs(left / right - 1) < 1e-30


@pytest.mark.parametrize(
    ("mean", "unknowns", "points"),
    [
        (mu + B * k, [mu, B], [{n: 1}, {n: 2}]),
        (mu + B * k + q * k**2, [mu, B, q], [{n: 1}, {n: 2}, {n: 3}]),
        (mu + B * rho * k, [mu, B], [{n: 3, rho: 0}, {n: 1, rho: 0}, {n: 1, rho: 2}]),
        (mu * (1 + rho * k) + B * k, [mu, B], [{n: 1, rho: 1}, {n: 4, rho: 0}]),
        (mu * (1 + k) + B * (rho + k), [mu, B], [{n: 3, rho: 1}, {n: 1, rho: 0}, {n: 2, rho: 0}]),
        (mu + B * rho + B * rho**2 * k, [mu, B], [{n: 2, rho: 0}, {n: 1, rho: 1}]),
    ],
)
def test_a_quotient_keeps_its_value_where_the_information_is_singular(mean, unknowns, points):
    x = sc.Sample(stats.Normal("x", mean, 1), n, index=k)
    printed = sc.Problem([x], unknowns).oracle_bound().mse
    for point in points:
        rows = [[mean.diff(u).subs(point | {k: j}) for u in unknowns] for j in range(point[n])]
        H = np.array(rows, float)
        estimable = np.isclose(np.diag(np.linalg.pinv(H) @ H), 1)
        expected = np.where(estimable, np.diag(np.linalg.pinv(H.T @ H)), np.inf)
        np.testing.assert_allclose(np.diag(at(printed, point)), expected, err_msg=str(point))


def test_no_information_stays_an_infinite_bound_at_the_edge_of_a_range():
    x = stats.FiniteRV("x", {0: q * p + mu * (1 - p), 1: p * (1 - q), 2: (1 - p) * (1 - mu)})
    assert at(sc.Problem([x], [p]).oracle_bound().mse, {p: 0.3, q: 1, mu: 1}) == np.inf
    x = stats.FiniteRV("x", {0: (1 - q) * p, 1: (1 - q) * (1 - p), 2: q})
    assert at(sc.Problem([x], [p]).oracle_bound().mse, {p: 0.3, q: 1}) == np.inf
    with pytest.raises(sc.ModelError, match="becomes impossible"):
        bound("Hardy-Weinberg").evaluate({p: 0, n: 3})


def test_a_difference_is_not_multiplied_out():
    x, y = stats.Normal("x", mu * (B - rho), 1), stats.Normal("y", mu, s)
    printed = sc.Problem([x, y], [mu]).oracle_bound().mse[0]
    plain = sp.lambdify([B, rho, s], printed)
    assert plain(1e9 + 2, 1e9, 0.5) == pytest.approx(1 / 8, rel=1e-14)


@pytest.mark.parametrize(
    ("name", "point"),
    [
        ("one bit", {mu: 30, s: 1, n: 1}),
        ("censored life", {a: 1e-9, c: 1e-9, n: 1}),
        ("gamma shape", {a: 1e9, n: 1}),
        ("von Mises", {a: 1e5, n: 1}),
    ],
)
def test_tails_keep_their_digits(name, point):
    exact = {symbol: sp.Float(str(x), 400) for symbol, x in point.items()}
    expected = float(TEXTBOOK[name][-1].xreplace(exact).evalf(400))
    assert at(bound(name).mse[0], point) == pytest.approx(expected, rel=1e-10)


def test_races_are_closed():
    x, y, z = (stats.Exponential(name, rate) for name, rate in zip("xyz", (a, b, c), strict=True))
    race = sc.Problem([x, y], [a, b]).where(x > y)
    assert race.probability == b / (a + b)
    # In natural parameters, selection adds the Hessian of the log probability.
    fim = sp.diag(1 / a**2, 1 / b**2) + sp.hessian(sp.log(b / (a + b)), (a, b))
    assert not race.fim.has(sp.Integral) and sp.simplify(race.fim - fim).is_zero_matrix
    last = sc.Problem([x, y, z], [a]).where((x > y) & (x > z)).probability
    both = b / (a + b + c) * c / (a + c) + c / (a + b + c) * b / (a + b)  # who is first, then next
    assert sp.lambdify([a, b, c], last)(1e9, 1, 2) == pytest.approx(
        float(both.subs({a: 10**9, b: 1, c: 2})), rel=1e-14
    )
    noise = sc.Sample(stats.Exponential("y", a), n)
    alarm = sc.Problem([x, noise], [a]).where(x > c * noise.mean).probability
    assert sp.lambdify([c, n], alarm)(20.0, 500.0) == pytest.approx(1.04**-500, rel=1e-12)


@pytest.mark.parametrize("shapes", [(2.5, 0.7), (30, 4)])
def test_one_gamma_exceeds_another_by_a_beta_function(shapes):
    x, y = stats.Gamma("x", c, a), stats.Gamma("y", s, b)
    for event, side in [(x > y, laws.f.sf), (x < y, laws.f.cdf)]:
        chance = sc.Problem([x, y], [a, b]).where(event).probability
        expected = side(1.5 * shapes[1] / (2 * shapes[0]), 2 * shapes[0], 2 * shapes[1])
        assert not chance.has(sp.Integral)
        assert at(chance, {a: 2, b: 1.5, c: shapes[0], s: shapes[1]}) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("family", "law", "g"),
    [
        (("Logistic", mu, b), laws.logistic(0.4, 1.5), lambda x: x**4),
        (("StudentT", a), laws.t(2.5), lambda x: sp.log(1 + x**2 / a)),
        (("Beta", a, b), laws.beta(2.5, 1.5), lambda x: x * sp.log(x) * sp.log(1 - x)),
        (("GaussianInverse", a, b), laws.invgauss(2.5 / 1.5, scale=1.5), lambda x: x**3 + 1 / x),
        (("VonMises", mu, a), laws.vonmises(2.5, 0.4), lambda x: sp.sin(x - mu) ** 4),
        (("LogLogistic", a, b), laws.fisk(1.5, scale=2.5), lambda x: sp.log(x) ** 2),
    ],
)
def test_closed_means_agree_with_quadrature(family, law, g):
    x, y, point = getattr(stats, family[0])("x", *family[1:]), sp.Symbol("y"), POINTS[0] | OTHERS
    mean = sc.Problem([x], [family[1]]).cells[0].expect(g(x))
    ends = (0, 2 * np.pi) if family[0] == "VonMises" else law.support()
    f = sp.lambdify(y, g(y).subs(point))
    assert not mean.has(sp.Integral)
    assert at(mean, point) == pytest.approx(integrate.quad(lambda y: f(y) * law.pdf(y), *ends)[0])


def test_an_integral_that_may_diverge_is_not_closed():
    x = stats.LogLogistic("x", a, b)  # its mean is infinite for b <= 1
    assert sc.Problem([x], [a]).cells[0].expect(x).has(sp.Integral)


def test_students_degrees_of_freedom():
    fim, nu = sc.Problem([stats.StudentT("x", a)], [a]).cells[0].fim[0], 3.5
    between = special.polygamma(1, nu / 2) - special.polygamma(1, (nu + 1) / 2)
    assert not fim.has(sp.Integral)
    assert at(fim, {a: nu}) == pytest.approx(
        between / 4 - (nu + 5) / (2 * nu * (nu + 1) * (nu + 3))
    )


@pytest.mark.parametrize("resolve", [lambda f: f.doit(), sp.simplify])
def test_doit_and_simplify_resolve_an_inverse(resolve):
    J = sp.Matrix(5, 5, lambda i, j: rho ** abs(i - j))
    first = sp.eye(5)[:, 0]
    assert sp.cancel(resolve(2 * InverseForm(J, first, first)) - 2 / (1 - rho**2)) == 0
    column = sp.Matrix([sp.cos(w), sp.sin(w)])
    singular = sp.Matrix([[1 - sp.sin(w) ** 2, column[0] * column[1]]] * 2)
    singular[1, :] = column[1] * column.T
    assert sp.simplify(resolve(InverseForm(singular, column, column))) == 1
    assert resolve(InverseForm([[a, a], [a, a]], [1, 0], [1, 0])) == sp.oo


def test_categories_have_closed_ml_estimates():
    def ml(observation, *unknowns):
        return {u: str(e) for u, e in sc.Classical(sc.Problem([observation], unknowns)).ml.items()}

    assert ml(counts(*genotypes)(), p) == {p: "(2*x_0 + x_1)/(2*n)"}
    assert ml(counts(a, b, 1 - a - b)(), a, b) == {a: "x_0/n", b: "x_1/n"}
    alleles = stats.FiniteRV("x", dict(zip((2, 1, 0), genotypes, strict=True)))
    assert ml(sc.Sample(alleles, n), p) == {p: "sum(x)/(2*n)"}
    linkage = sc.Classical(sc.Problem([TEXTBOOK["linkage"][0]()], [p])).ml[p]
    seen = {"n": 197, "x_0": 125, "x_1": 18, "x_2": 20, "x_3": 34}
    root = mpmath.findroot(lambda t: 125 / (2 + t) - 38 / (1 - t) + 34 / t, 0.6)
    assert at(linkage, seen) == pytest.approx(float(root))


def test_a_density_that_vanishes_at_an_end_of_one_of_its_pieces():
    x = stats.Trapezoidal("x", 0, b, 2, 3)
    fim = sc.Problem([x], [b]).where(x > sp.Rational(2, 5)).fim[0]
    # The score is a constant, less 1 / b on the rising side.
    law = laws.trapezoid(1.5 / 3, 2 / 3, scale=3)
    rising = 1 - law.sf(1.5) / law.sf(0.4)
    for printed in fim, sc.explicit(fim):
        assert at(printed, {b: 1.5}) == pytest.approx(rising * (1 - rising) / 1.5**2)
