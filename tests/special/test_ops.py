import math
import pickle

import numpy as np
import pytest

from symcrb.special import ops, trace
from symcrb.special.normal_moments import normal_gap, normal_window


@ops.algorithm
def exp_series(x):
    def step(k, term, total, unused):
        term = term * x / k
        return (k + 1, term, total + term, ops.sin(unused)), abs(term) > ops.EPS * total

    return ops.loop(step, (1, 1, 1, x), limit=100)[2]


@ops.algorithm
def identity(x):
    return x


def operations(block):
    for statement in block.statements:
        yield statement.op
        for inner in statement.blocks:
            yield from operations(inner)


def test_a_loop_runs_each_point_to_its_own_end():
    x = np.linspace(0, 20, 501)
    np.testing.assert_allclose(exp_series(x), np.exp(x), rtol=1e-14)
    assert [exp_series(value) for value in x[::50]] == list(exp_series(x)[::50])


def test_a_loop_gives_nan_at_its_limit():
    np.testing.assert_allclose(exp_series(np.array([1.0, 500.0])), [math.e, np.nan])


def test_branches_nest_and_read_outer_values():
    @ops.algorithm
    def pieces(x, y):
        twice = 2 * y

        def upper():
            return ops.branch(x > 1, lambda: {"v": exp_series(x)}, lambda: {"v": twice})

        return ops.branch(x < 0, lambda: {"v": -1.0}, upper)

    np.testing.assert_allclose(pieces([-3, 0.5, 2], [1, 5, 9])["v"], [-1, 10, math.exp(2)])


def test_a_fold_walks_its_table():
    @ops.algorithm
    def mean_of_exp(x):
        nodes, weights = np.polynomial.legendre.leggauss(12)
        return ops.fold(lambda s, u, w: (s + w * ops.exp(x * u) / 2,), (0,), nodes, weights)[0]

    assert mean_of_exp(1.5) == pytest.approx(math.sinh(1.5) / 1.5, rel=1e-14)


def test_work_in_place_never_changes_a_value_that_is_still_needed():
    @ops.algorithm
    def aliased(x):
        y = x + 1
        same = identity(y)
        return y * 3, same, x * 2

    x = np.array([1.0, 2.0])
    np.testing.assert_array_equal(aliased(x), [[6, 9], [2, 3], [2, 4]])
    np.testing.assert_array_equal(x, [1, 2])


def test_unused_work_is_removed_inside_loops_and_calls():
    block, total = exp_series.traced([None])
    assert "sin" not in set(operations(trace.prune(block, [total])))
    block, outputs = normal_gap.traced([None] * 4)
    variance_only = set(operations(trace.prune(block, [outputs["variance"].value])))
    assert not variance_only & {"log", "log1p", "expm1", "fold"}


def test_a_literal_infinity_removes_the_other_branch():
    assert "fold" in set(operations(normal_window.traced([None] * 4)[0]))
    assert "fold" not in set(operations(normal_window.traced([None, None, None, math.inf])[0]))


def test_python_if_on_a_traced_value_is_refused():
    with pytest.raises(TypeError, match=r"ops\.select"):
        ops.algorithm(lambda x: x if x > 0 else -x)(1.0)


def test_an_algorithm_pickles_by_name():
    assert pickle.loads(pickle.dumps(normal_gap)) is normal_gap
