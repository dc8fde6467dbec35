import ast
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from sympy import stats

import symcrb as sc
from symcrb.moments.formula.conditioned import Conditioned
from symcrb.verification import audit

theta = sp.Symbol("theta", real=True)
r, c = sp.symbols("r c", positive=True)
x = stats.Normal("x", theta, 1)
wait, count = stats.Exponential("w", r), stats.Poisson("k", r)
laplace = stats.Laplace("l", theta, 1)
sample = sc.Sample(wait, 4)
vector = sc.GaussianVector("v", [theta, 2 * theta], [[2, 1], [1, 3]])
A = np.array([[1, 0.6], [0, 0.8], [0.3, -0.2], [0.5, 0.5]])


def selecting(observation, parameter, region):
    return sc.Problem([observation], [parameter], {(parameter,): region, (): sc.otherwise})


@pytest.mark.parametrize(
    ("observation", "parameter", "region", "estimate"),
    [
        (x, theta, abs(x) > c, sp.sign(x) * (abs(x) - c)),
        (x, theta, abs(x - 1) < 1e-4, x),
        (laplace, theta, laplace > c, laplace),
        (count, r, count >= c, count),
        (sample, r, sample.sum(wait) > c, 3 / sample.sum(wait)),
        (vector, theta, vector[0] - vector[1] > c, vector[0]),
    ],
    ids=["soft", "narrow", "kinked", "counts", "sample", "vector"],
)
def test_sound_problems_agree(observation, parameter, region, estimate):
    verdict = selecting(observation, parameter, region).check(estimator={parameter: estimate})
    assert verdict.status == "agrees", verdict


LINEAR = [
    (A, sc.AIC([[0], [0, 1]]), [r]),
    (A, sc.Threshold(c), []),
    (A, sc.Largest(1), []),
    (A, sc.Lasso(c), []),
    (A, sc.OMP(1), []),
    (A * [1, 1j], sc.Threshold(c), []),
    (A, lambda x, c: np.abs(x[:, :2]) > c, []),
]


@pytest.mark.parametrize(("design", "rule", "nuisance"), LINEAR)
def test_linear_problems_agree(design, rule, nuisance):
    problem = sc.linear_problem(design, r, rule, nuisance=nuisance)
    verdict = problem.check({"theta": [1, 1.5], "r": 0.9})
    assert verdict.status == "agrees", verdict


@pytest.mark.parametrize(
    ("observation", "region", "factor"),
    [(x, abs(x) > c, "1.00001"), (vector, vector[0] > c, "1.01")],
    ids=["integrated", "sampled"],
)
def test_a_fault_in_a_reducer_is_caught(observation, region, factor, monkeypatch):
    honest = Conditioned.information
    monkeypatch.setattr(Conditioned, "information", lambda *a: honest(*a) * sp.Rational(factor))
    verdict = selecting(observation, theta, region).check({"theta": 0.5, "c": 1})
    assert verdict.status == "refuted"
    assert "fim" in verdict.reason
    assert verdict.counterexample == {theta: 0.5, c: 1}


def test_a_rule_that_makes_no_choice_is_not_confirmed():
    verdict = selecting(vector, theta, vector[0] > c).check({"theta": 0, "c": 50})
    assert verdict.status == "undecided"


def test_bad_values_are_refused():
    with pytest.raises(sc.ModelError, match="no symbol named"):
        selecting(x, theta, x > c).check({"thetaa": 1})


def test_it_imports_no_derivation():
    trees = [ast.parse(path.read_text()) for path in Path(audit.__file__).parent.glob("*.py")]
    used = {n.module for tree in trees for n in ast.walk(tree) if isinstance(n, ast.ImportFrom)}
    barred = tuple(f"symcrb.{name}" for name in ("moments", "algebra", "problem"))
    assert used
    used -= {"symcrb.moments.bound", "symcrb.moments.estimates"}  # which only name what is asked
    assert not [module for module in used if module.startswith(barred)]


# With no values given

