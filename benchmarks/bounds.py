"""Time each further bound at 1 and at 1,000 points, beside the selective CRB.

python -m benchmarks.bounds
"""

import time
from functools import partial

import numpy as np
import sympy as sp
from sympy import stats

import symcrb as sc
from benchmarks.timing import best_times, print_table

theta, omega, phase = sp.symbols("theta omega phase", real=True)
c, A = sp.symbols("c A", positive=True)
k = sp.Symbol("k", integer=True)


def thresholded(problem, fixed):
    first, prior = problem.params[0], {0: stats.Logistic("prior", 0, 1)}
    yield "selective CRB", problem.bound(), fixed
    yield "a cell's bound on a target", problem.given(0).bound(target=first**2), fixed
    yield "Barankin, 2 points", problem.barankin_bound([{0: 0}, {0: 2}]), fixed
    yield "Bayesian", problem.bayesian_bound(prior), {}
    yield "average risk", problem.risk(sc.MSL).average(prior), {}


def cases():
    x = stats.Normal("x", theta, 1)
    general = sc.Problem([x], [theta], {(theta,): abs(x) > c, (): sc.otherwise})
    for name, *case in thresholded(general, {"theta": 1}):
        yield "a normal mean", name, *case, (0.5, 3)

    z = sc.ComplexNormal("z", A * sp.exp(sp.I * (omega * k + phase)), 1)
    signal = sc.Sample(z, 64, index=k)
    regions = {(omega,): signal.sum(abs(z) ** 2) > c, (): sc.otherwise}
    tone, at = sc.Problem([signal], [omega], regions, nuisance=[A, phase]), {"A": 0.3, "phase": 0}
    points = [{omega: omega + step} for step in np.linspace(-3, 3, 16)]
    for name, curve, values in (
        ("selective CRB", tone.bound(), at | {"omega": 1}),
        ("Barankin, 16 points", tone.barankin_bound(points), at | {"omega": 1}),
        ("a cell's bound", tone.given(omega).bound(), at | {"omega": 1}),
        ("hybrid", tone.bayesian_bound({omega: stats.Normal("prior", 1, 0.3)}), at),
    ):
        yield "a tone of 64 samples", name, curve, values, (60, 90)

    design = np.random.default_rng(0).standard_normal((50, 6))
    nested = sc.linear_problem(design, c, sc.AIC([range(4), range(6)]))
    tied, at = [sp.Eq(nested.params[0], nested.params[5])], {"theta": np.full(6, 0.2)}
    for name, curve in (
        ("selective CRB", nested.bound()),
        ("constrained", nested.bound(constraints=tied)),
        ("Barankin, 2 points", nested.barankin_bound([{4: 0}, {5: 0}])),
    ):
        yield "AIC, 50 x 6", name, curve, at, (0.5, 2)


def main():
    rows = []
    for model, name, curve, values, ends in cases():
        one, many = (
            partial(curve.evaluate, values | {"c": np.linspace(*ends, n)}) for n in (1, 1000)
        )
        start = time.process_time()
        method, first = one().method, time.process_time() - start
        times = best_times({"one": one, "many": many}, rounds=2)
        rows.append([model, name, method, 1e3 * first, 1e3 * times["one"], 1e3 * times["many"]])
    headers = ["Model", "Bound", "Route", "First call", "1 point", "1,000 points"]
    print_table("CPU milliseconds", headers, rows)


if __name__ == "__main__":
    main()
