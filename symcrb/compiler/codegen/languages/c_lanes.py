"""C for several points at once, as short loops that a compiler turns into vector instructions.

A value is an array with a lane for each point, and a mask holds the lanes that matter. A branch
runs each side that some lane takes, and a loop runs until its last lane stops.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

from symcrb.compiler.codegen.languages.c_point import CBody, PointC
from symcrb.compiler.codegen.languages.code import Binding, Code, indented, listed
from symcrb.compiler.codegen.library.calls import callees
from symcrb.compiler.codegen.tidy import size_of
from symcrb.special.ops import NAN
from symcrb.special.trace import Statement, TraceBlock, Value, is_boolean

_LARGEST = 3000  # beyond this size, a compiler takes many seconds over the loops
_IN_LIBM = {
    "sqrt", "power", "exp", "expm1", "log", "log1p", "sin", "cos", "tan", "atan", "floor", "ceil",
}  # fmt: skip
_PRELUDE = """\
// The same again for several points at once, which compilers can vectorise. `live` marks the
// lanes that matter. A truth value is as wide as a double, so that the two share registers.
#define LANES 32  // gcc unrolls a loop of 16 before it can vectorise it
#define EACH_LANE for (int k = 0; k < LANES; k++)"""
_ANY_LANE = """
static int any_lane(const long long *mask)
{
    long long any = 0;
    EACH_LANE any |= mask[k];
    return any != 0;
}
"""


def suits_lanes(block: TraceBlock) -> bool:
    def has_sum(block: TraceBlock) -> bool:
        own = (s for s in block.statements if s.op != "call")
        return any(s.op == "sum" or any(map(has_sum, s.blocks)) for s in own)

    return size_of(block) <= _LARGEST and not any(map(has_sum, (block, *callees(block))))


def _kind(boolean: bool) -> str:
    return "long long" if boolean else "double"


def _whole(lane: str) -> str:
    return lane.removesuffix("[k]")


def _any(mask: str) -> Code:
    return Code(f"any_lane({_whole(mask)})")


class _LanesBody(CBody):
    """A variable's name is that of its k-th lane."""

    live = "live[k]"

    def statements(self, block: TraceBlock, apart: Sequence[Any] = ()) -> list[str]:
        """A loop does not vectorise if it calls libm, or has arithmetic that a choice may skip."""
        calls = (s.results[0] for s in block.statements if s.op in _IN_LIBM)
        chosen = (x for s in block.statements if s.op == "select" for x in s.args[1:])
        return super().statements(block, [*calls, *chosen, *block.results])

    def variables(self, values: Sequence[Value]) -> list[str]:
        names = [self._fresh(value.name) for value in values]
        self.codes.update(zip(values, map(Code, names), strict=True))
        return names

    def _fresh(self, wish: str = "") -> str:
        return f"{self.scope.name(wish)}[k]"

    def assign(self, name: str, code: Code) -> str:
        return f"EACH_LANE {name} = {code.text};"

    def define(self, name: str, code: Code, boolean: bool = False) -> str:
        return f"{_kind(boolean)} {_whole(name)}[LANES]; {self.assign(name, code)}"

    def define_state(self, name: str, code: Code) -> str:
        return self.define(name, code)

    def declare(self, values: Sequence[Value]) -> list[str]:
        return [f"{_kind(v.boolean)} {_whole(self.code(v).text)}[LANES];" for v in values]

    def _copied(self, operands: Sequence[Any]) -> tuple[list[str], list[str]]:
        """Lines that put each in an array of its own, and their names."""
        names = [self._fresh() for _ in operands]
        pairs = zip(names, operands, strict=True)
        return [self.define(name, self.code(x), is_boolean(x)) for name, x in pairs], names

    def _where(self, mask: str, name: str, code: Code) -> str:
        return self.assign(name, self.language.expression("select", [Code(mask), code, Code(name)]))

    def _within(self, mask: str, block: TraceBlock) -> list[str]:
        outer, self.live = self.live, mask
        lines, self.live = self.statements(block), outer
        return lines

    def _elementwise(self, statement: Statement) -> Code:
        code = super()._elementwise(statement)
        return Code(f"{self.live} ? {code.text} : 0.0") if statement.op in _IN_LIBM else code

    def call(self, statement: Statement) -> list[str]:
        lines, args = self._copied(statement.args)
        passed = map(_whole, [self.live, *args, *self.variables(statement.results)])
        call = f"{self.callee(statement)}({listed(passed)});"
        return [*lines, *self.declare(statement.results), call]

    def branch(self, statement: Statement) -> list[str]:
        """The first side that runs fills every lane. A compiler must see that one of them does."""
        names, express = self.variables(statement.results), self.language.expression
        test, yes, no = self.code(*statement.args), self._fresh("yes"), self._fresh("no")
        sides = []
        for block, mask in zip(statement.blocks, (yes, no), strict=True):
            sides.append((self._within(mask, block), list(map(self.code, block.results))))
        (first, first_results), (second, results) = sides
        first += map(self.assign, names, first_results)
        second += self._if(
            _any(yes),
            list(map(partial(self._where, no), names, results)),
            list(map(self.assign, names, results)),
        )
        return [
            self.define(yes, express("and", [Code(self.live), test]), True),
            self.define(no, Code(f"{self.live} ^ {yes}"), True),
            *self.declare(statement.results),
            *self._if(_any(yes), first),
            *self._if(Code(f"{_any(no).text} || !{_any(yes).text}"), second),
        ]

    def loop(self, statement: Statement) -> list[str]:
        (block,), going, turn = statement.blocks, self._fresh("going"), self.scope.name("turn")
        start, names = self._start(statement)
        lines = self._within(going, block)
        copies, (*new, go_on) = self._copied(block.results)
        lines += copies + [self._where(going, n, Code(x)) for n, x in zip(names, new, strict=True)]
        lines.append(self.assign(going, Code(f"{going} & {go_on}")))
        test = f"{turn} < {statement.data} && {_any(going).text}"
        return [
            *start,
            self.define(going, Code(self.live), True),
            f"for (int {turn} = 0; {test}; {turn}++) {{",
            *indented(lines),
            "}",
            *(self._where(going, name, self.code(NAN)) for name in names),
        ]

    def _advance(self, names: list[str], results: Sequence[Any]) -> list[str]:
        lines, new = self._copied(results)
        return lines + list(map(self.assign, names, map(Code, new)))

    def function(self, name: str, block: TraceBlock) -> list[str]:
        pairs = zip(block.params, self.variables(block.params), strict=True)
        params = ["const long long *live"]
        params += [f"const {_kind(param.boolean)} *{_whole(own)}" for param, own in pairs]
        lines = self.statements(block)
        for result in block.results:
            place = self._fresh(f"out_{getattr(result, 'name', '')}")
            params.append(f"{_kind(is_boolean(result))} *{_whole(place)}")
            lines.append(self.assign(place, self.code(result)))
        if not any(Code(line).mentions("live") for line in lines):
            lines.insert(0, "(void) live;")
        return [f"static void {name}({listed(params)})", "{", *indented(lines), "}"]


