"""What trigonometric moments say about the zeros among signals, after Jiang, "On the Sparsity of
Signals in a Random Sample". The estimators are reconstructions, and may differ from the thesis.

Each law is declared, and its characteristic function comes from the library's quadrature.
"""

import numpy as np
import sympy as sp
from scipy import linalg
from sympy import stats

import symcrb as sc
from symcrb.topics.sparsity.moments import fejer_mean, largest_atom
from symcrb.topics.sparsity.noise import read_noise

t, x = sp.symbols("t x", real=True)


def characteristic(variable: sp.Expr, frequencies: np.ndarray) -> np.ndarray:
    law = read_noise(variable)
    return law.characteristic(frequencies) * np.exp(1j * frequencies * law.centre)


def population_moments(share: float, signal: sp.Expr, step: float, order: int) -> np.ndarray:
    """Of a signal that is zero with this probability. The noise's factor has been divided out."""
    frequencies = step * np.arange(order + 1)
    if signal.is_number:
        return share + (1 - share) * np.exp(1j * frequencies * float(signal))
    return share + (1 - share) * characteristic(signal, frequencies)


def null_correlation(rows: int) -> sp.Expr:
    """The sample correlation of two independent Gaussian columns."""
    half = sp.Rational(rows - 2, 2)
    return 2 * stats.Beta("b", half, half) - 1


def check(claim: sp.Expr, found: float) -> None:
    print(sc.assert_verified(sp.Float(f"{found:.9f}", 9), sp.sympify(claim)))


if __name__ == "__main__":
    two = np.array([2.0])
    t5 = stats.StudentT("z", 5) / sp.sqrt(sp.Rational(5, 3))
    claim = (1 + sp.sqrt(3) * abs(t) + t**2) * sp.exp(-sp.sqrt(3) * abs(t))
    check(claim.subs(t, 2), characteristic(t5, two)[0].real)
    claim = sp.hyper([], [sp.Rational(100 - 1, 2)], -(t**2) / 4)
    check(claim.subs(t, 20).evalf(30), characteristic(null_correlation(100), 10 * two)[0].real)

    # A signal that is uniform over one period adds only a floor, which the least eigenvalue shows.
    moments = population_moments(0.9, stats.Uniform("u", 1, 1 + 2 * sp.pi), 1, 3)
    check(sp.Rational(9, 10), largest_atom(moments))
    check(sp.Rational(1, 10), linalg.eigvalsh(linalg.toeplitz(moments))[0])
    moments = population_moments(0.9, sp.Integer(3), 0.5, 2)
    check(1, 1 + linalg.eigvalsh(linalg.toeplitz(moments))[0])

    # The largest eigenvalue follows the largest atom, which need not be the one at zero.
    estimate = largest_atom(population_moments(0.3, sp.Integer(3), 0.5, 500))
    print(sc.assert_verified("0.70", f"{estimate:.2f}"))

    # The mean entry is the mean of Fejér's kernel, which adds to the share and never takes from it.
    order, step = 5, sp.Rational(1, 2)
    signal = stats.Normal("s", x, 1)
    kernel = sum(sp.cos((i - j) * step * signal) for i in range(6) for j in range(6)) / 36
    leak = sc.Problem([signal], [x]).given(x).evaluate({x: 2}, expect=kernel).expectation
    moments = population_moments(0.9, stats.Normal("s", 2, 1), float(step), order)
    check(0.9 + 0.1 * leak, fejer_mean(moments))
