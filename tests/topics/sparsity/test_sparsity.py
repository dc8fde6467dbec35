import numpy as np
import pandas as pd
import pytest
import sympy as sp
from sympy import stats

import symcrb as sc
from benchmarks.sparsity import MATRICES, NOISES, blocks, correlation_error, signal_errors
from derivations.sparsity_moments import characteristic, null_correlation, population_moments
from symcrb.topics.sparsity.correlations import null_characteristic
from symcrb.topics.sparsity.moments import fejer_mean, largest_atom

NORMAL, T5 = NOISES["normal"][0], NOISES["t5"][0]
NOISE = np.random.default_rng(0).normal(size=(100, 12))


def with_atom(share, atom, noise):
    return np.where(np.arange(noise.size) < share * noise.size, 0, atom) + noise


def test_population_values():
    """(lambda_max - 1) / q and the mean entry, with characteristic functions by quadrature."""
    moments = population_moments(0.9, stats.Normal("s", 2, 1), 0.5, 5)
    assert largest_atom(moments) == pytest.approx(0.901862220088924, rel=1e-8)
    assert fejer_mean(moments) == pytest.approx(0.918032127406263, rel=1e-8)
    moments = population_moments(0.9, stats.Uniform("s", 1, 1 + 2 * sp.pi), 1, 3)
    assert largest_atom(moments) == pytest.approx(0.9, rel=1e-8)


def test_characteristic_functions():
    """By oscillatory quadrature of each density, and for Cauchy's law exp(-t)."""
    assert characteristic(T5, np.array([2.0])) == pytest.approx([0.264935803172046], rel=1e-8)
    declared = characteristic(null_correlation(100), np.array([20.0]))[0]
    assert [declared, null_characteristic(100, 20)] == pytest.approx([0.127086018952837] * 2, 1e-8)
    t = np.array([0, 0.3, 4])
    assert characteristic(stats.Cauchy("z", 0, 1), t) == pytest.approx(np.exp(-t), rel=1e-8)


@pytest.mark.parametrize(
    ("noise", "size", "runs", "target"),
    [
        ("normal", 1000, 8, 0.044),
        ("t5", 1000, 8, 0.035),
        ("normal", 10_000, 3, 0.027),
        ("t5", 10_000, 3, 0.026),
    ],
)
def test_simulated_signals(noise, size, runs, target):
    errors = signal_errors(noise, size, runs)
    assert errors.mean() <= target
    assert errors.max() <= 0.099


@pytest.mark.parametrize(("rows", "target"), [(100, 0.074), (400, 0.034)])
@pytest.mark.parametrize("method", ["fit", "bayes"])
def test_simulated_correlations(rows, target, method):
    target = {100: 0.159, 400: 0.027}[rows] if method == "bayes" else target
    assert max(correlation_error(m, rows, 3, method) for m in MATRICES.values()) <= target


@pytest.mark.parametrize("atom", [1, -2, 3, 4 * np.pi, 48, 1e9])
def test_a_larger_atom_is_not_taken_for_zero(atom):
    data = with_atom(0.3, atom, np.random.default_rng(1).normal(size=10_000))
    assert sc.signal_sparsity(data, NORMAL).share == pytest.approx(0.3, abs=0.05)


def test_the_toeplitz_methods_on_a_larger_atom():
    data = with_atom(0.3, 3, np.random.default_rng(1).normal(size=10_000))
    found = sc.signal_sparsity(data, NORMAL, method="largest_atom")
    assert (found.order, found.share) == (5, pytest.approx(0.65, abs=0.06))
    assert sc.signal_sparsity(data, NORMAL, method="fejer").share == pytest.approx(0.35, abs=0.06)


@pytest.mark.parametrize(
    ("law", "draw"),
    [
        (stats.Normal("z", 100, 0.01), lambda rng: rng.normal(100, 0.01, 10_000)),
        (stats.Exponential("z", 100), lambda rng: rng.exponential(0.01, 10_000)),
        (stats.Uniform("z", -0.01, 0.01), lambda rng: rng.uniform(-0.01, 0.01, 10_000)),
        (stats.Cauchy("z", 0, 0.01), lambda rng: 0.01 * rng.standard_cauchy(10_000)),
    ],
)
def test_other_noise_laws(law, draw):
    data = with_atom(0.4, 0.05, draw(np.random.default_rng(2)))
    assert sc.signal_sparsity(data, law).share == pytest.approx(0.4, abs=0.04)


def test_containers_and_threshold():
    data = with_atom(0.8, 6, NOISE.ravel())
    found = sc.signal_sparsity(data, NORMAL)
    for held in (list(data), pd.Series(data), pd.DataFrame({"y": data})):
        assert sc.signal_sparsity(held, NORMAL) == found
    assert np.sum(np.abs(data) <= found.threshold) == int(found.share * data.size)


def test_correlations_that_mostly_share_one_value():
    matrix = np.eye(100)
    matrix[:80, :80] = blocks(100, 0.6)[:80, :80]
    table = np.random.default_rng(3).multivariate_normal(np.zeros(100), matrix, 400)
    found = sc.correlation_sparsity(pd.DataFrame(table))
    assert found.share == pytest.approx(1 - 80 * 79 / (100 * 99), abs=0.05)
    assert np.mean((np.abs(np.corrcoef(table.T)) > found.threshold) == (matrix != 0)) > 0.95


def test_the_toeplitz_method_on_correlations():
    assert correlation_error(MATRICES["blocks of 20 at 0.5"], 400, 3, "largest_atom") <= 0.034


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (lambda: sc.signal_sparsity([*NOISE[:, 0], np.nan], NORMAL), "NaN.*row 100"),
        (lambda: sc.signal_sparsity(np.ma.masked_less(NOISE[:, 0], 0), NORMAL), "masked"),
        (lambda: sc.signal_sparsity([1, 2, 3], NORMAL), "too few samples"),
        (lambda: sc.signal_sparsity([1] * 50, NORMAL), "constant"),
        (lambda: sc.signal_sparsity(["a"] * 50, NORMAL), "real numbers"),
        (lambda: sc.signal_sparsity(NOISE, NORMAL), "one column"),
        (lambda: sc.signal_sparsity(NOISE[:, 0], 1.0), "random variable"),
        (lambda: sc.signal_sparsity(NOISE[:, 0], sp.Symbol("s") * NORMAL), "a number for s"),
        (lambda: sc.signal_sparsity(NOISE[:, 0], stats.Poisson("z", 1)), "discrete"),
        (lambda: sc.signal_sparsity(NOISE[:, 0], NORMAL, method="fejer", order=30), "smaller"),
        (lambda: sc.signal_sparsity(NOISE.ravel() / 3, NORMAL), "less spread"),
        (lambda: sc.correlation_sparsity(pd.DataFrame(NOISE).assign(k=0.1)), "'k' is constant"),
        (lambda: sc.correlation_sparsity(pd.DataFrame(NOISE).assign(k=np.nan)), "NaN.*'k'"),
        (lambda: sc.correlation_sparsity(NOISE[:5]), "too few samples"),
        (lambda: sc.correlation_sparsity(NOISE[:, :3]), "too few columns"),
        (lambda: sc.correlation_sparsity(np.corrcoef(NOISE.T)), "give the samples"),
    ],
)
def test_refusals(call, reason):
    with pytest.raises(sc.SymcrbError, match=reason):
        call()
