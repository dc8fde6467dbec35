"""Mean absolute errors of the sparsity estimators, in seeded simulations.

python -m benchmarks.sparsity
"""

from collections.abc import Callable

import numpy as np
import sympy as sp
from scipy import linalg
from sympy import stats
from tabulate import tabulate

import symcrb as sc

Draw = Callable[[np.random.Generator, int], np.ndarray]

SHARES = (0.6, 0.9)
SIGNALS: dict[str, Draw] = {
    "3": lambda rng, n: np.full(n, 3.0),
    "5": lambda rng, n: np.full(n, 5.0),
    "N(0, 10)": lambda rng, n: rng.normal(0, np.sqrt(10), n),
    "exponential, mean 10": lambda rng, n: rng.exponential(10, n),
    "exponential, mean 4": lambda rng, n: rng.exponential(4, n),
    "N(2, 1)": lambda rng, n: rng.normal(2, 1, n),
    "U(1, 1 + 2 pi)": lambda rng, n: rng.uniform(1, 1 + 2 * np.pi, n),
}
NOISES: dict[str, tuple[sp.Expr, Draw]] = {
    "normal": (stats.Normal("z", 0, 1), lambda rng, n: rng.normal(size=n)),
    "t5": (
        stats.StudentT("z", 5) / sp.sqrt(sp.Rational(5, 3)),
        lambda rng, n: rng.standard_t(5, n) / np.sqrt(5 / 3),
    ),
}
RUNS = {1000: 200, 10_000: 200, 100_000: 50}
SIGNAL_METHODS = {"fit": {}, "largest_atom": {"method": "largest_atom", "step": 0.5}}
CORRELATION_METHODS = ("fit", "largest_atom", "bayes")
COLUMNS = 100


def blocks(size: int, value: float) -> np.ndarray:
    block = value + (1 - value) * np.eye(size)
    return linalg.block_diag(*[block] * (COLUMNS // size))


def band(width: int) -> np.ndarray:
    """Correlations that fall in a straight line, to zero at this distance."""
    return linalg.toeplitz(np.maximum(1 - np.arange(COLUMNS) / width, 0))


MATRICES = {
    "identity": np.eye(COLUMNS),
    "blocks of 10 at 0.3": blocks(10, 0.3),
    "blocks of 20 at 0.5": blocks(20, 0.5),
    "blocks of 25 at 0.8": blocks(25, 0.8),
    "band of 3": band(3),
    "band of 10": band(10),
}


def signal_errors(noise: str, size: int, runs: int, **options: object) -> np.ndarray:
    """The mean absolute error of each model."""
    rng, (law, draw_noise) = np.random.default_rng(2012), NOISES[noise]

    def error(share: float, draw: Draw) -> float:
        data = np.where(rng.random(size) < share, 0, draw(rng, size)) + draw_noise(rng, size)
        return abs(sc.signal_sparsity(data, law, **options).share - share)

    models = [(share, draw) for share in SHARES for draw in SIGNALS.values()]
    return np.array([np.mean([error(*model) for _ in range(runs)]) for model in models])


def correlation_error(matrix: np.ndarray, rows: int, runs: int, method: str) -> float:
    rng, root = np.random.default_rng(2012), np.linalg.cholesky(matrix)
    share = np.mean(matrix[np.triu_indices(COLUMNS, 1)] == 0)
    tables = (rng.normal(size=(rows, COLUMNS)) @ root.T for _ in range(runs))
    return np.mean([abs(sc.correlation_sparsity(t, method=method).share - share) for t in tables])


def print_signal_table() -> None:
    table = []
    for size, runs in RUNS.items():
        for noise in NOISES:
            errors = [signal_errors(noise, size, runs, **o) for o in SIGNAL_METHODS.values()]
            table.append([size, runs, noise, *(f(e) for e in errors for f in (np.mean, np.max))])
    headers = [f"{method}, {part}" for method in SIGNAL_METHODS for part in ("mean", "worst")]
    print(tabulate(table, ["n", "runs", "noise", *headers], "github", ".3f"), end="\n\n")


def print_correlation_table() -> None:
    cases = [(rows, method) for rows in (100, 400) for method in CORRELATION_METHODS]
    table = [
        [name, *(correlation_error(matrix, rows, 40, method) for rows, method in cases)]
        for name, matrix in MATRICES.items()
    ]
    print(tabulate(table, ["matrix", *(f"{m}, n = {rows}" for rows, m in cases)], "github", ".3f"))


if __name__ == "__main__":
    print_signal_table()
    print_correlation_table()
