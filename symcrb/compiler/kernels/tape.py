"""Run a graph of operations in float64, a block of points at a time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from symcrb.compiler.kernels import approx
from symcrb.compiler.kernels.approx import Approx
from symcrb.compiler.kernels.operations import DIVIDE, MULTIPLY, Node, Total

_LARGEST_BLOCK = 32_768  # Python's overhead is spread thin, and the arrays still fit the cache
_MOST_DOUBLES = 4_000_000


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
        results = dict(zip(self.arguments, values, strict=True))
        raised: list[str] = []
        with np.errstate(all="ignore", over="call", call=lambda kind, _: raised.append(kind)):
            for node, frees in zip(self.nodes, self._frees, strict=True):
                results[node] = node.operation.plain(*[results[i] for i in node.inputs])
                for source in frees:
                    del results[source]
        return [results[output] for output in self.outputs], bool(raised)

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
    """Where an input is infinite, and no other one could change the outcome."""
    if result.absolute is None:
        return result
    some, known = np.False_, ~np.isnan(result.value)
    for arg in (results[source] for source in node.inputs):
        margin = np.inf if isinstance(node.operation, Total) else arg.size()
        some, known = some | np.isinf(arg.value), known & (arg.reported_error() < margin)
    return result._replace(absolute=np.where(some & known, 0.0, result.absolute)[()])


def _out_of_range(node: Node, result: Any, raised: set[str]) -> Any:
    """Arithmetic relies on the processor's flags, which are free. The rest check for themselves."""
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
