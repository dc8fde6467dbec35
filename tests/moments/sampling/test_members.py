"""Sampling of indexed members, and of data that are partly seen."""

import numpy as np
import pytest
import scipy.stats as known
import sympy as sp
from sympy import stats

import symcrb as sc
from tests.moments.sampling.common import assert_methods_agree, assert_within_errors

k, t = sp.Symbol("k", integer=True), sp.IndexedBase("t")
a, c = sp.symbols("a c", real=True)
s = sp.Symbol("s", positive=True)
n = sp.Symbol("n", integer=True, positive=True)
m, TIMES = s * t[k], np.linspace(0.5, 3, 200)
SAMPLED = {"method": "sampling", "rtol": 0.1}


def seen_by_a_rule(observations, params, values):
    """The first batch that a Python rule is given."""
    batches = []

    def rule(rows):
        batches.append(rows)
        raise StopIteration

    with pytest.raises(sc.ModelError, match="StopIteration"):
        sc.Problem(observations, params, rule).bound().evaluate(values)
    return batches[0]


@pytest.mark.parametrize(
    ("y", "unit", "law"),
    [
        (stats.Weibull("y", m, t[k]), 1e9, lambda m: known.weibull_min(TIMES, 0, m)),
        (stats.Gamma("y", t[k], m), 1e-9, lambda m: known.gamma(TIMES, 0, m)),
        (stats.Binomial("y", 7, m / 4), 1, lambda m: known.binom(7, m / 4)),
        (stats.Geometric("y", m / 4), 1, lambda m: known.geom(m / 4)),
        (stats.Cauchy("y", 1000 * m, m), 1e-9, lambda m: known.cauchy(1000 * m, m)),
        (stats.Laplace("y", 10**7 * m, m), 1e9, lambda m: known.laplace(1e7 * m, m)),
        (stats.StudentT("y", m), 1, known.t),
        (stats.YuleSimon("y", 2 + m), 1, lambda m: known.yulesimon(2 + m)),
    ],
    ids=lambda case: type(case.pspace.distribution).__name__ if hasattr(case, "pspace") else "",
)
def test_each_member_has_its_own_law(y, unit, law):
    drawn = seen_by_a_rule([sc.Sample(y, n, index=k)], [s], {s: unit, "t": TIMES})
    drawn, law = drawn[:200], law(unit * TIMES)
    uniform = law.cdf(drawn)
    if hasattr(law, "pmf"):
        uniform -= np.random.default_rng(0).random(drawn.shape) * law.pmf(drawn)
    assert known.kstest(uniform.ravel(), "uniform").pvalue > 1e-3


def test_a_listed_law():
    y = stats.FiniteRV("y", {-1: m / 8, 2: m / 8, 5: 1 - m / 4})
    drawn = seen_by_a_rule([sc.Sample(y, n, index=k)], [s], {s: 1, "t": TIMES})
    assert set(drawn.flat) == {-1, 2, 5}
    assert np.mean(drawn[:, :50] == 2) == pytest.approx(TIMES[:50].mean() / 8, abs=0.005)


def test_a_rule_sees_only_what_is_seen():
    y = stats.Normal("y", a * t[k], 1)
    sample = sc.Sample(sp.Min(y, t[k]), n, index=k)
    drawn = seen_by_a_rule([sample], [a], {a: 1, "t": TIMES})
    assert drawn.shape[1] == len(TIMES) and (drawn <= TIMES).all()
    assert np.mean(drawn == TIMES) == pytest.approx(0.5, abs=0.01)
    counts = seen_by_a_rule([stats.Multinomial("x", 9, s / 2, s / 2, 1 - s)], [s], {s: 0.4})
    assert counts.shape[1] == 3 and (counts.sum(axis=1) == 9).all()


def test_an_energy_detector_of_a_complex_sinusoid():
    z = sc.ComplexNormal("z", s * sp.exp(sp.I * (a * k + 1)), 0.5)
    signal = sc.Sample(z, 16, index=k)
    problem = sc.Problem([signal], [a], {(a,): signal.sum(abs(z) ** 2) > 24, (): sc.otherwise})
    tail, next_tail = (known.ncx2.sf(96, degrees, 64) for degrees in (32, 34))
    fim = 4 * np.square(np.arange(16)).sum() * next_tail / tail
    found = problem.given(a).evaluate({a: 0.7, s: 1}, **SAMPLED)
    assert_within_errors(found, {"probability": tail, "fim": fim})


