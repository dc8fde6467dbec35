"""Quadrature to its stated error, against other integrals and against closed forms."""

from itertools import combinations

import numpy as np
import pytest
import sympy as sp
from scipy import integrate, special, stats

import symcrb as sc

sigma = sp.Symbol("sigma", positive=True)


def chain(*sizes):
    return [range(size) for size in sizes]


def subsets(size):
    return [s for k in range(size + 1) for s in combinations(range(size), k)]


def assert_probability(cell, values, expected):
    result = cell.evaluate(values, method="quadrature")
    assert result.error.probability <= 1e-8 * expected
    assert abs(result.probability - expected) <= result.error.probability + 1e-11 * expected


def test_steps_of_several_columns():
    theta = np.array([1, 0.5, -1, 0.3, 1, 0.2])
    problem = sc.linear_problem(np.eye(6), 1, sc.GIC(chain(1, 3, 6), 1.5))
    first, second = stats.ncx2(2, theta[1:3] @ theta[1:3]), stats.ncx2(3, theta[3:] @ theta[3:])
    smallest = integrate.quad(lambda y: first.pdf(y) * second.cdf(7.5 - y), 0, 3, epsrel=1e-13)[0]
    middle = first.sf(3) * second.cdf(4.5)
    for size, expected in [(1, smallest), (3, middle), (6, 1 - smallest - middle)]:
        assert_probability(problem.given(range(size)), {"theta": theta}, expected)


@pytest.mark.parametrize(("rows", "added"), [(5, 3), (40, 1), (90, 30), (5000, 2)])
def test_the_f_test(rows, added):
    theta, left = np.linspace(0.5, 1.5, added + 1), rows - added - 1
    rule = sc.AIC(chain(1, added + 1))
    problem = sc.linear_problem(np.eye(rows, added + 1), sigma, rule, nuisance=[sigma])
    ratio = stats.ncf(added, left, theta[1:] @ theta[1:] / 0.49)
    expected = ratio.cdf(np.expm1(2 * added / rows) * left / added)
    assert_probability(problem.given(0), {"theta": theta, "sigma": 0.7}, expected)


def test_the_f_test_with_a_signal_that_no_candidate_fits():
    rows, missed = 60, 5.0
    problem = sc.linear_problem(np.eye(rows, 3), sigma, sc.AIC(chain(1, 2)), nuisance=[sigma])
    left, gain = stats.ncx2(rows - 2, missed**2), stats.ncx2(1, 4.0)
    expected = integrate.quad(
        lambda rss: left.pdf(rss) * gain.sf(np.expm1(2 / rows) * rss), 5, 400, epsrel=1e-13
    )[0]
    assert_probability(problem.given(0, 1), {"theta": [1, 2, missed], "sigma": 1}, expected)


def test_with_no_signal_the_ratios_of_rss_are_independent_betas():
    rows, bar = 9, np.exp(-2 / 9)
    rule = sc.AIC(chain(1, 2, 3))
    problem = sc.linear_problem(np.eye(rows, 3), sigma, rule, true_support=[0], nuisance=[sigma])
    first, second = stats.beta(3.5, 0.5), stats.beta(3, 0.5)
    smallest = integrate.quad(
        lambda p: second.sf(bar**2 / first.isf(p)), 0, first.sf(bar), epsrel=1e-13
    )[0]
    values = {"theta": [1, 0, 0], "sigma": 2}
    assert_probability(problem.given(0), values, smallest)
    assert_probability(problem.given(0, 1), values, first.cdf(bar) * second.sf(bar))


def test_a_long_chain_follows_the_random_walk_formula():
    """By Sparre Andersen and Spitzer, the chance that no partial sum of n like steps is positive
    comes from the chances that each single one is not."""
    steps = 12
    under = stats.chi2.cdf(2 * np.arange(1, steps + 1), np.arange(1, steps + 1))

    def staying(chances):
        found = [1.0]
        for n in range(1, steps + 1):
            found.append(chances[:n] @ found[::-1] / n)
        return np.array(found)

    expected = staying(1 - under) * staying(under)[::-1]
    design = np.random.default_rng(0).normal(size=(30, steps + 1))
    problem = sc.linear_problem(design, 1, sc.AIC(chain(*range(1, steps + 2))), true_support=[0])
    for k in (0, 1, 6, steps):
        assert_probability(
            problem.given(range(k + 1)), {"theta": np.eye(steps + 1)[0]}, expected[k]
        )


def test_a_trivariate_orthant():
    """The signed largest of four, with no signal, has Sheppard's closed form."""
    design = np.random.default_rng(1).normal(size=(6, 4))
    gaps = design[:, :1] - design[:, 1:]
    gaps /= np.linalg.norm(gaps, axis=0)
    expected = 1 / 8 + np.arcsin((gaps.T @ gaps)[np.triu_indices(3, 1)]).sum() / (4 * np.pi)
    problem = sc.linear_problem(design, 1, sc.Largest(1, signed=True), true_support="all")
    assert_probability(problem.given(0), {"theta": np.zeros(4)}, expected)


