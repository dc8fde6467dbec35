"""Two directions from 100 snapshots of 8 sensors, after MDL has counted the sources.

Snapshot k is A s_k plus white circular noise, and each s_k is unknown: the deterministic model.
The ordinary bound is that of Stoica and Nehorai, "MUSIC, Maximum Likelihood, and Cramer-Rao Bound".
The rule is that of Wax and Kailath, "Detection of Signals by Information Theoretic Criteria".
"""

import numpy as np
import sympy as sp

import symcrb as sc

SENSORS, SNAPSHOTS = 8, 100
k = sp.Symbol("k", integer=True)
w = sp.symbols("w_:2", real=True)  # phase steps from one sensor to the next
v = sp.Symbol("v", positive=True)
S = sp.IndexedBase("S", complex=True)
A = sp.Matrix(SENSORS, 2, lambda m, i: sp.exp(sp.I * m * w[i]))
x = sc.ComplexGaussianVector("x", A * sp.Matrix([S[k, 0], S[k, 1]]), v * sp.eye(SENSORS))


def mdl(snapshots):
    """Whether each draw has at least one source, and at least two."""
    snapshots = snapshots.reshape(len(snapshots), SNAPSHOTS, SENSORS)
    rising = np.linalg.eigvalsh(snapshots.mT @ snapshots.conj())
    noisy = np.arange(1, SENSORS + 1)  # how many eigenvalues are taken for noise
    spread = noisy * np.log(rising.cumsum(axis=1) / noisy) - np.log(rising).cumsum(axis=1)
    sources = SENSORS - noisy
    length = SNAPSHOTS * spread + sources * (2 * SENSORS - sources) * np.log(SNAPSHOTS) / 2
    return sources[length.argmin(axis=1), None] > np.arange(2)


snapshots = sc.Sample(x, SNAPSHOTS, index=k)
problem = sc.Problem([snapshots], w, select=mdl, nuisance=[S[k, 0], S[k, 1], v])
signals = np.exp(2j * np.pi * np.random.default_rng(0).random((SNAPSHOTS, 2))) * [1, 0.39]
values = {"w_0": 0.3, "w_1": 0.9, "v": 1, "S": signals}

if __name__ == "__main__":
    steering = np.exp(1j * np.outer(np.arange(SENSORS), [0.3, 0.9]))
    slopes = 1j * np.arange(SENSORS)[:, None] * steering
    across = slopes - steering @ np.linalg.pinv(steering) @ slopes
    published = np.linalg.inv(2 * ((across.conj().T @ across) * (signals.conj().T @ signals)).real)
    oracle = problem.oracle_bound().evaluate(values).mse
    print(sc.assert_verified(sp.Matrix(published).evalf(9), sp.Matrix(oracle)))

    # The cell of two sources, by a simulation of the scores that the signals leave.
    noise = np.random.default_rng(1).normal(0, 0.5**0.5, (8000, SNAPSHOTS, SENSORS, 2)) @ [1, 1j]
    both = mdl(signals @ steering.T + noise)[:, 1]
    scores = 2 * (signals.conj() * (noise @ across.conj())).real.sum(axis=1)
    scores = np.c_[scores, (np.abs(noise) ** 2).sum(axis=(1, 2))][both]
    simulated = np.linalg.inv(np.cov(scores.T)).diagonal()[:2]
    cell = problem.given(*w).evaluate(values)
    ours, error = cell.crb.diagonal(), cell.error.crb.diagonal()
    assert (abs(ours - simulated) < 4 * np.hypot(error, simulated * (2 / both.sum()) ** 0.5)).all()
    assert abs(cell.probability - both.mean()) < 4 * np.hypot(
        cell.error.probability, 0.5 / 8000**0.5
    )
    print(f"two sources: probability {cell.probability:.2f}, CRB {ours}, simulated {simulated}")
