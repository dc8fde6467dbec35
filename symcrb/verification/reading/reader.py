"""Turn a parsed claim into sympy objects. Where two readings are possible, take neither."""

from __future__ import annotations

from collections.abc import Mapping
from functools import reduce
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import sympy as sp
from lark import Token, Tree

from symcrb.errors import ModelError
from symcrb.verification.decimals import read_number
from symcrb.verification.growth import build
from symcrb.verification.reading import arithmetic
from symcrb.verification.reading.arithmetic import operand
from symcrb.verification.reading.functions import BINDERS
from symcrb.verification.reading.rows import Row, lone, name_of
from symcrb.verification.reading.spelling import key_of

if TYPE_CHECKING:
    from symcrb.verification.reading.scope import Scope

_SPELLINGS = {
    "==": r"= == \equiv \triangleq",
    "!=": r"!= \ne \neq",
    "<": r"< \lt \prec",
    ">": r"> \gt \succ",
    "<=": r"<= \le \leq \leqslant \preceq",
    ">=": r">= \ge \geq \geqslant \succeq",
}
_RELATIONS = {text: relation for relation, texts in _SPELLINGS.items() for text in texts.split()}
_FENCES = {"vert": sp.Abs, "floor": sp.floor, "ceil": sp.ceiling}


class Chain(NamedTuple):
    members: list[Any]
    relations: list[str]  # one between each two members


class Reader:
    """`bound` holds the variables of the integrals, sums and functions that it is inside."""

    def __init__(self, scope: Scope, bound: Mapping[str, sp.Symbol] | None = None) -> None:
        self.scope, self.bound = scope, bound or {}

    def read(self, tree: Any) -> Any:
        return getattr(self, f"_{tree.data}")(*tree.children)

    def chain(self, tree: Tree) -> Chain:
        parts = tree.children if tree.data == "chain" else [tree]
        return Chain(list(map(self.read, parts[::2])), [_RELATIONS[str(s)] for s in parts[1::2]])

    def knows(self, name: str) -> bool:
        return key_of(name) in self.bound or self.scope.is_declared(name)

    def meaning(self, name: str) -> Any:
        return self.bound[key_of(name)] if key_of(name) in self.bound else self.scope.meaning(name)

    def binding(self, name: str, **assumptions: bool) -> tuple[Reader, sp.Symbol]:
        variable = sp.Dummy(key_of(name), **assumptions)
        return Reader(self.scope, {**self.bound, key_of(name): variable}), variable

    def binder(self, kind: str, arguments: list[Any]) -> sp.Expr:
        """`Integral(f, (x, a, b))` or `Sum(f, (k, a, b))`."""
        limits = lone(arguments[-1])
        parts: Any = limits.children[0].children if limits and limits.data == "round" else []
        if len(arguments) != 2 or len(parts) != 3 or not (name := name_of(parts[0])):
            raise ModelError(f"write {kind}(term, (variable, from, to))")
        inner, variable = self.binding(name, **{"integer" if kind == "Sum" else "real": True})
        return BINDERS[kind](inner.read(arguments[0]), (variable, *map(self.read, parts[1:])))

    def _either(self, *parts: Tree) -> Any:
        return sp.Or(*map(self.read, parts))

    def _both(self, *parts: Tree) -> Any:
        return sp.And(*map(self.read, parts))

    def _chain(self, *parts: Any) -> Any:
        members, relations = self.chain(Tree("chain", list(parts)))
        pairs = zip(pairwise(map(operand, members)), relations, strict=True)
        return sp.And(*(sp.Rel(left, right, relation) for (left, right), relation in pairs))

    def _sum(self, first: Tree, *rest: Any) -> Any:
        signed = map(self._signed, rest[::2], rest[1::2])
        return arithmetic.total([self.read(first), *signed])

    def _signed(self, sign: Token, tree: Tree) -> Any:
        return -operand(self.read(tree)) if sign == "-" else self.read(tree)

    def _product(self, first: Tree, *rest: Any) -> Any:
        result = self.read(first)
        for sign, tree in zip(rest[::2], rest[1::2], strict=True):
            row = tree
            while row.data == "signed":
                row = row.children[1]
            if sign == "/" and len(Row(self, row.children).factors()) > 1:
                raise ModelError(
                    "a product after a slash, as in a/b c, could be above or below the line: "
                    "add brackets, or a * to put it above"
                )
            result = (arithmetic.over if sign == "/" else arithmetic.times)(result, self.read(tree))
        return result

    def _row(self, *factors: Tree) -> Any:
        return reduce(arithmetic.times, Row(self, factors).factors())

    def _number(self, numeral: Token) -> sp.Expr:
        return read_number(str(numeral))

    def _name(self, name: Token) -> Any:
        if isinstance(meaning := self.meaning(str(name)), sp.Lambda):
            raise ModelError(f"{name} is a function: give its arguments, in brackets")
        return meaning

    def _round(self, items: Tree) -> Any:
        values = list(map(self.read, items.children))
        return values[0] if len(values) == 1 else sp.Tuple(*values)

    def _braces(self, tree: Tree) -> Any:
        return self.read(tree)

    def _square(self, *lines: Any) -> Any:
        """[a] groups, [a, b] is a column, and [[a, b], [c, d]] and [a, b; c, d] list rows."""
        rows = [line.children for line in lines]
        if len(rows) == 1:
            inner: Any = list(map(lone, rows[0]))
            if all(atom and atom.data == "square" and len(atom.children) == 1 for atom in inner):
                rows = [atom.children[0].children for atom in inner]
                if len(rows) == 1 and all(
                    getattr(lone(e), "data", "") == "square" for e in rows[0]
                ):
                    return self.read(inner[0])  # a matrix, in brackets of its own
            else:
                rows = [[item] for item in rows[0]]
        values = [list(map(self.read, row)) for row in rows]
        return values[0][0] if list(map(len, values)) == [1] else arithmetic.table(values)

    def _fenced(self, opening: Token, tree: Tree, closing: Token) -> Any:
        if opening[2:] != closing[2:]:
            raise ModelError(f"{opening} is closed by {closing}")
        if arithmetic.is_matrix(value := operand(self.read(tree))):
            raise ModelError("bars round a matrix are ambiguous: write det(...) if that is meant")
        return build(_FENCES[opening[2:]], value)

    def _fraction(self, top: Tree, bottom: Tree) -> Any:
        return arithmetic.over(self.read(top), self.read(bottom))

    def _binomial(self, top: Tree, bottom: Tree) -> Any:
        return build(sp.binomial, self.read(top), self.read(bottom))

    def _root(self, tree: Tree) -> Any:
        return arithmetic.power(self.read(tree), sp.S.Half)

    def _power(self, *parts: Any) -> Any:
        return self._signed(*parts) if len(parts) == 2 else self.read(*parts)

    def _index(self, tree: Tree) -> Any:
        return self.read(tree)

    def _integral(self, low: Tree, high: Tree, body: Tree, name: Token) -> sp.Expr:
        inner, variable = self.binding(str(name), real=True)
        return sp.Integral(inner.read(body), (variable, self.read(low), self.read(high)))
