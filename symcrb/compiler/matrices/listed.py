"""Long lists of expressions, kept as the few forms that they share and the numbers that differ."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
import sympy as sp
from sympy.logic.boolalg import BooleanFunction

Numbers = tuple[sp.Expr, ...]
_SLOT = "number "
_OPENED = (sp.Add, sp.Mul, sp.Pow, sp.Function, sp.Tuple, sp.Rel, BooleanFunction, sp.Indexed)


class AlikeEntries:
    """The places that share a form. That at `places[i]` has `rows[which[i]]` in its slots."""

    def __init__(
        self, slots: Sequence[sp.Symbol], rows: Any, places: np.ndarray, which: np.ndarray
    ) -> None:
        self.slots, self.rows, self.places, self.which = tuple(slots), rows, places, which

    @cached_property
    def floats(self) -> np.ndarray:
        """A column for each slot."""
        if isinstance(self.rows, np.ndarray):
            return self.rows.astype(float)
        table = [[float(number) for number in row] for row in self.rows]
        return np.array(table).reshape(len(table), len(self.slots))

    def numbers(self, row: int) -> dict[sp.Symbol, sp.Expr]:
        return dict(zip(self.slots, map(sp.sympify, self.rows[row]), strict=True))


class Form(NamedTuple):
    template: sp.Basic
    members: AlikeEntries


def shared_forms(exprs: Mapping[int, sp.Basic]) -> list[Form]:
    """For expressions by their places."""
    skeletons = _Skeletons()
    groups: dict[int, dict[int, Numbers]] = defaultdict(dict)
    for place, expr in exprs.items():
        skeleton, numbers = skeletons.of(expr)
        groups[skeleton][place] = numbers
    return [_form(skeletons, skeleton, group) for skeleton, group in groups.items()]


def _form(skeletons: _Skeletons, skeleton: int, group: Mapping[int, Numbers]) -> Form:
    rows: dict[Numbers, int] = {}
    which = [rows.setdefault(numbers, len(rows)) for numbers in group.values()]
    columns = list(zip(*rows, strict=True))
    slots: dict[Numbers, sp.Symbol] = {}
    for column in columns:
        if len(set(column)) > 1 and column not in slots:
            slots[column] = _slot(len(slots), column)
    template = skeletons.built(skeleton, (slots.get(column, column[0]) for column in columns))
    table = list(zip(*slots, strict=True)) or [()]
    return Form(
        template, AlikeEntries(list(slots.values()), table, np.array([*group]), np.array(which))
    )


def _slot(position: int, column: Numbers) -> sp.Symbol:
    facts = {"integer": True} if all(number.is_Integer for number in column) else {"real": True}
    if all(number.is_Number and float(number) > 0 for number in column):
        facts["positive"] = True
    return sp.Symbol(f"{_SLOT}{position}", **facts)


def without_slots(symbols: Iterable[sp.Basic]) -> set[sp.Basic]:
    return {s for s in symbols if not (s.is_Symbol and s.name.startswith(_SLOT))}


class _Skeletons:
    """An expression is a skeleton, known by its place in a list, and the numbers that fill it."""

    _NUMBER = 0

    def __init__(self) -> None:
        self._keys: list[Any] = [None]
        self._places: dict[Any, int] = {}
        self.of = cache(self._split)

    def _split(self, expr: Any) -> tuple[int, Numbers]:
        if expr.is_Number or expr.is_NumberSymbol:
            return self._NUMBER, (expr,)
        # An entry such as S[k, 0] may be an unknown, which must be found as it was written.
        if not isinstance(expr, _OPENED) or (
            expr.is_Indexed and sp.Tuple(*expr.indices).free_symbols
        ):
            return self._place((expr, None)), ()
        parts = list(map(self.of, expr.args))
        fixed = [numbers[0] for skeleton, numbers in parts if skeleton == self._NUMBER]
        if len(fixed) == len(parts) and isinstance(expr, sp.Expr) and expr.is_extended_real:
            return self._NUMBER, (expr,)
        if expr.is_Add or expr.is_Mul:  # whose order depends on the numbers
            parts = sorted((p for p in parts if p[0] != self._NUMBER), key=lambda part: part[0])
            if fixed:
                parts.append((self._NUMBER, (expr.func(*fixed),)))
        key = expr.func, tuple(skeleton for skeleton, _ in parts)
        return self._place(key), tuple(number for _, numbers in parts for number in numbers)

    def _place(self, key: Any) -> int:
        if key not in self._places:
            self._places[key] = len(self._keys)
            self._keys.append(key)
        return self._places[key]

    def built(self, skeleton: int, numbers: Any) -> sp.Basic:
        if skeleton == self._NUMBER:
            return next(numbers)
        head, parts = self._keys[skeleton]
        return head if parts is None else head(*[self.built(part, numbers) for part in parts])


class Sealed(sp.Atom):
    """Data inside an expression, which sympy's walks do not enter. It is known by its digest."""

    digest: str

    def _hashable_content(self) -> tuple[str]:
        return (self.digest,)

    def _sympystr(self, printer: Any) -> str:
        return f"{type(self).__name__}_{self.digest[:8]}"

    def __reduce_ex__(self, protocol: Any) -> Any:
        return type(self), self.__getnewargs__()


