"""`eval`, `plot` and `generate` for a model with array constants."""

import runpy

import numpy as np
import pytest

import symcrb as sc
from tests.cli.test_derive_and_eval import rows, run  # noqa: F401

REGRESSION = """
import pandas as pd
k, N = sp.Symbol("k", integer=True), sp.Symbol("N", integer=True, positive=True)
a, b = sp.symbols("a b", real=True)
X, t = sp.IndexedBase("X"), sp.IndexedBase("t")
y = stats.Poisson("y", t[k] * sp.exp(a * X[k, 0] + b * X[k, 1]))
problem = sc.Problem([sc.Sample(y, N, index=k)], [a, b])
design = np.column_stack([np.ones(30), np.linspace(-1, 2, 30)])
values = {"a": 0.5, "b": -0.3, X: pd.DataFrame(design), "t": pd.Series(np.arange(1, 31))}
"""
DESIGN, TIMES = np.column_stack([np.ones(30), np.linspace(-1, 2, 30)]), np.arange(1, 31)


def crb(a, b, times=TIMES):
    return np.linalg.inv(DESIGN.T * (times * np.exp(DESIGN @ [a, b])) @ DESIGN)


def test_an_array_is_one_value(run):  # noqa: F811
    options = "--set", "a=[0,1]", "--set", "t=linspace(1,2,30)", "--csv", "out.csv"
    done = run("eval", *options, "--plot", "out.png", source=REGRESSION)
    assert done.exit_code == 0, done.output
    assert "X = (30 x 2 values), t = (30 values)" in done.output
    assert [name for name in rows()[0] if "_" not in name] == ["a", "b"]
    expected = [np.trace(crb(a, -0.3, np.linspace(1, 2, 30))) for a in (0, 1)]
    np.testing.assert_allclose([float(row["oracle_mse"]) for row in rows()], expected, rtol=1e-9)


def test_one_more_axis_sweeps_an_array(run):  # noqa: F811
    run("eval", "--set", "t=[arange(1,31),arange(2,32)]", "--csv", "out.csv", source=REGRESSION)
    assert [row["t"] for row in rows()] == ["0", "1"]
    assert float(rows()[1]["oracle_mse"]) == pytest.approx(np.trace(crb(0.5, -0.3, TIMES + 1)))


@pytest.mark.parametrize(
    ("setting", "cause"), [("t=[1,2,3]", "different lengths"), ("X=[1,2]", "needs 2 axes")]
)
def test_a_bad_array_is_refused(run, setting, cause):  # noqa: F811
    done = run("eval", "--set", setting, source=REGRESSION)
    assert done.exit_code == 2
    assert cause in done.output


def test_plot_sweeps_a_number_and_not_an_array(run):  # noqa: F811
    run("derive", source=REGRESSION)
    model = runpy.run_path("model.py")
    bound, values = model["problem"].oracle_bound(), model["values"] | {"a": [0, 1, 2]}
    (line,) = sc.plot(bound, values, over="a").lines
    np.testing.assert_allclose(line.get_ydata(), [np.trace(crb(a, -0.3)) for a in (0, 1, 2)])
    with pytest.raises(sc.ModelError, match="one value and not a sweep"):
        sc.plot(bound, model["values"], over="t")


def test_generated_functions_read_the_length_from_the_arrays(run):  # noqa: F811
    options = "--language", "python", "--out", "out", "--range", "t", "1", "9"
    done = run("generate", *options, "--only", "oracle", source=REGRESSION)
    assert done.exit_code == 0, done.output
    _, mse = runpy.run_path("out/model_oracle.py")["model_oracle"](0.5, -0.3, DESIGN, TIMES)
    np.testing.assert_allclose(mse, crb(0.5, -0.3), rtol=1e-10)


def test_verify_takes_the_true_support_and_names_arrays(run):  # noqa: F811
    assert run("verify", "--probability", "1", source=REGRESSION).exit_code == 0
    assert (
        run("verify", "--claim", "t[0] * (a + 1) = a * t[0] + t[0]", source=REGRESSION).exit_code
        == 0
    )


def test_a_complex_sweep_is_no_axis(run):  # noqa: F811
    source = (
        'a = sp.Symbol("a", complex=True)\nproblem = sc.Problem([sc.ComplexNormal("x", a, 1)], [a])'
    )
    done = run("eval", "--set", "a=[1+2j,2]", "--plot", "out.png", source=source)
    assert done.exit_code == 2
    assert "real numbers" in done.output
