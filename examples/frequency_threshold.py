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


def plot(curves, step, **options):
    snr = np.arange(-10, 4.1, step)
    values = {"A": 10 ** (snr / 20), "omega": 1, "phase": 0}
    sc.plot(curves, values, over="A", x=snr, xlabel="SNR per sample (dB)", **options)


_, (given, overall) = pyplot.subplots(1, 2, figsize=(12, 5), layout="constrained")
plot({"CRB": cell.bound(), "Barankin": cell.barankin_bound(points)}, 0.25, root=True, ax=given)
# At a high SNR, the MSL's rare outliers would need far more draws than this to converge.
plot({"MSL": cell.risk(msl)}, 2, root=True, ax=given, rtol=0.1, max_draws=1 << 14)
given.set_title("Given a detection")
plot({"MSE: a miss costs the frequency's square": problem.bound()}, 0.25, db=True, ax=overall)
plot({"MSSE: a miss costs nothing": problem.bound()}, 0.25, quantity="msse", db=True, ax=overall)
overall.set(title="The selective CRB over both cells", ylabel="dB")
pyplot.savefig(sys.argv[1] if len(sys.argv) > 1 else "frequency_threshold.png", dpi=90)
