"""Bounds over cells that are seldom met twice, and the rare events that hold much of a sum."""

from concurrent.futures import ProcessPoolExecutor
from itertools import combinations
from multiprocessing import get_context

import numpy as np
import pytest
from scipy import special
from sympy import stats

import symcrb as sc
from symcrb.moments.sampling import engine
from symcrb.moments.sampling.walked_bound import WalkedBound
from tests.moments.sampling.common import assert_methods_agree, selecting, sigma, theta


def unit_columns(rows, size, is_complex=False):
    generator = np.random.default_rng(1)
    A = generator.standard_normal((rows, size))
    A = A + 1j * generator.standard_normal((rows, size)) if is_complex else A
    return A / np.linalg.norm(A, axis=0)


def sparse(A, true, noise, rule, **options):
    problem = sc.linear_problem(A, sigma, rule, true_support=range(true), **options)
    return problem, {"theta": 1.0 * (np.arange(A.shape[1]) < true), "sigma": noise}


# The MSSE traces came from a separate program's chains inside the cells, with fits on one half
# scored on the other for the low end, and inverse covariances for the high end.
REFERENCES = [
    (sc.Threshold(0.7), (50, 100), 5, 0.2, 0.334),
    (sc.Lasso(0.3), (20, 40), 3, 0.2, 0.2715),
    (sc.Lasso(0.6), (50, 100), 5, 0.3, 0.5825),
    (sc.Lasso(0.5), (128, 512), 10, 0.2, 0.484),
]


@pytest.mark.parametrize(("rule", "shape", "true", "noise", "expected"), REFERENCES, ids=str)
def test_dictionaries_of_real_size(rule, shape, true, noise, expected):
    problem, values = sparse(unit_columns(*shape), true, noise, rule)
    result = problem.bound().evaluate(values)
    assert result.converged
    assert result.msse_trace == pytest.approx(expected, rel=0.03)
    assert result.msse_trace < result.plug_in.msse_trace < 1.03 * result.msse_trace


def test_a_python_function_gets_most_of_the_bound_within_its_cap():
    A, calls = unit_columns(50, 100), []

    def rule(x):
        calls.append(len(x))
        return abs(x @ A) > 0.7

    problem, values = sparse(A, 5, 0.2, rule)
    for most, share in [(200_000, 0.95), (3000, 0.8)]:
        calls.clear()
        with pytest.warns(UserWarning, match="plug_in"):
            result = problem.bound().evaluate(values, max_draws=most)
        assert sum(calls) <= most
        assert share * 0.334 < result.msse_trace < 0.335 + 3 * result.error.msse_trace


@pytest.mark.parametrize("most", [0, 10, 300.5, np.inf, "many", True])
def test_a_cap_must_be_a_count(most):
    problem, values = sparse(unit_columns(5, 8), 2, 0.2, sc.Lasso(0.3))
    with pytest.raises(sc.ModelError, match="max_draws"):
        problem.bound().evaluate(values, max_draws=most)


def by_chains(run):
    run.extend(4096)
    plain = run.question.answer(run.evidence(0))
    return [WalkedBound(run, 0, run.crew.simulator.sweep_cost).finish(plain)]


def subsets(columns, most):
    return [s for size in range(most + 1) for s in combinations(range(columns), size)]


SMALL = [
    (sc.Threshold(0.6), False, False),
    (sc.Threshold(0.6), True, False),
    (sc.Largest(3), False, True),
    (sc.Lasso(0.4), False, False),
    (sc.Lasso(0.4), True, False),
    (sc.OMP(3), False, False),
    (sc.Stepwise(2.5), False, True),
    (sc.AIC(subsets(6, 6)), False, False),
    (sc.MDL(subsets(6, 3)), True, True),
]


@pytest.mark.parametrize(("rule", "is_complex", "unknown"), SMALL, ids=str)
def test_chains_agree_with_the_cells_own_sums(rule, is_complex, unknown, monkeypatch):
    A = unit_columns(8, 6, is_complex)
    problem, values = sparse(A, 2, 0.35, rule, nuisance=[sigma] * unknown)
    bounds = [problem.bound(), problem.bound(sc.MSL)]
    listed = [bound.evaluate(values, method="sampling").msse_trace for bound in bounds]
    monkeypatch.setattr(engine, "summed_over_cells", by_chains)
    for bound, expected in zip(bounds, listed, strict=True):
        result = bound.evaluate(values, method="sampling", rtol=0.15)
        assert result.converged and result.draws > 2 * 4096
        slack = 4 * result.error.msse_trace
        assert result.msse_trace - slack < expected < result.plug_in.msse_trace + slack


