"""Models in their own units, and far from the origin."""

import csv
from pathlib import Path

import numpy as np
import pytest
import sympy as sp
from click.testing import CliRunner
from scipy.special import spherical_jn
from scipy.stats import ncx2, norm
from sympy import stats

import symcrb as sc
from symcrb.algebra.probe import same, vanishes
from symcrb.cli import main
from tests.problem.common import Y, a, b, close, detector, s, t1, t2


def after_energy_detection(mean, slope, level):
    """The CRB in white noise, from the derivatives of SciPy's noncentral chi-square tail."""
    tails = [ncx2.sf(level, len(mean) + 2 * k, mean @ mean) for k in range(3)]
    first = tails[1] / tails[0] - 1
    second = tails[2] / tails[0] - (tails[1] / tails[0]) ** 2
    return 1 / ((1 + first) * (slope @ slope) + second * (mean @ slope) ** 2)


@pytest.mark.parametrize(
    ("step", "start", "length"),
    [(1e-3, 0, 16), (1e-9, 0, 16), (1, 100, 16), (1.2345678e-9, 5000, 16), (1e9, -50, 64)],
)
def test_a_delay_after_energy_detection(step, start, length):
    pulse = [1.5 * sp.exp(-(((start + j) * step - t1) ** 2) / (8 * step**2)) for j in range(length)]
    x = sc.GaussianVector("x", pulse, sp.eye(length))
    result = (
        detector([x], [t1], x.dot(x) > length + 14).given(t1).evaluate({t1: (start + 7.3) * step})
    )
    lag = np.arange(length) - 7.3
    mean = 1.5 * np.exp(-(lag**2) / 8)
    assert result.method == "formula"
    close(result.crb / step**2, [[after_energy_detection(mean, mean * lag / 4, length + 14)]])


@pytest.mark.parametrize(
    ("shape", "numbers"),
    [
        (lambda v: sp.Max(0, 1 - v**2 / 16) ** 2, lambda v: np.maximum(0, 1 - v**2 / 16) ** 2),
        (
            lambda v: sp.erf(v + 2) - sp.erf(v - 2),
            lambda v: 2 * (norm.cdf(2**0.5 * (v + 2)) - norm.cdf(2**0.5 * (v - 2))),
        ),
        (lambda v: 1 / sp.cosh(v), lambda v: 1 / np.cosh(v)),
    ],
    ids=["cut off", "levels off", "hyperbolic"],
)
def test_other_pulses_in_a_range_gate(shape, numbers):
    step, lag = 1e-9, np.arange(10) - 4.3
    x = sc.GaussianVector("x", [shape(700 + j - t1 / step) for j in range(10)], sp.eye(10))
    result = detector([x], [t1], x.dot(x) > 14).given(t1).evaluate({t1: 704.3 * step})
    slope = (numbers(lag - 1e-5) - numbers(lag + 1e-5)) / 2e-5
    assert result.method == "formula"
    close(result.crb / step**2, [[after_energy_detection(numbers(lag), slope, 14)]], 1e-7)


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_a_numeric_scale_beside_a_symbolic_one(unit):
    sample, y = sc.Sample(stats.Normal("x", t1, s), 10), stats.Normal("y", t2, unit)
    bound = detector([sample, y], [t1, t2], sample.mean > y).bound()
    # The difference is cut at its mean, which leaves it 1 - 2 / pi of its variance.
    information, direction = np.diag([10.0, 1.0]), np.array([1, -1]) / 1.1**0.5
    fim = information - 2 / np.pi * np.outer(direction, direction)
    found = bound.evaluate({t1: unit, t2: unit, s: unit})
    close(found.mse_trace / unit**2, np.trace(np.linalg.inv(fim)) / 2 + 1)


