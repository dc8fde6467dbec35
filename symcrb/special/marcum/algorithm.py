"""The Marcum tails in float64: the smaller one directly, and the other from it.

For small nu and x y it is a Poisson mixture of gamma tails. All the terms are positive, and each
follows from the last. The sums are scaled by exp(-x - y) y^nu / Gamma(nu + 1), and on the side
that is summed they end within 80 terms.

Otherwise it is a contour integral, with the same few nodes at any size.
Invert the generating function on the circle through its saddle point. With the curvature
R = sqrt(nu^2 + 4 x y) and zeta = 2 y / (nu + R), the tail inside (zeta < 1) or minus the one
outside (zeta > 1) is

    exp(-depth) / (2 pi)  *  integral of  exp(R (cos t - 1) + i nu (sin t - t)) / (1 - zeta e^-it)

where depth = x (zeta - 1)^2 + nu (zeta - 1 - log zeta). The integrand is nearly Gaussian, so the
midpoint rule converges fast, and its error from the pole is known exactly. The integral depends
on x only through R, and its derivatives in R give the moments with the large parts cancelled by
hand.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from symcrb.special import approx, ops
from symcrb.special.approx import Approx, accurate_to
from symcrb.special.ops import EPS, Real
from symcrb.special.tails.combine import UNDEFINED, ZERO
from symcrb.special.tails.fraction import deviance, edge_ratios, log_gamma_weight


class BallMoments(NamedTuple):
    """The five orders of `BallWindow`, on one side of the sphere."""

    log_mass: Approx
    excess: Approx
    variance: Approx
    ratio: Approx
    slope: Approx


_ONE = Approx(1.0)
_EVERYTHING = BallMoments(ZERO, ZERO, _ONE, _ONE, ZERO)
_NOTHING = BallMoments(Approx(-ops.INF), *[UNDEFINED] * 4)
_INVALID = BallMoments(*[UNDEFINED] * 5)


def output_name(order: int, outside: bool) -> str:
    return f"{BallMoments._fields[order]}_{'outside' if outside else 'inside'}"


@ops.algorithm
def ball_window(nu: Real, lam: Real, level: Real) -> dict[str, Approx]:
    return _sides(nu, lam / 2, level / 2, (level - lam) / 2, level)


@ops.algorithm
def marcum_q(nu: Real, a: Real, b: Real) -> dict[str, Approx]:
    """The same from the radii, whose squares would round away the digits of their difference."""
    return _sides(nu, a * a / 2, b * b / 2, (b - a) * (b + a) / 2, abs(b))


def _sides(nu: Real, x: Real, y: Real, rise: Real, size: Real) -> dict[str, Approx]:
    """All the outputs, inside and outside. `size` has the sign of y even where y underflows."""
    valid = (nu > 0) & (x >= 0) & (x + nu < ops.INF)

    def proper() -> tuple[BallMoments, BallMoments]:
        curvature = ops.sqrt(nu * nu + 4 * x * y)
        inside, tail = ops.branch(
            curvature < _LEAST_CURVATURE,
            lambda: _series_tail(nu, x, y),
            lambda: _contour_tail(nu, x, y, rise, curvature),
        )
        rest = _complement(tail, x)
        return ops.select(inside, (tail, rest), (rest, tail))

    def degenerate() -> tuple[BallMoments, BallMoments]:
        unbounded = ops.select(valid & (size > 0), (_EVERYTHING, _NOTHING), (_INVALID, _INVALID))
        return ops.select(valid & (size <= 0), (_NOTHING, _EVERYTHING), unbounded)

    sides = ops.branch(valid & (size > 0) & (size < ops.INF), proper, degenerate)
    return {
        output_name(order, outside): item
        for outside, side in zip((False, True), sides, strict=True)
        for order, item in enumerate(side)
    }


def _complement(tail: BallMoments, x: Real) -> BallMoments:
    share = approx.exp(tail.log_mass)
    kept = 1 - share
    odds = share / kept
    excess = -odds * tail.excess
    slope = excess * tail.excess / kept / 2 - odds * tail.slope
    return BallMoments(
        approx.log1p(-share), excess, excess + slope * (4 * x) + 1, excess + 1, slope
    )


_TERMS_A_PASS = 8  # in NumPy, retiring the points that are done costs several terms
_MOST_PASSES = 25


def _series_tail(nu: Real, x: Real, y: Real) -> tuple[Real, BallMoments]:
    """Whether the tail that it sums is the one inside the ball, and that tail."""
    # The moments need order nu + 2, whose upper fraction converges only above its mean.
    inside = y < x + nu + 2
    first, second, third = (_scaled_tail(nu + k, x, y, inside) for k in range(3))
    ratio = second / first * accurate_to(3, y / (nu + 1))
    next_ratio = third / second * accurate_to(3, y / (nu + 2))
    growth = next_ratio - ratio
    log_mass = log_gamma_weight(nu, y) + approx.log(first / nu) - accurate_to(1, x)
    return inside, BallMoments(
        log_mass, ratio - 1, ratio * (growth * (2 * x) + 1), ratio, ratio * growth / 2
    )


def _scaled_tail(nu: Real, x: Real, y: Real, inside: Real) -> Approx:
    return ops.branch(inside, lambda: _sum_inside(nu, x, y), lambda: _sum_outside(nu, x, y))


@ops.algorithm
def _sum_inside(nu: Real, x: Real, y: Real) -> Approx:
    """The sum over n of y^n / (nu + 1)_n times the exponential series of x up to x^n."""

    def advance(n: Real, term: Real, bessel: Real) -> tuple[Real, Real]:
        shared = y / (n * (nu + n))  # a division takes most of a term's time
        bessel = x * shared * bessel
        return term * (n * shared) + bessel, bessel

    return _total(advance, 1)


@ops.algorithm
def _sum_outside(nu: Real, x: Real, y: Real) -> Approx:
    """The sum over n of x^n / n! times the upper tail of Gamma(nu + n)."""
    start = Approx(nu) / edge_ratios(y - nu, nu, 1)[0]

    def advance(n: Real, term: Real, bessel: Real) -> tuple[Real, Real]:
        shared = x / (n * (order := nu + n))
        return (term + bessel) * (order * shared), bessel * (y * shared)

    total = _total(advance, start.value)
    return total.widened(start.error() * ops.exp(x))


def _total(advance: Callable[..., tuple[Real, Real]], start: Real) -> Approx:
    def step(n: Real, term: Real, bessel: Real, total: Real) -> tuple[Real, Real]:
        for _ in range(_TERMS_A_PASS):
            n = n + 1
            term, bessel = advance(n, term, bessel)
            total = total + term
        return (n, term, bessel, total), term > EPS * total

    terms, *_, total = ops.loop(step, (0, start, 1, start), limit=_MOST_PASSES)
    return accurate_to(4 + terms / 3, total)


# From this curvature up, the nodes reach an angle where the integrand is below exp(-36).
_LEAST_CURVATURE = 28
_NODES = 17
_NEGLIGIBLE = -80  # the log of a pole term that matters to no moment

Complex = tuple[Real, Real]
Jet = tuple[Real, Real, Real]  # a value, and its first two derivatives in R


def _contour_tail(
    nu: Real, x: Real, y: Real, rise: Real, curvature: Real
) -> tuple[Real, BallMoments]:
    """Whether the smaller tail is the one inside the ball, and that tail. `rise` is y - x."""
    gap, root = rise - nu, ops.sqrt(curvature)
    zeta = 2 * y / (nu + curvature)
    excess = gap / (x * (1 + zeta) + nu)  # zeta - 1, with its digits
    inside = gap < 0
    bend = deviance(zeta, excess)
    depth = accurate_to(12, x * excess * excess) + bend * nu

    # Aliasing is a Poisson(R) tail this far from its mean, which is below exp(-36).
    count = 9.2 * root + 10
    sums = _midpoint_sums(nu, curvature, zeta, excess, count)
    sign, lean = ops.select(inside, 1, -1), 1 / (nu + curvature)
    pole_height = count * abs(excess - bend.value)
    # The pole counts if it lies between the circle and the saddle of the first alias.
    pole = ops.branch(
        (abs(gap) < count) & (depth.value - pole_height > _NEGLIGIBLE),
        lambda: _pole_term(
            depth.value, pole_height, sign * count * lean, -excess / zeta, curvature, lean
        ),
        lambda: (0, 0, 0),
    )
    total, first, second = (2 * sign / count * s + p for s, p in zip(sums, pole, strict=True))

    # Rounding `rise` moves the point by this many roundings of a deviation, as it does the phase.
    blur = 4 * nu / root
    log_mass = approx.log(accurate_to(20 + blur, total)) - depth
    log_mass = log_mass.widened(4 * EPS * abs(rise * excess) / (1 + zeta))
    first, second = first / total, second / total
    # The two derivatives can pass through zero, while their terms keep at least this size.
    size = abs(first) + 1 / curvature
    error = EPS * (300 + 10 * blur) * (abs(second) + size * size)
    second = Approx(second - first * first, 0.0, error)
    first, zeta = Approx(first, 0.0, EPS * (100 + 3 * blur) * size), accurate_to(5, zeta)
    pull, share = accurate_to(4, 2 * y / curvature), accurate_to(3, nu / curvature)
    variance = zeta * share + pull * (first * share * share + second * (4 * x * y / curvature))
    slope = pull * (pull * (second - first / curvature) - zeta * lean) / 2
    moved = pull * first
    excess = Approx(excess, 8 * EPS, 4 * EPS * nu * zeta.value / curvature)
    return inside, BallMoments(log_mass, excess + moved, variance, zeta + moved, slope)


def _midpoint_sums(nu: Real, curvature: Real, zeta: Real, excess: Real, count: Real) -> Jet:
    """The integrand's real part, summed over the first nodes of `count` around the circle."""
    half_step = math.pi / count
    quarter = ops.tan(half_step / 2)  # NumPy's tangent is many times quicker than its sine
    first_sine = 2 * quarter / (1 + quarter * quarter)
    chord = 4 * first_sine * first_sine
    lean, half_nu, nearest, twice_zeta = 1 / (nu + curvature), nu / 2, excess * excess, 2 * zeta
    decay = -curvature

    def add_node(*state: Real) -> tuple[Real, ...]:
        total, first, second, sine, sine_step, versine, versine_step, odd = state
        # One tangent of half the phase is cheaper than its sine and its cosine.
        tangent = ops.tan((sine - odd * half_step) * half_nu)
        square, distance = tangent * tangent, twice_zeta * versine + nearest
        size = ops.exp(decay * versine) / ((1 + square) * distance)
        across = (zeta * versine - excess, zeta * -sine)
        real, imag = _times((1 - square, tangent + tangent), across)

        echo = (lean * (across[0] / distance - 1), lean * across[1] / distance)
        fall = (versine + echo[0], echo[1])  # minus the derivative of the integrand's log
        fall_squared, turn = _times(fall, fall), _times(echo, (2 * lean + echo[0], echo[1]))
        curve = (fall_squared[0] + turn[0], fall_squared[1] + turn[1])

        # Second differences step the angle on without losing the digits of 1 - cos.
        sine_step, versine_step = sine_step - chord * sine, versine_step + chord * (1 - versine)
        return (
            total + size * real,
            first - size * _times((real, imag), fall)[0],
            second + size * _times((real, imag), curve)[0],
            *(sine + sine_step, sine_step, versine + versine_step, versine_step),
        )

    start = (0, 0, 0, first_sine, 2 * first_sine, first_sine * quarter, 0)
    total, first, second, *_ = ops.fold(add_node, start, range(1, 2 * _NODES, 2))
    return total, first, second


def _pole_term(
    depth: Real, height: Real, rate: Real, tilt: Real, curvature: Real, lean: Real
) -> Jet:
    """exp(depth) / (1 + exp(height)), where height' = rate and depth' = tilt R lean."""
    rest = 1 / (1 + ops.exp(-height))
    value = ops.exp(depth - height) * rest
    first = tilt * curvature * lean - rest * rate
    second = (tilt + curvature * lean + rest * rate) * lean - rest * (1 - rest) * rate * rate
    return value, value * first, value * (first * first + second)


def _times(left: Complex, right: Complex) -> Complex:
    return left[0] * right[0] - left[1] * right[1], left[0] * right[1] + left[1] * right[0]
