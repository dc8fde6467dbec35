"""A change of units changes a linear problem's answers only by those units."""

import pickle

import numpy as np
import pytest
import sympy as sp
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

import symcrb as sc

sigma = sp.Symbol("sigma", positive=True)
UNITS = st.integers(-12, 12).map(lambda power: 10.0**power)
# From the number of columns and a level for their projections.
ON_PROJECTIONS = [lambda size, level: sc.Threshold(level), lambda size, level: sc.Largest(1)]
ON_SPANS = [
    lambda size, level: None,
    lambda size, level: sc.Threshold(0),
    lambda size, level: sc.MDL([[], range(size)]),
    lambda size, level: sc.AIC([range(k) for k in range(size + 1)]),
]
ERRORS = {
    "bound": lambda problem: problem.bound(),
    "risk": lambda problem: problem.risk(sc.MSL),
    "inclusion": lambda problem: problem.inclusion_bound(),
    "oracle": lambda problem: problem.oracle_bound(),
}


@given(st.data(), st.integers(0, 10**6), UNITS, st.sampled_from(list(ERRORS)))
def test_units_of_the_observations_and_of_each_parameter(data, seed, unit, kind):
    generator, size = np.random.default_rng(seed), data.draw(st.integers(1, 2))
    design = generator.normal(size=(size + 2, size))
    design = np.linalg.qr(design)[0] if data.draw(st.booleans()) else design
    theta = generator.normal(size=size) * data.draw(st.sampled_from([1, 1, np.arange(size)]))
    rule = data.draw(st.sampled_from(ON_PROJECTIONS + ON_SPANS))
    # A rule that compares projections needs the columns to share a unit.
    columns = np.resize(data.draw(st.tuples(*[UNITS] * (size if rule in ON_SPANS else 1))), size)

    def diagonal(unit, columns):
        selecting = rule(size, 1.1 * unit**2 * columns[0])
        problem = sc.linear_problem(design * unit * columns, sigma, selecting, true_support="all")
        errors = pickle.loads(pickle.dumps(ERRORS[kind](problem)))
        values = {"theta": theta / columns, "sigma": 0.7 * unit}
        return errors.evaluate(values).mse_diagonal * columns**2

    np.testing.assert_allclose(diagonal(unit, columns), diagonal(1.0, np.ones(size)), rtol=1e-6)


def test_a_cell_with_no_true_parameter():
    cell = sc.linear_problem(np.eye(2), 1, sc.Threshold(1), true_support=[]).given(0)
    result = pickle.loads(pickle.dumps(cell)).evaluate({"theta": [0, 0]})
    assert result.probability == pytest.approx(2 * norm.sf(1) * (1 - 2 * norm.sf(1)))
    assert result.fim.shape == result.crb.shape == (0, 0)


def test_sampled_least_squares_keeps_a_short_column_beside_nearly_equal_ones():
    design, units = np.array([[1, 1, 0], [0, 1e-5, 0], [1, 1, 1], [0, 0, 1]]), [1e6, 1e6, 1e-9]
    result = sc.linear_problem(design * units, 1).risk(sc.MSL)
    found = result.evaluate({"theta": 1 / np.array(units)}, method="sampling").mse_diagonal
    expected = (np.linalg.pinv(design) ** 2).sum(axis=1)
    np.testing.assert_allclose(found * np.square(units), expected, rtol=0.05)
