"""Time log Q and the gamma and count tails, and a Bessel density, through `kernel`, beside scipy.

python -m benchmarks.marcum
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import sympy as sp
from scipy import stats

import symcrb as sc
from benchmarks.kernels import nanoseconds
from benchmarks.timing import print_table
from benchmarks.warm import warm_up
from symcrb.compiler.kernels.tiers import repeatable
from symcrb.special import BinomialWindow, GammaWindow, PoissonWindow

HEADERS = ["case", "points", "kernel, in NumPy", "compiled", "SciPy", "times faster"]
rng = np.random.default_rng(0)
s, x, y = sp.symbols("s x y")


def row(case: str, ours: Callable[..., Any], theirs: Callable[..., Any], *args: Any) -> list[Any]:
    warm_up(lambda: ours(*args))
    before, after, peer = nanoseconds([repeatable()(ours), ours, theirs], args, rounds=3)
    return [case, f"{np.broadcast(*args).size:,}", before, after, peer, peer / after]


def marcum_rows() -> list[list[Any]]:
    ours = sc.kernel(sp.log(sc.MarcumQ(s, x, y)), [s, x, y])

    def theirs(nu: float, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return stats.ncx2.logsf(b * b, 2 * nu, a * a)

    small = [(1, 0, 10, size) for size in (100_000, 100, 1)]
    small += [(10, 0, 10, 10_000), (1, 0, 3, 10_000)]
    large = [(1, 995, 1005, 100)]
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


def density_rows() -> list[list[Any]]:
    density = sp.exp(-(x + y) / 2) * (x / y) ** (s / 4 - sp.S.Half) / 2
    ours = sc.kernel(density * sp.besseli(s / 2 - 1, sp.sqrt(x * y)), [x, s, y])
    rows = []
    for noncentrality, size in (5.0, 100_000), (3000.0, 100_000), (5.0, 1000), (5.0, 1):
        places = 6700 + noncentrality + 120 * rng.uniform(-4, 4, size)
        case = f"noncentrality {noncentrality:g}"
        rows.append(row(case, ours, stats.ncx2.pdf, places, 6700.0, noncentrality))
    return rows


if __name__ == "__main__":
    print_table("log Q beside scipy.stats.ncx2.logsf, ns a point", HEADERS, marcum_rows())
    print_table(
        "Logs of upper tails within 4 deviations, beside logsf, ns a point", HEADERS, tail_rows()
    )
    print_table(
        "The density at 6,700 degrees, beside ncx2.pdf, ns a point", HEADERS, density_rows()
    )
