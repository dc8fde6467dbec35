"""The Bayesian and hybrid bounds, and averages over priors."""

import math
import runpy

import numpy as np
import pytest
import sympy as sp
from scipy import special
from scipy import stats as laws
from sympy import stats

import symcrb as sc
from tests.bounds import by_definition
from tests.bounds.models import (
    AT,
    DESIGN,
    HODGES,
    NOISE,
    ONE_COLUMN,
    assert_sampling_agrees,
    b,
    c,
    detecting,
    k,
    n,
    sigma,
    tau,
    theta,
    x,
)

LOGISTIC = stats.Logistic("prior", 0, sigma)
# Integrated from the definitions: the bound's MSSE and MSE, and hard thresholding's average MSE.
MSSE, MSE, RISK = 0.2600926825769474, 1.152671634178262, 1.3321280296501063
u = sp.Symbol("u", real=True)


@pytest.mark.parametrize("problem", [HODGES, ONE_COLUMN])
@pytest.mark.parametrize("unit", [1, 1e-9, 1e9])
def test_reference_values(problem, unit):
    values, priors = {"sigma": unit, "c": 2 * unit}, {0: LOGISTIC}
    bound = problem.bayesian_bound(priors).evaluate(values)
    risk = problem.risk(sc.MSL).average(priors).evaluate(values)
    found = np.array([bound.msse_trace, bound.mse_trace, risk.mse_trace]) / unit**2
    assert found == pytest.approx([MSSE, MSE, RISK], rel=1e-9)


def test_its_generated_code_works_in_nanoseconds(tmp_path):
    y = stats.Normal("y", theta, 1e-9)
    problem = sc.Problem([y], [theta], detecting(theta, abs(y) > 2e-9))
    width = sp.Symbol("width", positive=True)
    formula = problem.bayesian_bound({theta: stats.Normal("prior", 0, width)}).msse
    options = {"name": "bound", "args": [width], "ranges": {width: (1e-9, 2e-9)}}
    (path,) = sc.generate({"msse": formula}, "python", directory=tmp_path, **options)
    # The joint score, y - theta - theta / width^2, is independent of y and so of the selection.
    expected = 1e-18 * math.erfc(1) / 2
    assert runpy.run_path(str(path))["bound"](1e-9) == pytest.approx(expected, rel=1e-8, abs=0)


def test_its_formula_prints_and_evaluates():
    y = stats.Normal("y", theta, 1)
    problem = sc.Problem([y], [theta], detecting(theta, abs(y) > 2))
    formula = problem.bayesian_bound({theta: stats.Logistic("prior", 0, 1)}).mse
    assert str(formula).count("Integral") == 3
    assert sc.kernel(formula)()[0, 0] == pytest.approx(MSE, rel=1e-9)


@pytest.mark.parametrize(
    ("mean", "spread", "centre"), [(500, 1000, 0), (0, 1000, 333), (5, 1e-3, 0)]
)
def test_wide_and_narrow_priors(mean, spread, centre):
    problem = sc.Problem([x], [theta], detecting(theta, abs(x - centre) > c))
    priors = {theta: stats.Normal("prior", mean, spread)}
    bound = problem.bayesian_bound(priors).evaluate(NOISE)
    risk = problem.risk(sc.MSL).average(priors).evaluate(NOISE)
    expected = by_definition.thresholded_with_prior(mean, spread, centre)
    assert (bound.msse_trace, bound.mse_trace, risk.mse_trace) == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize("seed", range(2))
def test_it_is_below_the_average_risk_of_biased_estimators(seed):
    mean, spread, level = np.random.default_rng(seed).uniform(0.3, 2.5, 3).round(2)
    priors, values = {0: stats.Normal("prior", mean, spread)}, {"sigma": 1, "c": level}
    bound = HODGES.bayesian_bound(priors).evaluate(values)
    for risk in (
        HODGES.risk(sc.MSL),
        HODGES.risk({theta: x - c * sp.sign(x)}),
        ONE_COLUMN.risk(sc.CML),
    ):
        found = risk.average(priors).evaluate(values)
        assert found.method == "quadrature"
        assert found.msse_trace > bound.msse_trace
        assert found.mse_trace > bound.mse_trace


def test_it_is_met_in_the_normal_case():
    sample, priors = sc.Sample(x, n), {theta: stats.Normal("prior", 0, tau)}
    problem = sc.Problem([sample], [theta])
    posterior_mean = {theta: sample.sum(x) / (n + sigma**2 / tau**2)}
    for curve in (problem.bayesian_bound(priors), problem.risk(posterior_mean).average(priors)):
        assert sp.simplify(curve.mse[0] - 1 / (n / sigma**2 + 1 / tau**2)) == 0


