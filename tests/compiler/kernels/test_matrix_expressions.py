import pickle

import mpmath as mp
import numpy as np
import pytest
import sympy as sp
from sympy.matrices.expressions.matexpr import MatrixElement

import symcrb as sc

n, i, j = sp.symbols("n i j", integer=True)
rho, v = sp.symbols("rho v", positive=True)
A, B, b = sp.MatrixSymbol("A", n, n), sp.MatrixSymbol("B", n, n), sp.MatrixSymbol("b", n, 1)
AR = sp.FunctionMatrix(n, n, sp.Lambda((i, j), rho ** abs(i - j)))
inv, det = np.linalg.inv, np.linalg.det


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-10)


def drawn(*shape, complex_=False):
    rng = np.random.default_rng(shape)
    return rng.standard_normal(shape) + (1j * rng.standard_normal(shape) if complex_ else 0)


@pytest.mark.parametrize("complex_", [False, True])
@pytest.mark.parametrize(
    ("expr", "in_numpy"),
    [
        (sp.Trace(A.I * B * A.I * B.T), lambda A, B: np.trace(inv(A) @ B @ inv(A) @ B.T)),
        (sp.Determinant(A + 2 * B), lambda A, B: det(A + 2 * B)),
        (
            sp.log(sp.Abs(sp.Determinant(A - B), evaluate=False)),
            lambda A, B: np.log(abs(det(A - B))),
        ),
        (sp.Adjoint(A) * B.I + sp.Identity(n), lambda A, B: A.conj().T @ inv(B) + np.eye(len(A))),
        (MatrixElement(A * B, 1, 2) + A[0, 1], lambda A, B: (A @ B)[1, 2] + A[0, 1]),
        (
            sp.Sum(MatrixElement(A * B, i, i) ** 2, (i, 0, n - 1)),
            lambda A, B: (np.diag(A @ B) ** 2).sum(),
        ),
        (sp.Trace(B * A / sp.Trace(A)), lambda A, B: np.trace(B @ A) / np.trace(A)),
        (sp.Matrix([sp.Trace(A), sp.Determinant(B)]), lambda A, B: [[np.trace(A)], [det(B)]]),
    ],
)
def test_against_numpy(expr, in_numpy, complex_):
    f, (first, second, third) = sc.kernel(expr), drawn(3, 4, 4, complex_=complex_)
    close(f(A=[first, third], B=second), [in_numpy(first, second), in_numpy(third, second)])
    exact = f.precise(25, A=first, B=second)
    close(np.array(exact.tolist() if f.shape else exact, complex), in_numpy(first, second))


def test_a_few_hundred_rows_and_a_sweep():
    size, rhos = 300, np.array([0.3, 0.9, 0.99])
    close(
        sc.kernel(sp.log(sp.Determinant(AR)))(n=size, rho=rhos), (size - 1) * np.log1p(-(rhos**2))
    )
    trace = (2 + (size - 2) * (1 + rhos[:2] ** 2)) / (1 - rhos[:2] ** 2)
    close(sc.kernel(sp.Trace(AR.I))(n=size, rho=rhos[:2]), trace)


def test_a_covariance_that_is_nearly_singular():
    steering = drawn(6, complex_=True)
    form = sc.kernel(sp.Adjoint(b) * (b * sp.Adjoint(b) + v * sp.Identity(n)).I * b)
    power = np.vdot(steering, steering).real
    close(form(b=steering, v=1e-12), [[power / (power + 1e-12)]])
    with mp.workdps(30):
        close(
            sc.kernel(sp.Determinant(AR))(n=5, rho=1 - 2**-40),
            float((1 - (1 - mp.mpf(2) ** -40) ** 2) ** 4),
        )


def test_singular_matrices_and_exact_zeros():
    singular = [[1, 2], [2, 4]]
    assert sc.kernel(sp.Determinant(A))(A=singular) == 0
    assert np.isnan(sc.kernel(A.I)(A=singular)).all()
    precision = pickle.loads(pickle.dumps(sc.kernel(AR.I)))(n=4, rho=0.5)
    assert precision[0].tolist() == pytest.approx([4 / 3, -2 / 3, 0, 0], abs=0)


def test_refusals():
    with pytest.raises(sc.ModelError, match="one positive whole number"):
        sc.kernel(sp.Trace(AR))(n=[2, 3], rho=0.5)
    with pytest.raises(sc.ModelError, match="different lengths"):
        sc.kernel(A * b)(A=np.eye(3), b=[1, 2])
    with pytest.raises(sc.ModelError, match=r"no entry \[5, 0\]"):
        sc.kernel(MatrixElement(AR * AR, 5, 0))(n=3, rho=0.5)
    with pytest.raises(sc.LimitError, match="entries"):
        sc.kernel(sp.Trace(AR))(n=10**5, rho=0.5)
