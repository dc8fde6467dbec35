"""Generated code, compiled and run in each language."""

import sys
from functools import cache

import numpy as np
import pytest
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from sympy import stats

import symcrb as sc
from symcrb.compiler.codegen import checked
from tests.compiler.codegen import tools
from tests.compiler.codegen.cases import MAKERS, case, code

theta = sp.Symbol("theta", real=True)
sigma, c = sp.symbols("sigma c", positive=True)
ARGS = [theta, sigma, c]


@pytest.fixture(scope="module", params=tools.TOOLS)
def language(request):
    tools.require(request.param)
    return request.param


@cache
def swept():
    x = stats.Normal("x", theta, sigma)
    problem = sc.Problem([x], [theta], {(theta,): abs(x) > c, (): sc.otherwise})
    formulas = [problem.given().fim[0], problem.given(theta).log_probability]
    formulas += [problem.bound().mse[0], sc.MarcumQ(2, abs(theta), c)]
    return sp.Matrix(formulas), checked({"values": sp.Matrix(formulas)}, ARGS)


@cache
def drawn():
    """Hypothesis draws first, so that one process can run all its points."""
    rows, scale = [], st.floats(-3, 3).map(lambda power: 10**power)

    @settings(max_examples=4 * settings().max_examples)
    @given(st.tuples(st.floats(-60, 60), scale, scale))
    def collect(row):
        rows.append(row)

    collect()
    return rows


@pytest.fixture(scope="module")
def results(language, tmp_path_factory):
    jobs = {name: (code(name), case(name).rows) for name in MAKERS}
    jobs["swept"] = swept()[1], drawn()
    return tools.evaluate(language, jobs, tmp_path_factory.mktemp(language))


@pytest.mark.parametrize("name", MAKERS)
def test_known_values(results, name):
    np.testing.assert_allclose(results[name], case(name).expected, rtol=1e-10)


def test_agrees_with_the_kernel(results):
    expected = sc.kernel(swept()[0], ARGS)(*np.transpose(drawn()))[..., 0]
    np.testing.assert_allclose(results["swept"], expected, rtol=1e-10, atol=1e-300)


def test_self_test_passes_and_notices_damage(language, tmp_path):
    outputs = {"p": sc.Phi(theta), "m": sp.Matrix([[1, theta, c], [sigma, 2.5, sp.oo]])}
    source, *_ = sc.generate(
        outputs, language, name="f", args=ARGS, directory=tmp_path, self_test=True
    )

    def run():
        if language == "c":
            tools.execute([*tools.GCC, "f.c", "f_test.c", "-lm", "-o", "f"], tmp_path)
        commands = {
            "python": [sys.executable, "-B", "f_test.py"],
            "c": [str(tmp_path / "f")],
            "matlab": ["octave-cli", "--quiet", "--norc", "--eval", "f_test"],
            "julia": [*tools.JULIA, "f_test.jl"],
            "r": [*tools.R, "f_test.R"],
        }
        return tools.execute(commands[language], tmp_path)

    assert "f: 0 wrong" in run()
    peak = ("0x1.988453", "0x1.988454") if language == "r" else ("0.3989422", "0.3989432")
    source.write_text(source.read_text().replace(*peak))
    with pytest.raises(AssertionError, match=r"wrong|AssertionError"):
        run()


def test_julia_runs_the_formula_that_it_included_last(tmp_path):
    tools.require("julia")
    for folder, formula, args in (
        ("old", 2 * c, [c]),
        ("new", 3 * c, [c]),
        ("more", c / sigma, [c, sigma]),
    ):
        sc.generate({"y": formula}, "julia", name="f", args=args, directory=tmp_path / folder)
    script = """
        include("old/f.jl"); caller(x) = f(x); println(caller(1))
        include("new/f.jl"); println(f(1), " ", caller(1))
        include("more/f.jl"); println(f.([1], 4)[1], " ", try f(1) catch; "gone" end)
    """
    (tmp_path / "script.jl").write_text(script.replace("; println", "\nprintln"))
    printed = tools.execute([*tools.JULIA, "script.jl"], tmp_path)
    assert printed.split() == ["2.0", "3.0", "3.0", "0.25", "gone"]


def test_r_follows_rs_conventions(tmp_path):
    tools.require("r")
    matrix = sp.Matrix([[theta, 2, c], [4, 5, sigma]])
    sc.generate({"y": sp.sqrt(theta) * c}, "R", name="one", args=[theta, c], directory=tmp_path)
    outputs = {"p value": sc.Phi(theta), "if": matrix, "crb": sp.Matrix([sigma**2])}
    sc.generate(outputs, "r", name="many", args=ARGS, directory=tmp_path)
    script = """
        options(warn = 2)
        source("one.R"); source("many.R")
        sqrt <- exp <- function(x) stop("the user's own")
        refusal <- function(call) tryCatch(call, error = conditionMessage)
        y <- many(0, 3L, c = 7)
        z <- many(c(0, 1), 3, c(7, 8))
        stopifnot(
            identical(one(c(4, 9), 2), c(4, 6)),
            identical(one(matrix((1:6)^2, 2), 1), matrix(1:6 + 0, 2)),
            identical(one(numeric(0), 1), numeric(0)),
            identical(one((1:50000)^2, 1), 1:50000 + 0),
            is.na(one(c(-1, NA, 1, 1), c(1, 1, -1, NaN))), is.na(one(NA, 1)),
            identical(names(y), c("p_value", "if_", "crb")),
            identical(y$if_, rbind(c(0, 2, 7), c(4, 5, 3))), identical(y$crb, 9),
            identical(z$if_[, , 2], rbind(c(1, 2, 8), c(4, 5, 3))), identical(z$crb, c(9, 9)),
            abs(z$p_value - stats::pnorm(0:1)) < 1e-15,
            grepl("one length", refusal(one(1:4, 1:2))),
            grepl("one length", refusal(one(matrix(1:6, 2), matrix(1:6, 3)))),
            grepl("theta must be real", refusal(one("4", 1))),
            grepl("theta must be real", refusal(one(factor(4), 1))),
            grepl("c must be real", refusal(one(4, 1i))),
            setequal(ls(all.names = TRUE), c("one", "many", "sqrt", "exp", "refusal", "y", "z"))
        )
    """
    (tmp_path / "script.R").write_text(script)
    tools.execute([*tools.R, "script.R"], tmp_path)


def test_constants_keep_every_bit(language, tmp_path):
    numbers = [5e-324, 3e-310, 2.0**-1022, 0.1, 1e23, 123456789012345.0, 1.7976931348623157e308]
    numbers += list(np.exp(np.random.default_rng(0).uniform(-700, 700, 50)))
    jobs = {"f": (checked({"y": sp.Matrix(numbers)}, [c]), [[1], [2]])}
    np.testing.assert_array_equal(tools.evaluate(language, jobs, tmp_path)["f"], [numbers] * 2)


def test_python_does_not_import_the_last_formula_from_its_cache(tmp_path):
    """The cache goes by a file's size and its time in whole seconds."""
    command = [sys.executable, "-E", "-c", "import f; print(f.f(1))"]
    for factor in 3, 5, 7:
        sc.generate({"y": factor * c}, "python", name="f", args=[c], directory=tmp_path)
        assert float(tools.execute(command, tmp_path)) == factor
