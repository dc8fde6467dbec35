"""Cells that plain draws never reach, against SciPy's laws and the exact routes."""

from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
import sympy as sp
from scipy import stats as laws
from sympy import stats

import symcrb as sc
from symcrb.moments import sampled
from symcrb.moments.sampling.rare import survey
from symcrb.moments.sampling.rare.misses import law_of_misses
from tests.moments.sampling.common import (
    HODGES,
    assert_methods_agree,
    assert_within_errors,
    k,
    r,
    selecting,
    sigma,
    theta,
)

unit = stats.Normal("x", theta, 1)
member = sp.Symbol("member", integer=True)
# Ten unit normals with correlation 1/2, all above 5: by quadrature over their common factor.
TEN_NORMALS = {"log_probability": -32.84757794353368, "fim": 0.10848221572839832}


def by_function(observation, param, rule):
    return sc.Problem([observation], [param], rule).given(param)


def normal_on(*intervals):
    """For a unit normal's location, with the ends measured from its mean."""
    parts = [laws.truncnorm(*ends) for ends in intervals]
    masses = [-np.diff(laws.norm.sf(np.sort(np.abs(ends))))[0] for ends in intervals]
    spread = np.cov([part.mean() for part in parts], aweights=masses, ddof=0)
    within = np.average([part.var() for part in parts], weights=masses)
    return {"log_probability": np.log(sum(masses)), "fim": spread + within}


def count_from(law, least, slope):
    """For a score that is `slope` times the count, plus a constant."""
    masses = law.pmf(counts := np.arange(least, least + 200))
    fim = slope**2 * np.cov(counts, aweights=masses, ddof=0)
    return {"log_probability": np.log(masses.sum()), "fim": fim}


@pytest.mark.parametrize("as_function", [False, True])
def test_ten_correlated_normals(as_function):
    x = sc.GaussianVector("x", [theta] * 10, (sp.eye(10) + sp.ones(10)) / 2)
    cell = selecting(x, [theta], sp.And(*(x[i] > 5 for i in range(10)))).given(theta)
    if as_function:
        cell = by_function(x, theta, lambda x: (x > 5).all(axis=1, keepdims=True))
    result = cell.evaluate({theta: 0})
    assert_within_errors(result, TEN_NORMALS)
    assert result.probability == pytest.approx(np.exp(TEN_NORMALS["log_probability"]), 0.03, 0)
    assert result.fim[0, 0] == pytest.approx(TEN_NORMALS["fim"], rel=0.03)


def test_a_lesser_mode_that_holds_most_of_the_fim_and_honest_errors():
    cell = by_function(unit, theta, lambda x: abs(x) > 10)
    results = [cell.evaluate({theta: 0.5}, seed=seed) for seed in range(12)]
    for name, exact in normal_on((-np.inf, -10.5), (9.5, np.inf)).items():
        ratios = [(getattr(found, name) - exact) / getattr(found.error, name) for found in results]
        assert 0.5 < np.sqrt(np.mean(np.square(ratios))) < 1.7
    assert max(found.draws for found in results) < 5e6


def test_a_thin_mode_beside_a_wide_one():
    region = ((unit > 5) & (unit < 5 + sp.Rational(1, 10**8))) | (unit < -8)
    assert_methods_agree(selecting(unit, [theta], region).given(theta), {theta: 0}, TEN_NORMALS)


def test_a_thin_cell_has_the_fim_of_a_uniform_law():
    cell = selecting(unit, [theta], (unit > 3) & (unit < 3 + sp.Rational(1, 10**9))).given(theta)
    expected = {"probability": 1e-9 * laws.norm.pdf(3), "fim": 1e-18 / 12}
    assert_within_errors(cell.evaluate({theta: 0}, method="sampling"), expected)


