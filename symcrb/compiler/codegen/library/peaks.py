"""Find where an integrand has its mass, in u = log(distance from the start of a ray).

`find_peak` reads logs, so it sees the highest peak from however far away. `PeakDetector` then
watches the nodes of each panel for mass that lies between them, or beyond them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from operator import or_
from typing import NamedTuple

import numpy as np

from symcrb.compiler.codegen.library.calls import named
from symcrb.compiler.codegen.library.running_sums import Summand, added_up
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
        dropped = ops.select(higher, (at, height), (trial, ops.select(np.isnan(seen), -INF, seen)))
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


_RESOLVED = 3.0  # the most that a log may fall from a peak to the next node
_LONGEST_TURN = 1.5  # of a phase between two nodes
_EDGE_STEEPNESS = 30  # so that a zero of an edge looks like a sharp peak from any distance


class PeakDetector(NamedTuple):
    heaviest: Real  # the highest log weight so far, per unit of u
    slope: Real  # of the log of the integrands along the march, where they were last defined
    misses: Real  # 1 if a peak that matters may lie between two nodes
    last_weight: Real
    last_size: Real
    last: Sequence[Real]  # the weight per unit of u, and the shapes, edges and phases
    rise: Sequence[Real]  # their changes from the node before

    @staticmethod
    def fresh(example: Summand, heaviest: Real, slope: Real) -> PeakDetector:
        unknown = [NAN] * (1 + len(example.shapes) + len(example.edges) + len(example.phases))
        return PeakDetector(heaviest, slope, 0.0, NAN, NAN, unknown, unknown)

    def after(self, term: Summand, u: Real, stride: Real, is_wide: Real) -> PeakDetector:
        """With the next node, at u. A jump is never resolved, so it counts only while `is_wide`."""
        edges = [-_EDGE_STEEPNESS * ops.log(abs(edge)) for edge in term.edges]
        seen = [term.log_weight + u, *term.shapes, *edges, *term.phases]
        rises = [new - old for new, old in zip(seen, self.last, strict=True)]
        smooth, least = 1 + len(term.shapes), self.heaviest - NEGLIGIBLE
        missed = []
        for k in range(smooth + len(edges)):
            noise = 1e-14 * abs(self.last[k]) + (4 * term.weight_error if k == 0 else 0)
            fall = ops.maximum(self.rise[k], -rises[k])
            sharp = (self.rise[k] >= 0) & (rises[k] <= 0) & (fall > _RESOLVED + noise)
            if k == 0 or k >= smooth:  # these may be infinite by right
                sharp &= fall < INF
            # Jumps without end are followed only while the weight lasts.
            if k < smooth or term.phases:
                sharp &= self.last[0] + 3 * fall > least
            missed.append(sharp if k < smooth else sharp & is_wide)
        for turn in rises[smooth + len(edges) :]:
            missed.append((abs(turn) > _LONGEST_TURN) & (seen[0] + term.swing > least))

        size = added_up(map(abs, term.values))
        vanishes, size = size < 1e-290, ops.log(size)
        change = (term.log_weight - self.last_weight) + (size - self.last_size) + stride
        return PeakDetector(
            ops.select(seen[0] > self.heaviest, seen[0], self.heaviest),
            ops.select(
                vanishes, -1.0, ops.select(abs(change) < INF, change / abs(stride), self.slope)
            ),
            ops.select(reduce(or_, missed), 1.0, self.misses),
            term.log_weight,
            size,
            seen,
            rises,
        )

    def is_falling(self) -> Real:
        return ~(self.slope > -0.01)

    def log_tail(self) -> Real:
        """The log of a bound on the rest of the ray, with room for a slope that flattens."""
        return self.last[0] + self.last_size + ops.log(-10 / self.slope)

    def sees_more(self, example: Summand) -> Real:
        """Whether a shape or an edge is still on its way up to a peak."""
        peaked = slice(1, 1 + len(example.shapes) + len(example.edges))
        pairs = zip(self.last[peaked], self.rise[peaked], strict=True)
        return reduce(or_, ((x < -1e-3) & (rise > -1e-14 * x) for x, rise in pairs), np.False_)
