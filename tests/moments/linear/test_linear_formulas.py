"""Formulas, events and declared estimators, which the general problem derives."""

import numpy as np
import pytest
import sympy as sp
from scipy import stats

import symcrb as sc

sigma, c, tau, n0, n1 = sp.symbols("sigma c tau n0 n1", positive=True)
rho = sp.Symbol("rho", real=True)
PAIR = [[0], [0, 1]]
BY_NORMS = sp.Matrix([[n0, rho / n0], [0, sp.sqrt(n1**2 - rho**2 / n0**2)]])
TALL = np.random.default_rng(0).normal(size=(300, 3))


def at(formula, values):
    numbers = {f"theta_{m}": value for m, value in enumerate(values["theta"])} | values
    rule = {symbol: sp.sympify(numbers[symbol.name]) for symbol in formula.free_symbols}
    return np.array(sp.Matrix([formula]).xreplace(rule).evalf(), complex).squeeze()


def test_two_models_print_in_column_norms():
    problem = sc.linear_problem(BY_NORMS, sigma, sc.GIC(PAIR, tau))
    shift = problem.params[1] * sp.sqrt(n0**2 * n1**2 - rho**2) / (n0 * sigma)
    expected = sc.Phi(shift - sp.sqrt(tau)) + sc.Phi(-shift - sp.sqrt(tau))
    found = sc.explicit(problem.given(0, 1).probability)
    assert found.replace(sc.Phi, lambda z: sc.Phi(sp.expand(z))) == expected.replace(
        sc.Phi, lambda z: sc.Phi(sp.expand(z))
    )


@pytest.mark.parametrize(
    ("design", "rule", "values"),
    [
        (BY_NORMS, sc.GIC(PAIR, tau), {"theta": [1, 0.5], "tau": 2, "n0": 2, "n1": 3, "rho": 1}),
        (TALL, sc.MDL([[2], [2, 0]]), {"theta": [0.1, 0, 1]}),
        (np.diag([1, 2, 0.5]), sc.Threshold(c), {"theta": [1, 0, -1], "c": 1}),
        (np.eye(2), sc.Largest(1, signed=True), {"theta": [1, 0.3]}),
    ],
)
def test_formulas_give_the_numbers(design, rule, values):
    values = values | {"sigma": 0.9}
    problem = sc.linear_problem(design, sigma, rule, true_support=np.flatnonzero(values["theta"]))
    items = [
        problem.bound(),
        problem.bound(sc.MSL),
        problem.risk(sc.MSL),
        problem.inclusion_bound(),
    ]
    for item in [*items, problem.oracle_bound()]:
        expected = item.evaluate(values).mse.squeeze()
        np.testing.assert_allclose(at(item.mse, values), expected, rtol=1e-8, atol=1e-14)
    cell = problem.given(list(problem.source.candidates())[-1])
    result = cell.evaluate(values, estimator=sc.MSL)
    formulas = {name: getattr(cell, name) for name in ("probability", "fim", "crb")}
    formulas |= {name: getattr(cell, name)(sc.MSL) for name in ("bias", "bias_gradient")}
    for name, formula in formulas.items():
        expected = np.squeeze(getattr(result, name))
        np.testing.assert_allclose(at(formula, values), expected, rtol=1e-8, atol=1e-12)


def test_complex_formulas():
    problem, values = (
        sc.linear_problem(np.diag([1j, 2]), 1, sc.Threshold(1)),
        {"theta": [1j, 0.3 - 0.2j]},
    )
    assert sc.explicit(problem.given(0).probability).has(sc.MarcumQ)
    risk = problem.risk(sc.MSL)
    np.testing.assert_allclose(at(risk.mse, values), risk.evaluate(values).mse, rtol=1e-10)


def test_an_estimator_written_out_is_least_squares():
    problem = sc.linear_problem([[1, 0], [1, 1], [1, 2]], sigma, sc.AIC(PAIR))
    (a, b), x, values = problem.params, problem.observations, {"theta": [1, 0.5], "sigma": [1, 2]}
    written = {
        (a,): {a: sum(x) / 3},
        (a, b): {a: (5 * x[0] + 2 * x[1] - x[2]) / 6, b: (x[2] - x[0]) / 2},
    }
    found, expected = (
        problem.risk(e).evaluate(values, method="formula") for e in (written, sc.MSL)
    )
    np.testing.assert_allclose(found.mse, expected.mse, rtol=1e-10)


def test_a_complex_estimator_written_out():
    problem, values = sc.linear_problem(np.eye(2) + 0j, 1, sc.Threshold(1)), {"theta": [1j, 0.5]}
    written = dict(zip(problem.params, problem.observations, strict=True))
    found, expected = (
        problem.risk(e).evaluate(values, method="formula") for e in (written, sc.MSL)
    )
    np.testing.assert_allclose(found.mse, expected.mse, rtol=1e-10)


def test_any_event():
    problem = sc.linear_problem([[1, 0], [1, 1], [1, 2]], 2, sc.AIC(PAIR))
    x = problem.observations
    result = problem.where(x[0] + x[1] > c).evaluate(
        {"theta": [1, 0.5], "c": 1}, expect=x[0] + x[1]
    )
    total = stats.norm(2.5, 8**0.5)
    assert result.method == "formula"
    assert result.probability == pytest.approx(total.sf(1), rel=1e-10)
    assert result.expectation == pytest.approx(2.5 + 8 * total.pdf(1) / total.sf(1), rel=1e-10)


def test_a_sweep_may_change_a_symbolic_design():
    rule, values = sc.AIC(PAIR), {"theta": [1, 0.5], "n0": 1, "n1": 2}
    swept = sc.linear_problem(BY_NORMS, 1, rule).bound().evaluate(values | {"rho": [0, 1, 1.5]})
    for inner, found in zip([0, 1, 1.5], swept.mse, strict=True):
        fixed = sc.linear_problem([[1, inner], [0, (4 - inner**2) ** 0.5]], 1, rule)
        np.testing.assert_allclose(
            found, fixed.bound().evaluate({"theta": [1, 0.5]}).mse, 1e-10, 1e-14
        )


def test_a_missing_formula_points_to_evaluate():
    wide = sc.linear_problem(np.random.default_rng(0).normal(size=(7, 14)), 1, sc.Threshold(1))
    for attribute in (lambda: wide.bound().mse, lambda: wide.given(0).probability):
        with pytest.raises(sc.NoFormulaError, match="evaluate"):
            attribute()