def test_estimators_and_expectations_in_a_sweep_in_nanoseconds():
    values = {"theta": 0.5e-9, "sigma": 1e-9, "c": [1e-9, 6e-9, 22e-9]}
    names = ["log_probability", "crb", "bias", "bias_gradient", "expectation"]
    (x,) = HODGES.observations
    assert_methods_agree(HODGES.given(theta), values, names, estimator=sc.MSL, expect=x**2)


def test_a_probability_that_underflows_keeps_its_logarithm():
    result = HODGES.given(theta).evaluate({"theta": 0, "sigma": 1, "c": 60}, method="sampling")
    assert result.log_probability == pytest.approx(np.log(2) + laws.norm.logsf(60), abs=0.03)


@pytest.mark.parametrize("region", [lambda x: x > 2e-7, lambda x: x < 1e-30], ids=["high", "low"])
def test_both_tails_of_a_tabulated_law(region):
    x = stats.Gamma("x", k, r)
    cell = selecting(x, [k], region(x)).given(k)
    assert_methods_agree(cell, {k: 2.5, r: 1e-9}, TEN_NORMALS)


def test_a_count():
    x = stats.Poisson("x", r)
    result = selecting(x, [r], x >= 60).given(r).evaluate({r: 2}, method="sampling")
    assert_within_errors(result, count_from(laws.poisson(2), 60, 1 / 2))


def test_a_sample_of_trials():
    sample = sc.Sample(x := stats.Bernoulli("x", r), 20)
    cell = selecting(sample, [r], sample.sum(x) >= 15).given(r)
    result = cell.evaluate({r: 0.1}, method="sampling")
    assert_within_errors(result, count_from(laws.binom(20, 0.1), 15, 1 / 0.09))


def test_members_with_laws_of_their_own():
    sample = sc.Sample(x := stats.Poisson("x", r * (1 + member)), 3, index=member)
    cell = selecting(sample, [r], sample.sum(x) >= 40).given(r)
    result = cell.evaluate({r: 1}, method="sampling")
    assert_within_errors(result, count_from(laws.poisson(6), 40, 1))


def test_any_of_thirty_members():
    cell = by_function(sc.Sample(unit, 30), theta, lambda x: (x > 7).any(axis=1, keepdims=True))
    expected = {"probability": 30 * laws.norm.sf(7), "fim": 29 + laws.truncnorm(7, np.inf).var()}
    assert_within_errors(cell.evaluate({theta: 0}), expected)


@pytest.mark.parametrize(("phase", "size", "false"), [(1, 12, 8), (1j, 12, 3), (1, 64, 2)])
def test_false_alarms_of_every_sign_or_phase(phase, size, false):
    A = phase * np.linalg.qr(np.random.default_rng(0).standard_normal((size, size)))[0]
    values = {"theta": np.r_[5, 3.5, np.zeros(size - 2)]}
    named, written = (
        sc.linear_problem(A, 1, rule, true_support=[0, 1]).given(*range(2 + false))
        for rule in (sc.Threshold(4), lambda x: abs(x @ A.conj()) > 4)
    )
    exact = named.evaluate(values, estimator=sc.MSL)
    assert exact.method != "sampling"
    expected = {name: getattr(exact, name) for name in ("log_probability", "fim", "bias")}
    assert_within_errors(written.evaluate(values, estimator=sc.MSL), expected)


def test_the_likeliest_of_several_far_islands_is_found():
    """By quadratic programs over the signs, their nearest points have energies 204, 235, 266."""
    A = np.random.default_rng(1).standard_normal((7, 14))
    A /= np.linalg.norm(A, axis=0)
    cell = sc.linear_problem(A, 0.1, sc.Threshold(0.95), true_support=[0, 1, 2]).given(0, 2, 9)
    result = cell.evaluate({"theta": 1.0 * (np.arange(14) < 3)}, method="sampling")
    assert result.converged
    assert -235 < result.log_probability < -204


