"""Linear problems: growth with columns and rows, the hardest quadratures, and a sweep's speed."""

import tracemalloc
from functools import partial
from itertools import combinations

import numpy as np
import sympy as sp
from scipy import sparse

import symcrb as sc
from benchmarks.timing import best_times, print_table

sigma = sp.Symbol("sigma", positive=True)
THETA, PAIR, TRIALS = np.array([4.0, -3.0]), [[0], [0, 1]], 20_000


def orthogonal_thresholding(size: int) -> float:
    true = np.arange(size // 100)
    theta = 4.0 * (np.arange(size) < len(true))
    problem = sc.linear_problem(sparse.eye_array(size), 1, sc.Threshold(4.5), true_support=true)
    return problem.bound().evaluate({"theta": theta}).mse_trace


def growth_with_columns() -> None:
    sizes = (10**4, 10**5, 10**6)
    times = best_times({str(size): partial(orthogonal_thresholding, size) for size in sizes}, 3)
    rows = []
    for size in sizes:
        tracemalloc.start()
        orthogonal_thresholding(size)
        peak, seconds = tracemalloc.get_traced_memory()[1], times[str(size)]
        tracemalloc.stop()
        rows.append([f"{size:,}", seconds, 1e9 * seconds / size, peak / size])
    headers = ["M", "seconds", "ns a column", "peak bytes a column"]
    print_table("Orthogonal thresholding, declared and evaluated", headers, rows)


def polynomials(rows: int, size: int) -> np.ndarray:
    return np.vander(np.linspace(-1, 1, rows), size, increasing=True) / np.sqrt(rows)


def independence_of_rows() -> None:
    counts, table = (10**2, 10**4, 10**6), []
    cases = {
        "two models, 200 points": (2, sc.AIC(PAIR), np.geomspace(0.1, 10, 200)),
        "a chain of 10": (10, sc.AIC([range(k) for k in range(1, 11)]), 1.0),
        "thresholding 3 correlated columns": (3, sc.Threshold(1), 1.0),
    }
    for name, (size, rule, noise) in cases.items():
        values, rivals = {"theta": np.ones(size), "sigma": noise}, {}
        for rows in counts:
            bound = sc.linear_problem(polynomials(rows, size), sigma, rule).bound()
            rivals[str(rows)] = partial(bound.evaluate, values)
            rivals[str(rows)]()  # the set-up
        table.append([name, *(1e3 * seconds for seconds in best_times(rivals, 3).values())])
    print_table("Milliseconds after set-up", ["", *(f"N = {n:,}" for n in counts)], table)


def time_points(title: str, cases: dict[str, tuple]) -> None:
    """Each case is a problem's maker, its values, and a support; or None, for the bound."""

    def result(make, values, support):
        problem = make()
        item = problem.bound() if support is None else problem.given(support)
        return item.evaluate(values, method="quadrature")

    field = {
        name: "mse_trace" if case[2] is None else "log_probability" for name, case in cases.items()
    }
    found = {name: result(*case) for name, case in cases.items()}
    times = best_times({name: partial(result, *case) for name, case in cases.items()}, 2)
    rows = [
        [name, times[name], *(float(getattr(part, field[name])) for part in (each, each.error))]
        for name, each in found.items()
    ]
    print_table(title, ["", "seconds", "trace, or log probability", "its error"], rows)


def order_with_sigma_unknown() -> None:
    def case(rows: int, size: int, noise: float, support: range | None = None) -> tuple:
        rule, true = sc.MDL([range(k) for k in range(1, size + 1)]), range(min(size, 3))
        design = polynomials(rows, size)
        make = partial(sc.linear_problem, design, sigma, rule, true_support=true, nuisance=[sigma])
        return make, {"theta": np.arange(size) < 3, "sigma": noise}, support

    sizes = [
        (10, 2, 0.3),
        (12, 10, 0.1),
        (100, 8, 1),
        (100, 8, 0.01),
        (1000, 5, 0.02),
        (10**5, 10, 0.1),
    ]
    cases = {f"N = {n:,}, {m} orders, sigma {s}": case(n, m, s) for n, m, s in sizes}
    cases["a rare cell, N = 100, 8 orders"] = case(100, 8, 0.03, range(2))
    cases["a far rarer one"] = case(100, 8, 0.01, range(2))
    time_points("MDL among polynomials, with sigma unknown", cases)


def all_subsets() -> None:
    subsets = [s for k in range(4) for s in combinations(range(3), k)]

    def case(r: float, noise: float, units: tuple = (1, 1, 1)) -> tuple:
        design = np.linalg.cholesky(r ** np.abs(np.subtract.outer(range(3), range(3)))).T * units
        make = partial(sc.linear_problem, design, sigma, sc.AIC(subsets))
        return make, {"theta": np.divide([1, -0.5, 0.3], units), "sigma": noise}, None

    settings = [(0, 0.5), (0.5, 0.5), (0.5, 0.05), (0.9, 1), (0.99, 0.2)]
    cases = {f"correlation {r}, sigma {noise}": case(r, noise) for r, noise in settings}
    cases["columns of lengths 1e-9, 1 and 1e9"] = case(0.7, 0.5, (1e-9, 1, 1e9))
    time_points("AIC over the 8 subsets of three columns", cases)


def simulated(design: np.ndarray, noises: np.ndarray) -> list[float]:
    """The MSE of least squares after AIC, from fresh draws at each point."""
    rng, (basis, triangle), risks = np.random.default_rng(0), np.linalg.qr(design), []
    for noise in noises:
        z = (design @ THETA + noise * rng.standard_normal((TRIALS, len(design)))) @ basis
        z[:, 1] *= z[:, 1] ** 2 > 2 * noise**2
        risks.append(np.sum((z @ np.linalg.inv(triangle).T - THETA) ** 2) / TRIALS)
    return risks


def sweep_against_simulation() -> None:
    design = np.c_[np.ones(1500), np.random.default_rng(0).uniform(0, 10, 1500)]
    noises, few = np.geomspace(30, 3000, 200), 2

    def exact(*names: str) -> None:
        problem = sc.linear_problem(design, sigma, sc.AIC(PAIR))
        for name in names:
            curve = problem.risk(sc.MSL) if name == "risk" else getattr(problem, name)()
            curve.evaluate({"theta": THETA, "sigma": noises})

    times = best_times(
        {
            "risk": partial(exact, "risk"),
            "all": partial(exact, "risk", "bound", "sms_bound", "oracle_bound"),
            "whole": partial(simulated, design, noises[:few]),
            "reduced": partial(simulated, np.linalg.qr(design)[1], noises),
        },
        3,
    )
    whole = times["whole"] * len(noises) / few
    rows = [
        [name, seconds, whole / seconds, times["reduced"] / seconds]
        for name, seconds in [
            ("symcrb, the MSL's risk", times["risk"]),
            ("symcrb, all four curves", times["all"]),
            (f"NumPy, the risk from all 1500 rows (scaled from {few} points)", whole),
            ("NumPy, the risk, reduced by hand to 2 rows", times["reduced"]),
        ]
    ]
    headers = ["", "seconds", "speed over all rows", "speed over reduced"]
    print_table("Figure 2 at 200 points, against 20,000 trials a point", headers, rows)


if __name__ == "__main__":
    growth_with_columns()
    independence_of_rows()
    order_with_sigma_unknown()
    all_subsets()
    sweep_against_simulation()
