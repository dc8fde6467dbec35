"""Claims that hold an integral or a sum, for which there is no proof by algebra."""

import pytest
import sympy as sp

import symcrb as sc

u, theta = sp.symbols("u theta", real=True)
a, c, p = sp.symbols("a c p", positive=True)
k = sp.Symbol("k", integer=True)
CLAIMS = {
    "gamma tail": (sp.Integral(u ** (a - 1) * sp.exp(-u), (u, c, sp.oo)), sp.uppergamma(a, c), {}),
    "normal moment": (
        sp.Integral(u * sc.phi(u - theta), (u, c, sp.oo)),
        theta * sc.Phi(theta - c) + sc.phi(c - theta),
        {},
    ),
    "Student tail": (
        sp.Integral((2 + u**2) ** sp.Rational(-3, 2), (u, c, sp.oo)),
        (1 - c / sp.sqrt(c**2 + 2)) / 2,
        {},
    ),
    "logarithmic series": (
        sp.Sum(p**k / k, (k, 3, sp.oo)),
        -sp.log(1 - p) - p - p**2 / 2,
        {p: (0, 1)},
    ),
}


@pytest.mark.parametrize("name", CLAIMS)
def test_a_true_claim_agrees(name):
    total, closed_form, ranges = CLAIMS[name]
    verdict = sc.verify(closed_form, total, ranges=ranges)
    assert verdict.status == "agrees", verdict
    assert not verdict.notes


@pytest.mark.parametrize("name", CLAIMS)
def test_a_slip_too_small_for_float64_is_refuted(name):
    total, closed_form, ranges = CLAIMS[name]
    verdict = sc.verify(closed_form * (1 + sp.Rational(1, 10**25)), total, ranges=ranges)
    assert verdict.status == "refuted", verdict


def test_a_slip_on_part_of_the_domain_is_refuted():
    total, closed_form, _ = CLAIMS["normal moment"]
    verdict = sc.verify(closed_form.subs(theta, abs(theta)), total)
    assert verdict.status == "refuted", verdict
    assert verdict.counterexample[theta] < 0
