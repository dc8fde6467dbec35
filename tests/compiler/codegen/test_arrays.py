"""Generated functions that take arrays. Each language is called as its header says."""

import math
import runpy
import sys
from functools import cache

import numpy as np
import pytest
import sympy as sp

import symcrb as sc
from symcrb.compiler.codegen import checked, printer_for, write
from tests.compiler.codegen import tools

k, j = sp.symbols("k j", integer=True)
N, P = sp.symbols("N P", integer=True, positive=True)
a = sp.Symbol("a", real=True)
t, X, b = (sp.IndexedBase(name) for name in "tXb")
z, gain = sp.IndexedBase("z", complex=True), sp.Symbol("gain", complex=True)


def total(term):
    return sp.Sum(term, (k, 0, N - 1))


def in_python(outputs, args, folder, **options):
    (path,) = sc.generate(outputs, "python", name="f", args=args, directory=folder, **options)
    return runpy.run_path(str(path))["f"]


@cache
def everything():
    row = sp.Sum(X[k, j] * b[j], (j, 0, P - 1))
    outputs = {
        "logistic": total(X[k, 1] * t[k] / (1 + sp.exp(a - row))),
        "matched": sp.im(gain * total(sp.conjugate(z[k]) * sp.exp(sp.I * a * t[k]))),
        "spread": total(k * (t[k] - sp.Sum(t[j], (j, 0, N - 1)) / N) ** 2) + t[2],
    }
    return checked(outputs, [a, t, X, b, z, gain])


def by_numpy(a, t, X, b, z, gain):
    return [
        np.sum(X[:, 1] * t / (1 + np.exp(a - X @ b))),
        (gain * np.sum(z.conj() * np.exp(1j * a * t))).imag,
        np.sum(np.arange(len(t)) * (t - t.mean()) ** 2) + t[2],
    ]


GIVEN = (
    0.5,
    np.array([1, 2, 4]),
    np.array([[1, 2], [3, 4], [5, 7]]),
    np.array([0.5, -0.25]),
    np.array([1 + 2j, 3 - 1j, 2j]),
    2 - 1j,
)
# Each prints the outputs for GIVEN, and then with a t that is too long.
DRIVERS = {
    "python": """
from f import f
for t in [1, 2, 4], [1, 2, 4, 8]:
    print(*f(0.5, t, [[1, 2], [3, 4], [5, 7]], [0.5, -0.25], [1 + 2j, 3 - 1j, 2j], 2 - 1j))
""",
    "c": """
#include <stdio.h>
#include "f.h"
int main(void) {
    double t[] = {1, 2, 4, 8}, X[] = {1, 2, 3, 4, 5, 7}, b[] = {0.5, -0.25}, y[3];
    double z[] = {1, 2, 3, -1, 0, 2};
    for (size_t n = 3; n <= 4; n++) {
        if (f(0.5, t, n, X, 3, 2, b, 2, z, 3, 2, -1, y, y + 1, y + 2) != (n == 4)) return 1;
        printf("%.17g %.17g %.17g\\n", y[0], y[1], y[2]);
    }
    return 0;
}
""",
    "matlab": """
warning('error', 'Octave:language-extension');
for t = {[1 2 4], [1; 2; 4; 8]}
    [u, v, w] = f(0.5, t{1}, [1 2; 3 4; 5 7], [0.5; -0.25], [1 + 2i, 3 - 1i, 2i], 2 - 1i);
    fprintf('%.17g %.17g %.17g\\n', u, v, w);
end
warning('off', 'Octave:language-extension');
f_test
""",
    "julia": """
include("f_test.jl")
for t in ([1, 2, 4], [1, 2, 4, 8])
    y = f(0.5, t, [1 2; 3 4; 5 7], [0.5, -0.25], [1 + 2im, 3 - 1im, 2im], 2 - 1im)
    println(join(y, " "))
end
""",
    "r": """
source("f_test.R")
X <- data.frame(c(1, 3, 5), c(2, 4, 7))
for (t in list(c(1, 2, 4), c(1, 2, 4, 8))) {
    y <- f(c(9, 0.5), t, X, cbind(c(0.5, -0.25)), c(1 + 2i, 3 - 1i, 2i), 2 - 1i)
    cat(sprintf("%.17g", sapply(y, `[`, 2)), "\\n")
}
""",
}


