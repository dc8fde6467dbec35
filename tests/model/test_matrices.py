"""Means and covariances that stay matrices, against NumPy, mpmath and published formulas."""

import pickle
from functools import partial

import mpmath
import numpy as np
import pytest
import scipy.stats
import sympy as sp

import symcrb as sc
from symcrb.compiler.kernels import Program
from symcrb.compiler.matrices.frontend import sealed

i, j = sp.symbols("i j")
a, b, r, w = sp.symbols("a b r w", real=True)
v, scale = sp.symbols("v scale", positive=True)


def function(rows, columns, entry):
    return sp.FunctionMatrix(rows, columns, sp.Lambda((i, j), entry))


def fim(x, params, values):
    return sc.Problem([x], params).given(*params).evaluate(values).fim


def by_differences(moments, point, circular=False):
    """Slepian and Bangs's formula, with central differences at 60 digits."""
    with mpmath.workdps(60):
        point = [mpmath.mpf(repr(float(x))) for x in point]

        def change(k):
            step = (abs(point[k]) or 1) * mpmath.mpf(10) ** -20
            up, down = (moments(*point[:k], point[k] + s, *point[k + 1 :]) for s in (step, -step))
            return [(u - d) / (2 * step) for u, d in zip(up, down, strict=True)]

        precision = moments(*point)[1] ** -1
        parts = [(m, precision * m, precision * c) for m, c in map(change, range(len(point)))]

        def entry(p, q):
            size = range(precision.rows)
            spread = sum(p[2][k, m] * q[2][m, k] for k in size for m in size)
            return float((2 * (p[0].H * q[1])[0] + spread).real) / (1 if circular else 2)

        return np.array([[entry(p, q) for q in parts] for p in parts])


def table(rows, columns, entry):
    return mpmath.matrix([[entry(k, m) for m in range(columns)] for k in range(rows)])


def assert_same_fim(ours, expected):
    sizes = np.sqrt(np.diag(expected))
    np.testing.assert_allclose(*(m / np.outer(sizes, sizes) for m in (ours, expected)), atol=2e-10)


@pytest.mark.parametrize("form", ["function", "listed"])
@pytest.mark.parametrize(("rho", "power"), [(0.6, 0.5), (0, 1e-18), (-0.9, 1e18), (0.99999, 2)])
def test_first_order_autoregression(form, rho, power):
    n, entry = 100, v * r ** abs(i - j) / (1 - r**2)
    cov = function(n, n, entry)
    if form == "listed":
        lags = [entry.subs({i: k, j: 0}) for k in range(n)]
        cov = sp.Matrix(n, n, lambda k, m: lags[abs(k - m)])
    ours = fim(sc.GaussianVector("x", [a] * n, cov), [a, r, v], {a: 3, r: rho, v: power})
    gap = (1 - rho) * (1 + rho)
    expected = np.diag([(gap + (n - 1) * (1 - rho) ** 2) / power, 0, n / (2 * power**2)])
    expected[1, 1] = 2 * rho**2 / gap**2 + (n - 1) / gap
    expected[1, 2] = expected[2, 1] = rho / (gap * power)
    assert_same_fim(ours, expected)


@pytest.mark.parametrize(
    ("entry", "exact", "point"),
    [
        (sp.sinc(w * (i - j)), lambda k, m, w: mpmath.sinc(w * (k - m)), 1.3),
        (
            (i + 1) ** (2 * w) + (j + 1) ** (2 * w) - abs(i - j) ** (2 * w),
            lambda k, m, w: (k + 1) ** (2 * w) + (m + 1) ** (2 * w) - abs(k - m) ** (2 * w),
            0.7,
        ),
        (
            sp.exp(-sp.sqrt(w * (i - j) ** 2)),
            lambda k, m, w: mpmath.exp(-mpmath.sqrt(w) * abs(k - m)),
            0.2,
        ),
        (sp.exp(-w * (i - j) ** 2), lambda k, m, w: mpmath.exp(-w * (k - m) ** 2), 0.01),
    ],
)
@pytest.mark.parametrize("nugget", [0.1, 1e-11])
def test_kernels_that_degenerate_on_the_diagonal(entry, exact, point, nugget):
    n = 12
    x = sc.GaussianVector("x", sp.ZeroMatrix(n, 1), function(n, n, entry) + v * sp.Identity(n))

    def moments(w, v):
        return mpmath.zeros(n, 1), table(n, n, lambda k, m: exact(k, m, w)) + v * mpmath.eye(n)

    assert_same_fim(fim(x, [w, v], {w: point, v: nugget}), by_differences(moments, [point, nugget]))


