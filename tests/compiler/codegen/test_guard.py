"""Generated code is right or NaN at any argument, and gives real models their numbers."""

import os
import random
import runpy
from functools import cache

import mpmath as mp
import numpy as np
import pytest
import sympy as sp
from scipy import stats as laws
from sympy import stats

import symcrb as sc
from symcrb.compiler.codegen.formula import traced
from symcrb.compiler.codegen.generator import Checked
from symcrb.compiler.codegen.request import Specification
from tests.compiler.codegen import extremes, tools
from tests.compiler.codegen.extremes import is_wrong

THOROUGH = bool(os.environ.get("THOROUGH"))
ROWS = extremes.rows(5000 if THOROUGH else 120)
x, t = sp.symbols("x t", real=True)
a, b, u = sp.symbols("a b u", positive=True)
k = sp.Symbol("k", integer=True)


def function(folder, formula, args):
    (path,) = sc.generate({"y": formula}, "python", name="f", args=args, directory=folder)
    return runpy.run_path(str(path))["f"]


@cache
def truths(name):
    return extremes.truths(name, ROWS)


@pytest.fixture(scope="module", params=tools.TOOLS)
def fuzzed(request, tmp_path_factory):
    jobs = {"extremes": (extremes.code(), ROWS)}
    found = tools.evaluate(request.param, jobs, tmp_path_factory.mktemp(request.param))
    return dict(zip(extremes.FORMULAS, found["extremes"].T, strict=True))


@pytest.mark.parametrize("name", extremes.FORMULAS)
def test_right_or_nan_from_the_least_double_to_the_greatest(fuzzed, name):
    found, truth = fuzzed[name], truths(name)
    wrong = is_wrong(found, truth)
    assert not wrong.any(), (np.array(ROWS)[wrong], found[wrong], truth[wrong])
    assert np.isnan(found[np.isfinite(truth)]).mean() < 0.6


def test_a_root_less_one(tmp_path):
    """Its series is 1/2 - a/8 + a^2/16."""
    found = function(tmp_path, (sp.sqrt(1 + a) - 1) / a, [a])([1e-5, 1e-12, 1e-17])
    np.testing.assert_allclose(found, [0.5 - 1e-5 / 8, np.nan, np.nan], rtol=1e-10)


@pytest.mark.parametrize(
    ("formula", "point", "value"),
    [
        (x**2 - 3 * a, (3, 3), 0),
        (sp.floor(x / 3), (6, 1), 2),
        (sp.Piecewise((1, x + 1 >= a), (0, True)), (1e9, 1e9 + 1), 1),
        (sp.Piecewise((x / 3, x / 3 < a / 3), (a / 3, True)), (0.1, 0.1), 0.1 / 3),
        (x / 3 - a / 3, (1e15 + 3, 1e15), 1),
        (a / (1 + sp.exp(x)), (1e6, 1e18), 0),
        (a * sp.exp(-x), (800, 1e300), float(mp.mpf(1e300) * mp.exp(-800))),
        (a * sc.Phi(x), (-40, 1e100), float(mp.mpf(1e100) * mp.ncdf(-40))),
        (a * sc.Phi(x), (-1e100, 1e100), 0),
        (sp.exp(x * a), (1000, 1), np.inf),
        (1 / (x - a), (1, 1), np.inf),
    ],
)
def test_ties_and_the_ends_of_the_range_keep_their_numbers(tmp_path, formula, point, value):
    assert function(tmp_path, formula, [x, a])(*point) == pytest.approx(value, rel=1e-10, abs=0)


@pytest.mark.parametrize("unit", [1e-12, 1e-9, 1, 1e9, 1e12])
@pytest.mark.parametrize("origin", [0, 2**40])
def test_a_threshold_in_any_unit_and_at_any_origin(tmp_path_factory, unit, origin):
    """The bound is P sigma^2 / (the truncated variance) + (1 - P) theta^2, from SciPy."""
    theta, c = unit * (origin + np.array([-3, 0.5, 4, 60])), unit * (origin + 1)
    edge = (c - theta) / unit
    expected = laws.norm.sf(edge) * unit**2 / laws.truncnorm.var(edge, np.inf)
    expected += laws.norm.cdf(edge) * theta**2
    found = threshold_bound(tmp_path_factory.getbasetemp())(theta, unit, c)
    np.testing.assert_allclose(found, expected, rtol=1e-9)


@cache
def threshold_bound(folder):
    y = stats.Normal("y", x, a)
    problem = sc.Problem([y], [x], {(x,): y > t, (): sc.otherwise})
    return function(folder, problem.bound().mse[0], [x, a, t])


def _cdf(z):
    return mp.ncdf(z) if abs(z) < 1e6 else mp.mpf(z > 0)


