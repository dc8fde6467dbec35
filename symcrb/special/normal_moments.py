"""Cumulants of a truncated normal in float64.

Reflect so that the region's `near` end is the one that carries more probability. A gap is then
the tail beyond `near` plus a second tail, and a window is that tail less a second tail. Both are
mixtures, the window's with a negative weight. A narrow window, where that would cancel, is
integrated directly.
"""

from typing import NamedTuple

from numpy.polynomial.legendre import leggauss

from symcrb.special import ops
from symcrb.special.approx import Approx, rounded_sum
from symcrb.special.normal_tail import (
    LOG_ROOT_TWO_PI,
    NormalTail,
    density_roundings,
    normal_far_tail,
    normal_tail,
)
from symcrb.special.ops import EPS, INF, NAN, Real

# The variance depends on exp(-x) only while x is below about 4 log(near), so this holds far out.
_VARIANCE_ERROR = 1000 * EPS


class Cumulants(NamedTuple):
    log_probability: Approx
    mean: Approx
    variance: Real
    variance_minus_one: Approx
    third: Approx
    fourth: Approx


def _plus(total: Approx, factor: Real, term: Approx) -> Approx:
    """`total + factor * term`. Doubling the term's error allows for that of the factor."""
    error = total.error() + 2 * abs(factor) * term.error()
    return Approx(total.value + factor * term.value, 0.0, error)


def _scaled(term: Approx, factor: Real) -> Approx:
    return Approx(term.value * factor, 0.0, term.error() * factor)


def _better(usual: Approx, other: Approx) -> Approx:
    return ops.select(other.error() < usual.error(), other, usual)


def _tail_cumulants(t: Real, tail: NormalTail) -> Cumulants:
    roundings = density_roundings(ops.minimum(t, 0.0))
    # Below zero, the third and fourth are differences of terms of about these sizes.
    scale = ops.select(t < 0, tail.hazard, tail.excess**3)
    spread = 1 + 4 * ops.minimum(t, 0.0) ** 2
    return Cumulants(
        rounded_sum(roundings, tail.log_probability),
        rounded_sum(roundings, tail.hazard),
        tail.variance,
        rounded_sum(2 * roundings, -tail.hazard * tail.excess),
        Approx(tail.third, 0.0, 8 * EPS * roundings * scale * spread),
        Approx(tail.fourth, 0.0, 32 * EPS * roundings * scale * spread * tail.excess),
    )


class _Mixture(NamedTuple):
    """The tail `a` beyond `near` with weight p, and the tail `b` beyond `far` with weight q."""

    gap: bool
    near: Real
    far: Real
    width: Real
    decay: Real  # log(phi(near) / phi(far)), which the caller has without cancellation
    a: NormalTail
    b: NormalTail
    ratio: Real  # exp(-decay)
    p: Real
    q: Real
    roundings: Real  # the relative error of a term, in units of EPS
    ratio_roundings: Real  # and what a factor of `ratio` adds to that


def _two_tails(near: Real, far: Real, width: Real, decay: Real, *, gap: bool) -> Cumulants:
    a, b, ratio = normal_tail(near), normal_far_tail(far), ops.exp(-decay)
    odds = (ratio if gap else -ratio) * a.hazard / b.hazard
    p = 1 / (1 + odds)
    roundings = 2 * density_roundings(ops.minimum(near, 0.0)), 4 * ops.minimum(decay, 800.0)
    mixture = _Mixture(gap, near, far, width, decay, a, b, ratio, p, odds * p, *roundings)

    log_odds = rounded_sum(roundings[0] + roundings[1], ops.log1p(odds))
    log_probability = _plus(log_odds, 1, _tail_cumulants(near, a).log_probability)
    variance, *usual = _by_total_cumulance(mixture)
    mean, *other = _by_hermite_means(mixture)
    better = map(_better, (_less_one(variance), *usual), other)
    return Cumulants(log_probability, mean, variance, *better)


def _by_total_cumulance(mixture: _Mixture) -> tuple[Real, Approx, Approx]:
    """Cumulants 2 to 4. These are accurate far from a plain normal, and the variance everywhere."""
    gap, near, far, width, _, a, b, _, p, q, roundings, ratio_roundings = mixture
    of_a, of_b = _tail_cumulants(near, a), _tail_cumulants(far, b)
    b_third = of_b.third._replace(value=-b.third) if gap else of_b.third
    shift = -(a.hazard + b.hazard) if gap else width + (b.excess - a.excess)
    mixed, change = p * q * shift, b.variance - a.variance
    between = mixed * shift

    both = roundings + ratio_roundings
    third = rounded_sum(both, q * b_third.value, 3 * mixed * change, between * shift * (p - q))
    differences = roundings * abs(mixed) * (3 * (a.variance + b.variance) + shift * shift)
    third = third.widened(EPS * differences)
    fourth = rounded_sum(
        4 * both,
        q * b.fourth,
        4 * mixed * b_third.value,
        -4 * mixed * a.third,
        3 * p * q * change * change,
        6 * between * (p - q) * change,
        between * shift * shift,
        -6 * between * between,
    )
    return (
        p * a.variance + q * b.variance + between,
        _plus(_plus(third, p, of_a.third), q, b_third._replace(value=0.0)),
        _plus(_plus(fourth, p, of_a.fourth), q, of_b.fourth._replace(value=0.0)),
    )


