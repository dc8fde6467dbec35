"""`symcrb generate`."""

import runpy

import numpy as np
import pytest
from click.testing import CliRunner
from scipy.stats import norm

from symcrb.cli import main
from tests.compiler.codegen import tools
from tests.reference import points

MODEL = """
import numpy as np, sympy as sp, symcrb as sc
from sympy import stats
theta, c = sp.Symbol("theta", real=True), sp.Symbol("c", positive=True)
x = stats.Normal("x", theta, 1)
problem = sc.Problem([x], [theta], {(theta,): abs(x) > c, (): sc.otherwise})
estimator = {theta: x}
"""


def run(folder, *options, more=""):
    (model := folder / "my-model.py").write_text(MODEL + more)
    command = ["generate", str(model), "--language", "python", "--out", str(folder / "out")]
    return CliRunner().invoke(main, [*command, *options])


def function(folder, part):
    return runpy.run_path(str(folder / "out" / f"my_model_{part}.py"))[f"my_model_{part}"]


def test_a_model_gives_its_cells_bounds_and_risk(tmp_path):
    result = run(tmp_path)
    assert result.exit_code == 0 and len(result.stdout.splitlines()) == 6
    for point in points("tail_outside"):
        _, log_probability, fim = function(tmp_path, "cell_theta")(**point["at"])
        assert log_probability == pytest.approx(point["log_probability"], rel=1e-10)
        np.testing.assert_allclose(fim, point["fim"], 1e-10)
    risk = 2 * (norm.sf(2) + 2 * norm.pdf(2))  # E[x^2; |x| > 2], which the biased bound attains
    for part, expected in {"risk": risk, "biased_bound": risk, "oracle": 1}.items():
        np.testing.assert_allclose(function(tmp_path, part)(0, 2)[1], [[expected]], 1e-12)


def test_r_files(tmp_path):
    tools.require("r")
    assert run(tmp_path, "--language", "R", "--only", "risk", "--self-test").exit_code == 0
    assert "0 wrong" in tools.execute([*tools.R, "my_model_risk_test.R"], tmp_path / "out")


def test_a_linear_problem(tmp_path):
    more = "problem = sc.linear_problem(np.eye(2), 1, sc.Threshold(c), true_support='all')\n"
    result = run(tmp_path, "--only", "cell_theta_0", more=more + "estimator = None")
    assert result.exit_code == 0, result.output
    probability = function(tmp_path, "cell_theta_0")(theta_0=0, theta_1=0, c=2)[0]
    assert probability == pytest.approx(2 * norm.sf(2) * (1 - 2 * norm.sf(2)), rel=1e-12)


def test_what_has_no_formula_is_left_out(tmp_path):
    more = "problem = sc.Problem([x], [theta], lambda batch: abs(batch) > 2)"
    result = run(tmp_path, more=more)
    assert result.exit_code == 0 and "Left out the unbiased selective CRB" in result.stderr
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["my_model_oracle.py"]
    assert run(tmp_path, "--only", "bound", more=more).exit_code == 2


@pytest.mark.parametrize(
    ("options", "more", "words"),
    [
        (["--only", "fim"], "", "no part fim"),
        (["--range", "c", "-3", "-5"], "", "range of c"),
        ([], "estimator = {theta: x * sp.besselj(0, c)}", "besselj"),
    ],
)
def test_a_refusal_writes_nothing(tmp_path, options, more, words):
    result = run(tmp_path, *options, more=more)
    assert result.exit_code == 2 and words in result.stderr
    assert not (tmp_path / "out").exists()
