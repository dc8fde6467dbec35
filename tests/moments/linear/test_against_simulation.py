"""Every exact route, on models that are not among the references, against the definitions."""

import numpy as np
import pytest
import sympy as sp

import symcrb as sc
from symcrb.model.linear.rules.rule import Data
from tests.moments.linear.definitions import Simulation, above, largest, least_criterion

SIGMA = 0.8
sigma = sp.Symbol("sigma", positive=True)


def drawn(rows, size, is_complex=False, orthogonal=False):
    rng = np.random.default_rng(100 * rows + size)
    design = rng.normal(size=(rows, size))
    if is_complex:
        design = design + 1j * rng.normal(size=(rows, size))
    design = np.linalg.qr(design)[0] if orthogonal else design / np.linalg.norm(design, axis=0)
    return design * rng.uniform(0.8, 1.5, size)


def threshold(design, theta, nuisance=False):
    return design, theta, sc.Threshold(0.9), above(design, 0.9), nuisance


def top(design, theta, k, signed=False, nuisance=False):
    return design, theta, sc.Largest(k, signed), largest(design, k, signed), nuisance


def gic(design, theta, supports, nuisance=False, tau=lambda rows, size: 1.5):
    known = None if nuisance else SIGMA
    select = least_criterion(design, supports, lambda k: k and k * tau(len(design), k), known)
    return design, theta, sc.GIC(supports, tau), select, nuisance


def chain(*sizes):
    return [list(range(size)) for size in sizes]


ALL_OF_TWO = [[], [0], [1], [0, 1]]
CASES = {
    "orthogonal": threshold(drawn(5, 3, orthogonal=True), [1, 0, -0.5]),
    "orthogonal, complex": threshold(drawn(4, 3, True, True), [1j, 0, 0.5 - 0.5j]),
    "orthogonal, sigma unknown": threshold(drawn(4, 3, False, True), [1, 0, -0.5], True),
    "orthogonal, complex, sigma unknown": threshold(drawn(3, 2, True, True), [1j, 0.4], True),
    "one dimension": threshold(np.array([[1.0, -2.0], [0.5, -1.0]]), [0.7, 0]),
    "two dimensions, sigma unknown": threshold(drawn(4, 2), [1, -0.4], True),
    "three dimensions": threshold(drawn(5, 3), [1, 0, -0.7]),
    "two models": gic(drawn(6, 4), [1, 0.5, 0, -0.7], [[1], [0, 1, 2]]),
    "two models, complex": gic(drawn(4, 3, True), [1j, 0.5, -0.3j], chain(1, 3)),
    "F test": gic(drawn(7, 4), [1, 0.5, 0, -0.7], chain(1, 3), True),
    "chain": gic(drawn(8, 6), [1, -1, 0.5, 0.8, 0, 0], chain(0, 1, 3, 4, 6)),
    "chain, shuffled": gic(drawn(5, 3), [1, -1, 0.5], [[2, 0], [2], [0, 1, 2]]),
    "chain, uneven penalty": gic(
        drawn(6, 4), [1, -1, 0.5, 1], chain(1, 2, 3, 4), tau=lambda n, k: [0, 1, 2, 1, 1.2][k]
    ),
    "chain, complex": gic(drawn(4, 3, True), [1j, 0.8, 0], chain(1, 2, 3)),
    "chain, sigma unknown": gic(drawn(8, 5), [1, -1, 1, 0, 0.6], chain(1, 2, 4), True),
    "chain, complex, sigma unknown": gic(drawn(5, 3, True), [1j, 0.8, 0], chain(1, 2, 3), True),
    "chain, dependent": gic(drawn(5, 2) @ [[1, 0, 1], [0, 1, 1]], [1, 0, 0], chain(0, 1, 3)),
    "largest": top(drawn(4, 4, False, True), [1, 0, -0.5, 0.2], 2),
    "largest, signed": top(drawn(5, 4, False, True), [1, 0, -0.5, 0.2], 2, True, True),
    "largest, complex": top(drawn(3, 3, True, True), [1j, 0, -0.5], 1, False, True),
    "largest, correlated": top(drawn(2, 4), [1, 0, -0.5, 0], 2),
    "largest, correlated, signed": top(drawn(5, 4), [0.5, 0, -0.3, 0], 1, True),
    "largest, three dimensions": top(drawn(4, 3), [1, 0, -0.5], 1),
    "all subsets": gic(drawn(5, 2), [1, -0.6], ALL_OF_TWO),
    "all subsets, common column": gic(
        drawn(5, 3), [1, -0.6, 2], [[*support, 2] for support in ALL_OF_TWO]
    ),
    "not nested, three dimensions": gic(drawn(5, 3), [1, -0.6, 0.5], [[], [0], [1, 2]]),
}


