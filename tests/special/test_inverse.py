import pickle

import numpy as np
import pytest
import sympy as sp
from hypothesis import given
from hypothesis import strategies as st

from symcrb import kernel
from symcrb.compiler.kernels import Program
from symcrb.errors import ModelError
from symcrb.special import InverseForm, explicit, inverse_form

a, b = sp.symbols("a b", real=True)


def inverse(J):
    unit = sp.eye(J.rows)
    return sp.Matrix(J.rows, J.rows, lambda i, j: InverseForm(J, unit[:, i], unit[:, j]))


def test_singular_is_not_the_same_as_ill_conditioned():
    f = kernel(inverse(sp.diag(a, b)))
    np.testing.assert_array_equal(f(a=1, b=0), [[1, 0], [0, np.inf]])
    np.testing.assert_allclose(f(a=1, b=1e-10), [[1, 0], [0, 1e10]], rtol=1e-14)
    close = kernel(inverse(sp.Matrix([[1, 1], [1, 1 + sp.exp(-a)]]))[1, 1])
    np.testing.assert_allclose(close(a=[1, 30, 700]), np.exp([1, 30, 700]), rtol=1e-10)


def test_rank_one_as_an_identity():
    g = sp.Matrix([sp.exp(a), sp.sin(a)])
    f = kernel(sp.Matrix([InverseForm(g * g.T, g, g), *inverse(g * g.T)]))
    np.testing.assert_allclose(f(a=0.7).ravel(), [1, np.inf, -np.inf, -np.inf, np.inf], rtol=1e-14)


@given(st.lists(st.integers(-2, 2), min_size=12, max_size=12))
def test_the_singular_rule_is_the_limit_of_a_ridge(numbers):
    root, u, v = sp.Matrix(3, 2, numbers[:6]), sp.Matrix(numbers[6:9]), sp.Matrix(numbers[9:])
    J, inside = root * root.T, root[:, 0]
    ridge = (J + sp.eye(3) / 10**40).inv()
    for left, right in ((u, v), (inside, v), (inside, inside)):
        expected = float((left.T * ridge * right)[0])
        expected = expected * np.inf if abs(expected) > 1e20 else expected
        found = kernel(InverseForm(a * J / 3, left, right), [a])(3)
        assert found == pytest.approx(expected, rel=1e-12, abs=1e-30)


def test_two_close_sources():
    """The stochastic CRB of six sensors, whose FIM has a condition number near 1e24."""
    angles, powers, noise = sp.symbols("t:2", real=True), sp.symbols("p:2", positive=True), a
    steering = sp.Matrix(6, 2, lambda k, i: sp.exp(sp.I * sp.pi * k * sp.sin(angles[i])))
    R = sp.ImmutableMatrix(steering * sp.diag(*powers) * steering.H + noise * sp.eye(6))
    unknowns = [*angles, *powers, noise]
    whitened = [sp.MatMul(sp.Inverse(R), R.diff(s)) for s in unknowns]
    J = sp.Matrix(
        5, 5, lambda i, j: 100 * sp.Trace(sp.MatMul(whitened[min(i, j)], whitened[max(i, j)]))
    )
    found = kernel(inverse(J).diagonal()[:, :2], unknowns)(0, 1e-4, 1, 1, 1)
    # From the definition, in mpmath at high precision.
    np.testing.assert_allclose(found, [[316805689.3137778, 316805692.4818347]], rtol=1e-10)


def test_a_large_matrix_needs_no_fallback():
    J = sp.ImmutableMatrix(40, 40, lambda i, j: a ** abs(i - j))
    forms = [InverseForm(J, sp.eye(40)[:, i], sp.eye(40)[:, i]) for i in (0, 20)]
    r = np.linspace(0.1, 0.9, 50)
    values, errors = Program(forms, [a]).estimate(r)
    np.testing.assert_allclose(values, [1 / (1 - r**2), (1 + r**2) / (1 - r**2)], rtol=1e-13)
    assert (np.array(errors) < 1e-10 * np.array(values)).all()


def test_explicit_derivative_and_evalf():
    J, u, v = (
        sp.Matrix([[2 + a**2, a, 0], [a, 3, b], [0, b, 4]]),
        sp.Matrix([1, a, 0]),
        sp.Matrix([b, 1, 2]),
    )
    form, direct = InverseForm(J, u, v), (u.T * J.LUsolve(v))[0]
    at = {a: sp.Rational(1, 3), b: sp.Rational(5, 7)}
    assert explicit(form).subs(at) == direct.subs(at)
    assert abs(form.diff(a).subs(at).evalf(40) - direct.diff(a).subs(at)) < 1e-38
    assert pickle.loads(pickle.dumps(form)) == form
    assert InverseForm(sp.ones(2), [1, 0], [1, 0]).evalf() == sp.oo


def test_inverse_form_splits_blocks():
    assert inverse_form(sp.diag(a, b), [2, 0], [3, 1]) == 6 / a
    block = sp.Matrix([[a, 1], [1, a]])
    split = inverse_form(sp.diag(block, b), [1, 0, 1], [1, 0, 1])
    assert split == InverseForm(block, [1, 0], [1, 0]) + 1 / b
    assert kernel(inverse_form([[a]], [1], [1]))(a=-0.0) == np.inf
    assert kernel(inverse_form([[0]], [1], [1]))() == np.inf
    with pytest.raises(ModelError, match="square"):
        InverseForm(block, [1], [1])
