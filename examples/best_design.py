"""Choose the sample times, and a threshold, that minimise a bound.

python examples/best_design.py [FILE.png]
"""

import sys

import numpy as np
import sympy as sp
from matplotlib import pyplot
from scipy import optimize
from sympy import stats

import symcrb as sc

# Six times at which to sample a decay, for the least CRB on its half-life.
height, rate, c = sp.symbols("height rate c", positive=True)
t, k = sp.IndexedBase("t"), sp.Symbol("k", integer=True)
y = stats.Normal("y", height * sp.exp(-rate * t[k]), 0.1)
decay = sc.Problem([sc.Sample(y, 6, index=k)], [rate], nuisance=[height])
half_life = decay.oracle_bound(target=sp.log(2) / rate)


def variance(times):
    return half_life.evaluate({"t": times, "height": 1, "rate": 1}).mse_trace


even = np.linspace(0, 3, 6)
best = optimize.minimize(variance, even, bounds=[(0, 5)] * 6)
print(f"times {np.sort(best.x).round(3)}: {best.fun:.4g}, against {variance(even):.4g} if even")

# The threshold with the least selective CRB, for a parameter that is usually small.
theta = sp.Symbol("theta", real=True)
x = stats.Normal("x", theta, 1)
problem = sc.Problem([x], [theta], select={(theta,): abs(x) > c, (): sc.otherwise})
usual = problem.bound().average({theta: stats.Laplace("prior", 0, 0.75)})
level = optimize.minimize_scalar(lambda c: usual.evaluate({"c": c}).mse_trace, bounds=(0.1, 4))
print(f"threshold {level.x:.3f}: {level.fun:.4g}")

_, (left, right) = pyplot.subplots(1, 2, figsize=(11, 4), layout="constrained")
grid = np.linspace(0, 3.2)
left.plot(grid, np.exp(-grid), color="grey")
left.plot(even, np.exp(-even), "x", label=f"even: CRB {variance(even):.4f}")
places, counts = np.unique(best.x.round(2), return_counts=True)
left.scatter(
    places,
    np.exp(-places),
    60 * counts,
    "none",
    edgecolors="C1",
    label=f"best, {counts.tolist()} samples at each: CRB {best.fun:.4f}",
)
left.set(xlabel="time", ylabel="mean", title="Sample times for a half-life")
left.legend()
sc.plot({"averaged": usual}, {"c": np.linspace(0.1, 4, 40)}, over="c", log=False, ax=right)
right.plot(level.x, level.fun, "o")
right.set_title("A threshold")
pyplot.savefig(sys.argv[1] if len(sys.argv) > 1 else "best_design.png", dpi=90)