def _whole(f, variable=u):
    return sp.Integral(f, (variable, 0 if variable is u else -sp.oo, sp.oo))


_BELL = sp.exp(-((t - x) ** 2) / (2 * a**2))
_MASS, _FIRST, _SECOND = (_whole(t**j * _BELL, t) for j in range(3))
_CUBIC = u**3 + u - b
# Each with its closed form, and whether it must give a number in any unit and at any origin.
TOTALS = {
    "tail": (
        sp.Integral(_BELL, (t, b, sp.oo)),
        lambda x, a, b: (2 * mp.pi) ** 0.5 * a * _cdf((x - b) / a),
        True,
    ),
    "variance": (_SECOND / _MASS - (_FIRST / _MASS) ** 2, lambda x, a, b: a * a, True),
    "cauchy": (_whole(a / (a**2 + (u - x) ** 2)), lambda x, a, b: mp.atan2(a, -x), True),
    "rounded_ends": (
        sp.Integral(t, (t, x / 3, x / 3 + a)),
        lambda x, a, b: a * (x / 3 + a / 2),
        False,
    ),
    "rounded_pole": (
        sp.Integral((a / 3 - t) ** -0.25, (t, 0, a / 3)),
        lambda x, a, b: (a / 3) ** 0.75 / 0.75,
        True,
    ),
    "oscillating": (
        _whole(sp.exp(-a * u) * sp.cos(x * u)),
        lambda x, a, b: a / (a * a + x * x),
        False,
    ),
    "slow_tail": (sp.Integral(u ** (-1 - a), (u, b, sp.oo)), lambda x, a, b: b**-a / a, False),
    "two_gammas": (
        sum(_whole(u**s * sp.exp(-u) / sp.gamma(s + 1) + sp.exp(-u)) for s in (a, b)),
        lambda x, a, b: 4,
        False,
    ),
    "spike_on_a_slope": (
        _whole(sp.exp(-u) + _CUBIC.diff(u) * sp.exp(-((_CUBIC / a) ** 2)) / a),
        lambda x, a, b: 1 + mp.pi**0.5 * _cdf(2**0.5 * b / a),
        False,
    ),
    "narrow_window": (
        _whole(sp.Piecewise((_CUBIC.diff(u), abs(_CUBIC) < a), (0, True))),
        lambda x, a, b: a + min(a, b),
        False,
    ),
    "five_peaks": (
        sp.Integral(sp.exp(a * (sp.cos(5 * t) - 1)), (t, 0, 2 * sp.pi)),
        lambda x, a, b: (
            2 * mp.pi * mp.besseli(0, a) * mp.exp(-a) if a < 1e20 else (2 * mp.pi / a) ** 0.5
        ),
        False,
    ),
    "geometric": (sp.Sum(sp.exp(-a * k), (k, 0, sp.oo)), lambda x, a, b: -1 / mp.expm1(-a), True),
    "poisson": (
        sp.Sum(k * a**k * sp.exp(-a) / sp.factorial(k), (k, 0, sp.oo)),
        lambda x, a, b: a,
        False,
    ),
    "trigamma": (sp.Sum(1 / (k + a) ** 2, (k, 0, sp.oo)), lambda x, a, b: mp.psi(1, a), True),
    "alternating": (
        sp.Sum(x**k / sp.factorial(k), (k, 0, sp.oo)),
        lambda x, a, b: mp.exp(min(x, 1e5)) if x > -1e5 else 0,
        False,
    ),
}


@pytest.mark.parametrize("name", TOTALS)
def test_integrals_and_sums_are_right_or_nan(tmp_path, name):
    formula, closed_form, always = TOTALS[name]
    source, count = random.Random(0), 200 if THOROUGH else 20

    def size(reach):
        return 10 ** source.uniform(-reach, reach)

    rows = []
    for _ in range(count):
        unit, origin = size(12), 10 ** source.uniform(0, 9)
        rows.append((unit * (origin + source.uniform(-3, 3)), unit, unit * origin))
    for reach in 0.5, 4, 12, 300:
        signs = source.choices([1, 1, -1, 0], k=count)
        rows += [(sign * size(reach), size(reach), size(reach)) for sign in signs]
    request = Specification(
        {"y": formula}, [x, a, b], None
    )  # the check in NumPy would take seconds
    jobs = {"f": (Checked(request, traced(request), []), rows)}
    (found,) = tools.evaluate("c", jobs, tmp_path)["f"].T
    with mp.workdps(40):
        truth = np.array([float(closed_form(*map(mp.mpf, row))) for row in rows])
    wrong = is_wrong(found, truth)
    assert not wrong.any(), (np.array(rows)[wrong], found[wrong], truth[wrong])
    assert not np.isnan(found[0 if always else count : 2 * count]).any()
