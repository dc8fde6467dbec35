"""Sampled terms of rare cells, and constraints among more cells than can be listed."""

import numpy as np
import pytest
import sympy as sp
from scipy import stats as laws

import symcrb as sc
from symcrb.moments.sampling.derived import Aimed
from tests.bounds.models import AT, HODGES, ONE_COLUMN

ROTATION = np.linalg.qr(np.random.default_rng(0).standard_normal((40, 40)))[0]


def close(found, expected, name="mse_diagonal"):
    value, error = (getattr(part, name)[: len(expected)] for part in (found, found.error))
    return found.converged and (np.abs(value - expected) <= 4 * error + 0.02 * value).all()


@pytest.mark.parametrize("problem", [HODGES, ONE_COLUMN])
def test_a_rare_cells_term_is_sampled_from_inside(problem):
    values = AT | {"c": 9, "theta": 3 if problem is HODGES else [3]}
    tail, cell = laws.truncnorm(6, np.inf), problem.given(0)  # the other tail is 1e-24 of it
    aimed = cell.bound(target=[problem.params[0] ** 2, problem.params[0]])
    assert close(aimed.evaluate(values, method="sampling"), np.array([36, 1]) / tail.var())
    assert close(cell.risk(sc.MSL).evaluate(values, method="sampling"), [tail.moment(2)])


def test_an_empty_cell_is_refused_by_sampling():
    with pytest.raises(sc.AccuracyError, match="the cell is empty, or too rare"):
        HODGES.given(0).bound().evaluate(AT | {"c": np.inf}, method="sampling", max_draws=1 << 16)


def test_max_draws_counts_the_draws_that_miss_the_cell():
    with pytest.warns(UserWarning, match="cap on work"):
        found = HODGES.given(0).risk(sc.MSL).evaluate(AT, method="sampling", max_draws=20_000)
    assert 10_000 < found.draws <= 20_000


def tied_pair(sigma):
    """Three entries at 1, kept if past 0.8, of which the first two are known to be equal."""
    ends = np.array([-1.8, -0.2]) / sigma
    inner, dropped = laws.truncnorm(*ends), np.diff(laws.norm.cdf(ends))[0]
    kept = 1 - dropped
    mean, square = -dropped * inner.mean() / kept, (1 - dropped * inner.moment(2)) / kept
    if_kept, if_dropped = (square - mean**2) / sigma**2, inner.var() / sigma**2
    pair = kept**2 / (2 * if_kept) + kept * dropped / (if_kept + if_dropped)
    return dropped + np.array([pair, pair, kept / if_kept])


@pytest.mark.parametrize(("rule", "sigma"), [(sc.Lasso(0.8), 0.6), (sc.Threshold(0.8), 0.04)])
def test_constraints_reach_the_chains_and_the_search_for_misses(rule, sigma, monkeypatch):
    walks, chains = [], Aimed.chains
    monkeypatch.setattr(Aimed, "chains", lambda *given: walks.append(1) or chains(*given))
    problem = sc.linear_problem(ROTATION, sigma, rule, true_support=(0, 1, 2))
    curve = problem.bound(constraints=[sp.Eq(*problem.params[:2])])
    found = curve.evaluate({"theta": np.r_[1, 1, 1, np.zeros(37)]}, method="sampling")
    assert close(found, tied_pair(sigma))
    assert bool(walks) == (sigma > 0.1)
