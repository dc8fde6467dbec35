"""Integrals and sums of several functions that share a weight, with no arrays and no stack.

The range is split at the cuts, and each piece is covered by a ray from either end. In the log of
the distance along a ray, a singular end, a narrow peak at a cut and a long tail are all smooth
bumps. Panels march out both ways from the highest bump, each as wide as its error allows.

A sum takes each ray term by term while that matters. Further out the terms change slowly, so the
rest is an integral with the Euler-Maclaurin corrections at its ends.
"""

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from symcrb.compiler.codegen.library.calls import named
from symcrb.compiler.codegen.library.panels import Along, march
from symcrb.compiler.codegen.library.peaks import NEGLIGIBLE, Peak, find_peak
from symcrb.compiler.codegen.library.running_sums import RunningSums, Summand
from symcrb.special import ops
from symcrb.special.approx import Approx
from symcrb.special.ops import EPS, INF, NAN, Real, is_whole

# At x = anchor + offset, from the anchor, the offset and the error in the offset.
Integrand = Callable[[Real, Real, Real], Summand]
Ray = Callable[[Real, Real, Real, RunningSums], RunningSums]


def integrate(
    f: Integrand, count: int, lo: Approx, hi: Approx, cuts: Sequence[Approx]
) -> RunningSums:
    def ray(start: Real, end: Real, direction: Real, tally: RunningSums) -> RunningSums:
        anchor, length = ops.select(direction > 0, start, end), 0.5 * (end - start)

        def at(distance: Real, error: Real) -> Summand:
            return f(anchor, direction * distance, error)

        return _along(at, length, _ray_peak(lambda distance: at(distance, 0.0), length), tally)

    tally = _over_pieces(ray, count, lo.value, hi.value, cuts)
    for end in lo, hi:
        tally = _with_error_of_end(tally, f, end)
    return tally


def _with_error_of_end(tally: RunningSums, f: Integrand, end: Approx) -> RunningSums:
    """The true end may be to either side. A side where the integrand is undefined holds nothing."""
    error = 0.0 if end.exact else end.reported_error()

    def side(*state: Real) -> RunningSums:
        so_far, term = RunningSums.of(state[:-1]), f(end.value, state[-1] * error, 0.0)
        term = term._replace(weight_error=0.0, errors=[0.0] * len(term.errors))
        sliver = RunningSums.empty(len(term.values)).with_term(4 * error, term)
        return ops.select(np.isnan(term.level()) & (error < INF), so_far, so_far.with_doubt(sliver))

    return ops.branch(
        ops.equal(error, 0),
        lambda: tally,
        lambda: RunningSums.of(ops.fold(side, tally.flat(), (1, -1))),
    )


def _over_pieces(
    ray: Ray, count: int, first: Real, last: Real, cuts: Sequence[Approx]
) -> RunningSums:
    lo, hi = ops.minimum(first, last), ops.maximum(first, last)

    def piece(start: Real, *tally: Real) -> tuple:
        end = hi
        for cut, *_ in cuts:
            end = ops.select((start < cut) & (cut < end), cut, end)

        def side(*state: Real) -> RunningSums:
            tally, direction = RunningSums.of(state[:-1]), named(state[-1], "direction")
            exists = (start < end) & (abs(ops.select(direction > 0, start, end)) < INF)
            return ops.branch(exists, lambda: ray(start, end, direction, tally), lambda: tally)

        return (named(end, "piece_end"), *ops.fold(side, tally, (1, -1))), end < hi

    start, *state = ops.loop(piece, (lo, *RunningSums.empty(count).flat()), limit=len(cuts) + 1)
    scale, sums, errors = RunningSums.of(state)
    unknown = np.isnan(named(start, "piece_start"))
    # A cut that overflowed or underflowed may mark mass that no node can reach.
    for cut, error in map(Approx.leaves, cuts):
        is_beyond = ops.select(
            cut == 0, (error > 0) & (error < 1e-300), np.isinf(cut) & ~(error < INF)
        )
        unknown |= is_beyond & (lo <= cut) & (cut <= hi)
    sign = ops.select(unknown, NAN, ops.select(last < first, -1.0, 1.0))
    return RunningSums(scale, [sign * part for part in sums], errors)


def _ray_peak(f: Callable[[Real], Summand], length: Real) -> Peak:
    return find_peak(lambda u: u + f(ops.exp(u)).level(), ops.log(length))


