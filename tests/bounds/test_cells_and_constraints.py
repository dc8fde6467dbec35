"""A cell's own bound and risk, targets, and constraints."""

import numpy as np
import pytest
import sympy as sp
from scipy import linalg
from scipy import stats as laws
from sympy import stats

import symcrb as sc
from tests.bounds.models import (
    AT,
    DESIGN,
    HODGES,
    ONE_COLUMN,
    a,
    assert_sampling_agrees,
    b,
    c,
    d,
    k,
    n,
    sigma,
    theta,
    x,
)

TRIO = [stats.Normal(f"y{i}", mean, 1) for i, mean in enumerate((a, b, d))]
FIRST_TESTED = sc.Problem(TRIO, [a, b, d], {(a, b, d): TRIO[0] > 0, (b, d): sc.otherwise})


@pytest.mark.parametrize("problem", [HODGES, ONE_COLUMN])
@pytest.mark.parametrize("method", ["formula", "quadrature"])
def test_a_cells_term_is_not_weighted(problem, method):
    values = AT if problem is HODGES else AT | {"theta": [1]}
    found = problem.given(0).bound().evaluate(values, method=method)
    assert found.mse_trace == pytest.approx(2.5548382128592846, rel=1e-9)
    normal = laws.norm()
    square = 1 + (normal.pdf(1) + 3 * normal.pdf(3)) / (normal.sf(1) + normal.sf(3))
    risk = problem.given(0).risk(sc.MSL).evaluate(values, method=method)
    assert risk.mse_trace == pytest.approx(square, rel=1e-9)
    missed = problem.given().risk(sc.MSL).evaluate(values, method=method)
    assert (missed.msse_trace, missed.mse_trace) == (0, 1)


@pytest.mark.parametrize("rule", [sc.Threshold(4), sc.AIC([(0,), (0, 1)])])
def test_the_cells_terms_add_up_to_the_bound(rule):
    problem, values = sc.linear_problem(DESIGN[:, :2], 1, rule), {"theta": [0.6, 0.4]}
    total = sum(
        cell.evaluate(values).probability * cell.bound(sc.MSL).evaluate(values).mse
        for cell in problem.cells
    )
    assert total == pytest.approx(problem.bound(sc.MSL).evaluate(values).mse, rel=1e-7)


def test_a_cell_far_in_the_tail_and_an_empty_one():
    found = HODGES.given(theta).bound().evaluate(AT | {"c": [60, np.inf]}).mse_trace
    assert found[0] == pytest.approx(1 / laws.truncnorm(59, np.inf).var(), rel=1e-3)
    assert np.isnan(found[1])


def test_a_target_is_bounded_through_its_gradient():
    problem = sc.Problem([sc.Sample(x, n)], [theta], nuisance=[sigma])
    found = problem.oracle_bound(target=theta / sigma).mse[0]
    assert sp.simplify(found - (1 + theta**2 / (2 * sigma**2)) / n) == 0
    both = HODGES.given(theta).bound(target=[theta**2, theta]).evaluate(AT | {"theta": -1}).mse
    assert both == pytest.approx(2.5548382128592846 * np.array([[4, -2], [-2, 1]]), rel=1e-9)


def test_classical_takes_arrays_and_constraints():
    t = sp.IndexedBase("t")
    line = sc.Problem([sc.Sample(stats.Normal("y", a + b * t[k], 1), n, index=k)], [a, b])
    times, model = np.array([0.0, 1, 3, 7]), sc.Classical(line)
    columns = np.c_[np.ones(4), times]
    expected = np.array([1, 7]) @ np.linalg.inv(columns.T @ columns) @ [1, 7]
    assert sc.kernel(model.crb(a + b * t[3]))(t=times) == pytest.approx(expected)
    assert sc.kernel(model.crb(b, constraints=[sp.Eq(a, 0)]))(t=times) == pytest.approx(1 / 59)


@pytest.mark.parametrize(
    ("constraints", "at"),
    [
        ([sp.Eq(a + b, 1)], (1, 0, 2)),
        ([sp.Eq(a, b), sp.Eq(2 * a, 2 * b)], (1, 1, 0)),
        ([sp.Eq(a**2 + b**2 + d**2, 1)], (0, 0, 1)),
        ([sp.Eq(a**2 + b**2 + d**2, 1)], (0.6, 0, 0.8)),
        ([sp.Eq(a**2 + b**2 + d**2, 9), sp.Eq(a * b, 2)], (1, 2, 2)),
    ],
)
def test_constraints_keep_to_a_basis_of_the_free_directions(constraints, at):
    values, expected = dict(zip((a, b, d), at, strict=True)), np.zeros((3, 3))
    normals = sp.Matrix([each.lhs - each.rhs for each in constraints]).jacobian([a, b, d])
    basis = linalg.null_space(np.array(normals.subs(values), float))
    for ends, mask in (((-at[0], np.inf), [1, 1, 1]), ((-np.inf, -at[0]), [0, 1, 1])):
        fim, rows = np.diag([laws.truncnorm(*ends).var(), 1, 1]), np.diag(mask) @ basis
        chance = np.diff(laws.norm.cdf(ends))
        expected += chance * rows @ np.linalg.inv(basis.T @ fim @ basis) @ rows.T
    curve = FIRST_TESTED.bound(constraints=constraints)
    assert curve.evaluate(values).msse == pytest.approx(expected, rel=1e-9, abs=1e-12)
    assert_sampling_agrees(curve, values)


