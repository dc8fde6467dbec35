"""Points to try: ordinary ones first, then those that Hypothesis draws."""

import itertools
import math
import random
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from symcrb.verification.domain import Domain, Point, Span

_SIZES = (1, 2, Fraction(1, 2), 3, 4, 5, 10, Fraction(1, 10), 100)
SIMPLE = tuple(dict.fromkeys(map(Fraction, (1, 0, *(s * n for n in _SIZES for s in (1, -1))))))
_DRAWS = 160
_MOST_LISTED = 400
_LARGEST_COUNT = 3_000
_DETAIL_BITS = 11
_NEAR_TIES = (0, 0, Fraction(1, 10**3), Fraction(1, 10**9))


class Draw(NamedTuple):
    """One symbol's value, before it is fitted to that symbol's span."""

    kind: str
    negative: bool
    detail: int


_KINDS = ("simple", "ordinary", "spread", "large", "tail", "magnitude", "tie", "edge")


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
        kind = "spread" if index % 2 else "ordinary"
        yield _point(domain, [Draw(kind, s, chance.getrandbits(_DETAIL_BITS)) for s in signs])


def special(domain: Domain, base: Point) -> Iterator[Point]:
    """Each symbol alone at zero, negated, and far out either way; then all at zero."""
    for size in (0, -1, 40, -40, 10**4, -(10**4), Fraction(1, 10**4)):
        for symbol, span in domain.spans.items():
            yield {**base, symbol: fitted(span, size * base[symbol])}
    yield {s: Fraction(0) if Fraction(0) in span else base[s] for s, span in domain.spans.items()}


def drawn(domain: Domain, seed: int) -> Iterator[Point]:
    # Hypothesis objects to being run inside a user's own test, but only in the same thread.
    with ThreadPoolExecutor(1) as thread:
        rows = thread.submit(_draws, len(domain.spans), seed).result()
    yield from (_point(domain, row) for row in rows)


@lru_cache(maxsize=64)
def _draws(symbols: int, seed: int) -> list[list[Draw]]:
    import hypothesis
    from hypothesis import strategies

    rows, width = [], 4 + _DETAIL_BITS
    settings = hypothesis.settings(
        hypothesis.settings.get_profile("default"),
        max_examples=_DRAWS,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
    )
    # Only Booleans. To draw a number, Hypothesis collects constants from whatever modules are
    # loaded, which changes what a seed gives, and caches them in the user's folder.
    size = symbols * width

    @hypothesis.seed(seed)
    @settings
    @hypothesis.given(strategies.lists(strategies.booleans(), min_size=size, max_size=size))
    def collect(bits: list[bool]) -> None:
        codes = (
            sum(b << i for i, b in enumerate(bits[at:][:width])) for at in range(0, size, width)
        )
        rows.append([Draw(_KINDS[code & 7], bool(code & 8), code >> 4) for code in codes])

    collect()
    return rows


def _point(domain: Domain, draws: Sequence[Draw]) -> Point:
    spans = list(domain.spans.values())
    values = [fitted(span, _value(span, draw)) for span, draw in zip(spans, draws, strict=True)]
    for index, draw in enumerate(draws):
        if draw.kind == "tie":
            other = values[(index + 1 + draw.detail // 8 % max(len(spans) - 1, 1)) % len(spans)]
            near = other * (1 + _NEAR_TIES[draw.detail % 4] * (-1 if draw.detail & 4 else 1))
            values[index] = fitted(spans[index], -near if draw.negative else near)
    return dict(zip(domain.spans, values, strict=True))


def _value(span: Span, draw: Draw) -> Fraction:
    sign, share = -1 if draw.negative else 1, Fraction(draw.detail + 1, 2053)
    if draw.kind == "simple":
        return Fraction(0) if draw.detail % 4 == 0 else SIMPLE[draw.detail // 4 % len(SIMPLE)]
    if draw.kind == "spread" and span.is_bounded:
        return Fraction(span.low + share * (span.high - span.low))
    if draw.kind == "magnitude":
        return sign * (1 + 9 * share) * Fraction(10) ** (draw.detail % 17 - 8)
    if draw.kind == "edge":
        end = span.high if draw.negative else span.low
        return Fraction(end if math.isfinite(end) else 0) + sign * share / 10 ** (draw.detail % 8)
    if draw.kind in ("large", "tail"):
        return sign * (3 + 9 * share if draw.kind == "large" else 10 + 60 * share)
    return sign * (2 + 8 * share if span.is_whole else Fraction(1, 5) + 3 * share)


def fitted(span: Span, value: Fraction) -> Fraction:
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
