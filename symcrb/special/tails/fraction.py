"""One continued fraction for the gamma, beta, Poisson, binomial and negative binomial tails.

The lower tail of Beta(a, b) at x is the chance that a binomial count exceeds a by some j >= 0.
The ratios d_m of the successive factorial moments of j satisfy

    d_m = m (reach - m x) / (gap + x + m (1 + x) + d_(m+1)),   gap = a - (a + b) x,  reach = b x,

and the tail is x^a (1 - x)^b / B(a, b) over gap + x + d_1. Moments that are taken from the edge
in this way do not cancel, however far out it is. The tails of Gamma(a) at u are the limits
(gap, reach, x) = (a - u, u, 0) below and (u - a, a, 1) above.
"""

from typing import NamedTuple

from symcrb.special import ops
from symcrb.special.ops import Real
from symcrb.special.tails.inexact import Inexact, within
from symcrb.special.tails.weights import beta_gap, log_beta_weight, log_gamma_weight

# At the mean it takes about 14 shape^(1/3) steps, so this serves shapes up to 1e10 there, and any
# shape from a tenth of a deviation out.
_MOST_PASSES = 8000
_STEPS_A_PASS = 5  # in NumPy, retiring the points that are done costs more than a step

# The upper fraction takes about 90 / u steps, so the lower one goes this far past the mean.
_OVERLAP = 0.5


class Edge(NamedTuple):
    """The tail at a point that leaves out the mean, or nearly so."""

    below: Real
    log_mass: Inexact
    hazard: Inexact  # the weight over the tail
    x: Inexact
    first: Inexact  # d_1
    second: Inexact  # d_2

    def signed_hazard(self) -> Inexact:
        return Inexact(ops.select(self.below, -1, 1) * self.hazard.value, self.hazard.error)

    def spread(self) -> Inexact:
        """The variance in a gamma tail, and the main part of that in a beta tail."""
        return self.x * self.x + self.first * (self.x * 2 + self.second - self.first)

    def count_variance(self) -> Inexact:
        """The variance of j."""
        return self.first * (self.second - self.first + 1)


@ops.algorithm
def edge_ratios(gap: Real, reach: Real, x: Real) -> tuple[Inexact, Inexact, Inexact]:
    """gap + x + d_1, d_1 and d_2, for gap >= -1, by Lentz's method."""
    rise = 1 + x

    def step(m: Real, base: Real, upper: Real, lower: Real, product: Real) -> tuple[Real, Real]:
        for _ in range(_STEPS_A_PASS):
            m, base = m + 1, base + rise
            numerator = m * (reach - m * x)
            upper, lower = base + numerator / upper, base + numerator / lower
            change = upper / lower
            product = product * change
        return (m, base, upper, lower, product), abs(change - 1) > 2 * ops.EPS

    start = gap + x + 2 * rise
    steps, *_, denominator = ops.loop(step, (2, start, start, ops.INF, start), limit=_MOST_PASSES)
    # The roundings of the steps add up as a random walk.
    denominator = within(8 + 5 * ops.sqrt(steps), denominator)
    reach, offset = within(1, reach), within(2, gap) + x
    second = (reach - 2 * x) * 2 / denominator
    first = (reach - x) / (offset + rise + second)
    return (offset + first).as_divisor(), first, second


@ops.algorithm
def gamma_edge(a: Real, u: Real) -> Edge:
    below = u < a + _OVERLAP
    gap, reach, x = ops.select(below, (a - u, u, 0), (u - a, a, 1))
    hazard, first, second = edge_ratios(gap, reach, x)
    return Edge(below, log_gamma_weight(a, u) - hazard.log(), hazard, Inexact(x), first, second)


@ops.algorithm
def beta_edge(a: Real, b: Real, u: Real) -> Edge:
    gap = beta_gap(a, b, u)
    below = gap + _OVERLAP * (1 - 2 * u) > 0
    outward_gap, other, x = ops.select(below, (gap, b, u), (-gap, a, 1 - u))
    hazard, first, second = edge_ratios(outward_gap, other * x, x)
    log_mass = log_beta_weight(a, b, u, gap) - hazard.log()
    return Edge(below, log_mass, hazard, within(1, x), first, second)
