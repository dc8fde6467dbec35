"""A frequency, estimated after an energy detector, through its threshold SNR.

python examples/frequency_threshold.py [FILE.png]
"""

import sys

import numpy as np
import sympy as sp
from matplotlib import pyplot
from scipy import stats

import symcrb as sc

N = 16
omega, phase = sp.symbols("omega phase", real=True)
A, k = sp.Symbol("A", positive=True), sp.Symbol("k", integer=True)
x = sc.ComplexNormal("x", A * sp.exp(sp.I * (omega * (k - sp.Rational(N - 1, 2)) + phase)), 1)
signal = sc.Sample(x, N, index=k)
detected = signal.sum(abs(x) ** 2) > round(stats.gamma(N).isf(0.1), 2)  # 10% false alarms
problem = sc.Problem([signal], [omega], {(omega,): detected, (): sc.otherwise}, nuisance=[A, phase])
cell = problem.given(omega)

sidelobes = 2 * np.pi / N * np.r_[-7.5:-1, 1.5:8]
points = [{omega: omega + step, A: A / 4} for step in sidelobes]  # faint, so hard to rule out
msl = sc.MSL(within={omega: (1 - sp.pi, 1 + sp.pi)})
snr = np.arange(-12, 5, 2)
values = {"A": 10 ** (snr / 20), "omega": 1, "phase": 0}

axis = {"over": "A", "x": snr, "xlabel": "SNR a sample, dB"}

_, (given, overall) = pyplot.subplots(1, 2, figsize=(12, 5), layout="constrained")
curves = {"CRB": cell.bound(), "Barankin": cell.barankin_bound(points), "MSL": cell.risk(msl)}
# At a high SNR, the MSL's rare outliers would need far more draws than this to converge.
sc.plot(curves, values, ax=given, max_draws=4096, **axis)
given.set_title("Given a detection")
for quantity in ("mse", "msse"):
    sc.plot({quantity.upper(): problem.bound()}, values, quantity=quantity, ax=overall, **axis)
overall.set(title="The overall CRB: a miss costs the frequency's square, or nothing", ylabel="")
pyplot.savefig(sys.argv[1] if len(sys.argv) > 1 else "frequency_threshold.png", dpi=90)
