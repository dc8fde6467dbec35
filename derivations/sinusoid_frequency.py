"""The frequency of a complex sinusoid, after an energy detector.

x_k = A exp(j (omega k + varphi)) + w_k for k = 0..N-1, in circular noise of variance v, with the
amplitude and the phase as nuisance parameters. The ordinary CRB is 6 v / (A^2 N (N^2 - 1)).
Detection by energy multiplies the information on the frequency by Q_(N+1) / Q_N.
"""

import numpy as np
import sympy as sp

import symcrb as sc

N = 8
omega, varphi = sp.symbols("omega varphi", real=True)
A, v, g = sp.symbols("A v g", positive=True)
mean = [A * sp.exp(sp.I * (omega * k + varphi)) for k in range(N)]
x = sc.ComplexGaussianVector("x", mean, v * sp.eye(N))
detected = sum(abs(entry) ** 2 for entry in x) > g

problem = sc.Problem([x], [omega], {(omega,): detected, (): sc.otherwise}, nuisance=[A, varphi])
values = {"omega": 0.5, "varphi": 0, "A": np.linspace(0.2, 3, 15), "v": 1, "g": 14}

if __name__ == "__main__":
    cell = problem.given(omega)
    draft = {"N": N, "a": "A sqrt(2 N / v)", "b": "sqrt(2 g / v)"}
    ranges = {A: (0, 5), v: (0.1, 10), g: (0, 100)}
    for claim, truth in [
        (r"\frac{6 v}{A^2 N (N^2 - 1)}", problem.oracle_bound().mse),
        ("Q_N(a, b)", cell.probability),
        (r"\frac{6 v}{A^2 N (N^2 - 1)} \frac{Q_N(a, b)}{Q_{N+1}(a, b)}", cell.crb),
    ]:
        print(sc.assert_verified(claim, truth, definitions=draft, ranges=ranges))
