"""Hard thresholding of a normal mean, which is Hodges' estimator for one observation.

x ~ N(theta, sigma^2) is kept as the estimate when |x| > c, and the estimate is 0 otherwise. Near
theta = 0 its error is below the oracle CRB, sigma^2, and near |theta| = c it is well above. The
estimate is affine in the score, so its risk equals the selective CRB for its own bias.

    symcrb derive derivations/hodges.py
    symcrb eval derivations/hodges.py --set c=3 --plot hodges.png
"""

import numpy as np
import sympy as sp
from sympy import stats

import symcrb as sc

theta = sp.Symbol("theta", real=True)
sigma, c = sp.symbols("sigma c", positive=True)
x = stats.Normal("x", theta, sigma)

problem = sc.Problem([x], [theta], select={(theta,): abs(x) > c, (): sc.otherwise})
estimator = {theta: x}
values = {"theta": np.linspace(0, 6, 25), "sigma": 1, "c": 2}

if __name__ == "__main__":
    cell = problem.given(theta)
    draft = {
        "alpha": "(c - theta) / sigma",
        "beta": "(-c - theta) / sigma",
        "p": "Phi(-alpha) + Phi(beta)",
        "r": "(phi(alpha) - phi(beta)) / p",
        "v": "1 + (alpha phi(alpha) - beta phi(beta)) / p - r^2",
    }
    for claim, truth in [
        ("p", cell.probability),
        ("v / sigma^2", cell.fim),
        ("sigma r", cell.bias(estimator)),
        ("p sigma^2 / v + (1 - p) theta^2", problem.bound().mse),
        (problem.bound(estimator).mse, problem.risk(estimator).mse),
    ]:
        print(sc.assert_verified(claim, truth, definitions=draft))
