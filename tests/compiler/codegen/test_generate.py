"""What `generate` writes, and what it refuses."""

import os
import runpy
import subprocess
import sys

import numpy as np
import pytest
import sympy as sp
from sympy import stats

import symcrb as sc

x, t = sp.symbols("x t", real=True)
a = sp.Symbol("a", positive=True)


def generate(folder, outputs, language="python", **options):
    options = {"name": "f", "args": [x, a], "directory": folder} | options
    return sc.generate(outputs, language, **options)


def function(folder, outputs, **options):
    return runpy.run_path(str(generate(folder, outputs, **options)[0]))["f"]


def test_python_broadcasts(tmp_path):
    f = function(tmp_path, {"m": sp.Matrix([[x, 1], [x + a, a**40]]), "k": sp.S(3)})
    m, k = f(np.arange(20_000)[:, None], a=[1, 10])
    assert m.shape == (20_000, 2, 2, 2) and k.shape == (20_000, 2) and (k == 3).all()
    np.testing.assert_allclose(m[-1, 1], [[19_999, 1], [20_009, 1e40]], rtol=1e-15)
    assert f(np.empty(0), 1)[0].shape == (0, 2, 2)
    assert isinstance(f(1, 1)[1], float)


def test_floats_round_trip_and_no_arguments_are_needed(tmp_path):
    assert function(tmp_path, {"v": sp.Float(0.1 + 0.2)}, args=[])() == 0.1 + 0.2


def test_a_random_variable_stands_for_its_observed_value(tmp_path):
    """Results hold a plain symbol of its name, and either form may be given."""
    y = stats.Exponential("y", a)
    (plain,) = sc.Problem([y], [a]).observations
    for seen, listed in (plain, y), (y, y), (y, plain), (y, "y"):
        score = sp.Matrix([1 / a - (seen - 1)])
        f = function(tmp_path, {"score": score}, args=[listed, a], ranges={listed: (1, 9)})
        assert f(y=3, a=4) == f(3, 4) == sc.kernel(score, [listed, a])(3, 4) == -1.75
    assert function(tmp_path, {"unused": a}, args=[y, a])(3, 4) == 4
    with pytest.raises(sc.ModelError, match="holds y: add that to args"):
        generate(tmp_path, {"v": y * a}, args=[a])
    z = sc.ComplexNormal("z", x, a)
    energy = abs(sp.Symbol("z", complex=True)) ** 2
    assert function(tmp_path, {"energy": energy}, args=[z])(3 + 4j) == pytest.approx(25)


def test_header_and_helpers(tmp_path):
    source, header = generate(tmp_path, {"p": sc.Phi(x) / a, "q": 2 * sc.Phi(x)}, "c")
    for part in ("p = Phi(x)/a", "positive", "within 1e-08"):
        assert part in header.read_text()
    assert source.read_text().count(" normal_cdf(") == 2  # defined, and called once
    assert "gamma" not in source.read_text()


@pytest.mark.parametrize(
    ("expr", "error", "words"),
    [
        (sp.besselj(0, x), sc.ModelError, "besselj"),
        (sp.Function("own")(x), sc.ModelError, "own"),
        (sp.Integral(sp.exp(-a * t), (t, 0, x), (a, 0, 1)), sc.ModelError, "one variable"),
        (sp.exp(sp.I * x), sc.ModelError, "complex"),
        (sp.sqrt(1e20 + x) - 1e10, sc.AccuracyError, "relative error"),
        (sp.Integral(1 / t, (t, 0, a)), sc.AccuracyError, "ordinary points"),
        (sp.zeros(0, 2), sc.ModelError, "empty"),
        ("x + 1", sc.ModelError, "sympy expression"),
    ],
)
def test_refusals_name_the_output_and_write_nothing(tmp_path, expr, error, words):
    with pytest.raises(error, match=f"cannot generate bad: .*{words}"):
        generate(tmp_path / "out", {"good": x, "bad": expr})
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"language": "fortran"}, "language must be"),
        ({"name": "../f"}, "cannot name"),
        ({"name": "lambda"}, "cannot name"),
        ({"name": "erf", "language": "c"}, "cannot name"),
        ({"args": [a]}, "add that to args"),
        ({"args": {x, a}}, "order"),
        ({"ranges": {"a": (-2, -1)}}, "no value"),
        ({"ranges": {"x": (1, 0)}}, "low, high"),
        ({"ranges": {"y": (0, 1)}}, "no symbol"),
    ],
)
def test_bad_input(tmp_path, options, words):
    with pytest.raises(sc.ModelError, match=words):
        generate(tmp_path, {"v": x * a}, **options)


def test_a_formula_that_lives_far_from_1_needs_no_ranges(tmp_path):
    assert function(tmp_path, {"v": sp.sqrt(x - 100)})(109, 1) == 3


def test_ranges_say_where_numbers_are_needed(tmp_path):
    outputs = {"v": x - sp.sqrt(x**2 + a)}
    generate(tmp_path, outputs, ranges={x: (1, 100)})
    with pytest.raises(sc.AccuracyError, match="relative error could pass"):
        generate(tmp_path, outputs, ranges={x: (1e3, 1e7)})
    outputs = {"v": sp.sqrt(1 - (x - 1e5) ** 2)}
    with pytest.raises(sc.AccuracyError, match="ordinary points"):
        generate(tmp_path, outputs, ranges={x: (0, 1)})
    assert function(tmp_path, outputs, ranges={x: (1e5 - 1, 1e5 + 1)})(1e5, 1) == 1


def test_only_our_own_files_are_replaced(tmp_path):
    (tmp_path / "f.h").write_text("mine")
    with pytest.raises(sc.ModelError, match="did not generate"):
        generate(tmp_path, {"v": x}, "c")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
    generate(tmp_path, {"v": x}, "c", overwrite=True)
    assert all("v = a" in path.read_text() for path in generate(tmp_path, {"v": a}, "c"))


SCRIPT = """
import sys, sympy as sp, symcrb as sc
from symcrb.compiler.codegen import checked, printer_for
a, b, c, t = sp.symbols("a b c t", positive=True)
area = sp.Integral(sp.exp(-abs(t - a) - (t - b) ** 2), (t, 0, c))
choice = sp.Piecewise((sp.Max(a, b, c), (a < b) & (b < c) | (c < 1)), (area, True))
code = checked({"u": choice, "v": sc.MarcumQ(1, a, b).diff(a, 2)}, [a, b, c])
for language in ("python", "c", "matlab", "julia", "r"):
    print(code.sources(printer_for(language), "f", self_test=True))
"""


def test_output_does_not_depend_on_the_hash_seed():
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", SCRIPT], env=os.environ | {"PYTHONHASHSEED": s}
        )
        for s in "12"
    )
    assert first == second and b"Adaptive integrals" in first


def test_a_variance_keeps_its_digits_far_from_the_origin(tmp_path):
    weight = sp.exp(-((t - x) ** 2)) * sp.exp(-((t + 2 * x) ** 2) / 2 - t**2 / 2 + t * x / 2)
    mass, first, second = (sp.Integral(t**k * weight, (t, -sp.oo, sp.oo)) for k in range(3))
    (path,) = generate(tmp_path, {"variance": second / mass - (first / mass) ** 2}, args=[x])
    found = runpy.run_path(str(path))["f"]([1, 100, 300, 500])
    np.testing.assert_allclose(found, 1 / 4, rtol=1e-8)  # the exponent is -2 t^2 + ...
