"""An exponential observation whose rate has an exponential prior.

After Cevher, "Introduction to Estimation Theory: A Tutorial", which follows Poor. One slide calls
the posterior mode the MMAE estimator. It is the MAP estimator, and the two differ.
"""

import sympy as sp
from sympy import stats

import symcrb as sc

theta, alpha = sp.symbols("theta alpha", positive=True)
problem = sc.Problem([stats.Exponential("y", theta)], [theta])
values = {"theta": 1}

if __name__ == "__main__":
    bayes = sc.Bayes(problem, {theta: stats.Exponential("prior", alpha)})
    (y,) = problem.observations
    b, T0 = alpha + y, -1 - sp.LambertW(-1 / (2 * sp.E), -1)
    for claim, truth in [
        (b**2 * theta * sp.exp(-b * theta), bayes.posterior),
        (sp.Matrix([2 / b, T0 / b, 1 / b]), sp.Matrix([bayes.mmse, bayes.mmae, bayes.map])),
    ]:
        print(sc.assert_verified(claim, truth, assume=y > 0))
    for claim, estimator in [
        (2 / (3 * alpha**2), "mmse"),
        (T0**2 / (2 * alpha * (1 + T0)), "mmae"),
        (1 / alpha**2, "map"),
    ]:
        print(sc.assert_verified(claim, bayes.risk(estimator).formula))
    assert sc.verify(bayes.map, bayes.mmae, assume=y > 0).status == "refuted"
