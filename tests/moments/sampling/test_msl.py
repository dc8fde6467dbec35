"""The MSL is the global maximum, from the data alone. References are plain NumPy grid searches."""

import pickle

import numpy as np
import pytest
import sympy as sp
from scipy.stats import norm
from sympy import stats

import symcrb as sc

theta, other, phase, u = sp.symbols("theta other phase u", real=True)
A, s, step = sp.symbols("A s step", positive=True)
N = 16
K = np.arange(N)


def risk(problem, values, estimator=sc.MSL, rtol=0.1):
    result = problem.risk(estimator).evaluate(values, method="sampling", rtol=rtol)
    assert np.all(result.converged)
    return result


def assert_matches(result, errors, unit=1.0):
    """Within four standard errors of the two simulations together."""
    squares = np.reshape(errors, (len(errors), -1)) ** 2
    spread = np.hypot(result.error.mse_diagonal / unit**2, squares.std(axis=0) / len(errors) ** 0.5)
    assert np.all(np.abs(result.mse_diagonal / unit**2 - squares.mean(axis=0)) < 4 * spread)
    assert np.all(spread < 0.15 * squares.mean(axis=0))


def tone(mean, variance=1, size=N):
    return sc.ComplexGaussianVector("x", [mean(k) for k in range(size)], variance * sp.eye(size))


def spectra(amplitude, count=20_000):
    """Of a tone at frequency zero, on a fine grid, with that grid."""
    noise = np.random.default_rng(1).standard_normal((count, N, 2)) @ [1, 1j] / 2**0.5
    return np.fft.fft(amplitude + noise, 512), 2 * np.pi * np.fft.fftfreq(512)


def test_rare_outliers_of_a_frequency_are_waited_for():
    # Two million FFTs of length 4096 give 6.0e-3, of which the main lobe makes 4.3e-4.
    problem = sc.Problem([tone(lambda k: sp.exp(sp.I * theta * k))], [theta])
    assert risk(problem, {theta: 0.7}, rtol=0.3).mse_trace == pytest.approx(6.0e-3, rel=0.4)


def test_a_frequency_in_gigahertz_is_taken_modulo_the_sample_rate():
    x = tone(lambda k: 0.7 * sp.exp(2 * sp.pi * sp.I * theta * k * step))
    spectrum, grid = spectra(0.7)
    result = risk(sc.Problem([x], [theta]), {theta: 10.49e9, step: 1e-9})
    assert_matches(result, grid[spectrum.real.argmax(axis=1)], 1e9 / (2 * np.pi))


def test_amplitude_frequency_and_phase():
    x = tone(lambda k: A * sp.exp(sp.I * (theta * k + phase)), 1e-18)
    spectrum, grid = spectra(0.7)
    peak = spectrum[np.arange(len(spectrum)), best := abs(spectrum).argmax(axis=1)]
    result = risk(sc.Problem([x], [A, theta, phase]), {A: 0.7e-9, theta: 3, phase: -3.1}, rtol=0.2)
    errors = np.c_[abs(peak) / N - 0.7, grid[best], np.angle(peak)]
    assert_matches(result, errors, np.array([1e-9, 1, 1]))


def test_a_nuisance_phase_takes_up_the_origin_of_time():
    x = tone(lambda k: 0.7 * sp.exp(sp.I * (theta * (k + 1000.37) + phase)))
    spectrum, grid = spectra(0.7)
    result = risk(sc.Problem([x], [theta], nuisance=[phase]), {theta: 1, phase: 2}, rtol=0.2)
    assert_matches(result, grid[abs(spectrum).argmax(axis=1)])


def test_a_period_shorter_than_that_of_the_waves():
    x = sc.GaussianVector("x", [sp.cos(theta) ** 2, sp.cos(theta) * sp.sin(theta)], sp.eye(2) / 9)
    z = 0.5 + np.random.default_rng(1).standard_normal((50_000, 2)) @ [1, 1j] / 3
    assert_matches(risk(sc.Problem([x], [theta]), {theta: 7}), np.angle(z) / 2)


def pulse(unit, start):
    mean = [1.5 * sp.exp(-((((start + k) * unit - theta) / unit) ** 2) / 8) for k in range(N)]
    return sc.Problem([sc.GaussianVector("x", mean, sp.eye(N))], [theta])


