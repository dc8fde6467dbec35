"""What the nodes of a panel show of mass that lies between them, or beyond them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import or_
from typing import NamedTuple

import numpy as np

from symcrb.compiler.codegen.library.number import total
from symcrb.compiler.codegen.library.peaks import NEGLIGIBLE
from symcrb.compiler.codegen.library.tally import Term
from symcrb.special import ops
from symcrb.special.ops import INF, NAN, Real

_RESOLVED = 3.0  # the most that a log may fall from a peak to the next node
_LONGEST_TURN = 1.5  # of a phase between two nodes
_EDGE_STEEPNESS = 30  # so that a zero of an edge looks like a sharp peak from any distance


class Lookout(NamedTuple):
    heaviest: Real  # the highest log weight so far, per unit of u
    slope: Real  # of the log of the integrands along the march, where they were last defined
    misses: Real  # 1 if a peak that matters may lie between two nodes
    last_weight: Real
    last_size: Real
    last: Sequence[Real]  # the weight per unit of u, and the shapes, edges and phases
    rise: Sequence[Real]  # their changes from the node before

    @staticmethod
    def fresh(example: Term, heaviest: Real, slope: Real) -> Lookout:
        unknown = [NAN] * (1 + len(example.shapes) + len(example.edges) + len(example.phases))
        return Lookout(heaviest, slope, 0.0, NAN, NAN, unknown, unknown)

    def after(self, term: Term, u: Real, stride: Real, is_wide: Real) -> Lookout:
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

        size = total(map(abs, term.values))
        vanishes, size = size < 1e-290, ops.log(size)
        change = (term.log_weight - self.last_weight) + (size - self.last_size) + stride
        return Lookout(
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
        """Of all that lies further on, with room for a slope that flattens."""
        return self.last[0] + self.last_size + ops.log(-10 / self.slope)

    def sees_more(self, example: Term) -> Real:
        """Whether a shape or an edge is still on its way up to a peak."""
        peaked = slice(1, 1 + len(example.shapes) + len(example.edges))
        pairs = zip(self.last[peaked], self.rise[peaked], strict=True)
        return reduce(or_, ((x < -1e-3) & (rise > -1e-14 * x) for x, rise in pairs), np.False_)
