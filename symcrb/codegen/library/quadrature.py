"""Adaptive quadrature of several integrands that share a weight, with no arrays and no stack.

The range is split at the cuts, and each piece is covered by a ray from either end. In the log of
the distance along a ray, a singular end, a narrow peak at a cut and a long tail are all smooth
bumps. Panels march out both ways from the highest bump, each as wide as its error allows.

A tally is `(scale, doubt, *sums)`. The integrals are `exp(scale) * sums`, and `doubt` is the log
of the size of what could not be integrated.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from operator import and_

from numpy.polynomial.legendre import Legendre, leggauss

from symcrb.codegen.library.calls import named
from symcrb.codegen.library.number import is_nan, total
from symcrb.codegen.library.peaks import NEGLIGIBLE, Peak, find_peak
from symcrb.special import ops
from symcrb.special.ops import EPS, INF, NAN, Real

# From (anchor, offset) to (log weight, values), at x = anchor + offset.
Integrand = Callable[[Real, Real], tuple[Real, Sequence[Real]]]
Tally = tuple[Real, ...]
Ray = Callable[[Real, Real, Real, Tally], Tally]

_X, _W = leggauss(21)
# The last column measures the highest Legendre term that the nodes can see. The rule is exact to
# twice that degree, so a smooth panel that meets the tolerance is right to rounding.
_RULE = ((_X + 1) / 2, _W / 2, 5 * _W * Legendre.basis(20)(_X))
_TOLERANCE = 1e-11
_MOST_PANELS = 400
_LOG_RANGE = 700.0  # of doubles
_LOWEST = -1e308


def integrate(f: Integrand, count: int, lo: Real, hi: Real, cuts: Sequence[Real]) -> Tally:
    """`(scale, *sums)` for `count` integrands; the sums are NaN if they do not converge."""

    def ray(start: Real, end: Real, direction: Real, tally: Tally) -> Tally:
        anchor, length = ops.select(direction > 0, start, end), 0.5 * (end - start)
        peak = ray_peak(lambda distance: f(anchor, direction * distance), length)
        return along(lambda distance: f(anchor, direction * distance), length, peak, tally)

    return over_pieces(ray, count, lo, hi, cuts)


def over_pieces(ray: Ray, count: int, first: Real, last: Real, cuts: Sequence[Real]) -> Tally:
    lo, hi = ops.minimum(first, last), ops.maximum(first, last)

    def piece(start: Real, *tally: Real) -> tuple:
        end = hi
        for cut in cuts:
            end = ops.select((start < cut) & (cut < end), cut, end)

        def side(*state: Real) -> Tally:
            tally, direction = state[:-1], named(state[-1], "direction")
            exists = (start < end) & (abs(ops.select(direction > 0, start, end)) < INF)
            return ops.branch(exists, lambda: ray(start, end, direction, tally), lambda: tally)

        return (named(end, "piece_end"), *_labelled(ops.fold(side, tally, (1, -1)))), end < hi

    start, *tally = ops.loop(piece, (lo, _LOWEST, -INF, *[0.0] * count), limit=len(cuts) + 1)
    scale, doubt, *sums = _labelled(tally)
    sound = (doubt < scale - 0.75 * NEGLIGIBLE) & ~is_nan(named(start, "piece_start"))
    sign = ops.select(sound, ops.select(last < first, -1.0, 1.0), NAN)
    return (scale, *(sign * part for part in sums))


def _labelled(tally: Sequence[Real]) -> Tally:
    return tuple(map(named, tally, ("scale", "doubt", *["total"] * len(tally))))


def rescaled(tally: Tally, level: Real) -> Tally:
    """The same tally, with a scale that is at least `level`."""
    scale, doubt, *sums = tally
    top = ops.maximum(scale, level)
    shrink = ops.exp(scale - top)
    return (top, doubt, *(shrink * part for part in sums))


def level_of(log_weight: Real, values: Sequence[Real]) -> Real:
    return ops.select(log_weight <= -INF, -INF, log_weight + ops.log(total(map(abs, values))))


def ray_peak(f: Callable[[Real], tuple], length: Real) -> Peak:
    return find_peak(lambda u: u + level_of(*f(ops.exp(u))), ops.log(length))


def along(f: Callable[[Real], tuple], length: Real, peak: Peak, tally: Tally) -> Tally:
    """The tally, with the integrals of `f(distance)` from 0 to `length` added."""

    def marched() -> Tally:
        scale, doubt, *sums = rescaled(tally, peak.height)

        def one_way(*state: Real) -> tuple:
            return _march(f, length, peak, scale, state[:-1], named(state[-1], "heading"))

        sums = list(ops.fold(one_way, (*sums, *map(abs, sums)), (1, -1))[: len(sums)])
        failed = (tally[0], ops.maximum(doubt, peak.height), *tally[2:])
        return ops.select(total(map(abs, sums)) < INF, (scale, doubt, *sums), failed)

    return ops.branch(peak.height < tally[0] - NEGLIGIBLE, lambda: tally, marched)


def _march(
    f: Callable[[Real], tuple], length: Real, peak: Peak, scale: Real, state: Tally, heading: Real
) -> tuple:
    """From the peak in one direction. The state is the sums, and then the sums of magnitudes."""
    count, base, outwards = len(state) // 2, ops.exp(peak.at), heading > 0
    room = ops.select(outwards, ops.maximum(ops.log(length / base), 0.0), INF)
    in_range = _LOG_RANGE - heading * peak.at
    seen = ops.select(outwards, peak.last - peak.at, peak.at - peak.first)
    tolerance = _TOLERANCE + 8 * EPS * abs(peak.height)  # the log weight is no better than this

    def panel(done: Real, step: Real, _: Real, *state: Real) -> tuple:
        width = named(ops.minimum(step, ops.minimum(room, in_range) - done), "width")

        def node(*parts_and_row: Real) -> tuple:
            *parts, place, weight, probe = parts_and_row
            u = heading * (done + width * place)
            log_weight, values = f(base * ops.exp(u))
            height = ops.exp((log_weight - scale) + (peak.at + u))

            def added() -> tuple:
                terms = [height * value for value in values]
                more = [weight * x for x in (*terms, *map(abs, terms))] + [probe * x for x in terms]
                return tuple(a + b for a, b in zip(parts, more, strict=True))

            return ops.branch(ops.equal(height, 0), lambda: tuple(parts), added)

        means = ops.fold(node, [0.0] * (3 * count), *_RULE)
        means = tuple(map(named, means, sorted(["mean", "mean_size", "misfit"] * count)))
        grown = tuple(old + width * mean for old, mean in zip(state, means, strict=False))
        # The floor lets an integrand that is only rounding noise pass beside the others.
        floor = 1e-4 * total(grown[count:])
        yards = [size + floor for size in grown[count:]]
        misfits = (width * abs(misfit) / tolerance for misfit in means[2 * count :])
        good = named(_all_within(misfits, yards), "good")
        faded = _all_within(((1 + width) * 1e18 * x for x in means[count : 2 * count]), yards)
        finished = good & ((width >= room - done) | (faded & (done + width >= seen)))
        done, step, *state = ops.select(
            good, (done + width, 2 * width, *grown), (done, width / 3, *state)
        )
        go_on = ~finished & (step > 1e-15 * (done + peak.width))
        return (done, step, ops.select(finished, 1.0, NAN), *state), go_on

    marched = ops.loop(panel, (0.0, peak.width, NAN, *state), limit=_MOST_PANELS)
    names = ("done", "step", "one_if_finished", *["total"] * count, *["size"] * count)
    _, _, flag, *sums = map(named, marched, names)
    return tuple(flag * part for part in sums)


def _all_within(values: Iterable[Real], limits: Sequence[Real]) -> Real:
    return reduce(and_, (value <= limit for value, limit in zip(values, limits, strict=True)))
