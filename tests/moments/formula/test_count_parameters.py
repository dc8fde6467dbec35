"""Counts whose chance of success is any expression, against sums of SciPy's masses."""

import numpy as np
import pytest
import sympy as sp
from scipy import stats as laws
from sympy import stats

import symcrb as sc

g, k = sp.Symbol("g", real=True), sp.Symbol("k", integer=True)
N = sp.Symbol("N", integer=True, positive=True)
CHANCES = [
    (1 + g) / 2,
    (1 - sp.tanh(g)) / 2,
    g * (1 - g),
    (g - 1) / (g - 3),
    sp.sqrt(1 - g),
    1 - (1 - g) ** 3,
    sp.cos(g) ** 2,
]
FAMILIES = {
    "binomial": (lambda p: stats.Binomial("x", 9, p), lambda p: laws.binom(9, p)),
    "negative": (lambda p: stats.NegativeBinomial("x", 3, p), lambda p: laws.nbinom(3, p)),
    "by hand": (
        lambda p: stats.DiscreteRV(k, p * (1 - p) ** k, sp.S.Naturals0),
        lambda p: laws.geom(p, loc=-1),
    ),
}


@pytest.mark.parametrize("chance", CHANCES, ids=str)
@pytest.mark.parametrize("family", FAMILIES)
def test_the_information_with_and_without_selection(family, chance):
    declare, law = FAMILIES[family]
    x, values = declare(chance), np.arange(10 if family == "binomial" else 400)
    problem, at = sc.Problem([x], [g]), sp.lambdify(g, chance)
    scores = (law(at(0.3 + 1e-5)).logpmf(values) - law(at(0.3 - 1e-5)).logpmf(values)) / 2e-5
    for cell, kept in (problem.given(g), True), (problem.where(x > 1), values > 1):
        expected = np.cov(scores, aweights=law(at(0.3)).pmf(values) * kept, bias=True)
        assert cell.evaluate({g: 0.3}, method="formula").fim[0, 0] == pytest.approx(expected)


def test_a_ramsey_fringe_at_the_caesium_frequency():
    nominal, detuning, contrast = 9_192_631_770, 2.0**-10, sp.Symbol("C", positive=True)
    x = stats.Binomial("x", N, (1 + contrast * sp.sin(sp.pi * (g - nominal))) / 2)
    bound, phase = sc.Problem([x], [g]).oracle_bound(), np.pi * detuning
    expected = (1 - (0.9 * np.sin(phase)) ** 2) / (1e6 * (0.9 * np.pi * np.cos(phase)) ** 2)
    found = bound.evaluate({g: nominal + detuning, contrast: 0.9, N: 10**6}).mse_trace
    plain = sp.lambdify([g, contrast, N], bound.mse[0])(nominal + detuning, 0.9, 10**6)
    assert [found, plain] == pytest.approx([expected] * 2, rel=1e-12, abs=0)


# The second is Edgeworth's series, to the skewness, with a correction for continuity.
@pytest.mark.parametrize(
    ("trials", "chance"), [(1000, laws.binom.sf(300, 1000, 0.3)), (10**9, 0.49998439987476)]
)
def test_a_large_number_of_trials_is_never_listed(trials, chance):
    x, level = stats.Binomial("x", trials, g), 3 * trials // 10
    problem = sc.Problem([x], [g], {(g,): x > level, (): sc.otherwise})
    found = problem.given(g).evaluate({g: 0.3}).probability
    assert found == pytest.approx(chance, rel=1e-9)
    assert problem.fit({"x": level + 7}).estimate(sc.MSL) == pytest.approx(0.3 + 7 / trials, 1e-14)
    assert trials > 1000 or problem.check({g: 0.3})
