"""Run generated code. Each language starts one process for a whole batch of functions."""

import runpy
import shutil
import subprocess
import sys

import numpy as np
import pytest

from symcrb.compiler.codegen import printer_for, write

TOOLS = {
    "python": sys.executable,
    "c": "gcc",
    "matlab": "octave-cli",
    "julia": "julia",
    "r": "Rscript",
}
GCC = ["gcc", "-O1", "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-DSYMCRB_LANES"]
JULIA = ["julia", "--startup-file=no", "-O0"]
R = ["Rscript", "--vanilla", "--default-packages=base"]


def require(language):
    if shutil.which(TOOLS[language]) is None:
        pytest.skip(f"{TOOLS[language]} is not on PATH")


def execute(command, folder):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, f"{done.returncode}: {done.stdout}{done.stderr}"
    return done.stdout


def evaluate(language, jobs, folder):
    """From {name: (checked code, rows of arguments)} to {name: rows of entries}."""
    require(language)
    for name, (code, rows) in jobs.items():
        write(code.sources(printer_for(language), name), folder, False)
        np.asarray(rows, float).tofile(folder / f"{name}.in")
    requests = {name: code.request for name, (code, _) in jobs.items()}
    drivers = {"python": _python, "c": _c, "matlab": _matlab, "julia": _julia, "r": _r}
    drivers[language](requests, folder)
    return {n: np.fromfile(folder / f"{n}.out").reshape(len(jobs[n][1]), -1) for n in jobs}


def _python(requests, folder):
    for name, request in requests.items():
        columns = np.fromfile(folder / f"{name}.in").reshape(-1, len(request.args)).T
        outputs = runpy.run_path(str(folder / f"{name}.py"))[name](*columns)
        outputs = outputs if len(request.outputs) > 1 else [outputs]
        flat = [output.reshape(columns.shape[1], -1) for output in outputs]
        np.hstack(flat).tofile(folder / f"{name}.out")


def _c(requests, folder):
    """The function over arrays must give the very same numbers as that for one point."""
    lines = ["#include <math.h>", "#include <stdio.h>", *(f'#include "{n}.h"' for n in requests)]
    lines.append("int differ(double a, double b) { return a != b && !(isnan(a) && isnan(b)); }")
    lines.append("int main(void) {")
    for name, request in requests.items():
        given, size = len(request.args), len(request.entries)
        args = [f"x[{i}]" for i in range(given)] + [f"y + {s.start}" for _, s in request.spans()]
        arrays = [f"xs[{i}]" for i in range(given)]
        arrays += [f"ys + MOST * {s.start}" for _, s in request.spans()]
        differences = [
            f"differ(y[{s.start + i}], ys[MOST * {s.start} + {len(output.entries)} * n + {i}])"
            for output, s in request.spans()
            for i in range(len(output.entries))
        ]
        lines.append(f"""{{
            enum {{ MOST = {(folder / f"{name}.in").stat().st_size // (8 * given)} }};
            static double x[{given}], y[{size}], xs[{given}][MOST], ys[{size} * MOST];
            int n = 0, any = 0;
            FILE *in = fopen("{name}.in", "rb"), *out = fopen("{name}.out", "wb");
            for (; fread(x, sizeof x, 1, in); n++)
                for (int i = 0; i < {given}; i++) xs[i][n] = x[i];
            int flagged = {name}_array(n, {", ".join(arrays)});
            rewind(in);
            for (n = 0; fread(x, sizeof x, 1, in); n++) {{
                int status = {name}({", ".join(args)}), undefined = 0;
                for (int i = 0; i < {size}; i++) undefined |= !!isnan(y[i]);
                if (status != undefined) return 1;
                if ({" || ".join(differences)}) return 2;
                any |= status;
                fwrite(y, sizeof y, 1, out);
            }}
            if (flagged != any) return 3;
            fclose(out); }}""")
    (folder / "driver.c").write_text("\n".join([*lines, "return 0; }\n"]))
    execute([*GCC, "driver.c", *(f"{name}.c" for name in requests), "-lm", "-o", "driver"], folder)
    execute([str(folder / "driver")], folder)


def _matlab(requests, folder):
    # Syntax that only Octave has would stop MATLAB.
    lines = ["warning('error', 'Octave:language-extension');"]
    for name, request in requests.items():
        given, count = len(request.args), len(request.outputs)
        pages = [
            f"y{{{i}}}"
            if len(output.entries) == 1
            else f"reshape(permute(y{{{i}}}, [2 1 3]), [], n)"
            for i, output in enumerate(request.outputs, 1)
        ]
        lines.append(f"""
            x = fread(fopen('{name}.in'), [{given} Inf], 'double'); n = size(x, 2);
            y = cell(1, {count});
            [y{{:}}] = {name}({", ".join(f"x({i + 1}, :)" for i in range(given))});
            y = [{"; ".join(pages)}]; if ~isreal(y), error('complex'); end
            out = fopen('{name}.out', 'w'); fwrite(out, y, 'double'); fclose(out);""")
    lines.append("warning('off', 'Octave:language-extension');")
    (folder / "driver.m").write_text("\n".join(lines))
    execute(["octave-cli", "--quiet", "--norc", "driver.m"], folder)


def _julia(requests, folder):
    lines = [
        "flat(y::Tuple) = reduce(vcat, map(flat, y)); flat(y::Matrix) = vec(permutedims(y))",
        "flat(y::Float64) = [y]",
        """function sweep(f, name, given)
            x = reshape(collect(reinterpret(Float64, read(name * ".in"))), given, :)
            write(name * ".out", reduce(vcat, [flat(f(row...)) for row in eachcol(x)]))
        end""",
    ]
    for name, request in requests.items():
        lines.append(f'include("{name}.jl")\nsweep({name}, "{name}", {len(request.args)})')
    (folder / "driver.jl").write_text("\n".join(lines))
    execute([*JULIA, "driver.jl"], folder)


def _r(requests, folder):
    lines = [
        """options(warn = 2)
        by_points <- function(y) {
            if (is.null(dim(y))) return(y)
            matrix(aperm(array(y, c(dim(y)[1:2], n)), c(2, 1, 3)), ncol = n)
        }
        """
    ]
    for name, request in requests.items():
        call = f"{name}({', '.join(f'x[{i + 1}, ]' for i in range(len(request.args)))})"
        lines.append(f"""
            source("{name}.R")
            x <- matrix(readBin("{name}.in", "double", 1e6), {len(request.args)}); n <- ncol(x)
            y <- {call if len(request.outputs) > 1 else f"list({call})"}
            writeBin(c(do.call(rbind, unname(lapply(y, by_points)))), "{name}.out")""")
    (folder / "driver.R").write_text("\n".join(lines))
    execute([*R, "driver.R"], folder)
