import ast
import os
from pathlib import Path

import numpy as np
import pytest
import sympy as sp
from sympy import stats

import symcrb as sc
from symcrb.symbolic.conditioned import Conditioned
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


@pytest.mark.parametrize(
    ("design", "rule", "nuisance"), LINEAR[: None if os.getenv("THOROUGH") else 1]
)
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
    barred = tuple(f"symcrb.{name}" for name in ("symbolic", "numeric", "algebra", "problem"))
    assert used
    assert not [module for module in used if module.startswith(barred)]
