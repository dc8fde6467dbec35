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


t, b = sp.symbols("t b", real=True)
HALF_LINE, NEXT = (t, 0, sp.oo), 17 + sp.Rational(1, 10**6)
# The formula, the integral or sum, a range, and where that converges by the textbook's tests.
DIVERGING = {
    "Laplace": (1 / b, sp.Integral(sp.exp(-b * t), HALF_LINE), (-5, 5), b > 0),
    "geometric": (1 / (1 - b), sp.Sum(b**k, (k, 0, sp.oo)), (0, 3), b < 1),
    "alternating": (1 / (1 - b), sp.Sum(b**k, (k, 0, sp.oo)), (-1.0001, 0.5), b > -1),
    "oscillating": (
        1 / (1 + b**2),
        sp.Integral(sp.exp(-b * t) * sp.sin(t), HALF_LINE),
        (-0.001, 5),
        b > 0,
    ),
    "at the origin": (
        sp.gamma(b),
        sp.Integral(t ** (b - 1) * sp.exp(-t), HALF_LINE),
        (-0.5, 5),
        b > 0,
    ),
    "at a pole": (2 / (b**2 - 1), sp.Integral((t - b) ** -2, (t, -1, 1)), (0, 9), b > 1),
    "slowly": (sp.zeta(b), sp.Sum(k**-b, (k, 1, sp.oo)), (0.999, 5), b > 1),
    "against a complex value": (
        1 / sp.sqrt(1 - 2 * b),
        sp.Integral(sp.exp(b * t**2) * sc.phi(t), (t, -sp.oo, sp.oo)),
        (-sp.oo, sp.oo),
        2 * b < 1,
    ),
    "in a window": (
        1 / ((b - 17) * (b - NEXT)),
        sp.Integral(sp.exp(-(b - 17) * (b - NEXT) * t), HALF_LINE),
        (-sp.oo, sp.oo),
        (b < 17) | (b > NEXT),
    ),
}


@pytest.mark.parametrize("name", DIVERGING)
def test_a_side_that_diverges_is_refuted(name):
    formula, total, ends, converges = DIVERGING[name]
    verdict = sc.verify(formula, total, ranges={b: ends})
    assert verdict.status == "refuted", verdict
    assert not converges.subs(verdict.counterexample)
    assert "diverges" in repr(verdict)


@pytest.mark.parametrize("name", ["Laplace", "geometric", "at the origin"])
def test_it_holds_where_it_converges(name):
    formula, total, ends, converges = DIVERGING[name]
    assert sc.verify(formula, total, ranges={b: ends}, assume=converges)


def test_divergence_in_text_and_with_no_symbols():
    assert not sc.verify(r"\int_0^\infty e^{-a t} \, dt = \frac{1}{a}", ranges={"a": (-5, 5)})
    assert sc.verify(r"\sum_{k=0}^{\infty} (-1)^k = 1/2").status == "refuted"
    assert sc.verify(0, sp.Integral(t / (1 + t**2), (t, -sp.oo, sp.oo))).status == "refuted"


def test_only_the_greater_side_may_be_infinite():
    total = sp.Integral(sp.exp(-b * t), HALF_LINE)
    assert sc.verify(total <= 2 / abs(b)).status == "refuted"
    assert sc.verify(total >= 1 / (1 + abs(b)))


def test_mass_that_lies_far_out_is_not_divergence():
    """With log t for a variable, it is a gamma integral. For a small a, float64 cannot tell."""
    assert sc.verify(a**-2, sp.Integral(sp.log(t) / t ** (1 + a), (t, 1, sp.oo)))
