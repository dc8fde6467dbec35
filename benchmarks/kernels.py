"""Speed and accuracy of kernels, beside lambdify and SciPy. Run: python -m benchmarks.kernels"""

import subprocess
import sys
from functools import partial

import numpy as np
import sympy as sp
from scipy import stats

from benchmarks.timing import best_times, print_table
from benchmarks.warm import warm_up
from symcrb import kernel
from symcrb.compiler.kernels.tiers import repeatable
from symcrb.special import NormalGap, NormalWindow, Phi, explicit, phi

theta = sp.Symbol("theta", real=True)
sigma, c = sp.symbols("sigma c", positive=True)
ARGS = (theta, sigma, c)
FIMS = {
    "x > c": NormalWindow(2, theta, sigma, c, sp.oo) / sigma**2,
    "abs(x) > c": NormalGap(2, theta, sigma, -c, c) / sigma**2,
    "abs(x) <= c": NormalWindow(2, theta, sigma, -c, c) / sigma**2,
}
HEADERS = ["kernel, in NumPy", "compiled", "lambdify", "times faster"]
POINTS = 1_000_000
rng = np.random.default_rng(0)


def textbook(expr):
    """In erf and exp."""
    written = explicit(expr).replace(Phi, lambda z: Phi(z).rewrite(sp.erf))
    return written.replace(phi, lambda z: phi(z).lowered())


def lambdified(expr):
    return sp.lambdify(ARGS, textbook(expr), "scipy", cse=True)


def nanoseconds(functions, values, rounds=7):
    """For each point. Small batches are repeated, so that the clock's own cost does not show."""
    size = np.broadcast(*values).size
    repeats = max(1, 2000 // size)

    def repeated(function):
        for _ in range(repeats):
            function(*values)

    with np.errstate(all="ignore"):
        times = best_times({i: partial(repeated, f) for i, f in enumerate(functions)}, rounds)
    return [1e9 * seconds / size / repeats for seconds in times.values()]


def beside_lambdify(formula, cases):
    """A row for each case: the kernel in NumPy, the kernel once compiled, and lambdify."""
    ours, plain = kernel(formula, ARGS), lambdified(formula)
    warm_up(partial(ours, *next(iter(cases.values()))))
    in_numpy = repeatable()(ours)
    for name, values in cases.items():
        before, after, theirs = nanoseconds([in_numpy, ours, plain], values)
        yield [name, before, after, theirs, theirs / after]


def two_sided():
    uniform = partial(rng.uniform, size=POINTS)
    cases = {
        "sweep of theta over [0, 5], c = 2": (np.linspace(0, 5, POINTS), 1.0, 2.0),
        "theta at random in [-4, 4], c = 2": (uniform(-4, 4), 1.0, 2.0),
        "all three at random": (uniform(-3, 3), uniform(0.5, 2), uniform(0.5, 3)),
        "deep: c at random in [40, 1e4]": (uniform(-3, 3), 1.0, uniform(40, 1e4)),
        "deep: theta at random in [40, 1e4]": (uniform(40, 1e4), 1.0, 2.0),
        **{f"a batch of {n:,}": (np.linspace(0, 5, n), 1.0, 2.0) for n in (10_000, 100, 1)},
        "three floats": (1.0, 1.0, 2.0),
    }
    rows = list(beside_lambdify(FIMS["abs(x) > c"], cases))
    print_table("Two-sided normal FIM, ns a point", ["points", *HEADERS], rows)


def first_result():
    """Each in a new process, after its imports."""
    program = (
        "import time, numpy as np; from benchmarks.kernels import *\n"
        "fim = FIMS['abs(x) > c']; plain = textbook(fim)\n"
        "theta, start = np.linspace(0, 5, {}), time.process_time()\n"
        "f = {}; f(theta, 1.0, 2.0); print(time.process_time() - start)\n"
        "while 'numba' not in sys.modules and 'kernel' in repr(f): f(theta, 1.0, 2.0)\n"
        "print(time.process_time() - start)"
    )
    rows = []
    for size in 1, 100, POINTS:
        (first, compiled), (theirs, _) = (
            map(
                float,
                subprocess.check_output([sys.executable, "-c", program.format(size, f)]).split(),
            )
            for f in ("kernel(fim, ARGS)", "sp.lambdify(ARGS, plain, 'scipy', cse=True)")
        )
        rows.append([f"{size:,}", 1e3 * first, 1e3 * theirs, 1e3 * compiled])
    headers = ["points", "kernel", "lambdify", "calls until the kernel is compiled"]
    print_table("From the expression to the first result, ms", headers, rows)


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
    rows = [next(beside_lambdify(formula, {name: values})) for name, formula in formulas.items()]
    print_table("Typed formulas, ns a point", ["formula", *HEADERS], rows)


def slow_paths():
    t = sp.Symbol("t", real=True)
    cases = {
        "mpmath fallback, a short formula": (sp.sqrt(sigma + theta * c) - 1, 1e-12, 200),
        "one integral": (sp.Integral(t**2 * phi((t - theta) / sigma), (t, c, sp.oo)), 1, 1000),
    }
    rows = []
    for name, (formula, scale, count) in cases.items():
        values = (scale * rng.uniform(1, 2, count), 1.0, 2.0)
        ours = kernel(formula, ARGS)
        warm_up(partial(ours, *values))
        times = nanoseconds([repeatable()(ours), ours], values, rounds=3)
        rows.append([name, *(time / 1000 for time in times)])
    print_table("Slow paths, microseconds a point", ["path", *HEADERS[:2]], rows)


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
    first_result()
    guard()
    slow_paths()
    accuracy()
