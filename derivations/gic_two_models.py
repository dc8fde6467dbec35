"""GIC between one column and two: x = theta_0 h_0 + theta_1 h_1 + sigma w.

From E. Meir and T. Routtenberg, "Cramér-Rao Bound for Estimation After Model Selection and its
Application to Sparse Vector Estimation", arXiv 1904.06837. The columns matter only through their
norms n_0 and n_1 and their inner product rho, so the design is the smallest one that has those.
"""

import numpy as np
import sympy as sp

import symcrb as sc

sigma, tau, n0, n1 = sp.symbols("sigma tau n_0 n_1", positive=True)
rho = sp.Symbol("rho", real=True)
design = sp.Matrix([[n0, rho / n0], [0, sp.sqrt(n1**2 - rho**2 / n0**2)]])

problem = sc.linear_problem(design, sigma, sc.GIC([[0], [0, 1]], tau))
estimator = sc.MSL
# For 1500 rows, with h_0 all ones and h_1 spread evenly over [0, 10].
values = {
    "theta": [4, -3],
    "sigma": np.geomspace(30, 3000, 21),
    "tau": 2,
    "n_0": 1500**0.5,
    "n_1": 50_000**0.5,
    "rho": 7500,
}

if __name__ == "__main__":
    cell = problem.given(0, 1)
    root = {"a": "theta_1 sqrt(n_0^2 n_1^2 - rho^2) / (sigma n_0)"}  # of the noncentrality
    options = {"assume": rho**2 < n0**2 * n1**2, "definitions": root}
    print(sc.assert_verified(r"Q_{1/2}(a, \sqrt{\tau})", cell.probability, **options))
    curvature = sp.hessian(cell.log_probability, problem.params[:])
    print(sc.assert_verified(design.T * design / sigma**2 + curvature, cell.fim, **options))