def test_products_adjoints_and_inverses():
    n = 7
    steer = function(n, 2, sp.exp(sp.I * i * w * (j + 1)))
    lower = sp.Identity(n) - r * function(n, n, sp.KroneckerDelta(i, j + 1))
    power = sp.Matrix([[v, sp.I * b], [-sp.I * b, 2]])
    cov = steer * power * steer.adjoint() + (lower.T * lower).I
    x = sc.ComplexGaussianVector("x", lower**2 * steer * sp.Matrix([a, 1]), cov)

    def moments(a, b, r, w, v):
        A = table(n, 2, lambda k, m: mpmath.expj(k * w * (m + 1)))
        L = table(n, n, lambda k, m: (k == m) - r * (k == m + 1))
        P = mpmath.matrix([[v, 1j * b], [-1j * b, 2]])
        return L * L * A * mpmath.matrix([a, 1]), A * P * A.H + (L.T * L) ** -1

    params = [a, b, r, w, v]
    for point in ([1, 0.4, 0.5, 0.3, 1.5], [0, 0, 0, 1e-6, 1e9]):
        values = dict(zip(params, point, strict=True))
        assert_same_fim(fim(x, params, values), by_differences(moments, point, circular=True))


def test_matrix_symbols_in_a_sweep_and_in_a_kernel():
    n, generator = 30, np.random.default_rng(0)
    H, C = sp.MatrixSymbol("H", n, 2), sp.MatrixSymbol("C", n, n)
    problem = sc.Problem([sc.GaussianVector("x", H * sp.Matrix([a, b]), v * C)], [a, b])
    designs, root = generator.standard_normal((3, n, 2)), generator.standard_normal((n, 2 * n))
    designs[2, :, 1] = designs[2, :, 0] + 1e-4 * designs[2, :, 1]
    values = {"a": 1, "b": 2, "v": [[1], [1e-18]], "H": designs, "C": root @ root.T}
    white = np.linalg.solve(np.linalg.cholesky(root @ root.T), designs)
    solved = np.linalg.pinv(white)
    expected = np.reshape([1, 1e-18], (2, 1, 1, 1)) * (solved @ solved.mT)
    bound = pickle.loads(pickle.dumps(problem)).oracle_bound()
    np.testing.assert_allclose(bound.evaluate(values).mse, expected, rtol=1e-9)
    ours = sc.kernel(bound.mse)(v=1, H=designs[0], C=values["C"])
    np.testing.assert_allclose(ours, expected[0, 0], rtol=1e-9)


def test_arrays_in_a_function_matrix():
    n, t = 40, sp.IndexedBase("t")
    times = 1e-9 * np.sort(np.random.default_rng(1).uniform(0, 50, n))
    cov = function(n, n, v * sp.exp(-abs(t[i] - t[j]) / scale))
    x = sc.GaussianVector("x", function(n, 1, sp.cos(w * t[i])), cov)
    ours = fim(x, [w, scale], {"w": 2e8, "scale": 3e-9, "v": 2, "t": times})
    gaps = np.abs(times[:, None] - times)
    R, shift = 2 * np.exp(-gaps / 3e-9), -times * np.sin(2e8 * times)
    ratio = np.linalg.solve(R, R * gaps / 9e-18)
    assert_same_fim(ours, np.diag([shift @ np.linalg.solve(R, shift), np.sum(ratio * ratio.T) / 2]))


def test_parameters_that_cannot_be_told_apart_have_no_bound():
    n = 20
    cov = (a + b) * function(n, n, sp.Rational(1, 2) ** abs(i - j))
    problem = sc.Problem([sc.GaussianVector("x", [0] * n, cov)], [a, b])
    assert np.isposinf(problem.oracle_bound().evaluate({a: 1, b: 2}).mse_diagonal).all()


def test_a_long_vector_takes_linear_work():
    n = 20_000
    x = sc.GaussianVector("x", function(n, 1, a + b * i), v * sp.Identity(n))
    crb = sc.Problem([x], [a, b]).oracle_bound().evaluate({a: 1, b: 1, v: 3}).mse_diagonal
    np.testing.assert_allclose(crb, [6 * (2 * n - 1) / (n * (n + 1)), 36 / (n * (n**2 - 1))], 1e-10)


