"""Cumulants of one normal tail, or of a mixture of two, each with a bound on its error."""

from typing import NamedTuple

from symcrb.special import ops
from symcrb.special.normal_tail import Tail, density_roundings, normal_far_tail, normal_tail
from symcrb.special.ops import EPS, Real

# The variance depends on exp(-x) only while x is below about 4 log(near), so this holds far out.
VARIANCE_ERROR = 1000 * EPS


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


def inexact_sum(roundings: Real, first: Real, *terms: Real) -> Inexact:
    """A sum of terms that each have this relative error."""
    return Inexact(sum(terms, first), roundings * sum(map(abs, terms), abs(first)))


def _plus(total: Inexact, factor: Real, term: Inexact) -> Inexact:
    """`total + factor * term`. Doubling the term's error allows for that of the factor."""
    error = total.roundings + 2 * abs(factor) * term.roundings
    return Inexact(total.value + factor * term.value, error)


def _better(usual: Inexact, other: Inexact) -> Inexact:
    return ops.select(other.roundings < usual.roundings, other, usual)


def tail_cumulants(t: Real, tail: Tail) -> Cumulants:
    roundings = density_roundings(ops.minimum(t, 0.0))
    # Below zero, the third and fourth are differences of terms of about these sizes.
    scale = ops.select(t < 0, tail.hazard, tail.excess**3)
    spread = 1 + 4 * ops.minimum(t, 0.0) ** 2
    return Cumulants(
        inexact_sum(roundings, tail.log_probability),
        inexact_sum(roundings, tail.hazard),
        tail.variance,
        inexact_sum(2 * roundings, -tail.hazard * tail.excess),
        Inexact(tail.third, 8 * roundings * scale * spread),
        Inexact(tail.fourth, 32 * roundings * scale * spread * tail.excess),
    )


class _Mixture(NamedTuple):
    """The tail `a` beyond `near` with weight p, and the tail `b` beyond `far` with weight q."""

    gap: bool
    near: Real
    far: Real
    width: Real
    decay: Real  # log(phi(near) / phi(far)), which the caller has without cancellation
    a: Tail
    b: Tail
    ratio: Real  # exp(-decay)
    p: Real
    q: Real
    roundings: Real  # the relative error of a term, in units of EPS
    ratio_roundings: Real  # and what a factor of `ratio` adds to that


def two_tails(near: Real, far: Real, width: Real, decay: Real, *, gap: bool) -> Cumulants:
    a, b, ratio = normal_tail(near), normal_far_tail(far), ops.exp(-decay)
    odds = (ratio if gap else -ratio) * a.hazard / b.hazard
    p = 1 / (1 + odds)
    roundings = 2 * density_roundings(ops.minimum(near, 0.0)), 4 * ops.minimum(decay, 800.0)
    mixture = _Mixture(gap, near, far, width, decay, a, b, ratio, p, odds * p, *roundings)

    log_odds = inexact_sum(sum(roundings), ops.log1p(odds))
    log_probability = _plus(log_odds, 1, tail_cumulants(near, a).log_probability)
    variance, *usual = _by_total_cumulance(mixture)
    mean, *other = _by_hermite_means(mixture)
    better = map(_better, (less_one(variance), *usual), other)
    return Cumulants(log_probability, mean, variance, *better)


def _by_total_cumulance(mixture: _Mixture) -> tuple[Real, Inexact, Inexact]:
    """Cumulants 2 to 4. These are accurate far from a plain normal, and the variance everywhere."""
    gap, near, far, width, _, a, b, _, p, q, roundings, ratio_roundings = mixture
    of_a, of_b = tail_cumulants(near, a), tail_cumulants(far, b)
    b_third = of_b.third._replace(value=-b.third) if gap else of_b.third
    shift = -(a.hazard + b.hazard) if gap else width + (b.excess - a.excess)
    mixed, change = p * q * shift, b.variance - a.variance
    between = mixed * shift

    both = roundings + ratio_roundings
    third = inexact_sum(both, q * b_third.value, 3 * mixed * change, between * shift * (p - q))
    differences = roundings * abs(mixed) * (3 * (a.variance + b.variance) + shift * shift)
    third = Inexact(third.value, third.roundings + differences)
    fourth = inexact_sum(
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


def _by_hermite_means(mixture: _Mixture) -> tuple[Inexact, Inexact, Inexact, Inexact]:
    """What truncation adds to cumulants 1 to 4: accurate near a plain normal, and near symmetry."""
    gap, near, far, width, decay, a, _, ratio, p, _, roundings, ratio_roundings = mixture
    drop, height = ops.expm1(-decay), p * a.hazard

    def mean_of(at_near: list[Real], at_far: list[Real], both: list[Real] | None) -> Inexact:
        """The mean of He_k, from the terms of He_(k-1) at each end, signed so as to be added.

        `both` is their sum without its cancellation, which matters when the ends are equally high.
        """
        far_part = inexact_sum(roundings + ratio_roundings, *at_far)
        total = _plus(inexact_sum(roundings, *at_near), ratio, far_part)
        if both is not None:
            total = _better(
                total, _plus(inexact_sum(roundings, *both), drop, inexact_sum(roundings, *at_far))
            )
        return Inexact(height * total.value, height * total.roundings)

    end = far if gap else -far
    m1 = -drop * height
    m2 = mean_of([near], [end], [width] if gap else None)
    m3 = mean_of([near**2, -1], [-(far**2), 1], [-2 * decay])
    spread = [width * (near**2 - near * far + far**2), -3 * width]
    m4 = mean_of([near**3, -3 * near], [end**3, -3 * end], spread if gap else None)
    powers = {k: inexact_sum(k * roundings, m1**k) for k in range(1, 5)}
    m2_squared = Inexact(m2.value**2, 2 * abs(m2.value) * m2.roundings)
    third = _plus(_plus(m3, -3 * m1, m2), 2, powers[3])
    fourth = _plus(_plus(_plus(m4, -4 * m1, m3), -3, m2_squared), 12 * m1 * m1, m2)
    return powers[1], _plus(m2, -1, powers[2]), third, _plus(fourth, -6, powers[4])


def less_one(variance: Real) -> Inexact:
    return Inexact(variance - 1, VARIANCE_ERROR / EPS * variance + 1)