def test_both_halves_of_a_narrow_cone():
    def rule(x):
        return (abs(x.mean(axis=1)) * 20**0.5 > 40 * x.std(axis=1, ddof=1))[:, None]

    cell = by_function(sc.Sample(stats.Normal("x", theta, 10**9), 20), theta, rule)
    assert_within_errors(cell.evaluate({theta: 0}), {"probability": 2 * laws.t.sf(40, 19)})


def test_underfitting_with_sigma_unknown():
    A, rule = np.random.default_rng(0).standard_normal((40, 3)), sc.AIC([[0], [0, 1]])
    problem = sc.linear_problem(A, sigma, rule, true_support=[0, 1], nuisance=[sigma])
    assert_methods_agree(problem.given(0), {"theta": [1, 1.5, 0], sigma: 1}, TEN_NORMALS)


def test_annealing_alone_is_unbiased(monkeypatch):
    monkeypatch.setattr(survey.Survey, "_fit", lambda _: None)
    cell = selecting(unit, [theta], (unit > 6) | (unit > 6.2) | (unit < -6.1)).given(theta)
    result = cell.evaluate({theta: 0}, method="sampling")
    assert_within_errors(result, normal_on((-np.inf, -6.1), (6, np.inf)))


def test_a_bound_over_listed_cells():
    values = {"theta": 0.5, "sigma": 1, "c": [2, 10]}
    assert_methods_agree(HODGES.bound(supports=[[theta]]), values, ["mse"])
    both = HODGES.bound(sc.MSL, supports=[[theta], []])
    assert_methods_agree(both, {**values, "c": 8}, ["msse_trace", "mse_trace"])


def test_an_empty_cell_gets_no_probability():
    x = sc.GaussianVector("x", [theta, 0], sp.eye(2))
    apart = (x[0] ** 2 + x[1] ** 2 < 1) & (x[0] + x[1] > 3)
    never = by_function(unit, theta, lambda x: (x > 1) & (x < 0))
    for cell in (selecting(x, [theta], apart).given(theta), never):
        with pytest.warns(UserWarning, match="no point of the cell"):
            result = cell.evaluate({theta: 0}, method="sampling")
        assert (result.probability, result.converged) == (0, False)
        assert np.isnan([result.log_probability, result.fim[0, 0]]).all()


def test_a_mean_that_does_not_exist_has_no_error_bar():
    x = stats.Cauchy("x", theta, 1)
    cell = selecting(x, [theta], x > 1e8).given(theta)
    with pytest.warns(UserWarning, match="too heavy"):
        result = cell.evaluate({theta: 0}, method="sampling", expect=x, max_draws=10**6)
    assert result.error.expectation == np.inf


def test_max_draws_caps_the_calls_of_the_rule():
    calls = []

    def rule(x):
        calls.append(len(x))
        return x > 8

    result = by_function(unit, theta, rule).evaluate({theta: 0}, rtol=0.1, max_draws=50_000)
    assert sum(calls) <= 50_000
    assert_within_errors(result, normal_on((8, np.inf)))


@pytest.mark.parametrize("pool", [ThreadPoolExecutor, ProcessPoolExecutor])
def test_workers_do_not_change_the_result(pool):
    cell = by_function(unit, theta, lambda x: abs(x) > 7)
    with pool(2) as executor:
        shared = cell.evaluate({theta: 0.1}, executor=executor)
    alone = cell.evaluate({theta: 0.1})
    assert (shared.log_probability, shared.fim) == (alone.log_probability, alone.fim)


def test_the_chance_of_a_miss(monkeypatch):
    chances, solve = [], sampled.solve

    def spy(jobs, *rest):
        jobs = list(jobs)
        chances.append(law_of_misses(jobs[0].simulator, 0, np.random.default_rng(0))[0])
        return solve(jobs, *rest)

    monkeypatch.setattr(sampled, "solve", spy)
    HODGES.bound().evaluate({"theta": 12, "sigma": 1, "c": 2}, method="sampling")
    assert chances[0] == pytest.approx(laws.norm.sf(10), rel=0.1, abs=0)
