"""Claims that fail only in a narrow window, at any offset and scale."""

import pytest
import sympy as sp
from hypothesis import given
from hypothesis import strategies as st

import symcrb as sc

x, y, w = sp.symbols("x y w", real=True)
s = sp.Symbol("s", positive=True)
n = sp.Symbol("n", integer=True, positive=True)
R, TEN = sp.Rational, sp.Integer(10)
BUMP = R(8, 5) * sp.exp(-(10**6) * (x - 50) ** 2)  # it passes pi / 2


def window(u, low, width):
    return sp.Max(0, (u - low) * (low + width - u))


def differs_at(point, claim, truth):
    """By sympy's own arithmetic on exact numbers."""
    return abs((claim - truth).subs(point).evalf(30, maxn=500, chop=1e-200)) > 0


FALSE = {
    "quadratic": (abs((x - 17) * (x - 18)), (x - 17) * (x - 18), {}),
    "irrational centre": (sp.sign(sp.expand((x - 1000 * sp.pi) ** 2) - TEN**-9), 1, {}),
    "stairs": (sp.floor(x + TEN**-9), sp.floor(x), {x: (100, 200)}),
    "stairs on a peak": (sp.floor((1 + TEN**-6) * sp.exp(-((x - 500) ** 2))), 0, {}),
    "arcsine": (sp.asin(sp.sin(BUMP)), BUMP, {}),
    "arctangent, far out": (sp.atan(sp.tan(x / 10**15)), x / 10**15, {}),
    "arctangents, in a corner": (
        sp.atan(x) + sp.atan(y),
        sp.atan((x + y) / (1 - x * y)),
        {x: (0, 1.001), y: (0, 1.001)},
    ),
    "arccosine, at the end": (sp.acos(sp.cos(x)), x, {x: (0, 3.1416)}),
    "crest of a wave": (sp.Min(sp.sin(x), 1 - TEN**-10), sp.sin(x), {x: (1000, 1010)}),
    "least of gamma": (abs(sp.gamma(s) - R("0.88561")), sp.gamma(s) - R("0.88561"), {}),
    "in the logarithm": (sp.Piecewise((1, abs(sp.log(s) - 40) < TEN**-20), (0, True)), 0, {}),
    "one integer": (abs((n - 5000) * (n - 5002)), (n - 5000) * (n - 5002), {}),
    "box": (window(x, 17, TEN**-2) * window(y, -4000, 1) * window(w, 10**6, 1), 0, {}),
    "sheared box": (window(x - y, 5, TEN**-3) * window(y, 40, TEN**-2), 0, {}),
    "ellipse": (sp.Max(0, TEN**-6 - (x - y) ** 2 - (x + y - 100) ** 2 / 100), 0, {}),
    "diamond": (sp.Max(0, TEN**-3 - abs(x - y) - abs(x + y - 400)), 0, {}),
}


@pytest.mark.parametrize("name", FALSE)
def test_a_claim_that_fails_in_a_window_is_refuted(name):
    claim, truth, ranges = FALSE[name]
    verdict = sc.verify(claim, truth, ranges=ranges)
    assert verdict.status == "refuted", verdict
    assert differs_at(verdict.counterexample, claim, truth)


FORMS = [
    lambda u: (abs(u), u),
    lambda u: (sp.sign(u) * u, u),
    lambda u: (sp.Max(u, 0), u),
    lambda u: (sp.sqrt(sp.expand(u**2)), u),
    lambda u: (sp.Piecewise((u, u >= 0), (0, True)), u),
    lambda u: (sp.log(u), sp.log(u**2) / 2),
    lambda u: (sp.Heaviside(u) * u, u),
]


@given(
    st.sampled_from(FORMS),
    st.integers(-999, 999),
    st.integers(-12, 12),
    st.integers(-12, 12),
    st.booleans(),
)
def test_any_offset_and_width(form, digits, place, size, is_expanded):
    """The quadratic is negative exactly between its roots, and there the two sides part."""
    low, width = digits * TEN**place, TEN**size
    quadratic = (x - low) * (x - low - width)
    claim, truth = form(sp.expand(quadratic) if is_expanded else quadratic)
    verdict = sc.verify(claim, truth)
    assert verdict.status == "refuted", verdict
    assert low < verdict.counterexample[x] < low + width
    assert sc.verify(claim, truth, ranges={x: (low + width, sp.oo)})


@pytest.mark.parametrize(
    ("claim", "truth", "ranges"),
    [
        (sp.floor(x) + sp.floor(x + R(1, 2)), sp.floor(2 * x), {}),
        (abs(x**2 - x * y + y**2 + 1), x**2 - x * y + y**2 + 1, {}),
        (sp.atan(x) + sp.atan(y), sp.atan((x + y) / (1 - x * y)), {x: (-1, 1), y: (-1, 1)}),
        (sp.acos(sp.cos(x)), x, {x: (0, sp.pi)}),
        (x / abs(x), sp.sign(x), {}),
    ],
    ids=str,
)
def test_branches_that_match_are_confirmed(claim, truth, ranges):
    assert sc.verify(claim, truth, ranges=ranges)
