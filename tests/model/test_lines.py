"""Where a line meets a rule's cell, against the rule's plain definition at many points of it."""

from itertools import combinations

import numpy as np
import pytest
import sympy as sp

import symcrb as sc
from symcrb.model.linear.observed import Observed
from symcrb.model.linear.rules.rule import Data

sigma = sp.Symbol("sigma", positive=True)
SUBSETS = [s for k in range(4) for s in combinations(range(5), k)]
RULES = {
    "threshold": lambda unit: sc.Threshold(1.2 * unit),
    "largest": lambda unit: sc.Largest(2),
    "signed": lambda unit: sc.Largest(2, signed=True),
    "lasso": lambda unit: sc.Lasso(0.6 * unit),
    "omp": lambda unit: sc.OMP(3),
    "stepwise": lambda unit: sc.Stepwise(1.5),
    "stepwise, sigma unknown": lambda unit: sc.Stepwise(1.5),
    "aic": lambda unit: sc.AIC(SUBSETS),
    "aic, sigma unknown": lambda unit: sc.AIC(SUBSETS),
}


def designs():
    rng = np.random.default_rng(5)
    A = rng.standard_normal((9, 6)) / 3
    return {
        "tall": A + 0.3 * A[:, :1],
        "wide": rng.standard_normal((5, 9)) / 2,
        "complex": A + 1j * rng.standard_normal(A.shape) / 3,
        "repeated and zero": np.c_[A[:, :4], -A[:, 1], 0 * A[:, 0]],
        "orthogonal": np.linalg.qr(A)[0] * [1, 2, 0.5, 1, 1, 3],
    }


def stretches(model, x, direction, noise=1.0):
    A = model.design.matrix
    residual = np.linalg.norm(x - A @ np.linalg.lstsq(A, x)[0]) ** 2
    data = Data(model.design, x[None] @ A.conj(), np.array([residual]), noise, {})
    return model.rule.on_line(data, direction)


def defined(model, points, noise=1.0):
    known = None if model.nuisance else noise
    return model.rule.by_definition(Observed(model.design.matrix, points, known, {}, float))


CASES = [
    (rule, design)
    for rule in RULES
    for design in designs()
    if not (design == "complex" and rule in ("signed", "lasso"))
    # Coordinate descent, the Lasso's definition, shares a coefficient out among repeated columns.
    and (rule, design) != ("lasso", "repeated and zero")
]


@pytest.mark.parametrize(("rule", "design"), CASES)
def test_a_line_meets_the_cell_where_the_definition_says(rule, design):
    A, rng = designs()[design], np.random.default_rng(0)
    for trial, unit in enumerate([1.0, 1e-9, 1e9, 1.0]):
        nuisance = [sigma] * rule.endswith("unknown")
        model = sc.linear_problem(A, sigma, RULES[rule](unit), nuisance=nuisance).source.model
        x = unit * (A[:, :2] @ [3, -2] + rng.standard_normal(len(A)))
        (mask,) = defined(model, x[None], unit)
        direction = A @ rng.standard_normal(A.shape[1])
        if trial < 3 and mask.any():
            direction = np.linalg.pinv(A[:, mask])[trial % mask.sum()].conj()
        direction *= unit / np.linalg.norm(direction)
        found = stretches(model, x, direction, unit)
        ends = found[np.abs(found) < 1e3]
        t = np.r_[rng.normal(0, 6, 150), rng.normal(0, 100, 30), ends - 1e-4, ends + 1e-4]
        if (rule, design) == ("lasso", "wide"):  # where the definition is slow to settle
            t = t[np.abs(t) < 8]
        expected = (defined(model, x + t[:, None] * direction, unit) == mask).all(axis=1)
        inside = ((found[:, :1] < t) & (t < found[:, 1:])).any(axis=0)
        np.testing.assert_array_equal(inside, expected)


def test_a_repeated_column_does_not_change_the_lassos_cell():
    A, rng = designs()["repeated and zero"], np.random.default_rng(1)
    whole, plain = (sc.linear_problem(B, 1, sc.Lasso(0.5)).source.model for B in (A, A[:, :4]))
    for _ in range(20):
        x, direction = A[:, :2] @ [3, -4] + rng.standard_normal(9), A @ rng.standard_normal(6)
        np.testing.assert_allclose(stretches(whole, x, direction), stretches(plain, x, direction))


@pytest.mark.parametrize("rule", [sc.Threshold(1e-3), sc.Lasso(1e-3), sc.Stepwise(1e-6)])
def test_a_thin_gap_is_found_far_away(rule):
    """The first column is at right angles to the others, so each rule thresholds it."""
    A = np.array([[1.0, 0, 0], [0, 1, 0.5], [0, 0, 1]])
    model = sc.linear_problem(A, 1, rule).source.model
    (_, start), (end, _) = stretches(model, np.array([1e6, 3, 2]), np.array([1.0, 0, 0]))
    assert (start + 1e6, end + 1e6) == pytest.approx((-1e-3, 1e-3), rel=1e-6)


def test_a_rule_with_its_own_label_does_not_get_its_parents_lines():
    class OneSided(sc.Threshold):
        def label(self, data):
            return data.projections > float(self.c)

    model = sc.linear_problem(np.eye(2), 1, OneSided(1)).source.model
    with pytest.raises(sc.NoFormulaError, match="where a line meets"):
        stretches(model, np.array([2.0, 0]), np.array([1.0, 0]))
