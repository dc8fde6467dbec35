"""The coefficients of an autoregression of 100 samples, after MDL has chosen its order.

From rest, x_n = a_1 x_(n-1) + a_2 x_(n-2) + noise. So L x is white for a lower triangular L, and x
has covariance v inv(L' L). That stays a matrix, and each draw's likelihood is maximised as one.
"""

import numpy as np
import sympy as sp
from scipy.signal import lfilter

import symcrb as sc

N = 100
a, v = sp.symbols("a_1:3", real=True), sp.Symbol("v", positive=True)
i, j = sp.symbols("i j")
delays = [sp.FunctionMatrix(N, N, sp.Lambda((i, j), sp.KroneckerDelta(i, j + m))) for m in (1, 2)]
L = sp.Identity(N) - a[0] * delays[0] - a[1] * delays[1]
x = sc.GaussianVector("x", sp.ZeroMatrix(N, 1), v * (L.T * L).I)

problem = sc.Problem([x], a, select=sc.MDL([(), a[:1], a]), nuisance=[v])
values = {"a_1": 0.5, "a_2": -0.25, "v": 1}

if __name__ == "__main__":
    # The information is the sum of the lagged samples' covariances, from the impulse response.
    response = lfilter([1], [1, -0.5, 0.25], np.eye(N), axis=0)
    past = [np.eye(N, k=-m) @ response for m in (1, 2)]
    expected = np.linalg.inv([[np.sum(p * q) for q in past] for p in past])
    oracle = problem.oracle_bound().evaluate(values).mse
    print(sc.assert_verified(sp.Matrix(expected).evalf(9), sp.Matrix(oracle)))

    # The cell of order 2, by a simulation in which least squares finds each maximum.
    noise = np.random.default_rng(0).standard_normal((40_000, N))
    series = noise @ response.T
    lagged = np.stack([noise @ p.T for p in past], axis=2)
    triangle = np.linalg.qr(np.dstack([lagged, series]), mode="r")
    residuals = (triangle[:, ::-1, 2] ** 2).cumsum(axis=1)[:, ::-1]  # of orders 0, 1 and 2
    second = (N * np.log(residuals) + np.arange(3) * np.log(N)).argmin(axis=1) == 2
    scores = np.c_[(noise[..., None] * lagged).sum(axis=1), (noise**2).sum(axis=1) / 2]
    simulated = np.linalg.inv(np.cov(scores[second].T)).diagonal()[:2]
    cell = problem.given(*a).evaluate(values, rtol=0.05)
    ours, error = cell.crb.diagonal(), cell.error.crb.diagonal()
    assert (abs(ours - simulated) < 4 * np.hypot(error, 0.012 * simulated)).all()
    assert abs(cell.probability - second.mean()) < 4 * np.hypot(cell.error.probability, 0.0025)
    print(f"order 2: probability {cell.probability:.2f}, CRB {ours}, simulated {simulated}")
