"""The frequency of a complex sinusoid of any length N, after an energy detector.

x_k = A exp(j (omega k + varphi)) + w_k for k = 0..N-1, in circular noise of variance v, with the
amplitude and the phase as nuisance parameters. The ordinary CRB is 6 v / (A^2 N (N^2 - 1)).
Detection by energy multiplies the information on the frequency by Q_(N+1) / Q_N.
"""

import numpy as np
import sympy as sp

import symcrb as sc

k, N = sp.Symbol("k", integer=True), sp.Symbol("N", integer=True, positive=True)
omega, varphi = sp.symbols("omega varphi", real=True)
A, v, g = sp.symbols("A v g", positive=True)
x = sc.ComplexNormal("x", A * sp.exp(sp.I * (omega * k + varphi)), v)
signal = sc.Sample(x, N, index=k)
detected = signal.sum(abs(x) ** 2) > g

select = {(omega,): detected, (): sc.otherwise}
problem = sc.Problem([signal], [omega], select, nuisance=[A, varphi])
values = {"omega": 0.5, "varphi": 0, "A": np.linspace(0.2, 3, 15), "v": 1, "g": 14, "N": 8}

if __name__ == "__main__":
    cell = problem.given(omega)
    draft = {"a": "A sqrt(2 N / v)", "b": "sqrt(2 g / v)"}
    ranges = {A: (0, 5), v: (0.1, 10), g: (0, 100), N: (2, 64)}
    for claim, truth in [
        (r"\frac{6 v}{A^2 N (N^2 - 1)}", problem.oracle_bound().mse),
        ("Q_N(a, b)", cell.probability),
        (r"\frac{6 v}{A^2 N (N^2 - 1)} \frac{Q_N(a, b)}{Q_{N+1}(a, b)}", cell.crb),
    ]:
        print(sc.assert_verified(claim, truth, definitions=draft, ranges=ranges))