def test_formulas_print_differentiate_and_take_values():
    n = 50
    x = sc.GaussianVector("x", [0] * n, function(n, n, r ** abs(i - j) / (1 - r**2)))
    (ours,) = sc.Problem([x], [r]).given(r).fim
    expected = 2 * r**2 / (1 - r**2) ** 2 + (n - 1) / (1 - r**2)
    assert "Trace" in str(ours) and r"\operatorname{tr}" in sp.latex(ours)
    assert abs((ours - expected).subs(r, sp.Rational(1, 3)).evalf(30, maxn=60)) < 1e-25
    assert sc.kernel(ours.diff(r))(r=0.4) == pytest.approx(expected.diff(r).subs(r, 0.4), 1e-10)


def test_small_matrix_expressions_keep_their_plain_formulas():
    x = sc.GaussianVector("x", function(5, 1, a * i), v * sp.Identity(5))
    assert sc.Problem([x], [a]).given(a).crb[0] == v / 30


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda C: C + np.eye(8, k=1) / 9, "not symmetric"),
        (lambda C: C - 2 * np.ones((8, 8)), "not positive definite"),
        (lambda C: C + 0.1j * (np.eye(8, k=1) - np.eye(8, k=-1)), "ComplexGaussianVector"),
        (lambda C: C[:7, :7], "C"),
        (lambda C: C * np.nan, "NaN"),
    ],
)
def test_a_bad_covariance_is_named(change, message):
    x = sc.GaussianVector("x", [a] * 8, sp.MatrixSymbol("C", 8, 8))
    with pytest.raises(sc.ModelError, match=message):
        fim(x, [a], {"a": 1, "C": change(np.eye(8))})


def test_a_covariance_is_judged_at_each_value():
    x = sc.GaussianVector("x", [a] * 20, function(20, 20, r ** abs(i - j)))
    with pytest.raises(sc.ModelError, match=r"not positive definite when r = 1\.1"):
        fim(x, [a], {a: 0, r: [0.5, 1.1]})
    with pytest.raises(sc.ModelError, match="not symmetric"):
        sc.Problem([sc.GaussianVector("x", [a] * 20, function(20, 20, r ** (i - j)))], [a])
    with pytest.raises(sc.ModelError, match="symbolic shape"):
        sc.GaussianVector("x", function(sp.Symbol("N"), 1, a), sp.Identity(sp.Symbol("N")))


@pytest.mark.parametrize("listed", [False, True])
def test_each_snapshot_has_its_own_complex_amplitudes(listed):
    k, S = sp.Symbol("k", integer=True), sp.IndexedBase("S", complex=True)
    steer = sp.ImmutableMatrix(40, 2, lambda m, source: sp.exp(sp.I * m * (a, b)[source]))
    mean = sp.MatMul(steer, sp.ImmutableMatrix([S[k, 0], S[k, 1]]))
    x = sc.ComplexGaussianVector("x", mean.doit() if listed else mean, sp.Identity(40))
    problem = sc.Problem([sc.Sample(x, 10, index=k)], [a, b], nuisance=[S[k, 0], S[k, 1]])
    signals = np.random.default_rng(0).normal(size=(10, 2, 2)) @ [1, 1j]
    steering = np.exp(1j * np.outer(range(40), [0.3, 0.4]))
    slopes = 1j * np.arange(40)[:, None] * steering
    across = slopes.conj().T @ (slopes - steering @ np.linalg.pinv(steering) @ slopes)
    expected = np.linalg.inv(2 * (across * (signals.conj().T @ signals)).real)
    ours = problem.oracle_bound().evaluate({"S": signals, a: 0.3, b: 0.4}).mse
    np.testing.assert_allclose(ours, expected, rtol=1e-9)


@pytest.mark.parametrize("kind", [sc.GaussianVector, sc.ComplexGaussianVector])
def test_sampled_scores_agree_with_a_matched_filter_s_formula(kind):
    n, h = 20, sp.MatrixSymbol("h", 20, 1)
    lower = sp.Identity(n) - r * function(n, n, sp.KroneckerDelta(i, j + 1))
    x = kind("x", a * h, v * (lower.T * lower).I)
    cell = sc.Problem([x], [a, r, v]).where(sp.re(x[0] + x[1] + x[7]) > 3)
    values = {"a": 1, "r": 0.6, "v": 2, "h": np.cos(np.arange(n))}
    exact, sampled = (cell.evaluate(values, method=method) for method in ("formula", "sampling"))
    assert (np.abs(exact.fim - sampled.fim) < 4 * sampled.error.fim).all()


