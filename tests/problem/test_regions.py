"""Regions as people write them, against direct integration over intervals found by hand."""

import numpy as np
import pytest
import sympy as sp
from scipy import optimize, special
from sympy import stats

import symcrb as sc
from tests.direct import direct

theta, a = sp.symbols("theta a", real=True)
c, r = sp.symbols("c r", positive=True)
x, k = stats.Normal("x", theta, 1), stats.Poisson("k", r)
FAR = 40
CUBIC = np.sort(np.roots([1, 0, -3, -1.5]))


def assert_cell(result, expected):
    assert result.probability == pytest.approx(expected["probability"], rel=1e-10)
    np.testing.assert_allclose(result.fim, expected["fim"], 1e-9, 1e-13)


# At c = 1.5 and a = -0.5: the region, its intervals, and whether it has a formula.
CONTINUOUS = [
    ((x > a) & (x < c), [(-0.5, 1.5)], True),
    ((x < a) | (x >= c), [(-FAR, -0.5), (1.5, FAR)], True),
    ((x > a) | (x > c), [(-0.5, FAR)], True),
    (~(abs(x - 1) < c), [(-FAR, -0.5), (2.5, FAR)], True),
    (abs(x) > a, [(-FAR, FAR)], True),
    (abs(abs(x) - 2) < c, [(-3.5, -0.5), (0.5, 3.5)], True),
    ((abs(x) > c) | (abs(x) < 0.25), [(-FAR, -1.5), (-0.25, 0.25), (1.5, FAR)], True),
    (sp.Xor(x > a, x > c), [(-0.5, 1.5)], True),
    (x**2.0 > c**2, [(-FAR, -1.5), (1.5, FAR)], True),
    (x**2 - 2 * x < 2 * c, [(-1, 3)], True),
    (x**2 > a, [(-FAR, FAR)], True),
    (x**3 > a / 4, [(-0.5, FAR)], True),
    (x**4 - 5 * x**2 + 4 < 0, [(-2, -1), (1, 2)], True),
    ((x - a) * (x - c) * (x + 2) > 0, [(-2, -0.5), (1.5, FAR)], True),
    (x**3 - 3 * x > 1.5, [CUBIC[:2], (CUBIC[2], FAR)], True),
    (x**3 - 3 * x > c, [CUBIC[:2], (CUBIC[2], FAR)], False),
    (a * x > 1, [(-FAR, -2)], True),
    (1 / x > c, [(0, 1 / 1.5)], True),
    (1 / x > a, [(-FAR, -2), (0, FAR)], True),
    (x / (1 + x**2) > 0.4, [(0.5, 2)], True),
    (sp.exp(x) > c, [(np.log(1.5), FAR)], True),
    (sp.exp(-x) > a, [(-FAR, FAR)], True),
    (2**x < c, [(-FAR, np.log2(1.5))], True),
    (sp.log(1 + x**2) > sp.log(5), [(-FAR, -2), (2, FAR)], True),
    (sp.tanh(x) > a, [(np.arctanh(-0.5), FAR)], True),
    (1 / (1 + sp.exp(-x)) > c / 2, [(np.log(3), FAR)], True),
    (sp.sqrt(abs(x)) > c, [(-FAR, -2.25), (2.25, FAR)], True),
    (sp.Max(x, -2 * x) > c, [(-FAR, -0.75), (1.5, FAR)], True),
    (sp.floor(x) > c, [(2, FAR)], True),
    (sp.Contains(x, sp.Interval(a, 1)), [(-0.5, 1)], True),
    (sc.Phi(x) > c / 2, [(special.ndtri(0.75), FAR)], False),
    (x + sp.exp(x) > c, [(optimize.brentq(lambda y: y + np.exp(y) - 1.5, 0, 1), FAR)], False),
    (sp.sin(x) > 0, [(2 * j * np.pi, (2 * j + 1) * np.pi) for j in range(-3, 3)], False),
]


@pytest.mark.parametrize(("region", "intervals", "closed"), CONTINUOUS, ids=str)
def test_continuous_regions(region, intervals, closed):
    values = {"theta": 0.3, "a": -0.5, "c": 1.5}
    values = {name: v for name, v in values.items() if region.has(sp.Symbol(name, **_kind(name)))}
    cell = sc.Problem([x], [theta], {(theta,): region, (): sc.otherwise}).given(theta)
    expected = direct(x, [theta], values, intervals)
    assert cell.evaluate(values).method == ("formula" if closed else "quadrature")
    for method in ("auto", "quadrature"):
        assert_cell(cell.evaluate(values, method=method), expected)


def _kind(name):
    return {"positive": True} if name == "c" else {"real": True}


DISCRETE = [
    (k > c, 2.0, [(3, 60)]),
    (k >= c, 2.0, [(2, 60)]),
    (k > c, 2.5, [(3, 60)]),
    (k >= c, 2.5, [(3, 60)]),
    (k < c, 2.0, [(0, 1)]),
    (k <= c, 2.5, [(0, 2)]),
    (sp.Eq(k, c), 3.0, [(3, 3)]),
    (sp.Ne(k, c), 3.0, [(0, 2), (4, 60)]),
    (sp.Ne(k, c), 2.5, [(0, 60)]),
    (sp.Eq(k, 0) | (k > c), 4, [(0, 0), (5, 60)]),
    (abs(k - 3) >= c, 2, [(0, 1), (5, 60)]),
    (k**2 > c, 9, [(4, 60)]),
    (k**2 >= c, 9, [(3, 60)]),
    (k / 10 > c, 0.3, [(4, 60)]),
    (k / 10 >= c, 0.7, [(7, 60)]),
    (k / 10 >= c, 0.1, [(1, 60)]),
    (k**3 + k > c, 30, [(4, 60)]),
    (sp.Eq(k % 2, 0) & (k > c), 1, [(j, j) for j in range(2, 60, 2)]),
]


