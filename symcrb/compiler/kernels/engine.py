"""Expressions compiled together: one block of points in float64, or one point in mpmath."""

from collections.abc import Callable, Sequence
from functools import cached_property
from operator import attrgetter
from typing import Any

import mpmath
import numpy as np

from symcrb.compiler.kernels import approx
from symcrb.compiler.kernels.approx import Approx, given
from symcrb.compiler.kernels.doubled import Doubled
from symcrb.compiler.kernels.fallback import Evaluation
from symcrb.compiler.kernels.operations import DIVIDE, MULTIPLY, Node, Operation, Total
from symcrb.compiler.kernels.tolerance import Tolerance
from symcrb.special.ball import Ball

_LARGEST_BLOCK = 32_768  # Python's overhead is spread thin, and the arrays still fit the cache
_MOST_DOUBLES = 4_000_000
_SOME_DIGITS = Tolerance(rtol=1e-3)


class Tape:
    """The graph's nodes in an order in which they can run."""

    def __init__(self, arguments: Sequence[Node], outputs: Sequence[Node]) -> None:
        self.arguments, self.outputs = arguments, outputs
        self.nodes = _in_order(self.outputs, set(self.arguments))
        last_reader = {source: node for node in self.nodes for source in node.inputs}
        for output in self.outputs:
            last_reader.pop(output, None)
        self._frees = [
            [source for source in set(node.inputs) if last_reader.get(source) is node]
            for node in self.nodes
        ]
        live = widest = 1
        for node, frees in zip(self.nodes, self._frees, strict=True):
            widest = max(widest, 2 * live + node.operation.width())
            live += 1 - len(frees)
        self.block_size = max(16, min(_LARGEST_BLOCK, _MOST_DOUBLES // widest))

    def plain(self, values: Sequence[Any]) -> tuple[list[Any], bool]:
        """The outputs, and whether anything overflowed on the way."""
        raised: list[str] = []
        with np.errstate(all="ignore", over="call", call=lambda kind, _: raised.append(kind)):
            return self._run(attrgetter("plain"), values), bool(raised)

    def doubled(self, args: Sequence[Doubled]) -> list[Doubled]:
        with np.errstate(all="ignore"):
            return self._run(attrgetter("doubled"), args)

    def _run(self, method: Callable[[Operation], Any], values: Sequence[Any]) -> list[Any]:
        results = dict(zip(self.arguments, values, strict=True))
        for node, frees in zip(self.nodes, self._frees, strict=True):
            results[node] = method(node.operation)(*[results[i] for i in node.inputs])
            for source in frees:
                del results[source]
        return [results[output] for output in self.outputs]

    def guarded(
        self, args: Sequence[Approx], shared: dict[Node, Any], *, infinite: bool = False
    ) -> list[Approx]:
        """`shared` keeps, from block to block, what depends on scalar arguments alone.

        With `infinite`, which is slower, arithmetic on an exact infinity stays exact.
        """
        results: dict[Node, Any] = dict(zip(self.arguments, args, strict=True))
        shared.update((node, arg) for node, arg in results.items() if arg.value.ndim == 0)
        raised: list[str] = []
        with np.errstate(
            all="ignore", over="call", under="call", call=lambda kind, _: raised.append(kind)
        ):
            for node, frees in zip(self.nodes, self._frees, strict=True):
                result = shared.get(node)
                if result is None:
                    result = node.operation.guarded(*[results[i] for i in node.inputs])
                    if raised:
                        result = _out_of_range(node, result, set(raised))
                        raised.clear()
                    if infinite and _is_arithmetic(node):
                        result = _exact_where_infinite(result, node, results)
                    if all(source in shared for source in node.inputs):
                        shared[node] = result
                results[node] = result
                for source in frees:
                    del results[source]
        return [results[output] for output in self.outputs]


def _is_arithmetic(node: Node) -> bool:
    operation = node.operation
    return operation is MULTIPLY or operation is DIVIDE or isinstance(operation, Total)


def _exact_where_infinite(result: Approx, node: Node, results: dict[Node, Any]) -> Approx:
    """Clear the error where an input is infinite, and no other one could change the outcome."""
    if result.absolute is None:
        return result
    some, known = np.False_, ~np.isnan(result.value)
    for arg in (results[source] for source in node.inputs):
        margin = np.inf if isinstance(node.operation, Total) else arg.size()
        some, known = some | np.isinf(arg.value), known & (arg.reported_error() < margin)
    return result._replace(absolute=np.where(some & known, 0.0, result.absolute)[()])


def _out_of_range(node: Node, result: Any, raised: set[str]) -> Any:
    """Allow for an overflow or underflow that NumPy flagged. Functions check for their own."""
    if _is_arithmetic(node):
        if "overflow" in raised:
            result = result.lost_where(np.isinf(result.value))
        if "underflow" in raised:
            result = result.floored(2 * approx.SMALLEST)
    return result


def _in_order(outputs: Sequence[Node], seen: set[Node]) -> list[Node]:
    order: list[Node] = []
    stack = [(node, False) for node in reversed(outputs)]
    while stack:
        node, ready = stack.pop()
        if ready:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            stack += [(node, True), *((source, False) for source in reversed(node.inputs))]
    return order


class Engine:
    """Where `tape` misses the tolerance, the tape from `in_logs` is tried on those points."""

    def __init__(self, tape: Tape, in_logs: Callable[[], Tape | None]) -> None:
        self.tape, self._in_logs = tape, in_logs

    @cached_property
    def _log_tape(self) -> Tape | None:
        return self._in_logs()

    def plain(self, values: Sequence[Any]) -> list[Any]:
        results, overflowed = self.tape.plain(values)
        in_range = not overflowed and all(np.isfinite(result).all() for result in results)
        if in_range or self._log_tape is None:
            return results
        with np.errstate(all="ignore"):
            estimates, _ = self.guarded([given(value) for value in values], Tolerance(), {})
        return [estimate.value for estimate in estimates]

    def guarded(
        self, args: Sequence[Approx], tolerance: Tolerance, shared: dict[Any, Any]
    ) -> tuple[list[Approx], Any]:
        """The results, and the mask of the points that miss the tolerance (None if none do)."""
        results = self.tape.guarded(args, shared)
        failing = tolerance.failing(results)
        if infinite := failing is not None and any(np.isinf(arg.value).any() for arg in args):
            shared = {}
            results = self.tape.guarded(args, shared, infinite=True)
            failing = tolerance.failing(results)
        if failing is None or self._only_cancels(results) or self._log_tape is None:
            return results, failing
        shape = max((arg.value.shape for arg in args), default=())
        index = np.flatnonzero(np.broadcast_to(failing, shape)) if shape else ...
        retried = self._log_tape.guarded([arg.at(index) for arg in args], shared, infinite=infinite)
        results = [_improved(*pair, index, shape) for pair in zip(results, retried, strict=True)]
        return results, tolerance.failing(results)

    def _only_cancels(self, results: Sequence[Approx]) -> bool:
        """Logs cure a value that is lost, and seldom one that is a few digits short."""
        costly = any(node.operation.costly for node in self.tape.nodes)
        return costly and _SOME_DIGITS.failing(results) is None

    def precise(self, point: Sequence[Ball], spare_bits: int = 0) -> list[Ball]:
        """At the working precision, of which `spare_bits` are beyond what the caller needs."""
        evaluation = Evaluation(self.tape.arguments, point, spare_bits)
        return [evaluation.value(output) for output in self.tape.outputs]

    def with_leading(self, leading: Sequence[Ball]) -> Callable[[Sequence[Ball], int], list[Ball]]:
        """`precise` of the other arguments. What depends on the leading ones alone is kept."""
        arguments = self.tape.arguments
        kept: dict[tuple[int, int], Evaluation] = {}

        def precise(others: Sequence[Ball], spare_bits: int) -> list[Ball]:
            key = mpmath.mp.prec, spare_bits
            if key not in kept:
                kept[key] = Evaluation(arguments[: len(leading)], leading, spare_bits)
            evaluation = kept[key]
            evaluation.move(arguments[len(leading) :], others)
            return [evaluation.value(output) for output in self.tape.outputs]

        return precise


def _improved(first: Approx, second: Approx, index: Any, shape: tuple[int, ...]) -> Approx:
    """`first`, but with `second` at those of the points in `index` where it is better."""
    kind = np.result_type(first.value, second.value)
    value = np.array(np.broadcast_to(first.value, shape), dtype=kind)
    error = np.array(np.broadcast_to(first.reported_error(), shape))
    other = second.reported_error()
    better = (other < np.inf) & ~(error[index] <= other)
    value[index] = np.where(better, second.value, value[index])
    error[index] = np.where(better, other, error[index])
    return Approx(value[()], 0.0, error[()])
