"""Either tail as a contour integral, for large nu or x y: the same few nodes at any size.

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

from symcrb.special import ops
from symcrb.special.marcum.moments import Side
from symcrb.special.ops import Real
from symcrb.special.tails.inexact import Inexact, within
from symcrb.special.tails.weights import deviance

# From this curvature up, the nodes reach an angle where the integrand is below exp(-36).
LEAST_CURVATURE = 28
_NODES = 17
_NEGLIGIBLE = -80  # the log of a pole term that matters to no moment

Complex = tuple[Real, Real]
Jet = tuple[Real, Real, Real]  # a value, and its first two derivatives in R


def contour_tail(nu: Real, x: Real, y: Real, rise: Real, curvature: Real) -> tuple[Real, Side]:
    """Whether the smaller tail is the one inside the ball, and that tail. `rise` is y - x."""
    gap, root = rise - nu, ops.sqrt(curvature)
    zeta = 2 * y / (nu + curvature)
    excess = gap / (x * (1 + zeta) + nu)  # zeta - 1, with its digits
    inside = gap < 0
    bend = deviance(zeta, excess)
    depth = within(12, x * excess * excess) + bend * nu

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
    log_mass = within(20 + blur, total).log() - depth
    log_mass = Inexact(log_mass.value, log_mass.error + 4 * abs(rise * excess) / (1 + zeta))
    first, second = first / total, second / total
    # The two derivatives can pass through zero, while their terms keep at least this size.
    size = abs(first) + 1 / curvature
    second = Inexact(second - first * first, (300 + 10 * blur) * (abs(second) + size * size))
    first, zeta = Inexact(first, (100 + 3 * blur) * size), within(5, zeta)
    pull, share = within(4, 2 * y / curvature), within(3, nu / curvature)
    variance = zeta * share + pull * (first * share * share + second * (4 * x * y / curvature))
    slope = pull * (pull * (second - first / curvature) - zeta * lean) / 2
    moved = pull * first
    excess = Inexact(excess, 8 * abs(excess) + 4 * nu * zeta.value / curvature)
    return inside, Side(log_mass, excess + moved, variance, zeta + moved, slope)


def _midpoint_sums(nu: Real, curvature: Real, zeta: Real, excess: Real, count: Real) -> Jet:
    """The integrand's real part, summed over the first nodes of `count` around the circle."""
    half_step = math.pi / count
    first_sine = ops.sin(half_step)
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

    start = (0, 0, 0, first_sine, 2 * first_sine, 2 * ops.sin(half_step / 2) ** 2, 0)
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
