"""Cumulants of a truncated normal in float64, each with a bound on its error.

Reflect so that the region's `near` end is the one that carries more probability. A gap is then
the tail beyond `near` plus a second tail, and a window is that tail less a second tail. Both are
mixtures, the window's with a negative weight. A narrow window, where that would cancel, is
integrated directly.
"""

from typing import NamedTuple

from numpy.polynomial.legendre import leggauss

from symcrb.special import ops
from symcrb.special.normal_tail import (
    LOG_ROOT_TWO_PI,
    Tail,
    density_roundings,
    normal_far_tail,
    normal_tail,
)
from symcrb.special.ops import EPS, INF, NAN, Real
from symcrb.special.primitive import Estimate

# The variance depends on exp(-x) only while x is below about 4 log(near), so this holds far out.
_VARIANCE_ERROR = 1000 * EPS
_NODES, _WEIGHTS = (column[7:] for column in leggauss(14))


class Inexact(NamedTuple):
    value: Real
    roundings: Real  # the absolute error, in units of EPS


class Cumulants(NamedTuple):
    log_probability: Inexact
    mean: Inexact
    variance: Real
    variance_minus_one: Inexact
    third: Inexact
    fourth: Inexact


def _sum(roundings: Real, first: Real, *terms: Real) -> Inexact:
    """A sum of terms that each have this relative error."""
    return Inexact(sum(terms, first), roundings * sum(map(abs, terms), abs(first)))


def _better(usual: Inexact, other: Inexact) -> Inexact:
    return ops.select(other.roundings < usual.roundings, other, usual)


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


def _tail_cumulants(t: Real, tail: Tail) -> Cumulants:
    roundings = density_roundings(ops.minimum(t, 0.0))
    # Below zero, the third and fourth are differences of terms of about these sizes.
    scale = ops.select(t < 0, tail.hazard, tail.excess**3)
    spread = 1 + 4 * ops.minimum(t, 0.0) ** 2
    return Cumulants(
        _sum(roundings, tail.log_probability),
        _sum(roundings, tail.hazard),
        tail.variance,
        _sum(2 * roundings, -tail.hazard * tail.excess),
        Inexact(tail.third, 8 * roundings * scale * spread),
        Inexact(tail.fourth, 32 * roundings * scale * spread * tail.excess),
    )


def _one_tail(t: Real) -> Cumulants:
    def unbounded() -> Cumulants:
        return ops.select(t < 0, _EVERYTHING, ops.select(t > 0, _NOTHING, _UNDEFINED))

    return ops.branch(abs(t) < INF, lambda: _tail_cumulants(t, normal_tail(t)), unbounded)