sigma = sp.Symbol("sigma", positive=True)
y = stats.Normal("y", theta, sigma)
pair = sc.GaussianVector("p", [theta, 2 * theta], sigma**2 * sp.Matrix([[2, 1], [1, 3]]))


def plant(monkeypatch, where, factor):
    """A FIM that is wrong only where the condition holds."""
    honest, slip = Conditioned.information, sp.Piecewise((sp.Rational(factor), where), (1, True))
    monkeypatch.setattr(Conditioned, "information", lambda *a: honest(*a) * slip)


@pytest.mark.parametrize(
    "where",
    [
        sigma < 1e-7,
        sigma > 1e7,
        theta > 1e4 * sigma,
        sp.Eq(theta, 0),
        sp.Eq(sigma, 1),
        sp.Eq(c, theta),
    ],
    ids=str,
)
@pytest.mark.parametrize(
    ("observation", "region", "factor"),
    [(y, y > c, "1.001"), (pair, pair[0] > c, "1.5")],
    ids=["integrated", "sampled"],
)
def test_a_fault_at_a_scale_an_offset_or_a_special_value_is_found(
    observation, region, factor, where, monkeypatch
):
    plant(monkeypatch, where, factor)
    verdict = selecting(observation, theta, region).check()
    assert verdict.status == "refuted", verdict
    assert where.subs({s: sp.Rational(v) for s, v in verdict.counterexample.items()})


def test_the_values_that_show_a_fault_are_shrunk(monkeypatch):
    plant(monkeypatch, sp.true, "1.001")
    assert selecting(y, theta, y > c).check().counterexample == {theta: 1, sigma: 1, c: 1}


def delayed(step, start, shape):
    """The energy of noise alone passes this threshold often, so the rule is no guide."""
    samples = [2 * shape(start + j - theta / step) for j in range(6)]
    v = sc.GaussianVector("v", samples, sp.eye(6))
    return selecting(v, theta, sum(entry**2 for entry in v) > 8)


@pytest.mark.parametrize(
    ("step", "start", "shape"),
    [
        (1e-9, 0, lambda z: sp.exp(-(z**2) / 2)),
        (1, 100, lambda z: sp.exp(-(z**2) / 2)),
        (1e-6, 5000, lambda z: 1 / (1 + z**2)),
    ],
    ids=["nanoseconds", "range gate", "slow tails"],
)
def test_a_pulse_is_found_from_the_declaration(step, start, shape, monkeypatch):
    plant(monkeypatch, abs(theta / step - start - 2.5) < 5, "1.5")
    verdict = delayed(step, start, shape).check()
    assert verdict.status == "refuted", verdict
    assert abs(verdict.counterexample[theta] / step - start - 2.5) < 5


@pytest.mark.parametrize(("spread", "threshold"), [(1e-9, 3e-9), (1, 10**5), (1e6, -1e9)])
def test_a_threshold_is_found_from_the_declaration(spread, threshold, monkeypatch):
    z = stats.Normal("z", theta, spread)
    assert selecting(z, theta, z > threshold).check().status == "agrees"
    plant(monkeypatch, abs(theta - threshold) < 3 * spread, "1.001")
    assert selecting(z, theta, z > threshold).check().status == "refuted"


def test_the_audits_own_rounding_refutes_nothing():
    z = stats.Normal("z", theta, 1e-9)
    assert selecting(z, theta, z > 3e-9).check({"theta": -6.923}).status != "refuted"
    assert (
        selecting(laplace, theta, laplace > c).check({"theta": 2e9, "c": 2e9}).status != "refuted"
    )


def test_an_estimator_with_no_mean_refutes_nothing():
    heavy = stats.Pareto("h", 1, r)
    assert selecting(heavy, r, heavy > c).check({"r": 1, "c": 2}, estimator={r: heavy})


def test_threads_give_the_same_verdict():
    def said(_):
        return repr(selecting(x, theta, x > c).check())

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(said, range(2))) == [said(0)] * 2


@settings(max_examples=1, suppress_health_check=[])
@given(st.just(2))
def test_it_works_inside_a_property_test(threshold):
    assert selecting(x, theta, x > threshold).check()
