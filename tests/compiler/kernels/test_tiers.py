"""Machine code keeps NumPy's bits and the kernels' promise, and is made only when it pays."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import cloudpickle
import mpmath
import numpy as np
import pytest
import sympy as sp
from scipy import stats as laws
from sympy import stats

import symcrb as sc
from symcrb import special
from symcrb.compiler.kernels import Program, fusion, machine_code, tiers
from symcrb.compiler.kernels.functions import FUNCTIONS
from symcrb.deadline import within
from tests.compiler.codegen import extremes
from tests.compiler.codegen.extremes import ARGS, x, y, z

ROWS = np.array(extremes.rows(3000 if os.environ.get("THOROUGH") else 150, seed=1))
s = sp.Symbol("s", positive=True)


@pytest.fixture
def machine_runs(monkeypatch):
    """Any work is now worth compiling after its first run. This counts runs of machine code."""
    runs, fill = [], tiers.Tier.fill
    for name in ("STARTING", "EACH_FUNCTION", "EACH_STATEMENT"):
        monkeypatch.setattr(tiers, name, 0)
    monkeypatch.setattr(fusion, "SECONDS_BEFORE_FUSING", 0)
    monkeypatch.setattr(tiers.Tier, "fill", lambda *args: runs.append(1) or fill(*args))
    return runs


def applied(kind):
    count = {sp.zeta: 2, sp.LambertW: 1}.get(kind) or min(kind.nargs.intersect({1, 2}))
    two = kind.__name__.startswith(("log_scaled", "log_bessel"))
    return kind(*(x, y)[: 2 if two else count], evaluate=False)


GROUPS = {
    "functions": [applied(kind) for kind, function in FUNCTIONS.items() if function.traceable],
    "arithmetic": [
        *(x**y * z, x**z, sp.exp(x * y) / z, sp.log(abs(x)) - sp.sqrt(y), sp.floor(x / y)),
        *(sp.Max(x, y * z), sp.Piecewise((x / 3, (x > y) & ~(z < 1)), (y, True)), x * y > z),
    ],
    "normal": [special.NormalGap(k, x, y, -z, z) for k in range(5)] + [sc.Phi(x - y)],
    "tails": [special.GammaWindow(k, 300 * x, 300 * y, sp.oo) for k in range(3)],
    "marcum": [special.BallWindow(k, x, 9 * y, 9 * z, 1) for k in range(5)],
}


@pytest.mark.parametrize("group", GROUPS)
@pytest.mark.parametrize("last", [None, 2.0])
def test_values_have_the_same_bits_in_both_tiers(group, last, machine_runs, monkeypatch):
    if last:  # as without AVX-512
        monkeypatch.setattr(machine_code, "_is_quick", lambda ufunc: False)
    columns = np.random.default_rng(0).uniform(0.01, 3, (3, 1003))
    columns[0, ::7] *= -1 if group == "functions" else 1
    given = [*columns[:2], columns[2] if last is None else np.float64(last)]
    tape = Program(GROUPS[group], ARGS).engine.tape
    (in_numpy, _), (compiled, _) = tape.plain(given), tape.plain(given)
    assert len(machine_runs) == 1
    for a, b in zip(in_numpy, compiled, strict=True):
        np.testing.assert_array_equal(a, b, strict=True)


NAMES = [n for n in extremes.FORMULAS if n not in ("modulus", "determinant", "inverse", "form")]


@pytest.mark.parametrize("names", [NAMES[i::4] for i in range(4)], ids="+".join)
def test_bounds_hold_from_the_least_double_to_the_greatest(names, machine_runs):
    program = Program([extremes.FORMULAS[name][0] for name in names], ARGS)
    program.estimate(*ROWS.T)
    values, errors = program.estimate(*ROWS.T)
    assert machine_runs
    for name, value, error in zip(names, values, errors, strict=True):
        truth = extremes.truths(name, ROWS)
        claimed = (error < 1e-6 * abs(value)) & np.isfinite(value)
        assert claimed.mean() > 0.1, name
        gap = abs(value[claimed] - truth[claimed]) - np.spacing(abs(truth[claimed]))
        assert (gap <= error[claimed]).all(), (name, ROWS[claimed][~(gap <= error[claimed])])


@pytest.mark.parametrize("name", ["product", "quadratic_root", "scaled_exponential", "step"])
def test_a_compiled_kernel_is_right_everywhere(name, machine_runs):
    f, truth = sc.kernel(extremes.FORMULAS[name][0], ARGS), extremes.truths(name, ROWS)
    f(1.0, 2.0, 3.0)
    found, defined = f(*ROWS.T), ~np.isnan(truth)
    assert machine_runs
    np.testing.assert_allclose(found[defined], truth[defined], rtol=1e-10, atol=3e-308)


def test_a_compiled_kernel_tries_logs_too(machine_runs):
    f, counts = sc.kernel(sp.exp(-s) * s**x / sp.factorial(x), [x, s]), np.arange(0.0, 999, 9)
    f(counts, 500.0)
    machine_runs.clear()
    np.testing.assert_allclose(f(counts, 500.0), laws.poisson.pmf(counts, 500), rtol=1e-10)
    assert len(machine_runs) == 1


def test_truth_values_keep_their_type(machine_runs):
    either = sp.Piecewise((x > 1, x / 3 < y), (y > 1, True))
    f, g = sc.kernel(either, [x, y]), sc.kernel(sp.Piecewise((x > 1, x / 3 < y)), [x, y])
    for _ in range(2):
        np.testing.assert_array_equal(f([2, 0, 9], [1, 1, 2]), [True, False, True], strict=True)
        np.testing.assert_array_equal(g([2, 0, 9], [1, 1, 2]), [1, 0, np.nan])
    assert machine_runs


def test_a_compiled_kernel_takes_and_refuses_what_it_did_before(machine_runs):
    f = sc.kernel(sp.Matrix([[x / s, 1], [sp.sqrt(1 + x) - 1, s]]), [x, s])
    f(1, 1)
    grid = np.arange(1.0, 81).reshape(8, 10)
    for a, b in [
        *((1e-20, 2), (grid, 3.0), (grid.T, grid.T), (grid[::-1, 0], grid[:, 3]), (grid[:0], 1)),
        *((grid[:, :1], grid[0]), ([1, 2], np.float32(2)), (grid.astype(">f8"), np.array(2.0))),
    ]:
        u, v = np.broadcast_arrays(np.array(a, float), np.array(b, float))
        entries = np.stack([u / v, u**0, u / (np.sqrt(1 + u) + 1), v], axis=-1)
        for found in f(a, b), f(s=b, x=a), f(a, s=b):
            np.testing.assert_allclose(found, entries.reshape(*u.shape, 2, 2), 1e-14, strict=True)
    assert machine_runs
    for words, args, named in [
        ("s must be positive", (grid, 40 - grid), {}),
        ("x holds NaN", (np.nan, 1.0), {}),
        ("do not broadcast", (grid, grid.T), {}),
        ("no symbol named t", (1.0,), {"t": 1.0}),
        ("given twice", (1.0,), {"x": 1.0}),
        ("no value is given for s", (1.0,), {}),
    ]:
        with pytest.raises(sc.ModelError, match=words):
            f(*args, **named)


def test_lists_whole_numbers_and_grids_take_one_run(machine_runs):
    f, frozen = sc.kernel(x / s + 1, [x, s]), np.broadcast_to(2.0, 3)
    f(1, 1)
    for a, b in ([1, 2, 3], frozen), (np.arange(3)[:, None], (1.0, 2)), (np.int32(4), 2):
        machine_runs.clear()
        np.testing.assert_array_equal(f(a, b), np.divide(a, b) + 1, strict=True)
        assert len(machine_runs) == 1
    for bad in [[1], [2, 3]], ["1"], [1, None], [1j]:
        with pytest.raises(sc.ModelError, match="must be a real number"):
            f(bad, 1)


def test_the_rounding_of_an_exponent_counts(machine_runs):
    """The power is off by some 1e-14 of itself, and the difference then loses five digits."""
    f, thirds = sc.kernel(x ** (y / 3) - z, ARGS), np.linspace(10, 20, 40)
    with mpmath.workdps(40):
        powers = [mpmath.mpf(1e30) ** (mpmath.mpf(third) / 3) for third in thirds]
        near = np.array(powers, float) * (1 - 1e-5)
        truth = np.array([power - value for power, value in zip(powers, near, strict=True)], float)
    for _ in range(2):
        np.testing.assert_allclose(f(1e30, thirds, near), truth, rtol=1e-10)
    assert machine_runs


def test_integrands_members_and_the_entries_of_an_inverse_are_compiled(machine_runs):
    t, k, data = sp.Symbol("t", real=True), sp.Symbol("k", integer=True), sp.IndexedBase("data")
    means, entries = np.linspace(-3, 3, 41), np.linspace(0, 1, 50)
    J = sp.Matrix([[2 + x**2, x / 3], [x / 3, 1]])
    for formula, extra, truth in [
        (sp.Integral(t * sc.phi(t - x), (t, x, sp.oo)), {}, means / 2 + laws.norm.pdf(0)),
        (
            sp.Sum(sp.exp(x * data[k]) / (2 + data[k]), (k, 0, 49)),
            {"data": entries},
            np.exp(np.outer(means, entries)) @ (1 / (2 + entries)),
        ),
        (x * special.InverseForm(J, [1, 0], [1, 0]) + 1, {}, means / (2 + 8 * means**2 / 9) + 1),
    ]:
        f = sc.kernel(formula)
        f(x=means, **extra)
        machine_runs.clear()
        np.testing.assert_allclose(f(x=means, **extra), truth, rtol=1e-10)
        assert machine_runs


def test_threads_and_copies_agree_while_a_kernel_compiles(machine_runs):
    f, cuts = sc.kernel(sp.log(sc.Phi(-x)), [x]), np.linspace(-5, 50, 999)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda _: f(cuts), range(40)))
    found += [f(cuts), cloudpickle.loads(cloudpickle.dumps(f))(cuts)]
    assert machine_runs and (np.array(found) == found[0]).all()
    np.testing.assert_allclose(found[0], laws.norm.logsf(cuts), rtol=1e-12)


def test_a_seed_gives_one_result_in_either_tier(request):
    def sampled():
        draw = stats.Logistic("u", x, s)
        cell = sc.Problem([draw], [x, s]).where(draw**3 + draw > 1)
        return cell.evaluate({x: 0.3, s: 1.1}, method="sampling", rtol=0.02).fim

    in_numpy, runs = sampled(), request.getfixturevalue("machine_runs")
    np.testing.assert_array_equal(sampled(), in_numpy)
    assert runs


def test_compiling_is_not_charged_to_a_time_limit(machine_runs):
    f = sc.kernel(sp.Matrix(GROUPS["marcum"]), ARGS)
    with tiers.repeatable():
        expected = Program(GROUPS["marcum"], ARGS).stacked(1.0, 2.0, 3.0)
    np.testing.assert_array_equal(within(0.1, lambda: f(1.0, 2.0, 3.0)).ravel(), expected)
    assert f(1.0, 2.0, 3.0).shape == (5, 1) and machine_runs


def test_a_huge_formula_stays_in_numpy(machine_runs):
    f = sc.kernel(sum(special.BetaWindow(0, s + k, 2 * s, x / 3, 1) for k in range(8)), [s, x])
    cuts = np.linspace(0.1, 2, 5)
    truth = sum(laws.beta.logsf(cuts / 3, 1.5 + k, 3) for k in range(8))
    for _ in range(2):
        np.testing.assert_allclose(f(1.5, cuts), truth, rtol=1e-10)
    assert not machine_runs


def test_a_small_job_never_imports_numba():
    program = (
        "import sys; from symcrb.cli import main\n"
        "main(['eval', 'derivations/hodges.py'], standalone_mode=False)\n"
        "assert 'numba' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True, capture_output=True, timeout=300)
