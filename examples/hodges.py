"""The README's picture: hard thresholding of a normal mean.

python examples/hodges.py [FILE.png]
"""

import sys

import numpy as np
import sympy as sp
from sympy import stats

import symcrb as sc

theta = sp.Symbol("theta", real=True)
x = stats.Normal("x", theta, 1)
problem = sc.Problem([x], [theta], select={(theta,): abs(x) > 2, (): sc.otherwise})
curves = [problem.bound(), problem.risk(sc.MSL), problem.bound(sc.MSL), problem.oracle_bound()]
ax = sc.plot(curves, {"theta": np.linspace(0, 6, 61)}, over="theta", log=False)
ax.set_ylim(0, 4.6)
ax.figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "hodges.png", dpi=90)
