"""The mean of whichever of three populations gave the largest observation.

With every parameter true and one selected at a time, the selective CRB on the MSSE is the Psi-CRB
of Routtenberg and Tong (arXiv 1503.02045). The winner's observation is biased upward.
"""

import numpy as np
import sympy as sp
from sympy import stats

import symcrb as sc

theta = sp.symbols("theta_:3", real=True)
x = [stats.Normal(f"x_{m}", mean, 1) for m, mean in enumerate(theta)]
select = {(theta[m],): x[m] > sp.Max(*x[:m], *x[m + 1 :]) for m in range(3)}

problem = sc.Problem(x, theta, select)
estimator = sc.MSL
values = {"theta_0": np.linspace(-2, 4, 13), "theta_1": 0, "theta_2": 1}

if __name__ == "__main__":
    # With equal means, the winner's bias is the mean of the largest of three standard normals.
    tied = problem.given(theta[0]).evaluate(dict.fromkeys(theta, 0), estimator=estimator)
    print(sc.assert_verified("3 / (2 sqrt(pi))", f"{tied.bias[0, 0]:.7f}"))

    # Between two populations, the winner's bias is an inverse Mills ratio.
    duel = sc.Problem(x[:2], theta[:2]).where(x[0] > x[1])
    lead = {"d": "(theta_0 - theta_1) / sqrt(2)"}
    bias = duel.expect(x[0]) - theta[0]
    print(sc.assert_verified("phi(d) / (sqrt(2) Phi(d))", bias, definitions=lead))