def _two_tails(near: Real, far: Real, width: Real, decay: Real, *, gap: bool) -> Cumulants:
    """`decay` is log(phi(near) / phi(far)), which the caller has without cancellation."""
    a, b = normal_tail(near), normal_far_tail(far)
    of_a, of_b = _tail_cumulants(near, a), _tail_cumulants(far, b)
    ratio, drop = ops.exp(-decay), ops.expm1(-decay)
    signed_ratio = ratio if gap else -ratio
    odds = signed_ratio * a.hazard / b.hazard
    p = 1 / (1 + odds)
    q = odds * p
    shift = -(a.hazard + b.hazard) if gap else width + (b.excess - a.excess)
    mixed = p * q * shift
    variance = p * a.variance + q * b.variance + mixed * shift

    roundings = 2 * density_roundings(ops.minimum(near, 0.0))
    ratio_roundings = 4 * ops.minimum(decay, 800.0)
    log_odds = _sum(roundings + ratio_roundings, ops.log1p(odds))
    log_probability = Inexact(
        a.log_probability + log_odds.value, of_a.log_probability.roundings + log_odds.roundings
    )

    # Far from a plain normal, the cumulants of a mixture are accurate.
    b_third, change = -b.third if gap else b.third, b.variance - a.variance
    both, mixing = roundings + ratio_roundings, 3 * mixed * (a.variance + b.variance)
    third = _sum(both, q * b_third, 3 * mixed * change, mixed * shift * shift * (p - q))
    third = Inexact(
        third.value + p * a.third,
        third.roundings + p * of_a.third.roundings + abs(q) * of_b.third.roundings
        + roundings * (abs(mixing) + abs(mixed * shift * shift)),
    )  # fmt: skip
    fourth = _sum(
        4 * both,
        q * b.fourth,
        4 * mixed * b_third,
        -4 * mixed * a.third,
        3 * p * q * change * change,
        6 * mixed * shift * (p - q) * change,
        mixed * shift * shift * shift,
        -6 * mixed * mixed * shift * shift,
    )
    fourth = Inexact(
        fourth.value + p * a.fourth,
        fourth.roundings + p * of_a.fourth.roundings + abs(q) * of_b.fourth.roundings,
    )

    # Near a plain normal, or near symmetry, the means of the Hermite polynomials are.
    def hermite_mean(at_near: Real, at_far: Real, at_equal_heights: Real | None) -> Inexact:
        """The mean of He_k, from He_(k-1) at the ends, signed so that the two are added."""
        direct = _sum(roundings, at_near, ratio * at_far)
        direct = direct._replace(roundings=direct.roundings + ratio_roundings * abs(ratio * at_far))
        if at_equal_heights is not None:
            direct = _better(direct, _sum(roundings, at_equal_heights, drop * at_far))
        height = p * a.hazard
        return Inexact(height * direct.value, height * direct.roundings)

    side = 1 if gap else -1
    near2, far2 = near * near, far * far
    m1 = -drop * p * a.hazard
    m2 = hermite_mean(near, side * far, width if gap else None)
    m3 = hermite_mean(near2 - 1, 1 - far2, -2 * decay)
    m4 = hermite_mean(
        near * (near2 - 3),
        side * far * (far2 - 3),
        width * (near2 - near * far + far2 - 3) if gap else None,
    )
    less_one = Inexact(m2.value - m1 * m1, m2.roundings + 2 * roundings * m1 * m1)
    m2_size = m2.roundings + roundings * abs(m2.value)
    hermite_third = Inexact(
        m3.value - m1 * (3 * m2.value - 2 * m1 * m1),
        m3.roundings + m1 * (3 * m2_size + 6 * roundings * m1 * m1),
    )
    hermite_fourth = Inexact(
        m4.value - 4 * m3.value * m1 - 3 * m2.value**2 + m1 * m1 * (12 * m2.value - 6 * m1 * m1),
        m4.roundings + roundings * p * a.hazard * ops.minimum(width, 1.0) + 8 * m3.roundings * m1
        + m2_size * (6 * abs(m2.value) + 24 * m1 * m1) + 24 * roundings * m1**4,
    )  # fmt: skip
    return Cumulants(
        log_probability,
        Inexact(m1, roundings * m1),
        variance,
        _better(_less_one(variance), less_one),
        _better(third, hermite_third),
        _better(fourth, hermite_fourth),
    )


def _less_one(variance: Real) -> Inexact:
    return Inexact(variance - 1, _VARIANCE_ERROR / EPS * variance + 1)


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
    third = _sum(64, m3, -3 * m1 * m2, 2 * m1**3)
    fourth = _sum(64, m4, -4 * m1 * m3, -3 * m2 * m2, 12 * m1 * m1 * m2, -6 * m1**4)
    return Cumulants(
        _sum(16, ops.log(half * mass), -0.5 * centre * centre, -LOG_ROOT_TWO_PI),
        _sum(16, centre, half * m1),
        variance * half * half,
        _less_one(variance * half * half),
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
        else Estimate(part, relative=_VARIANCE_ERROR)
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
            return _two_tails(near, far, ends.width, ends.centre * ends.width, gap=False)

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
        outside = _two_tails(near, far, ends.width, ends.centre * ends.width, gap=True)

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
