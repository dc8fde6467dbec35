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
    assert bound.get_label() == "bound" and ax.get_xlabel() == r"$\theta$"


@pytest.mark.parametrize(
    ("options", "shown", "label", "scale"),
    [
        ({"root": True}, np.sqrt, "root MSE", "log"),
        ({"db": True}, lambda mse: 10 * np.log10(mse), "MSE (dB)", "linear"),
        (
            {"db": True, "root": True},
            lambda mse: 20 * np.log10(mse**0.5),
            "root MSE (dB)",
            "linear",
        ),
    ],
)
def test_root_and_decibels_carry_their_error_bars(options, shown, label, scale):
    curve, values, how = problem.risk({theta: x}), {"theta": sweep}, {"method": "sampling"}
    ax = sc.plot(curve, values, over="theta", ax=Figure().add_subplot(), **options, **how)
    found = curve.evaluate(values, **how)
    ends = found.mse_trace[:, None] + np.outer(found.error.mse_trace, [-1, 1])
    np.testing.assert_allclose(ax.lines[0].get_ydata(), shown(found.mse_trace))
    np.testing.assert_allclose(np.array(ax.collections[0].get_segments())[..., 1], shown(ends))
    assert (ax.get_ylabel(), ax.get_yscale()) == (label, scale)


@pytest.mark.parametrize("options", [{}, {"log": False}, {"db": True}])
def test_the_legend_covers_no_data_when_they_fill_the_axes(options):
    zigzag, ax = np.resize([0, 3], 40), Figure().add_subplot()
    curves = [problem.bound(), problem.risk({theta: x}), problem.oracle_bound()]
    sc.plot(curves, {"theta": zigzag}, over="theta", x=range(40), ax=ax, **options)
    ax.figure.draw_without_rendering()
    highest = max(ax.transData.transform(line.get_xydata())[:, 1].max() for line in ax.lines)
    box = ax.get_legend().get_window_extent()
    assert highest < box.y0 < box.y1 < ax.bbox.y1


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
