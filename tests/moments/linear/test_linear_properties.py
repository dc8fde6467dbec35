"""What must hold for every design."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import symcrb as sc

RULES = {
    "threshold": lambda size: sc.Threshold(1.2),
    "largest": lambda size: sc.Largest(1),
    "two models": lambda size: sc.MDL([[0], range(size)]),
    "chain": lambda size: sc.AIC([range(k) for k in range(size + 1)]),
    "single columns": lambda size: sc.AIC([[], [0], [1]]),
}


@st.composite
def models(draw):
    """A design, theta, sigma and a rule that has an exact route for them."""
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    name, orthogonal = draw(st.sampled_from(list(RULES))), draw(st.booleans())
    any_size = name in ("two models", "chain") or (orthogonal and name != "single columns")
    size, is_complex = (draw(st.integers(2, 4)), draw(st.booleans())) if any_size else (2, False)
    shape = (size + draw(st.integers(1, 4)), size)
    design = rng.normal(size=shape) + (1j * rng.normal(size=shape) if is_complex else 0)
    if orthogonal:
        design = np.linalg.qr(design)[0] * rng.uniform(0.5, 2, size)
    theta = rng.normal(size=size) * (np.exp(1j * rng.normal(size=size)) if is_complex else 1)
    return design, theta, draw(st.sampled_from([0.1, 0.7, 4.0])), RULES[name](size)


def assert_same(found, expected):
    sizes = np.sqrt(np.abs(np.outer(np.diag(expected), np.diag(expected))))
    assert (np.abs(found - expected) <= 2e-8 * sizes).all()


@given(models())
def test_one_cell_gives_the_oracle_crb(model):
    design, theta, sigma, _ = model
    expected = sigma**2 * np.linalg.inv(design.conj().T @ design)
    for rule in (None, sc.AIC([range(len(theta))]), sc.Largest(len(theta))):
        problem = sc.linear_problem(design, sigma, rule)
        for item in (
            problem.bound(),
            problem.oracle_bound(),
            problem.risk(sc.MSL),
            problem.sms_bound(),
        ):
            assert_same(item.evaluate({"theta": theta}).mse, expected)


@given(models())
def test_least_squares_meets_its_biased_bound(model):
    design, theta, sigma, rule = model
    problem = sc.linear_problem(design, sigma, rule)
    bound, risk = (f(sc.MSL).evaluate({"theta": theta}) for f in (problem.bound, problem.risk))
    assert bound.method != "sampling"
    assert_same(bound.mse, risk.mse)
    assert_same(bound.msse, risk.msse)


@given(models())
def test_a_rotation_of_the_observations_changes_nothing(model):
    design, theta, sigma, rule = model
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(len(design),) * 2))[0]
    problems = [sc.linear_problem(a, sigma, rule) for a in (design, rotation @ design)]
    assert_same(*(problem.bound().evaluate({"theta": theta}).mse for problem in problems))


@given(models())
def test_cells_add_up_to_the_bound_which_is_above_the_inclusion_bound(model):
    design, theta, sigma, rule = model
    problem, values = sc.linear_problem(design, sigma, rule), {"theta": theta}
    supports, whole = list(problem.source.candidates()), problem.bound().evaluate(values)
    halves = (problem.bound(supports=supports[k::2]).evaluate(values).mse for k in (0, 1))
    assert_same(sum(halves), whole.mse)
    inclusion = problem.inclusion_bound().evaluate(values)
    assert (inclusion.msse_diagonal <= whole.msse_diagonal * (1 + 2e-8)).all()
    missed = (result.mse_trace - result.msse_trace for result in (inclusion, whole))
    assert next(missed) == pytest.approx(next(missed), abs=2e-8 * whole.mse_trace)
