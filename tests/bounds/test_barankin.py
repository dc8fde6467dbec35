"""The Barankin bound."""

import runpy
from functools import partial

import mpmath
import numpy as np
import pytest
import sympy as sp
from sympy import stats

import symcrb as sc
from tests.bounds import by_definition
from tests.bounds.models import (
    AT,
    DESIGN,
    HODGES,
    ONE_COLUMN,
    amplitude,
    assert_sampling_agrees,
    c,
    detecting,
    k,
    n,
    omega,
    rate,
    sigma,
    tau,
    theta,
    x,
)

CELL = HODGES.given(theta)
REFERENCE = 4.869760186520418  # at theta = 1, with points 0 and 2, integrated from the definition


def at_points(places, values=AT, **options):
    return CELL.barankin_bound([{theta: p} for p in places]).evaluate(values, **options).mse_trace


def test_reference_value_by_every_exact_route():
    assert at_points([0, 2]) == pytest.approx(REFERENCE, rel=1e-10)
    assert at_points([0, 2], method="quadrature") == pytest.approx(REFERENCE, rel=1e-8)
    formula = CELL.barankin_bound([{theta: theta - 1}, {theta: theta + 1}]).mse
    assert sc.kernel(formula)(**AT)[0, 0] == pytest.approx(REFERENCE, rel=1e-10)
    linear = ONE_COLUMN.given(0).barankin_bound([{"theta": [0]}, {0: 2}])
    assert linear.evaluate(AT | {"theta": [1]}).mse_trace == pytest.approx(REFERENCE, rel=1e-9)


@pytest.mark.parametrize(("unit", "origin"), [(1e-9, 0), (1e9, 0), (1, 1e9)])
def test_units_and_origin(unit, origin):
    problem = sc.Problem([x], [theta], detecting(theta, abs(x - origin) > c))
    curve = problem.given(theta).barankin_bound([{theta: theta - sigma}, {theta: theta + sigma}])
    found = curve.evaluate({"theta": origin + unit, "sigma": unit, "c": 2 * unit}).mse_trace
    assert found / unit**2 == pytest.approx(REFERENCE, rel=1e-9)


@pytest.mark.parametrize(
    ("variable", "density", "pieces", "total"),
    [
        (stats.Exponential("y", rate), lambda y, r: r * mpmath.exp(-r * y), [[2, 10, 200]], None),
        (
            stats.Rayleigh("y", rate),
            lambda y, r: y / r**2 * mpmath.exp(-((y / r) ** 2) / 2),
            [[2, 30]],
            None,
        ),
        (stats.Cauchy("y", rate, 1), lambda y, r: 1 / (1 + (y - r) ** 2), [[2, mpmath.inf]], None),
        (
            stats.Poisson("y", rate),
            lambda y, r: r**y * mpmath.exp(-r) / mpmath.factorial(y),
            [range(3, 40)],
            lambda g, counts: sum(map(g, counts)),
        ),
    ],
)
def test_other_families(variable, density, pieces, total):
    cell = sc.Problem([variable], [rate], detecting(rate, variable > 2)).given(rate)
    curve = cell.barankin_bound([{rate: 1.25 * rate}, {rate: 0.75}])
    expected = by_definition.barankin(density, 1, [1.25, 0.75], pieces, 20, total)
    found = curve.evaluate({rate: 1})
    shortfall = expected - found.mse_trace
    assert (
        -1e-10 * expected
        < shortfall
        < max(found.error.mse_trace, 1e-10 * expected)
        < 1e-6 * expected
    )


def test_it_starts_at_the_crb_and_never_falls():
    places = np.random.default_rng(0).uniform(-1, 3, 6).round(2)
    values = AT | {"theta": np.array([0.3, 1, 2.5])}
    found = np.array([at_points(places[:count], values) for count in range(7)])
    assert found[0] == pytest.approx(CELL.bound().evaluate(values).mse_trace, rel=1e-12)
    assert (np.diff(found, axis=0) >= -1e-9 * found[1:]).all()


