"""Generated code for the two-sided normal FIM, against sympy's plain C and against our kernel."""

import ctypes
import runpy
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import sympy as sp
from sympy import stats

import symcrb as sc
from benchmarks.timing import best_times, print_table

POINTS = 1_000_000
theta = sp.Symbol("theta", real=True)
sigma, c = sp.symbols("sigma c", positive=True)
ARGS = [theta, sigma, c]
DRIVER = """
#include "fim.h"
int plain(double theta, double sigma, double c, double *fim);
#define SWEEP(f) void sweep_##f(int n, double *theta, double *sigma, double *c, double *out) \\
    { for (int i = 0; i < n; i++) f(theta[i], sigma[i], c[i], out + i); }
SWEEP(fim) SWEEP(plain)
"""


def textbook():
    a, b = (-c - theta) / sigma, (c - theta) / sigma
    low, high = (sp.exp(-(z**2) / 2) / sp.sqrt(2 * sp.pi) for z in (a, b))
    probability = 1 - (sp.erf(b / sp.sqrt(2)) - sp.erf(a / sp.sqrt(2))) / 2
    return (1 + (b * high - a * low) / probability - ((high - low) / probability) ** 2) / sigma**2


def compiled(fim, folder):
    """Each function is in a file of its own, so that neither is inlined in the loop."""
    sc.generate({"fim": fim}, "c", name="fim", args=ARGS, directory=folder)
    (folder / "driver.c").write_text(DRIVER)
    (folder / "plain.c").write_text(
        "#include <math.h>\nint plain(double theta, double sigma, double c, double *fim)\n"
        f"{{ *fim = {sp.ccode(textbook())}; return 0; }}\n"
    )
    command = "gcc -O2 -shared -fPIC fim.c plain.c driver.c -lm -o rivals.so"
    subprocess.run(command.split(), cwd=folder, check=True)
    return ctypes.CDLL(str(folder / "rivals.so"))


def main():
    x = stats.Normal("x", theta, sigma)
    fim = sc.Problem([x], [theta], {(theta,): abs(x) > c, (): sc.otherwise}).given(theta).fim
    random, kernel, rows = np.random.default_rng(0), sc.kernel(fim, ARGS), []
    cases = {
        "random": [random.uniform(*ends, POINTS) for ends in ((-4, 4), (0.5, 2), (0.5, 3))],
        "sweep of theta": [np.linspace(-4, 4, POINTS), 1.0, 2.0],
    }
    with tempfile.TemporaryDirectory() as name:
        library = compiled(fim, Path(name))
        (path,) = sc.generate({"fim": fim}, "python", name="fim", args=ARGS, directory=name)
        generated = runpy.run_path(str(path))["fim"]
        for title, values in cases.items():
            arrays = [np.broadcast_to(a, POINTS).copy() for a in (*values, 0.0)]
            pointers = [array.ctypes.data_as(ctypes.c_void_p) for array in arrays]
            times = best_times(
                {
                    "c": lambda p=pointers: library.sweep_fim(POINTS, *p),
                    "ccode": lambda p=pointers: library.sweep_plain(POINTS, *p),
                    "python": lambda v=values: generated(*v),
                    "kernel": lambda v=values: kernel(*v),
                }
            )
            np.testing.assert_allclose(arrays[-1], generated(*values).ravel(), 1e-4)
            ns = [1e9 * seconds / POINTS for seconds in times.values()]
            rows.append([title, *ns[:2], ns[0] / ns[1], *ns[2:], ns[2] / ns[3]])
    headers = ["points", "our C", "plain ccode", "ratio", "our Python", "kernel", "ratio"]
    print_table("The two-sided normal FIM, in ns a point", headers, rows)


if __name__ == "__main__":
    main()
