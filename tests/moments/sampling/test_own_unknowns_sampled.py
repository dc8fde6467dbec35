"""A sampled cell eliminates the members' own unknowns under its own law."""

import numpy as np
import pytest
import sympy as sp
from scipy.stats import truncnorm

import symcrb as sc


def test_a_matched_filter_as_a_function():
    k, a, S = sp.Symbol("k", integer=True), sp.Symbol("a", real=True), sp.IndexedBase("S")
    sample = sc.Sample(sc.GaussianVector("x", [S[k], a * S[k]], sp.eye(2)), 3, index=k)

    def rule(x):
        return x[:, 1::2].sum(axis=1)[:, None] > 3

    sizes = np.array([1.0, 0.5, 2.0])
    cell = sc.Problem([sample], [a], rule, nuisance=[S[k]]).given(a)
    found = cell.evaluate({"S": sizes, a: 0.7}, rtol=0.02, seed=1)
    # Selection shrinks the noise along the filter alone, and the score is linear in the noise.
    slopes = np.block([[np.zeros((3, 1)), np.eye(3)], [sizes[:, None], 0.7 * np.eye(3)]])
    along = np.repeat([0, 1], 3) / np.sqrt(3)
    kept = truncnorm.var((3 - 0.7 * sizes.sum()) / np.sqrt(3), np.inf)
    fim = slopes.T @ (np.eye(6) - (1 - kept) * np.outer(along, along)) @ slopes
    assert abs(found.crb[0, 0] / np.linalg.inv(fim)[0, 0] - 1) < 0.03


@pytest.mark.parametrize(("members", "error"), [(60, sc.AccuracyError), (1001, sc.LimitError)])
def test_a_cell_too_rare_to_eliminate_them_in_is_refused(members, error):
    k, a, S = sp.Symbol("k", integer=True), sp.Symbol("a", real=True), sp.IndexedBase("S")
    sample = sc.Sample(sc.GaussianVector("x", [S[k], a * S[k]], sp.eye(2)), members, index=k)
    problem = sc.Problem([sample], [a], lambda x: x[:, 1:2] > 3.7, nuisance=[S[k]])
    with pytest.raises(error, match="unknowns"):
        problem.given(a).evaluate({"S": np.ones(members), a: 0.7})
