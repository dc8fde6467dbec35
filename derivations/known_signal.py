"""A known signal of unknown amplitude in white normal noise of unknown variance.

After Cevher, "Introduction to Estimation Theory: A Tutorial", which follows Poor. Crude unbiased
estimates, conditioned on the complete sufficient statistic, become the MVUEs. Two general claims
of the tutorial fail: that an exponential family's statistic is always complete, and that nothing
beats an efficient estimator's mean square error.
"""

import sympy as sp
from sympy import stats

import symcrb as sc

N = 3
mu, v = sp.Symbol("mu", real=True), sp.Symbol("v", positive=True)
s = sp.Matrix(sp.symbols(f"s_:{N}", positive=True))
y = sc.GaussianVector("y", mu * s, v * sp.eye(N))

problem = sc.Problem([y], [mu, v])
values = {"mu": 0.7, "v": 1.5, "s_0": 1, "s_1": 2, "s_2": 0.5}

if __name__ == "__main__":
    model, S = sc.Classical(problem), s.dot(s)
    assert model.complete
    amplitude = model.rao_blackwell(y[0] / s[0])
    noise = model.rao_blackwell((s[1] * y[0] - s[0] * y[1]) ** 2 / (s[0] ** 2 + s[1] ** 2))
    rss = (y - amplitude * s).dot(y - amplitude * s)
    for claim, truth in [
        (sp.Matrix([y.dot(y), s.dot(y)]), sp.Matrix(model.sufficient)),
        (sp.Matrix([s.dot(y) / S, rss / (N - 1)]), sp.Matrix([amplitude, noise])),
        (sp.Matrix([amplitude, rss / N]), sp.Matrix([model.ml[mu], model.ml[v]])),
        (sp.diag(v / S, 2 * v**2 / N), model.crb([mu, v])),
        (2 * v**2 / (N - 1), model.variance(noise)),
        (-v / N, model.mean(model.ml[v]) - v),
        ((2 * N - 1) * v**2 / N**2, model.mse(model.ml[v], v)),
    ]:
        print(sc.assert_verified(claim, truth))
    assert model.efficient(amplitude, mu) and model.unbiased(noise, v)

    # A curved family: this function of the sufficient statistic has mean zero, yet is not zero.
    theta = sp.Symbol("theta", positive=True)
    x = stats.Normal("x", theta, theta)
    pair = sc.Sample(x, 2)
    curved = sc.Classical(sc.Problem([pair], [theta]))
    total, squares = curved.sufficient
    assert curved.complete is None
    print(sc.assert_verified(curved.mean(2 * total**2 / 3 - squares), 0))

    # A biased estimate of a variance, with a smaller error than the efficient one.
    n = sp.Symbol("n", integer=True, positive=True)
    x = stats.Normal("x", 0, sp.sqrt(v))
    centred = sc.Classical(sc.Problem([sc.Sample(x, n)], [v]))
    (energy,) = centred.sufficient
    assert centred.efficient(energy / n, v)
    print(sc.assert_verified(2 * v**2 / (n + 2), centred.mse(energy / (n + 2), v)))
    print(sc.assert_verified(centred.mse(energy / (n + 2), v) < centred.crb(v)))
