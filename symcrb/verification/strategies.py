"""Hypothesis strategies for the points of a domain."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

import sympy as sp
from hypothesis import strategies as st

from symcrb.verification.candidates import SIMPLE, fitted
from symcrb.verification.domain import Domain, Point, Span

# Numbers are built from integers, since `hypothesis.target` climbs in steps of at least 1.
_DETAIL = 997  # a prime, so that an ordinary value is no round one
_TEN = Fraction(10)
_signs = st.sampled_from((1, -1))
_ordinary = st.integers(-10 * _DETAIL, 10 * _DETAIL).map(lambda k: 1 + Fraction(k, _DETAIL))
_shares = st.integers(1, _DETAIL - 1).map(lambda k: Fraction(k, _DETAIL))
_magnitudes = st.integers(-12, 12).map(_TEN.__pow__)
_gaps = st.builds(lambda sign, k: sign * _TEN**-k, _signs, st.integers(1, 15))
_anywhere = st.one_of(
    st.sampled_from(SIMPLE),
    _ordinary,
    st.builds(lambda sign, share: sign * (10 + 60 * share), _signs, _shares),  # a far tail
    st.builds(lambda value, unit: value * unit, _ordinary, _magnitudes),
    st.builds(lambda value, sign, k: value + sign * 10**k, _ordinary, _signs, st.integers(1, 12)),
    st.integers(-1000, 1000).map(Fraction),
)


class _Tie(NamedTuple):
    """A value that is equal or opposite to another symbol's, or nearly."""

    other: sp.Symbol
    ratio: Fraction


def points(domain: Domain, marks: Mapping[sp.Symbol, Sequence[Fraction]]) -> st.SearchStrategy:
    """Within the spans, though not always within the condition. `marks` deserve a close look."""

    def tied(drawn: dict[sp.Symbol, Fraction | _Tie]) -> Point:
        point = {s: Fraction(1) if isinstance(v, _Tie) else v for s, v in drawn.items()}
        point |= {s: point[v.other] * v.ratio for s, v in drawn.items() if isinstance(v, _Tie)}
        return {symbol: fitted(domain.spans[symbol], value) for symbol, value in point.items()}

    values = {
        symbol: _values(span, marks.get(symbol, ()), [s for s in domain.spans if s != symbol])
        for symbol, span in domain.spans.items()
    }
    return st.fixed_dictionaries(values).map(tied)


def _values(
    span: Span, marks: Sequence[Fraction], others: Sequence[sp.Symbol]
) -> st.SearchStrategy[Fraction | _Tie]:
    options: list[st.SearchStrategy] = [_anywhere.map(lambda value: fitted(span, value))]
    if span.is_bounded:
        options.append(_shares.map(lambda share: span.low + share * (span.high - span.low)))
    if places := [*marks, *span.ends]:
        near = st.tuples(st.sampled_from(places), _gaps | st.just(0))
        options.append(near.map(lambda pair: pair[0] + pair[1] * (abs(pair[0]) or 1)))
    if others:
        ratios = st.builds(lambda sign, gap: sign * (1 + gap), _signs, st.just(0) | _gaps)
        options.append(st.builds(_Tie, st.sampled_from(others), ratios))
    return st.one_of(options)
