"""The running totals of several integrands or summands that share a weight, with their errors."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from symcrb.compiler.codegen.library.calls import named
from symcrb.special import ops
from symcrb.special.ops import EPS, INF, Real

_LOWEST = -1e308
_LOG_LONGEST = 14.0  # what a stretch of the range can hold, as against its highest level


class Summand(NamedTuple):
    """The functions at one point, each as `exp(log_weight) * value`."""

    log_weight: Real
    weight_error: Real
    values: Sequence[Real]
    errors: Sequence[Real]
    # What shows a narrow peak between two nodes: see `_peak_indicators` in `totals.py`.
    shapes: Sequence[Real]
    edges: Sequence[Real]
    phases: Sequence[Real]
    swing: Real  # how much higher the log weight could be at other phases

    def level(self) -> Real:
        """The log of their size."""
        return _level(self.log_weight, self.values)

    def highest_level(self) -> Real:
        return _level(self.log_weight + self.weight_error, [*self.values, *self.errors])

    def without_range_errors(self) -> Summand:
        """Drop the errors that are infinite or minute: they come from overflow or underflow."""
        doubt, *errors = (
            ops.select((error > 1e-150) & (error < INF), error, 0.0)
            for error in (self.weight_error, *self.errors)
        )
        return self._replace(weight_error=doubt, errors=errors)

    def scaled(self, shift: Real, roundings: Real) -> tuple[list[Real], list[Real]]:
        """The values and the errors, times `exp(shift)`."""
        exponent = self.log_weight + shift
        relative = self.weight_error + EPS * (roundings + abs(exponent))
        height, most = ops.exp(exponent), ops.exp(exponent + self.weight_error)
        pairs = zip(self.values, self.errors, strict=True)
        errors = [most * (error + relative * abs(value)) for value, error in pairs]
        return [height * value for value in self.values], errors


def added_up(terms: Iterable[Real]) -> Real:
    first, *rest = list(terms) or [0.0]
    return sum(rest, first)


def _level(log_weight: Real, values: Sequence[Real]) -> Real:
    return ops.select(log_weight <= -INF, -INF, log_weight + ops.log(added_up(map(abs, values))))


class RunningSums(NamedTuple):
    """Each total is `exp(scale) * sum`, to within `exp(scale) * error`."""

    scale: Real
    sums: Sequence[Real]
    errors: Sequence[Real]

    @staticmethod
    def empty(count: int) -> RunningSums:
        return RunningSums(_LOWEST, [0.0] * count, [0.0] * count)

    @staticmethod
    def of(state: Sequence[Real]) -> RunningSums:
        """From the flat state of a loop."""
        count = len(state) // 2
        scale, *rest = map(named, state, ["scale", *["total"] * count, *["error"] * count])
        return RunningSums(scale, rest[:count], rest[count:])

    def flat(self) -> tuple[Real, ...]:
        return (self.scale, *self.sums, *self.errors)

    def rescaled(self, level: Real) -> RunningSums:
        """The same, with a scale that is at least `level`."""
        level = ops.maximum(level * (1 + 4 * EPS), level * (1 - 4 * EPS))  # it too was rounded
        top = ops.maximum(self.scale, level)
        shrink = ops.exp(self.scale - top)
        return RunningSums(top, *([shrink * x for x in part] for part in (self.sums, self.errors)))

    def with_term(self, weight: Real, term: Summand) -> RunningSums:
        def added() -> RunningSums:
            scale, sums, errors = self.rescaled(level)
            values, doubts = term.scaled(-scale, 4)
            sums = [old + weight * new for old, new in zip(sums, values, strict=True)]
            rows = zip(errors, doubts, sums, strict=True)
            return RunningSums(
                scale, sums, [e + abs(weight) * d + EPS * abs(s) for e, d, s in rows]
            )

        level = term.highest_level()
        return ops.branch(level <= -INF, lambda: self, added)

    def with_doubt(self, other: RunningSums) -> RunningSums:
        """With the other's totals counted as errors."""
        scale, sums, errors = self.rescaled(other.scale)
        rows = zip(errors, *other.rescaled(scale)[1:], strict=True)
        return RunningSums(scale, sums, [own + abs(size) + error for own, size, error in rows])

    def without(self, level: Real) -> RunningSums:
        """With the error of leaving out a stretch that is nowhere above this level."""
        count = len(self.sums)
        return self.with_doubt(RunningSums(level + _LOG_LONGEST, [1.0] * count, [0.0] * count))