def test_chains_bracket_an_exact_bound_and_state_their_scatter(monkeypatch):
    problem, values = sparse(np.eye(3) + 0.25, 2, 0.5, sc.Threshold(1.2))
    exact = problem.bound().evaluate(values, method="quadrature").mse_trace
    monkeypatch.setattr(engine, "summed_over_cells", by_chains)
    results = [
        problem.bound().evaluate(values, method="sampling", rtol=0.3, seed=s) for s in range(16)
    ]
    low, high, error = np.array(
        [(r.mse_trace, r.plug_in.mse_trace, r.error.mse_trace) for r in results]
    ).T
    assert low.mean() - 3 * low.std() / 4 < exact < high.mean() + 3 * high.std() / 4
    assert 0.55 < low.std(ddof=1) / np.sqrt(np.mean(error**2)) < 1.6


def test_chains_do_not_depend_on_units_or_workers():
    A, options = unit_columns(20, 40), {"rtol": 0.3}
    problem, values = sparse(A, 3, 0.2, sc.Lasso(0.3))
    plain = problem.bound().evaluate(values, **options)
    assert plain.covered < 0.3
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        shared = problem.bound().evaluate(values, executor=pool, **options)
    assert shared.msse_trace == plain.msse_trace
    scale, unit = 2.0**30, 2.0**-40
    problem, values = sparse(scale * A, 3, 0.2 * scale * unit, sc.Lasso(0.3 * scale**2 * unit))
    scaled = problem.bound().evaluate(values | {"theta": unit * values["theta"]}, **options)
    assert scaled.msse_trace / unit**2 == pytest.approx(plain.msse_trace, rel=0.1)


def test_a_criterion_over_sixteen_thousand_subsets():
    """With orthogonal columns it is a threshold on each, which has a formula."""
    A = np.linalg.qr(unit_columns(20, 14))[0]
    problem, values = sparse(A, 3, 0.5, sc.AIC(subsets(14, 14)))
    exact = sparse(A, 3, 0.5, sc.Threshold(0.5 * np.sqrt(2)))[0].bound().evaluate(values)
    result = problem.bound().evaluate(values, method="sampling")
    assert result.converged
    assert 0.97 < result.msse_trace / exact.msse_trace < 1.01


@pytest.mark.parametrize(
    ("angle", "noise", "amplitude"),
    [(1e-4, 0.15, 1.3), (1e-2, 0.4, 1.0)],
    ids=["it holds nearly all", "its far side holds its FIM"],
)
def test_a_thin_cell_is_found(angle, noise, amplitude):
    A = np.array([[1, np.cos(angle)], [0, np.sin(angle)]])
    bound = sc.linear_problem(A, noise, sc.Threshold(1), true_support=[0]).bound()
    exact = bound.evaluate({"theta": [amplitude, 0]}, rtol=1e-5).msse_trace
    result = bound.evaluate({"theta": [amplitude, 0]}, method="sampling", rtol=0.1)
    assert exact > 10 * noise**2
    assert result.converged
    assert result.msse_trace == pytest.approx(exact, rel=0.1)


@pytest.mark.parametrize(("noise", "cut"), [(1e-4, 0.9995), (1e-7, 0.5)])
def test_a_rare_miss_is_not_waited_for(noise, cut):
    problem = sc.linear_problem([[1, 0.3], [0, 0.8]], noise, sc.Threshold(cut), true_support=[0])
    expected = noise**2 + special.ndtr((cut - 1) / noise)
    for errors in (problem.bound(), problem.risk(sc.MSL)):
        result = errors.evaluate({"theta": [1, 0]}, method="sampling")
        assert result.converged and result.draws < 2e6
        assert result.mse_trace == pytest.approx(expected, rel=0.03)


def test_a_rare_miss_in_a_declared_problem():
    x = stats.Normal("x", theta, 1)
    assert_methods_agree(selecting(x, [theta], abs(x) > 9995).bound(), {theta: 1e4}, ["mse_trace"])


def test_a_rare_support_of_nearly_dependent_columns_is_met():
    """Columns 1 and 2 are selected together with probability 3e-6, and that is most of the risk."""
    A = np.array([[1, 0, 0], [0, 1, np.cos(2e-4)], [0, 0, np.sin(2e-4)]])
    problem = sc.linear_problem(A, 1, sc.Threshold(4.7), true_support=[0])
    exact = problem.risk(sc.MSL).evaluate({"theta": [20, 0, 0]}, rtol=1e-5).mse_trace
    result = problem.risk(sc.MSL).evaluate({"theta": [20, 0, 0]}, method="sampling", rtol=0.1)
    assert exact > 50
    assert result.mse_trace == pytest.approx(exact, rel=0.1)
