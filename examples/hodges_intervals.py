"""Hodges' estimator as n grows: its scaled risk, and the coverage of the usual 95% interval.

Usage: python examples/hodges_intervals.py [hodges_intervals.png]
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
import sympy as sp
from sympy import stats

import symcrb as sc

theta, c, n = sp.Symbol("theta", real=True), *sp.symbols("c n", positive=True)
sample = sc.Sample(stats.Normal("x", theta, 1), n)
problem = sc.Problem([sample], [theta], {(theta,): abs(sample.mean) > c, (): sc.otherwise})
estimator = {theta: sample.mean}
risk = problem.risk(estimator)
interval = sc.ConfidenceInterval(problem, estimator, {(theta,): 1.96 / sp.sqrt(n), (): 0})

figure, (left, right) = plt.subplots(1, 2, figsize=(12, 4.5), layout="constrained")
thetas = np.linspace(1e-6, 1.5, 1500)  # both curves are even, and the coverage jumps at zero
for size in (5, 50, 500, 5000):
    known = {"n": size, "c": size**-0.25}
    worst, lowest = sc.worst_risk(problem, estimator, known), interval.infimum(known)
    scaled = size * risk.evaluate({"theta": thetas, **known}).mse_trace
    (curve,) = left.plot(thetas, scaled, label=f"n = {size}")
    left.plot(abs(worst.at), size * worst.mse_trace, "o", color=curve.get_color())
    coverage = interval.evaluate({"theta": thetas, **known}).coverage
    right.plot(thetas, coverage, label=f"n = {size}, infimum {lowest.coverage:.2f}")

left.axhline(1, color="black", linestyle=":", label="sample mean")
left.set(xlabel=r"$\theta$", ylabel=r"$n \times$ MSE", title="Scaled risk, with its supremum")
right.axhline(0.95, color="black", linestyle=":", label="nominal")
right.set(
    xlabel=r"$\theta$", ylabel="coverage", title=r"Coverage of the usual interval, $\theta > 0$"
)
left.legend()
right.legend(loc="lower right")
figure.suptitle(r"Hodges' estimator with threshold $n^{-1/4}$")
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "hodges_intervals.png", dpi=120)
