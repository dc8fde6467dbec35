"""Time log Q and the gamma and count tails through `kernel`, beside scipy.

python -m benchmarks.marcum
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import sympy as sp
from scipy import stats

import symcrb as sc
from benchmarks.timing import best_times, print_table
from symcrb.special import BinomialWindow, GammaWindow, PoissonWindow

HEADERS = ["case", "points", "symcrb, ns a point", "scipy, ns a point", "scipy / symcrb"]
rng = np.random.default_rng(0)
s, x, y = sp.symbols("s x y")


def row(case: str, ours: Callable[..., Any], theirs: Callable[..., Any], *args: Any) -> list[Any]:
    size = np.broadcast(*args).size
    times = best_times({"ours": lambda: ours(*args), "theirs": lambda: theirs(*args)}, rounds=3)
    each = [1e9 * seconds / size for seconds in times.values()]
    return [case, f"{size:,}", *each, times["theirs"] / times["ours"]]


def marcum_rows() -> list[list[Any]]:
    ours = sc.kernel(sp.log(sc.MarcumQ(s, x, y)), [s, x, y])

    def theirs(nu: float, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return stats.ncx2.logsf(b * b, 2 * nu, a * a)

    small = [(1, 0, 10, size) for size in (1, 100, 1000, 10_000, 100_000)]
    small += [(nu, 0, 10, 10_000) for nu in (0.5, 2.5, 10)]
    small += [(1, 0, 3, 10_000), (1, 5, 10, 10_000)]
    large = [(1, 995, 1005, size) for size in (1, 100, 10_000)]
    return [
        row(f"order {nu}, a and b in [{lo}, {hi}]", ours, theirs, nu, *rng.uniform(lo, hi, (2, n)))
        for nu, lo, hi, n in small + large
    ]


def tail_rows() -> list[list[Any]]:
    gamma = sc.kernel(GammaWindow(0, s, x, sp.oo), [x, s])
    poisson = sc.kernel(PoissonWindow(0, s, x + 1, sp.oo), [x, s])
    binomial = sc.kernel(BinomialWindow(0, s, y, x + 1, sp.oo), [x, s, y])
    rows = []
    for mean in (30, 1e6):
        cuts = mean + np.sqrt(mean) * rng.uniform(-4, 4, 10_000)
        rows += [
            row(f"gamma, mean {mean:g}", gamma, stats.gamma.logsf, cuts, mean),
            row(f"Poisson, mean {mean:g}", poisson, stats.poisson.logsf, cuts // 1, mean),
            row(f"binomial, mean {mean:g}", binomial, stats.binom.logsf, cuts // 1, 4 * mean, 0.25),
        ]
    return rows


if __name__ == "__main__":
    print_table("log Q beside scipy.stats.ncx2.logsf", HEADERS, marcum_rows())
    print_table("Logs of upper tails within 4 deviations, beside logsf", HEADERS, tail_rows())
