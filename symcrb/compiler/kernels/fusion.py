"""Join a tape's elementwise steps into a few, each of which can become one loop of machine code."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial, reduce
from operator import or_
from time import perf_counter
from typing import Any

import numpy as np

from symcrb.compiler.kernels import tiers
from symcrb.compiler.kernels.approx import Approx
from symcrb.compiler.kernels.functions import Function
from symcrb.compiler.kernels.operations import NEGATE, Arithmetic, Node, Operation, Pick
from symcrb.compiler.kernels.tape import Tape, in_range, is_arithmetic
from symcrb.special import trace

SECONDS_BEFORE_FUSING = 0.02
Kinds = tuple[tuple[bool, bool], ...]  # for each input: is it a truth value, and has it an error?


class TieredTape(Tape):
    """Once it has run for a while, it hands its work to a fused copy of itself."""

    def __init__(self, arguments: Sequence[Node], outputs: Sequence[Node]) -> None:
        super().__init__(arguments, outputs)
        self._spent = 0.0
        self._fused: dict[tuple[int, ...], Tape] = {}  # by which arguments are arrays

    def _for(self, values: Sequence[Any]) -> Any:
        if self._spent < SECONDS_BEFORE_FUSING:
            return super()
        if (key := tuple(value.ndim for value in values)) not in self._fused:
            self._fused[key] = _fused(self, key)
        return self._fused[key]

    def plain(self, values: Sequence[Any]) -> tuple[list[Any], bool]:
        start, results = perf_counter(), self._for(values).plain(values)
        self._spent += perf_counter() - start
        return results

    def guarded(
        self, args: Sequence[Approx], shared: dict[Node, Any], *, infinite: bool = False
    ) -> list[Approx]:
        if infinite or not tiers.bounds_may_differ():
            return super().guarded(args, shared, infinite=infinite)
        start, results = perf_counter(), self._for([a.value for a in args]).guarded(args, shared)
        self._spent += perf_counter() - start
        return results


def _fused(tape: Tape, is_array: Sequence[int]) -> Tape:
    """Steps with as many untraceable ones before them join. Those of scalars stay as they are."""
    depths = {node: 0 for node, varies in zip(tape.arguments, is_array, strict=True) if varies}
    groups: dict[int, list[Node]] = defaultdict(list)
    for node in tape.nodes:
        if known := [depths[source] for source in node.inputs if source in depths]:
            depths[node] = max(known) + (not node.operation.traceable)
            if node.operation.traceable:
                groups[depths[node]].append(node)
    joining = [group for group in groups.values() if 1 < len(group) <= tiers.MOST_NODES]
    owner = {node: i for i, group in enumerate(joining) for node in group}
    needed = {s for node in tape.nodes for s in node.inputs if owner.get(s) != owner.get(node)}
    needed.update(tape.outputs)

    copies = {node: Node(node.operation) for node in tape.nodes if node not in owner}
    sources = {copy: node.inputs for node, copy in copies.items()}
    for i, group in enumerate(joining):
        read = dict.fromkeys(s for node in group for s in node.inputs if owner.get(s) != i)
        inputs = [source for source in read if not _is_constant(source)]
        outputs = [node for node in group if node in needed]
        sources[step := Node(Fused(Tape(inputs, outputs)))] = tuple(inputs)
        copies |= {node: Node(Pick(k), (step,)) for k, node in enumerate(outputs)}
    for copy, originals in sources.items():
        copy.inputs = tuple(copies.get(source, source) for source in originals)
    return Tape(tape.arguments, [copies.get(output, output) for output in tape.outputs])


def _is_constant(node: Node) -> bool:
    return node.operation.traceable and all(map(_is_constant, node.inputs))


def traced(tape: Tape, args: Sequence[Approx], exact: Sequence[Node]) -> list[Approx]:
    """As `Tape.guarded`, for machine code, where NumPy's flags do not say when to check a range.

    To notice that arithmetic was exact costs several times the arithmetic. So that is done only
    on the way to `exact` nodes, and to steps that may need it: comparisons, floors and counts.
    """
    wanted = set(exact)
    for node in reversed(tape.nodes):
        operation = node.operation
        if is_arithmetic(operation) or operation is NEGATE:
            wanted.update(node.inputs if node in wanted else ())
        elif not isinstance(operation, Arithmetic) and not _has_slope(operation):
            wanted.update(node.inputs)

    def step(node: Node, *inputs: Any) -> Any:
        operation: Any = node.operation
        if not is_arithmetic(operation):
            return operation.guarded(*inputs)
        return in_range(operation, operation.guarded(*inputs, may_be_exact=node in wanted), inputs)

    return tape.run(step, args)


def _has_slope(operation: Operation) -> bool:
    return isinstance(operation, Function) and operation.slope is not None


def _read(column: Any, is_truth: bool) -> Any:
    return column != 0 if is_truth else column


class Fused(Operation):
    """It has a tier for each kind of call. Complex numbers stay in NumPy."""

    def __init__(self, tape: Tape) -> None:
        self.tape = tape
        self._tiers: dict[tuple[Kinds, bool], tiers.Tier] = {}
        self._truths: list[bool] = []  # which outputs are, as tracing finds

    def plain(self, *values: Any) -> list[Any]:
        kinds = tuple((value.dtype == bool, False) for value in values)
        tier = self._tier(values, kinds, bounded=False)
        if tier and tier.is_compiled:
            table, is_infinite = _table(tier, values, len(self.tape.outputs))
            if not is_infinite:  # only NumPy can tell whether that was an overflow
                return list(map(_read, table, self._truths))
        start, results = perf_counter(), self.tape.plain_within(values)
        if tier:
            tier.charge(perf_counter() - start)
        return results

    def guarded(self, *args: Approx) -> list[Approx]:
        values = [arg.value for arg in args]
        kinds = tuple((arg.value.dtype == bool, not arg.exact) for arg in args)
        tier = self._tier(values, kinds, bounded=True)
        if not (tier and tier.is_compiled):
            start, results = perf_counter(), self.tape.guarded(args, {})
            if tier:
                tier.charge(perf_counter() - start)
            return results
        errors = [arg.reported_error() for arg in args if not arg.exact]
        table, _ = _table(tier, [*values, *errors], 2 * len(self.tape.outputs))
        return [
            Approx(_read(value, is_truth), 0.0, error if error.any() else None)
            for value, error, is_truth in zip(table[::2], table[1::2], self._truths, strict=True)
        ]

    def _tier(self, values: Sequence[Any], kinds: Kinds, *, bounded: bool) -> tiers.Tier | None:
        if any(x.dtype.kind == "c" for x in values) or max(x.ndim for x in values) != 1:
            return None
        if (kinds, bounded) not in self._tiers:
            formula = partial(self._with_bounds if bounded else self._without_bounds, kinds)
            count = len(kinds) + sum(has_error for _, has_error in kinds)
            self._tiers[kinds, bounded] = tiers.Tier(formula, count)
        return self._tiers[kinds, bounded]

    def _without_bounds(self, kinds: Kinds, *columns: Any) -> list[Any]:
        found: list[Any] = []

        def step(node: Node, *values: Any) -> Any:
            found.append(node.operation.plain(*values))
            return found[-1]

        results = self.tape.run(
            step, [_read(x, k) for x, (k, _) in zip(columns, kinds, strict=True)]
        )
        numbers = (x for x in trace.leaves(found) if not trace.is_boolean(x))
        return [*self._as_numbers(results), reduce(or_, map(np.isinf, numbers), np.False_)]

    def _with_bounds(self, kinds: Kinds, *columns: Any) -> list[Any]:
        errors = iter(columns[len(kinds) :])
        args = [
            Approx(_read(column, is_truth), 0.0, next(errors) if has_error else None)
            for column, (is_truth, has_error) in zip(columns, kinds, strict=False)
        ]
        results = traced(self.tape, args, self.tape.outputs)
        values = self._as_numbers([result.value for result in results])
        pairs = zip(values, (result.reported_error() for result in results), strict=True)
        return [*trace.leaves(list(pairs)), np.False_]

    def _as_numbers(self, values: Sequence[Any]) -> list[Any]:
        self._truths = list(map(trace.is_boolean, values))
        return [np.where(x, 1.0, 0.0)[()] if trace.is_boolean(x) else x for x in values]


def _table(tier: tiers.Tier, inputs: Sequence[Any], rows: int) -> tuple[np.ndarray, bool]:
    columns = tuple(np.array(x, float, copy=None, ndmin=1) for x in inputs)
    table = np.empty((rows, *np.broadcast_shapes(*{column.shape for column in columns})))
    return table, tier.fill(table, columns)
