"""What is printed must be the formula that was derived."""

import re
from functools import cache

import numpy as np
import pytest
import sympy as sp
from sympy import stats

import symcrb as sc
from symcrb.notation import Equation, Letters, Text, write_out
from symcrb.special import InverseForm
from tests.notation.reader import follow, numbers

theta, eta = sp.symbols("theta eta", real=True)
sigma, c, d, rate, shape, p = sp.symbols("sigma c d mu a p", positive=True)
n, k = sp.symbols("n k", integer=True, positive=True)
POINTS = [
    {theta: 0.7, eta: -0.4, sigma: 1.3, c: 1.6, d: 2.9, rate: 1.4, shape: 2.5, p: 0.3, n: 9, k: 3},
    {theta: 2.2, eta: 0.5, sigma: 0.8, c: 1.1, d: 4.0, rate: 0.6, shape: 4.0, p: 0.8, n: 5, k: 4},
]
normal = stats.Normal("x", theta, sigma)


def detector(x, param, rule, estimate=None, **options):
    select = {(param,): rule(x), (): sc.otherwise}
    return sc.Problem([x], [param], select, **options), estimate and {param: estimate(x)}


def itself(x):
    return x


def energy():
    x = sc.GaussianVector("x", [theta, 0, 0], sigma**2 * sp.eye(3))
    return detector(x, theta, lambda x: (x.T * x)[0] > c, lambda x: x[0])


def unknown_covariance():
    cov = sp.Matrix(4, 4, lambda i, j: sigma * p ** abs(i - j))
    return sc.Problem([sc.GaussianVector("x", [0] * 4, cov)], [p], nuisance=[sigma]), None


def coloured():
    design = sp.Matrix([[1, m] for m in range(5)])
    cov = sp.Matrix(5, 5, lambda i, j: sigma**2 * p ** abs(i - j))
    x = sc.GaussianVector("x", design * sp.Matrix([theta, eta]), cov)
    select = {(theta,): abs(x[4] + x[3] - x[1] - x[0]) <= c, (theta, eta): sc.otherwise}
    return sc.Problem([x], [theta, eta], select), None


def array():
    steering = sp.Matrix([sp.exp(sp.I * m * theta) for m in range(3)])
    x = sc.ComplexGaussianVector("x", [0] * 3, p * steering * steering.H + sigma * sp.eye(3))
    return sc.Problem([x], [theta], nuisance=[p]), None


def largest():
    x, y = stats.Normal("x", theta, 1), stats.Normal("y", eta, 1)
    return sc.Problem([x, y], [theta, eta], {(theta,): x > y, (eta,): sc.otherwise}), None


def two_models():
    design = sp.Matrix([[d, eta], [0, sp.sqrt(c**2 - eta**2 / d**2)]])
    return sc.linear_problem(design, sigma, sc.GIC([[0], [0, 1]], shape)), None


CASES = {
    "above": lambda: detector(normal, theta, lambda x: x > c, itself, nuisance=[sigma]),
    "below": lambda: detector(normal, theta, lambda x: x < c, itself),
    "outside": lambda: detector(normal, theta, lambda x: abs(x) > c, nuisance=[sigma]),
    "between": lambda: detector(normal, theta, lambda x: (x > c) & (x < d), itself),
    "sample": lambda: detector(sc.Sample(normal, n), theta, lambda x: x.mean > c),
    "exponential": lambda: detector(stats.Exponential("x", rate), rate, lambda x: x < c, itself),
    "gamma scale": lambda: detector(stats.Gamma("x", shape, sigma), sigma, lambda x: x > c),
    "gamma shape": lambda: detector(stats.Gamma("x", shape, sigma), shape, lambda x: x > c),
    "poisson": lambda: detector(stats.Poisson("x", rate), rate, lambda x: x > c, itself),
    "binomial": lambda: detector(stats.Binomial("x", n, p), p, lambda x: x >= k),
    "zero truncated": lambda: detector(stats.NegativeBinomial("x", shape, p), p, lambda x: x > 0),
    "coloured": coloured,
    "laplace": lambda: detector(stats.Laplace("x", theta, sigma), theta, lambda x: x > c),
    "cauchy": lambda: detector(stats.Cauchy("x", theta, sigma), theta, lambda x: x > c),
    "energy": energy,
    "unknown covariance": unknown_covariance,
    "array": array,
    "largest": largest,
    "two models": two_models,
}


@cache
def formulas(case):
    problem, estimator = CASES[case]()
    cell = problem.given(0)
    found = {"pi_1": cell.probability, "J_1": cell.fim, "MSE": problem.bound().mse}
    if case not in ("two models", "unknown covariance", "array", "sample", "coloured"):
        found["s_1"] = cell.score
    if estimator:
        found |= {"b_1": cell.bias(estimator), "G_1": cell.bias_gradient(estimator)}
        found |= {"biased": problem.bound(estimator).mse, "risk": problem.risk(estimator).mse}
    return [Equation(sp.Symbol(name, real=True), value) for name, value in found.items()]


def symbols_of(equations):
    return set().union(*(value.atoms(sp.Symbol) for _, value in equations))