def _by_hermite_means(mixture: _Mixture) -> tuple[Approx, Approx, Approx, Approx]:
    """What truncation adds to cumulants 1 to 4: accurate near a plain normal, and near symmetry."""
    gap, near, far, width, decay, a, _, ratio, p, _, roundings, ratio_roundings = mixture
    drop, height = ops.expm1(-decay), p * a.hazard

    def mean_of(at_near: list[Real], at_far: list[Real], both: list[Real] | None) -> Approx:
        """The mean of He_k, from the terms of He_(k-1) at each end, signed so as to be added.

        `both` is their sum without its cancellation, which matters when the ends are equally high.
        """
        far_part = rounded_sum(roundings + ratio_roundings, *at_far)
        total = _plus(rounded_sum(roundings, *at_near), ratio, far_part)
        if both is not None:
            total = _better(
                total, _plus(rounded_sum(roundings, *both), drop, rounded_sum(roundings, *at_far))
            )
        return _scaled(total, height)

    end = far if gap else -far
    m1 = -drop * height
    m2 = mean_of([near], [end], [width] if gap else None)
    m3 = mean_of([near**2, -1], [-(far**2), 1], [-2 * decay])
    spread = [width * (near**2 - near * far + far**2), -3 * width]
    m4 = mean_of([near**3, -3 * near], [end**3, -3 * end], spread if gap else None)
    powers = {k: rounded_sum(k * roundings, m1**k) for k in range(1, 5)}
    m2_squared = Approx(m2.value**2, 0.0, 2 * abs(m2.value) * m2.error())
    third = _plus(_plus(m3, -3 * m1, m2), 2, powers[3])
    fourth = _plus(_plus(_plus(m4, -4 * m1, m3), -3, m2_squared), 12 * m1 * m1, m2)
    return powers[1], _plus(m2, -1, powers[2]), third, _plus(fourth, -6, powers[4])


def _less_one(variance: Real) -> Approx:
    return Approx(variance - 1, 0.0, _VARIANCE_ERROR * variance + EPS)


_NODES, _WEIGHTS = (column[7:] for column in leggauss(14))


def _constant(log_probability: float, mean: float, variance: float) -> Cumulants:
    zero = Approx(mean)
    return Cumulants(Approx(log_probability), zero, variance, Approx(variance - 1), zero, zero)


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

    return ops.branch(abs(t) < INF, lambda: _tail_cumulants(t, normal_tail(t)), unbounded)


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
    third = rounded_sum(64, m3, -3 * m1 * m2, 2 * m1**3)
    fourth = rounded_sum(64, m4, -4 * m1 * m3, -3 * m2 * m2, 12 * m1 * m1 * m2, -6 * m1**4)
    return Cumulants(
        rounded_sum(16, ops.log(half * mass), -0.5 * centre * centre, -LOG_ROOT_TWO_PI),
        rounded_sum(16, centre, half * m1),
        variance * half * half,
        _less_one(variance * half * half),
        _scaled(third, half**3),
        _scaled(fourth, half**4),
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


def _estimates(sigma: Real, cumulants: Cumulants) -> dict[str, Approx]:
    cumulants = ops.branch(sigma > 0, lambda: cumulants, lambda: _UNDEFINED)
    return cumulants._asdict() | {"variance": Approx(cumulants.variance, _VARIANCE_ERROR)}


def _half_line(mu: Real, sigma: Real, edge: Real, upper: Real) -> Cumulants:
    sign = ops.select(upper, 1.0, -1.0)
    return _reflected(_one_tail(sign * (edge - mu) / sigma), sign)


@ops.algorithm
def normal_window(mu: Real, sigma: Real, lo: Real, hi: Real) -> dict[str, Approx]:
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
def normal_gap(mu: Real, sigma: Real, lo: Real, hi: Real) -> dict[str, Approx]:
    """Cumulants of (x - mu) / sigma, for normal x given x < lo or x > hi."""

    def bounded() -> Cumulants:
        ends = _standardise(mu, sigma, lo, hi)
        near, far = ops.minimum(ends.above, -ends.below), ops.maximum(ends.above, -ends.below)
        outside = _two_tails(near, far, ends.width, ends.centre * ends.width, gap=True)

        def nearly_certain() -> Approx:
            inside = _narrow(ends.centre, 0.5 * ends.width).log_probability
            missing = ops.exp(inside.value)
            return Approx(ops.log1p(-missing), 0.0, 4 * missing * inside.error())

        log = ops.branch(ends.is_narrow(), nearly_certain, lambda: outside.log_probability)
        return _reflected(outside._replace(log_probability=log), -ends.sign)

    def unbounded() -> Cumulants:
        return _half_line(mu, sigma, ops.select(lo <= -INF, hi, lo), lo <= -INF)

    def proper() -> Cumulants:
        return ops.branch((lo <= -INF) | (hi >= INF), unbounded, bounded)

    return _estimates(sigma, ops.branch(lo >= hi, lambda: _EVERYTHING, proper))