class LanesC(PointC):
    private, body = "lanes_", _LanesBody
    reserved = f"{PointC.reserved}|k|live"
    support: ClassVar = PointC.support | {"any_lane": _ANY_LANE}

    def connective(self, sign: str, left: Code, right: Code) -> Code:
        """With no short cut, which would be a branch."""
        least = Binding.ATOM
        return Code(f"{left.within(least)} {sign[0]} {right.within(least)}", Binding.LOGIC)

    def array_parts(self, printed: Sequence[str]) -> list[str]:
        """The function over arrays, after those of its helpers that are not yet `printed`."""
        start, used, status, given, found = map(
            self.entry_scope.name, ("start", "used", "status", "given", "found")
        )
        size, left = len(self.request.entries), f"{self.count} - {start}"
        reads = [f"{given}[{i}][k] = {arg}[{start} + k];" for i, arg in enumerate(self.args)]
        writes = [
            f"{name}[{len(output.entries)} * ({start} + k) + {i - span.start}] = {found}[{i}][k];"
            for name, (output, span) in zip(self.outputs, self.request.spans(), strict=True)
            for i in range(span.start, span.stop)
        ]
        writes += [f"{status} |= !!isnan({found}[{i}][k]);" for i in range(size)]
        rows = [f"{given}[{i}]" for i in range(len(reads))] + [f"{found}[{i}]" for i in range(size)]
        each_used = f"for (int k = 0; k < {used}; k++) {{"
        batch = [
            f"const int {used} = {left} < LANES ? (int) ({left}) : LANES;",
            f"long long live[LANES]; EACH_LANE live[k] = k < {used};",
            *(each_used, *indented(reads), "}"),
            f"{self.formula}({listed(['live', *rows])});",
            *(each_used, *indented(writes), "}"),
        ]
        lines = [
            f"int {status} = 0;",
            f"double {given}[{len(reads)}][LANES] = {{{{0}}}}, {found}[{size}][LANES];",
            f"for (size_t {start} = 0; {start} < {self.count}; {start} += LANES) {{",
            *indented(batch),
            "}",
            f"return {status};",
        ]
        entry = "\n".join(self.fitted([self.array_prototype(), "{", *indented(lines), "}"]))
        return [_PRELUDE, *(part for part in self.helpers() if part not in printed), entry]