def test_a_constraint_between_nanoseconds_and_gigahertz():
    problem = sc.linear_problem(np.diag([1e9, 1e-9]), 1)
    delay, frequency = problem.params
    curve = problem.oracle_bound(constraints=[sp.Eq(delay * frequency, 1)])
    for method in ("formula", "sampling"):
        found = curve.evaluate({"theta": [1e-9, 1e9]}, method=method).mse_diagonal
        assert found * [2e18, 2e-18] == pytest.approx(
            [1, 1], rel=0.01 if method == "sampling" else 1e-10
        )


@pytest.mark.parametrize("linear", [False, True])
def test_what_is_not_identified_is_named_and_a_constraint_can_mend_it(linear):
    problem, values = (
        sc.Problem([stats.Normal("y", a + b, 1), TRIO[2]], [a, b, d]),
        {a: 1, b: 1, d: 1},
    )
    if linear:
        problem, values = sc.linear_problem([[1, 1, 0], [0, 0, 1]], 1), {"theta": [1, 1, 1]}
    first, second, _ = problem.params
    found = problem.bound().evaluate(values)
    assert found.unidentified == problem.cells[0].evaluate(values).unidentified == (first, second)
    assert f"not identified: {first}, {second}" in repr(found)
    aimed = problem.oracle_bound(target=[first + second, first]).evaluate(values)
    assert aimed.mse_diagonal == pytest.approx([1, np.inf])
    assert aimed.unidentified == (first,)
    mended = problem.bound(constraints=[sp.Eq(first, second)]).evaluate(values)
    assert mended.mse_diagonal == pytest.approx([0.25, 0.25, 1])


@pytest.mark.parametrize("unit", [1, 0.6 + 0.8j])
def test_linear_engines_agree_with_sampling(unit):
    problem = sc.linear_problem(unit * DESIGN[:, :2], 1, sc.AIC([(0,), (0, 1)]))
    first, second = problem.params
    values, ring = {"theta": [0.6, 0.8]}, [sp.Eq(abs(first) ** 2 + abs(second) ** 2, 1)]
    assert_sampling_agrees(problem.bound(constraints=ring), values)
    assert_sampling_agrees(problem.bound(sc.MSL, constraints=ring), values)
    assert_sampling_agrees(problem.given(0, 1).bound(target=abs(first * second)), values)
    assert_sampling_agrees(problem.given(0).risk(sc.MSL), values)


@pytest.mark.parametrize(
    ("constraint", "message"),
    [
        (sp.Eq(a + b, 1), "the values break the constraint"),
        (sp.Eq(a * b, 0), "gradients are zero or dependent"),
        (a > 0, "must be an equation"),
        (sp.Eq(c, 1), "holds no unknown"),
        (sp.Eq(a, TRIO[0]), "not of data"),
    ],
)
def test_bad_constraints(constraint, message):
    with pytest.raises(sc.SymcrbError, match=message):
        FIRST_TESTED.bound(constraints=[constraint]).evaluate({a: 0, b: 0, d: 1})


@pytest.mark.parametrize("problem", [HODGES, ONE_COLUMN])
@pytest.mark.parametrize(("function", "at"), [(abs, 0), (sp.cot, 0), (sp.sqrt, -1), (sp.log, -1)])
def test_a_target_must_be_real_and_smooth(problem, function, at):
    curve = problem.given(0).bound(target=function(problem.params[0]))
    with pytest.raises(sc.RegularityError, match="not a finite real number or has no gradient"):
        curve.evaluate(AT | {"theta": at if problem is HODGES else [at]})


def test_a_target_that_reads_an_array():
    t, times = sp.IndexedBase("t"), np.array([0.0, 1, 3, 7])
    line = sc.Problem([sc.Sample(stats.Normal("y", b * t[k], 1), n, index=k)], [b])
    found = line.oracle_bound(target=sp.exp(b * t[2])).evaluate({"t": times, "b": [0, 1]})
    assert found.mse_trace == pytest.approx(9 * np.exp([0, 6]) / 59)
