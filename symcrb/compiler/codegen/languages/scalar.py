"""Print branches and loops for the languages that take one point at a time."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

from symcrb.compiler.codegen.languages.code import Binding, Code, indented, listed
from symcrb.compiler.codegen.languages.language import LONGEST_INLINE, Body
from symcrb.special.ops import NAN
from symcrb.special.trace import Statement, Value

LOST_IN_ADDING = "(a - ((a + b) - ((a + b) - a))) + (b - ((a + b) - a))"  # Knuth's two-sum


class ScalarBody(Body):
    begin_if: ClassVar[str]
    otherwise: ClassVar[str]
    begin_count: ClassVar[str]  # from 1 up to a limit
    begin_range: ClassVar[str]  # a double, from a first value to a last
    end: ClassVar[str]
    stop: ClassVar[str]  # of a statement

    def assign(self, name: str, code: Code) -> str:
        return f"{name} = {code.text}{self.stop}"

    def define(self, name: str, code: Code, boolean: bool = False) -> str:
        return self.assign(name, code)

    def declare(self, values: Sequence[Value]) -> list[str]:
        """What must come before values that are assigned later."""
        return []

    def define_state(self, name: str, code: Code) -> str:
        return self.assign(name, code)

    @abstractmethod
    def table(self, name: str, rows: Sequence[Sequence[float]]) -> list[str]: ...

    @abstractmethod
    def cell(self, table: str, row: str, column: int) -> Code:
        """Rows count from 1, and columns from 0."""

    def call(self, statement: Statement) -> list[str]:
        call = f"{self.callee(statement)}({listed(map(self.code, statement.args))})"
        return [self.assign(self.several(self.variables(statement.results)), Code(call))]

    def several(self, names: Sequence[object]) -> str:
        return listed(names) if len(names) == 1 else f"({listed(names)})"

    def polynomial(self, statement: Statement) -> list[str]:
        x, (total, *rest) = self.code(*statement.args), map(self.language.constant, statement.data)
        (name,), apply = self.variables(statement.results), self.language.expression
        lines: list[str] = []
        for i, coefficient in enumerate(rest, 1):
            product = x if total.text == "1.0" else apply("multiply", [total, x])
            total = apply("add", [product, coefficient])
            if i == len(rest) or len(total.text) > LONGEST_INLINE:
                lines.append((self.assign if lines else self.define_state)(name, total))
                total = Code(name)
        return lines

    def branch(self, statement: Statement) -> list[str]:
        own = [value for value in statement.results if value not in self.codes]
        self.variables(own)
        targets, arms = list(map(self.code, statement.results)), []
        for block in statement.blocks:
            inner = {value for s in block.statements if s.op == "branch" for value in s.results}
            for target, result in zip(targets, block.results, strict=True):
                if isinstance(result, Value) and result in inner:  # it can write there directly
                    self.codes.setdefault(result, target)
            lines = self.statements(block)
            pairs = zip(targets, map(self.code, block.results), strict=True)
            arms.append(lines + [self.assign(to.text, code) for to, code in pairs if code != to])
        return self.declare(own) + self._if(self.code(*statement.args), *arms)

    def _if(self, test: Code, lines: list[str], others: Sequence[str] = ()) -> list[str]:
        rest = [self.otherwise, *indented(others)] if others else []
        return [self.begin_if.format(test.text), *indented(lines), *rest, self.end]

    def loop(self, statement: Statement) -> list[str]:
        (block,), limit, counter = statement.blocks, statement.data, self.scope.name("turn")
        start, names = self._start(statement)
        lines, go_on = self.statements(block), self.scope.name("go_on")
        lines.append(self.define(go_on, self.code(block.results[-1]), True))
        lines += self._advance(names, block.results[:-1])
        lines += self._if(self.language.expression("not", [Code(go_on)]), [f"break{self.stop}"])
        give_up = [self.assign(name, self.code(NAN)) for name in names]
        lines += self._if(Code(f"{counter} == {limit}"), give_up)
        return [*start, self.begin_count.format(counter, limit), *indented(lines), self.end]

    def fold(self, statement: Statement) -> list[str]:
        (block,), rows = statement.blocks, statement.data
        (start, names), table, row = self._start(statement), *map(self.scope.name, ("table", "row"))
        columns = block.params[len(names) :]
        self.codes.update((value, self.cell(table, row, j)) for j, value in enumerate(columns))
        lines = self.statements(block) + self._advance(names, block.results)
        if any(Code(line).mentions(table) for line in lines):
            start += self.table(table, rows)
        return [*start, self.begin_count.format(row, len(rows)), *indented(lines), self.end]

    def sum(self, statement: Statement) -> list[str]:
        (block,), (first, last) = statement.blocks, map(self.code, statement.args)
        (index,), totals = self.variables(block.params), self.variables(statement.results)
        rests = [self.scope.name(f"{total}_rest") for total in totals]
        start = [self.define_state(name, self.code(0.0)) for name in totals + rests]
        lines, after = self.statements(block), []
        for total, rest, term in zip(totals, rests, map(self.code, block.results), strict=True):
            if term.text not in self.scope.taken:
                lines.append(self.define(name := self.scope.name("term"), term))
                term = Code(name)
            lines.append(self.assign(rest, Code(f"{rest} + lost_in_adding({total}, {term.text})")))
            lines.append(self.assign(total, Code(f"{total} + {term.text}")))
            after.append(self.assign(total, Code(f"{total} + {rest}")))
        ends = (end.within(Binding.ATOM) for end in (first, last))
        return [*start, self.begin_range.format(index, *ends), *indented(lines), self.end, *after]

    def _start(self, statement: Statement) -> tuple[list[str], list[str]]:
        """The state lives in the variables of the results."""
        names = self.variables(statement.results)
        self.codes.update(zip(statement.blocks[0].params, map(Code, names), strict=False))
        return list(map(self.define_state, names, map(self.code, statement.args))), names

    def _advance(self, names: list[str], results: Sequence[Any]) -> list[str]:
        """Assign as if all at once: a variable that a later one reads must wait."""
        codes, now, later = list(map(self.code, results)), [], []
        for i, (name, code) in enumerate(zip(names, codes, strict=True)):
            if code.text == name:
                continue
            if any(other.mentions(name) for other in codes[i + 1 :]):
                now.append(self.define(kept := self.scope.name(f"next_{name}"), code))
                later.append(self.assign(name, Code(kept)))
            else:
                now.append(self.assign(name, code))
        return now + later
