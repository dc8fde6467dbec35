"""The float64 algorithms of the Poisson, binomial and negative binomial windows.

The counts from k up have the probability of a lower gamma or beta tail with first shape k.
"""

from collections.abc import Callable

from symcrb.special import ops
from symcrb.special.ops import Real
from symcrb.special.primitive import Estimate
from symcrb.special.tails.combine import ZERO, Cut, Part, interval, where_valid
from symcrb.special.tails.fraction import Edge, beta_edge, gamma_edge
from symcrb.special.tails.inexact import Inexact, within

_EXACT_BELOW = 2.0**53  # past this, adding 1 to a count rounds


@ops.algorithm
def poisson_window(rate: Real, lo: Real, hi: Real) -> dict[str, Estimate]:
    def tail_at(cut: Real) -> Cut:
        return _count_tail(gamma_edge(cut, rate))

    return _counts(rate > 0, tail_at, Inexact(rate), lo, hi, ops.INF)


@ops.algorithm
def binomial_window(n: Real, p: Real, lo: Real, hi: Real) -> dict[str, Estimate]:
    def tail_at(cut: Real) -> Cut:
        return _count_tail(beta_edge(cut, n - cut + 1, p))

    valid = (n >= 0) & (n < _EXACT_BELOW) & _is_whole(n) & (p > 0) & (p < 1)
    return _counts(valid, tail_at, within(3, n * p * (1 - p)), lo, hi, n)


@ops.algorithm
def negative_binomial_window(r: Real, q: Real, lo: Real, hi: Real) -> dict[str, Estimate]:
    rest = within(1, 1 - q)

    def tail_at(cut: Real) -> Cut:
        edge = beta_edge(cut, r, q)
        upper = edge.count_variance() + (edge.first + 1) * q
        lower = edge.first * (edge.x + edge.second - edge.first)
        variance = ops.select(edge.below, upper, lower) / (rest * rest)
        return ~edge.below, Part(edge.log_mass, -edge.signed_hazard() / rest, variance)

    valid = (r > 0) & (q > 0) & (q < 1)
    return _counts(valid, tail_at, within(1, r * q) / (rest * rest), lo, hi, ops.INF)


def _count_tail(edge: Edge) -> Cut:
    return ~edge.below, Part(edge.log_mass, -edge.signed_hazard(), edge.count_variance())


def _counts(
    valid: Real, tail_at: Callable[[Real], Cut], variance: Inexact, lo: Real, hi: Real, last: Real
) -> dict[str, Estimate]:
    def window() -> Part:
        part = interval(tail_at, variance, (lo, hi + 1), last + 1)
        single = ops.equal(ops.maximum(lo, 0), ops.minimum(hi, last))
        return part._replace(variance=ops.select(single, ZERO, part.variance))

    exact = (hi < _EXACT_BELOW) | (hi >= last)
    part = where_valid(valid & exact & _is_whole(lo) & _is_whole(hi), window)
    return part.estimates({"lo": 0.0, "hi": 0.0})  # a whole number has no rounding error


def _is_whole(value: Real) -> Real:
    return ops.equal(ops.floor(value), value)
