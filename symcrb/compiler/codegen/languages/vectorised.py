"""Print branches and loops for the languages that take all the points at once.

Each body becomes a closure, and a helper hands it only the points that are its own.
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from symcrb.compiler.codegen.languages.code import Code, listed
from symcrb.compiler.codegen.languages.language import Body
from symcrb.compiler.codegen.tidy import size_of
from symcrb.special.trace import Statement, TraceBlock


def points_at_once(block: TraceBlock) -> int:
    """A long formula holds many arrays at once."""
    return max(256, min(20_000, 2**26 >> size_of(block).bit_length()))


class VectorisedBody(Body):
    @abstractmethod
    def definition(self, name: str, params: Sequence[object], block: TraceBlock) -> list[str]:
        """Of a function that returns the block's results as `several` packs them."""

    @abstractmethod
    def several(self, items: Sequence[object]) -> str: ...

    @abstractmethod
    def unpacked(self, names: Sequence[str], call: str) -> list[str]: ...

    @abstractmethod
    def row(self, numbers: Sequence[float]) -> str: ...

    def passed(self, operands: Sequence[Any]) -> list[object]:
        return list(map(self.code, operands))

    def function(self, name: str, block: TraceBlock) -> list[str]:
        return self.definition(name, self.parameters(block.params), block)

    def _closure(self, wish: str, block: TraceBlock) -> tuple[list[str], str]:
        """Its definition; and its name with what it reads from outside, as two arguments."""
        name, captures = self.scope.name(wish), list(map(self.code, block.captures()))
        lines = self.definition(name, [*self.variables(block.params), *captures], block)
        return ["", *lines], f"{name}, {self.several(captures)}"

    def _helper_call(self, statement: Statement, *args: object) -> str:
        return f"{self.language.call_for(statement.op)}({listed(args)})"

    def _assign(self, statement: Statement, *args: object) -> list[str]:
        call = self._helper_call(statement, *args)
        return ["", *self.unpacked(self.variables(statement.results), call)]

    def polynomial(self, statement: Statement) -> list[str]:
        call = self._helper_call(statement, self.code(*statement.args), self.row(statement.data))
        return [self.define(self.variables(statement.results)[0], Code(call))]

    def call(self, statement: Statement) -> list[str]:
        call = f"{self.callee(statement)}({listed(self.passed(statement.args))})"
        return self.unpacked(self.variables(statement.results), call)

    def branch(self, statement: Statement) -> list[str]:
        (first, yes), (second, no) = map(self._closure, ("if_true", "if_false"), statement.blocks)
        return [*first, *second, *self._assign(statement, self.code(*statement.args), yes, no)]

    def loop(self, statement: Statement) -> list[str]:
        return self._iteration(statement, str(statement.data))

    def fold(self, statement: Statement) -> list[str]:
        return self._iteration(statement, self.several(list(map(self.row, statement.data))))

    def sum(self, statement: Statement) -> list[str]:
        lines, terms = self._closure("terms", *statement.blocks)
        return lines + self._assign(statement, *self.passed(statement.args), terms)

    def _iteration(self, statement: Statement, data: str) -> list[str]:
        lines, step = self._closure("step", *statement.blocks)
        return lines + self._assign(
            statement, self.several(self.passed(statement.args)), step, data
        )
