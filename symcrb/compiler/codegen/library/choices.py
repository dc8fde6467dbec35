"""Conditions that rounding may leave in doubt, and the choices that rest on them."""

from __future__ import annotations

from typing import NamedTuple

from symcrb.compiler.codegen.library.number import ZERO, Number, is_zero
from symcrb.compiler.codegen.library.uncertainty import error_of, has_sure_sign, is_exact, widened
from symcrb.special import ops
from symcrb.special.ops import Real


class Truth(NamedTuple):
    """Neither is set near a tie, or where a side is NaN."""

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
    """In doubt, the error covers both. So a function that is continuous there keeps its digits."""

    def part(a: Real, b: Real) -> Real:
        if is_zero(a) and is_zero(b):
            return ZERO
        doubt = ops.select(truth.holds | truth.fails, ZERO, abs(a - b) + error_of(a))
        return widened(ops.select(truth.holds, a, b), doubt)

    return Number(*map(part, if_true, if_false))
