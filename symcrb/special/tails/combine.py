"""An interval's probability, mean and variance in float64, from the tails at its two ends."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from symcrb.special import approx, ops, trace
from symcrb.special.approx import Approx
from symcrb.special.ops import Real

ZERO, UNDEFINED = Approx(0.0), Approx(ops.NAN)


class Part(NamedTuple):
    """Orders 0 to 2 of some part of a law."""

    log_mass: Approx
    shift: Approx
    variance: Approx


Cut = tuple[Real, Part]  # whether the tail is the one below the cut, and that tail


def interval(
    tail_at: Callable[[Real], Cut], variance: Approx, cuts: tuple[Real, Real], end: Real
) -> Part:
    """The part between two cuts, of a law on [0, end] with this variance.

    It starts from the least that holds the interval, one tail or the whole law, and takes away
    only tails that leave out the mean. So nothing cancels unless the interval is narrow.
    """
    first, second = cuts
    has_first, has_second = first > 0, second < end
    whole = Part(ZERO, ZERO, variance)

    def occupied() -> Part:
        first_below, low = ops.branch(has_first, lambda: tail_at(first), lambda: (np.True_, whole))
        second_below, high = ops.branch(
            has_second, lambda: tail_at(second), lambda: (np.False_, whole)
        )
        holder = ops.select(second_below, high, ops.select(first_below, whole, low))
        beyond = (has_first & first_below, has_second & ~second_below)

        def take_away(*state: Real) -> Part:
            rest, is_high = trace.rebuild(holder, iter(state)), state[-1] > 0
            tail = ops.select(is_high, high, low)
            wanted = ops.select(is_high, beyond[1], beyond[0])
            return ops.branch(wanted, lambda: _without(rest, tail), lambda: rest)

        return trace.rebuild(holder, iter(ops.fold(take_away, trace.leaves(holder), (0, 1))))

    def empty() -> Part:
        is_number = (first <= ops.INF) & (second <= ops.INF)
        return Part(Approx(ops.select(is_number, -ops.INF, ops.NAN)), UNDEFINED, UNDEFINED)

    return ops.branch((first < second) & (second > 0) & (first < end), occupied, empty)


def where_valid(valid: Real, part: Callable[[], Part]) -> Part:
    """The part, or NaN outside the domain."""
    return ops.branch(valid, part, lambda: Part(UNDEFINED, UNDEFINED, UNDEFINED))


def _without(holder: Part, tail: Part) -> Part:
    """The law of total variance, solved for the rest."""
    share = approx.exp(tail.log_mass - holder.log_mass)
    kept = 1 - share
    odds, distance = share / kept, holder.shift - tail.shift
    moved = odds * distance
    variance = holder.variance + odds * (holder.variance - tail.variance) - moved * distance / kept
    return Part(holder.log_mass + approx.log1p(-share), holder.shift + moved, variance)
