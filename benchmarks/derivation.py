"""Deriving a normal cell's probability and FIM, beside `sympy.integrate` on the same integrals.

Each run is a fresh process, after its imports, so that neither side gains from a cache.
"""

import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import sympy as sp
from sympy import stats
from tabulate import tabulate

from symcrb import Problem, otherwise

theta, y = sp.symbols("theta y", real=True)
sigma, c = sp.symbols("sigma c", positive=True)
x = stats.Normal("x", theta, sigma)
CASES = {
    "x > c": (x > c, [(c, sp.oo)], [theta]),
    "|x| > c": (abs(x) > c, [(-sp.oo, -c), (c, sp.oo)], [theta]),
    "|x| <= c": (abs(x) <= c, [(-c, c)], [theta]),
    "|x| > c, sigma unknown too": (abs(x) > c, [(-sp.oo, -c), (c, sp.oo)], [theta, sigma]),
}


def ours(name: str) -> sp.Matrix:
    region, _, params = CASES[name]
    return Problem([x], params, {tuple(params): region, (): otherwise}).given(*params).fim


def by_integrate(name: str) -> sp.Matrix:
    _, intervals, params = CASES[name]
    density = stats.density(x)(y)
    score = [sp.expand_log(sp.log(density)).diff(parameter) for parameter in params]

    def total(g: sp.Expr) -> sp.Expr:
        return sum(sp.integrate(g * density, (y, *ends)) for ends in intervals)

    mass, means = total(1), [total(s) for s in score]
    pairs = [(i, j) for i in range(len(score)) for j in range(i + 1)]
    return sp.Matrix(
        [total(score[i] * score[j]) / mass - means[i] * means[j] / mass**2 for i, j in pairs]
    )


def seconds(side: str, name: str) -> float:
    start = time.process_time()
    globals()[side](name)
    return time.process_time() - start


def fresh(side: str, name: str) -> float:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(seconds, side, name).result()


if __name__ == "__main__":
    rows = []
    for case in CASES:
        mine, theirs = (
            min(fresh(side, case) for _ in range(2)) for side in ("ours", "by_integrate")
        )
        rows.append([case, mine, theirs, theirs / mine])
    print(
        tabulate(
            rows, ["region", "symcrb (s)", "sympy.integrate (s)", "ratio"], "github", floatfmt=".3g"
        )
    )
