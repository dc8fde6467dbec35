"""Speed and accuracy of kernels, beside lambdify and SciPy. Run: python -m benchmarks.kernels"""

from functools import partial

import numpy as np
import sympy as sp
from scipy import stats

from benchmarks.timing import best_times, print_table
from symcrb import kernel
from symcrb.special import NormalGap, NormalWindow, Phi, explicit, phi

theta = sp.Symbol("theta", real=True)
sigma, c = sp.symbols("sigma c", positive=True)
ARGS = (theta, sigma, c)
FIMS = {
    "x > c": NormalWindow(2, theta, sigma, c, sp.oo) / sigma**2,
    "abs(x) > c": NormalGap(2, theta, sigma, -c, c) / sigma**2,
    "abs(x) <= c": NormalWindow(2, theta, sigma, -c, c) / sigma**2,
}
POINTS = 1_000_000
rng = np.random.default_rng(0)


def lambdified(expr):
    """The textbook formula in erf and exp, with common subexpressions shared."""
    textbook = explicit(expr).replace(Phi, lambda z: Phi(z).rewrite(sp.erf))
    textbook = textbook.replace(phi, lambda z: phi(z).lowered())
    return sp.lambdify(ARGS, textbook, "scipy", cse=True)


def nanoseconds(functions, values, rounds=7):
    size = np.broadcast(*values).size
    with np.errstate(all="ignore"):
        times = best_times({i: partial(f, *values) for i, f in enumerate(functions)}, rounds)
    return [1e9 * seconds / size for seconds in times.values()]


def two_sided():
    ours, plain = kernel(FIMS["abs(x) > c"], ARGS), lambdified(FIMS["abs(x) > c"])
    uniform = partial(rng.uniform, size=POINTS)
    cases = {
        "sweep of theta over [0, 5], c = 2": (np.linspace(0, 5, POINTS), 1.0, 2.0),
        "theta at random in [-4, 4], c = 2": (uniform(-4, 4), 1.0, 2.0),
        "all three at random": (uniform(-3, 3), uniform(0.5, 2), uniform(0.5, 3)),
        "deep: c at random in [40, 1e4]": (uniform(-3, 3), 1.0, uniform(40, 1e4)),
        "deep: theta at random in [40, 1e4]": (uniform(40, 1e4), 1.0, 2.0),
        **{f"a batch of {n:,}": (np.linspace(0, 5, n), 1.0, 2.0) for n in (10_000, 100, 1)},
    }
    rows = []
    for name, values in cases.items():
        mine, theirs = nanoseconds([ours, plain], values)
        rows.append([name, mine, theirs, mine / theirs])
    print_table("Two-sided normal FIM, ns a point", ["points", "kernel", "lambdify", "ratio"], rows)

    means, few = np.linspace(0, 5, POINTS), np.linspace(0, 5, 1000)
    times = best_times(
        {"ours": lambda: ours(means, 1, 2), "scipy": lambda: stats.truncnorm.var(2 - few, np.inf)}
    )
    mine, theirs = 1e9 * times["ours"] / means.size, 1e9 * times["scipy"] / few.size
    headers = ["kernel", "truncnorm.var", "times faster"]
    print_table("Beside SciPy, ns a point", headers, [[mine, theirs, theirs / mine]])


def guard():
    decay = sp.exp(-c / sigma)
    formulas = {
        "normal density": phi((c - theta) / sigma) / sigma,
        "truncated exponential FIM": sigma**2 - c**2 * decay / (1 - decay) ** 2,
        "Cauchy tail": sp.S.Half - sp.atan((c - theta) / sigma) / sp.pi,
        "logistic log density": (c - theta) / sigma - 2 * sp.log(1 + sp.exp((c - theta) / sigma)),
        "gamma density": c ** (theta - 1) * decay / (sp.gamma(theta) * sigma**theta),
        "rational bound": sigma**2 * (1 + c * theta**2) / (theta**2 * c**2 + 2 * sigma) + theta / c,
        "textbook two-sided FIM": explicit(FIMS["abs(x) > c"]),
    }
    values = [rng.uniform(0.5, 2, POINTS) for _ in ARGS]
    rows = []
    for name, formula in formulas.items():
        mine, theirs = nanoseconds([kernel(formula, ARGS), lambdified(formula)], values)
        rows.append([name, mine, theirs, mine / theirs])
    print_table("The guard, ns a point", ["formula", "kernel", "lambdify", "ratio"], rows)


def slow_paths():
    t = sp.Symbol("t", real=True)
    cases = {
        "mpmath fallback, a short formula": (sp.sqrt(sigma + theta * c) - 1, 1e-12, 200),
        "one integral": (sp.Integral(t**2 * phi((t - theta) / sigma), (t, c, sp.oo)), 1, 1000),
    }
    rows = []
    for name, (formula, scale, count) in cases.items():
        values = (scale * rng.uniform(1, 2, count), 1.0, 2.0)
        rows.append([name, nanoseconds([kernel(formula, ARGS)], values, rounds=3)[0] / 1000])
    print_table("Slow paths, microseconds a point", ["path", "kernel"], rows)


def accuracy(count=400):
    means = 10 ** rng.uniform(-3, 4, count) * rng.choice([-1, 0, 1], count, p=[0.45, 0.1, 0.45])
    values = (means, 1.0, 10 ** rng.uniform(-6, 4, count))
    ends = {"x > c": (values[2], np.inf), "abs(x) <= c": (-values[2], values[2])}
    rows = []
    for name, fim in FIMS.items():
        ours = kernel(fim, ARGS)
        truth = ours.precise(20, *values).astype(float)

        def wrong(found, truth=truth):
            return f"{np.mean(~(abs(found / truth - 1) < 1e-10)):.0%}"

        with np.errstate(all="ignore"):
            row = [
                name,
                float(abs(ours(*values) / truth - 1).max()),
                wrong(lambdified(fim)(*values)),
            ]
            scipy = name in ends and stats.truncnorm.var(*(end - means for end in ends[name]))
            rows.append([*row, "n/a" if scipy is False else wrong(scipy)])
    headers = ["region", "kernel's worst error", "lambdify off by 1e-10", "truncnorm.var off"]
    print_table(f"Normal FIM at {count} log-spaced points", headers, rows)


if __name__ == "__main__":
    two_sided()
    guard()
    slow_paths()
    accuracy()
