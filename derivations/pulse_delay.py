"""The delay of a radar pulse after an energy detector, in seconds and behind a range gate.

A Gaussian pulse of width w arrives at time tau. The receiver takes N samples, T apart, from the
gate t0 on, in white noise of deviation sigma, and reports a target when their energy exceeds
g sigma^2. With m the samples' mean over sigma, lam = m'm and d = dm/dtau, detection has probability
Q_(N/2)(sqrt(lam), sqrt(g)), and it changes the information d'd to

    rho_1 d'd + (rho_2 - rho_1^2) (m'd)^2,  where rho_k = Q_(N/2 + k) / Q_(N/2).

The target here is about 15 km away, and the sweep takes it across the gate. The MSE charges a
missed target with the whole of tau^2, so give `symcrb eval` the option `--quantity msse` to see the
error of the delays that are reported.
"""

import numpy as np
import sympy as sp

import symcrb as sc

N, T, t0, w = 16, sp.Rational("1e-9"), sp.Rational("100e-6"), sp.Rational("2e-9")
tau = sp.Symbol("tau", real=True)
A, sigma, g = sp.symbols("A sigma g", positive=True)
pulse = sp.Matrix([A * sp.exp(-((t0 + k * T - tau) ** 2) / (2 * w**2)) for k in range(N)])
x = sc.GaussianVector("x", pulse, sigma**2 * sp.eye(N))

problem = sc.Problem([x], [tau], {(tau,): x.dot(x) > g * sigma**2, (): sc.otherwise})
values = {"tau": 100e-6 + np.linspace(1.3e-9, 13.3e-9, 7), "A": 1.5e-6, "sigma": 1e-6, "g": 30}

if __name__ == "__main__":
    cell, m = problem.given(tau), pulse / sigma
    d = m.diff(tau)
    Q = [sc.MarcumQ(N // 2 + k, sp.sqrt(m.dot(m)), sp.sqrt(g)) for k in range(3)]
    information = Q[1] / Q[0] * d.dot(d) + (Q[2] / Q[0] - (Q[1] / Q[0]) ** 2) * m.dot(d) ** 2
    known = {sigma: sp.Rational("1e-6"), A: sp.Rational("1.5e-6"), g: 30}
    for claim, truth in (Q[0], cell.probability), (information, cell.fim[0]):
        print(
            sc.assert_verified(claim.subs(known), truth.subs(known), ranges={tau: (t0, t0 + N * T)})
        )