@pytest.mark.parametrize("unit", [1, 1j])
def test_one_cell_gives_the_textbook_bounds(unit):
    design = unit * np.random.default_rng(1).standard_normal((40, 30))
    prior = stats.Normal("prior", 1, 2) if unit == 1 else sc.ComplexNormal("prior", 1, 4)
    problem, gram = sc.linear_problem(design, 3), design.conj().T @ design / 9
    for priors, known, values in (
        ({"theta": prior}, np.ones(30), {}),
        ({0: prior}, np.eye(30)[0], {"theta": np.arange(30)}),
    ):
        found = problem.bayesian_bound(priors).evaluate(values).mse_diagonal
        assert found == pytest.approx(
            np.linalg.inv(gram + np.diag(known) / 4).diagonal().real, rel=1e-10
        )


def test_a_regression_on_an_array():
    t, times = sp.IndexedBase("t"), np.linspace(-1, 2, 30)
    y = stats.Bernoulli("y", 1 / (1 + sp.exp(-b * t[k])))
    curve = sc.Problem([sc.Sample(y, n, index=k)], [b]).bayesian_bound(
        {b: stats.Normal("prior", 0, 1)}
    )
    nodes, weights = special.roots_hermitenorm(200)
    for scale, found in zip(
        (1, 0.5), curve.evaluate({"t": [times, times / 2]}).mse_trace, strict=True
    ):
        chances = special.expit(np.outer(nodes, scale * times))
        information = weights @ (chances * (1 - chances)) @ (scale * times) ** 2 / weights.sum()
        assert found == pytest.approx(1 / (1 + information), rel=1e-8)
    assert_sampling_agrees(curve, {"t": times})


def test_many_orthogonal_columns_share_one_integral():
    problem = sc.linear_problem(np.eye(500), 1, sc.Threshold(2))
    priors = {"theta": stats.Logistic("prior", 0, 1)}
    assert problem.bayesian_bound(priors).evaluate({}).mse_trace == pytest.approx(
        500 * MSE, rel=1e-9
    )
    assert problem.risk(sc.MSL).average(priors).evaluate({}).mse_trace == pytest.approx(
        500 * RISK, rel=1e-9
    )
    hybrid = problem.bayesian_bound({0: priors["theta"]}).evaluate({"theta": np.ones(500)})
    plain = problem.bound().evaluate({"theta": np.ones(500)})
    assert hybrid.mse_diagonal[:2] == pytest.approx([MSE, plain.mse_diagonal[1]], rel=1e-9)


def test_sampling_agrees():
    sample = sc.Sample(x, 5)
    problem = sc.Problem(
        [sample], [theta], detecting(theta, abs(sample.mean) > 0.7), nuisance=[sigma]
    )
    normal, gamma = stats.Normal("prior", 1, 1), stats.Gamma("scale", 6, 0.2)
    assert_sampling_agrees(problem.bayesian_bound({theta: normal}), {"sigma": 1})
    assert_sampling_agrees(problem.bayesian_bound({theta: normal, sigma: gamma}), {})
    linear = sc.linear_problem(DESIGN[:, :2], sigma, sc.AIC([(0,), (0, 1)]))
    assert_sampling_agrees(linear.bayesian_bound({"theta": normal}), {"sigma": 1})
    assert_sampling_agrees(linear.bayesian_bound({1: normal}), {"sigma": 1, "theta": [1, 0]})
    assert_sampling_agrees(linear.risk(sc.MSL).average({"theta": normal}), {"sigma": 1})


def test_a_rule_that_is_a_function():
    problem = sc.linear_problem(np.eye(1), 1, lambda data: abs(data) > 2)
    priors = {0: stats.Logistic("prior", 0, 1)}
    for curve, expected in (
        (problem.bayesian_bound(priors), MSE),
        (problem.risk(sc.MSL).average(priors), RISK),
    ):
        found = curve.evaluate({})
        assert abs(found.mse_trace - expected) < 5 * found.error.mse_trace < 0.08 * expected


@pytest.mark.parametrize("linear", [False, True])
def test_an_average_risk_draws_the_parameters_with_the_data(linear):
    """Keeping the largest of three: its noise and its mean are alike, so each entry's MSE is 1."""
    means = sp.symbols("m0:3", real=True)
    ys = [stats.Normal(f"y{i}", mean, 1) for i, mean in enumerate(means)]
    cells = {(i,): sp.And(*(y > other for other in ys if other != y)) for i, y in enumerate(ys)}
    problem = sc.Problem(ys, means, cells)
    if linear:
        problem = sc.linear_problem(np.eye(3), 1, lambda data: data == data.max(1, keepdims=True))
    priors = {i: stats.Normal(f"prior{i}", 0, 1) for i in range(3)}
    found = problem.risk(sc.MSL).average(priors).evaluate({})
    assert found.converged and found.draws > 10_000
    assert (np.abs(found.mse_diagonal - 1) < 5 * found.error.mse_diagonal).all()


