"""Fits of linear problems, against their definitions and by simulation."""

from itertools import combinations

import numpy as np
import pytest
import sympy as sp
from pytest import approx
from scipy import integrate, optimize, sparse, stats
from sklearn import linear_model

import symcrb as sc
from tests.inference.references import answer, assert_calibrated, scanned, truncated_normal

sigma = sp.Symbol("sigma", positive=True)
SUBSETS = [s for k in range(6) for s in combinations(range(5), k)]
RULES = {
    "threshold": lambda unit: sc.Threshold(1.7 * unit),
    "largest": lambda unit: sc.Largest(2),
    "lasso": lambda unit: sc.Lasso(1.2 * unit),
    "omp": lambda unit: sc.OMP(2),
    "stepwise": lambda unit: sc.Stepwise(2),
    "aic": lambda unit: sc.AIC(SUBSETS),
}


def example(rows=30, columns=12):
    rng = np.random.default_rng(0)
    A = rng.standard_normal((rows, columns))
    A /= np.linalg.norm(A, axis=0)
    return A, A[:, :3] @ [3, -2, 1.5] + rng.standard_normal(rows)


def by_scanning(A, x, select, position):
    """The answer for sigma 1, from any function that gives the mask of one x."""
    mask = select(x)
    contrast = np.linalg.pinv(A[:, mask])[mask[:position].sum()]
    error = np.linalg.norm(contrast)
    pieces = scanned(lambda t: (select(x + t * contrast / error) == mask).all())
    seen = contrast @ x / error
    return np.multiply(truncated_normal(seen, pieces + seen), [error, error, 1])


def test_the_lasso():
    """The values come from a search of the line with scikit-learn, which is repeated here."""
    A, x = example()
    fit = sc.linear_problem(A, 1, sc.Lasso(1.2), true_support=[5]).fit({"x": x})
    assert fit.support == (0, 1, 11) and fit.method() == "exact"
    assert fit.estimate(sc.MSL)[1] == approx(-1.890219681, abs=1e-9)
    assert answer(fit, 1) == approx((-6.954620773, 3.671677680, 0.461911879), abs=1e-8)
    lasso = linear_model.Lasso(1.2 / 30, fit_intercept=False, tol=1e-14, max_iter=10_000)
    assert answer(fit, 0) == approx(by_scanning(A, x, lambda x: lasso.fit(A, x).coef_ != 0, 0))


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("is_orthogonal", [False, True])
def test_each_rule_against_a_scan_and_in_other_units(rule, is_orthogonal):
    A, x = example()
    A = np.linalg.qr(A)[0] * np.linspace(0.8, 1.5, 12) if is_orthogonal else A
    problem = sc.linear_problem(A, 1, RULES[rule](1))
    position = problem.fit({"x": x}).support[-1]
    expected = by_scanning(A, x, lambda x: problem.fit({"x": x}).mask, position)
    for unit in 1, 1e-9, 1e9:
        fit = sc.linear_problem(A, sigma, RULES[rule](unit)).fit({"x": unit * x, sigma: unit})
        assert np.divide(answer(fit, position), [unit, unit, 1]) == approx(expected, rel=1e-7)


@pytest.mark.parametrize("rule", [*RULES, "function", "orthogonal", "complex"])
def test_coverage_and_uniform_p_values(rule):
    """The truth has columns that are seldom selected, and the target moves with the support."""
    (A, _), rng = example(10, 6), np.random.default_rng(2)
    noise = rng.standard_normal((700, 10))
    if rule == "orthogonal":
        A = np.linalg.qr(A)[0]
    if rule == "complex":
        A, noise = A * np.exp(1j * rng.uniform(0, 6, A.shape)), rng.standard_normal((700, 20))
        noise = noise.view(complex) / np.sqrt(2)
    select = RULES.get(rule, RULES["largest"])(1)
    select = (lambda x: np.abs(x @ A) > 1.7) if rule == "function" else select
    mean = A @ [1.8, -1, 0.7, 0, 0, 0.5]
    problem = sc.linear_problem(A, 1, select)
    fit = problem.fit({"x": mean + noise})
    targets = [np.linalg.lstsq(A * mask, mean)[0][0].real for mask in fit.mask]
    assert_calibrated(fit, sp.re(problem.params[0]), targets)
    assert ("searching" in fit.method(sp.re(problem.params[0]))) == (rule == "function")


@pytest.mark.parametrize("past", [1e-6, 40])
@pytest.mark.parametrize("cosine", [0, 0.5])
@pytest.mark.parametrize(
    "rule", [sc.Threshold(4), sc.Lasso(4), sc.Stepwise(16), sc.GIC([(), (0,), (1,), (2,)], 16)]
)
def test_ends_near_the_threshold_and_far_past_it(past, cosine, rule):
    """The first column is at right angles to the others, so each rule thresholds it."""
    A = np.array([[1, 0, 0], [0, 1, cosine], [0, 0, 1]])
    fit = sc.linear_problem(A, 1, rule).fit({"x": [4 + past, 0.3, -0.2]})
    expected = truncated_normal(4 + past, [(-np.inf, -4), (4, np.inf)])
    assert answer(fit, 0) == approx(expected, rel=1e-8, abs=0)


def test_a_near_tie_for_the_largest():
    fit = sc.linear_problem(np.eye(3), 1, sc.Largest(1, signed=True)).fit({"x": [2 + 1e-6, 2, 0]})
    assert answer(fit, 0) == approx(truncated_normal(2 + 1e-6, [(2, np.inf)]), rel=1e-8)


