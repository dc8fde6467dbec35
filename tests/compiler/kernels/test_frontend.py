import inspect
import pickle
import tracemalloc
from fractions import Fraction

import mpmath as mp
import numpy as np
import pytest
import sympy as sp

from symcrb import kernel
from symcrb.compiler.kernels import Program, bind
from symcrb.errors import ModelError
from symcrb.special import NormalGap

x, y, theta = sp.symbols("x y theta", real=True)
sigma, n = sp.Symbol("sigma", positive=True), sp.Symbol("n", integer=True)


def test_matrix_axes_come_last():
    found = kernel(sp.Matrix([[x, 1], [x + y, y**2]]))(x=np.arange(5), y=10.0)
    np.testing.assert_array_equal(found, [[[k, 1], [k + 10, 100]] for k in range(5)])


def test_a_constant_takes_the_shape_of_the_arguments():
    np.testing.assert_array_equal(
        kernel(3, [x])(np.zeros((2, 4))), np.full((2, 4), 3.0), strict=True
    )
    assert kernel(sp.Matrix([x, 1]))(x=[]).shape == (0, 2, 1)


def test_a_grid_of_several_blocks_keeps_its_order():
    rows, columns = np.arange(300.0)[:, None], np.arange(1000.0)[::-2]
    np.testing.assert_array_equal(kernel(1000 * x + y)(x=rows, y=columns), 1000 * rows + columns)


def test_any_name_will_do():
    symbols = sp.symbols(r"e pi gamma lambda \theta_1 self digits")
    f = kernel(sp.E * sp.pi * sp.gamma(sp.Add(*symbols)))
    values = {symbol.name: 1 for symbol in symbols}
    assert f(**values) == pytest.approx(np.e * np.pi * 720)
    assert float(f.precise(20, **values)) == pytest.approx(np.e * np.pi * 720)
    assert "gamma" in inspect.signature(f).parameters


def test_integers_do_not_overflow_and_floats_keep_their_digits():
    assert kernel(n**40)(n=np.array([10])) == pytest.approx([1e40])
    assert kernel(sp.Float(0.1 + 0.2) * x)(x=1) == 0.1 + 0.2


def test_signature_and_pickle():
    f = kernel(NormalGap(2, theta, sigma, -1, 1), [theta, "sigma"])
    assert str(inspect.signature(f)) == "(theta, sigma)"
    assert pickle.loads(pickle.dumps(f))(0.5, sigma=2) == f(0.5, 2)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"theta": 1, "n": 1}, "no value is given for sigma"),
        ({"thetta": 1, "sigma": 1, "n": 1}, "did you mean theta"),
        ({"theta": [1, np.nan], "sigma": 1, "n": 1}, "NaN"),
        ({"theta": 1, "sigma": [1, 0], "n": 1}, "sigma must be positive"),
        ({"theta": 1, "sigma": 1, "n": 0.5}, "n must be integer"),
        ({"theta": [1, 2], "sigma": [1, 2, 3], "n": 1}, "do not broadcast"),
        ({"theta": 1j, "sigma": 1, "n": 1}, "real number"),
        ({"theta": "1", "sigma": 1, "n": 1}, "real number"),
        ({"theta": x, "sigma": 1, "n": 1}, "real number"),
        ({"theta": [[1], [1, 2]], "sigma": 1, "n": 1}, "real number"),
        ({"theta": 1, theta: 2, "sigma": 1, "n": 1}, "twice"),
    ],
)
def test_bad_values(values, message):
    with pytest.raises(ModelError, match=message):
        bind([theta, sigma, n], values)


def test_bind_takes_exact_numbers_and_optional_symbols():
    bound = bind([x, y], {x: [sp.pi, Fraction(1, 4)], "y": sp.S.Half}, optional=[theta])
    assert {s: v.tolist() for s, v in bound.items()} == {x: [np.pi, 0.25], y: 0.5}


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: kernel(x + sp.Symbol("x")), "two different symbols"),
        (lambda: kernel(x + y, [x]), "add that to args"),
        (lambda: kernel("x + 1"), "sympy expression"),
        (lambda: kernel(sp.Function("f")(x)), "cannot evaluate f"),
        (lambda: kernel(sp.Integral(x, x)), "both limits"),
        (lambda: kernel(x)(1), "by name"),
        (lambda: kernel(x, [x])(1, x=1), "twice"),
        (lambda: kernel(x).precise(0, x=1), "digits"),
    ],
)
def test_bad_kernels(attempt, message):
    with pytest.raises(ModelError, match=message):
        attempt()


def test_precise():
    with mp.workdps(80):
        assert abs(kernel(1 - sp.erf(x)).precise(50, x=30) / mp.erfc(30) - 1) < 1e-50
        tenths = kernel(sp.Matrix([[sp.exp(x), x]])).precise(60, x=Fraction(1, 10))
        assert abs(tenths[0, 0] - mp.exp(mp.mpf(1) / 10)) < 1e-60
        roots = kernel(sp.sqrt(x + 1) - 1).precise(40, x=[3, sp.Rational(1, 10**100)])
        assert abs(roots[0] - 1) < 1e-40
        assert abs(roots[1] * 2 * 10**100 - 1) < 1e-40
    assert kernel(sp.sin(x) ** 2 + sp.cos(x) ** 2 - 1).precise(30, x=1) == 0


def test_program_outputs_keep_their_own_types():
    program = pickle.loads(
        pickle.dumps(Program([(x > y) | ~(y < 3), x / 2, sp.exp(sp.I * x)], [x, y]))
    )
    for values in (
        program.plain([1, 3], 2),
        program.estimate([1, 3], 2)[0],
        program.settle([1, 3], 2)[0],
    ):
        assert [value.dtype.kind for value in values] == ["b", "f", "c"]
        np.testing.assert_allclose(values, [[0, 1], [0.5, 1.5], np.exp([1j, 3j])])


def test_memory_beyond_the_result_is_bounded():
    f, rows = kernel(sp.sqrt(x * y + 1) / (x + y)), np.linspace(1, 2, 2000)
    tracemalloc.start()
    result = f(x=rows[:, None], y=np.linspace(1, 2, 5000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < result.nbytes + 20e6
