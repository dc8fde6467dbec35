"""Linear problems against the reference values."""

import numpy as np
import pytest
import sympy as sp
from scipy import sparse

import symcrb as sc
from tests.reference import points

sigma, c, tau = sp.symbols("sigma c tau", positive=True)


def assert_close(result, field, expected, rtol):
    """Right to the tolerance, and to the stated error but for the reference's own rounding."""
    value, error = getattr(result, field), getattr(result.error, field)
    assert value == pytest.approx(expected, rel=rtol, abs=0)
    assert abs(value - expected) <= error + 1e-11 * abs(expected)
    assert error <= rtol * abs(expected)


def assert_order_selection(problem, supports, values, point, method, rtol):
    def found(item):
        result = item.evaluate(values, method=method)
        assert result.method == method
        return result

    for support, expected in zip(supports, point["probabilities"], strict=True):
        assert_close(found(problem.given(support)), "probability", expected, rtol)
    for field in ("msse_trace", "mse_trace"):
        assert_close(found(problem.bound()), field, point[field], rtol)
    assert_close(found(problem.sms_bound()), "mse_trace", point["sms_trace"], rtol)
    assert_close(found(problem.risk(sc.MSL)), "mse_trace", point["msl_mse_trace"], rtol)
    assert_close(problem.oracle_bound().evaluate(values), "mse_trace", point["oracle_trace"], rtol)


@pytest.mark.parametrize(("method", "rtol"), [("formula", 1e-10), ("quadrature", 1e-8)])
@pytest.mark.parametrize("point", points("gic_two_models"))
def test_two_models(point, method, rtol):
    values, supports = dict(point["at"]), [[0], [0, 1]]
    h = 10 * (0.6180339887498949 * np.arange(1, values.pop("N") + 1) % 1)
    problem = sc.linear_problem(np.c_[np.ones(len(h)), h], sigma, sc.GIC(supports, tau))
    assert problem.bound().evaluate(values).method == "formula"
    assert_order_selection(problem, supports, values, point, method, rtol)


@pytest.mark.parametrize("point", points("gic_three_models"))
def test_three_models(point):
    values, supports = dict(point["at"]), [[0], [0, 1], [0, 1, 2]]
    design = np.vander(np.linspace(-1, 1, values.pop("N")), 3, increasing=True)
    true = np.flatnonzero(values["theta"])
    problem = sc.linear_problem(design, sigma, sc.GIC(supports, tau), true_support=true)
    assert_order_selection(problem, supports, values, point, "quadrature", 1e-8)


@pytest.mark.parametrize("point", points("threshold_identity"))
def test_threshold_identity(point):
    size, k, level = (point["at"][name] for name in ("M", "k", "theta"))
    problem = sc.linear_problem(
        sparse.eye_array(size), sigma, sc.Threshold(c), true_support=range(k)
    )
    values = {
        "theta": level * (np.arange(size) < k),
        sigma: point["at"]["sigma"],
        c: point["at"]["c"],
    }
    bound, risk = problem.bound().evaluate(values), problem.risk(sc.MSL).evaluate(values)
    assert bound.method == risk.method == "formula"
    assert_close(bound, "msse_trace", point["msse_trace"], 1e-10)
    assert_close(bound, "mse_trace", point["mse_trace"], 1e-10)
    assert_close(risk, "mse_trace", point["msl_mse_trace"], 1e-10)
    assert risk.mse_diagonal[:k].sum() == pytest.approx(point["msl_mse_true"], rel=1e-10)
    assert_close(problem.bound(sc.MSL).evaluate(values), "mse_trace", point["msl_mse_true"], 1e-10)


def test_threshold_coherent():
    (point,) = points("threshold_coherent")
    at, angles = point["at"], np.radians(point["at"]["degrees"])
    design = [np.cos(angles), np.sin(angles)]
    problem = sc.linear_problem(design, at["sigma"], sc.Threshold(at["c"]), true_support=[0, 2])
    values = {"theta": at["theta"]}
    for support, expected in zip(at["supports"], point["probabilities"], strict=True):
        assert_close(problem.given(support).evaluate(values), "probability", expected, 1e-8)
    bound = problem.bound().evaluate(values)
    assert bound.method == "quadrature"
    assert_close(bound, "msse_trace", point["msse_trace"], 1e-8)
    assert_close(bound, "mse_trace", point["mse_trace"], 1e-8)
    assert_close(problem.oracle_bound().evaluate(values), "mse_trace", point["oracle_trace"], 1e-10)


@pytest.mark.parametrize("point", points("threshold_7x14"))
def test_inclusion_bound_of_a_wide_dictionary(point):
    at = point["at"]
    design = at["columns"] / np.linalg.norm(at["columns"], axis=0)
    problem = sc.linear_problem(design, sigma, sc.Threshold(c), true_support=at["true"])
    values = {"theta": np.isin(np.arange(14), at["true"]), "sigma": at["sigma"], "c": at["c"]}
    result = problem.inclusion_bound().evaluate(values)
    assert result.method == "formula"
    assert_close(result, "msse_trace", point["inclusion_msse_trace"], 1e-9)
    assert result.mse_trace - result.msse_trace == pytest.approx(point["missed_trace"], rel=1e-9)
    with pytest.raises(sc.NoFormulaError, match="7 dimensions"):
        problem.bound().evaluate(values, method="quadrature")


@pytest.mark.parametrize("point", points("largest"))
def test_largest(point):
    theta = point["at"]["theta"]
    problem = sc.linear_problem(
        np.eye(len(theta)), 1, sc.Largest(1, signed=True), true_support="all"
    )
    result = problem.given(0).evaluate({"theta": theta}, estimator=sc.MSL)
    assert_close(result, "probability", point["probability"], 1e-8)
    np.testing.assert_allclose(result.fim, point["fim"], rtol=1e-8)
    assert result.bias[0, 0] == pytest.approx(point["bias_of_x0"], rel=1e-8)


def test_the_f_test_of_one_column_is_the_t_test():
    (point,) = points("t_test")
    n, t = point["at"]["n"], point["at"]["t"]
    rule = sc.GIC([[], [0]], n * np.log1p(t**2 / (n - 1)))
    problem = sc.linear_problem(np.ones((n, 1)), sigma, rule, nuisance=[sigma])
    values = {"theta": [point["at"]["theta"]], "sigma": point["at"]["sigma"]}
    cell = problem.given(0).evaluate(values)
    assert_close(cell, "probability", point["probability"], 1e-8)
    np.testing.assert_allclose(cell.fim, point["fim"], rtol=1e-8)
    assert_close(problem.bound().evaluate(values), "msse_trace", point["msse_trace"], 1e-8)