def _along(f: Along, length: Real, peak: Peak, tally: RunningSums) -> RunningSums:
    """The running sums, with the integrals of `f(distance)` from 0 to `length` added."""

    def one_way(*state: Real) -> RunningSums:
        return march(f, length, peak, RunningSums.of(state[:-1]), named(state[-1], "heading"))

    return RunningSums.of(ops.fold(one_way, tally.rescaled(peak.height).flat(), (1, -1)))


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
    f: Integrand, count: int, lo: Approx, hi: Approx, cuts: Sequence[Approx], *, smooth: bool
) -> RunningSums:
    """As `integrate`. `smooth` says that the terms make sense between the integers."""

    def ray(start: Real, end: Real, direction: Real, tally: RunningSums) -> RunningSums:
        half = 0.5 * (end - start)
        anchor, length = ops.select(
            direction > 0, (start, ops.ceil(half)), (end - 1, ops.floor(half))
        )

        def term(k: Real, error: Real = 0.0) -> Summand:
            return f(anchor, direction * k, error)

        return ops.branch(length > 0, lambda: _ray_sum(term, length, tally, smooth), lambda: tally)

    marks = [mark for cut, *_ in cuts for mark in (ops.ceil(cut), ops.floor(cut) + 1)]
    first, last, end = lo.value, hi.value, hi.value + 1
    counted = is_whole(first) & is_whole(last) & (lo.error() == 0) & (hi.error() == 0)
    for limit in first, last:
        counted &= (abs(limit) < _COUNTABLE) | (abs(limit) >= INF)
    for mark in marks:
        counted &= ~((abs(mark) >= _COUNTABLE) & (first < mark) & (mark < end))
    return _over_pieces(ray, count, first, ops.select(counted, end, NAN), list(map(Approx, marks)))


def _ray_sum(
    term: Callable[..., Summand], length: Real, tally: RunningSums, smooth: bool
) -> RunningSums:
    most = _SMOOTH_FROM if smooth else _MOST_ROUGH_TERMS

    def step(k: Real, quiet: Real, *state: Real) -> tuple:
        here = term(k)
        tally, level = RunningSums.of(state).with_term(1.0, here), here.level()
        least = ops.maximum(reduce(ops.minimum, map(abs, tally.sums)), 1e-100)
        # Terms that are exactly 0 may only be gaps, where the summand is rough.
        small = (level < tally.scale + ops.log(least) - NEGLIGIBLE) & ((level > -INF) | smooth)
        quiet = ops.select(small, quiet + 1, ops.select(level > -INF, 0.0, quiet))
        go_on = (k + 1 < ops.minimum(length, most)) & (quiet < _FEWEST_TERMS) & (tally.scale < INF)
        return (k + 1, quiet, tally), go_on

    done, _, *state = ops.loop(step, (0, 0, *tally.flat()), limit=most)
    tally = RunningSums.of(state)

    def differences(start: RunningSums, weights: np.ndarray) -> RunningSums:
        """With these multiples of the terms about the start of the rest, less those at its end."""

        def add(*state: Real) -> RunningSums:
            *flat, far, shift, weight = state
            k, so_far = ops.select(far > 0, length, done) + shift, RunningSums.of(flat)
            return ops.branch(k < INF, lambda: so_far.with_term(weight, term(k)), lambda: so_far)

        size = len(weights)
        shifts = [*range(-size // 2, size // 2)] * 2
        rows = [0] * size + [1] * size, shifts, [*weights, *-weights]
        return RunningSums.of(ops.fold(add, start.flat(), *rows))

    def rest() -> RunningSums:
        peak = _ray_peak(lambda distance: term(done + ops.floor(distance)), length - done)

        def integrated() -> RunningSums:
            whole = _along(
                lambda x, e: term(done - 0.5 + x, e + EPS * done), length - done, peak, tally
            )
            whole = differences(whole, _CORRECTION)
            whole = whole.with_doubt(differences(RunningSums.empty(len(tally.sums)), 4 * _NEXT))
            spike = (peak.width < 0.05) & (peak.width * ops.exp(peak.at) < 8)  # a few terms wide
            return whole.without(ops.select(spike, peak.height, -INF))

        def left_out() -> RunningSums:
            return tally.without(ops.select(ops.exp(peak.at) < _COUNTABLE, peak.height, NAN))

        return ops.branch(smooth and ~np.isnan(term(done - 0.5).level()), integrated, left_out)

    return ops.branch(done < length, rest, lambda: tally)
