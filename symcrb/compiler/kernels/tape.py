"""The program form: a graph of operations, in order, and the passes that run it in float64."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symcrb.compiler.kernels import approx
from symcrb.compiler.kernels.approx import Approx
from symcrb.compiler.kernels.doubled import Doubled
from symcrb.compiler.kernels.operations import DIVIDE, MULTIPLY, Node, Operation, Total
from symcrb.special.trace import leaves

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

    def run(self, step: Callable[..., Any], values: Sequence[Any]) -> list[Any]:
        """With `step(node, *inputs)` for each node."""
        results = dict(zip(self.arguments, values, strict=True))
        for node, frees in zip(self.nodes, self._frees, strict=True):
            results[node] = step(node, *[results[i] for i in node.inputs])
            for source in frees:
                del results[source]
        return [results[output] for output in self.outputs]

    def plain(self, values: Sequence[Any]) -> tuple[list[Any], bool]:
        """The outputs, and whether a step's result overflowed on the way."""
        raised, overflows = list[str](), list[bool]()

        def step(node: Node, *inputs: Any) -> Any:
            result = node.operation.plain(*inputs)
            if raised:
                shows = (np.isinf(part).any() for part in leaves(result))
                overflows.append(not node.operation.traceable or any(shows))
                raised.clear()
            return result

        with np.errstate(all="ignore", over="call", call=lambda kind, _: raised.append(kind)):
            return self.run(step, values), any(overflows)

    def plain_within(self, values: Sequence[Any]) -> list[Any]:
        """As a step of another tape, for which it raises NumPy's flag again after an overflow."""
        results, overflowed = self.plain(values)
        if overflowed:
            np.exp(np.float64(1000))
        return results

    def doubled(self, args: Sequence[Doubled]) -> list[Doubled]:
        with np.errstate(all="ignore"):
            return self.run(lambda node, *inputs: node.operation.doubled(*inputs), args)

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
                    inputs = [results[i] for i in node.inputs]
                    result = node.operation.guarded(*inputs)
                    if (raised or infinite) and is_arithmetic(node.operation):
                        result = in_range(node.operation, result, inputs)
                    raised.clear()
                    if all(source in shared for source in node.inputs):
                        shared[node] = result
                results[node] = result
                for source in frees:
                    del results[source]
        return [results[output] for output in self.outputs]


def is_arithmetic(operation: Operation) -> bool:
    """Whether it leaves its range to be checked. Functions check their own."""
    return operation is MULTIPLY or operation is DIVIDE or isinstance(operation, Total)


def in_range(operation: Operation, result: Approx, args: Sequence[Approx]) -> Approx:
    return approx.in_range(result, args, additive=isinstance(operation, Total))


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