@pytest.mark.parametrize("language", tools.TOOLS)
def test_each_language_reads_arrays_in_its_own_order(language, tmp_path):
    tools.require(language)
    source, *_ = write(
        everything().sources(printer_for(language), "f", self_test=True), tmp_path, False
    )
    driver = f"driver{source.suffix}"
    (tmp_path / driver).write_text(DRIVERS[language])
    programs = [driver, f"f_test{source.suffix}"]
    if language == "c":
        for name in programs:
            tools.execute([*tools.GCC, name, "f.c", "-lm", "-o", name[:-2]], tmp_path)
    commands = {
        "python": [[sys.executable, "-B", name] for name in programs],
        "c": [[str(tmp_path / name[:-2])] for name in programs],
        "matlab": [["octave-cli", "--quiet", "--norc", driver]],
        "julia": [[*tools.JULIA, driver]],
        "r": [[*tools.R, driver]],
    }[language]
    lines = [line for command in commands for line in tools.execute(command, tmp_path).splitlines()]
    lines.remove("f: 0 wrong")
    right, mismatched = ([float(word) for word in line.split()] for line in lines)
    np.testing.assert_allclose(right, by_numpy(*GIVEN), rtol=1e-13)
    assert np.isnan(mismatched).all()


def test_the_header_describes_each_array():
    text = " ".join(everything().sources(printer_for("c"), "f")["f.h"].split())
    for words in (
        "const double *X, size_t X_rows, size_t X_columns",
        "t real array of length N",
        "X real array, N x P",
        "z complex array of length N",
        "Read from the lengths of the arrays * N positive integer",
    ):
        assert words in text


def test_python_broadcasts_over_the_axes_before_an_arrays_own(tmp_path):
    (path,) = write(everything().sources(printer_for("python"), "f"), tmp_path, False)
    f, rng = runpy.run_path(str(path))["f"], np.random.default_rng(0)
    slopes, times = rng.normal(size=(4, 1)), rng.normal(size=(2, 3))
    found = np.moveaxis(f(slopes, times, *GIVEN[2:]), 0, -1)
    expected = [[by_numpy(slope, row, *GIVEN[2:]) for row in times] for (slope,) in slopes]
    np.testing.assert_allclose(found, expected, rtol=1e-12)
    assert np.isnan(f(0.5, [1, np.nan, 4], *GIVEN[2:])).all()
    with pytest.raises(TypeError, match="t must be real"):
        f(0.5, GIVEN[4], *GIVEN[2:])
    with pytest.raises(ValueError, match="X needs 2 axes"):
        f(0.5, GIVEN[1], GIVEN[1], *GIVEN[3:])


def test_a_long_sum_keeps_its_digits_and_one_that_cancels_is_nan(tmp_path):
    outputs = {"plain": total(t[k]), "cancelling": total(t[k] ** 2) - total(t[k]) ** 2 / N}
    f = in_python(outputs, [t], tmp_path)
    noise = np.random.default_rng(1).normal(size=100_000)
    centred = np.concatenate([1e3 * noise, [1.0], -1e3 * noise[::-1]])
    assert f(centred)[0] == pytest.approx(1.0, rel=1e-12)
    assert f(100 + noise)[1] == pytest.approx(noise.var() * noise.size, rel=1e-9)
    assert np.isnan(f(1e6 + noise)[1])


