"""Both sides of the sphere in float64: the smaller tail directly, and the other from it."""

from symcrb.special import ops
from symcrb.special.marcum.contour import LEAST_CURVATURE, contour_tail
from symcrb.special.marcum.moments import Side
from symcrb.special.marcum.series import series_tail
from symcrb.special.ops import Real
from symcrb.special.primitive import Estimate
from symcrb.special.tails.combine import UNDEFINED, ZERO
from symcrb.special.tails.inexact import Inexact

_ONE = Inexact(1.0, 0.0)
_EVERYTHING = Side(ZERO, ZERO, _ONE, _ONE, ZERO)
_NOTHING = Side(Inexact(-ops.INF, 0.0), *[UNDEFINED] * 4)
_INVALID = Side(*[UNDEFINED] * 5)


def output_name(order: int, outside: bool) -> str:
    return f"{Side._fields[order]}_{'outside' if outside else 'inside'}"


@ops.algorithm
def ball_window(nu: Real, lam: Real, level: Real) -> dict[str, Estimate]:
    return _sides(nu, lam / 2, level / 2, (level - lam) / 2, level)


@ops.algorithm
def marcum_q(nu: Real, a: Real, b: Real) -> dict[str, Estimate]:
    """The same from the radii, whose squares would round away the digits of their difference."""
    return _sides(nu, a * a / 2, b * b / 2, (b - a) * (b + a) / 2, abs(b))


def _sides(nu: Real, x: Real, y: Real, rise: Real, size: Real) -> dict[str, Estimate]:
    """`size` has the sign of y even where y underflows."""
    valid = (nu > 0) & (x >= 0) & (x + nu < ops.INF)

    def proper() -> tuple[Side, Side]:
        curvature = ops.sqrt(nu * nu + 4 * x * y)
        inside, tail = ops.branch(
            curvature < LEAST_CURVATURE,
            lambda: series_tail(nu, x, y),
            lambda: contour_tail(nu, x, y, rise, curvature),
        )
        rest = _complement(tail, x)
        return ops.select(inside, (tail, rest), (rest, tail))

    def degenerate() -> tuple[Side, Side]:
        unbounded = ops.select(valid & (size > 0), (_EVERYTHING, _NOTHING), (_INVALID, _INVALID))
        return ops.select(valid & (size <= 0), (_NOTHING, _EVERYTHING), unbounded)

    sides = ops.branch(valid & (size > 0) & (size < ops.INF), proper, degenerate)
    return {
        output_name(order, outside): item.estimate()
        for outside, side in zip((False, True), sides, strict=True)
        for order, item in enumerate(side)
    }


def _complement(tail: Side, x: Real) -> Side:
    share = tail.log_mass.exp()
    kept = 1 - share
    odds = share / kept
    excess = -odds * tail.excess
    slope = excess * tail.excess / kept / 2 - odds * tail.slope
    return Side((-share).log1p(), excess, excess + slope * (4 * x) + 1, excess + 1, slope)
