"""The further bounds in plots, the audit and the command line."""

import csv
import math
import runpy

import matplotlib
import pytest
import sympy as sp
from click.testing import CliRunner
from matplotlib import pyplot
from sympy import stats

import symcrb as sc
from symcrb.cli import main
from symcrb.problem import ErrorMatrix
from tests.bounds.models import (
    AT,
    DESIGN,
    HODGES,
    NOISE,
    ONE_COLUMN,
)

matplotlib.use("Agg")
MODEL = """
import sympy as sp
from sympy import stats
import symcrb as sc
theta, tau = sp.Symbol("theta", real=True), sp.Symbol("tau", positive=True)
x = stats.Normal("x", theta, 1)
problem = sc.Problem([x], [theta], select={(theta,): abs(x) > 2, (): sc.otherwise})
estimator, values = {theta: x}, {"theta": 1, "tau": 1}
priors, test_points = {theta: stats.Logistic("prior", 0, tau)}, [{theta: 0}, {theta: 2}]
detected = problem.given(theta).barankin_bound(test_points)
"""
BAYESIAN, RISK, DETECTED = 1.152671634178262, 1.3321280296501063, 4.869760186520418


@pytest.fixture
def run(tmp_path):
    (tmp_path / "model.py").write_text(MODEL)
    return lambda command, *more: CliRunner().invoke(
        main, [command, str(tmp_path / "model.py"), *map(str, more)]
    )


def test_eval(run, tmp_path):
    assert (
        run(
            "eval", "--also", "detected", "--set", "theta=[1,2]", "--csv", tmp_path / "out.csv"
        ).exit_code
        == 0
    )
    row = next(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    found = [float(row[f"{name}_mse"]) for name in ("bayesian", "average_risk", "detected")]
    assert found == pytest.approx([BAYESIAN, RISK, DETECTED], rel=1e-9)
    assert float(row["barankin_mse"]) > float(row["unbiased_mse"])
    refused = run("eval", "--also", "values")
    assert (refused.exit_code, "no bound or risk of `problem` named values" in refused.output) == (
        2,
        True,
    )


def test_eval_plots_in_decibels_or_as_a_root(run, tmp_path, monkeypatch):
    drawn, sweep = [], ("--set", "theta=[1,2]", "--also", "detected")
    monkeypatch.setattr(pyplot.Figure, "savefig", lambda figure, *_, **__: drawn.append(figure))
    for flag, expected in (("--db", 10 * math.log10(DETECTED)), ("--root", math.sqrt(DETECTED))):
        assert run("eval", *sweep, flag, "--plot", tmp_path / "out.png").exit_code == 0
        (line,) = (line for line in drawn[-1].axes[0].lines if line.get_label() == "detected")
        assert line.get_ydata()[0] == pytest.approx(expected)
    assert "add --plot" in run("eval", "--db").output


def test_derive(run):
    text = run("derive", "--also", "detected").output
    for phrase in (
        "A test point moves theta to 2",
        "The Bayesian bound",
        "Barankin bound in one cell",
    ):
        assert phrase in text
    assert "No formula" not in text


def test_generate(run, tmp_path):
    parts = ("--only", "bayesian", "--only", "detected")
    assert run("generate", "--language", "python", "--out", tmp_path, *parts).exit_code == 0
    for part, expected in (("bayesian", BAYESIAN), ("detected", DETECTED)):
        function = runpy.run_path(str(tmp_path / f"model_{part}.py"))[f"model_{part}"]
        assert function(1.0, 1.0)[1] == pytest.approx(expected, rel=1e-8)


def test_plot_mixes_curves_with_and_without_priors():
    priors = {0: stats.Logistic("prior", 0, 1)}
    for problem, sweep in ((HODGES, [1, 2]), (ONE_COLUMN, [[1], [2]])):
        curves = [problem.given(0).bound(), problem.bayesian_bound(priors)]
        ax = sc.plot(curves, NOISE | {"theta": sweep}, over="theta", x=[1, 2])
        assert ax.lines[0].get_ydata()[0] == pytest.approx(2.5548382128592846)
        assert ax.lines[1].get_ydata() == pytest.approx([BAYESIAN] * 2)
    pyplot.close("all")


def further(problem):
    first, prior = problem.params[0], {0: stats.Normal("prior", 0.5, 1)}
    cell = problem.cells[-1] if problem.source.vector_names else problem.cells[0]
    return [
        cell.risk(sc.MSL),
        cell.bound(target=first**2),
        problem.barankin_bound([{first: first + 0.3}]),
        problem.bayesian_bound(prior),
    ]


def test_the_audit_agrees():
    assert (verdict := HODGES.check(AT, bounds=further(HODGES))), verdict
    assert len(verdict.notes) >= 4
    problem = sc.linear_problem(DESIGN[:, :2], 1, sc.AIC([(0,), (0, 1)]))
    tied = problem.bound(constraints=[sp.Eq(*problem.params)])
    average = problem.risk(sc.MSL).average({"theta": stats.Normal("prior", 0, 0.5)})
    assert (
        verdict := problem.check({"theta": [0.5, 0.5]}, bounds=[*further(problem), tied, average])
    ), verdict


def test_the_audit_follows_long_tails():
    """Of a far point's ratio, and of a prior's score. Plain draws would refute both results."""
    far = ONE_COLUMN.barankin_bound([{0: -1}])
    assert (verdict := ONE_COLUMN.check(AT | {"theta": [1]}, bounds=[far])), verdict
    steep = HODGES.bayesian_bound({0: stats.Beta("prior", 3, 3)})
    assert (verdict := HODGES.check(AT, bounds=[steep])), verdict


@pytest.mark.parametrize("which", [2, 3])
def test_the_audit_catches_a_wrong_number(which, monkeypatch):
    curve, honest = further(HODGES)[which], ErrorMatrix.evaluate

    def evaluate(self, values, **options):
        result, factor = honest(self, values, **options), 1.05 if self.bound == curve.bound else 1
        return result.mapped(lambda _, field: field._replace(value=factor * field.value))

    monkeypatch.setattr(ErrorMatrix, "evaluate", evaluate)
    verdict = HODGES.check(AT, bounds=[curve])
    assert (verdict.status, curve.title in str(verdict)) == ("refuted", True)
