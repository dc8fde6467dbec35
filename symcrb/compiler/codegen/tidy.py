"""Make a trace fit to print: nothing unused, nothing computed twice, and results with names."""

from dataclasses import replace
from typing import Any

from symcrb.compiler.codegen.library.calls import callees, labels, named
from symcrb.compiler.codegen.library.portable import portable
from symcrb.special.trace import Statement, TraceBlock, Value, is_boolean, prune

Uses = dict[TraceBlock, tuple[int, ...]]


def tidy(block: TraceBlock) -> TraceBlock:
    """An equal block. The traces that it calls are shared, so they are copied and not changed."""
    block, size = prune(block, block.results), None
    block = _Copier(_all_uses(block)).block(block, {}, {})
    while size != (size := size_of(block)):  # a dropped argument may leave more to prune
        block = _Copier({}).block(prune(block, block.results, whole_calls=True), {}, {})
    for function in (block, *callees(block)):
        _pass_names_in(function)
    return block


def _all_uses(block: TraceBlock) -> Uses:
    """The results that any caller wants of each function, so that one printed form serves all."""
    uses: Uses = {}
    waiting = list(block.statements)
    while waiting:
        statement = portable(waiting.pop())
        if statement.op != "call":
            waiting += [step for inner in statement.blocks for step in inner.statements]
            continue
        assert statement.blocks[0].origin is not None
        function, kept = statement.blocks[0].origin
        if (wanted := tuple(sorted({*uses.get(function, ()), *kept}))) != uses.get(function):
            uses[function] = wanted
            waiting += function.keeping(wanted).statements
    return uses


def _pass_names_in(block: TraceBlock) -> None:
    """What a branch or a loop yields takes the name of the result that it becomes."""
    for statement in reversed(block.statements):
        for inner in statement.blocks if statement.op != "call" else ():
            made = {value for step in inner.statements if step.blocks for value in step.results}
            for outer, result in zip(statement.results, inner.results, strict=False):
                if isinstance(result, Value) and result in made:
                    named(result, outer.name)
            for outer, param in zip(statement.results, inner.params, strict=False):
                named(param, outer.name)
            _pass_names_in(inner)


def size_of(block: TraceBlock) -> int:
    """Of its printed form, in which a function is written once."""

    def own(block: TraceBlock) -> int:
        inner = (part for s in block.statements if s.op != "call" for part in s.blocks)
        return sum(1 + len(s.args) for s in block.statements) + sum(map(own, inner))

    return sum(map(own, (block, *callees(block))))


def _key(operand: Any) -> Any:
    return operand if isinstance(operand, Value) else repr(float(operand))


class _Copier:
    def __init__(self, uses: Uses) -> None:
        self.uses = uses
        self.callees: dict[
            TraceBlock, tuple[TraceBlock, list[int]]
        ] = {}  # with the arguments that it reads

    def block(
        self, block: TraceBlock, copies: dict[Value, Any], computed: dict[Any, Value]
    ) -> TraceBlock:
        """`copies` maps old values to new, and `computed` holds what enclosing blocks have."""

        def fresh(values: tuple[Value, ...]) -> tuple[Value, ...]:
            copies.update((value, Value(value.name, value.boolean)) for value in values)
            return tuple(copies[value] for value in values)

        def operands(items: tuple[Any, ...]) -> tuple[Any, ...]:
            return tuple(copies[item] if isinstance(item, Value) else item for item in items)

        params, statements, computed = fresh(block.params), [], dict(computed)
        for old in map(portable, block.statements):
            new = replace(old, args=operands(old.args))
            if old.op == "call":
                statements.append(self._call(replace(new, results=fresh(old.results))))
            elif old.blocks:
                blocks = tuple(self.block(inner, copies, computed) for inner in old.blocks)
                statements.append(replace(new, results=fresh(old.results), blocks=blocks))
            elif (key := (old.op, *map(_key, new.args), old.data)) in computed:
                copies[old.results[0]] = computed[key]
            else:
                statements.append(replace(new, results=fresh(old.results)))
                computed[key] = copies[old.results[0]]
        return TraceBlock(params, statements, operands(block.results))

    def _call(self, call: Statement) -> Statement:
        (original,), (name, doc, nest) = call.blocks, call.data
        names = labels(nest)
        if self.uses and original.origin is not None:
            function, own = original.origin
            wanted, found = self.uses[function], dict(zip(own, call.results, strict=True))
            original, names = function.keeping(wanted), [names[i] for i in wanted]
            spare = (Value(boolean=is_boolean(result)) for result in original.results)
            call = replace(call, results=tuple(map(found.get, wanted, spare)))
        if original not in self.callees:
            copy = self.block(original, {}, {})
            read = set(replace(copy, params=()).captures())
            kept = [i for i, param in enumerate(copy.params) if param in read]
            self.callees[original] = replace(copy, params=tuple(copy.params[i] for i in kept)), kept
        callee, kept = self.callees[original]
        for outer, inner, label in zip(call.results, callee.results, names, strict=False):
            named(outer, label)
            named(inner, label)
        args = tuple(call.args[i] for i in kept)
        return Statement("call", call.results, args, (callee,), (name, doc, ()))
