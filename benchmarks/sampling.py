"""Sampling against plain NumPy on a noise sweep, and two workers against one on a long run.

OMP_NUM_THREADS=1 python -m benchmarks.sampling [sweep] [workers]
"""

import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import sympy as sp

import symcrb as sc
from benchmarks.timing import best_times, print_table

TRUE, THRESHOLD, SEEDS = [0, 4, 9], 0.95, 12
# The highest noise level and rtol. A short run among many rare cells is the hard case.
SWEEPS = [(0.4, 0.03), (0.6, 0.2)]
PLAIN_DRAWS, PLAIN_FEWEST = 1 << 18, 12

A = np.random.default_rng(7).standard_normal((7, 14))
A /= np.linalg.norm(A, axis=0)
THETA = np.isin(range(14), TRUE).astype(float)
BOUND = sc.linear_problem(
    A, sp.Symbol("sigma", positive=True), sc.Threshold(THRESHOLD), true_support=TRUE
).bound()


def plain_point(sigma, generator):
    """The MSSE trace, from the inverse sample covariance of the score in each cell."""
    noise = generator.standard_normal((PLAIN_DRAWS, 7)) @ A
    cells = ((np.abs(THETA @ A.T @ A + sigma * noise) > THRESHOLD) @ 2.0 ** np.arange(14)).astype(
        int
    )
    scores = np.ascontiguousarray(noise[:, TRUE].T) / sigma
    counts = np.bincount(cells)
    used = np.flatnonzero(counts >= PLAIN_FEWEST)  # rarer cells would only add to its variance
    means = [np.bincount(cells, s)[used] / counts[used] for s in scores]
    fims = np.empty((len(used), 3, 3))
    for i, j in zip(*np.triu_indices(3), strict=True):
        product = np.bincount(cells, scores[i] * scores[j])[used] / counts[used]
        fims[:, i, j] = fims[:, j, i] = product - means[i] * means[j]
    selected = used[:, None] >> np.array(TRUE) & 1
    return (
        counts[used] @ (np.einsum("kii->ki", np.linalg.inv(fims)) * selected).sum(1) / PLAIN_DRAWS
    )


def plain(sigmas, seed):
    generator = np.random.default_rng(seed)
    return [plain_point(sigma, generator) for sigma in sigmas]


def ours(sigmas, rtol, seed):
    return BOUND.evaluate({"theta": THETA, "sigma": sigmas}, seed=seed, rtol=rtol).msse_trace


def sweep():
    for top, rtol in SWEEPS:
        compare(np.geomspace(top / 8, top, 30), rtol)


def compare(sigmas, rtol):
    rivals = {"plain NumPy": partial(plain, sigmas), "symcrb": partial(ours, sigmas, rtol)}
    curves, seconds = {name: [] for name in rivals}, dict.fromkeys(rivals, 0.0)
    ours(
        sigmas[:2], 0.5, 0
    )  # imports and compilation are paid once, whatever the length of the run

    def keep(name, seed):
        curves[name].append(rivals[name](seed))

    for seed in range(SEEDS):
        for name, spent in best_times({n: partial(keep, n, seed) for n in rivals}, 1).items():
            seconds[name] += spent / SEEDS
    costs = {
        n: np.var(c, axis=0, ddof=1) / np.mean(c, axis=0) ** 2 * seconds[n]
        for n, c in curves.items()
    }
    base = costs["plain NumPy"]
    rows = [
        [name, seconds[name], cost.mean(), base.mean() / cost.mean(), np.median(base / cost)]
        for name, cost in costs.items()
    ]
    headers = ["", "seconds", "relative variance x seconds", "efficiency", "at the median point"]
    title = f"30 noise levels from {sigmas[0]:g} to {sigmas[-1]:g}, rtol {rtol}, {SEEDS} seeds"
    print_table(title, headers, rows)


def workers():
    rows, values = [], {"theta": THETA, "sigma": 0.4}
    for count in (1, 2):
        with ProcessPoolExecutor(count) as pool:
            BOUND.evaluate(values, rtol=0.5, executor=pool)  # starts the workers
            start = time.perf_counter()
            result = BOUND.evaluate(values, rtol=0.004, executor=pool)
            seconds = time.perf_counter() - start
        speed = rows[0][2] / seconds if rows else 1.0
        rows.append([count, f"{result.draws:,}", seconds, speed, repr(float(result.msse_trace))])
    print_table("One long run", ["workers", "draws", "seconds", "speed", "MSSE trace"], rows)


if __name__ == "__main__":
    for part in sys.argv[1:] or ["sweep", "workers"]:
        {"sweep": sweep, "workers": workers}[part]()
