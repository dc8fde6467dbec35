import numpy as np
import pytest
import sympy as sp
from scipy import integrate
from scipy import stats as laws
from sympy import stats

import symcrb as sc

a, b, v = sp.symbols("a b v", positive=True)
BPSK = sc.Mismatch(stats.Rademacher("x"), a, b)


def close(value):
    return pytest.approx(value, rel=1e-8, abs=0)


def test_gaussian_reference_values():
    # By the trapezoid rule in two dimensions, with the posterior by Bayes' rule.
    channel = sc.Mismatch(stats.Normal("x", 0, sp.sqrt(10)), a, b)
    found = channel.evaluate({"a": 0.35, "b": 0.5})
    assert found.output_information == close(4.94887009216008)
    assert found.regret_scalar == close(1.02066326530612)
    assert found.regret == close(0.0464343040587021)
    (best,) = sp.solve(channel.output_information.diff(a), a)
    assert float(best) == close(0.316227766016838)


def test_discrete_reference_values():
    # By quadrature over the output, with the posterior by Bayes' rule.
    found = BPSK.evaluate({"a": [1, 5], "b": [1.2, 0.5]})
    assert found.output_information[0] == close(0.733911672395443)
    assert found.conditional_information[0] == close(0.266088327604557)
    assert found.regret[0] == close(0.00290180523487752)
    assert sc.kernel(BPSK.regret)(a=1, b=1.2) == close(0.00290180523487752)
    assert found.relative_regret[1] == close(0.000583831719159118)
    rare = sp.Rational(1, 20000)
    spiky = sc.Mismatch(stats.FiniteRV("x", {-100: rare, 0: 1 - 2 * rare, 100: rare}), a, b)
    found = spiky.evaluate({"a": 0.1})
    assert found.curvature / found.uncorrelated_bound == close(1.48554039215991)


def direct(x, mass, gain, assumed, noise):
    """From the definitions, with derivatives in the gain by a complex step."""
    y = np.arange(-14, 18, 0.05)[:, None]

    def posterior(g):
        joint = mass * np.exp(-((y - g * x) ** 2) / (2 * noise)) / np.sqrt(2 * np.pi * noise)
        return joint / joint.sum(axis=1, keepdims=True), 0.05 * joint.sum(axis=1)

    (true, output), (wrong, _) = posterior(gain), posterior(assumed)
    moved, moved_output = (part.imag / 1e-20 for part in posterior(gain + 1e-20j))
    gap = ((wrong - true) @ x) ** 2
    return {
        "mmse": output @ (true @ x**2 - (true @ x) ** 2),
        "regret": output @ gap,
        "relative_regret": output @ (gap / ((true + wrong) @ x**2)),
        "curvature": output @ (moved @ x) ** 2,
        "output_information": (moved_output**2 / output).sum(),
        "conditional_information": output @ (moved**2 / true).sum(axis=1),
    }


NODES, WEIGHTS = np.polynomial.legendre.leggauss(80)


@pytest.mark.parametrize(
    ("source", "x", "mass"),
    [
        (stats.Uniform("x", -1, 3), 1 + 2 * NODES, WEIGHTS / 2),
        (stats.Binomial("x", 3, 0.3), np.arange(4), laws.binom.pmf(np.arange(4), 3, 0.3)),
        (stats.Normal("x", 1, 0.5), 1 + 5 * NODES, 5 * WEIGHTS * laws.norm.pdf(5 * NODES, 0, 0.5)),
    ],
    ids=["uniform", "binomial", "shifted normal"],
)
def test_other_inputs_against_the_definitions(source, x, mass):
    found = sc.Mismatch(source, a, b, v).evaluate({"a": 0.9, "b": 1.3, "v": 1.5})
    for name, expected in direct(x, mass, 0.9, 1.3, 1.5).items():
        assert getattr(found, name) == close(expected), name
    assert found.output_information + found.conditional_information == close(mass @ x**2 / 1.5)
    with pytest.raises(sc.ModelError, match="zero mean"):
        _ = found.curvature_bound


def test_regret_keeps_its_digits_where_the_estimators_saturate():
    def integrand(y):
        return (np.sinh(2 * y) / np.cosh(22 * y) / np.cosh(20 * y)) ** 2 * laws.norm.pdf(y, 20)

    expected = integrate.quad(integrand, -3, 3, epsabs=0, epsrel=1e-11, points=[0])[0]
    assert BPSK.evaluate({"a": 20, "b": 22}).regret == close(expected)


def test_refusals():
    x = stats.Rademacher("x")
    for arguments, message in [
        ((x, a, a), "two different"),
        ((2 * x, a, b), "random variable"),
        ((x, a, b, -1), "positive"),
        ((stats.Normal("x", 0, a), a, b), "depend on a gain"),
    ]:
        with pytest.raises(sc.ModelError, match=message):
            sc.Mismatch(*arguments)
    with pytest.raises(sc.ModelError, match="no value is given for b"):
        _ = BPSK.evaluate({"a": 1}).regret