@pytest.mark.parametrize(("region", "level", "intervals"), DISCRETE, ids=str)
def test_discrete_regions(region, level, intervals):
    cell = sc.Problem([k], [r], {(r,): region, (): sc.otherwise}).given(r)
    values = {"r": 2.5, "c": level}
    expected = direct(k, [r], values, intervals, discrete=True)
    for method in ("auto", "quadrature"):
        assert_cell(cell.evaluate(values, method=method), expected)


def test_a_narrow_dip_of_an_unsolved_condition_is_found():
    cell = sc.Problem([x], [theta]).where((x - 1) ** 2 * (2 + sp.cos(x)) < c)
    half = np.sqrt(1e-10 / (2 + np.cos(1)))
    result = cell.evaluate({"theta": 0, "c": 1e-10})
    assert result.probability == pytest.approx(2 * half * np.exp(-0.5) / np.sqrt(2 * np.pi), 1e-8)
    with pytest.raises(sc.NoFormulaError, match="evaluate"):
        _ = cell.fim


@pytest.mark.parametrize(
    ("mean", "lo", "hi", "log_probability", "fim"),
    [
        (1e6, 0, 1000, None, 1.002003003998982e-12),
        (0, 0, 1e-20, -46.97064039308559, 8.333333333333333e-42),
        (0, 1, 1 + 2.0**-20, None, 7.579122514773828e-14),
    ],
)
@pytest.mark.parametrize("method", ["formula", "quadrature"])
def test_far_and_narrow_intervals(mean, lo, hi, log_probability, fim, method):
    """The values are from the closed form in high-precision arithmetic."""
    cell = sc.Problem([x], [theta]).where((x >= a) & (x <= c))
    result = cell.evaluate({"theta": mean, "a": lo, "c": hi}, method=method)
    assert result.fim[0, 0] == pytest.approx(fim, rel=1e-10, abs=0)
    if log_probability is not None:
        assert result.log_probability == pytest.approx(log_probability, rel=1e-10)


@pytest.mark.parametrize("method", ["formula", "quadrature"])
def test_an_empty_cell_adds_nothing(method):
    problem = sc.Problem([x], [theta], {(theta,): (x > c) & (x < a), (): sc.otherwise})
    values = {"theta": 2, "c": 1, "a": [0, 1, 3]}
    cell = problem.given(theta).evaluate(values, method=method)
    assert cell.probability[:2].tolist() == [0, 0]
    assert np.isnan(cell.fim[:2]).all()
    bound = problem.bound(sc.MSL).evaluate(values, method=method)
    np.testing.assert_allclose(bound.mse_trace[:2], 4, 1e-12)
    assert bound.msse_trace[:2].tolist() == [0, 0]
    assert bound.msse_trace[2] > 0


def test_boolean_combinations_of_independent_variables():
    y = stats.Exponential("y", r)
    problem = sc.Problem([x, y], [theta, r])
    values = {"theta": 0.3, "r": 2.0, "c": 1.5}
    parts = [
        (direct(x, [theta], values, on_x), direct(y, [r], values, on_y))
        for on_x, on_y in [([(-FAR, -1.5), (1.5, FAR)], [(0, FAR)]), ([(-1.5, 1.5)], [(1, FAR)])]
    ]
    weights = np.array([u["probability"] * v["probability"] for u, v in parts])
    means = np.array([[u["score_mean"][0], v["score_mean"][0]] for u, v in parts])
    within = np.average([[u["fim"][0, 0], v["fim"][0, 0]] for u, v in parts], 0, weights)
    fim = np.diag(within) + np.cov(means.T, aweights=weights, bias=True)
    for method in ("formula", "quadrature"):
        result = problem.where((abs(x) > c) | (y > 1)).evaluate(values, method=method)
        assert_cell(result, {"probability": weights.sum(), "fim": fim})


def test_a_cut_far_from_the_mass():
    y = sp.Symbol("y")
    u = stats.ContinuousRV(y, r / sp.cosh(r * y) / sp.pi)
    result = sc.Problem([u], [r]).where(u < c).evaluate({"r": 1, "c": [1e7, 1e24]})
    np.testing.assert_allclose(result.probability, 1, 1e-10)


def test_two_far_tails_at_once():
    other = stats.Normal("y", theta, 1)
    cell = sc.Problem([x, other], [theta]).where((x < -6) & (other < -6))
    assert cell.evaluate({"theta": 0}).probability == pytest.approx(special.ndtr(-6) ** 2, 1e-12, 0)


def test_an_event_that_moves_has_a_probability_but_no_information():
    cell = sc.Problem([x], [theta]).where(abs(x - theta) < c)
    result = cell.evaluate({"theta": 3, "c": 1.96}, expect=x)
    assert result.probability == pytest.approx(2 * special.ndtr(1.96) - 1, rel=1e-12)
    assert result.expectation == pytest.approx(3, rel=1e-12)
    for source in (cell, result):
        with pytest.raises(sc.RegularityError, match="moves with a parameter"):
            _ = source.fim
