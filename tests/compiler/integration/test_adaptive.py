"""Expected values are textbook integrals and sums."""

import tracemalloc

import numpy as np
import pytest
from scipy import special

from symcrb.compiler.integration import Nodes, Pieces, adaptive, integrate, locate_peak

INF = np.inf


def integrand(log_weight, *values):
    def at(rows, anchor, offset):
        x = anchor + offset
        table = np.array([np.ones_like(x), *(value(x) for value in values)])
        level = log_weight(x)
        return Nodes(level, table, np.zeros_like(x), 1e-16 * np.abs(table))

    return at


def one_row(lo, hi, discrete=False):
    return Pieces(np.array([0]), np.array([float(lo)]), np.array([float(hi)]), 1, discrete)


def run(log_weight, lo, hi, *values, discrete=False):
    pieces = one_row(lo, hi, discrete)
    totals = integrate(integrand(log_weight, *values), pieces, 1 + len(values), 1e-12)
    return totals.log_scale[0], totals.value[:, 0], totals.error[:, 0]


@pytest.mark.parametrize(
    ("log_weight", "lo", "hi", "discrete", "log_total"),
    [
        (lambda x: -((x - 100) ** 2) / 2, 0, INF, False, np.log(2 * np.pi) / 2),
        (lambda x: -((x + 3e3) ** 2) * 2, -INF, 5, False, np.log(np.pi / 2) / 2),
        (lambda x: -(x**2) / 2, 40, INF, False, special.log_ndtr(-40) + np.log(2 * np.pi) / 2),
        (lambda x: -np.log1p(x**2), -INF, INF, False, np.log(np.pi)),
        (lambda x: -0.99 * np.log(x) - x, 0, INF, False, special.gammaln(0.01)),
        (lambda x: -1.05 * np.log(x), 1, INF, False, np.log(20)),
        (lambda x: 0 * x, 0, 1e-20, False, np.log(1e-20)),
        (lambda x: np.where(x < 0.3, 0, -INF), 0, 1, False, np.log(0.3)),
        (lambda x: -np.abs(x - 0.7), -INF, INF, False, np.log(2)),
        (lambda x: x * np.log(2.5) - special.gammaln(x + 1), 0, INF, True, 2.5),
        (lambda x: -((x - 1e6) ** 2) / 2e6, -INF, INF, True, np.log(2e6 * np.pi) / 2),
        (lambda x: -1.5 * np.log(x), 1, INF, True, np.log(special.zeta(1.5))),
        (lambda x: np.log(x), 1, 123457, True, np.log(123457 * 123458 / 2)),
        (lambda x: x - 1e6, 0, 1e6, True, -np.log1p(-np.exp(-1))),
        (lambda x: np.where(x % 2, -INF, -x / 100), 0, INF, True, -np.log(-np.expm1(-0.02))),
        (lambda x: 0 * x, 4, 4, True, 0),
    ],
)
def test_totals(log_weight, lo, hi, discrete, log_total):
    log_scale, value, error = run(log_weight, lo, hi, discrete=discrete)
    assert log_scale + np.log(value[0]) == pytest.approx(log_total, abs=1e-11)
    assert error[0] < 1e-10 * value[0]


def test_a_column_that_lives_where_the_weight_does_not():
    _, value, _ = run(lambda x: -(x**2) / 2, -INF, INF, lambda x: np.exp(np.minimum(15 * x, 700)))
    assert np.log(value[1] / value[0]) == pytest.approx(112.5, abs=1e-11)


def test_divergent_moments_are_not_finite():
    _, value, _ = run(lambda x: -np.log1p(x**2), -INF, INF, lambda x: x, lambda x: x**2)
    assert np.isnan(value[1])
    assert value[2] == INF


def test_a_lost_stretch_that_matters_has_no_error_bound():
    assert run(lambda x: np.where(x < 0.5, 0, np.nan), 0, 1)[2][0] == INF


@pytest.mark.parametrize("place", [0, 3, 5, 9])
@pytest.mark.parametrize("ends", [(0, 9), (0, INF)])
def test_one_lost_term_is_never_dropped(place, ends):
    def spoilt(x):
        return np.where(x == place, np.nan, -x)

    assert run(spoilt, *ends, discrete=True)[2][0] == INF
    assert run(lambda x: -x, *ends, spoilt, discrete=True)[2][1] == INF


def test_a_lost_piece_is_never_dropped():
    pieces = Pieces(np.zeros(2, int), np.array([0.0, 5.0]), np.array([4.0, 5.0]), 1, True)
    totals = integrate(integrand(lambda x: np.where(x == 5, np.nan, 0)), pieces, 1, 1e-12)
    assert totals.error[0, 0] == INF


def test_rows_are_separate_and_may_be_empty():
    rate = np.logspace(-8, 8, 1500)

    def at(rows, anchor, offset):
        zero = np.zeros_like(offset)
        return Nodes(-rate[rows] * (anchor + offset), zero[None] + 1, zero, zero[None])

    rows = np.arange(1, rate.size)
    totals = integrate(at, Pieces(rows, 0.0 * rows, INF * rows, rate.size), 1, 1e-12)
    np.testing.assert_allclose(
        np.exp(totals.log_scale) * totals.value[0], np.r_[0, 1 / rate[1:]], 1e-12
    )


def test_locate_peak():
    peak = locate_peak(integrand(lambda x: -((x - 5e4) ** 2)), one_row(0, INF))
    assert abs(peak[0] - 5e4) < 5


def test_memory_does_not_grow_with_the_number_of_rough_rows():
    """Each row needs thousands of panels."""
    count = 64
    pieces = Pieces(np.arange(count), np.zeros(count), np.ones(count), count)

    def wave(rows, anchor, offset):
        values = 2 + np.sin((3e4 + rows) * (anchor + offset))[None]
        return Nodes(0 * offset, values, 0 * offset, np.full_like(values, 1e-11))

    tracemalloc.start()
    totals = integrate(wave, pieces, 1, 1e-13)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    rate = 3e4 + np.arange(count)
    found = totals.value[0] * np.exp(totals.log_scale)
    np.testing.assert_allclose(found, 2 + (1 - np.cos(rate)) / rate, rtol=1e-10)
    assert peak < 100e6


def test_rows_that_do_not_fit_together_are_done_in_turn(monkeypatch):
    monkeypatch.setattr(adaptive, "_PANELS_AT_ONCE", 2000)
    rate = 100.0 * np.arange(1, 21)
    pieces = Pieces(np.arange(20), np.zeros(20), np.ones(20), 20)

    def wave(rows, anchor, offset):
        values = 2 + np.cos(rate[rows] * (anchor + offset))[None]
        return Nodes(0 * offset, values, 0 * offset, np.full_like(values, 1e-12))

    totals = integrate(wave, pieces, 1, 1e-13)
    found = totals.value[0] * np.exp(totals.log_scale)
    np.testing.assert_allclose(found, 2 + np.sin(rate) / rate, rtol=1e-10)
