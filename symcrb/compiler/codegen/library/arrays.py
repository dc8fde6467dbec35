"""The two statements that generated code adds to a trace, for arrays.

element  args (flat data, place): the double at that place, counted from 0
sum      args (first, last); the block maps an index to its terms. Every language adds them with
         compensation, to within the error that `sum_with_errors` allows
"""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import and_, mul
from typing import NamedTuple

from symcrb.compiler.codegen.library.number import Number
from symcrb.special import ops, trace
from symcrb.special.approx import Approx
from symcrb.special.ops import EPS, NAN, Real
from symcrb.special.trace import Statement, TraceBlock, Value


def element(data: Value, place: Real) -> Value:
    trace.emit(Statement("element", (result := Value(),), (data, place)))
    return result


def sum_over(first: Real, last: Real, terms: Callable[[Real], Sequence[Real]]) -> tuple[Value, ...]:
    index = Value()
    block, _ = trace.record([index], lambda: terms(index))
    results = tuple(Value() for _ in block.results)
    trace.emit(Statement("sum", results, (first, last), (block,)))
    return results


def sum_with_errors(
    first: Real, last: Real, terms: Callable[[Real], Sequence[Approx]]
) -> list[Approx]:
    """Compensation leaves one rounding, and an error of second order (Ogita, Rump and Oishi)."""
    second_order = 16 * ((last - first + 1) * EPS) ** 2

    def with_errors(index: Real) -> list[Real]:
        return [x for t in terms(index) for x in (t.value, t.error() + second_order * t.size())]

    sums = sum_over(first, last, with_errors)
    pairs = zip(sums[::2], sums[1::2], strict=True)
    return [Approx(total, 2 * EPS, error) for total, error in pairs]


def arrays_in(block: TraceBlock) -> set[Value]:
    """Only the formula itself reads arrays: its helpers are given numbers."""
    inner = (part for s in block.statements if s.op != "call" for part in s.blocks)
    return {s.args[0] for s in block.statements if s.op == "element"}.union(*map(arrays_in, inner))


class Array(NamedTuple):
    """Flat data and its lengths."""

    data: Value
    lengths: Sequence[Value]
    is_complex: bool

    def entry(self, indices: Sequence[Approx]) -> Number:
        """NaN if there is none. No memory outside the array is read."""
        tests, place = [], indices[0].value
        for axis, (index, length) in enumerate(zip(indices, self.lengths, strict=True)):
            at = index.value
            tests += [at >= 0, at < length, ops.is_whole(at), index.error() == 0]
            place = place * length + at if axis else at

        def read() -> list[Real]:
            places = [2 * place, 2 * place + 1] if self.is_complex else [place]
            return [element(self.data, at) for at in places]

        missing = [NAN] * (1 + self.is_complex)
        return Number(*map(Approx, ops.branch(reduce(and_, tests), read, lambda: missing)))

    def all_pass(self, tests: Sequence[Callable[[Real], Real]]) -> Real:
        """Whether each of its doubles does."""

        def failures(place: Real) -> list[Real]:
            x = element(self.data, place)
            return [ops.select(reduce(and_, (test(x) for test in tests)), 0.0, 1.0)]

        size = reduce(mul, self.lengths, 1 + self.is_complex)
        return ops.equal(*sum_over(0.0, size - 1, failures), 0)
