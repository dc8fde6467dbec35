"""The trade-off between what the output tells about a gain and the regret of not knowing it.

Usage: python examples/mismatch_tradeoff.py [mismatch_tradeoff.png]
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
import sympy as sp
from sympy import stats

import symcrb as sc

a, b = sp.symbols("a b", positive=True)
SNR = 10
inputs = {"Gaussian": stats.Normal("x", 0, 1), "BPSK": stats.Rademacher("x")}
gains = np.linspace(0.04, 1, 97)

figure, axes = plt.subplots(1, 2, figsize=(12, 4.5), sharey=True, layout="constrained")
for ax, (name, source) in zip(axes, inputs.items(), strict=True):
    found = sc.Mismatch(source, a, b, sp.Rational(1, SNR)).evaluate({"a": gains})
    information, scalar = found.output_information, found.regret_scalar
    ax.plot(gains, information, label="output information $J_Y$")
    ax.plot(gains, scalar, label=r"regret scalar $\rho$")
    ax.plot(gains, (scalar + 1) * information, "k:", label=r"$(\rho + 1)\,J_Y$")
    ax.set(title=f"{name} input at 10 dB", xlabel="gain $a$", xlim=(0, 1), ylim=(0, 11))
    ax.grid(alpha=0.3)
axes[0].axvline(SNR**-0.5, color="tab:green", lw=1, label=r"best gain, $1/\sqrt{10}$")
axes[0].axvline(0.35, color="tab:red", lw=1, ls="--", label="published best gain, 0.35")
axes[0].legend(loc=(0.45, 0.52))
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "mismatch_tradeoff.png", dpi=120)
