"""Generated code for the two-sided normal FIM, beside sympy's plain C."""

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
COUNT = ctypes.c_size_t(POINTS)
theta = sp.Symbol("theta", real=True)
sigma, c = sp.symbols("sigma c", positive=True)
ARGS = [theta, sigma, c]
PLAIN = """
#include <math.h>
#include <stddef.h>
void plain_array(size_t count, const double *thetas, const double *sigmas, const double *cs,
    double *fim)
{
    for (size_t i = 0; i < count; i++) {
        const double theta = thetas[i], sigma = sigmas[i], c = cs[i];
        fim[i] = %s;
    }
}
"""
IN_R = """
source("fim.R")
x <- matrix(readBin("points", "double", 3e6), ncol = 3)
cat(min(replicate(3, sum(system.time(fim(x[, 1], x[, 2], x[, 3]))[1:2]))))
"""


def textbook():
    a, b = (-c - theta) / sigma, (c - theta) / sigma
    low, high = (sp.exp(-(z**2) / 2) / sp.sqrt(2 * sp.pi) for z in (a, b))
    probability = 1 - (sp.erf(b / sp.sqrt(2)) - sp.erf(a / sp.sqrt(2))) / 2
    return (1 + (b * high - a * low) / probability - ((high - low) / probability) ** 2) / sigma**2


def compiled(fim, folder):
    sc.generate({"fim": fim}, "c", name="fim", args=ARGS, directory=folder)
    (folder / "plain.c").write_text(PLAIN % sp.ccode(textbook()))
    command = "gcc -O3 -march=native -shared -fPIC fim.c plain.c -lm -o rivals.so"
    subprocess.run(command.split(), cwd=folder, check=True)
    return ctypes.CDLL(str(folder / "rivals.so"))


def seconds_in_r(fim, arrays, folder):
    sc.generate({"fim": fim}, "r", name="fim", args=ARGS, directory=folder)
    np.array(arrays).tofile(Path(folder, "points"))
    return float(subprocess.check_output(["Rscript", "-"], input=IN_R, cwd=folder, text=True))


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
                    "c": lambda p=pointers: library.fim_array(COUNT, *p),
                    "ccode": lambda p=pointers: library.plain_array(COUNT, *p),
                    "python": lambda v=values: generated(*v),
                }
            )
            times["r"] = seconds_in_r(fim, arrays[:3], name)
            for function, rtol in (library.fim_array, 1e-8), (library.plain_array, 1e-4):
                function(COUNT, *pointers)
                np.testing.assert_allclose(arrays[-1], kernel(*values).ravel(), rtol)
            ns = [1e9 * seconds / POINTS for seconds in times.values()]
            rows.append([title, *ns[:2], ns[1] / ns[0], *ns[2:]])
    headers = ["points", "our C", "plain ccode", "times faster", "our Python", "our R"]
    print_table("The two-sided normal FIM, in ns a point", headers, rows)


if __name__ == "__main__":
    main()
