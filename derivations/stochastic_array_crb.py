"""The compact stochastic CRB on the directions of correlated sources, against the inverse FIM.

Stoica, Larsson and Gershman, "The Stochastic CRB for Array Processing: A Textbook Derivation".
The snapshots are circular normal with covariance A P A^H + v I, and P and v are nuisance
parameters: 26 of them, for 5 sources. The formula's transpose matters as soon as P is complex.
"""

import mpmath
import sympy as sp

import symcrb as sc

SENSORS, SOURCES = 16, 5
w = sp.symbols(f"w_:{SOURCES}", real=True)
v = sp.Symbol("v", positive=True)
N = sp.Symbol("N", integer=True, positive=True)


def correlation(i, j):
    if i == j:
        return sp.Symbol(f"p_{i}", positive=True)
    real, imaginary = (sp.Symbol(f"{part}_{min(i, j)}{max(i, j)}", real=True) for part in "rq")
    return real + sp.sign(j - i) * sp.I * imaginary


def array_problem(A, P):
    cov = sp.MatAdd(sp.MatMul(A, P, sp.Adjoint(A)), v * sp.Identity(SENSORS))  # `+` multiplies out
    x = sc.ComplexGaussianVector("x", sp.ZeroMatrix(SENSORS, 1), cov)
    return sc.Problem([sc.Sample(x, N)], w[: A.cols], nuisance=[*sp.ordered(P.free_symbols), v])


A = sp.ImmutableMatrix(SENSORS, SOURCES, lambda k, i: sp.exp(sp.I * k * w[i]))
P = sp.ImmutableMatrix(SOURCES, SOURCES, correlation)
problem = array_problem(A, P)
values = {s.name: {"p": 2, "r": 0.3, "q": 0.2}[s.name[0]] for s in P.free_symbols}
values |= {f"w_{i}": (i - 2) / 4 for i in range(SOURCES)} | {"v": 0.5, "N": 100}


def compact(given, transposed=True):
    """The published formula at one point, to 9 digits."""
    point = {s: sp.Rational(str(given[s.name])) for s in (*w, *P.free_symbols, v, N)}
    D = sp.Matrix(SENSORS, SOURCES, lambda k, i: A[k, i].diff(w[i]))
    with mpmath.workdps(80):
        a, d, p = (mpmath.matrix(m.xreplace(point).evalf(80).tolist()) for m in (A, D, P))
        noise, unit = mpmath.mpf(point[v].evalf(80)), mpmath.eye(SENSORS)
        geometry = d.H * (unit - a * (a.H * a) ** -1 * a.H) * d
        signal = p * a.H * (a * p * a.H + noise * unit) ** -1 * a * p
        signal, each = signal.T if transposed else signal, range(SOURCES)
        product = [[(geometry[i, j] * signal[i, j]).real for j in each] for i in each]
        bound = noise / (2 * int(point[N])) * mpmath.matrix(product) ** -1
        return sp.Matrix(bound.tolist()).evalf(9)


if __name__ == "__main__":
    # Two sources so close that the FIM cannot be inverted in float64; and then the usual ones.
    for given in (values | {"w_3": 2**-14}, values):
        ours = sp.Matrix(problem.oracle_bound().evaluate(given).mse)
        print(sc.assert_verified(compact(given), ours))
    assert sc.verify(compact(values, transposed=False), ours).status == "refuted"

    single, m, snr = array_problem(A[:, 0], P[:1, :1]), SENSORS, P[0] / v
    claim = 6 * (1 + 1 / (m * snr)) / (N * m * (m**2 - 1) * snr)
    crb = sc.kernel(single.given(w[0]).crb[0], [w[0], P[0], v, N])
    for row in [(0.5, 2, 1, 100), (-2, 1, 30, 7)]:
        published = claim.subs(zip((P[0], v, N), row[1:], strict=True)).evalf(9)
        print(sc.assert_verified(published, sp.Float(crb(*row))))
