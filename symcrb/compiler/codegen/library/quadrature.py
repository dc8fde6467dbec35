"""Adaptive quadrature of several integrands that share a weight, with no arrays and no stack.

The range is split at the cuts, and each piece is covered by a ray from either end. In the log of
the distance along a ray, a singular end, a narrow peak at a cut and a long tail are all smooth
bumps. Panels march out both ways from the highest bump, each as wide as its error allows.
"""

from collections.abc import Callable, Sequence

from symcrb.compiler.codegen.library.calls import named
from symcrb.compiler.codegen.library.number import is_nan
from symcrb.compiler.codegen.library.panels import Along, march
from symcrb.compiler.codegen.library.peaks import Peak, find_peak
from symcrb.compiler.codegen.library.tally import Tally, Term
from symcrb.compiler.codegen.library.uncertainty import error_of
from symcrb.special import ops
from symcrb.special.ops import INF, NAN, Real

# At x = anchor + offset, from the anchor, the offset and the error in the offset.
Integrand = Callable[[Real, Real, Real], Term]
Ray = Callable[[Real, Real, Real, Tally], Tally]


def integrate(f: Integrand, count: int, lo: Real, hi: Real, cuts: Sequence[Real]) -> Tally:
    def ray(start: Real, end: Real, direction: Real, tally: Tally) -> Tally:
        anchor, length = ops.select(direction > 0, start, end), 0.5 * (end - start)

        def at(distance: Real, error: Real) -> Term:
            return f(anchor, direction * distance, error)

        return along(at, length, ray_peak(lambda distance: at(distance, 0.0), length), tally)

    tally = over_pieces(ray, count, lo, hi, cuts)
    for end in lo, hi:
        tally = _with_error_of_end(tally, f, end)
    return tally


def _with_error_of_end(tally: Tally, f: Integrand, end: Real) -> Tally:
    """The true end may be to either side. A side where the integrand is undefined holds nothing."""
    error = ops.select((abs(end) < INF) | ops.equal(error_of(end), 0), error_of(end), NAN)

    def side(*state: Real) -> Tally:
        so_far, term = Tally.of(state[:-1]), f(end, state[-1] * error, 0.0)
        term = term._replace(weight_error=0.0, errors=[0.0] * len(term.errors))
        sliver = Tally.empty(len(term.values)).with_term(4 * error, term)
        return ops.select(is_nan(term.level()) & (error < INF), so_far, so_far.with_doubt(sliver))

    return ops.branch(
        ops.equal(error, 0), lambda: tally, lambda: Tally.of(ops.fold(side, tally.flat(), (1, -1)))
    )


def over_pieces(ray: Ray, count: int, first: Real, last: Real, cuts: Sequence[Real]) -> Tally:
    lo, hi = ops.minimum(first, last), ops.maximum(first, last)

    def piece(start: Real, *tally: Real) -> tuple:
        end = hi
        for cut in cuts:
            end = ops.select((start < cut) & (cut < end), cut, end)

        def side(*state: Real) -> Tally:
            tally, direction = Tally.of(state[:-1]), named(state[-1], "direction")
            exists = (start < end) & (abs(ops.select(direction > 0, start, end)) < INF)
            return ops.branch(exists, lambda: ray(start, end, direction, tally), lambda: tally)

        return (named(end, "piece_end"), *ops.fold(side, tally, (1, -1))), end < hi

    start, *state = ops.loop(piece, (lo, *Tally.empty(count).flat()), limit=len(cuts) + 1)
    scale, sums, errors = Tally.of(state)
    unknown = is_nan(named(start, "piece_start"))
    for cut in cuts:  # one that overflowed or underflowed may mark mass that no node can reach
        is_beyond = (
            ((abs(cut) >= INF) | ops.equal(cut, 0)) & (error_of(cut) > 0) & (error_of(cut) < 1e-300)
        )
        unknown |= is_beyond & (lo <= cut) & (cut <= hi)
    sign = ops.select(unknown, NAN, ops.select(last < first, -1.0, 1.0))
    return Tally(scale, [sign * part for part in sums], errors)


def ray_peak(f: Callable[[Real], Term], length: Real) -> Peak:
    return find_peak(lambda u: u + f(ops.exp(u)).level(), ops.log(length))


def along(f: Along, length: Real, peak: Peak, tally: Tally) -> Tally:
    """The tally, with the integrals of `f(distance)` from 0 to `length` added."""

    def one_way(*state: Real) -> Tally:
        return march(f, length, peak, Tally.of(state[:-1]), named(state[-1], "heading"))

    return Tally.of(ops.fold(one_way, tally.rescaled(peak.height).flat(), (1, -1)))
