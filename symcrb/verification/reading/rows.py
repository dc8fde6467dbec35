"""Things written side by side: which are calls, and which are factors of a product."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from functools import reduce
from typing import TYPE_CHECKING, Any

import sympy as sp
from lark import Tree

from symcrb.errors import LimitError, ModelError
from symcrb.verification.growth import build, substituted
from symcrb.verification.reading import arithmetic, functions
from symcrb.verification.reading.arithmetic import is_matrix, operand
from symcrb.verification.reading.spelling import key_of
from symcrb.verification.reading.tokens import MOST_NESTING

if TYPE_CHECKING:
    from symcrb.verification.reading.reader import Reader


def lone(tree: Any) -> Any:
    """The atom that is the whole of this tree, through any braces; or None."""
    while tree.data in ("row", "factor", "braces") and len(tree.children) == 1:
        tree = tree.children[0]
    return None if tree.data in ("row", "factor", "signed", "product", "sum", "chain") else tree


def name_of(tree: Any) -> str:
    atom = lone(tree)
    return str(atom.children[0]) if atom and atom.data == "name" else ""


class Row:
    def __init__(self, reader: Reader, factors: Iterable[Any]) -> None:
        self.reader, self.rest = reader, deque(factors)

    def factors(self) -> list[Any]:
        for first, second in zip(self.rest, list(self.rest)[1:], strict=False):
            _refuse_numbers_side_by_side(first, second)
        found = []
        while self.rest:
            found.append(self._next())
        return found

    def _next(self) -> Any:
        atom, *scripts = self.rest.popleft().children
        if atom.data == "root" and atom.children[0].data == "square" and self.rest:
            degree = self.reader.read(atom.children[0])
            atom, *scripts = self.rest.popleft().children
            return self._scripted(arithmetic.power(self.reader.read(atom), 1 / degree), scripts)
        if atom.data == "name" and self._is_call(name := str(atom.children[0]), scripts):
            return self._call(name, scripts)
        return self._scripted(self.reader.read(atom), scripts)

    def _bracketed(self) -> list[Any] | None:
        """What the next factor holds, if it is in brackets."""
        atom = self.rest[0].children[0] if self.rest else None
        if atom is not None and atom.data == "braces":
            atom = lone(atom)
        if atom is None or atom.data not in ("round", "square") or len(atom.children) > 1:
            return None
        return atom.children[0].children

    def _is_call(self, name: str, scripts: list[Any]) -> bool:
        if any(getattr(script, "data", "") == "index" for script in scripts):
            return True
        if not self.reader.knows(name):
            return key_of(name) not in functions.CONSTANTS and functions.is_built_in(name)
        if isinstance(self.reader.meaning(name), sp.Lambda):
            return True
        if (inside := self._bracketed()) is None:
            return False
        if len(inside) > 1:
            return bool(functions.forms_of(name))
        if 1 in functions.forms_of(name):
            raise ModelError(
                f"{name}(...) is ambiguous, since {name} is both declared and a function: write "
                f"{name}*(...) for the product, or give the function another name in `definitions`"
            )
        only = inside[0].children[1] if inside[0].data == "signed" else inside[0]
        is_simple = lone(only) and lone(only).data in ("name", "number")
        if is_simple and len(self.rest[0].children) == 1:
            raise ModelError(
                f"{name}(...) looks like a call or an index, but {name} is not a function: write "
                f"{name} alone, or {name}*(...) for a product"
            )
        return False

    def _call(self, name: str, scripts: list[Any]) -> Any:
        key, read = key_of(name), self.reader.read
        kinds = [getattr(script, "data", "") for script in scripts]
        if kinds not in ([], ["power"], ["index"], ["index", "power"]):
            raise ModelError(f"cannot read the marks on the function {name}")
        if key == "sum" and kinds == ["index", "power"]:
            return self._summation(*scripts)
        exponent = read(scripts[-1]) if "power" in kinds else sp.S.One
        forms, leading = self._forms(name), []
        if "index" in kinds:
            forms, leading = functions.WITH_SUBSCRIPT.get(key, {}), [read(scripts[0])]
            if not forms:
                raise ModelError(f"cannot read the subscript on {name}")
        if exponent == -1:
            if key not in functions.INVERSES or leading or self.reader.knows(name):
                raise ModelError(f"{name}^-1 could be an inverse or a reciprocal: write it out")
            forms, exponent = functions.INVERSES[key], sp.S.One
        if (inside := self._bracketed()) is None:
            arguments, after = [self._bare_argument(name)], []
        elif key in functions.BINDERS:
            return self._scripted(self.reader.binder(key, inside), self.rest.popleft().children[1:])
        else:
            bracket, *after = self.rest.popleft().children
            is_table = key in functions.OF_MATRICES and lone(bracket).data == "square"
            arguments = [read(bracket)] if is_table else list(map(read, inside))
        value = _applied(name, forms, [*leading, *arguments])
        return self._scripted(value if exponent == 1 else arithmetic.power(value, exponent), after)

    def _forms(self, name: str) -> functions.Forms:
        meaning = self.reader.meaning(name) if self.reader.knows(name) else None
        if not isinstance(meaning, sp.Lambda):
            return functions.forms_of(name)
        variables, body = meaning.variables, meaning.expr
        return {len(variables): lambda *a: substituted(body, dict(zip(variables, a, strict=True)))}

    def _bare_argument(self, name: str) -> Any:
        r"""As in \log x. In \log 2 x, the argument could end in two places."""
        if not self.rest:
            raise ModelError(f"{name} is a function, or a name that is not declared")
        argument = self._next()
        following = name_of(self.rest[0].children[0]) if self.rest else ""
        is_call = following and functions.forms_of(following) and not self.reader.knows(following)
        if self.rest and not is_call:
            raise ModelError(f"it is not clear where the argument of {name} ends: add brackets")
        return argument

    def _summation(self, index: Tree, end: Tree) -> sp.Expr:
        r"""\sum_{k=0}^{n} takes the rest of the row."""
        start: Any = index.children[0].children[0]
        is_start = getattr(start, "data", "") == "chain" and start.children[1:2] == ["="]
        if not (is_start and self.rest and (name := name_of(start.children[0]))):
            raise ModelError(r"write a sum as \sum_{k=0}^{n} and then its term")
        if self.reader.knows(name):
            raise ModelError(f"{name} is declared, so a sum cannot run over it: use another letter")
        inner, variable = self.reader.binding(name, integer=True)
        term = reduce(arithmetic.times, Row(inner, self.rest).factors())
        self.rest.clear()
        return sp.Sum(term, (variable, self.reader.read(start.children[2]), self.reader.read(end)))

    def _scripted(self, value: Any, scripts: list[Any]) -> Any:
        if len(scripts) > MOST_NESTING:
            raise LimitError(f"a claim may be nested at most {MOST_NESTING} deep")
        if not scripts:
            return value
        first, *others = scripts
        mark = first if isinstance(first, str) else key_of(name_of(first.children[-1]))
        if mark == "!" and "!" not in others:
            return self._scripted(build(sp.factorial, operand(value)), others)
        if is_matrix(value) and mark in ("'", "H", *functions.TRANSPOSES):
            return self._scripted(value.H if mark == "H" else value.T, others)
        if isinstance(first, str) or first.data == "index":
            raise ModelError(f"cannot read the mark or the subscript on {value}")
        if not others:
            return arithmetic.power(value, self.reader.read(first))
        if len(first.children) > 1 or any(isinstance(other, str) for other in others):
            raise ModelError("it is not clear where an exponent ends: add brackets")
        return arithmetic.power(value, self._scripted(self.reader.read(first), others))


def _applied(name: str, forms: functions.Forms, arguments: list[Any]) -> Any:
    if (function := forms.get(len(arguments), forms.get(None))) is None:
        raise ModelError(f"{name} does not take {len(arguments)} argument(s)")
    if key_of(name) in functions.OF_MATRICES:
        return function(*(a if is_matrix(a) else sp.ImmutableMatrix([a]) for a in arguments))
    if key_of(name) != "Piecewise":
        arguments = list(map(operand, arguments))
    if any(map(is_matrix, arguments)):
        raise ModelError(f"{name} takes scalars, not a matrix")
    return function(*arguments)


def _refuse_numbers_side_by_side(first: Any, second: Any) -> None:
    atom = second.children[0]
    parts = [lone(part) for part in atom.children] if atom.data == "fraction" else [atom]
    is_numeric = all(part and part.data == "number" for part in parts)
    if is_numeric and first.children[0].data == "number" and len(first.children) == 1:
        raise ModelError("two numbers stand side by side: put * or + between them")
