"""`sc.latex`."""

import shutil
import subprocess

import pytest
import sympy as sp
from sympy import stats

import symcrb as sc

theta = sp.Symbol("theta", real=True)
sigma, c, a = sp.symbols("sigma c a", positive=True)
x, y = stats.Normal("x", theta, sigma), stats.Gamma("y", a, 1)
hodges = sc.Problem([x], [theta], {(theta,): abs(x) > c, (): sc.otherwise})
above = sc.Problem([x], [theta], nuisance=[sigma]).where(x > c)
shape = sc.Problem([y], [a], {(a,): y > c, (): sc.otherwise})


@pytest.mark.parametrize(
    "formula",
    [
        lambda: hodges.given(theta).probability,
        lambda: hodges.given(theta).fim[0],
        lambda: hodges.bound().mse[0],
        lambda: above.expect(x),
        lambda: above.fim[1, 1],
    ],
)
def test_a_formula_is_one_expression_that_reads_back(formula):
    text = sc.latex(formula())
    assert r"\Phi" in text and not {"&", "$"} & set(text) and "Normal" not in text
    assert sc.verify(text, formula(), ranges={theta: (-2, 2), sigma: (0.5, 2), c: (0.1, 3)})


def test_cells_bounds_and_named_formulas_are_equations():
    assert r"\pi_{k} &= \Phi" in sc.latex(hodges.given(theta))
    assert r"\mathrm{MSE} &=" in sc.latex(hodges.bound())
    assert r"J &= \frac{v}{\sigma^{2}}" in sc.latex(hodges.given(theta).fim, name="J")
    assert "J_" not in sc.latex(hodges.where(x > theta))


def test_printing_leaves_the_users_formulas_as_they_were():
    cell, bound = shape.given(a), shape.bound()
    assert r"\operatorname{Var}" in sc.latex(cell) and r"\operatorname{Var}" in sc.latex(bound)
    at = {"a": 2.5, "c": 1.0}
    assert sc.kernel(cell.fim)(**at) == pytest.approx(cell.evaluate(at).fim)
    assert sc.kernel(bound.mse)(**at) == pytest.approx(bound.evaluate(at).mse)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_fragments_compile_with_amsmath_alone(tmp_path):
    odd = sp.Symbol(r"50% \undefined{a}", positive=True)
    things = [hodges.given(theta), hodges.risk({theta: x}), above.fim, above.crb, shape.bound()]
    things += [shape.given(a).fim, x > c, odd / 2, 3, [theta, 0.5], above.condition]
    fragments = [*map(sc.latex, things), sc.latex(above.crb, name="a_&b")]
    body = "\n".join(rf"\[{fragment}\]" for fragment in fragments)
    start = r"\documentclass{article}\usepackage{amsmath,amssymb}\begin{document}"
    (tmp_path / "paper.tex").write_text(f"{start}\n{body}\n\\end{{document}}")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=60)
    assert run.returncode == 0, run.stdout[-1500:]


@pytest.mark.parametrize("thing", [hodges, "sigma^2", None, {theta: x}, ["sigma"]])
def test_anything_else_is_refused_with_what_would_do(thing):
    with pytest.raises(sc.ModelError, match="a sympy formula, a cell"):
        sc.latex(thing)
