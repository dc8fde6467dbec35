"""Sums over a range of integers that may be long or infinite.

Each ray (see `quadrature.py`) is summed term by term while that matters. Further out the terms
change slowly, so the rest is an integral with the Euler-Maclaurin corrections at its ends.
"""

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from symcrb.compiler.codegen.library.number import is_nan, is_whole
from symcrb.compiler.codegen.library.peaks import NEGLIGIBLE
from symcrb.compiler.codegen.library.quadrature import Integrand, along, over_pieces, ray_peak
from symcrb.compiler.codegen.library.tally import Tally, Term
from symcrb.compiler.codegen.library.uncertainty import is_exact
from symcrb.special import ops
from symcrb.special.ops import EPS, INF, NAN, Real

_SMOOTH_FROM = 512
_MOST_ROUGH_TERMS = 100_000
_FEWEST_TERMS = 16
_COUNTABLE = 2.0**53  # past this the integers are not all doubles, so a ray cannot start there
# What the sum from k = 0 has beyond the integral from -1/2, in the terms from -3 to 2: the first,
# third and fifth central differences.
_CORRECTION = (
    np.array([0, 0, -1, 1, 0, 0]) / 24
    - np.array([0, -1, 3, -3, 1, 0]) * 17 / 5760
    + np.array([-1, 5, -10, 10, -5, 1]) * 367 / 967680
)
# The next correction, in the terms from -4 to 3, which stands for the error of these.
_NEXT = np.array([-1, 7, -21, 35, -35, 21, -7, 1]) * 27859 / 464486400


def summed(
    f: Integrand, count: int, first: Real, last: Real, cuts: Sequence[Real], *, smooth: bool
) -> Tally:
    """As `integrate`. `smooth` says that the terms make sense between the integers."""

    def ray(start: Real, end: Real, direction: Real, tally: Tally) -> Tally:
        half = 0.5 * (end - start)
        anchor, length = ops.select(
            direction > 0, (start, ops.ceil(half)), (end - 1, ops.floor(half))
        )

        def term(k: Real, error: Real = 0.0) -> Term:
            return f(anchor, direction * k, error)

        return ops.branch(length > 0, lambda: _ray_sum(term, length, tally, smooth), lambda: tally)

    marks = [mark for cut in cuts for mark in (ops.ceil(cut), ops.floor(cut) + 1)]
    end = last + 1
    counted = is_whole(first) & is_whole(last) & is_exact(first) & is_exact(last)
    for limit in first, last:
        counted &= (abs(limit) < _COUNTABLE) | (abs(limit) >= INF)
    for mark in marks:
        counted &= ~((abs(mark) >= _COUNTABLE) & (first < mark) & (mark < end))
    return over_pieces(ray, count, first, ops.select(counted, end, NAN), marks)


def _ray_sum(term: Callable[..., Term], length: Real, tally: Tally, smooth: bool) -> Tally:
    most = _SMOOTH_FROM if smooth else _MOST_ROUGH_TERMS

    def step(k: Real, quiet: Real, *state: Real) -> tuple:
        here = term(k)
        tally, level = Tally.of(state).with_term(1.0, here), here.level()
        least = ops.maximum(reduce(ops.minimum, map(abs, tally.sums)), 1e-100)
        # Terms that are exactly 0 may only be gaps, where the summand is rough.
        small = (level < tally.scale + ops.log(least) - NEGLIGIBLE) & ((level > -INF) | smooth)
        quiet = ops.select(small, quiet + 1, ops.select(level > -INF, 0.0, quiet))
        go_on = (k + 1 < ops.minimum(length, most)) & (quiet < _FEWEST_TERMS) & (tally.scale < INF)
        return (k + 1, quiet, tally), go_on

    done, _, *state = ops.loop(step, (0, 0, *tally.flat()), limit=most)
    tally = Tally.of(state)

    def differences(start: Tally, weights: np.ndarray) -> Tally:
        """With these multiples of the terms about the start of the rest, less those at its end."""

        def add(*state: Real) -> Tally:
            *flat, far, shift, weight = state
            k, so_far = ops.select(far > 0, length, done) + shift, Tally.of(flat)
            return ops.branch(k < INF, lambda: so_far.with_term(weight, term(k)), lambda: so_far)

        size = len(weights)
        shifts = [*range(-size // 2, size // 2)] * 2
        rows = [0] * size + [1] * size, shifts, [*weights, *-weights]
        return Tally.of(ops.fold(add, start.flat(), *rows))

    def rest() -> Tally:
        peak = ray_peak(lambda distance: term(done + ops.floor(distance)), length - done)

        def integrated() -> Tally:
            whole = along(
                lambda x, e: term(done - 0.5 + x, e + EPS * done), length - done, peak, tally
            )
            whole = differences(whole, _CORRECTION)
            whole = whole.with_doubt(differences(Tally.empty(len(tally.sums)), 4 * _NEXT))
            spike = (peak.width < 0.05) & (peak.width * ops.exp(peak.at) < 8)  # a few terms wide
            return whole.without(ops.select(spike, peak.height, -INF))

        def left_out() -> Tally:
            return tally.without(ops.select(ops.exp(peak.at) < _COUNTABLE, peak.height, NAN))

        return ops.branch(smooth and ~is_nan(term(done - 0.5).level()), integrated, left_out)

    return ops.branch(done < length, rest, lambda: tally)
