"""Sums over a range of integers that may be long or infinite.

Each ray (see `quadrature.py`) is summed term by term while that matters. Further out the terms
change slowly, so the rest is an integral with the Euler-Maclaurin corrections at its ends.
"""

from collections.abc import Callable, Sequence

import numpy as np

from symcrb.codegen.library.number import is_whole
from symcrb.codegen.library.peaks import NEGLIGIBLE
from symcrb.codegen.library.quadrature import (
    Integrand,
    Tally,
    along,
    level_of,
    over_pieces,
    ray_peak,
    rescaled,
)
from symcrb.special import ops
from symcrb.special.ops import INF, NAN, Real

_SMOOTH_FROM = 512
_MOST_ROUGH_TERMS = 100_000
_FEWEST_TERMS = 16
# What the sum from k = 0 has beyond the integral from -1/2, in the terms from -3 to 2: the first,
# third and fifth central differences.
_CORRECTION = (
    np.array([0, 0, -1, 1, 0, 0]) / 24
    - np.array([0, -1, 3, -3, 1, 0]) * 17 / 5760
    + np.array([-1, 5, -10, 10, -5, 1]) * 367 / 967680
)


def summed(
    f: Integrand, count: int, first: Real, last: Real, cuts: Sequence[Real], *, smooth: bool
) -> Tally:
    """As `integrate`. `smooth` says that the terms make sense between the integers."""

    def ray(start: Real, end: Real, direction: Real, tally: Tally) -> Tally:
        half = 0.5 * (end - start)
        anchor, length = ops.select(
            direction > 0, (start, ops.ceil(half)), (end - 1, ops.floor(half))
        )

        def term(k: Real) -> tuple:
            return f(anchor, direction * k)

        return ops.branch(length > 0, lambda: _ray_sum(term, length, tally, smooth), lambda: tally)

    marks = [mark for cut in cuts for mark in (ops.ceil(cut), ops.floor(cut) + 1)]
    last = ops.select(is_whole(first) & is_whole(last), last, NAN)
    return over_pieces(ray, count, first, last + 1, marks)


def _with_term(tally: Tally, weight: Real, log_weight: Real, values: Sequence[Real]) -> Tally:
    level = level_of(log_weight, values)

    def added() -> Tally:
        scale, doubt, *sums = rescaled(tally, level)
        height = weight * ops.exp(log_weight - scale)
        return (scale, doubt, *(a + height * b for a, b in zip(sums, values, strict=True)))

    return ops.branch(level <= -INF, lambda: tally, added)


def _ray_sum(term: Callable[[Real], tuple], length: Real, tally: Tally, smooth: bool) -> Tally:
    most = _SMOOTH_FROM if smooth else _MOST_ROUGH_TERMS

    def step(k: Real, quiet: Real, *tally: Real) -> tuple:
        log_weight, values = term(k)
        tally = _with_term(tally, 1.0, log_weight, values)
        # Terms that are exactly 0 may only be gaps, where the summand is rough.
        level = level_of(log_weight, values)
        small = (level < tally[0] - NEGLIGIBLE) & ((level > -INF) | smooth)
        quiet = ops.select(small, quiet + 1, ops.select(level > -INF, 0.0, quiet))
        go_on = (k + 1 < ops.minimum(length, most)) & (quiet < _FEWEST_TERMS) & (tally[0] < INF)
        return (k + 1, quiet, *tally), go_on

    done, _, *state = ops.loop(step, (0, 0, *tally), limit=most)
    tally = tuple(state)

    def rest() -> Tally:
        peak = ray_peak(lambda distance: term(done + ops.floor(distance)), length - done)
        if not smooth:
            return (tally[0], ops.maximum(tally[1], peak.height), *tally[2:])

        def correct(*state: Real) -> Tally:
            *so_far, far, shift, weight = state
            k = ops.select(far > 0, length, done) + shift
            kept = tuple(so_far)
            return ops.branch(k < INF, lambda: _with_term(kept, weight, *term(k)), lambda: kept)

        def integrated() -> Tally:
            scale, doubt, *sums = along(lambda x: term(done - 0.5 + x), length - done, peak, tally)
            spike = (peak.width < 0.05) & (peak.width * ops.exp(peak.at) < 8)  # a few terms wide
            doubt = ops.select(spike, ops.maximum(doubt, peak.height), doubt)
            rows = [0] * 6 + [1] * 6, [*range(-3, 3)] * 2, [*_CORRECTION, *-_CORRECTION]
            return ops.fold(correct, (scale, doubt, *sums), *rows)

        return ops.branch(peak.height < tally[0] - NEGLIGIBLE, lambda: tally, integrated)

    return ops.branch(done < length, rest, lambda: tally)
