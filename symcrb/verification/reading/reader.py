"""Turn a parsed claim into sympy objects. Where two readings are possible, take neither."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterable, Mapping
from functools import partial, reduce
from itertools import pairwise
from typing import Any, NamedTuple, Protocol

import sympy as sp
from lark import Token, Tree

from symcrb.errors import LimitError, ModelError
from symcrb.verification.exact_form import Numerals, entry_symbol
from symcrb.verification.reading import arithmetic, functions
from symcrb.verification.reading.arithmetic import is_matrix, operand
from symcrb.verification.reading.derivatives import MOST_ORDER, OPERATOR, derivative
from symcrb.verification.reading.grammar import parse
from symcrb.verification.reading.latex import key_of
from symcrb.verification.reading.tokens import MOST_NESTING, RELATIONS, tokens_of
from symcrb.verification.size_limits import build, substituted

_FENCES = {"vert": sp.Abs, "floor": sp.floor, "ceil": sp.ceiling}
_UNCLEAR_DERIVATIVE = "it is not clear where a derivative ends: put brackets round the whole of it"


class UnknownNameError(ModelError):
    def __init__(self, message: str, name: str = "") -> None:
        super().__init__(message)
        self.name = name


class DeclaredNames(Protocol):
    number: Numerals

    def is_declared(self, name: str) -> bool: ...
    def meaning(self, name: str) -> Any: ...
    def is_array(self, name: str) -> bool: ...
    def array(self, name: str) -> sp.IndexedBase: ...


class RelationChain(NamedTuple):
    members: list[Any]
    relations: list[str]  # one between each two members


class ClaimReader:
    """`bound` holds the variables of the integrals, sums and functions that it is inside."""

    def __init__(self, scope: DeclaredNames, bound: Mapping[str, sp.Symbol] | None = None) -> None:
        self.scope, self.bound = scope, bound or {}

    def read(self, tree: Any) -> Any:
        return getattr(self, f"_{tree.data}")(*tree.children)

    def chain(self, tree: Tree) -> RelationChain:
        parts = tree.children if tree.data == "chain" else [tree]
        return RelationChain(
            list(map(self.read, parts[::2])), [RELATIONS[str(s)] for s in parts[1::2]]
        )

    def knows(self, name: str) -> bool:
        return key_of(name) in self.bound or self.scope.is_declared(name)

    def meaning(self, name: str) -> Any:
        return self.bound[key_of(name)] if key_of(name) in self.bound else self.scope.meaning(name)

    def entry(self, array: str, indices: Iterable[Any]) -> sp.Expr:
        entry = self.scope.array(array)[tuple(map(self.read, indices))]
        return entry_symbol(entry) if all(index.is_Integer for index in entry.indices) else entry

    def takes_indices(self, name: str, indices: Iterable[Any]) -> bool:
        """A known array does, and so does any symbol that is given the index of a sum."""
        if key_of(name) in self.bound or not self.scope.is_declared(name):
            return False
        variables = (self.bound.get(key_of(name_of(index))) for index in indices)
        return self.scope.is_array(name) or any(v is not None and v.is_integer for v in variables)

    def _subscripted(self, name: str) -> sp.Expr | None:
        """An entry that is written as `t_k`, `X_{k,2}`, `X_{kj}` or `t_{k+1}`."""
        for mark in re.finditer("_", name):
            array, rest = name[: mark.start()], re.sub(r"^\s*\{(.*)\}$", r"\1", name[mark.end() :])
            if not self.scope.is_declared(array):
                continue
            parts = re.split("[,_]", rest)
            if len(parts) == 1 and rest.isalnum() and not (rest.isdigit() or self.knows(rest)):
                parts = list(rest)
            indices = [parse(tokens_of(part, self.knows)) for part in parts]
            if self.takes_indices(array, indices):
                return self.entry(array, indices)
        return None

    def binding(self, name: str, **assumptions: bool) -> tuple[ClaimReader, sp.Symbol]:
        variable = sp.Dummy(key_of(name), **assumptions)
        return ClaimReader(self.scope, {**self.bound, key_of(name): variable}), variable

    def binder(self, kind: str, arguments: list[Any]) -> sp.Expr:
        """`Integral(f, (x, a, b))` or `Sum(f, (k, a, b))`."""
        limits = lone(arguments[-1])
        parts: Any = limits.children[0].children if _kind(limits) == "round" else []
        if len(arguments) != 2 or len(parts) != 3 or not (name := name_of(parts[0])):
            raise ModelError(f"write {kind}(term, (variable, from, to))")
        inner, variable = self.binding(name, **{"integer" if kind == "Sum" else "real": True})
        return functions.BINDERS[kind](
            inner.read(arguments[0]), (variable, *map(self.read, parts[1:]))
        )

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
        result, moving = self.read(first), set[sp.Symbol]()
        for before, sign, tree in zip((first, *rest[1::2]), rest[::2], rest[1::2], strict=False):
            moving |= Row(self, _factors_of(before)).open_variables()
            if moving and moving & self.read(tree).free_symbols:
                raise ModelError(_UNCLEAR_DERIVATIVE)
            if sign == "/" and len(Row(self, _factors_of(tree)).factors()) > 1:
                raise ModelError(
                    "a product after a slash, as in a/b c, could be above or below the line: "
                    "add brackets, or a * to put it above"
                )
            result = (arithmetic.over if sign == "/" else arithmetic.times)(result, self.read(tree))
        return result

    def _row(self, *factors: Tree) -> Any:
        return reduce(arithmetic.times, Row(self, factors).factors())

    def _number(self, numeral: Token) -> sp.Expr:
        return self.scope.number(str(numeral))

    def _name(self, name: Token) -> Any:
        if not self.knows(name) and (entry := self._subscripted(str(name))) is not None:
            return entry
        if isinstance(meaning := self.meaning(str(name)), sp.Lambda):
            raise ModelError(f"{name} is a function: give its arguments, in brackets")
        return meaning

    def _round(self, items: Tree) -> Any:
        values = list(map(self.read, items.children))
        return values[0] if len(values) == 1 else sp.Tuple(*values)

    _braces = _index = read

    def _square(self, *lines: Any) -> Any:
        """[a] groups, [a, b] is a column, and [[a, b], [c, d]] and [a, b; c, d] list rows."""
        rows = [line.children for line in lines]
        if len(rows) == 1:
            inner: Any = list(map(lone, rows[0]))
            if all(_kind(atom) == "square" and len(atom.children) == 1 for atom in inner):
                rows = [atom.children[0].children for atom in inner]
                if len(rows) == 1 and all(_kind(lone(entry)) == "square" for entry in rows[0]):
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

    def _integral(self, low: Tree, high: Tree, body: Tree, name: Token) -> sp.Expr:
        inner, variable = self.binding(str(name), real=True)
        return sp.Integral(inner.read(body), (variable, self.read(low), self.read(high)))


def lone(tree: Any) -> Any:
    """The atom that is the whole of this tree, through any braces; or None."""
    while tree.data in ("row", "factor", "braces") and len(tree.children) == 1:
        tree = tree.children[0]
    return None if tree.data in ("row", "factor", "signed", "product", "sum", "chain") else tree


def _factors_of(tree: Any) -> list[Any]:
    while tree.data == "signed":
        tree = tree.children[1]
    return tree.children


def _kind(tree: Any) -> str:
    return getattr(tree, "data", "")


def name_of(tree: Any) -> str:
    return str(atom.children[0]) if _kind(atom := lone(tree)) == "name" else ""


class Row:
    """Things written side by side: which are calls, and which are factors of a product."""

    def __init__(self, reader: ClaimReader, factors: Iterable[Any]) -> None:
        self.reader, self.rest = reader, deque(factors)

    def factors(self) -> list[Any]:
        for first, second in pairwise(self.rest):
            _refuse_numbers_side_by_side(first, second)
        found = []
        while self.rest:
            found.append(self._next())
        return found

    def open_variables(self) -> set[sp.Symbol]:
        """Those of its derivatives, which might be meant to act on what follows the row too."""
        found = set[sp.Symbol]()
        while self.rest:
            if self._is_operator(self.rest.popleft()) and (inside := self._bracketed()):
                found.update(*(self.reader.read(variable).free_symbols for variable in inside))
        return found

    def _is_operator(self, factor: Any) -> bool:
        return key_of(name := name_of(factor)) == OPERATOR and not self.reader.knows(name)

    def _derivative(self) -> Any:
        """It takes the rest of the row."""
        self.rest.popleft()
        if (inside := self._bracketed()) is None or len(self.rest) < 2:
            raise ModelError("a derivative needs its variable, and then what it acts on")
        self.rest.popleft()
        variables, is_closed = list(map(self.reader.read, inside)), self._bracketed() is not None
        first, *others = self.factors()
        moving = sp.Tuple(*variables).free_symbols
        if is_closed and any(moving & other.free_symbols for other in others):
            raise ModelError(_UNCLEAR_DERIVATIVE)
        return derivative(reduce(arithmetic.times, others, first), *variables)

    def _next(self) -> Any:
        if self._is_operator(self.rest[0]):
            return self._derivative()
        atom, *scripts = self.rest.popleft().children
        if atom.data == "name" and self._is_eulers(str(atom.children[0])):
            return self._scripted(sp.EulerGamma, scripts)
        if atom.data == "root" and atom.children[0].data == "square" and self.rest:
            degree = self.reader.read(atom.children[0])
            atom, *scripts = self.rest.popleft().children
            return self._scripted(arithmetic.power(self.reader.read(atom), 1 / degree), scripts)
        if atom.data == "name" and not scripts and (indices := self._indices(atom.children[0])):
            entry = self.reader.entry(str(atom.children[0]), indices)
            return self._scripted(entry, self.rest.popleft().children[1:])
        if atom.data == "name" and self._is_call(name := str(atom.children[0]), scripts):
            return self._call(name, scripts)
        return self._scripted(self.reader.read(atom), scripts)

    def _is_eulers(self, name: str) -> bool:
        """Whether it is a gamma that is neither declared nor applied to arguments."""
        if key_of(name) != "gamma" or self.reader.knows(name):
            return False
        return (inside := self._bracketed()) is None or len(inside) not in functions.forms_of(name)

    def _indices(self, name: str) -> list[Any]:
        """What the square brackets after an array hold."""
        inside = (
            self._bracketed() if self.rest and self.rest[0].children[0].data == "square" else None
        )
        return inside if inside and self.reader.takes_indices(name, inside) else []

    def _bracketed(self) -> list[Any] | None:
        """What the next factor holds, if it is in brackets."""
        atom = self.rest[0].children[0] if self.rest else None
        if atom is not None and atom.data == "braces":
            atom = lone(atom)
        if atom is None or atom.data not in ("round", "square") or len(atom.children) > 1:
            return None
        return atom.children[0].children

    def _is_call(self, name: str, scripts: list[Any]) -> bool:
        if any(_kind(script) == "index" for script in scripts):
            return True
        if not self.reader.knows(name):
            return key_of(name) not in functions.CONSTANTS and functions.is_built_in(name)
        if isinstance(self.reader.meaning(name), sp.Lambda):
            return True
        if (inside := self._bracketed()) is None:
            return False
        if len(inside) > 1:
            return bool(functions.forms_of(name))
        if 1 in functions.forms_of(name) and key_of(name).lower() != "psi":  # a common symbol
            raise ModelError(
                f"{name}(...) is ambiguous, since {name} is both declared and a function: write "
                f"{name}*(...) for the product, or give the function another name in `definitions`"
            )
        only = inside[0].children[1] if inside[0].data == "signed" else inside[0]
        is_simple = _kind(lone(only)) in ("name", "number")
        if is_simple and len(self.rest[0].children) == 1:
            raise ModelError(
                f"{name}(...) looks like a call or an index, but {name} is not a function: write "
                f"{name} alone, or {name}*(...) for a product"
            )
        return False

    def _call(self, name: str, scripts: list[Any]) -> Any:
        key, read = key_of(name), self.reader.read
        order, scripts = self._order(key, scripts)
        kinds = [_kind(script) for script in scripts]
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
        if order:
            forms = _differentiated(name, forms, order)
        if (inside := self._bracketed()) is None:
            arguments, after = [self._bare_argument(name)], []
        elif key in functions.BINDERS:
            return self._scripted(self.reader.binder(key, inside), self.rest.popleft().children[1:])
        else:
            bracket, *after = self.rest.popleft().children
            if key in functions.TAKE_KEYWORDS:
                forms, inside = self._with_keywords(forms, inside)
            is_table = key in functions.OF_MATRICES and lone(bracket).data == "square"
            arguments = [read(bracket)] if is_table else list(map(read, inside))
        value = _applied(name, forms, [*leading, *arguments])
        return self._scripted(value if exponent == 1 else arithmetic.power(value, exponent), after)

    def _order(self, key: str, scripts: list[Any]) -> tuple[Any, list[Any]]:
        """Of the derivative that primes or `^{(n)}` ask for, and the other scripts."""
        if primes := scripts.count("'"):
            return sp.Integer(primes), [script for script in scripts if script != "'"]
        if scripts and _kind(scripts[0]) == "power" and len(scripts[0].children) == 1:
            (raised,) = scripts[0].children
            is_marked = raised.data == "braces" or key.lower() == "psi"
            if is_marked and _kind(lone(raised)) == "round":
                order = self.reader.read(raised)
                return (0, scripts) if order.is_negative else (order, scripts[1:])
        return 0, scripts

    def _with_keywords(self, forms: functions.Forms, inside: list[Any]) -> tuple[Any, list[Any]]:
        named = [item for item in inside if item.data == "chain" and item.children[1:2] == ["="]]
        keywords = {key_of(name_of(n.children[0])): self.reader.read(n.children[2]) for n in named}
        forms = {count: partial(function, **keywords) for count, function in forms.items()}
        return forms, [item for item in inside if item not in named]

    def _forms(self, name: str) -> functions.Forms:
        meaning = self.reader.meaning(name) if self.reader.knows(name) else None
        if not isinstance(meaning, sp.Lambda):
            return functions.forms_of(name)
        variables, body = meaning.variables, meaning.expr
        return {len(variables): lambda *a: substituted(body, dict(zip(variables, a, strict=True)))}

    def _bare_argument(self, name: str) -> Any:
        r"""As in \log x. In \log 2 x, the argument could end in two places."""
        if not self.rest or 1 not in self._forms(name):
            raise UnknownNameError(f"{name} is a function, or a name that is not declared", name)
        argument = self._next()
        following = name_of(self.rest[0].children[0]) if self.rest else ""
        is_call = following and functions.forms_of(following) and not self.reader.knows(following)
        if self.rest and not is_call:
            raise ModelError(f"it is not clear where the argument of {name} ends: add brackets")
        return argument

    def _summation(self, index: Tree, end: Tree) -> sp.Expr:
        r"""\sum_{k=0}^{n} takes the rest of the row."""
        start: Any = index.children[0].children[0]
        is_start = _kind(start) == "chain" and start.children[1:2] == ["="]
        if not (is_start and self.rest and (name := name_of(start.children[0]))):
            raise ModelError(r"write a sum as \sum_{k=0}^{n} and then its term")
        is_index = self.reader.scope.is_declared(name) and self.reader.meaning(name).is_integer
        if self.reader.knows(name) and (key_of(name) in self.reader.bound or not is_index):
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


def _differentiated(name: str, forms: functions.Forms, order: Any) -> functions.Forms:
    if 1 not in forms:
        raise ModelError(f"a derivative of {name} needs a function of one argument")
    variable = sp.Dummy(real=True)
    if (body := forms[1](variable)).func is sp.polygamma and body.args[1] == variable:
        return {1: partial(build, sp.polygamma, body.args[0] + order)}
    if not (order.is_Integer and order <= MOST_ORDER):
        raise ModelError(f"the order of a derivative must be a whole number, up to {MOST_ORDER}")
    return {1: lambda x: substituted(body.diff(variable, order), {variable: x})}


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
    is_numeric = all(_kind(part) == "number" for part in parts)
    if is_numeric and first.children[0].data == "number" and len(first.children) == 1:
        raise ModelError("two numbers stand side by side: put * or + between them")
