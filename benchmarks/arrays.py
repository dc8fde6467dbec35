"""Sums over arrays, beside the same FIM in hand-written NumPy. Run: python -m benchmarks.arrays"""

import tracemalloc
from functools import partial

import numpy as np
import sympy as sp

from benchmarks.timing import best_times, print_table
from symcrb import kernel
from symcrb.compiler.kernels import Program, bind, symbols_of

k, N = sp.symbols("k N", integer=True)
t, X = sp.IndexedBase("t"), sp.IndexedBase("X")
rng = np.random.default_rng(0)


def information(weight, slopes):
    size = len(slopes)
    return sp.Matrix(size, size, lambda i, j: sp.Sum(weight * slopes[i] * slopes[j], (k, 0, N - 1)))


def damped_sinusoid(count):
    params = A, d, omega, phi = sp.symbols("A d omega phi")
    mean = A * sp.exp(-d * k) * sp.cos(omega * k + phi)

    def by_hand(A, d, omega, phi, N):
        k = np.arange(N, dtype=float)
        envelope, phase = np.exp(-d * k), omega * k + phi
        cosine, sine = envelope * np.cos(phase), -A * envelope * np.sin(phase)
        slopes = np.array([cosine, -A * k * cosine, k * sine, sine])
        return slopes @ slopes.T

    values = {"A": 1.5, "d": 2 / count, "omega": 0.7, "phi": 0.3, "N": count}
    return information(1, [mean.diff(p) for p in params]), by_hand, values


def decay(count):
    params = a, b, c = sp.symbols("a b c")
    rate = a * sp.exp(-b * t[k]) + c

    def by_hand(a, b, c, t):
        shape = np.exp(-b * t)
        slopes = np.array([shape, -a * t * shape, np.ones(len(t))])
        return (slopes / (a * shape + c)) @ slopes.T

    values = {"a": 20.0, "b": 0.7, "c": 2.0, "t": rng.uniform(0, 5, count)}
    return information(1 / rate, [rate.diff(p) for p in params]), by_hand, values


def logistic(columns, count):
    params = sp.symbols(f"b:{columns}")
    odds = sp.exp(sum(b * X[k, j] for j, b in enumerate(params)))

    def by_hand(X, **b):
        chance = 1 / (1 + np.exp(-X @ np.array(list(b.values()))))
        return (X.T * (chance * (1 - chance))) @ X

    values = {b.name: rng.normal(0, 0.5) for b in params}
    values["X"] = rng.standard_normal((count, columns))
    return information(odds / (1 + odds) ** 2, [X[k, j] for j in range(columns)]), by_hand, values


CASES = {
    "damped sinusoid, 4 unknowns": damped_sinusoid,
    "Poisson decay, 3 unknowns": decay,
    "logistic regression, 3 columns": partial(logistic, 3),
    "logistic regression, 10 columns": partial(logistic, 10),
}


def as_problems_do(fim):
    """Check the values, and judge each entry against the diagonal."""
    args, step = sorted(symbols_of(fim), key=str), fim.rows + 1
    program = Program(list(fim), args)
    diagonals = {at: (at // fim.rows * step, at % fim.rows * step) for at in range(len(fim))}

    def evaluate(values):
        arrays = bind(args, values, arrays=program.arrays).values()
        return program.settle(*arrays, diagonals=diagonals)[0]

    return evaluate


def peak_megabytes(work):
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def row(name, count, fim, by_hand, values):
    rivals = {
        "sums": partial(as_problems_do(fim), values),
        "NumPy": partial(by_hand, **values),
        "each entry": partial(kernel(fim), **values),
    }
    np.testing.assert_allclose(rivals["sums"](), rivals["NumPy"]().ravel(), rtol=1e-4)
    ours, theirs, strict = best_times(rivals, 15 if count < 10**6 else 3).values()
    memory = map(peak_megabytes, (rivals["sums"], rivals["NumPy"]))
    return [name, f"{count:,}", 1e3 * ours, 1e3 * theirs, ours / theirs, *memory, 1e3 * strict]


def cancelling():
    omega = sp.Symbol("omega")
    total = kernel(sp.Sum(sp.cos(omega * k), (k, 0, N - 1)))
    times = best_times({n: partial(total, omega=0.7, N=n) for n in (10**4, 10**5, 10**6)}, 3)
    rows = [[f"{count:,}", 1e3 * seconds] for count, seconds in times.items()]
    print_table("The sum of cos(0.7 k), which cancels", ["terms", "ms"], rows)


def matrices():
    size = sp.Symbol("n")
    R, D = sp.MatrixSymbol("R", size, size), sp.MatrixSymbol("D", size, size)
    trace, rows = kernel(sp.Trace(R.I * D * R.I * D)), []

    def by_hand(R, D):
        solved = np.linalg.solve(R, D)
        return (solved * solved.T).sum()

    for n in (16, 100, 300):
        root, change = rng.standard_normal((2, n, n))
        values = {"R": root @ root.T / n + np.eye(n), "D": change + change.T}
        rivals = {"kernel": partial(trace, **values), "NumPy": partial(by_hand, **values)}
        rows.append([n, *(1e3 * seconds for seconds in best_times(rivals).values())])
    print_table("tr(inv(R) D inv(R) D)", ["rows", "kernel, ms", "NumPy, ms"], rows)


if __name__ == "__main__":
    rows = [row(name, n, *case(n)) for name, case in CASES.items() for n in (10**4, 10**5, 10**6)]
    headers = ["FIM", "members", "ms", "NumPy, ms", "ratio", "MB", "NumPy, MB", "sc.kernel, ms"]
    print_table("The sums of a FIM", headers, rows)
    cancelling()
    matrices()
