import pickle
import subprocess
import sys

import numpy as np
import pytest
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import symcrb as sc
from symcrb.special import NormalGap

x, y = sp.symbols("x y", real=True)
s = sp.Symbol("s", positive=True)
k, n = sp.symbols("k n", integer=True, positive=True)
z = sp.Symbol("z", complex=True)
GUDERMANNIAN = sp.asin(sp.tanh(x)), sp.atan(sp.sinh(x))


@pytest.mark.parametrize(
    ("claim", "truth", "options", "status"),
    [
        (sc.Phi(x) + sc.Phi(-x), 1, {}, "proved"),
        (sp.sin(2 * x), 2 * sp.sin(x) * sp.cos(x), {}, "proved"),
        (abs(x), x, {"ranges": {x: (0, 9)}}, "proved"),
        (x**2 + y**2, 1, {"assume": sp.Eq(x**2 + y**2, 1)}, "proved"),
        (0.5 * x, x / 2, {}, "proved"),
        (*GUDERMANNIAN, {"ranges": {x: (-50, 50)}}, "agrees"),
        (sp.sin(x) / x, sp.sinc(x), {}, "agrees"),
        (sp.atan(x) + sp.atan(1 / x), sp.sign(x) * sp.pi / 2, {}, "agrees"),
        (abs(x - y), x - y, {"assume": x > y + 1000}, "agrees"),
        (sp.Sum(k, (k, 1, n)), n * (n + 1) / 2, {"ranges": {n: (1, 30)}}, "agrees"),
        (0.398942 * sp.exp(-(x**2) / 2), sc.phi(x), {}, "agrees"),
        (x / np.sqrt(3), x / sp.sqrt(3), {}, "agrees"),
        (0.398952 * sp.exp(-(x**2) / 2), sc.phi(x), {}, "refuted"),
        (0.333 * x, x / 3, {}, "refuted"),
        (x + sp.exp(-(x**2) - 500), x, {}, "refuted"),
        (2 * sp.log(x), sp.log(x**2), {}, "refuted"),
        (z**2, abs(z) ** 2, {}, "refuted"),
        (y, sp.sqrt(1 - x**2), {"assume": sp.Eq(x**2 + y**2, 1)}, "refuted"),
        (sp.Min(s, 10**7), s, {}, "refuted"),
        (sp.Piecewise((0, (abs(x - 7.3) < 1e-4) & (s > 500)), (x, True)), x, {}, "refuted"),
        (x, x, {"assume": (x > y) & (y > x + 1)}, "undecided"),
        (sp.Function("f")(x), x, {}, "undecided"),
        (sp.exp(x) >= 1 + x, None, {}, "agrees"),
        (sp.exp(x) > 1 + x, None, {}, "refuted"),
        (x**2 + y**2 >= 2 * x * y, None, {}, "proved"),
        ((x - 3.7) ** 2 + (y + 1.9) ** 2 >= 1e-7, None, {}, "refuted"),
        ("[[1, x], [x, 1]] >= 0", None, {"ranges": {x: (-1, 1)}}, "agrees"),
        ("[[1, x], [x, 1]] >= 0", None, {"ranges": {x: (0, 1.001)}}, "refuted"),
    ],
    ids=str,
)
def test_status(claim, truth, options, status):
    verdict = sc.verify(claim, truth, **options)
    assert verdict.status == status
    assert bool(verdict) == (status in ("proved", "agrees"))
    assert (verdict.counterexample is not None) == (status == "refuted")


