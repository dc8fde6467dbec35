"""Long lists, against NumPy and against the same models derived entry by entry."""

import numpy as np
import pytest
import scipy.stats
import sympy as sp
from sympy import stats

import symcrb as sc
from symcrb.model import alike, matrix_gaussian

A, b, r, w, c = sp.symbols("A b r w c", real=True)
v = sp.Symbol("v", positive=True)
VALUES = {A: 0.8, b: 0.1, w: 0.7, v: 0.6, r: 0.4, c: 1.5}
REAL, CIRCULAR = sc.GaussianVector, sc.ComplexGaussianVector


def energy(x):
    return sum(abs(entry) ** 2 for entry in x)


def matched(x):
    return sum(sp.Rational(k + 1, 4) * entry for k, entry in enumerate(x))


def white(kind):
    wave = (lambda t: sp.exp(sp.I * t)) if kind is CIRCULAR else sp.cos
    return kind("x", [A * wave(w * k) for k in range(3)], v * sp.eye(3)), [A, w, v]


def coloured(kind):
    cov = sp.Matrix(3, 3, lambda k, m: r ** abs(k - m))
    return kind("x", [A * k for k in range(3)], cov), [A, r]


@pytest.mark.parametrize(
    ("model", "kind", "region"),
    [
        (white, REAL, lambda x: energy(x) > c),
        (white, REAL, lambda x: energy(x - sp.Matrix([1, 0, 2])) / 3 < c),
        (white, CIRCULAR, lambda x: energy(x) > 3 * c),
        (white, REAL, lambda x: abs(matched(x)) > c),
        (white, REAL, lambda x: (x[0] > c) & (x[2] < 0)),
        (white, CIRCULAR, lambda x: abs(matched(x)) ** 2 > c),
        (coloured, REAL, lambda x: (matched(x) > c) & (2 * matched(x) < 7)),
        (coloured, CIRCULAR, lambda x: sp.re(matched(x)) > c),
    ],
)
def test_reductions_agree_with_those_of_entries(model, kind, region, monkeypatch):
    def result():
        x, params = model(kind)
        cell = sc.Problem([x], params).where(region(x))
        values = {s: VALUES[s] for s in (*params, c)}
        found = cell.evaluate(values, method="formula")
        mean = sc.kernel(cell.expect(abs(x[1]) ** 2 + sp.re(x[0])), list(values))
        return [found.probability, mean(*values.values()), *found.fim.ravel()]

    expected = result()
    monkeypatch.setattr(matrix_gaussian, "_longest", lambda *_: 0)
    monkeypatch.setattr(matrix_gaussian.MatrixGaussian, "_is_writable", False)
    np.testing.assert_allclose(result(), expected, rtol=1e-9, atol=1e-12)


def test_a_damped_sinusoid_after_a_detector():
    n = 256
    x = REAL("x", [A * sp.exp(-b * k) * sp.cos(w * k) for k in range(n)], v * sp.eye(n))
    k = np.arange(n)
    mean = 0.8 * np.exp(-0.1 * k) * np.cos(0.7 * k)
    slopes = np.array([mean / 0.8, -k * mean, -k * mean * np.tan(0.7 * k)])
    problem, plain = sc.Problem([x], [A, b, w]), slopes @ slopes.T / 0.6
    values = {s: VALUES[s] for s in (A, b, w, v)}
    np.testing.assert_allclose(problem.given(A, b, w).evaluate(values).fim, plain, rtol=1e-10)

    h = np.cos(0.71 * k)
    found = problem.where((sp.Matrix(h).T * x)[0] > 12).evaluate(values)
    spread = np.sqrt(0.6 * h @ h)
    level, pull = (12 - h @ mean) / spread, slopes @ h / spread
    lost = 1 - scipy.stats.truncnorm.var(level, np.inf)
    assert found.method == "formula"
    np.testing.assert_allclose(found.fim, plain - lost * np.outer(pull, pull), rtol=1e-9)

    found = problem.where((x.T * x)[0] > 170).evaluate(values)
    q0, q1, q2 = scipy.stats.ncx2.sf(170 / 0.6, [n, n + 2, n + 4], mean @ mean / 0.6)
    pull = slopes @ mean / 0.6
    expected = q1 / q0 * plain + (q2 / q0 - (q1 / q0) ** 2) * np.outer(pull, pull)
    assert found.method == "formula"
    assert found.probability == pytest.approx(q0, 1e-9)
    np.testing.assert_allclose(found.fim, expected, rtol=1e-9)


