"""How the errors of arguments carry through special functions, comparisons and choices."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import NamedTuple

from symcrb.compiler.codegen.library.number import ZERO, Number, is_nan, is_zero, plus, times
from symcrb.compiler.codegen.library.uncertainty import (
    UNDERFLOW,
    enclosure,
    error_of,
    exact,
    has_sure_sign,
    is_exact,
    widened,
    with_error,
)
from symcrb.special import ops
from symcrb.special.ops import INF, NAN, Algorithm, Real
from symcrb.special.primitive import Stated
from symcrb.special.trace import Value

_SCALED_UNDERFLOW = 2.0**17 * UNDERFLOW  # a subnormal may grow a little before it is the result
_LINEAR_BELOW = 1e-6  # the error in an argument up to which a stated slope holds


def estimated(algorithm: Algorithm, *args: Real) -> dict[str, Real]:
    """The outputs of an algorithm that states its own errors."""
    estimates = algorithm(*args)
    values = [estimate.value for estimate in estimates.values()]
    errors = list(map(_own_error, estimates.values()))

    def function(*moved: Real) -> list[Real]:
        found = algorithm(*moved)
        return [found[output].value for output in estimates]

    for position, name in enumerate(algorithm.params):
        if not isinstance(args[position], Value):
            continue
        changes = partial(_changes, function, args, position, values)
        if all(name in estimate.slopes for estimate in estimates.values()):
            error = error_of(args[position])
            linear = [times(2 * error, estimate.slopes[name]) for estimate in estimates.values()]
            changes = partial(ops.branch, error < _LINEAR_BELOW, linear.copy, changes)
        errors = list(map(plus, errors, changes()))
    return dict(zip(estimates, map(with_error, values, errors), strict=True))


def _own_error(estimate: Stated) -> Real:
    value, relative, absolute, _ = estimate
    error = plus(times(relative, abs(value)), absolute) + _SCALED_UNDERFLOW
    if is_zero(absolute):
        return error
    # An algorithm gives a finite `absolute` with an infinity only if that is exact.
    is_infinite = (abs(value) >= INF) & (absolute < INF)
    return ops.select(is_infinite, ZERO, error)


def probed(function: Callable[..., Real], *args: Real) -> Real:
    """A value with the error found by moving its arguments, as its loops depend on them."""
    value = function(*map(exact, args))
    changes = (
        _changes(lambda *moved: [function(*moved)], args, position, [value])[0]
        for position in range(len(args))
    )
    return reduce(widened, changes, value)


def _changes(
    function: Callable[..., list[Real]], args: Sequence[Real], position: int, values: list[Real]
) -> Sequence[Real]:
    """How far the error of one argument could move each value, found by moving it both ways."""
    x, error = args[position], error_of(args[position])

    def both_ways() -> Sequence[Real]:
        box = enclosure(x, 2 * error)

        def one_way(*state: Real) -> list[Real]:
            *worst, upwards = state
            end = ops.select(upwards > 0, box["high"], box["low"])
            moved = function(*args[:position], end, *args[position + 1 :])
            # An argument that is about 0, and must not be negative, is taken not to be.
            crossed = (end < 0) & (x >= 0)
            return [
                ops.select(crossed & is_nan(new), so_far, ops.maximum(so_far, _change(new, old)))
                for so_far, new, old in zip(worst, moved, values, strict=True)
            ]

        # A longer step could stride over a peak.
        others = (ops.select(ops.equal(arg, 0), 1.0, abs(arg)) for arg in args if arg is not x)
        is_near = error <= 1e-3 * ops.maximum(abs(x), reduce(ops.minimum, others, 1.0))
        changes = ops.fold(one_way, [ZERO] * len(values), (0, 1))
        return [ops.select(is_near, 2 * change, NAN) for change in changes]

    return ops.branch(ops.equal(error, 0), lambda: [ZERO] * len(values), both_ways)


def _change(moved: Real, value: Real) -> Real:
    return ops.select(ops.equal(moved, value), ZERO, abs(moved - value))


class Truth(NamedTuple):
    """A condition under rounding. Near a tie, or if a side is NaN, neither field is true."""

    holds: Real
    fails: Real

    def negated(self) -> Truth:
        return Truth(self.fails, self.holds)

    def both(self, other: Truth) -> Truth:
        return Truth(self.holds & other.holds, self.fails | other.fails)

    def either(self, other: Truth) -> Truth:
        return Truth(self.holds | other.holds, self.fails & other.fails)


def compared(a: Real, relation: str, b: Real) -> Truth:
    sure = (is_exact(a) & is_exact(b)) | has_sure_sign(a - b)
    below = Truth(sure & (a < b), sure & (a >= b))
    above = Truth(sure & (a > b), sure & (a <= b))
    unequal = below.either(above)
    return {
        "<": below, ">": above, "!=": unequal,
        ">=": below.negated(), "<=": above.negated(), "==": unequal.negated(),
    }[relation]  # fmt: skip


def chosen(truth: Truth, if_true: Number, if_false: Number) -> Number:
    """If the condition is unsure the error covers both values, so a continuous join is fine."""

    def part(a: Real, b: Real) -> Real:
        if is_zero(a) and is_zero(b):
            return ZERO
        doubt = ops.select(truth.holds | truth.fails, ZERO, abs(a - b) + error_of(a))
        return widened(ops.select(truth.holds, a, b), doubt)

    return Number(*map(part, if_true, if_false))
