"""An interval's probability, mean and variance in float64, from the tails at its two ends."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from symcrb.special import ops
from symcrb.special.inexact import Inexact
from symcrb.special.ops import Real
from symcrb.special.primitive import Stated

ZERO, UNDEFINED = Inexact(0.0, 0.0), Inexact(ops.NAN, 0.0)


class Part(NamedTuple):
    """Orders 0 to 2 of some part of a law."""

    log_mass: Inexact
    shift: Inexact
    variance: Inexact

    def estimates(self, slopes: Mapping[str, Real] = {}) -> dict[str, Stated]:
        return {
            name: item.stated()._replace(slopes=dict(slopes))
            for name, item in zip(self._fields, self, strict=True)
        }


Cut = tuple[Real, Part]  # whether the tail is the one below the cut, and that tail


def interval(
    tail_at: Callable[[Real], Cut], variance: Inexact, cuts: tuple[Real, Real], end: Real
) -> Part:
    """The part between two cuts, of a law on [0, end] with this variance.

    It starts from the least that holds the interval, one tail or the whole law, and takes away
    only tails that leave out the mean. So nothing cancels unless the interval is narrow.
    """
    first, second = cuts
    has_first, has_second = first > 0, second < end
    whole = Part(ZERO, ZERO, variance)

    def occupied() -> Part:
        first_below, low = ops.branch(has_first, lambda: tail_at(first), lambda: (True, whole))
        second_below, high = ops.branch(has_second, lambda: tail_at(second), lambda: (False, whole))
        holder = ops.select(second_below, high, ops.select(first_below, whole, low))
        rest = ops.branch(has_first & first_below, lambda: _without(holder, low), lambda: holder)
        kept = ops.select(has_second, second_below, True)
        return ops.branch(kept, lambda: rest, lambda: _without(rest, high))

    def empty() -> Part:
        is_number = (first <= ops.INF) & (second <= ops.INF)
        return Part(Inexact(ops.select(is_number, -ops.INF, ops.NAN), 0.0), UNDEFINED, UNDEFINED)

    return ops.branch((first < second) & (second > 0) & (first < end), occupied, empty)


def where_valid(valid: Real, part: Callable[[], Part]) -> Part:
    """The part, or NaN outside the domain."""
    return ops.branch(valid, part, lambda: Part(UNDEFINED, UNDEFINED, UNDEFINED))


def _without(holder: Part, tail: Part) -> Part:
    """The law of total variance, solved for the rest."""
    share = (tail.log_mass - holder.log_mass).exp()
    kept = (1 - share).as_divisor()
    odds, distance = share / kept, holder.shift - tail.shift
    moved = odds * distance
    variance = holder.variance + odds * (holder.variance - tail.variance) - moved * distance / kept
    # The distance may cancel to nothing, and then the square of its error is what counts.
    unseen = abs(odds.value / kept.value) * distance.error * distance.error * ops.EPS
    log_kept = Inexact(-share.value, ops.select(kept.error < ops.INF, share.error, ops.INF)).log1p()
    return Part(holder.log_mass + log_kept, holder.shift + moved, variance + Inexact(0.0, unseen))
