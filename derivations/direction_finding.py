"""The directions of two uncorrelated sources, from n snapshots of a half-wavelength line array.

The snapshots are circular normal with covariance A diag(p) A^H + v I, and the powers and the noise
are nuisance parameters. This is the stochastic CRB. It stays right for sources so close that the
FIM cannot be inverted in float64.
"""

import numpy as np
import sympy as sp

import symcrb as sc

SENSORS = 6
theta, p = sp.symbols("theta_:2", real=True), sp.symbols("p_:2", positive=True)
v = sp.Symbol("v", positive=True)
n = sp.Symbol("n", integer=True, positive=True)
A = sp.Matrix(SENSORS, 2, lambda k, i: sp.exp(sp.I * sp.pi * k * sp.sin(theta[i])))
cov = A * sp.diag(*p) * A.H + v * sp.eye(SENSORS)
snapshots = sc.Sample(sc.ComplexGaussianVector("x", sp.zeros(SENSORS, 1), cov), n)

problem = sc.Problem([snapshots], theta, nuisance=[*p, v])
values = {"theta_0": 0, "theta_1": np.logspace(-4, 0, 9), "p_0": 1, "p_1": 1, "v": 1, "n": 100}

if __name__ == "__main__":
    # One source alone has a closed form, here for m = 2 sensors.
    a = A[:2, 0]
    alone = sc.ComplexGaussianVector("x", [0, 0], p[0] * a * a.H + v * sp.eye(2))
    crb = sc.Problem([sc.Sample(alone, n)], theta[:1], nuisance=[p[0], v]).given(theta[0]).crb
    claim = r"\frac{6 (1 + 1 / (m s))}{n m (m^2 - 1) s \pi^2 \cos^2 \theta_0}"
    draft = {"m": 2, "s": p[0] / v}
    print(sc.assert_verified(claim, crb, definitions=draft, ranges={theta[0]: (-1.5, 1.5)}))