def test_an_average_risk_with_a_null_value_and_a_drawn_noise_level():
    sample = sc.Sample(x, 5)
    problem = sc.Problem(
        [sample], [theta], detecting(theta, sample.mean > 100), nuisance=[sigma], null={theta: 99}
    )
    normal, gamma = stats.Normal("prior", 100, 1), stats.Gamma("scale", 6, 0.2)
    assert_sampling_agrees(problem.risk(sc.MSL).average({theta: normal}), {"sigma": 1})
    assert_sampling_agrees(problem.risk(sc.MSL).average({sigma: gamma}), {"theta": 100.5})


def test_a_frequency_in_gigahertz_that_the_detector_ignores():
    frequency, gain = sp.Symbol("f", positive=True), sp.Symbol("gain", complex=True)
    times, t = np.linspace(-4e-9, 4e-9, 20), sp.IndexedBase("t")
    y = sc.ComplexNormal("y", gain * sp.exp(2 * sp.pi * sp.I * frequency * t[k]), 1)
    signal = sc.Sample(y, n, index=k)
    cells = detecting(frequency, signal.sum(abs(y) ** 2) > 30)
    problem = sc.Problem([signal], [frequency], cells, nuisance=[gain])
    curve = problem.bayesian_bound({frequency: stats.LogNormal("prior", 21.6, 0.002)})
    found = curve.evaluate({"t": times, "gain": 0.3 + 0.4j})
    chance, wider = (laws.ncx2.sf(60, freedom, 10) for freedom in (40, 42))
    data = 2 * np.pi**2 * np.sum(times**2) * wider / chance
    prior = (1 + 0.002**-2) * np.exp(2 * 0.002**2 - 43.2)
    assert found.msse_trace == pytest.approx(chance / (data + prior), rel=1e-9)


def test_a_prior_with_a_cusp_is_refused():
    cusp = stats.ContinuousRV(u, sp.exp(-sp.sqrt(abs(u))) / 4)
    with pytest.raises(sc.RegularityError, match="has a cusp at 0"):
        HODGES.bayesian_bound({theta: cusp}).evaluate(NOISE)


def test_an_average_takes_atoms():
    slab = sp.exp(-(u**2) / 2) / sp.sqrt(2 * sp.pi)
    spiked, risk = stats.ContinuousRV(u, 4 * sp.DiracDelta(u) / 5 + slab / 5), HODGES.risk(sc.MSL)
    at_zero = risk.evaluate(AT | {"theta": 0}).mse_trace
    expected = 0.8 * at_zero + 0.2 * by_definition.thresholded_with_prior(0, 1)[2]
    assert risk.average({theta: spiked}).evaluate(NOISE).mse_trace == pytest.approx(
        expected, rel=1e-8
    )
    assert_sampling_agrees(risk.average({theta: spiked}), NOISE)


@pytest.mark.parametrize(
    ("prior", "information"),
    [
        (stats.RaisedCosine("prior", 0, 1), np.pi**2),
        (stats.Beta("prior", 3, 3), 40),
        (stats.Laplace("prior", 0, 2), 0.25),
    ],
)
def test_priors_with_ends_or_a_kink(prior, information):
    found = sc.Problem([x], [theta]).bayesian_bound({theta: prior}).evaluate({"sigma": 1})
    assert found.mse_trace == pytest.approx(1 / (1 + information), rel=1e-8)


STEPPED = sp.exp(-abs(u)) * sp.Piecewise((sp.Rational(1, 4), u < 0), (sp.Rational(3, 4), True))


@pytest.mark.parametrize(
    ("priors", "values", "message"),
    [
        ({theta: stats.Uniform("prior", 0, 3)}, {}, "does not vanish at 0"),
        ({theta: stats.Beta("prior", tau, 3)}, {"tau": 2}, "does not vanish at 0"),
        ({theta: stats.Poisson("prior", 2)}, {}, "probability on single values"),
        ({theta: stats.ContinuousRV(u, STEPPED)}, {}, "jumps at 0"),
        ({theta: stats.Normal("prior", theta, 1)}, {}, "must be independent"),
        ({theta: LOGISTIC}, {"theta": 1}, "has a prior, so it takes no value"),
        ({c: LOGISTIC}, {}, "not among the parameters"),
        ({theta: 3}, {}, "must be a sympy.stats random variable"),
    ],
)
def test_bad_priors(priors, values, message):
    with pytest.raises(sc.SymcrbError, match=message):
        HODGES.bayesian_bound(priors).evaluate(NOISE | values)
