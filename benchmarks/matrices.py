"""From declaration to number, for matrix expressions and for long lists.

Each case is a fresh process, after its imports, so that none gains from a cache. Writing the
model's expressions is sympy's work, and is timed apart.
"""

import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import sympy as sp
from sympy import stats

from benchmarks.timing import print_table
from symcrb import ComplexGaussianVector, GaussianVector, Problem, Sample, otherwise

A, alpha, omega, phase, r = sp.symbols("A alpha omega phase r", real=True)
v, i, j = sp.Symbol("v", positive=True), *sp.symbols("i j")


def oracle(observations, params, values, nuisance=()):
    return Problem(observations, params, nuisance=nuisance).oracle_bound().evaluate(values).mse


def sources(sensors, count, listed, apart=0.45):
    w = sp.symbols(f"w:{count}", real=True)
    steering = sp.ImmutableMatrix(sensors, count, lambda k, m: sp.exp(sp.I * k * w[m]))
    real, imaginary = (
        sp.Matrix(
            count, count, lambda k, m, c=c: sp.Symbol(f"{c}{min(k, m)}{max(k, m)}", real=True)
        )
        for c in "rq"
    )
    signs = sp.Matrix(count, count, lambda k, m: sp.sign(m - k))
    P = sp.ImmutableMatrix(real + sp.I * signs.multiply_elementwise(imaginary))
    if listed:
        cov = steering * P * steering.H + v * sp.eye(sensors)
    else:
        cov = sp.MatAdd(sp.MatMul(steering, P, sp.Adjoint(steering)), v * sp.Identity(sensors))
    values = {s: 2 if s in real.diagonal() else 0.2 for s in P.free_symbols}
    values |= {angle: 0.45 * m - 1 for m, angle in enumerate(w)} | {v: 0.5, w[1]: apart - 1}
    nuisance = [*sp.ordered(P.free_symbols), v]
    return lambda: oracle(
        [Sample(ComplexGaussianVector("x", [0] * sensors, cov), 100)], w, values, nuisance
    )


def autoregression(size, listed):
    cov = sp.FunctionMatrix(size, size, sp.Lambda((i, j), v * r ** abs(i - j) / (1 - r**2)))
    if listed:
        cov = sp.Matrix(size, size, lambda k, m: v * r ** abs(k - m) / (1 - r**2))
    return lambda: oracle([GaussianVector("x", [A] * size, cov)], [A, r, v], {A: 1, r: 0.6, v: 2})


def sinusoid(size, detector):
    params = (A, alpha, omega, phase)
    mean = [A * sp.exp(-alpha * k) * sp.cos(omega * k + phase) for k in range(size)]
    cov, x = v * sp.eye(size), [sp.Symbol(f"x_{k}", real=True) for k in range(size)]
    values, select = {A: 1, alpha: 0.01, omega: 0.7, phase: 0.3, v: 0.5}, None
    if detector == "energy":
        select = {params: sp.Add(*(entry**2 for entry in x)) > size / 2 + 20, (): otherwise}
    if detector == "filter":
        output = sp.Add(*map(sp.Mul, np.cos(0.7 * np.arange(size)), x))
        select = {params: output > 45, (): otherwise}
    return lambda: (
        Problem([GaussianVector("x", mean, cov)], params, select).bound().evaluate(values).mse
    )


def pixels(side):
    spots = {(k, m): (k - alpha) ** 2 + (m - omega) ** 2 for k in range(side) for m in range(side)}
    counts = [stats.Poisson(f"n_{k}_{m}", v + A * sp.exp(-d / 4)) for (k, m), d in spots.items()]
    values = {alpha: side / 2, omega: side / 2 - 0.3, A: 50, v: 2}
    return lambda: oracle(counts, [alpha, omega], values, [A, v])


def logistic(count):
    beta, design = sp.symbols("b:4", real=True), np.random.default_rng(0).normal(size=(count, 4))
    rows = [stats.Bernoulli(f"y{k}", 1 / (1 + sp.exp(-row @ beta))) for k, row in enumerate(design)]
    return lambda: oracle(rows, beta, dict(zip(beta, [1, -0.5, 0.3, 0], strict=True)))


CASES = {
    "16 sensors, 5 correlated sources": (sources, 16, 5, False),
    "the same, multiplied out": (sources, 16, 5, True),
    **{
        f"multiplied out, two sources {apart:g} apart": (sources, 16, 5, True, apart)
        for apart in (1e-2, 1e-9, 0)
    },
    "AR(1), 100 samples": (autoregression, 100, False),
    "the same, listed": (autoregression, 100, True),
    "AR(1), 1,000 samples": (autoregression, 1000, False),
    **{
        f"damped sinusoid, {size:,} listed{name}": (sinusoid, size, detector)
        for size in (256, 1024)
        for detector, name in [
            ("", ""),
            ("energy", ", energy detector"),
            ("filter", ", matched filter"),
        ]
    },
    "7 x 7 Poisson pixels": (pixels, 7),
    "15 x 15 Poisson pixels": (pixels, 15),
    "200 Bernoulli rows": (logistic, 200),
}


def seconds(name):
    write, *args = CASES[name]
    start = time.process_time()
    evaluate = write(*args)
    written = time.process_time()
    assert np.isfinite(evaluate()).all()
    return written - start, time.process_time() - written


if __name__ == "__main__":
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        rows = [(name, *found) for name, found in zip(CASES, pool.map(seconds, CASES), strict=True)]
    print_table("CPU seconds", ["Model", "sympy writes it", "Declaration to bound"], rows)
