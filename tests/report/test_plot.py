import numpy as np
import pytest
import sympy as sp
from scipy.stats import norm
from sympy import stats

import symcrb as sc

Figure = pytest.importorskip("matplotlib.figure").Figure
theta = sp.Symbol("theta", real=True)
x = stats.Normal("x", theta, 1)
problem = sc.Problem([x], [theta], {(theta,): x > 1, (): sc.otherwise})
sweep = np.linspace(0, 3, 7)


def test_bounds_are_lines_and_risks_are_markers():
    curves = {"bound": problem.bound(), "risk": problem.risk({theta: x})}
    ax = sc.plot(curves, {"theta": sweep}, over="theta", ax=Figure().add_subplot())
    bound, risk = ax.get_lines()
    kept, (mean, variance) = norm.sf(1 - sweep), _truncated(1 - sweep)
    missed = (1 - kept) * sweep**2
    np.testing.assert_allclose(bound.get_ydata(), kept / variance + missed, rtol=1e-9)
    np.testing.assert_allclose(risk.get_ydata(), kept * (variance + mean**2) + missed, rtol=1e-9)
    assert (bound.get_linestyle(), risk.get_linestyle()) == ("-", "None")
    assert "selectively unbiased" in bound.get_label() and ax.get_xlabel() == r"$\theta$"


def _truncated(cut):
    mean = norm.pdf(cut) / norm.sf(cut)
    return mean, 1 + cut * mean - mean**2


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        ({"theta": sweep}, {"over": "sigma"}, "not among the values"),
        ({"theta": 1.0}, {"over": "theta"}, "one row of numbers"),
        ({"theta": sweep}, {"over": "theta", "quantity": "bias"}, "quantity must be"),
        ({"theta": sweep}, {"over": "theta", "parameters": [1]}, "positions from 0 to 0"),
    ],
)
def test_bad_input_is_refused(values, options, message):
    with pytest.raises(sc.ModelError, match=message):
        sc.plot([problem.bound()], values, **options)