def test_many_z_scores_at_once():
    z = np.random.default_rng(0).normal(0, 3, 20_000)
    fit = sc.linear_problem(sparse.eye_array(len(z)), 1, sc.Threshold(5.45)).fit({"x": z})
    found = np.array([*fit.interval(), fit.p_value()])
    np.testing.assert_array_equal(np.isnan(found), np.tile(np.abs(z) <= 5.45, (3, 1)))
    for m in fit.support[:3]:
        assert found[:, m] == approx(truncated_normal(z[m], [(-np.inf, -5.45), (5.45, np.inf)]))


def test_a_batch_is_its_fits_one_by_one():
    (A, x), penalty = example(), sp.Symbol("penalty", positive=True)
    problem, data = sc.linear_problem(A, 1, sc.Lasso(penalty)), np.array([x, 2 * x, 0 * x])
    batch = problem.fit({"x": data, "penalty": [[1.2], [0.8]]})
    assert batch.mask.shape == (2, 3, 12) and "batch of shape (2, 3)" in str(batch)
    for i, j in np.ndindex(2, 3):
        one = problem.fit({"x": data[j], "penalty": [1.2, 0.8][i]})
        np.testing.assert_allclose(np.array(batch.interval())[:, i, j], one.interval(), rtol=1e-9)
        np.testing.assert_allclose(batch.estimate(sc.MSL)[i, j], one.estimate(sc.MSL))


def test_with_no_selection_and_sigma_unknown_it_is_students_interval():
    x = np.random.default_rng(0).normal(1, 2, 8)
    fit = sc.linear_problem(np.ones((8, 1)), sigma, nuisance=[sigma]).fit({"x": x})
    test = stats.ttest_1samp(x, 0)
    assert answer(fit, 0) == approx((*test.confidence_interval(), test.pvalue))


def test_the_cml_of_the_largest_mean():
    def height(mean):
        wins = integrate.quad(lambda u: stats.norm.pdf(u - mean) * stats.norm.cdf(u) ** 2, -9, 12)
        return stats.norm.logpdf(2 - mean) - np.log(wins[0])

    fit = sc.linear_problem(np.eye(3), 1, sc.Largest(1, signed=True)).fit({"x": [1, 2, 1.5]})
    top = optimize.minimize_scalar(lambda mean: -height(mean), (0, 2)).x
    assert fit.estimate(sc.CML) == approx([0, top, 0], abs=1e-6)
    bias = (height(2 - 1e-4) - height(2 + 1e-4)) / 2e-4
    assert fit.estimate(sc.CML(steps=1)) == approx([0, 2 - bias, 0], abs=1e-6)


def test_a_cml_far_from_the_msl():
    """Two correlated columns that are never selected leave the first one's threshold alone."""
    A = np.array([[1, 0, 0], [0, 1, 0.5], [0, 0, 1]]) * 1e9
    for rule, within in (sc.Threshold(5.45), 1e-7), (sc.Lasso(5.45), 0.03):
        fit = sc.linear_problem(A, 1e-9, rule).fit({"x": [5.6e-9, 0, 0]})
        assert fit.estimate(sc.CML) * 1e18 == approx([0.5049307584951227, 0, 0], abs=within)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("is_known", [True, False])
def test_a_sampled_cml_solves_the_likelihood_equation(rule, is_known):
    """At the CML, the draws that fall in the cell have the data's sufficient statistics as mean."""
    A, x = example(14, 5)
    problem = sc.linear_problem(
        A, 1 if is_known else sigma, RULES[rule](1), nuisance=[sigma] * (not is_known)
    )
    fit, noise = problem.fit({"x": x}), np.random.default_rng(3).standard_normal((60_000, 14))
    estimate = fit.estimate(sc.CML)

    def in_cell(scale):
        draws = A @ estimate + scale * noise
        return draws[(problem.fit({"x": draws}).mask == fit.mask).all(axis=1)]

    def excess(scale):
        return np.square(in_cell(scale) - A @ estimate).sum(axis=1).mean() - np.sum(
            (x - A @ estimate) ** 2
        )

    scale = 1 if is_known else optimize.brentq(excess, 0.5, 1.5, xtol=0.01)
    along = (in_cell(scale) - x) @ A[:, fit.mask]
    assert np.abs(along.mean(axis=0) / along.std(axis=0)).max() < 0.04 + 3 / np.sqrt(len(along))
    assert len(along) > 1000 and ("both found by sampling" in fit.method()) != is_known


def test_other_estimators():
    A, x = example(60, 40)
    problem = sc.linear_problem(1e-9 * A, 1, sc.OMP(3))
    fit = problem.fit({"x": x})
    positive = sc.MSL(within=dict.fromkeys(problem.params, (0, sp.oo)))
    expected = optimize.nnls(A[:, fit.mask], x)[0]
    assert (expected == 0).any() and expected.any()
    assert fit.estimate(positive)[fit.mask] == approx(1e9 * expected)
    assert fit.estimate(lambda x, mask: mask * x[:, :1]) == approx(fit.mask * x[0])
    first = dict.fromkeys(problem.params, problem.observations[0])
    assert fit.estimate(first) == approx(fit.mask * x[0])


def test_refusals_give_their_reasons():
    A, x = example()
    fit = sc.linear_problem(A, sigma, lambda x: abs(x @ A) > 1.7, nuisance=[sigma]).fit({"x": x})
    with pytest.raises(sc.NoFormulaError, match=r"needs a known sigma.*only its masks"):
        fit.interval(1)
    assert "only its masks" in fit.table(estimator=sc.CML)
    twins = sc.linear_problem(A[:, [1, 1]], 1, sc.Threshold(1)).fit({"x": x})
    with pytest.raises(sc.RegularityError, match="depends on the other selected columns"):
        twins.interval(0)
