"""Data as people hold them, bad data, the table, and `symcrb fit`."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sympy as sp
from pytest import approx
from sympy import stats

import symcrb as sc
from tests.cli.test_derive_and_eval import THRESHOLD, run  # noqa: F401
from tests.inference.references import answer, truncated_normal

mu, sigma = sp.Symbol("mu", real=True), sp.Symbol("sigma", positive=True)
N = sp.Symbol("N", integer=True, positive=True)
DATA = np.array([1.0, 2, 0, 1.4])
SAMPLE = sc.Sample(stats.Normal("x", mu, sigma), N)
FRAME = pd.DataFrame({"dose, mg": np.full(4, 0.5), "age": [0.5, -0.5, 0.5, -0.5]})
PROBLEMS = {
    "general": sc.Problem([SAMPLE], [mu], {(mu,): abs(SAMPLE.mean) > 1, (): sc.otherwise}),
    "linear": sc.linear_problem(FRAME, sigma, sc.Threshold(2)),
}
FORMS = {
    "list": lambda x: {"x": list(x), "sigma": 1},
    "column": lambda x: {"x": x[:, None], "sigma": 1},
    "series": lambda x: {"x": pd.Series(x, name="y"), sigma: 1},
    "nullable": lambda x: {"x": pd.Series(x, dtype="Float64"), "sigma": 1},
    "objects": lambda x: {"x": pd.Series(x, dtype=object), "sigma": 1},
    "frame of one column": lambda x: {"x": pd.DataFrame({"y": x}), "sigma": 1},
    "frame": lambda x: pd.DataFrame({"x": x, "sigma": 1, "subject": list("abcd")}),
}


@pytest.mark.parametrize("kind", PROBLEMS)
@pytest.mark.parametrize("form", FORMS)
def test_forms_of_data(kind, form):
    if (kind, form) == ("general", "column"):  # four samples of one member
        assert PROBLEMS[kind].fit(FORMS[form](DATA)).mask.shape == (4, 1)
        return
    fit, scale = PROBLEMS[kind].fit(FORMS[form](DATA)), 2 if kind == "general" else 1
    assert fit.support == (0,)
    expected = truncated_normal(2.2, [(-np.inf, -2), (2, np.inf)])
    assert np.multiply(answer(fit, 0), [scale, scale, 1]) == approx(expected)


@pytest.mark.parametrize("kind", PROBLEMS)
@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (DATA, "given by name"),
        ({"y": DATA, "sigma": 1}, "no data are given for x, only for y"),
        ({"x": DATA}, "no value is given for sigma"),
        ({"x": 2.0, "sigma": 1}, "wrong shape"),
        ({"x": [], "sigma": 1}, "empty"),
        ({"x": [1, np.nan, 0, 1], "sigma": 1}, r"NaN.*at \[1\]"),
        ({"x": [1, 2, None, 1], "sigma": 1}, r"missing value, at \[2\]"),
        ({"x": pd.Series([1, 2, 3, pd.NA]), "sigma": 1}, r"missing value, at \[3\]"),
        ({"x": ["1", "2", "3", "4"], "sigma": 1}, "must be a number"),
        ({"x": DATA + 1j, "sigma": 1}, "declared as real"),
        ({"x": [DATA, DATA], "sigma": [1, 2, 3]}, "do not broadcast"),
        ({"x": DATA, "sigma": -1}, "sigma must be positive"),
        (pd.DataFrame({"x": DATA, "sigma": [1, 1, 2, 2]}), "sigma varies down the rows"),
    ],
)
def test_bad_data(kind, values, cause):
    with pytest.raises(sc.ModelError, match=cause):
        PROBLEMS[kind].fit(values).interval(0)


def test_data_that_contradict_the_declaration():
    count, plain = stats.Poisson("x", sigma), sc.linear_problem(FRAME, 1)
    for problem, values, cause in [
        (sc.Problem([count], [sigma]), {"x": 3.5}, "3.5, which is outside the domain"),
        (sc.Problem([count], [sigma]), {"x": -1}, "-1, which is outside the domain"),
        (sc.Problem([count], [sigma]), {"x": 1, "sigma": 1}, "sigma is unknown"),
        (PROBLEMS["general"], {"x": DATA, "sigma": 1, "N": 5}, "hold 4 members"),
        (plain, {"x": DATA[:3]}, "must have length 4"),
        (plain, {"x": DATA, "sigma": 2}, "sigma is declared as 1"),
        (plain, {"x": pd.Series(DATA)[::-1]}, "another order"),
    ]:
        with pytest.raises(sc.ModelError, match=cause):
            problem.fit(values)


def test_bad_requests():
    fit = PROBLEMS["linear"].fit({"x": DATA, "sigma": 1})
    for request, cause in [
        (lambda: fit.interval(1), "age was not selected.*support is dose, mg"),
        (lambda: fit.p_value("age"), "age was not selected"),
        (lambda: fit.interval(2), "positions run from 0 to 1"),
        (lambda: fit.interval(0, 95), "between 0 and 1"),
        (lambda: fit.p_value(0, np.nan), "finite"),
        (lambda: PROBLEMS["linear"].fit({"x": [DATA], "sigma": 1}).support, "use .mask"),
    ]:
        with pytest.raises(sc.ModelError, match=cause):
            request()


def test_data_exactly_on_the_edge():
    fit = sc.linear_problem(np.eye(2), 1, sc.Largest(1, signed=True)).fit({"x": [2, 2]})
    with pytest.raises(sc.AccuracyError, match="exactly on the edge"):
        fit.interval(0)


def test_the_table():
    fit = PROBLEMS["linear"].fit({"x": DATA, "sigma": 1})
    low, high, p_value = truncated_normal(2.2, [(-np.inf, -2), (2, np.inf)])
    lines = [" ".join(line.split()) for line in str(fit).splitlines() if line]
    assert lines[:2] == ["Selected 1 of 2 parameters.", "MSL naive 95% selective 95% p-value"]
    assert lines[3:] == [
        f"dose, mg 2.2 (0.24, 4.16) ({low:.4g}, {high:.4g}) {p_value:.3g}",
        "The selective interval and p-value are exact.",
    ]
    assert fit.interval("dose, mg") == fit.interval(0)
    assert str(PROBLEMS["linear"].fit({"x": 0 * DATA, "sigma": 1})) == "Selected 0 of 2 parameters."


@pytest.mark.parametrize("kind", PROBLEMS)
def test_a_fit_keeps_its_data_and_pickles(kind):
    data = DATA.copy()
    fit = PROBLEMS[kind].fit({"x": data, "sigma": 1})
    data[:] = 0
    assert str(pickle.loads(pickle.dumps(fit))) == str(fit) and fit.support == (0,)


def test_the_command(run):  # noqa: F811
    source = THRESHOLD.format(name="c")
    done = run("fit", "--level", "0.9", source=source + "data = {x: 2.5}")
    low, high, _ = truncated_normal(2.5, [(2, np.inf)], 0.9)
    assert done.exit_code == 0 and f"({low:.4g}, {high:.4g})" in done.stdout
    for data, cause in [
        ("", "must define `data`"),
        ("data = {'x': [2.5, 3]}", "batch of shape (2,)"),
        ("data = {'x': np.nan}", "NaN"),
    ]:
        done = run("fit", source=source + data)
        assert done.exit_code == 2 and cause in done.stderr
