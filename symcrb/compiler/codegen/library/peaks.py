"""Find where an integrand has its mass, in u = log(distance from the start of a ray).

The search reads logs, so it sees a peak from however far away.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from symcrb.compiler.codegen.library.calls import named
from symcrb.compiler.codegen.library.number import is_nan
from symcrb.special import ops
from symcrb.special.ops import INF, NAN, Real

NEGLIGIBLE = 45.0  # this far below the top, in logs, nothing shows in a double
LOG_RANGE = 700.0  # of doubles
_GRID = [round(3 * math.sinh(j / 3), 2) for j in range(-19, 20)]


class Peak(NamedTuple):
    height: Real  # NaN if the integrand is nowhere defined
    at: Real
    width: Real


def find_peak(level: Callable[[Real], Real], end: Real) -> Peak:
    """`level(u)` is the log of the integrand's size, for u up to `end`."""
    centre, end = ops.minimum(end, 0.0), ops.minimum(end, LOG_RANGE)

    def look(*state_and_row: Real) -> tuple:
        *state, before, here, after = state_and_row

        def inside() -> tuple:
            left, at, right = (
                ops.minimum(ops.maximum(centre + u, -LOG_RANGE), end) for u in (before, here, after)
            )
            seen = level(at)
            higher = (seen < INF) & ~(seen <= state[0])
            return ops.select(higher, (seen, left, at, right), tuple(state))

        return ops.branch(centre + before < end, inside, lambda: tuple(state))

    scanned = ops.fold(look, (NAN, 0, 0, 0), _GRID[:-2], _GRID[1:-1], _GRID[2:])
    height, left, at, right = map(named, scanned, ("height", "left", "at", "right"))

    def narrow(height: Real, at: Real, *ends: Real) -> tuple:
        """A step of golden section. It stops once the bracket is about as wide as the peak."""
        lower, upper = ends[:2], ends[2:]  # each is a place and its level
        rightwards = upper[0] - at > at - lower[0]
        trial = at + 0.4 * (ops.select(rightwards, upper[0], lower[0]) - at)
        seen = level(trial)
        higher = seen > height
        dropped = ops.select(higher, (at, height), (trial, ops.select(is_nan(seen), -INF, seen)))
        height, at = ops.select(higher, (seen, trial), (height, at))
        moves_lower = (higher & rightwards) | ~(higher | rightwards)
        lower, upper = ops.select(moves_lower, (dropped, upper), (lower, dropped))
        steep = (lower[1] < height - 2) | ((upper[1] < height - 2) & (upper[0] > at))
        return (height, at, *lower, *upper), steep & (upper[0] - lower[0] > 1e-13 * (1 + abs(at)))

    def refined() -> tuple:
        top, place, lower, _, upper, _ = ops.loop(
            narrow, (height, at, left, -INF, right, -INF), limit=200
        )
        return top, place, upper - lower

    found = ops.branch(height > -INF, refined, lambda: (height, centre, 1.0))
    height, at, width = map(named, found, ("peak_height", "peak_at", "peak_width"))
    return Peak(height, at, width)