@pytest.mark.parametrize(("unit", "start"), [(1, 0), (1e-9, 1_000_000), (1e9, -50)])
def test_a_delay_within_a_range_gate(unit, start):
    grid = np.linspace(0, 15, 601)
    shapes = 1.5 * np.exp(-((K - grid[:, None]) ** 2) / 8)
    data = shapes[292] + np.random.default_rng(1).standard_normal((20_000, N))
    best = (data @ shapes.T - (shapes**2).sum(axis=1) / 2).argmax(axis=1)
    gated = sc.MSL(within={theta: (start * step, (start + 15) * step)})
    result = risk(pulse(unit, start), {theta: (start + 7.3) * unit, step: unit}, gated)
    assert_matches(result, grid[best] - 7.3, unit)


@pytest.mark.parametrize(("unit", "place"), [(1, 0), (1e-9, 1e6)])
def test_cauchy_location(unit, place):
    data = np.random.default_rng(1).standard_cauchy((6000, 9, 1))
    grid = np.linspace(-8, 8, 801)
    errors = np.concatenate(
        [grid[np.log1p((d - grid) ** 2).sum(1).argmin(1)] for d in np.split(data, 6)]
    )
    problem = sc.Problem([sc.Sample(stats.Cauchy("x", theta, unit), 9)], [theta])
    assert_matches(risk(problem, {theta: place * unit}), errors, unit)


def test_logistic_location():
    problem = sc.Problem([sc.Sample(stats.Logistic("x", theta, 1), 3)], [theta])
    data, lo, hi = np.random.default_rng(0).logistic(size=(3, 100_000)), -30, 30
    for _ in range(25):
        rising = np.tanh((data - (middle := (lo + hi) / 2)) / 2).sum(axis=0) > 0
        lo, hi = np.where(rising, middle, lo), np.where(rising, hi, middle)
    result = problem.risk(sc.MSL).evaluate({"theta": 2})
    assert result.mse_trace == pytest.approx(np.mean(lo**2), rel=0.04)


def mixture(density, params, size=8):
    return sc.Problem([sc.Sample(stats.ContinuousRV(u, density), size)], params)


def test_the_components_of_a_mixture_can_swap():
    generator, grid = np.random.default_rng(1), np.linspace(-4, 7, 89)
    data = generator.standard_normal((3000, 8)) + 3 * (generator.random((3000, 8)) < 0.7)
    best = [
        np.log(0.3 * each[:, :, None] + 0.7 * each[:, None]).sum(axis=0).argmax()
        for each in norm.pdf(data[..., None] - grid)
    ]
    errors = grid[np.transpose(np.divmod(best, len(grid)))] - [0, 3]
    problem = mixture(0.3 * sc.phi(u - theta) + 0.7 * sc.phi(u - other), [theta, other])
    assert_matches(risk(problem, {theta: 100, other: 103}, rtol=0.3), errors)


def test_the_weight_of_a_mixture_stays_a_probability():
    # The components do not overlap, so the estimate is a binomial share, and is often 0.
    problem = mixture(theta * sc.phi(u) + (1 - theta) * sc.phi((u - 30) / 2) / 2, [theta])
    assert risk(problem, {theta: 0.1}).mse_trace == pytest.approx(0.1 * 0.9 / 8, rel=0.1)


def test_a_sinc_pulse_has_a_slope_at_its_own_samples():
    grid = np.linspace(0, 15, 601)
    shapes = 2 * np.sinc((K - grid[:, None]) / 2)
    data = shapes[280] + np.random.default_rng(1).standard_normal((20_000, N))
    best = (data @ shapes.T - (shapes**2).sum(axis=1) / 2).argmax(axis=1)
    x = sc.GaussianVector("x", [2 * sp.sinc(sp.pi * (k - theta) / 2) for k in range(N)], sp.eye(N))
    result = risk(sc.Problem([x], [theta]), {theta: 7.01}, sc.MSL(within={theta: (0, 15)}))
    assert_matches(result, grid[best] - 7)


def test_an_unselected_coefficient_does_not_flatten_a_regression():
    # Two groups of one count each. Alone, the intercept is the log of their mean.
    counts = [stats.Poisson(f"y{k}", sp.exp(theta + k * other)) for k in range(2)]
    problem = sc.Problem(counts, [theta, other], lambda y: np.c_[y[:, 0] >= 0, y[:, 1] > y[:, 0]])
    first, second = np.random.default_rng(1).poisson(np.exp(4), (2, 50_000))
    errors = np.where(
        second > first,
        [np.log(first) - 4, np.log(second / first)],
        [np.log((first + second) / 2) - 4, 0 * first],
    )
    assert_matches(risk(problem, {theta: 4, other: 0}), errors.T)


SQUARE = sc.Problem([stats.Normal("x", theta**2, 0.05)], [theta])
WAVE = sc.GaussianVector("x", [sp.cos(theta * k) for k in range(1, 9)], sp.eye(8))
BEATS = sc.GaussianVector("x", [sp.cos(theta), sp.sin(sp.sqrt(2) * theta)], sp.eye(2) / 100)