def test_a_rare_winner():
    problem = sc.linear_problem(np.diag([1.0, 2.0]), 1, sc.Largest(1, signed=True))
    result = problem.given(0).evaluate({"theta": [1, 40]})
    assert result.log_probability == pytest.approx(special.log_ndtr(-159 / 5**0.5), abs=1e-8)


def assert_same_cell(found, expected):
    assert found.log_probability == pytest.approx(expected.log_probability, rel=1e-12, abs=1e-8)
    sizes = np.sqrt(np.outer(np.diag(expected.fim), np.diag(expected.fim)))
    assert (np.abs(found.fim - expected.fim) <= 1e-8 * sizes).all()


@pytest.mark.parametrize("noise", [50, 0.7, 0.05, 0.005])
@pytest.mark.parametrize("size", [2, 3])
def test_common_and_rare_cells_of_flat_and_curved_regions(size, noise):
    """For orthonormal columns, GIC over all subsets is thresholding, which has a closed form."""
    values = {"theta": [1, -1, 0.3][:size], "sigma": noise}
    rules = sc.Threshold(sp.sqrt(2) * sigma), sc.AIC(subsets(size))
    cells = [sc.linear_problem(np.eye(size), sigma, rule).given(1) for rule in rules]
    expected = cells[0].evaluate(values, method="formula")
    for cell in cells[: 1 if size == 3 and noise > 0.01 else 2]:
        assert_same_cell(cell.evaluate(values, method="quadrature"), expected)


@pytest.mark.parametrize("noise", [5, 0.5, 0.02])
@pytest.mark.parametrize("kind", [1, 1 + 1j])
def test_two_models_by_both_methods(kind, noise):
    design = kind * np.random.default_rng(2).normal(size=(8, 4))
    problem = sc.linear_problem(design, noise, sc.MDL(chain(1, 4)))
    for cell in (problem.given(0), problem.given(range(4))):
        results = (
            cell.evaluate({"theta": [1, 0.2, -0.3, 0.1]}, method=m)
            for m in ("quadrature", "formula")
        )
        assert_same_cell(*results)


def test_the_best_single_column_is_the_largest():
    values, design = {"theta": [1, 0.5, -0.2]}, np.eye(4, 3)
    rules = sc.AIC([[0], [1], [2]]), sc.Largest(1)
    assert_same_cell(*(sc.linear_problem(design, 1, r).given(1).evaluate(values) for r in rules))


@pytest.mark.parametrize(("rule", "noise"), [(sc.Threshold(0.5), 1e-9), (sc.AIC(subsets(2)), 1e-5)])
def test_cells_too_far_away_to_resolve_add_nothing(rule, noise):
    problem, values = sc.linear_problem([[1, 0.5], [0, 1]], noise, rule), {"theta": [1, 2]}
    found, expected = (f().evaluate(values).mse for f in (problem.bound, problem.oracle_bound))
    np.testing.assert_allclose(found, expected, rtol=1e-8)


def test_curved_regions_decline_a_signal_that_rounding_would_lose():
    bound = sc.linear_problem([[1, 0.5], [0, 1]], 1e-9, sc.AIC(subsets(2))).bound()
    with pytest.raises(sc.NoFormulaError, match="too strong"):
        bound.evaluate({"theta": [1, 2]}, method="quadrature")


def test_empty_cells():
    angles = np.radians([0, 10, 20])
    problem = sc.linear_problem(
        [np.cos(angles), np.sin(angles)], 1, sc.Threshold(1), true_support=[0]
    )
    assert problem.given(0, 1).evaluate({"theta": [1, 0, 0]}).probability > 0
    twins = sc.linear_problem([[1, 1, 0], [0, 0, 1]], 1, sc.Threshold(1), true_support=[0])
    costly = sc.linear_problem(
        np.eye(3), 1, sc.GIC(chain(1, 2, 3), lambda n, k: 9 if k == 2 else 1), true_support=[0]
    )
    free = sc.linear_problem(
        [[1, 1, 0], [0, 1, 1]], 1, sc.GIC([[0], [1], [0, 1]], 0), true_support=[0]
    )
    for cell in (twins.given(0), costly.given(0, 1), free.given(0)):
        result = cell.evaluate({"theta": [1, 0, 0]})
        assert (result.method, result.probability) == ("quadrature", 0)
        assert result.log_probability == -np.inf
        assert np.isnan(result.fim).all()


def test_nearly_orthogonal_columns_do_not_get_the_product():
    values = {"theta": [1, 0.5]}
    exact = sc.linear_problem(np.eye(2), 1, sc.Threshold(1)).bound().evaluate(values)
    near = sc.linear_problem([[1, 1e-9], [0, 1]], 1, sc.Threshold(1)).bound().evaluate(values)
    assert (exact.method, near.method) == ("formula", "quadrature")
    np.testing.assert_allclose(near.mse, exact.mse, rtol=1e-8)
