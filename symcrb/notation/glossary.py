"""The named quantities of one document."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import sympy as sp

from symcrb.notation.letters import ROLES, Letters
from symcrb.notation.nodes import Applied, is_name


class Definition(NamedTuple):
    value: Any
    role: str
    group: Hashable  # quantities of one group share their number
    order: tuple[int, ...]


class Glossary:
    """Names are placeholders until `lettered`, when it is known which of them are printed.

    A name is found by its value, so one that was simplified inside a branch is reused only where
    the same simplification was made.
    """

    def __init__(self, variables: set[sp.Symbol]) -> None:
        self.variables = variables
        self.definitions: dict[sp.Expr, Definition] = {}
        self.shorthands: dict[sp.Expr, sp.Expr] = {}  # by value; used wherever that appears
        self.being_defined: set[sp.Expr] = set()  # using these now would go round in a circle
        self._names: dict[Hashable, sp.Expr] = {}

    def name(
        self, role: str, value: Any, group: Hashable = None, order: tuple[int, ...] = ()
    ) -> sp.Expr:
        if is_name(value) or (value.is_Mul and is_name(-value)):
            return value
        bound = isinstance(value, sp.Integral | sp.Sum)
        key = (ROLES[role].family or role, value.as_dummy() if bound else value)
        if key not in self._names:
            name = sp.Dummy(f"q{len(self.definitions):06}", real=True)
            if variables := sorted(value.free_symbols & self.variables, key=str):
                name = Applied(name, *variables)
            self._names[key] = name
            self.definitions[name] = Definition(value, role, group or name, order)
            if role == "shorthand":
                self.shorthands[value] = name
        return self._names[key]

    def label(self, matrix: sp.ImmutableMatrix, label: sp.Symbol) -> None:
        """Call this matrix by its label from now on."""
        self._names.setdefault(("matrix", matrix), label)

    def spell_out(self, expr: sp.Basic) -> sp.Basic:
        scalars = {n: d.value for n, d in self.definitions.items() if not d.value.is_Matrix}
        while (longer := expr.xreplace(scalars)) != expr:
            expr = longer
        return expr

    def lettered(self, names: Sequence[sp.Expr], letters: Letters) -> dict[sp.Expr, sp.Symbol]:
        """A symbol for each placeholder, numbered in this order where one letter has several."""
        numbers: dict[str, dict[Hashable, int]] = defaultdict(dict)
        repeats: Counter[Hashable] = Counter()
        places = {}
        for name in names:
            _, role, group, order = self.definitions[name]
            family = numbers[ROLES[role].family or role]
            repeats[role, group, order] += 1
            number = family.setdefault((group, repeats[role, group, order]), len(family) + 1)
            places[name.args[0] if name.args else name] = (role, order, family, number)
        return {
            placeholder: letters.symbol(role, *order, *([number] if len(family) > 1 else []))
            for placeholder, (role, order, family, number) in places.items()
        }
