"""Closed sums, against adding up the terms."""

import pytest
import sympy as sp

from symcrb.algebra.index_sums import index_sum, with_waves_summed

k, n = sp.Symbol("k", integer=True), sp.Symbol("n", integer=True, positive=True)
a, b, c = sp.symbols("a b c", real=True)
POINT = {a: sp.Rational(-3, 7), b: sp.Rational(11, 10), c: sp.Rational(2, 3)}
CLOSED = [
    (k - c) ** 5,
    (k - (n - 1) / 2) ** 2,
    a**k,
    k**3 * sp.exp(a * k + c),
    (-1) ** k * k,
    (-1) ** k * sp.sin(b * k),
    k**2 * sp.sin(b * k + c) ** 2,
    sp.cos(a * (k - c)) * sp.sin(c - b * k) * k,
    k**2 * sp.exp(-2 * a * k) * sp.cos(b * k + c) * sp.sin(b * k + c),
    sp.cos(2 * sp.pi * k / n) ** 2,
    sp.cos(2 * sp.pi * k + c) * k,
    2 ** (1 - k) * sp.cos(sp.pi * k / 3) ** 3,
]


@pytest.mark.parametrize("term", CLOSED, ids=str)
def test_closed_sums(term):
    total, _ = with_waves_summed(index_sum(term, k, n))
    assert not total.has(sp.Sum, k)
    for size in (3, 8):
        added = sum(term.subs(POINT | {n: size, k: i}) for i in range(size))
        assert abs(sp.N(total.subs(POINT | {n: size}), 40) - sp.N(added, 40)) < 1e-30


def test_it_says_what_it_divides_by_or_stays_a_sum():
    _, provisos = with_waves_summed(index_sum(sp.cos(b * k) ** 2 + sp.exp(a * k), k, n))
    assert {proviso.lhs for proviso in provisos} == {sp.sin(b), a}
    assert with_waves_summed(index_sum(sp.cos(b * k**2), k, n))[0].has(sp.Sum)
