"""One model, declared by its densities and as a linear problem: every call means the same.

x ~ N(theta, sigma) is kept if abs(x) > c. Expected values are SciPy integrals of the definitions.
"""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import sympy as sp
from scipy import integrate, stats
from sympy.stats import Normal

import symcrb as sc

sigma, c = sp.symbols("sigma c", positive=True)
theta, x = sp.symbols("theta_0 x_0", real=True)
THETA, SIGMA, C = 1.5, 0.8, 1.2
AT = {"theta_0": THETA, "sigma": SIGMA, "c": C}
METHODS = ["auto", "quadrature", "sampling"]


def declared():
    return sc.Problem(
        [Normal("x_0", theta, sigma)], [theta], {(theta,): abs(x) > c, (): sc.otherwise}
    )


def linear():
    return sc.linear_problem([[1]], sigma, sc.Threshold(c))


@pytest.fixture(params=[declared, linear], scope="module")
def problem(request):
    return request.param()


def kept(g):
    """E[g(x); abs(x) > c]."""
    ends = [(-np.inf, -C), (C, np.inf)]
    return sum(
        integrate.quad(lambda t: g(t) * stats.norm.pdf(t, THETA, SIGMA), *e)[0] for e in ends
    )


P = kept(np.ones_like)
MEAN = kept(lambda t: t) / P
VARIANCE = kept(lambda t: (t - MEAN) ** 2) / P
FIM, MISSED = VARIANCE / SIGMA**4, (1 - P) * THETA**2
SUMS = {
    "unbiased": (lambda p: p.bound(), P / FIM + MISSED),
    "one cell": (lambda p: p.bound(supports=[(theta,)]), P / FIM),
    "inclusion": (lambda p: p.inclusion_bound(), P / FIM + MISSED),
    "sms": (lambda p: p.sms_bound(), P * SIGMA**2),
    "biased": (lambda p: p.bound(sc.MSL), kept(lambda t: (t - THETA) ** 2) + MISSED),
    "risk": (lambda p: p.risk(sc.MSL), kept(lambda t: (t - THETA) ** 2) + MISSED),
    "written": (lambda p: p.risk({theta: x / 2}), kept(lambda t: (t / 2 - THETA) ** 2) + MISSED),
}


def close(result, field, expected):
    rtol = 0.05 if result.method == "sampling" else 1e-7
    np.testing.assert_allclose(getattr(result, field), expected, rtol=rtol)


def number(formula):
    function = sc.kernel(formula)
    return function(**{symbol.name: AT[symbol.name] for symbol in function.args})


def test_both_kinds_are_the_same_types():
    for make in (
        lambda p: p,
        lambda p: p.given(0),
        lambda p: p.bound(),
        lambda p: p.bound().evaluate(AT),
    ):
        assert type(make(declared())) is type(make(linear()))


@pytest.mark.parametrize("method", METHODS)
def test_a_cell(problem, method):
    cell = problem.given(theta)
    found = cell.evaluate(AT, estimator=sc.MSL, expect=x**2, method=method)
    close(found, "probability", P)
    close(found, "fim", FIM)
    close(found, "crb", 1 / FIM)
    close(found, "expectation", kept(np.square) / P)
    assert abs(found.bias[0, 0] - (MEAN - THETA)) <= 4 * found.error.bias[0, 0] + 1e-8


def test_a_cells_formulas(problem):
    cell = problem.given(0)
    pairs = [
        (cell.probability, P),
        (cell.log_probability, np.log(P)),
        (cell.fim, FIM),
        (cell.crb, 1 / FIM),
        (cell.expect(x), MEAN),
        (cell.bias(sc.MSL), MEAN - THETA),
        (cell.bias_gradient(sc.MSL), VARIANCE / SIGMA**2 - 1),
        (cell.score.subs(x, 2), (2 - MEAN) / SIGMA**2),
        (cell.density.subs(x, 2), stats.norm.pdf(2, THETA, SIGMA) / P),
        (problem.where(abs(x) > c).probability, P),
    ]
    for formula, expected in pairs:
        np.testing.assert_allclose(number(formula), expected, rtol=1e-7)
    assert cell.condition.subs({x: -2, c: 1}) and not cell.condition.subs({x: 0.5, c: 1})


@pytest.mark.parametrize("name", SUMS)
def test_each_bound_and_risk_by_each_method(problem, name):
    make, expected = SUMS[name]
    for method in METHODS:
        close(make(problem).evaluate(AT, method=method), "mse_trace", expected)
    np.testing.assert_allclose(number(make(problem).mse), expected, rtol=1e-7)


def test_the_oracle_and_a_function(problem):
    close(problem.oracle_bound().evaluate(AT), "mse_trace", SIGMA**2)
    close(problem.risk(lambda seen, mask: seen / 2).evaluate(AT), "mse_trace", SUMS["written"][1])


def test_cml_is_integrated():
    one, other = (make().risk(sc.CML).evaluate(AT) for make in (declared, linear))
    assert one.method == other.method == "quadrature"
    assert one.mse_trace == pytest.approx(other.mse_trace, rel=1e-7)


def test_the_topics_take_it(problem):
    np.testing.assert_allclose(number(sc.Classical(problem).crb(theta)), SIGMA**2)
    data = "x" if problem.source.vector_names else "x_0"  # a vector goes under its own name
    posterior = sc.Bayes(problem, {theta: Normal("prior", 0, 1)}).evaluate(
        {data: [2], "sigma": SIGMA}
    )
    assert posterior.mmse == pytest.approx(2 / (1 + SIGMA**2))


def test_it_pickles_after_use_and_passes_its_audit(problem):
    bound = problem.bound(sc.MSL)
    before = bound.evaluate(AT).mse_trace
    assert pickle.loads(pickle.dumps(bound)).evaluate(AT).mse_trace == before
    assert problem.check(AT).status == "agrees"


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda p: p.given(3), "positions run from 0 to 0"),
        (lambda p: p.risk(None), "needs an estimator"),
        (lambda p: p.risk("MSL"), "an estimator is"),
        (lambda p: p.risk({theta: theta}).evaluate(AT), "uses the unknown parameter"),
        (lambda p: p.bound().evaluate(AT | {"sigma": -1}), "sigma must be positive"),
        (lambda p: p.bound().evaluate(AT | {"sigam": 1}), "did you mean sigma"),
        (lambda p: p.bound().evaluate(AT | {"theta_0": "one"}), "theta_0 must be a"),
        (lambda p: p.bound().evaluate(AT, method="exact"), "method must be"),
    ],
)
def test_bad_input_gets_one_message(problem, call, cause):
    with pytest.raises(sc.ModelError, match=cause):
        call(problem)


def test_declaring_does_not_load_the_slow_parts_of_scipy():
    code = "import sys; from symcrb import Problem; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not {"scipy.stats", "scipy.optimize", "hypothesis"} & set(loaded.stdout.split())