@pytest.mark.parametrize("unit", [1e-9, 1e12])
def test_two_observations_in_different_units(unit):
    x = stats.Normal("x", t1, unit)
    cell = detector([x, Y], [t1, t2], (x / unit) ** 2 + Y**2 > 2).given(t1, t2)
    across = ncx2.sf(2, 4, 1) / ncx2.sf(2, 2, 1)
    close(cell.evaluate({t1: 0, t2: 1}).fim[0, 0] * unit**2, across)


def test_a_small_weight_on_a_far_mean():
    x = stats.Normal("x", t1, 1)
    region = x**2 + Y**2 / 10**18 > 2  # y^2 / 1e18 is 1, give or take 2e-9
    found = detector([x, Y], [t1, t2], region).given(t1, t2).evaluate({t1: 0, t2: 1e9})
    close(found.probability, 2 * norm.sf(1), 1e-7)


ONE = sp.sin(a) ** 2 + sp.cos(a) ** 2


@pytest.mark.parametrize(
    "small",
    [
        sp.Rational(1, 10**400),
        sp.exp(-((a - 10**6) ** 2)),
        sp.exp(-(sp.Integer(10) ** 6)),
        sp.erfc(a**2 + 100),
        sp.Max(0, 1 - (a - 10**9) ** 2),
        abs((a - 17) * (a - 18)) - (a - 17) * (a - 18),
        sp.Float(1e-200) * b,
    ],
    ids=str,
)
@pytest.mark.parametrize("scale", [1, sp.Float("1.2345678e144", 30)])
def test_no_term_is_too_small_to_count(small, scale):
    assert not vanishes(scale * b * (ONE - 1) + small)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        (sp.exp(-(10**18) * a**2) * ONE, sp.exp(-(10**18) * a**2)),
        (sp.exp(10**9 * (a + b) ** 2), sp.exp(10**9 * (a**2 + b**2)) * sp.exp(2 * 10**9 * a * b)),
        (sp.cosh(10**9 * a) ** 2, 1 + sp.sinh(10**9 * a) ** 2),
        (sp.log(sp.exp(a) * s * ONE), a + sp.log(s)),
        (sp.gamma(s + 1), s * sp.gamma(s)),
    ],
    ids=str,
)
def test_identities_are_found_at_any_scale(left, right):
    assert same(left, right)


def test_the_radar_derivation_from_the_command_line(tmp_path):
    model, table = (
        Path(__file__).parents[2] / "derivations" / "pulse_delay.py",
        tmp_path / "out.csv",
    )
    assert CliRunner().invoke(main, ["eval", str(model), "--csv", str(table)]).exit_code == 0
    rows = list(csv.DictReader(table.read_text(encoding="utf-8").splitlines()))
    for row in rows:
        lag = np.arange(16) - (float(row["tau"]) - 100e-6) / 1e-9
        mean = 1.5 * np.exp(-(lag**2) / 8)
        chance = ncx2.sf(30, 16, mean @ mean)
        msse = chance * after_energy_detection(mean, mean * lag / 4, 30) * 1e-18
        close(float(row["unbiased_msse"]), msse, 1e-7)
    assert len(rows) == 7


@pytest.mark.parametrize(("step", "start"), [(1.2345678e-6, -1000), (1234567.8, 50)])
def test_a_sinc_pulse_whose_delay_is_a_sample_time_up_to_rounding(step, start):
    x = sc.GaussianVector(
        "x", [2 * sp.sinc(k - (t1 - start * step) / step) for k in range(5)], sp.eye(5)
    )
    cell, values = detector([x], [t1], x.dot(x) > 7).given(t1), {"t1": (start + 1) * step}
    lag = np.arange(5.0) - 1
    slope = 2 * spherical_jn(1, np.abs(lag)) * np.sign(lag)
    expected = after_energy_detection(2 * np.sinc(lag / np.pi), slope, 7)
    for method in ("formula", "quadrature"):
        close(cell.evaluate(values, method=method).crb / step**2, [[expected]])
    close(sc.kernel(cell.crb)(**values) / step**2, [[expected]])
