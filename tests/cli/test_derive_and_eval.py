import csv
import os
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner
from distributed import LocalCluster
from scipy.stats import norm, truncnorm

from symcrb.cli import main

IMPORTS = "import numpy as np, sympy as sp, symcrb as sc\nfrom sympy import stats\n"
THRESHOLD = """
theta, c = sp.Symbol("theta", real=True), sp.Symbol({name!r}, positive=True)
x = stats.Normal("x", theta, 1)
problem = sc.Problem([x], [theta], {{(theta,): x > c, (): sc.otherwise}})
estimator = {{theta: x}}
values = {{"theta": 1, c: 2}}
print("loaded")
"""
LINEAR = "problem = sc.linear_problem(np.array([[1.0, 1], [0, 2], [1, 0]]), 0.5)"
SAMPLED = """
theta = sp.Symbol("theta", real=True)
def rule(x):
    return x > 1
problem = sc.Problem([stats.Normal("x", theta, 1)], [theta], rule)
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(command, *options, source=None):
        source = source or THRESHOLD.format(name="c")
        (tmp_path / "model.py").write_text(IMPORTS + source, encoding="utf-8")
        return CliRunner().invoke(main, [command, "model.py", *options], catch_exceptions=False)

    return run


def rows(path="out.csv"):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def one_sided_bound(theta, c):
    return norm.sf(c - theta) / truncnorm.var(c - theta, np.inf) + norm.cdf(c - theta) * theta**2


def test_help_imports_neither_sympy_nor_numpy():
    command = [sys.executable, "-X", "importtime", "-m", "symcrb", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True, timeout=60)
    assert "derive" in done.stdout and "click" in done.stderr
    assert "sympy" not in done.stderr and "numpy" not in done.stderr


@pytest.mark.parametrize(
    ("style", "start", "formula"),
    [
        ("text", "The selective CRB for model", "pi_1 = Phi(-alpha)"),
        ("markdown", "# The selective CRB", r"\pi_{1} &= \Phi"),
        ("latex", r"\documentclass", r"\pi_{1} &= \Phi"),
    ],
)
def test_derive_prints_only_the_document(run, style, start, formula):
    result = run("derive", "--format", style)
    assert result.exit_code == 0
    assert result.stdout.startswith(start) and formula in result.stdout
    assert "loaded" not in result.stdout


def test_sweeps_form_a_grid_and_the_csv_keeps_every_digit(run):
    result = run("eval", "--set", "theta=linspace(0,1,4)", "--set", "c=[0.5,2]", "--csv", "out.csv")
    assert result.exit_code == 0
    points = [(float(row["theta"]), float(row["c"])) for row in rows()]
    assert points == [(theta, c) for theta in np.linspace(0, 1, 4) for c in (0.5, 2)]
    for row, point in zip(rows(), points, strict=True):
        assert float(row["unbiased_mse"]) == pytest.approx(one_sided_bound(*point), rel=1e-12)
        assert row["unbiased_method"] == "formula"
    assert f"{one_sided_bound(1, 2):.8g}" in result.stdout


@pytest.mark.parametrize("name", [r"\theta_1", "σ", 'a,"b" 50% & #1 $|{', "+c"])
def test_odd_names_reach_the_csv_and_the_plot(run, tmp_path, name):
    options = "--set", f"{name}=[1,2]", "--csv", "out.csv", "--plot", "out.svg"
    assert run("eval", *options, source=THRESHOLD.format(name=name)).exit_code == 0
    heading = "'+c" if name == "+c" else name  # or a spreadsheet would take it for a formula
    assert [row[heading] for row in rows()] == ["1.0", "2.0"]
    assert "<svg" in (tmp_path / "out.svg").read_text(encoding="utf-8")


@pytest.mark.parametrize(("theta", "count"), [("[4,-3]", 1), ("[[4,-3],[1,2],[2,2]]", 3)])
def test_a_linear_problem_takes_theta_as_a_vector(run, theta, count):
    assert run("eval", "--set", f"theta={theta}", "--csv", "out.csv", source=LINEAR).exit_code == 0
    expected = 0.25 * np.trace(np.linalg.inv([[2, 1], [1, 5]]))
    assert [float(row["unbiased_mse"]) for row in rows()] == pytest.approx([expected] * count)


def test_processes_do_not_change_sampled_numbers(run):
    for path, jobs in (("one.csv", []), ("two.csv", ["--jobs", "2"])):
        result = run("eval", "--set", "theta=[1,2]", "--csv", path, *jobs, source=SAMPLED)
        assert result.exit_code == 0 and "standard error" in result.stdout
    assert rows("one.csv") == rows("two.csv")
    for row in rows("one.csv"):
        miss = float(row["unbiased_mse"]) - one_sided_bound(float(row["theta"]), 1)
        assert abs(miss) < 5 * float(row["unbiased_mse_error"])


def test_a_cluster_does_not_change_sampled_numbers(run, tmp_path):
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": str(tmp_path)}
    with LocalCluster(n_workers=1, threads_per_worker=1, **options) as cluster:
        remote = ["--scheduler", cluster.scheduler_address]
        for path, where in (("here.csv", []), ("there.csv", remote)):
            result = run("eval", "--set", "theta=[1,2]", "--csv", path, *where, source=SAMPLED)
            assert result.exit_code == 0
        assert cluster.scheduler.n_tasks > 0
    assert rows("here.csv") == rows("there.csv")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--set", "theta"], "NAME=VALUE"),
        (["--set", "theta=[4 -3]"], "commas"),
        (["--set", "theta=0,5"], "decimal point"),
        (["--set", "theta=print(1)"], "cannot read"),
        (["--set", "theta=linspace(0,1,1e12)"], "at most"),
        (["--set", "theta=1", "--set", "theta=2"], "twice"),
        (["--set", "thetta=1"], "thetta"),
        (["--set", "c=-1"], "positive"),
        (["--plot", "out.png"], "needs a sweep"),
        (["--set", "c=[1,2]", "--plot", "out.doc"], "format"),
        (["--csv", "absent/out.csv"], "cannot write"),
    ],
)
def test_bad_options_end_with_a_message(run, options, message):
    result = run("eval", *options)
    assert result.exit_code == 2 and message in result.stderr
    assert "Traceback" not in result.output and not result.stdout


@pytest.mark.parametrize("command", ["derive", "eval"])
@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1", "defines no `problem`"),
        ("problem = 1", "of type int"),
        ("problem = (", "line 3: SyntaxError"),
        ("problem = 1 / 0", "line 3: ZeroDivisionError"),
        ("raise SystemExit", "must not exit"),
    ],
)
def test_a_bad_model_file_ends_with_a_message(run, command, source, message):
    result = run(command, source=source)
    assert result.exit_code == 2 and message in result.stderr and "Traceback" not in result.output


@pytest.mark.parametrize("target", ["model.py", "link.csv"])
def test_the_model_file_is_never_overwritten(run, tmp_path, target):
    (tmp_path / "link.csv").symlink_to("model.py")
    result = run("eval", "--csv", target)
    assert result.exit_code == 2 and "never overwritten" in result.stderr
    assert (tmp_path / "model.py").read_text(encoding="utf-8").startswith(IMPORTS)


@pytest.mark.parametrize("encoding", ["ascii", "cp1252", "koi8-r"])
def test_greek_names_survive_any_locale(tmp_path, encoding):
    (tmp_path / "model.py").write_text(IMPORTS + THRESHOLD.format(name="γ"), encoding="utf-8")
    locale = {"PYTHONIOENCODING": encoding, "LC_ALL": "C", "PYTHONUTF8": "0"}

    def symcrb(*words):
        command = [sys.executable, "-m", "symcrb", *words]
        options = {"cwd": tmp_path, "env": os.environ | locale, "encoding": "utf-8"}
        return subprocess.run(command, capture_output=True, **options)

    assert "Cramér" in symcrb("--help").stdout
    assert "γ" in symcrb("derive", "model.py").stdout
    assert symcrb("eval", "model.py", "--csv", "out.csv").returncode == 0
    assert "γ" in rows(tmp_path / "out.csv")[0]
    assert "γ" in symcrb("eval", "model.py", "--set", "d=1").stderr


@pytest.mark.parametrize("only", [["--only", "fim,bound"], ["--only", "FIM", "--only", " bound, "]])
def test_derive_only_some_parts(run, only):
    text = run("derive", *only).stdout
    assert "J_1 = " in text and "unbiased selective CRB" in text and "alpha = " in text
    assert not [part for part in ("Model", "s_1", "Cell 2", "oracle", "risk") if part in text]


@pytest.mark.parametrize(("only", "says"), [("fim,crb", "no part crb; it has"), (",", "one part")])
def test_derive_names_the_parts_that_it_has(run, only, says):
    result = run("derive", "--only", only)
    assert result.exit_code == 2 and says in result.output
