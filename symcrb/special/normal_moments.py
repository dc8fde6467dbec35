"""Cumulants of a truncated normal in float64.

Reflect so that the region's `near` end is the one that carries more probability. A gap is then
the tail beyond `near` plus a second tail, and a window is that tail less a second tail. Both are
mixtures, the window's with a negative weight. A narrow window, where that would cancel, is
integrated directly.
"""

from typing import NamedTuple

from numpy.polynomial.legendre import leggauss

from symcrb.special import ops
from symcrb.special.normal_mixture import (
    VARIANCE_ERROR,
    Cumulants,
    Inexact,
    inexact_sum,
    less_one,
    tail_cumulants,
    two_tails,
)
from symcrb.special.normal_tail import (
    LOG_ROOT_TWO_PI,
    normal_tail,
)
from symcrb.special.ops import EPS, INF, NAN, Real
from symcrb.special.primitive import Estimate

_NODES, _WEIGHTS = (column[7:] for column in leggauss(14))


def _constant(log_probability: float, mean: float, variance: float) -> Cumulants:
    zero = Inexact(mean, 0.0)
    return Cumulants(
        Inexact(log_probability, 0.0), zero, variance, Inexact(variance - 1, 0.0), zero, zero
    )


_EVERYTHING, _NOTHING = _constant(0.0, 0.0, 1.0), _constant(-INF, NAN, NAN)
_UNDEFINED = _constant(NAN, NAN, NAN)


def _reflected(cumulants: Cumulants, sign: Real) -> Cumulants:
    mean, third = cumulants.mean, cumulants.third
    return cumulants._replace(
        mean=mean._replace(value=sign * mean.value), third=third._replace(value=sign * third.value)
    )


def _one_tail(t: Real) -> Cumulants:
    def unbounded() -> Cumulants:
        return ops.select(t < 0, _EVERYTHING, ops.select(t > 0, _NOTHING, _UNDEFINED))

    return ops.branch(abs(t) < INF, lambda: tail_cumulants(t, normal_tail(t)), unbounded)


def _narrow(centre: Real, half: Real) -> Cumulants:
    """Gauss-Legendre in u, for z = centre + half * u, taking the nodes in pairs."""
    tilt, curve = centre * half, -0.5 * half * half

    def add(m0: Real, m1: Real, m2: Real, m3: Real, m4: Real, u: Real, weight: Real) -> tuple:
        grown = ops.expm1(tilt * u)
        shrunk = grown / (1 + grown)
        height = weight * ops.exp(curve * (u * u))
        even, odd = height * (2 + grown * shrunk), height * (grown + shrunk)
        return m0 + even, m1 - odd * u, m2 + even * u**2, m3 - odd * u**3, m4 + even * u**4

    mass, *sums = ops.fold(add, (0.0,) * 5, _NODES, _WEIGHTS)
    m1, m2, m3, m4 = (total / mass for total in sums)
    variance = m2 - m1 * m1
    third = inexact_sum(64, m3, -3 * m1 * m2, 2 * m1**3)
    fourth = inexact_sum(64, m4, -4 * m1 * m3, -3 * m2 * m2, 12 * m1 * m1 * m2, -6 * m1**4)
    return Cumulants(
        inexact_sum(16, ops.log(half * mass), -0.5 * centre * centre, -LOG_ROOT_TWO_PI),
        inexact_sum(16, centre, half * m1),
        variance * half * half,
        less_one(variance * half * half),
        Inexact(*(part * half**3 for part in third)),
        Inexact(*(part * half**4 for part in fourth)),
    )


class _Ends(NamedTuple):
    below: Real  # (lo - mu) / sigma
    above: Real  # (hi - mu) / sigma
    width: Real
    centre: Real  # its distance from the mean
    sign: Real  # and the side that it is on

    def is_narrow(self) -> Real:
        return ops.maximum(self.centre, 1.0) * self.width <= 2


def _standardise(mu: Real, sigma: Real, lo: Real, hi: Real) -> _Ends:
    middle = 0.5 * lo + 0.5 * hi
    taken = middle - 0.5 * lo
    rounded_off = (0.5 * lo - (middle - taken)) + (0.5 * hi - taken)  # Knuth's two-sum
    offset = (middle - mu) + rounded_off
    below, above, width = (lo - mu) / sigma, (hi - mu) / sigma, (hi - lo) / sigma
    return _Ends(below, above, width, abs(offset) / sigma, ops.copysign(1.0, offset))


def _estimates(sigma: Real, cumulants: Cumulants) -> dict[str, Estimate]:
    cumulants = ops.branch(sigma > 0, lambda: cumulants, lambda: _UNDEFINED)
    return {
        name: Estimate(part.value, absolute=EPS * part.roundings)
        if isinstance(part, Inexact)
        else Estimate(part, relative=VARIANCE_ERROR)
        for name, part in cumulants._asdict().items()
    }


def _half_line(mu: Real, sigma: Real, edge: Real, upper: Real) -> Cumulants:
    sign = ops.select(upper, 1.0, -1.0)
    return _reflected(_one_tail(sign * (edge - mu) / sigma), sign)


@ops.algorithm
def normal_window(mu: Real, sigma: Real, lo: Real, hi: Real) -> dict[str, Estimate]:
    """Cumulants of (x - mu) / sigma, for normal x given lo <= x <= hi."""

    def bounded() -> Cumulants:
        ends = _standardise(mu, sigma, lo, hi)

        def wide() -> Cumulants:
            near, far = ops.maximum(ends.below, -ends.above), ops.maximum(ends.above, -ends.below)
            return two_tails(near, far, ends.width, ends.centre * ends.width, gap=False)

        inside = ops.branch(ends.is_narrow(), lambda: _narrow(ends.centre, 0.5 * ends.width), wide)
        return _reflected(inside, ends.sign)

    def unbounded() -> Cumulants:
        return _half_line(mu, sigma, ops.select(hi >= INF, lo, hi), hi >= INF)

    def occupied() -> Cumulants:
        return ops.branch((lo <= -INF) | (hi >= INF), unbounded, bounded)

    return _estimates(sigma, ops.branch(lo >= hi, lambda: _NOTHING, occupied))


@ops.algorithm
def normal_gap(mu: Real, sigma: Real, lo: Real, hi: Real) -> dict[str, Estimate]:
    """Cumulants of (x - mu) / sigma, for normal x given x < lo or x > hi."""

    def bounded() -> Cumulants:
        ends = _standardise(mu, sigma, lo, hi)
        near, far = ops.minimum(ends.above, -ends.below), ops.maximum(ends.above, -ends.below)
        outside = two_tails(near, far, ends.width, ends.centre * ends.width, gap=True)

        def nearly_certain() -> Inexact:
            inside = _narrow(ends.centre, 0.5 * ends.width).log_probability
            missing = ops.exp(inside.value)
            return Inexact(ops.log1p(-missing), 4 * missing * inside.roundings)

        log = ops.branch(ends.is_narrow(), nearly_certain, lambda: outside.log_probability)
        return _reflected(outside._replace(log_probability=log), -ends.sign)

    def unbounded() -> Cumulants:
        return _half_line(mu, sigma, ops.select(lo <= -INF, hi, lo), lo <= -INF)

    def proper() -> Cumulants:
        return ops.branch((lo <= -INF) | (hi >= INF), unbounded, bounded)

    return _estimates(sigma, ops.branch(lo >= hi, lambda: _EVERYTHING, proper))
