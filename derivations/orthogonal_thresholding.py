"""One-step thresholding with orthonormal columns: select m when |x_m| > c, for x = theta + sigma w.

From E. Meir and T. Routtenberg, "Cramér-Rao Bound for Estimation After Model Selection and its
Application to Sparse Vector Estimation", arXiv 1904.06837. The entries are independent, so the sum
over all supports has one term for each parameter. Here two parameters are true and one is null.
"""

import numpy as np
import sympy as sp

import symcrb as sc

sigma, c = sp.symbols("sigma c", positive=True)

problem = sc.linear_problem(sp.eye(3), sigma, sc.Threshold(c), true_support=[0, 1])
estimator = sc.MSL
values = {"theta": [1, -0.5, 0], "sigma": 0.4, "c": np.linspace(0.1, 2, 20)}

if __name__ == "__main__":
    draft = {
        "alpha(t)": "(c - t) / sigma",
        "beta(t)": "(-c - t) / sigma",
        "p(t)": "Phi(-alpha(t)) + Phi(beta(t))",
        "r(t)": "(phi(alpha(t)) - phi(beta(t))) / p(t)",
        "v(t)": "1 + (alpha(t) phi(alpha(t)) - beta(t) phi(beta(t))) / p(t) - r(t)^2",
    }
    cell = problem.given(0, 1)
    for claim, truth in [
        ("p(theta_0) p(theta_1) (1 - p(0))", cell.probability),
        ("sigma [r(theta_0), r(theta_1), 0]", cell.bias(estimator)),
        ("[[v(theta_0) - 1, 0], [0, v(theta_1) - 1], [0, 0]]", cell.bias_gradient(estimator)),
        ("sigma^2 diag(p(theta_0) / v(theta_0), p(theta_1) / v(theta_1), 0)", problem.bound().msse),
    ]:
        print(sc.assert_verified(claim, truth, definitions=draft))