def digest_of(*parts: object) -> str:
    return hashlib.blake2b(repr(parts).encode(), digest_size=16).hexdigest()


class EntryGroups(Sealed):
    groups: tuple[AlikeEntries, ...]

    def __new__(cls, groups: Iterable[AlikeEntries]) -> Any:
        layout = sp.Atom.__new__(cls)
        layout.groups = tuple(groups)
        layout.digest = digest_of(
            *(
                (g.places.tobytes(), g.which.tobytes(), [list(map(_text, row)) for row in g.rows])
                for g in layout.groups
            )
        )
        return layout

    def __getnewargs__(self) -> tuple[Any, ...]:
        return (self.groups,)


def _text(number: sp.Expr) -> object:
    """Quicker than printing it."""
    return number._hashable_content() if number.is_Number else sp.srepr(number)


class Listed(sp.MatrixExpr):
    """`Listed(rows, columns, templates, layout)`: an explicit matrix, as its entries' forms."""

    def __new__(cls, *args: Any) -> Any:
        return sp.Basic.__new__(cls, *map(sp.sympify, args))

    @classmethod
    def of(cls, rows: int, columns: int, entries: Mapping[tuple[int, int], sp.Expr]) -> Listed:
        forms = shared_forms({i * int(columns) + j: entry for (i, j), entry in entries.items()})
        return cls.of_forms(rows, columns, forms)

    @classmethod
    def of_forms(cls, rows: int, columns: int, forms: Sequence[Form]) -> Listed:
        templates = sp.Tuple(*(form.template for form in forms))
        return cls(rows, columns, templates, EntryGroups(form.members for form in forms))

    @property
    def shape(self) -> tuple[sp.Expr, ...]:
        return self.args[:2]

    @property
    def templates(self) -> sp.Tuple:
        return self.args[2]

    @property
    def forms(self) -> list[Form]:
        pairs = zip(self.templates, self.args[3].groups, strict=True)
        return [Form(template, members) for template, members in pairs if template != 0]

    @property
    def free_symbols(self) -> set[sp.Basic]:
        return without_slots(self.templates.free_symbols)

    def with_templates(self, templates: Iterable[sp.Expr]) -> Listed:
        return Listed(*self.shape, sp.Tuple(*templates), self.args[3])

    def as_explicit(self) -> sp.ImmutableMatrix:
        entries = {}
        for template, members in self.forms:
            written = [template.xreplace(members.numbers(r)) for r in range(len(members.rows))]
            for place, row in zip(members.places.tolist(), members.which.tolist(), strict=True):
                entries[divmod(place, int(self.cols))] = written[row]
        return sp.ImmutableMatrix.from_dok(int(self.rows), int(self.cols), entries)