@pytest.mark.parametrize("filtered", [False, True])
def test_the_likelihood_is_that_of_scipy_or_else_nan(filtered):
    n, point = 16, np.random.default_rng(0).normal(size=16)
    lower = 2 * sp.Identity(n) - function(n, n, sp.Piecewise((r, sp.Eq(i, j + 1)), (0, True)))
    cov = b * (lower.T * lower).I if filtered else b * function(n, n, r ** abs(i - j))
    x = sc.GaussianVector("x", [a] * n, cov)
    (law,) = sc.Problem([x], [a]).source.model.observations
    height = Program([law.compact.log_density], [*x, a, b, r])
    root, lags = np.linalg.inv(2 * np.eye(n) - 0.5 * np.eye(n, k=-1)), np.arange(n)
    shape = root @ root.T if filtered else 0.5 ** np.abs(lags[:, None] - lags)
    (ours,) = height.plain(*point, 1.0, np.array([3.0, -3.0]), 0.5)
    expected = scipy.stats.multivariate_normal.logpdf(point, np.ones(n), 3 * shape)
    np.testing.assert_allclose(ours, [expected, np.nan], rtol=1e-12)


@pytest.mark.parametrize("apart", [1e-2, 1e-5, 1e-9, 0])
def test_sources_that_nearly_coincide_in_a_covariance_that_was_multiplied_out(apart):
    """At exactly 0 their powers are confused, but the directions of coherent sources are not."""
    sensors, params = 16, sp.symbols("w0 w1 w2 p0 p1 p2 c s noise", real=True)

    def covariance(kit, w0, w1, w2, p0, p1, p2, c, s, noise):
        matrix, exp, unit, eye = kit
        steering = matrix([[exp(unit * k * w) for w in (w0, w1, w2)] for k in range(sensors)])
        powers = matrix([[p0, c + unit * s, 0], [c - unit * s, p1, 0], [0, 0, p2]])
        return steering * powers * steering.H + noise * eye(sensors)

    point = [0, apart, 0.7, 2, 1, 3, 0.2, 0.4, 0.5]
    cov = covariance((sp.Matrix, sp.exp, sp.I, sp.eye), *params)
    x = sc.ComplexGaussianVector("x", [0] * sensors, cov)
    bound = sc.Problem([x], params[:3], nuisance=params[3:]).oracle_bound()
    found = bound.evaluate(dict(zip(params, point, strict=True))).mse
    with mpmath.workdps(200):
        at = partial(covariance, (mpmath.matrix, mpmath.exp, 1j, mpmath.eye))
        point, step = mpmath.matrix(list(map(str, point))), mpmath.mpf(10) ** -70
        precision, moves = at(*point) ** -1, step * mpmath.eye(len(point))
        changes = (at(*point + moves[:, k]) - at(*point - moves[:, k]) for k in range(len(point)))
        ratios = [np.array((precision * change / (2 * step)).tolist()) for change in changes]
        fim = mpmath.matrix([[(p * q.T).sum().real for p in ratios] for q in ratios])
        # The ridge leaves alone what the data determine.
        expected = (fim + mpmath.mpf(10) ** -100 * mpmath.eye(len(point))) ** -1
    assert_same_fim(found, np.array(expected[:3, :3].tolist(), float))


@pytest.mark.parametrize(
    ("entry", "exact"),
    [
        (lambda k: sp.exp(k * w) - 1, lambda k: mpmath.expm1(k * mpmath.mpf("1e-200"))),
        (lambda k: w**k * (w**-k + 1) * k, lambda k: k * (1 + mpmath.mpf("1e-200") ** k)),
    ],
)
def test_long_entries_that_cancel_or_span_many_scales(entry, exact):
    size = 40
    with mpmath.workdps(60):
        expected = mpmath.fsum(exact(k) ** 2 for k in range(1, size + 1))
        table = sp.ImmutableMatrix(size, 1, lambda k, _: entry(k + 1))
        trace = sp.Trace(sp.MatMul(sp.Transpose(table), table))
        (found,) = Program(sealed([trace]), [w]).precise(40, [sp.Rational(1, 10**200)])
        assert abs(found / expected - 1) < 1e-38