def test_an_estimator_may_name_an_array_and_arrays_may_be_swept():
    sample = sc.Sample(stats.Normal("y", a * t[k], 1), n, index=k)
    risk = sc.Problem([sample], [a]).risk(lambda y, mask, t: (y @ t / (t @ t))[:, None])
    found = risk.evaluate({a: 1, "t": [TIMES, 2 * TIMES]}, rtol=0.1)
    assert_within_errors(found, {"mse_trace": np.array([1, 0.25]) / (TIMES @ TIMES)})


def test_the_cml_of_a_matched_filter():
    """The filter's output is sufficient, so the scalar problem gives the same risk."""
    y, x, times = stats.Normal("y", a * t[k], 1), stats.Normal("x", a, 0.5), np.full(4, 1.0)
    sample = sc.Sample(y, n, index=k)
    select = {(a,): abs(sample.sum(t[k] * y)) > 3, (): sc.otherwise}
    found = sc.Problem([sample], [a], select).risk(sc.CML).evaluate({a: 1, "t": times}, **SAMPLED)
    scalar = sc.Problem([x], [a], {(a,): abs(x) > 0.75, (): sc.otherwise})
    assert_within_errors(found, {"mse_trace": scalar.risk(sc.CML).evaluate({a: 1}).mse_trace})


def test_the_frequency_of_a_strong_sinusoid_is_efficient():
    signal = sc.Sample(sc.ComplexNormal("z", s * sp.exp(sp.I * (a * k + c)), 0.05), 16, index=k)
    risk = sc.Problem([signal], [a], nuisance=[s, c]).risk(sc.MSL)
    found = risk.evaluate({a: 0.7, s: 1, c: 0.3}, rtol=0.15)
    assert_within_errors(found, {"mse_trace": 6 * 0.05 / (16 * 255)})


def test_a_member_at_a_removable_singularity():
    sample = sc.Sample(stats.Normal("y", sp.sinc(k - a), 1), 8, index=k)
    lags = np.delete(np.arange(8.0) - 4, 4)
    fim = np.square(np.cos(lags) / lags - np.sin(lags) / lags**2).sum()
    assert_within_errors(
        sc.Problem([sample], [a]).given(a).evaluate({a: 4}, **SAMPLED), {"fim": fim}
    )


def test_the_msl_of_censored_lifetimes():
    """It is the number of failures over the total time on test."""
    sample = sc.Sample(sp.Min(stats.Exponential("y", s), 1), 20)
    y = np.random.default_rng(0).exponential(1, (100_000, 20))
    expected = np.mean(((y < 1).sum(axis=1) / np.minimum(y, 1).sum(axis=1) - 1) ** 2)
    found = sc.Problem([sample], [s]).risk(sc.MSL).evaluate({s: 1}, rtol=0.1)
    assert_within_errors(found, {"mse_trace": expected})


def test_cells_that_share_a_support_stay_apart():
    x = stats.Normal("x", a, 1)
    problem = sc.Problem([x], [a], [((a,), x > 1), ((a,), x < -1), ((), sc.otherwise)])
    edges = np.array([0.6, 1.4])
    bound = known.norm.sf(edges) @ (1 / known.truncnorm(edges, np.inf).var())
    found = problem.bound().evaluate({a: 0.4}, method="sampling")
    assert_within_errors(found, {"msse_trace": bound})
    assert_methods_agree(problem.risk(sc.CML(steps=1)), {a: 0.4}, ["mse_trace"])


def test_a_parameter_that_is_left_out_sits_at_its_null():
    x = sc.Sample(stats.Normal("x", a, s), 10)

    def scale_alone(rows):
        return np.tile([False, True], (len(rows), 1))

    problem = sc.Problem([x], [a, s], scale_alone, null={a: 5})
    found = problem.risk(sc.MSL).evaluate({a: 5.5, s: 1}, rtol=0.1)
    spread = np.sqrt(known.ncx2(10, 2.5).rvs(200_000, random_state=0) / 10)
    assert_within_errors(found, {"mse_diagonal": [0.25, np.mean((spread - 1) ** 2)]})