def test_a_list_of_moderate_length_keeps_its_formula_and_its_msl():
    n = 40
    problem = sc.Problem([REAL("x", [A + b * k for k in range(n)], v * sp.eye(n))], [A, b])
    assert problem.given(A, b).fim == sp.Matrix([[40, 780], [780, 20540]]) / v
    risk = problem.risk(sc.MSL).evaluate({A: 1, b: 2, v: 3})
    assert risk.method == "formula"
    assert risk.mse[1, 1] == pytest.approx(36 / (n * (n**2 - 1)), 1e-10)


@pytest.mark.parametrize("n", [12, 20])
def test_known_coloured_noise_keeps_its_exact_msl(n):
    shape = 0.9 ** np.abs(np.subtract.outer(range(n), range(n)))
    x = REAL("x", [A] * n, v * sp.Matrix(shape))
    risk = sc.Problem([x], [A]).risk(sc.MSL).evaluate({A: 1, v: 3})
    assert risk.method == "formula"
    assert risk.mse[0, 0] == pytest.approx(3 / np.linalg.inv(shape).sum(), 1e-9)


@pytest.mark.parametrize("delay", [7.3, 7])
def test_an_entry_that_is_only_a_limit(delay):
    mean = [sp.sin(sp.pi * (k - b)) / (sp.pi * (k - b)) for k in range(40)]
    ours = sc.Problem([REAL("x", mean, sp.eye(40))], [b]).given(b).evaluate({b: delay}).fim
    t = np.array([k - delay for k in range(40) if k != delay])
    assert ours[0, 0] == pytest.approx(np.sum(((np.cos(np.pi * t) - np.sinc(t)) / t) ** 2), 1e-10)


def test_poisson_pixels():
    grid = [(k, m) for k in range(7) for m in range(7)]
    counts = [
        stats.Poisson(f"n_{k}_{m}", b + A * sp.exp(-((k - r) ** 2 + (m - w) ** 2) / v))
        for k, m in grid
    ]
    cell = sc.Problem(counts, [r, w], nuisance=[A, b]).given(r, w)
    k, m = np.transpose(grid) - np.array([[3], [2.6]])
    spot = np.exp(-(k**2 + m**2) / 4)
    slopes = np.array([25 * k * spot, 25 * m * spot, spot, 1 + 0 * k])
    ours = cell.evaluate({r: 3, w: 2.6, A: 50, b: 2, v: 4}).fim
    np.testing.assert_allclose(ours, slopes / (2 + 50 * spot) @ slopes.T, rtol=1e-10, atol=1e-12)
    with pytest.raises(sc.ModelError, match=r"must hold for n_\d_\d.*b = -2"):
        cell.evaluate({r: 3, w: 2.6, A: 50, b: -2, v: 4})


@pytest.mark.parametrize("slope", [0, 1.5, 40])
def test_logistic_regression(slope):
    t = np.random.default_rng(0).standard_normal(24)
    rows = [stats.Bernoulli(f"y{k}", 1 / (1 + sp.exp(-A - b * x))) for k, x in enumerate(t)]
    ours = sc.Problem(rows, [A, b]).given(A, b).evaluate({A: 0.3, b: slope}).fim
    design, weights = np.array([1 + 0 * t, t]), scipy.stats.logistic.pdf(0.3 + slope * t)
    np.testing.assert_allclose(ours, design * weights @ design.T, rtol=1e-10)


def test_alike_variables_agree_with_separate_ones(monkeypatch):
    def results():
        normal = [stats.Normal(f"x{k}", A + b * k, v * (k + 1)) for k in range(8)]
        counts = [stats.Binomial(f"n{k}", k + 2, 1 / (2 + k * v)) for k in range(8)]
        select = {(A, b): normal[3] > c, (A,): sc.otherwise}
        found = []
        for true, values in [((A, b), {b: 0.2}), ((A,), {})]:
            problem = sc.Problem(normal + counts, [A, b], select, nuisance=[v], true_support=true)
            found.append(problem.bound().evaluate({A: 1, v: 0.7, c: 2, **values}).mse)
        return [*found, sc.kernel(problem.bound().mse)(A=1, v=0.7, c=2)]

    ours = results()
    monkeypatch.setattr(alike, "_FEWEST", 100)
    np.testing.assert_allclose(ours, results(), rtol=1e-10)