@pytest.mark.parametrize(
    ("problem", "values", "said"),
    [
        (SQUARE, {theta: -1}, "tied"),
        (sc.Problem([stats.Normal("x", abs(theta), 0.05)], [theta]), {theta: 1}, "tied"),
        (sc.Problem([WAVE], [theta]), {theta: 1}, "tied"),
        (
            sc.Problem([stats.Cauchy(name, theta, 100) for name in "xy"], [theta]),
            {theta: 0},
            "tied",
        ),
        (sc.Problem([sc.Sample(stats.Laplace("x", theta, 1), 4)], [theta]), {theta: 0}, "flat"),
        (sc.Problem([BEATS], [theta]), {theta: 1}, "too many local maxima"),
        (pulse(1e-9, 100), {theta: 107e-9}, "flat"),
        (
            mixture(sc.phi(u - theta) / 2 + sc.phi(u - other) / 2, [theta, other]),
            {theta: 0, other: 3},
            "tied",
        ),
        (
            mixture(sc.phi((u - theta) / s) / s / 2 + sc.phi(u) / 2, [theta, s], 30),
            {theta: 3, s: 1},
            "without limit",
        ),
    ],
)
def test_no_single_maximum_is_refused(problem, values, said):
    with pytest.raises(sc.AccuracyError, match=f"{said}.*within"):
        problem.risk(sc.MSL).evaluate(values)


def test_a_range_breaks_a_tie_whatever_the_truth():
    positive = pickle.loads(pickle.dumps(sc.MSL(within={"theta": (0, sp.oo)})))
    found = risk(SQUARE, {theta: [1, -1]}, positive).mse_trace
    np.testing.assert_allclose(found, [0.05**2 / 4, 4], rtol=0.05)


@pytest.mark.parametrize("method", ["auto", "quadrature", "sampling"])
@pytest.mark.parametrize("linear", [False, True])
def test_a_range_holds_on_every_route(method, linear):
    # Half of the estimates are clipped to the truth, so half of the variance is left.
    problem = sc.Problem([stats.Normal("x", theta, 2)], [theta])
    problem, truth = (sc.linear_problem([[1.0]], 2), [3]) if linear else (problem, 3)
    clipped = problem.risk(sc.MSL(within={problem.params[0]: (3, np.inf)}))
    result = clipped.evaluate({"theta": truth}, method=method)
    assert result.mse_trace == pytest.approx(2, rel=0.03 if method == "sampling" else 1e-8)


def test_a_range_on_one_coefficient_moves_the_other():
    problem = sc.linear_problem([[1.0, 1.0], [0.0, 1.0]], 1, true_support="all")
    x, y = np.random.default_rng(1).standard_normal((2, 50_000))
    result = risk(problem, {"theta": [5, 0]}, sc.MSL(within={"theta_1": (0, sp.oo)}))
    assert_matches(result, np.c_[x - np.maximum(y, 0), np.maximum(y, 0)])


def test_a_root_outside_the_parameters_range_is_no_estimate():
    problem = sc.Problem([stats.Normal("x", 0, sp.sqrt(s + 1e-18))], [s])
    squares = 2 * np.random.default_rng(1).standard_normal(200_000) ** 2
    assert_matches(risk(problem, {s: 1e-18}), np.maximum(squares - 1, 0) - 1, 1e-18)


@pytest.mark.parametrize(
    "within",
    [3, {theta: 1}, {theta: (1, 1)}, {theta: (2, 1)}, {theta: "ab"}, {theta: (0, np.nan)},
     {theta: (0, 1j)}, {other: (0, 1)}, {theta: (0, theta)}, {theta: (s, 1)},
     {theta: (0, 1), "theta": (0, 2)}],
)  # fmt: skip
def test_bad_ranges(within):
    with pytest.raises(sc.ModelError, match=r"within|range"):
        SQUARE.risk(sc.MSL(within=within)).evaluate(
            {theta: 1, s: 2} if "s," in str(within) else {theta: 1}
        )


def test_ranges_that_a_linear_problem_cannot_take():
    bounded = sc.MSL(within={"theta_0": (0, 1)})
    with pytest.raises(sc.ModelError, match="complex"):
        sc.linear_problem([[1j]], 1).risk(bounded)
    with pytest.raises(sc.NoFormulaError, match="within"):
        sc.linear_problem(np.eye(20), 1, sc.Threshold(1)).risk(bounded).evaluate(
            {"theta": np.ones(20)}
        )