def test_repeated_points_and_the_true_one_add_nothing():
    found = at_points([0, theta - 1, 1, 2, 60])
    assert found == pytest.approx(REFERENCE, rel=1e-9)


def bhattacharyya():
    """Of order 3: the derivatives of the conditional density, by mpmath."""

    def density(y, t):
        return mpmath.npdf(y - t) / (mpmath.ncdf(t - 2) + mpmath.ncdf(-t - 2))

    slopes = mpmath.memoize(lambda y: list(mpmath.diffs(partial(density, y), 1, 3)))
    nodes, weights = np.polynomial.legendre.leggauss(60)
    places = np.r_[8 + 6 * nodes, -8 - 6 * nodes]
    table = np.array([slopes(y) for y in places], float)
    spread = (table[:, 1:].T * np.tile(6 * weights, 2) / table[:, 0]) @ table[:, 1:]
    return np.linalg.inv(spread)[0, 0]


def test_close_points_tend_to_the_bhattacharyya_bound_and_never_pass_the_truth():
    limit, steps = bhattacharyya(), np.array([1e-2, 1e-4, 1e-7])
    exact = at_points([theta - tau, theta + tau], AT | {"tau": steps})
    assert (np.abs(exact / limit - 1) < steps**2 + 1e-9).all()
    with pytest.warns(UserWarning, match="nearly dependent"):
        rough = at_points([theta - tau, theta + tau], AT | {"tau": steps}, method="quadrature")
    assert (rough <= exact).all()
    assert (rough >= 2.5548382).all()
    for step, most in zip(steps, exact, strict=True):
        assert 2.4 < at_points([1 - step, 1 + step], method="sampling") < 1.05 * most


def sinusoid(select):
    z = sc.ComplexNormal("z", amplitude * sp.exp(sp.I * omega * k), 1)
    sample = sc.Sample(z, n, index=k)
    return sc.Problem([sample], [omega], select and detecting(omega, sample.sum(abs(z) ** 2) > c))


def textbook_frequency_bound(size, level, steps):
    times = np.arange(size)
    shifts = level * (np.exp(1j * np.outer(steps, times)) - 1)
    rows = np.vstack([1j * level * times, shifts])
    spread = 2 * (rows @ rows.conj().T).real
    spread[1:, 1:] = np.expm1(spread[1:, 1:])
    gradient = np.r_[1, steps]
    return gradient @ np.linalg.solve(spread, gradient)


@pytest.mark.parametrize("size", [16, 160])
def test_one_cell_gives_the_textbook_bound_for_a_frequency(size):
    steps, level = [-2.5, 0.6, 3], 3 / size**0.5 / 2
    curve = sinusoid(None).barankin_bound([{omega: omega + step} for step in steps])
    found = curve.evaluate({"omega": 0.2, "amplitude": level, "n": size}).mse_trace
    assert found == pytest.approx(textbook_frequency_bound(size, level, steps), rel=1e-9)


def test_from_a_long_list_it_keeps_those_that_matter():
    steps = np.linspace(-3, 3, 100)
    curve = sinusoid(None).barankin_bound([{omega: omega + step} for step in steps])
    found = curve.evaluate({"omega": 0.2, "amplitude": 0.2, "n": 64}).mse_trace
    whole = textbook_frequency_bound(64, 0.2, steps)
    assert 0.9 * whole < found <= whole


def test_sampling_finds_a_heavy_tailed_ratio_after_detection():
    curve = sinusoid(True).barankin_bound([{omega: omega + 3}, {omega: omega - 2.5}])
    values = {"omega": 0.2, "amplitude": 0.35, "n": 16, "c": 20}
    plain = sinusoid(True).bound().evaluate(values).msse_trace
    assert curve.evaluate(values).msse_trace > 1.5 * plain
    assert_sampling_agrees(curve, values)


