"""The winner's curse: z-scores that pass a genome-wide threshold overstate their effects.

python examples/winners_curse.py [FILE.png]
"""

import sys

import numpy as np
import sympy as sp
from matplotlib import pyplot
from sympy import stats

import symcrb as sc

THRESHOLD = 5.45  # a two-sided p-value of 5e-8
theta = sp.Symbol("theta", real=True)
z = stats.Normal("z", theta, 1)
problem = sc.Problem([z], [theta], {(theta,): abs(z) > THRESHOLD, (): sc.otherwise})
print(problem.fit({"z": 5.6}).table(estimator=sc.CML))

_, (left, right) = pyplot.subplots(1, 2, figsize=(11, 4.5), layout="constrained")
scores = THRESHOLD + np.geomspace(1e-3, 4, 200)
fit = problem.fit({"z": scores})
left.fill_between(scores, *fit.interval(theta), alpha=0.25, label="selective 95% interval")
left.plot(scores, fit.estimate(sc.CML), label="CML")
left.plot(scores, scores, "C1", label="z, with its naive 95% interval")
left.plot(scores, scores[:, None] + [-1.96, 1.96], "C1--", linewidth=1)
left.set(xlabel="observed z", ylabel="effect", title=f"After passing |z| > {THRESHOLD}")
left.legend()

# Each row is many studies of one effect. Those that miss the threshold have no interval.
effects = np.linspace(3, 8, 11)[:, None]
studies = effects + np.random.default_rng(0).standard_normal((len(effects), 20_000))
fit = problem.fit({"z": studies})
(low, high), passed = fit.interval(theta), fit.mask[..., 0]
covers = {"selective": (low < effects) & (effects < high), "naive": abs(studies - effects) < 1.96}
for name, covered in covers.items():
    right.plot(effects, np.mean(covered, axis=1, where=passed), "o-", label=name)
right.axhline(0.95, color="grey", linewidth=1, zorder=0)
right.set(xlabel="true effect", ylabel="coverage", title="Among the studies that pass")
right.legend()
pyplot.savefig(sys.argv[1] if len(sys.argv) > 1 else "winners_curse.png", dpi=90)
