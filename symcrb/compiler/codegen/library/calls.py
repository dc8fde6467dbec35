"""Trace a function that is made for one expression, so that it prints as a helper of its own."""

from collections.abc import Callable, Mapping
from typing import Any

from symcrb.special import trace
from symcrb.special.approx import Approx
from symcrb.special.trace import TraceBlock, Value


def helper(name: str, doc: str, function: Callable[[Any], Any], example: Any) -> Callable[..., Any]:
    """`function` takes one nest, shaped as `example`. The constants there are fixed for good."""
    given = trace.leaves(example)
    inner = [
        Value(item.name or label, item.boolean) if isinstance(item, Value) else item
        for item, label in zip(given, labels(example), strict=True)
    ]
    params = [item for item in inner if isinstance(item, Value)]
    block, tree = trace.record(params, lambda: function(trace.rebuild(example, iter(inner))))
    block = trace.prune(block, block.results)  # once here, and not again in each loop around it

    def call(nest: Any) -> Any:
        pairs = zip(trace.leaves(nest), given, strict=True)
        passed = tuple(item for item, first in pairs if isinstance(first, Value))
        return trace.call(name, doc, block, tree, passed)

    return call


def callees(block: TraceBlock) -> dict[TraceBlock, str]:
    """The name of each function that it calls, however indirectly."""
    found: dict[TraceBlock, str] = {}
    waiting = list(block.statements)
    while waiting:
        statement = waiting.pop()
        if statement.op == "call":
            if statement.blocks[0] in found:
                continue
            found[statement.blocks[0]] = statement.data[0]
        waiting += [step for inner in statement.blocks for step in inner.statements]
    return found


def labels(nest: Any, stem: str = "") -> list[str]:
    """A name for each leaf, from the keys, fields and positions that lead to it."""
    if isinstance(nest, Mapping):
        parts = [(str(key), nest[key]) for key in sorted(nest)]
    elif isinstance(nest, Approx):
        return [stem, stem and f"{stem}_error"]
    elif hasattr(nest, "_fields"):  # the first field is the value itself, and the rest qualify it
        parts = [
            (stem if stem and field in ("value", "re") else f"{stem}_{field}".strip("_"), item)
            for field, item in zip(nest._fields, nest, strict=True)
        ]
    elif isinstance(nest, tuple | list):
        parts = [(stem and f"{stem}_{i}", item) for i, item in enumerate(nest)]
    else:
        return [stem]
    return [label for name, item in parts for label in labels(item, name)]


def named(value: Any, name: str) -> Any:
    """Suggest what the printed variable is called."""
    if isinstance(value, Value) and not value.name:
        value.name = name
    return value