def test_a_moved_noise_level_in_general_and_linear_form():
    sample = sc.Sample(x, 5)
    general = sc.Problem(
        [sample], [theta], detecting(theta, abs(sample.sum(x)) > 3), nuisance=[sigma]
    )
    linear = sc.linear_problem(np.ones((5, 1)), sigma, sc.Threshold(3), nuisance=[sigma])
    curves = [
        p.barankin_bound([{0: 0.8, sigma: 1.2 * sigma}, {sigma: 0.8}]) for p in (general, linear)
    ]
    expected = curves[0].evaluate({"theta": 0.5, "sigma": 1}).mse_trace
    assert curves[1].evaluate({"theta": [0.5], "sigma": 1}).mse_trace == pytest.approx(
        expected, rel=1e-8
    )
    assert_sampling_agrees(curves[0], {"theta": 0.5, "sigma": 1})
    assert_sampling_agrees(curves[1], {"theta": [0.5], "sigma": 1})


def test_many_orthogonal_columns_are_taken_apart():
    problem = sc.linear_problem(np.eye(300), 1, sc.Threshold(2))
    points = [{m: place} for m in (0, 299) for place in (0, 2)]
    found = problem.barankin_bound(points).evaluate({"theta": np.ones(300)}).msse_diagonal
    chance = float(mpmath.ncdf(-1) + mpmath.ncdf(-3))
    assert found[[0, 1, 299]] / chance == pytest.approx(
        [REFERENCE, 2.5548382128592846, REFERENCE], rel=1e-8
    )


def test_correlated_columns_agree_with_sampling():
    problem = sc.linear_problem(DESIGN[:, :2], 1, sc.Threshold(4))
    assert_sampling_agrees(
        problem.barankin_bound([{1: 0}, {0: 0.8, 1: 0.3}]), {"theta": [0.6, 0.4]}
    )


@pytest.mark.parametrize("size", [2, 12])
def test_a_covariance_that_moves(size):
    wave = sp.FunctionMatrix(size, 1, sp.Lambda((k, n), sp.exp(sp.I * omega * k)))
    z = sc.ComplexGaussianVector(
        "z", sp.zeros(size, 1), amplitude * wave * sp.Adjoint(wave) + sp.Identity(size)
    )
    curve = sc.Problem([sc.Sample(z, 10)], [omega]).barankin_bound([{omega: omega + 1}])
    power, times = 0.4 / size, np.arange(size)
    lags = np.subtract.outer(times, times)
    true, other = (power * np.exp(1j * at * lags) + np.eye(size) for at in (0.3, 1.3))
    slope = np.linalg.solve(true, 1j * lags * true)
    ratio = np.linalg.solve(true, other)
    cross = 10 * np.trace(slope @ (ratio - np.eye(size)))
    own = np.linalg.det(ratio @ (2 * np.eye(size) - ratio)) ** -10 - 1
    spread = np.real([[10 * np.trace(slope @ slope), cross], [cross, own]])
    found = curve.evaluate({omega: 0.3, amplitude: power}).mse_trace
    assert found == pytest.approx(np.linalg.inv(spread).sum(), rel=1e-9)


LONG = sc.GaussianVector(
    "z", [0] * 8, sp.Matrix(8, 8, lambda i, j: sigma / 2 ** abs(i - j) + int(i == j))
)


@pytest.mark.parametrize(
    ("observation", "point", "message"),
    [
        (x, {sigma: -1}, "outside the range"),
        (x, {sigma: sigma - 2}, "outside the range"),
        (stats.Bernoulli("y", sigma / 2), {sigma: 3}, "outside the range"),
        (x, {sigma: 2 * sigma}, "has no variance"),
        (LONG, {sigma: 9 * sigma}, "has no variance"),
        (stats.Logistic("y", 0, sigma), {sigma: 3 * sigma}, "has no variance"),
        (x, {c: 1}, "not among the parameters"),
        (x, 2, "must be {parameter: value}"),
        (x, {sigma: x}, "not of data"),
    ],
)
def test_bad_points(observation, point, message):
    values = {"sigma": 1} | ({"theta": 0} if observation is x else {})
    with pytest.raises(sc.SymcrbError, match=message):
        sc.Problem([observation], [sigma]).barankin_bound([point]).evaluate(values)


