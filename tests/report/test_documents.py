import re
import shutil
import subprocess
from functools import cache

import pytest
import sympy as sp
from sympy import stats

import symcrb as sc
from symcrb.deadline import TimeLimit
from symcrb.report import FORMATS, derivation, steps
from symcrb.report.document import Paragraph

needs_latex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
ODD_NAMES = [
    ("x", r"\theta_1", "σ", "lambda"),
    ("a|b", "50%", "R&D #1", "$c"),
    ("}x{", r"\undefinedcommand{a}", "s^2_^", "`c`~\\"),
    ("量", "pi", r"\sigma", "sigma"),
]
TITLE = r"50%_a&b #1 $x| {\relax σ"


@cache
def threshold(x="x", theta="theta", sigma="sigma", c="c"):
    theta = sp.Symbol(theta, real=True)
    sigma, c = (sp.Symbol(name, positive=True) for name in (sigma, c))
    x = stats.Normal(x, theta, sigma)
    problem = sc.Problem([x], [theta], {(theta,): abs(x) > c, (): sc.otherwise}, nuisance=[sigma])
    return derivation(problem, {theta: x}, name=TITLE)


def two_models():
    rho, tau = sp.symbols("rho tau", positive=True)
    design = sp.Matrix([[1, rho], [0, 1]])
    return derivation(sc.linear_problem(design, 1, sc.GIC([[0], [0, 1]], tau)), sc.MSL, name="gic")


def family(law):
    a, c = sp.symbols("a c", positive=True)
    x = law("x", a, 1)
    return derivation(sc.Problem([x], [a], {(a,): x > c, (): sc.otherwise}), name="family")


def sample():
    theta, n = sp.Symbol("theta", real=True), sp.Symbol("n", integer=True, positive=True)
    x = sc.Sample(stats.Normal("x", theta, 1), n)
    problem = sc.Problem([x], [theta], {(theta,): x.mean > 1, (): sc.otherwise})
    return derivation(problem, {theta: x.mean}, name="sample")


def assert_compiles(document, folder):
    (folder / "paper.tex").write_text(FORMATS["latex"](document), encoding="ascii")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    run = subprocess.run(command, cwd=folder, capture_output=True, timeout=60)
    log = (folder / "paper.log").read_text(errors="replace")
    assert run.returncode == 0, log[-1500:]
    assert "Overfull" not in log and "Missing character" not in log


@needs_latex
@pytest.mark.parametrize(
    "make", [two_models, sample, lambda: family(stats.Gamma), lambda: family(stats.Laplace)]
)
def test_latex_compiles_and_fits_the_page(make, tmp_path):
    assert_compiles(make(), tmp_path)


@needs_latex
@pytest.mark.parametrize("names", ODD_NAMES)
def test_odd_names_stay_text_in_latex(names, tmp_path):
    assert_compiles(threshold(*names), tmp_path)


@pytest.mark.parametrize("names", ODD_NAMES)
def test_odd_names_stay_text_in_markdown(names):
    text = FORMATS["markdown"](threshold(*names))
    assert r"\undefinedcommand" not in text
    bare = re.sub(r"\\.", "", text)  # what is escaped has no effect
    for paragraph in bare.split("\n\n"):
        assert paragraph.count("$") % 2 == 0 and paragraph.count("{") == paragraph.count("}")
        assert "`" not in paragraph
    assert not any("%" in maths for maths in re.findall(r"\$+([^$]+)\$+", bare))


def test_names_that_would_look_alike_are_told_apart():
    text = FORMATS["latex"](threshold(*ODD_NAMES[-1]))
    assert r"\mathtt{sigma}" in text and r"\mathtt{{\backslash}sigma}" in text


def test_a_function_rule_is_left_out_with_its_reason():
    theta = sp.Symbol("theta", real=True)
    problem = sc.Problem([stats.Normal("x", theta, 2)], [theta], lambda x: x > 1)
    text = " ".join(FORMATS["text"](derivation(problem, name="rule")).split())
    assert "the MSSE or the MSE: the selection rule is a Python function" in text
    assert "MSE = 4" in text


def test_a_step_that_never_ends_is_left_out_and_not_tried_again(monkeypatch):
    monkeypatch.setattr(TimeLimit.DOCUMENT_STEP, "seconds", 0.3)
    tries = []

    def endless():
        tries.append(1)
        while True:
            pass

    slow = steps.Step("FIM", ("J", 1), endless, "FIM")
    quick = steps.Step("bias", ("bias", 1), lambda: sp.S.One, "bias")
    missing, found = steps.derived([slow, slow, quick])
    assert isinstance(missing, Paragraph) and "takes too long" in missing.parts[0]
    assert found.value == 1 and len(tries) == 1
