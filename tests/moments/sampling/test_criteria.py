"""Information criteria of any likelihood, against enumeration, SciPy's fits and known laws."""

from concurrent.futures import ThreadPoolExecutor
from itertools import product

import cloudpickle
import numpy as np
import pytest
import sympy as sp
from scipy import optimize, special
from scipy.stats import binom, ncf, ncx2, poisson
from sympy import stats

import symcrb as sc
from symcrb.moments.sampling import run
from tests.moments.sampling.common import assert_within_errors

k, t = sp.Symbol("k", integer=True), sp.IndexedBase("t")
a, b = sp.symbols("a b", real=True)
s, tau = sp.symbols("s tau", positive=True)
n = sp.Symbol("n", integer=True, positive=True)
LINE, NESTED = a + b * t[k], [(a,), (a, b)]
SAMPLED = {"method": "sampling", "rtol": 0.1}


def regression(y, rule=None, **options):
    return sc.Problem([sc.Sample(y, n, index=k)], [a, b], rule or sc.AIC(NESTED), **options)


LOGISTIC = regression(stats.Bernoulli("y", 1 / (1 + sp.exp(-LINE))))
POISSON = regression(stats.Poisson("y", sp.exp(LINE)))


def test_closed_maxima_give_formulas():
    sample = sc.Sample(stats.Normal("x", a, s), n)
    found = sc.Problem([sample], [a], sc.MDL([(), (a,)])).given(a).evaluate({a: 0.5, s: 2, n: 20})
    assert found.method == "formula"
    assert found.probability == pytest.approx(ncx2.sf(np.log(20), 1, 20 / 16), rel=1e-9)


def test_an_unknown_scale_gives_an_f_test():
    sample = sc.Sample(stats.Normal("x", a, s), 10)
    cell = sc.Problem([sample], [a], sc.GIC([(), (a,)], tau), nuisance=[s]).given(a)
    expected = ncf.sf(9 * np.expm1(0.3), 1, 9, 2.5)
    assert cell.evaluate({a: 0.5, s: 1, tau: 3}).probability == pytest.approx(expected, rel=1e-7)


def test_a_total_of_zero_has_a_finite_likelihood():
    problem = sc.Problem(
        [sc.Sample(stats.Poisson("y", s), 5)], [s], sc.AIC([(), (s,)]), null={s: 1}
    )
    totals = np.arange(60)
    wins = special.xlogy(totals, totals / 5) - totals + 5 > 1
    risk = poisson.pmf(totals, 2) @ (np.where(wins, totals / 5, 1) - 0.4) ** 2
    assert problem.risk(sc.MSL).evaluate({s: 0.4}).mse_trace == pytest.approx(risk, rel=1e-7)
    assert_within_errors(problem.risk(sc.MSL).evaluate({s: 0.4}, **SAMPLED), {"mse_trace": risk})


def test_a_closed_form_that_holds_for_part_of_the_data_is_not_used():
    """Below zero the supremum is at minus infinity, and gains `1 - 2 x` in place of `(x - 1)^2`."""
    problem = sc.Problem([stats.Normal("x", sp.exp(a), 1)], [a], sc.GIC([(), (a,)], 3))
    with pytest.raises(sc.NoFormulaError, match="numerical fit"):
        problem.given(a).evaluate({a: 0}, method="quadrature")


def test_logistic_cells_by_enumeration():
    """Many of these outcomes are separated, and still have a criterion."""
    times = np.linspace(-1, 1, 7) ** 3
    rows, outcomes = np.c_[np.ones(7), times], np.array(list(product([0.0, 1.0], repeat=7)))

    def least_loss(y, columns):
        def loss(beta):
            margins = (2 * y - 1) * (columns @ beta)
            return -special.log_expit(margins).sum(), (1 - 2 * y) * special.expit(
                -margins
            ) @ columns

        return optimize.minimize(loss, np.zeros(columns.shape[1]), jac=True).fun

    inside = np.array([least_loss(y, rows[:, :1]) - least_loss(y, rows) > 1 for y in outcomes])
    p = special.expit(rows @ [0.2, 1.5])
    chances = np.where(outcomes, p, 1 - p).prod(axis=1)[inside]
    fim = np.cov(((outcomes - p) @ rows)[inside].T, aweights=chances, ddof=0)
    found = LOGISTIC.given(a, b).evaluate({a: 0.2, b: 1.5, "t": times}, rtol=0.1)
    assert_within_errors(found, {"probability": chances.sum(), "fim": fim})


