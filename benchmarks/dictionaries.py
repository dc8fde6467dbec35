"""The selective bound on dictionaries of real size, at the default rtol.

OMP_NUM_THREADS=1 python -m benchmarks.dictionaries [references] [rules]

The first table has the median of some seeds, and the scatter over them against the stated error.
"""

import sys
import time
import warnings

import numpy as np
import sympy as sp

import symcrb as sc
from benchmarks.timing import print_table

SEEDS = 8
# The rule, the shape, the number of true parameters, and sigma.
REFERENCES = [
    (sc.Threshold(0.7), (50, 100), 5, 0.2),
    (sc.Lasso(0.3), (20, 40), 3, 0.2),
    (sc.Lasso(0.6), (50, 100), 5, 0.3),
    (sc.Lasso(0.5), (128, 512), 10, 0.2),
    (sc.Lasso(0.5), (256, 1024), 10, 0.2),
]
RULES = [
    (sc.Largest(10), (50, 100), 5, 0.2, ""),
    (sc.OMP(8), (50, 100), 5, 0.3, ""),
    (sc.Stepwise(8), (50, 100), 5, 0.25, "sigma unknown"),
    (sc.Threshold(0.6), (30, 60), 3, 0.3, "complex"),
    (sc.Lasso(0.4), (30, 60), 3, 0.3, "complex"),
    (sc.Threshold(0.7), (50, 100), 5, 0.2, "biased"),
    (sc.Lasso(0.6), (50, 100), 5, 0.3, "biased"),
    (sc.Threshold(0.7), (50, 100), 5, 0.2, "as a function"),
]


def timed(rule, shape, true, noise, kind="", seed=0):
    generator, sigma = np.random.default_rng(1), sp.Symbol("sigma", positive=True)
    A = generator.standard_normal(shape)
    A = A + 1j * generator.standard_normal(shape) if kind == "complex" else A
    A /= np.linalg.norm(A, axis=0)
    select = (lambda x: abs(x @ A) > float(rule.c)) if kind == "as a function" else rule
    nuisance = [sigma] * (kind == "sigma unknown")
    problem = sc.linear_problem(A, sigma, select, true_support=range(true), nuisance=nuisance)
    values = {"theta": 1.0 * (np.arange(shape[1]) < true), "sigma": noise}
    start = time.process_time()
    result = problem.bound(sc.MSL if kind == "biased" else None).evaluate(values, seed=seed)
    return result, time.process_time() - start


def references():
    rows = []
    for case in REFERENCES:
        runs = [timed(*case, seed=seed) for seed in range(SEEDS if case[1][1] < 1000 else 3)]
        low, high, error, seconds = np.transpose(
            [(r.msse_trace, r.plug_in.msse_trace, r.error.msse_trace, t) for r, t in runs]
        )
        converged = f"{sum(result.converged for result, _ in runs)} of {len(runs)}"
        scatter = low.std(ddof=1) / np.sqrt(np.mean(error**2))
        medians = map(np.median, (low, high, seconds))
        rows.append([*case, *medians, seconds.max(), converged, scatter])
    headers = ["rule", "shape", "true", "sigma", "bound", "plug-in", "seconds", "slowest"]
    print_table("MSSE traces", [*headers, "converged", "scatter / error"], rows)


def rules():
    rows = []
    for case in RULES:
        result, seconds = timed(*case)
        rows.append(
            [*case, result.msse_trace, result.plug_in.msse_trace, seconds, result.converged]
        )
    headers = ["rule", "shape", "true", "sigma", "", "bound", "plug-in", "seconds", "converged"]
    print_table("Other rules, at one seed", headers, rows)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "sampling reached")  # the tables say so
    for rule in (sc.Threshold(0.7), sc.Lasso(0.3)):  # Numba compiles once, and keeps it on disk
        timed(rule, (30, 60), 1, 0.2)
    for part in sys.argv[1:] or ["references", "rules"]:
        {"references": references, "rules": rules}[part]()