@pytest.mark.parametrize("unit", [1e-18, 1, 1e18])
@pytest.mark.parametrize("size", [8, 9])
@pytest.mark.parametrize("shape", ["diagonal", "dense", "complex"])
def test_a_matrix_covariance_has_no_formula_where_the_ratio_has_no_variance(shape, size, unit):
    """At an even size the determinant is positive on both sides of that limit."""
    floor, step = sp.symbols("floor step", positive=True)
    entries = np.arange(size)
    known = (
        np.diag(1.0 + entries) if shape == "diagonal" else 0.5 ** abs(entries - entries[:, None])
    )
    matrix = sp.DiagMatrix(sp.Matrix(1 + entries)) if shape == "diagonal" else sp.Matrix(known)
    family = sc.ComplexGaussianVector if shape == "complex" else sc.GaussianVector
    z = family("z", [0] * size, sp.MatAdd(sp.MatMul(sigma**2, matrix), floor * sp.Identity(size)))
    bound = sc.Problem([z], [sigma]).barankin_bound([{sigma: step}])
    formula = sc.kernel(bound.mse[0], [sigma, floor, step])
    root, copies = unit**0.5, 2 if shape == "complex" else 1

    # The eigenvectors are fixed, so the ratio is a product over independent scalars.
    gains = np.linalg.eigvalsh(known)
    true, moved = gains + 0.1, 1.2**2 * gains + 0.1
    slopes = copies * gains / true
    cross = slopes @ (moved / true - 1)
    square = np.prod(true / np.sqrt(moved * (2 * true - moved))) ** copies
    covariance = [[2 * slopes @ slopes / copies, cross], [cross, square - 1]]
    expected = [1, 0.2] @ np.linalg.solve(covariance, [1, 0.2])

    assert formula(root, 0.1 * unit, 1.2 * root) / unit == pytest.approx(expected, rel=1e-10)
    assert np.isnan(formula(root, 0.1 * unit, 3 * root))
    with pytest.raises(sc.RegularityError, match=r"test point 0 .* has no variance"):
        bound.evaluate({"sigma": root, "floor": 0.1 * unit, "step": 3 * root})


@pytest.mark.parametrize("family", [sc.GaussianVector, sc.ComplexGaussianVector])
def test_generated_code_is_nan_where_the_ratio_has_no_variance(family, tmp_path):
    step = sp.Symbol("step", positive=True)
    known = sp.Matrix(4, 4, lambda i, j: sp.S.Half ** abs(i - j))
    z = family("z", [0] * 4, sp.MatAdd(sp.MatMul(sigma, known), sp.Identity(4)))
    bound = sc.Problem([z], [sigma]).barankin_bound([{sigma: step}])
    (path,) = sc.generate(
        {"mse": bound.mse[0]},
        "python",
        name="barankin",
        args=[sigma, step],
        directory=tmp_path,
        ranges={sigma: (1, 1.2), step: (1.5, 2)},
    )
    generated = runpy.run_path(str(path))["barankin"]
    assert generated(1, 1.7) == pytest.approx(bound.evaluate({"sigma": 1, "step": 1.7}).mse_trace)
    assert np.isnan(generated(1, 19))


def test_bad_points_of_a_linear_problem():
    problem = sc.linear_problem(DESIGN, sigma, true_support=[0], nuisance=[sigma])
    values = {"theta": [1, 0, 0], "sigma": 1}
    for point, message in (
        ({1: 1}, "outside true_support"),
        ({sigma: 2}, "no variance"),
        ({sigma: -1}, "outside the range"),
    ):
        with pytest.raises(sc.SymcrbError, match=message):
            problem.barankin_bound([point]).evaluate(values)