@cache
def sheet_of(case):
    return write_out(formulas(case), Letters(symbols_of(formulas(case))))


def assert_follows(originals, sheet, point):
    free = set().union(*(value.free_symbols for _, value in originals))
    point = {s: point.get(s, 3 - 0.25 * i) for i, s in enumerate(sorted(free, key=str))}
    point |= {s: 3 for s in free if s.name == "x"}  # an observation that every law can give
    assert all(condition.subs(point) for condition in sheet.conditions)
    known = follow([equation for step in sheet.steps for equation in step], point)
    for label, value in originals:
        expected = sc.kernel(value)(**{s.name: point[s] for s in value.free_symbols})
        np.testing.assert_allclose(
            numbers(known[label]).real,
            expected.squeeze(),
            rtol=1e-8,
            atol=1e-12,
            err_msg=str(label),
        )


@pytest.mark.parametrize("case", CASES)
def test_the_equations_give_the_derived_numbers(case):
    for point in POINTS:
        assert_follows(formulas(case), sheet_of(case), point)


@pytest.mark.parametrize("case", ["above", "outside", "poisson", "cauchy", "two models"])
def test_the_text_reads_back_as_the_equations(case):
    rng = np.random.default_rng(0)
    for _, value in (equation for step in sheet_of(case).steps for equation in step):
        for entry in value if value.is_Matrix else [value]:
            text = " ".join(Text().display([Equation(theta, entry)])).partition("=")[2]
            if "inv(" in text:
                continue
            names = {s.name: s for s in entry.free_symbols} | {"Phi": sc.Phi, "phi": sc.phi}
            point = {s: rng.uniform(1, 2) for s in sp.ordered(entry.free_symbols)}
            read = sp.sympify(text, names).xreplace(point)
            assert complex(read) == pytest.approx(complex(sp.S(entry.xreplace(point))), rel=1e-10)


@pytest.mark.parametrize(
    "value",
    [
        sp.exp(-3 * (theta - c) ** 2 / sigma**4) / sp.sqrt(sp.pi),
        sp.exp(theta**2) / sp.sqrt(sp.pi) + sp.exp(-(theta**3)) / sp.sqrt(sp.pi),
        -(theta - c) * (eta - d) / sigma + (-c - d) * theta,
        theta / (c**2 - d**2) + eta / (c**2 - d**2),
        sp.sqrt(c**2 * d**2 - eta**2) + sigma / (eta**2 - c**2 * d**2),
        sp.Max(theta, c) + sp.Piecewise((eta, theta > c), (sigma, True)),
        InverseForm([[d, eta], [eta, c]], [1, theta], [sigma, 0]),
        InverseForm([[d, eta, 0], [eta, c, p], [0, p, d]], [1, theta, 0], [0, 0, sigma]),
        InverseForm([[d, eta, 0], [eta, c, p], [0, p, d]], [c, 0, 0], [0, 0, sigma]),
    ],
)
def test_simplifying_keeps_the_value(value):
    originals = [Equation(sp.Symbol("MSE"), value)]
    for point in POINTS:
        assert_follows(originals, write_out(originals, Letters(value.free_symbols)), point)


def test_a_singular_matrix_is_not_divided_by_its_determinant():
    column = sp.Matrix([c + d, 2 * c])
    form = InverseForm((column * column.T).expand(), column, column)  # equal to 1
    (step,) = write_out([Equation(sp.Symbol("MSE"), form)], Letters({c, d})).steps
    assert "inv(K)" in Text().doprint(step[-1].value)


def test_one_sided_normal_reads_as_in_a_textbook():
    equations = [equation for step in sheet_of("above").steps for equation in step]
    text = re.sub(" +", " ", "\n".join(Text().display(equations)))
    for line in ("pi_1 = Phi(-alpha)", "r_1 = phi(alpha)/pi_1", "(x - theta)/sigma**2 - r_1/sigma"):
        assert line in text


def test_named_quantities_keep_clear_of_the_users_letters():
    alpha, r = sp.symbols("alpha r", positive=True)
    problem, _ = detector(stats.Normal("x", theta, r), theta, lambda x: x > alpha)
    originals = [Equation(sp.Symbol("J"), problem.given(theta).fim)]
    sheet = write_out(originals, Letters({alpha, r, theta}))
    assert not {"alpha", "r"} & {label.name for label, _ in sheet.steps[0]}
    assert_follows(originals, sheet, POINTS[0])


def test_notebooks_show_cells_and_bounds_as_mathematics():
    problem, _ = CASES["outside"]()
    cell, bound = problem.given(theta)._repr_latex_(), problem.bound()._repr_latex_()
    for shown in (cell, bound):
        assert shown.startswith("$$") and shown.endswith("$$")
        assert r"\Phi" in shown and "Normal" not in shown
    assert r"\pi_{k} &=" in cell and r"\mathrm{MSE} &=" in bound


def test_a_bound_without_a_formula_falls_back_on_text():
    problem = sc.Problem([normal], [theta], lambda x: x > 1)
    assert problem.bound()._repr_latex_() is None
