"""Each feature from a cold start, through Python and through the command line.

Every row is a new process, so its time includes the imports. The last size is ten times the usual.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tabulate import tabulate

PRELUDE = """
import numpy as np, sympy as sp, symcrb as sc
from sympy import stats
a, s, c = sp.symbols("a s c", positive=True)
"""
SELECT = "{(a,): x > c, (): sc.otherwise}"
SWEEP = 'values = {"a": np.linspace(0.5, 4, SIZE), "s": 1.5, "c": 2}'
DICTIONARY = """
A = np.random.default_rng(1).standard_normal((SIZE // 2, SIZE))
problem = sc.linear_problem(A / np.linalg.norm(A, axis=0), 0.05, sc.OMP(2), true_support=[0, 1])
values = {"theta": np.r_[1, -1, np.zeros(SIZE - 2)]}
"""
POLYNOMIALS = """
A = np.polynomial.legendre.legvander(np.linspace(-1, 1, 200), 7)
orders = [range(k) for k in range(1, 9)]
problem = sc.linear_problem(A, s, sc.MDL(orders), true_support=[0, 1, 2])
values = {"theta": [1, 0.5, 0.3, 0, 0, 0, 0, 0], "s": np.linspace(0.5, 3, SIZE)}
"""


def scalar(family: str) -> str:
    return f"x = stats.{family}\nproblem = sc.Problem([x], [a], {SELECT})\n{SWEEP}"


EVALUATED = {
    "lognormal, by formula (points)": (scalar('LogNormal("x", a, s)'), [10, 100_000, 1_000_000]),
    "gamma shape, by quadrature (points)": (scalar('Gamma("x", a, s)'), [10, 1_000, 10_000]),
    "MDL among 8 polynomials (points)": (POLYNOMIALS, [3, 20, 200]),
    "OMP, by sampling (columns)": (DICTIONARY, [8, 32, 320]),
}
CLAIM = "Q((log(c) - a)/s)"
OTHERS = {
    "derive": ("problem.bound().mse", ["derive"]),
    "verify": (
        f"sc.verify({CLAIM!r}, problem.given(a).probability)",
        ["verify", "--probability", CLAIM],
    ),
    "check": ("problem.check()", ["verify"]),
    "generate C": (
        'sc.generate({"mse": problem.bound().mse}, "c", name="f", args=[a, s, c], directory=".")',
        ["generate", "--language", "c", "--only", "bound", "--out", "."],
    ),
}


def cost(folder: str, *arguments: str) -> list[float]:
    """CPU seconds and peak megabytes."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    process = subprocess.Popen([sys.executable, *arguments], cwd=folder, env=environment, **quiet)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{arguments} failed")
    return [usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024]


def both(model: str, size: int, call: str, command: list[str]) -> list[float]:
    source = PRELUDE + model.replace("SIZE", str(size))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.py").write_text(source, encoding="utf-8")
        line = ["-m", "symcrb", command[0], "model.py", *command[1:]]
        return cost(folder, "-c", f"{source}\n{call}") + cost(folder, *line)


if __name__ == "__main__":
    starts = {
        "symcrb --help": ["-m", "symcrb", "--help"],
        "import symcrb": ["-c", "import symcrb"],
        "import sympy": ["-c", "import sympy"],
        "import sympy.stats, numpy": ["-c", "import sympy.stats, numpy"],
        "from symcrb import Problem": ["-c", "from symcrb import Problem"],
    }
    rows = [[name, *min(cost(".", *line) for _ in range(3))] for name, line in starts.items()]
    print(tabulate(rows, ["start", "s", "MB"], "github", floatfmt=".3g"), end="\n\n")
    call = "problem.bound().evaluate(values), problem.oracle_bound().evaluate(values)"
    rows = [
        [name, f"{size:,}", *both(model, size, call, ["eval"])]
        for name, (model, sizes) in EVALUATED.items()
        for size in sizes
    ]
    model = scalar('LogNormal("x", a, s)')
    rows += [[f"lognormal, {name}", "", *both(model, 3, *use)] for name, use in OTHERS.items()]
    headers = ["job", "size", "Python, s", "MB", "command line, s", "MB"]
    print(tabulate(rows, headers, "github", floatfmt=".3g", disable_numparse=[1]))
