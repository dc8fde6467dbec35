"""Points that every search tries: ordinary ones, and those with one symbol at an extreme."""

import itertools
import math
import random
from collections.abc import Iterator
from decimal import Context
from fractions import Fraction

from symcrb.verification.domain import Domain, Point, SymbolRange

_SIZES = (1, 2, Fraction(1, 2), 3, 4, 5, 10, Fraction(1, 10), 100)
SIMPLE = tuple(dict.fromkeys(map(Fraction, (1, 0, *(s * n for n in _SIZES for s in (1, -1))))))
_MOST_LISTED = 400
_LARGEST_COUNT = 3_000
_MOST_DIGITS = 60


def listed(domain: Domain) -> list[Point] | None:
    """Every point, if there are few."""
    spans = domain.spans.values()
    if not all(span.is_whole and span.is_bounded for span in spans):
        return None
    if math.prod(span.high - span.low + 1 for span in spans) > _MOST_LISTED:
        return None
    values = (map(Fraction, range(int(span.low), int(span.high) + 1)) for span in spans)
    return [dict(zip(domain.spans, row, strict=True)) for row in itertools.product(*values)]


def ordinary(domain: Domain, seed: int, count: int) -> Iterator[Point]:
    """Of moderate size, with no coincidences. The first is positive where it can be."""
    chance = random.Random(seed)
    for index in range(count):
        signs = [index > 0 and chance.random() < 0.5 for _ in domain.spans]
        yield {
            symbol: _ordinary(span, chance.getrandbits(11), -1 if is_negative else 1, index % 2)
            for (symbol, span), is_negative in zip(domain.spans.items(), signs, strict=True)
        }


def _ordinary(span: SymbolRange, detail: int, sign: int, is_spread: int) -> Fraction:
    share = Fraction(detail + 1, 2053)
    if is_spread and span.is_bounded:
        return fitted(span, Fraction(span.low + share * (span.high - span.low)))
    return fitted(span, sign * (2 + 8 * share if span.is_whole else Fraction(1, 5) + 3 * share))


def special(domain: Domain, base: Point) -> Iterator[Point]:
    """Each symbol alone at zero, negated, far out either way and by its ends; then all at zero."""
    for size in (0, -1, 40, -40, 10**4, -(10**4), Fraction(1, 10**4)):
        for symbol, span in domain.spans.items():
            yield {**base, symbol: fitted(span, size * base[symbol])}
    for symbol, span in domain.spans.items():
        for end, share in itertools.product(span.ends, (10**3, 10**15)):
            yield {**base, symbol: fitted(span, end + (base[symbol] - end) / share)}
    yield {s: Fraction(0) if Fraction(0) in span else base[s] for s, span in domain.spans.items()}


def rounded(value: Fraction) -> list[Fraction]:
    """To one digit, to two, and so on, short of the value itself."""
    contexts = (Context(digits) for digits in range(1, _MOST_DIGITS))
    shorter = (Fraction(c.divide(value.numerator, value.denominator)) for c in contexts)
    return list(dict.fromkeys(itertools.takewhile(value.__ne__, shorter)))


def fitted(span: SymbolRange, value: Fraction) -> Fraction:
    """The value if the span holds it, or else one like it that the span should hold."""
    if value in span:
        return value
    if not span.low < value < span.high:
        size = abs(value) or Fraction(1)
        if span.is_bounded:
            share = (size if value > 0 else 1) / (1 + size)
            value = Fraction(span.low + share * (span.high - span.low))
        else:
            value = Fraction(span.low + size if span.low > -math.inf else span.high - size)
    if not span.is_whole:
        return value
    if not span.is_bounded and abs(value) > _LARGEST_COUNT and value % _LARGEST_COUNT in span:
        value %= _LARGEST_COUNT
    nearby = (Fraction(round(value) + side * step) for step in range(40) for side in (1, -1))
    return next((whole for whole in nearby if whole in span), value)