def test_a_length_may_be_listed_and_must_then_agree(tmp_path):
    w = sp.IndexedBase("w", positive=True)
    f = in_python({"y": sp.Sum(sp.log(w[k + 1] / w[k]), (k, 0, N - 1))}, ["w", N], tmp_path)
    np.testing.assert_allclose(f([1, 2, 8], [2, 1, 3]), [math.log(8), np.nan, np.nan])
    assert np.isnan(f([-1, -2, -8], 2))


def test_no_entry_is_read_outside_an_array(tmp_path):
    f = in_python({"y": total(t[2 * k])}, [t, N], tmp_path)
    np.testing.assert_array_equal(f([1, 10, 2, 20, 4], [1, 3, 4]), [1, 7, np.nan])


def test_an_integral_for_each_member(tmp_path):
    u, C = sp.Symbol("u", real=True), sp.IndexedBase("C", positive=True)
    f = in_python({"y": total(sp.Integral(sp.exp(-a * u**2), (u, 0, C[k])))}, [a, C], tmp_path)
    assert f(1.0, [0.5, 2]) == pytest.approx(math.pi**0.5 / 2 * (math.erf(0.5) + math.erf(2)))


def test_small_matrix_expressions_are_written_out(tmp_path):
    H, rho = sp.MatrixSymbol("H", 3, 2), sp.Symbol("rho", positive=True)
    R = sp.FunctionMatrix(3, 3, sp.Lambda((k, j), sp.exp(-rho * abs(k - j))))
    outputs = {"J": H.T * R.I * H, "trace": sp.Trace((H * H.T + sp.Identity(3)).I)}
    J, trace = in_python(outputs, [H, rho], tmp_path)(design := GIVEN[2], 0.5)
    covariance = np.exp(-0.5 * abs(np.subtract.outer(range(3), range(3))))
    np.testing.assert_allclose(J, design.T @ np.linalg.solve(covariance, design), rtol=1e-10)
    assert trace == pytest.approx(np.trace(np.linalg.inv(design @ design.T + np.eye(3))), rel=1e-10)


@pytest.mark.parametrize(
    ("expr", "reason"),
    [
        (sp.Trace(sp.MatrixSymbol("t", N, N).I), "N x N matrix expression"),
        (sp.Trace(sp.FunctionMatrix(500, 500, sp.Lambda((k, j), a**k + j)).I), "500 x 500"),
        (sp.Product(t[k], (k, 0, N - 1)), "no long product"),
        (sp.Sum(t[k], (k, 0, sp.oo)), "only in a finite sum"),
    ],
)
def test_refusals(expr, reason, tmp_path):
    with pytest.raises(sc.ModelError, match=reason):
        in_python({"y": expr}, [a, "t"], tmp_path)


def test_a_law_that_is_kept_as_matrices(tmp_path):
    H, R, v = sp.MatrixSymbol("H", 3, 1), sp.MatrixSymbol("R", 3, 3), sp.Symbol("v", positive=True)
    x = sc.GaussianVector("x", a * H, R * R.T + v * sp.Identity(3))
    f = in_python({"J": sc.Problem([x], [a, v]).given(a, v).fim}, [a, v, H, R], tmp_path)
    root, column = np.arange(9.0).reshape(3, 3), np.array([[1.0], [-2], [4]])
    precision = np.linalg.inv(root @ root.T + 0.5 * np.eye(3))
    expected = np.diag([(column.T @ precision @ column).item(), np.sum(precision**2) / 2])
    np.testing.assert_allclose(f(0.3, 0.5, column, root), expected, rtol=1e-9)


def test_a_large_law_is_refused_at_once(tmp_path):
    steering = sp.FunctionMatrix(12, 1, sp.Lambda((k, j), sp.exp(sp.I * a * k)))
    R = steering * steering.adjoint() + sp.Identity(12)
    fim = sc.Problem([sc.ComplexGaussianVector("x", sp.ZeroMatrix(12, 1), R)], [a]).given(a).fim
    with pytest.raises(sc.ModelError, match="complex matrix expression of 12 rows"):
        in_python({"J": fim}, [a], tmp_path)
