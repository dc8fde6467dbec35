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
