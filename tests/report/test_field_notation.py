"""Documents in a paper's notation: they fit a page, and their equations give the right numbers."""

import re
import runpy
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import sympy as sp
from sympy import stats

import symcrb as sc
from symcrb.notation import Equation
from symcrb.notation.nodes import MatrixSum, OverCells
from symcrb.report import FORMATS, derivation
from symcrb.report.document import Display
from tests.notation.reader import follow, numbers
from tests.report.test_documents import assert_compiles, needs_latex

theta = sp.Symbol("theta", real=True)
sigma, c = sp.symbols("sigma c", positive=True)


@cache
def published(name):
    found = runpy.run_path(str(Path(__file__).parents[2] / "derivations" / f"{name}.py"))
    return found, derivation(found["problem"], found.get("estimator"), name=name)


def equations(document):
    return [
        row for block in document.blocks if isinstance(block, Display) for row in block.equations
    ]


def text_of(document):
    return " ".join(FORMATS["text"](document).split())


def read(rows, values):
    """The values by name. An array gives the members of a sample, counted from `first`."""
    used = set().union(*(value.atoms(sp.Symbol, sp.Indexed) for _, value in rows))
    point = {s: values[s.name] for s in used if s.is_Symbol and s.name in values}
    for entry in (s for s in used if isinstance(s, sp.Indexed)):
        point |= {entry.base[k]: member for k, member in values[f"{entry.base}[]"].items()}
    return {str(label): value for label, value in follow(rows, point).items()}


def assert_close(printed, expected):
    np.testing.assert_allclose(numbers(printed).real, np.squeeze(expected), rtol=1e-7, atol=1e-9)


@needs_latex
@pytest.mark.parametrize("name", ["t_test", "largest_mean", "sinusoid_frequency", "hodges"])
def test_it_fits_on_a_page_with_no_shorthand(name, tmp_path):
    _, document = published(name)
    assert_compiles(document, tmp_path)
    assert "(1 page," in (tmp_path / "paper.log").read_text(errors="replace")
    assert "shorthand" not in text_of(document)


def test_the_t_test_is_in_expectations_over_a_chi_square():
    found, document = published("t_test")
    assert "pi_1 = E[p_1; s ~ chi2(n - 1)]" in text_of(document)
    assert "Integral" not in text_of(document)
    x, at = np.array([1.5, 0.25, 2.0, 1.0, 0.5]), {"theta": 0.7, "sigma": 1.3, "n": 5, "t": 2.25}
    rows, cell = equations(document), found["problem"].given(0)
    known = read(rows[:-1], at | {"x[]": dict(enumerate(map(float, x), 1))})
    result = cell.evaluate(at, estimator=sc.MSL)
    for label, field in {"pi_1": "probability", "J_1": "fim", "G_1": "bias_gradient"}.items():
        assert_close(known[label], getattr(result, field))
    assert_close(known["MSE"], found["problem"].risk(sc.MSL).evaluate(at).mse)
    assert bool(known["A_1"]) == (abs(x.mean()) > 2.25 * x.std(ddof=1) / np.sqrt(5))

    def log_density(theta, sigma):
        chance = cell.evaluate(at | {"theta": theta, "sigma": sigma}, rtol=1e-11).log_probability
        return -((x - theta) ** 2).sum() / (2 * sigma**2) - 5 * np.log(sigma) - chance

    truth, steps = np.array([0.7, 1.3]), 1e-4 * np.eye(2)
    score = [(log_density(*truth + h) - log_density(*truth - h)) / 2e-4 for h in steps]
    np.testing.assert_allclose(numbers(known["psi_1"]).real, score, rtol=1e-6)


def test_the_largest_mean_follows_from_one_cell_and_sums_of_matrices():
    found, document = published("largest_mean")
    assert "In cell 0, exchange theta_0 with theta_2, x_0 with x_2" in text_of(document)
    rows = equations(document)
    first = [row for row in rows if str(row.label) not in ("MSE", "MSSE", "A_0", "s_0")]
    first = [row for row in first if not str(row.label).startswith("estimate")]
    means, cells = np.array([0.3, -0.4, 1.0]), []
    for k, order in enumerate([[0, 1, 2], [1, 0, 2], [2, 1, 0]]):
        known = read(first, {f"theta_{m}": float(means[order[m]]) for m in range(3)})
        cell = {f"{role}_k": known[f"{role}_0"][order, order] for role in "JGC"}
        selector = sp.diag(*(int(m == k) for m in range(3)))
        missed = (sp.eye(3) - selector) * sp.Matrix(means)
        cells.append(cell | {"b_k": known["b_0"][order, :], "D_k": selector, "u_k": missed})
        cells[-1]["pi_k"] = known["pi_0"]

    def total(value):
        (term,) = (node.args[1] for node in value.atoms(OverCells))
        return sum(numbers(read([Equation(theta, term)], cell)["theta"]).real for cell in cells)

    sums = [value for _, value in rows if isinstance(value, OverCells | MatrixSum)]
    problem, at = found["problem"], {f"theta_{m}": means[m] for m in range(3)}
    curves = [problem.bound(), problem.bound(sc.MSL), problem.risk(sc.MSL)]
    for curve, msse, more in zip(curves, sums[::2], sums[1::2], strict=True):
        result = curve.evaluate(at)
        np.testing.assert_allclose(total(msse), result.msse, atol=1e-7)
        np.testing.assert_allclose(total(msse) + total(more), result.mse, atol=1e-7)


