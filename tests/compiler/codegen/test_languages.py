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
        }
        return tools.execute(commands[language], tmp_path)

    assert "f: 0 wrong" in run()
    source.write_text(source.read_text().replace("0.3989422", "0.3989432"))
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


def test_python_does_not_import_the_last_formula_from_its_cache(tmp_path):
    """The cache goes by a file's size and its time in whole seconds."""
    command = [sys.executable, "-E", "-c", "import f; print(f.f(1))"]
    for factor in 3, 5, 7:
        sc.generate({"y": factor * c}, "python", name="f", args=[c], directory=tmp_path)
        assert float(tools.execute(command, tmp_path)) == factor