def two_groups_risk():
    """Two Poisson groups of 20: the fits are logs of the groups' means."""
    first, second = np.meshgrid(*[np.arange(1, 200)] * 2, indexing="ij")
    chances = poisson.pmf(first, 20 * np.e) * poisson.pmf(second, 20 * np.exp(1.25))
    both = first + second
    wins = first * np.log(2 * first / both) + second * np.log(2 * second / both) > 1
    fits = np.where(wins, np.log(first / 20), np.log(both / 40)), wins * np.log(second / first)
    return np.array([(chances * (f - v) ** 2).sum() for f, v in zip(fits, (1, 0.25), strict=True)])


@pytest.mark.parametrize("unit", [1, 1e-9, 1e9])
def test_poisson_regression(unit):
    values = {a: 1, b: 0.25 / unit, "t": unit * np.repeat([0, 1], 20)}
    found = POISSON.risk(sc.MSL).evaluate(values, rtol=0.1)
    for position, expected in enumerate(two_groups_risk() / [1, unit**2]):
        error = found.error.mse_diagonal[position]
        assert abs(found.mse_diagonal[position] - expected) < 4 * error < 0.15 * expected


def test_far_from_the_origin():
    values = {a: 1 - 0.25e7, b: 0.25, "t": 1e7 + np.repeat([0, 1], 20)}
    found = POISSON.risk(sc.MSL).evaluate(values, rtol=0.1)
    assert found.converged
    assert abs(found.mse_diagonal[1] - two_groups_risk()[1]) < 4 * found.error.mse_diagonal[1]


def test_an_intercept_that_is_always_selected_needs_no_more_draws():
    found = POISSON.bound().evaluate({a: 12, b: 0, "t": np.linspace(-1, 1, 30)})
    assert found.converged and found.draws < 100_000
    assert found.mse_diagonal[0] == pytest.approx(np.exp(-12) / 30, rel=0.04)


