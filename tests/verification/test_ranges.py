"""A model's formulas are verified over the range of its parameters, and nothing else is."""

import pickle

import pytest
import sympy as sp
from sympy import stats

import symcrb as sc

p, q, rho, sigma, size = sp.symbols("p q rho sigma size", real=True)
r = sp.Symbol("r", positive=True)
n = sp.Symbol("n", integer=True, positive=True)
EQUICORRELATED = sp.Matrix(5, 5, lambda i, j: 1 if i == j else rho)


def bound(observation, parameter):
    return sc.Classical(sc.Problem([observation], [parameter])).crb(parameter)


def bernoulli():
    return bound(sc.Sample(stats.Bernoulli("x", r), n), r)


# The textbook's bounds. Each is given a factor |u| / u, which is 1 only within the range.
FAMILIES = {
    "Bernoulli": (sc.Sample(stats.Bernoulli("x", p), n), p, p * (1 - p) / n, p * (1 - p)),
    "binomial": (stats.Binomial("x", size, p), p, p * (1 - p) / size, p * (1 - p) * size),
    "geometric": (stats.Geometric("x", p), p, p**2 * (1 - p), p * (1 - p)),
    "negative binomial": (stats.NegativeBinomial("x", r, p), p, p**2 * (1 - p) / r, 1 - p),
    "beta": (stats.Beta("x", p, 1), p, p**2, p),
    "normal": (stats.Normal("x", 0, sigma), sigma, sigma**2 / 2, sigma),
    "three outcomes": (
        stats.FiniteRV("x", {0: p, 1: q, 2: 1 - p - q}),
        p,
        p * (1 - p - q) / (1 - q),
        1 - p - q,
    ),
    "correlation": (
        sc.GaussianVector("x", [0, 0], [[1, rho], [rho, 1]]),
        rho,
        (1 - rho**2) ** 2 / (1 + rho**2),
        1 - rho**2,
    ),
    "equal correlations": (
        sc.GaussianVector("x", [p] * 5, EQUICORRELATED),
        p,
        (1 + 4 * rho) / 5,
        (1 + 4 * rho) * (1 - rho),
    ),
}


@pytest.mark.parametrize("name", FAMILIES)
def test_a_claim_need_hold_only_within_the_range(name):
    observation, parameter, textbook, margin = FAMILIES[name]
    truth = bound(observation, parameter)
    assert sc.verify(textbook * abs(margin) / margin, truth)
    verdict = sc.verify(sp.Piecewise((textbook, margin > 0.001), (0, True)), truth)
    assert verdict.status == "refuted"
    assert 0 < margin.subs(verdict.counterexample) <= 0.001


def test_the_textbook_bernoulli_bound():
    verdict = sc.verify("r*(1 - r)/n", bernoulli())
    assert verdict
    assert "r < 1" in repr(verdict)
    wrong = sc.verify("r*(1 + r)/n", bernoulli())
    assert 0 < wrong.counterexample[r] < 1


def test_cells_bounds_entries_and_definitions_know_it():
    problem = sc.Problem([sc.Sample(stats.Bernoulli("x", r), n)], [r])
    cell = problem.given(r)
    for truth in (cell.crb, cell.crb[0, 0], problem.bound().mse):
        assert sc.verify("r |1 - r| / n", truth)
    assert sc.verify(cell.fim[0] >= 4 * n)
    assert sc.verify("J r (1 - r) = n", definitions={"J": cell.fim[0]})


def test_a_whole_number_of_trials():
    truth = bound(stats.Binomial("x", size, p), p)
    assert sc.verify(p * (1 - p) / sp.floor(size), truth)


def test_the_users_ranges_narrow_it_further():
    assert sc.verify("min(r, 1/2) (1 - r)/n", bernoulli(), ranges={r: (-3, 0.5)})
    with pytest.raises(sc.ModelError, match="model needs"):
        sc.verify("r*(1 - r)/n", bernoulli(), ranges={r: (2, 3)})


def test_an_equal_formula_is_an_ordinary_one():
    derived, typed = bound(stats.Geometric("x", r), r), r**2 * (1 - r)
    assert (derived, type(derived), hash(derived)) == (typed, sp.Mul, hash(typed))
    assert pickle.loads(pickle.dumps(derived)) == typed
    assert sc.verify(abs(typed), derived)
    assert sc.verify(abs(typed), typed).counterexample[r] > 1
    poisson = bound(sc.Sample(stats.Poisson("x", r), n), r)
    assert sc.verify("min(r, 1)/n", poisson).status == "refuted"


def test_a_symbol_that_the_formula_does_not_hold():
    x = stats.Normal("x", p, sigma)
    classical = sc.Classical(sc.Problem([x], [p, sigma]))
    assert classical.unbiased(2 * x, p + sigma).status == "refuted"