@pytest.mark.parametrize(
    ("claim", "truth", "said"),
    [
        (sp.exp(-(x**2) / 2), sc.phi(x), "factor of sqrt(2)*sqrt(pi)"),
        (sc.Phi(x) / s, sc.Phi(x) / s**2, "factor of s"),
        (1 + x * sc.phi(x), 1 - x * sc.phi(x), "the term x*phi(x)"),
        (1 + sc.Phi(x) / s, 1 + sc.Phi(x) / s**2, "the power of s should be -2"),
        (sp.Matrix([[1, x], [y, 2]]), sp.Matrix([[1, y], [x, 2]]), "transposed"),
        (sp.Matrix([[x, y]]), sp.Matrix([x, y]), "transposed"),
        (x, sp.sqrt(x**2), "holds for x > 0"),
    ],
    ids=str,
)
def test_diagnosis(claim, truth, said):
    assert said in sc.verify(claim, truth).diagnosis


def test_a_refutation_is_simple_and_names_the_entries():
    verdict = sc.verify(sp.Matrix([[s, abs(x)], [0, 1]]), sp.Matrix([[s, x], [0, 1]]))
    assert verdict.counterexample == {s: 1, x: -1}
    assert verdict.entries == ((0, 1),)
    assert [side[0, 1] for side in verdict.values] == [1, -1]
    assert "claim 1, truth -1" in repr(verdict)
    assert verdict._repr_markdown_().startswith("**refuted**")
    assert repr(pickle.loads(pickle.dumps(verdict))) == repr(verdict)


def test_a_chain_names_its_first_bad_step():
    assert sc.verify([(x + 1) ** 2, x**2 + 2 * x + 1, x**2 + 1, x]).step == 2
    assert sc.verify("(x + 1)^2 = x^2 + 2x + 1 >= 2x", ranges={x: (-9, 9)}).status == "proved"
    assert sc.verify("J = x x = x^2", x**3).step == 0


def test_the_assertion_helper():
    assert sc.assert_verified(x + x, 2 * x).status == "proved"
    with pytest.raises(AssertionError, match="extra factor of 2"):
        sc.assert_verified(2 * x, x)


@settings(max_examples=2, suppress_health_check=[])
@given(st.integers(100, 999))
def test_it_works_inside_a_property_test(seed):
    assert sc.verify(sp.Max(x, -x), abs(x), seed=seed).status == "agrees"


def test_a_seed_repeats_in_a_new_process_which_writes_no_file(tmp_path):
    claim = "sc.verify('sin(x) < 0.9999 + 1/x^2', ranges={'x': (1, 1e6)}, seed=3).counterexample"
    whole_search = "sc.verify('max(x, -x)', '|x|', ranges={'x': (-9, 9)}, seed=3)"
    script = f"import symcrb as sc; {whole_search}; print({claim})"
    run = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert run.stdout.strip() == str(eval(claim)) != "None"
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("claim", "truth", "options", "said"),
    [
        (x == y, None, {}, "Python value"),
        (x, None, {}, "give the truth"),
        (x > 0, 1, {}, "no truth"),
        (sp.Symbol("x"), x, {}, "two different symbols"),
        (sp.eye(2), x, {}, "2 x 2"),
        (x, x, {"ranges": {x: (2, 1)}}, "rise"),
        (s, s, {"ranges": {s: (-2, -1)}}, "no value"),
        (x, x, {"ranges": {"xx": (0, 1)}}, "does not hold"),
        ("a", x, {"definitions": {"a": "b", "b": "a"}}, "leads back"),
    ],
    ids=str,
)
def test_bad_input(claim, truth, options, said):
    with pytest.raises(sc.ModelError, match=said):
        sc.verify(claim, truth, **options)


def test_a_probability_far_below_any_double_is_not_taken_for_zero():
    level = sp.Symbol("level", positive=True)
    tails = sp.exp(NormalGap(0, 0, 1, -level, level))
    assert sc.kernel(tails).precise(20, level=10**11) > 0
    claim = sp.erfc(level / sp.sqrt(2)) * (sp.sin(level) ** 2 + sp.cos(level) ** 2)
    assert sc.verify(claim, tails, ranges={level: (1e9, 1e12)}, seed=2)


def test_a_zero_float():
    assert sc.verify(sp.Float("0.000000000", 9), 0)
