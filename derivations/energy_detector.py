"""A signal's amplitude after an energy detector.

x ~ N(theta e_1, I) in four dimensions, and theta is selected when |x|^2 > g. The selection
probability is Marcum's Q_2(|theta|, sqrt(g)), and the selective FIM is 1 plus the second
derivative of its log.
"""

import numpy as np
import sympy as sp

import symcrb as sc

theta = sp.Symbol("theta", real=True)
g = sp.Symbol("g", positive=True)
x = sc.GaussianVector("x", [theta, 0, 0, 0], sp.eye(4))

problem = sc.Problem([x], [theta], select={(theta,): x.dot(x) > g, (): sc.otherwise})
estimator = sc.MSL
values = {"theta": np.linspace(0, 6, 25), "g": 9}

if __name__ == "__main__":
    cell, detected = problem.given(theta), sc.MarcumQ(2, theta, sp.sqrt(g))
    ranges = {theta: (0, 20), g: (0, 400)}
    print(sc.assert_verified(r"Q_2(|\theta|, \sqrt{g})", cell.probability))
    print(sc.assert_verified(1 + sp.log(detected).diff(theta, 2), cell.fim, ranges=ranges))
