"""Sampled results say how far they can be trusted."""

import tracemalloc

import numpy as np
import pytest
from sympy import stats

import symcrb as sc
from tests.moments.sampling.common import AT, HODGES, c, dictionary, r, selecting, theta


@pytest.mark.parametrize("index", [0, 1])
def test_the_reference_dictionary(index):
    problem, values, point = dictionary(index)
    result = problem.bound().evaluate(values)
    assert (result.method, result.converged) == ("sampling", True)
    assert 0.95 <= result.msse_trace / point["msse_trace"] <= 1.01
    assert result.msse_trace < result.plug_in.msse_trace < 1.03 * result.msse_trace
    assert 0.99 < result.covered < 1
    assert result.mse_trace - result.msse_trace == pytest.approx(point["missed_trace"], rel=0.005)


def scatter_over_stated(evaluate, name):
    results = [evaluate(seed) for seed in range(32)]
    values = [getattr(result, name) for result in results]
    errors = [getattr(result.error, name) for result in results]
    return np.std(values, axis=0, ddof=1) / np.sqrt(np.mean(np.square(errors), axis=0))


@pytest.mark.parametrize("rtol", [0.5, 0.08], ids=["one round", "several rounds"])
def test_a_bounds_standard_error_matches_its_scatter(rtol):
    problem, values, _ = dictionary(1)
    bound = problem.bound()
    ratio = scatter_over_stated(lambda s: bound.evaluate(values, seed=s, rtol=rtol), "msse_trace")
    assert 0.65 < ratio < 1.45


def test_a_cells_standard_error_matches_its_scatter():
    cell = HODGES.given(theta)
    ratio = scatter_over_stated(lambda s: cell.evaluate(AT, seed=s, method="sampling"), "crb")
    assert 0.65 < ratio < 1.45


@pytest.mark.usefixtures("small_cap")
def test_an_unseen_cell_is_not_an_exact_zero():
    values = {**AT, "c": 40}
    with pytest.warns(UserWarning, match="cap on work.*only 0 draws"):
        cell = HODGES.given(theta).evaluate(values, method="sampling", max_draws=4096)
    assert not cell.converged
    assert 0 == cell.probability < cell.error.probability < 1e-3
    assert np.isnan(cell.fim).all()
    with pytest.warns(UserWarning, match="no draw selected"):
        bound = HODGES.bound().evaluate(values, method="sampling")
    assert bound.error.msse_trace > 0


@pytest.mark.usefixtures("small_cap")
def test_the_cap_is_reported():
    with pytest.warns(UserWarning, match="cap on work before rtol = 1e-05"):
        result = HODGES.bound().evaluate(AT, method="sampling", rtol=1e-5)
    assert result.converged is False


@pytest.mark.usefixtures("small_cap")
def test_heavy_tails_get_no_small_error():
    x = stats.Cauchy("x", theta, 1)
    risk = selecting(x, [theta], x > c).risk({theta: x})
    with pytest.warns(UserWarning, match="heavy"):
        result = risk.evaluate({"theta": 0, "c": 1}, method="sampling")
    assert result.error.mse_trace == np.inf


def test_collinear_columns_have_infinite_bounds():
    A = np.array([[1.0, 2, 0], [0, 0, 1]])
    result = sc.linear_problem(A, 1).bound().evaluate({"theta": [1, 1, 1]}, method="sampling")
    np.testing.assert_allclose(result.mse_diagonal, [np.inf, np.inf, 1], rtol=0.01)


def test_a_cell_of_one_count_has_an_infinite_bound():
    x = stats.Poisson("x", r)
    result = selecting(x, [r], x < 1).bound().evaluate({"r": 1}, method="sampling")
    assert result.msse_trace == np.inf


@pytest.mark.usefixtures("small_cap")
def test_countless_cells_take_bounded_memory():
    true = np.arange(300) < 3
    problem = sc.linear_problem(np.eye(300), 1, sc.Threshold(1), true_support=range(3))
    masks_only = sc.linear_problem(np.eye(300), 1, lambda x: abs(x) > 1, true_support=range(3))
    tracemalloc.start()
    with pytest.warns(UserWarning, match="cover 0.00%"):
        result = masks_only.bound().evaluate({"theta": 1.5 * true})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6
    # With orthogonal columns, merging the cells that agree on the true support loses nothing.
    exact = problem.bound().evaluate({"theta": 1.5 * true})
    assert 0.9 < result.msse_trace / exact.msse_trace < 1.03
