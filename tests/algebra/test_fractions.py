"""Editing a formula never changes its value."""

import numpy as np
import pytest
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from sympy import stats

import symcrb as sc
from symcrb.algebra.admissible import Admissible
from symcrb.algebra.fractions import factored_forms, lowest_terms

g, a = sp.Symbol("g", real=True), sp.Symbol("a", positive=True)
n = sp.Symbol("n", integer=True, positive=True)
LEAVES = [g, a, n, g - 2, 2 - g, 1 - g / 2, g - a, a - g, n - 1, n + 1, 1 + a, sp.S(3)]
LEAVES += [sp.exp(g), sp.exp(-2 * g), sp.sqrt(a), a**g, abs(g - 2)]
FORMULAS = st.recursive(
    st.sampled_from(LEAVES),
    lambda parts: st.builds(
        lambda join, x, y: join(x, y),
        st.sampled_from([sp.Add, sp.Mul, lambda x, y: x / y, lambda x, y: x - y**2]),
        parts,
        parts,
    ),
    max_leaves=7,
)
POINT = {g: sp.Float("0.371", 60), a: sp.Float("1.913", 60), n: sp.S(7)}


@settings(max_examples=300)
@given(FORMULAS)
def test_every_form_has_the_same_value(formula):
    if not (expected := formula.xreplace(POINT)).is_finite:
        return
    for form in filter(None, (*factored_forms(formula), lowest_terms(formula))):
        found = Admissible().oriented(form).xreplace(POINT)
        assert abs(found - expected) <= 1e-40 * (1 + abs(expected))


@pytest.mark.parametrize(
    ("variable", "information"),
    [
        (stats.Bernoulli("x", (g - 2) ** 2 / 3), 4 / (3 - 1.7**2)),
        (stats.Logistic("x", 0, (1 - g) / 2), (3 + np.pi**2) / (9 * 0.7**2)),
    ],
)
def test_a_difference_that_appears_both_ways_round(variable, information):
    fim = sc.Problem([variable], [g]).given(g).fim[0]
    assert float(fim.subs(g, 0.3)) == pytest.approx(information, rel=1e-12)
