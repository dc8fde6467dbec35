"""Indexed samples, from declaration to number; and their FIM beside hand-written NumPy.

Each time from declaration is that of a fresh process, after its imports.
"""

import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

import numpy as np
import sympy as sp
from sympy import stats
from timing import best_times, print_table

from symcrb import Problem, Sample

k, N = sp.Symbol("k", integer=True), sp.Symbol("N", integer=True, positive=True)
A, sigma, floor = sp.symbols("A sigma floor", positive=True)
decay, omega, phi, u, v = sp.symbols("decay omega phi u v", real=True)
t, X = sp.IndexedBase("t"), sp.IndexedBase("X")
Case = tuple[Problem, dict[Any, Any]]


def sinusoid(n: int, time_of: sp.Expr = k) -> Case:
    x = stats.Normal("x", A * sp.exp(-decay * time_of) * sp.cos(omega * time_of + phi), sigma)
    problem = Problem([Sample(x, N, index=k)], [A, decay, omega, phi])
    return problem, {A: 1, decay: 2 / n, omega: 0.7, phi: 0.3, sigma: 0.5, N: n}


def uneven_sinusoid(n: int) -> Case:
    problem, values = sinusoid(n, t[k])
    return problem, values | {"t": np.random.default_rng(0).uniform(0, n, n)}


def pixels(n: int) -> Case:
    def share(offset: sp.Expr) -> sp.Expr:
        low, high = (sp.erf((offset + half) / (sigma * sp.sqrt(2))) for half in (-0.5, 0.5))
        return (high - low) / 2

    count = stats.Poisson("y", A * share(X[k, 0] - u) * share(X[k, 1] - v) + floor)
    problem = Problem([Sample(count, N, index=k)], [u, v], nuisance=[A, floor, sigma])
    side = round(n**0.5)
    grid = np.indices((side, side)).reshape(2, -1).T - side // 2
    return problem, {"X": grid, u: 0.2, v: -0.1, A: 1000, floor: 10, sigma: 1.3}


def logistic(n: int) -> Case:
    weights = sp.symbols("beta_:5", real=True)
    y = stats.Bernoulli("y", 1 / (1 + sp.exp(-sum(w * X[k, j] for j, w in enumerate(weights)))))
    rows = np.random.default_rng(0).normal(size=(n, len(weights)))
    return Problem([Sample(y, N, index=k)], weights), {"X": rows} | dict.fromkeys(weights, 0.4)


def sinusoid_by_hand(values: dict[Any, Any]) -> np.ndarray:
    times = values["t"]
    envelope, angle = np.exp(-values[decay] * times), values[omega] * times + values[phi]
    cos, sin = envelope * np.cos(angle), envelope * np.sin(angle)
    slopes = np.array([cos, *(-values[A] * s for s in (times * cos, times * sin, sin))])
    return slopes @ slopes.T / values[sigma] ** 2


def logistic_by_hand(values: dict[Any, Any]) -> np.ndarray:
    rows = values["X"]
    p = 1 / (1 + np.exp(-rows @ np.full(rows.shape[1], 0.4)))
    return (rows.T * (p * (1 - p))) @ rows


CASES = [
    ("damped sinusoid", sinusoid, [256, 1024, 10**6]),
    ("damped sinusoid, uneven times", uneven_sinusoid, [256, 1024, 10**4, 10**5, 10**6]),
    ("Poisson pixels", pixels, [15**2, 100**2]),
    ("logistic regression", logistic, [200, 10**4, 10**5, 10**6]),
]


def seconds(declare: Any, n: int) -> list[float]:
    """From the declaration, and for a second point."""
    start = time.process_time()
    problem, values = declare(n)
    bound = problem.oracle_bound()
    bound.evaluate(values)
    first = time.process_time()
    bound.evaluate(values)
    return [first - start, time.process_time() - first]


def fresh(declare: Any, n: int) -> list[float]:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(seconds, declare, n).result()


def beside_numpy(name: str, declare: Any, by_hand: Any) -> list[Any]:
    problem, values = declare(10**5)
    cell = problem.given(*problem.params)
    rivals = {"ours": lambda: cell.evaluate(values).fim, "theirs": lambda: by_hand(values)}
    expected = by_hand(values)
    scale = np.sqrt(np.outer(*[np.diag(expected)] * 2))
    assert (np.abs(rivals["ours"]() - expected) < 1e-9 * scale).all()
    ours, theirs = best_times(rivals).values()
    return [name, 1000 * ours, 1000 * theirs, ours / theirs]


if __name__ == "__main__":
    print_table(
        "The oracle bound",
        ["model", "members", "from declaration (s)", "again (s)"],
        [[name, f"{n:,}", *fresh(declare, n)] for name, declare, sizes in CASES for n in sizes],
    )
    print_table(
        "The FIM of 100,000 members, once derived",
        ["model", "symcrb (ms)", "NumPy (ms)", "ratio"],
        [
            beside_numpy("damped sinusoid, uneven times", uneven_sinusoid, sinusoid_by_hand),
            beside_numpy("logistic regression", logistic, logistic_by_hand),
        ],
    )
