"""The compact stochastic CRB on the directions of correlated sources, against the inverse FIM.

Stoica, Larsson and Gershman, "The Stochastic CRB for Array Processing: A Textbook Derivation".
The snapshots are circular normal with covariance A P A^H + v I, and P and v are nuisance
parameters. The formula's transpose matters as soon as P is complex.
"""

import mpmath
import sympy as sp

import symcrb as sc

SENSORS = 3
w = sp.symbols("w_:2", real=True)
p0, p1, v = sp.symbols("p_0 p_1 v", positive=True)
r, q = sp.symbols("r q", real=True)
N = sp.Symbol("N", integer=True, positive=True)


def array_problem(A, P, nuisance):
    x = sc.ComplexGaussianVector("x", sp.zeros(SENSORS, 1), A * P * A.H + v * sp.eye(SENSORS))
    return sc.Problem([sc.Sample(x, N)], w[: A.cols], nuisance=[*nuisance, v])


A = sp.Matrix(SENSORS, 2, lambda k, i: sp.exp(sp.I * k * w[i]))
P = sp.Matrix([[p0, r + sp.I * q], [r - sp.I * q, p1]])
problem = array_problem(A, P, [p0, p1, r, q])
values = {"w_0": 0.3, "w_1": 0.9, "p_0": 2, "p_1": 1, "r": 0.5, "q": 0.4, "v": 0.5, "N": 100}


def compact(point, transposed=True):
    """The published formula at one point, to 9 digits."""
    D = sp.Matrix(SENSORS, 2, lambda k, i: A[k, i].diff(w[i]))
    with mpmath.workdps(50):
        a, d, p = (mpmath.matrix(m.subs(point).evalf(50).tolist()) for m in (A, D, P))
        noise, unit = mpmath.mpf(point[v].evalf(50)), mpmath.eye(SENSORS)
        geometry = d.H * (unit - a * (a.H * a) ** -1 * a.H) * d
        signal = p * a.H * (a * p * a.H + noise * unit) ** -1 * a * p
        signal = signal.T if transposed else signal
        product = [[(geometry[i, j] * signal[i, j]).real for j in range(2)] for i in range(2)]
        bound = noise / (2 * int(point[N])) * mpmath.matrix(product) ** -1
        return sp.Matrix(bound.tolist()).evalf(9)


if __name__ == "__main__":
    crb = sc.kernel(sc.Classical(problem).crb(w))
    for row in ("3/10 9/10 2 1 1/2 2/5 1/2 100", "-1 2 5 3 -2 3 4 7"):
        point = dict(zip((*w, p0, p1, r, q, v, N), map(sp.Rational, row.split()), strict=True))
        ours = sp.Matrix(crb(**{symbol.name: float(value) for symbol, value in point.items()}))
        print(sc.assert_verified(compact(point), ours))
    assert sc.verify(compact(point, transposed=False), ours).status == "refuted"

    single, m, snr = array_problem(A[:, 0], sp.Matrix([p0]), [p0]), SENSORS, p0 / v
    claim = 6 * (1 + 1 / (m * snr)) / (N * m * (m**2 - 1) * snr)
    crb = sc.kernel(sc.Classical(single).crb(w[0]), [w[0], p0, v, N])
    for row in [(0.5, 2, 1, 100), (-2, 1, 30, 7)]:
        published = claim.subs(zip((p0, v, N), row[1:], strict=True)).evalf(9)
        print(sc.assert_verified(published, sp.Float(crb(*row))))