def assert_near(found, expected, tolerance):
    assert np.abs(found - expected).max() <= tolerance * max(np.abs(expected).max(), 0.2)


@pytest.mark.parametrize("name", CASES)
def test_exact_routes_agree_with_the_definitions(name):
    design, theta, rule, select, nuisance = CASES[name]
    theta, true = np.array(theta), np.flatnonzero(theta)
    truth = Simulation(design, theta, SIGMA, select, true, nuisance)
    problem = sc.linear_problem(design, sigma, rule, true_support=true, nuisance=[sigma] * nuisance)
    values = {"theta": theta, "sigma": SIGMA}

    for item, total in [
        (problem.bound(), "bound"),
        (problem.bound(sc.MSL), "biased"),
        (problem.risk(sc.MSL), "risk"),
    ]:
        result = item.evaluate(values)
        assert result.method != "sampling"
        assert_near(result.mse, truth.totals[total], 0.02)
    assert_near(problem.inclusion_bound().evaluate(values).mse_diagonal, truth.inclusion, 0.02)
    for support, expected in sorted(truth.cells.items(), key=lambda cell: -cell[1]["probability"])[
        :3
    ]:
        result = problem.given(support).evaluate(values, estimator=sc.MSL)
        for field in expected["scatter"]:
            value = expected[field]
            scatter = expected["scatter"][field] / np.sqrt(len(truth.x))
            assert (np.abs(getattr(result, field) - value) <= 4 * scatter + 1e-12).all(), field

    x = truth.x[:2000]
    residual = (np.abs(x - x @ (design @ np.linalg.pinv(design)).T) ** 2).sum(axis=1)
    data = Data(problem.source.model.design, x @ design.conj(), residual, SIGMA, {})
    np.testing.assert_array_equal(problem.source.model.rule.label(data), truth.masks[:2000])


SLOWEST = ("not nested, three dimensions", "chain, sigma unknown")


@pytest.mark.parametrize("name", [name for name in CASES if name not in SLOWEST])
def test_the_fim_is_the_curvature_of_the_log_probability(name):
    """Along one line through the unknowns, which checks far more digits than a simulation."""
    design, theta, rule, select, nuisance = CASES[name]
    true, parts = np.flatnonzero(theta), 1 + np.iscomplexobj(design)
    problem = sc.linear_problem(design, sigma, rule, true_support=true, nuisance=[sigma] * nuisance)
    line = np.cos(np.arange(parts * len(true) + nuisance))
    move, rate = np.zeros(len(theta), design.dtype), line[-1] * nuisance
    move[true] = line[: parts * len(true)].view(design.dtype)
    step = 0.01
    t = step * np.arange(-2, 3)
    cell = problem.given(np.flatnonzero(select(design @ theta + np.eye(1, len(design)) / 9)[0]))
    result = cell.evaluate({"theta": theta + t[:, None] * move, "sigma": SIGMA + t * rate})
    slope = result.log_probability @ [1, -8, 0, 8, -1] / (12 * step)
    bend = result.log_probability @ [-1, 16, -30, 16, -1] / (12 * step**2)
    usual = parts * (np.linalg.norm(design @ move) ** 2 + 2 * len(design) * rate**2) / SIGMA**2
    # The scores' own derivatives bring in their means, of which sigma's needs a slope of its own.
    of_sigma = 0.0
    if nuisance:
        logs = cell.evaluate({"theta": theta, "sigma": SIGMA + t}).log_probability
        of_sigma = rate * logs @ [1, -8, 0, 8, -1] / (12 * step)
    expected = usual + bend + rate * (4 * slope - of_sigma) / SIGMA
    assert line @ result.fim[2] @ line == pytest.approx(expected, rel=1e-5)
