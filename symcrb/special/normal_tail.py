"""One tail of the standard normal in float64, with no call to erfc.

Beyond t, let r_k = k / (t + r_(k+1)). The k-th moment of the excess over t is r_1 r_2 ... r_k,
and the hazard is t + r_1. For t >= 0 none of this cancels, so two fitted r_k give everything.
"""

import math
from typing import Any, NamedTuple

from symcrb.special import ops
from symcrb.special.approx import Approx
from symcrb.special.ops import EPS, Real

LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2
_PEAK = 1 / math.sqrt(2 * math.pi)

# Numerators and denominators, from tools/fit_normal_tail.py.
# fmt: off
_R3 = (
    (2.9999999999664286, 96.40318851084677, 1560.6966459175137, 16426.462689532957,
     122968.26635156972, 677749.2977936466, 2757920.0964304022, 8054863.509185409,
     15568880.793937534, 15770279.28689604),
    (1.0, 32.13439616584087, 524.2322160013616, 5604.025088342823, 43050.35419462385,
     247175.57544035948, 1073082.9706782482, 3486114.132970749, 8159301.962007416,
     12564992.49600415, 9882556.989840308),
)
_R5 = (
    (4.999999999900955, 174.85027352538097, 3121.1651584534634, 36592.69237400316,
     307942.96272672556, 1924763.516400761, 8960575.628122024, 30220628.64530786,
     68168459.96450134, 81961432.86925617),
    (1.0, 34.97005469622946, 630.2330332482484, 7528.358653352707, 65291.999805000356,
     427394.81481890514, 2136070.2576748477, 8068236.386832809, 22184988.13978652,
     40600882.22863643, 38521283.44862779),
)
# fmt: on


class NormalTail(NamedTuple):
    """Z given Z > t. The hazard is its mean, and the excess is that less t."""

    log_probability: Real
    hazard: Real
    excess: Real
    variance: Real
    third: Real
    fourth: Real


def density(z: Real) -> Real:
    return ops.exp(-0.5 * z * z) * _PEAK


def density_roundings(z: Real) -> Real:
    """The relative error of `density`, in units of EPS, when z is itself a little rounded."""
    return 3 * ops.minimum(z * z, 1600.0) + 16


def _fitted(t: Real, fit: tuple[tuple[float, ...], tuple[float, ...]]) -> Real:
    t = ops.minimum(t, 1e10)  # the powers would overflow, and by here t + r rounds to t
    return ops.polynomial(t, fit[0]) / ops.polynomial(t, fit[1])


@ops.algorithm
def normal_far_tail(t: Real) -> NormalTail:
    """The tail beyond t >= 0."""
    r3 = _fitted(t, _R3)
    r2 = 2 / (t + r3)
    r1 = 1 / (t + r2)
    hazard = t + r1
    r4 = 4 / (t + _fitted(t, _R5))
    r3 = 3 / (t + r4)  # the fit is good only for adding to t
    return NormalTail(
        log_probability=-0.5 * t * t - ops.log(hazard) - LOG_ROOT_TWO_PI,
        hazard=hazard,
        excess=r1,
        variance=r1 * (r2 - r1),
        third=r1 * (r2 * (r3 - r1) - 2 * r1 * (r2 - r1)),
        fourth=r1 * (r2 * r3 * (r4 - 4 * r1) + 3 * r1 * (r2 * (4 * r1 - r2) - 2 * r1 * r1)),
    )


@ops.algorithm
def normal_tail(t: Real) -> NormalTail:
    """The tail beyond any finite t."""
    far = normal_far_tail(abs(t))

    def most_of_the_line() -> NormalTail:
        height = density(t)
        rest = height / far.hazard
        hazard = height / (1 - rest)
        excess = hazard - t
        lost = hazard * excess
        skew = excess * (hazard + excess) - 1
        fourth = hazard * (1 - lost) * (hazard + 2 * excess) - lost * (skew + lost)
        return NormalTail(ops.log1p(-rest), hazard, excess, 1 - lost, hazard * skew, fourth)

    return ops.branch(t < 0, most_of_the_line, lambda: far)


@ops.algorithm
def normal_cdf(z: Real) -> dict[str, Any]:
    height = density(z)
    smaller = height / normal_far_tail(abs(z)).hazard
    value, error = ops.select(z < 0, smaller, 1 - smaller), EPS * density_roundings(z) * smaller
    return {"value": Approx(value, EPS, error), "slopes": {"z": height}}