@pytest.mark.parametrize("unlike", ["noise", "rule", "estimator", "null"])
def test_cells_that_are_not_alike_are_each_listed(unlike):
    means = sp.symbols("theta_:3", real=True)
    x = [stats.Normal(f"x_{m}", means[m], 1 + m * (unlike == "noise")) for m in range(3)]
    key = [x[m] + m * (unlike == "rule") for m in range(3)]
    select = {(means[m],): key[m] > sp.Max(*key[:m], *key[m + 1 :]) for m in range(3)}
    null = {means[m]: m * (unlike == "null") for m in range(3)}
    estimator = {means[m]: x[m] / (1 + m * (unlike == "estimator")) for m in range(3)}
    problem = sc.Problem(x, means, select, null=null)
    text = text_of(derivation(problem, estimator, name="unlike", only=["bound"]))
    assert "exchange" not in text and "J_2" in text


def test_the_sinusoid_is_in_moduli_and_baseband_parts():
    found, document = published("sinusoid_frequency")
    assert "{Sum(abs(x[k])**2, (k, 0, N - 1)) > g}" in text_of(document)
    assert "cos" not in text_of(document) and "counted from 0" in text_of(document)
    x, k = np.array([1 + 2j, -0.5 + 1j, 2 - 1j]), np.arange(3)
    at = {"omega": 0.5, "varphi": 0.25, "A": 1.5, "v": 2.0, "g": 4.0, "N": 3}
    known = read(equations(document), at | {"x[]": dict(enumerate(map(complex, x)))})
    cell = found["problem"].given(0)

    def log_density(omega, A, varphi):
        chance = cell.evaluate(at | {"A": A}).log_probability
        return -(abs(x - A * np.exp(1j * (omega * k + varphi))) ** 2).sum() / 2 - chance

    point, steps = np.array([0.5, 1.5, 0.25]), 1e-5 * np.eye(3)
    score = [(log_density(*point + h) - log_density(*point - h)) / 2e-5 for h in steps]
    assert_close(known["s_0"], score)


def lines(size):
    H = sp.Matrix([[1, i] for i in range(size)])
    return H * (H.T * H).inv() * H.T


FORMS = {
    "norm(x)**2": (4, lambda x: 3 * x.dot(x)),
    "norm(x - h)**2": (4, lambda x: sum((entry - i) ** 2 for i, entry in enumerate(x))),
    "norm(P x)**2": (4, lambda x: x.dot(lines(4) * x) / sigma**2),
    "P = proj(": (7, lambda x: x.dot(lines(7) * x)),
    "P = eye(7) - proj(": (7, lambda x: x.dot(x - lines(7) * x)),
    ".T x)": (6, lambda x: sum((i**2 + 2) * entry for i, entry in enumerate(x))),
    "x_0**2": (3, lambda x: x[0] ** 2 + 2 * x[1] ** 2 + x[2] ** 2),
}


@pytest.mark.parametrize("shown", FORMS)
def test_forms_in_a_vector(shown):
    size, form = FORMS[shown]
    x = sc.GaussianVector("x", [theta] * size, sigma**2 * sp.eye(size))
    problem = sc.Problem([x], [theta], {(theta,): form(x) > c, (): sc.otherwise})
    document = derivation(problem, name="forms", only=["region"])
    assert shown in text_of(document)
    data = sp.ImmutableMatrix([sp.Rational(i**3 % 5 - 1, 3) for i in range(size)])
    at = {"x": data, "sigma": 2} | {f"x_{i}": entry for i, entry in enumerate(data)}
    level = form(data).subs(sigma, 2)
    for gap in (-sp.Rational(1, 1000), sp.Rational(1, 1000)):
        assert bool(read(equations(document), at | {"c": level + gap})["A_0"]) == (gap < 0)


def test_a_design_of_numbers_leaves_no_stray_decimals():
    design = np.array([[1, 0.5], [0, 1], [1, 2]])
    text = text_of(derivation(sc.linear_problem(design, 1.0, sc.AIC([[0], [0, 1]])), name="aic"))
    assert not re.search(r"\d\.\d", text) and "17*v_0/8" in text


def test_long_fractions_are_the_decimals_that_were_typed():
    x = stats.Normal("x", theta, 2.5e-9)
    text = text_of(derivation(sc.Problem([x], [theta]), name="nanoseconds"))
    assert "MSE = 6.25e-18" in text


def test_dividing_by_a_short_decimal_leaves_no_stray_digits():
    y = stats.Normal("y", theta * sp.exp(-c / 2e-9), 1)
    assert "1000000000" in sc.latex(sc.Problem([y], [theta]).oracle_bound())