def test_a_list_of_observations():
    counts = [stats.Poisson(f"y{i}", sp.exp(a + b * (i // 20))) for i in range(40)]
    found = (
        sc.Problem(counts, [a, b], sc.AIC(NESTED)).risk(sc.MSL).evaluate({a: 1, b: 0.25}, **SAMPLED)
    )
    assert_within_errors(found, {"mse_diagonal": two_groups_risk()})


def test_a_python_rule_with_the_fits_of_a_regression():
    def deviance(y, t):
        first, second = y @ (1 - t), y @ t
        means = (first + second) / 2
        gain = special.xlogy(first, first / means) + special.xlogy(second, second / means)
        return np.c_[np.ones(len(y)), gain > 1]

    risk = regression(stats.Poisson("y", sp.exp(LINE)), deviance).risk(sc.MSL)
    found = risk.evaluate({a: 1, b: 0.25, "t": np.repeat([0, 1], 20)}, rtol=0.1)
    assert_within_errors(found, {"mse_diagonal": two_groups_risk()})


@pytest.mark.parametrize("link", [sc.Phi, lambda u: 1 - sp.exp(-sp.exp(u))])
def test_two_groups_select_alike_under_any_link(link):
    first, second = np.meshgrid(*[np.arange(11)] * 2, indexing="ij")

    def height(count, size):
        return special.xlogy(count, count / size) + special.xlogy(size - count, 1 - count / size)

    wins = height(first, 10) + height(second, 10) - height(first + second, 20) > 1
    p, q = (float(link(sp.Float(u))) for u in (-0.5, 0.5))
    expected = (binom.pmf(first, 10, p) * binom.pmf(second, 10, q))[wins].sum()
    cell = regression(stats.Bernoulli("y", link(LINE))).given(a, b)
    found = cell.evaluate({a: -0.5, b: 1, "t": np.repeat([0, 1], 10)}, rtol=0.2)
    assert_within_errors(found, {"probability": expected})


def test_a_dispersion():
    times = np.linspace(-1, 1, 12)
    cell = regression(stats.Normal("y", LINE, s), nuisance=[s]).given(a, b)
    found = cell.evaluate({a: 1, b: 1, s: 2, "t": times}, **SAMPLED)
    expected = ncf.sf(10 * np.expm1(2 / 12), 1, 10, times @ times / 4)
    assert_within_errors(found, {"probability": expected})


def test_a_likelihood_that_needs_a_search():
    """A Weibull law's shape against 1, with the scale profiled out by hand."""
    sample = sc.Sample(stats.Weibull("y", s, tau), 15)
    problem = sc.Problem([sample], [tau], sc.AIC([(), (tau,)]), null={tau: 1}, nuisance=[s])
    y, shapes = np.random.default_rng(1).weibull(1.4, (4000, 15)), np.geomspace(0.4, 6, 60)
    profile = [
        15 * np.log(c / (y**c).mean(axis=1)) + (c - 1) * np.log(y).sum(axis=1) for c in (1, *shapes)
    ]
    expected = np.mean(np.max(profile, axis=0) - profile[0] > 1)
    found = problem.given(tau).evaluate({tau: 1.4, s: 1e-9}, rtol=0.2)
    assert abs(found.probability - expected) < 4 * np.hypot(found.error.probability, 0.008)


def test_separation_gives_an_infinite_risk():
    values = {a: 0, b: 2, "t": np.linspace(-1, 1, 10)}
    with pytest.warns(UserWarning, match="separated"):
        assert np.isinf(LOGISTIC.risk(sc.MSL).evaluate(values, rtol=0.3).mse_diagonal).all()
    with pytest.raises(sc.RegularityError, match="separated"):
        LOGISTIC.bound(sc.MSL).evaluate(values, rtol=0.3)


def test_only_the_estimate_of_an_empty_group_runs_off():
    values = {a: 3, b: -4, "t": np.repeat([0, 1], [20, 3])}
    with pytest.warns(UserWarning, match=r"at \(1,\)"):
        found = POISSON.risk(sc.MSL).evaluate(values, rtol=0.2)
    assert found.mse_diagonal[1] == np.inf
    assert found.mse_diagonal[0] == pytest.approx(1 / (20 * np.exp(3)), rel=0.1)


def test_ties_go_to_the_first():
    y = sc.Sample(stats.Poisson("y", sp.exp((a + b) * t[k])), n, index=k)
    problem = sc.Problem([y], [a, b], sc.AIC([(b,), (a,)]), true_support=[a])
    found = problem.given(b).evaluate({a: 0.5, "t": np.linspace(0, 1, 9)}, rtol=0.3)
    assert found.probability == 1


def test_workers_change_nothing(monkeypatch):
    values, risk = {a: 1, b: 0.25, "t": np.repeat([0, 1], 20)}, POISSON.risk(sc.MSL)
    alone = risk.evaluate(values, rtol=0.3).mse_trace
    crew = run.Crew
    monkeypatch.setattr(
        run, "Crew", lambda made, pool: crew(cloudpickle.loads(cloudpickle.dumps(made)), pool)
    )
    with ThreadPoolExecutor(2) as pool:
        assert risk.evaluate(values, rtol=0.3, executor=pool).mse_trace == alone


def test_an_exact_fit_is_refused():
    problem = regression(stats.Normal("y", LINE, s), nuisance=[s])
    with pytest.raises(sc.AccuracyError, match=r"exactly|without limit"):
        problem.bound().evaluate({a: 1, b: 1, s: 1, "t": [0, 1]})


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        (sc.AIC([(a,), (0,)]), "twice"),
        (sc.AIC([(a,), (s,)]), "neither a parameter nor a position"),
        (sc.GIC(NESTED, b), "only known constants"),
        (sc.GIC(NESTED, lambda size: 2), r"\(N, size\)"),
    ],
)
def test_bad_input(rule, cause):
    with pytest.raises(sc.ModelError, match=cause):
        regression(stats.Poisson("y", sp.exp(LINE)), rule)
