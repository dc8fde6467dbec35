"""Information criteria where quadrature is hardest: rare cells, odd units and awkward corners."""

import json
from itertools import combinations

import numpy as np
import pytest
import sympy as sp

import symcrb as sc
from tests.moments.linear.rare_orders import STORED, TRIANGLE

sigma = sp.Symbol("sigma", positive=True)
SUBSETS = [s for k in range(4) for s in combinations(range(3), k)]


def chain(size):
    return [range(k) for k in range(1, size + 1)]


def assert_within_error(result, field, expected, scale):
    """Also that the stated error meets the default tolerance."""
    found, error = getattr(result, field), getattr(result.error, field)
    assert np.all(np.abs(found - expected) <= error + 1e-12 * scale)
    assert np.all(error <= 2e-8 * scale)


@pytest.mark.parametrize(("noise", "units"), [(1, [1, 1, 1]), (1e-9, [1e9, 1, 1e-6])])
@pytest.mark.parametrize(
    "point", json.loads(STORED.read_text()), ids=lambda point: f"{point['log_probability']:.0f}"
)
def test_rare_cells_of_mdl_with_sigma_unknown(point, noise, units):
    design = np.eye(point["rows"], 3) @ TRIANGLE * units
    problem = sc.linear_problem(design, sigma, sc.MDL(chain(3)), nuisance=[sigma])
    steps = noise / np.array(units)
    values = {"theta": point["theta"] * steps, "sigma": noise}
    result = problem.given(range(point["order"])).evaluate(values, estimator=sc.MSL)
    assert result.method == "quadrature"
    log = point["log_probability"]
    assert_within_error(result, "log_probability", log, -log)
    fim = point["fim"] / np.outer([*steps, noise], [*steps, noise])
    assert_within_error(result, "fim", fim, np.sqrt(np.outer(np.diag(fim), np.diag(fim))))
    bias = (point["bias"] * steps)[:, None]
    assert_within_error(result, "bias", bias, np.abs(bias) + 10 * steps[:, None])


@pytest.mark.parametrize("nuisance", [[], [sigma]])
@pytest.mark.parametrize(("rows", "size", "noise"), [(100, 8, 1), (100, 8, 0.01), (12, 10, 0.1)])
def test_the_orders_probabilities_add_up_to_one(rows, size, noise, nuisance):
    design = np.vander(np.linspace(-1, 1, rows), size, increasing=True) / np.sqrt(rows)
    rule = sc.MDL(chain(size))
    problem = sc.linear_problem(design, sigma, rule, true_support=range(3), nuisance=nuisance)
    values = {"theta": np.arange(size) < 3, "sigma": noise}
    cells = [problem.given(support).evaluate(values) for support in chain(size)]
    assert sum(cell.probability for cell in cells) == pytest.approx(1, abs=1e-10)


def correlated(r):
    return np.linalg.cholesky(r ** np.abs(np.subtract.outer(range(3), range(3)))).T


@pytest.mark.parametrize(
    ("design", "theta"),
    [
        (correlated(0.9), [1, 1, 1]),
        (np.random.default_rng(1).normal(size=(10, 3)) * [1e-9, 1, 1e9], [1e9, 0.5, 1e-11]),
    ],
)
def test_the_cells_of_all_subsets_fill_the_space_however_it_is_sliced(design, theta):
    problem, values = sc.linear_problem(design, 1, sc.AIC(SUBSETS)), {"theta": theta}
    cells = [problem.given(s).evaluate(values, method="quadrature") for s in SUBSETS]
    assert sum(cell.probability for cell in cells) == pytest.approx(1, abs=1e-10)
    # Turning the rows and reordering the columns changes where the slices fall, and nothing else.
    turn = np.linalg.qr(np.random.default_rng(2).normal(size=(len(design),) * 2))[0]
    other = sc.linear_problem(turn @ design[:, ::-1], 1, sc.AIC(SUBSETS))
    for support, cell in zip(SUBSETS, cells, strict=True):
        same = other.given([2 - m for m in support]).evaluate({"theta": theta[::-1]})
        allowed = cell.error.fim + same.error.fim[::-1, ::-1]
        assert np.all(np.abs(same.fim[::-1, ::-1] - cell.fim) <= allowed)


@pytest.mark.parametrize("noise", [0.7, 0.1])
def test_all_subsets_of_orthogonal_columns_are_thresholding(noise):
    design = np.linalg.qr(np.random.default_rng(3).normal(size=(10, 3)))[0]
    values = {"theta": [1, -1, 0.3], "sigma": noise}
    rules = sc.AIC(SUBSETS), sc.Threshold(sp.sqrt(2) * sigma)
    found, exact = (sc.linear_problem(design, sigma, r).bound().evaluate(values) for r in rules)
    assert (found.method, exact.method) == ("quadrature", "formula")
    assert_within_error(found, "mse_diagonal", exact.mse_diagonal, exact.mse_diagonal)
