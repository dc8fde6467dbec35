import numpy as np
import sympy as sp
from sympy import stats

import symcrb as sc
from tests.reference import points

theta = sp.Symbol("theta", real=True)
sigma, c, r, k = sp.symbols("sigma c r k", positive=True)
x = stats.Normal("x", theta, sigma)
AT = {"theta": 1, "sigma": 0.4, "c": 0.95}


def selecting(observation, params, region):
    return sc.Problem([observation], params, {tuple(params): region, (): sc.otherwise})


HODGES = selecting(x, [theta], abs(x) > c)


def dictionary(index=0):
    """The 7 x 14 reference problem, its values and its reference point."""
    point = points("threshold_7x14")[index]
    at = point["at"]
    A = np.array(at["columns"]) / np.linalg.norm(at["columns"], axis=0)
    problem = sc.linear_problem(A, sigma, sc.Threshold(at["c"]), true_support=at["true"])
    return problem, {"theta": 1.0 * np.isin(range(14), at["true"]), "sigma": at["sigma"]}, point


def assert_within_errors(result, expected):
    """Five standard errors, which must themselves be small. The slack is for quadrature."""
    assert result.method == "sampling"
    assert np.all(result.converged)
    for name, value in expected.items():
        found, error = np.ravel(getattr(result, name)), np.ravel(getattr(result.error, name))
        size = np.abs(value).max()
        assert np.all(np.abs(found - np.ravel(value)) <= 5 * error + 1e-7 * size), name
        assert np.all(error <= 0.1 * size), name


def assert_methods_agree(derived, values, names, **options):
    exact = derived.evaluate(values, **options)
    assert exact.method != "sampling"
    sampled = derived.evaluate(values, method="sampling", **options)
    assert_within_errors(sampled, {name: getattr(exact, name) for name in names})
