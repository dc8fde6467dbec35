"""Many separate random variables whose laws differ only in their numbers.

Each form is read once. A variable's own formulas are made only if something asks for them.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import sympy as sp
from sympy.stats.rv import RandomSymbol

from symcrb.algebra.singular import Pinned, divisors
from symcrb.compiler.matrices.listed import AlikeEntries, Form, shared_forms, without_slots
from symcrb.model.declaration import Declaration, RandomVariable
from symcrb.model.families import arguments
from symcrb.model.matrix_gaussian import own_divisors
from symcrb.model.names import Names, exact
from symcrb.model.observation import Observation
from symcrb.model.scalar import Scalar

_FEWEST = 8  # variables of one family, for the sharing to pay
Family = tuple[type, type]  # of a probability space, and of its distribution


def variable_of(family: Family, name: str, given: Iterable[sp.Expr]) -> RandomVariable:
    space, distribution = family
    return RandomVariable(space(sp.Symbol(name), distribution(*given)).value)


def together(declared: Sequence[Declaration]) -> list[Declaration]:
    """The same declarations, with those that are alike sharing their reading."""
    families: dict[Family, dict[int, sp.Tuple]] = defaultdict(dict)
    for place, each in enumerate(declared):
        if type(each) is RandomVariable:
            given, space = arguments(each.variable), each.variable.pspace
            if all(
                isinstance(a, sp.Expr) and not a.has(sp.Lambda, sp.IndexedBase, sp.MatrixSymbol)
                for a in given
            ):
                families[type(space), type(space.distribution)][place] = sp.Tuple(*given)
    found: list[Any] = list(declared)
    for family, listed in families.items():
        for template, members in shared_forms(listed) if len(listed) >= _FEWEST else ():
            generic = variable_of(family, found[members.places[0]].symbol.name, template)
            reader = _Reader(family, generic, members)
            for place, row in zip(members.places.tolist(), members.which.tolist(), strict=True):
                found[place] = _AlikeVariable(found[place].variable, reader, row)
    return found


class _Reader:
    def __init__(self, family: Family, generic: RandomVariable, members: AlikeEntries) -> None:
        self.family, self.generic, self.members = family, generic, members
        self._read: list[SharedLaw | None] = []

    @cached_property
    def positive(self) -> set[sp.Expr]:
        return {s for s in self.generic.positive if not s.has(*self.members.slots)}

    def law(self, names: Names) -> SharedLaw | None:
        """None if each variable needs checks of its own."""
        if not self._read:
            generic = self.generic.read(names)
            given = exact(sp.Tuple(*arguments(self.generic.variable))).xreplace(names.twins)
            is_coin = len(generic.table) == 2 and sum(mass for _, mass in generic.table) == 1
            moves = without_slots(sp.Tuple(generic.lo, generic.hi).free_symbols)
            plain = (is_coin or not generic.handmade) and not moves
            self._read = [SharedLaw(generic, self.family, given, self.members) if plain else None]
        return self._read[0]


class _AlikeVariable(RandomVariable):
    def __init__(self, variable: RandomSymbol, reader: _Reader, row: int) -> None:
        super().__init__(variable)
        self.reader, self.row = reader, row

    @property
    def positive(self) -> set[sp.Expr]:
        return self.reader.positive

    def read(self, names: Names) -> Scalar:
        law = self.reader.law(names)
        if law is None or self.symbol.name in law.input_names:
            return super().read(names)
        return Alike.of(law, self.symbol, self.row)


@dataclass(frozen=True, eq=False)
class SharedLaw:
    """`generic` is the family at these arguments. Both have slots for the members' numbers."""

    generic: Scalar
    family: Family
    arguments: sp.Tuple
    members: AlikeEntries

    @cached_property
    def inputs(self) -> set[sp.Symbol]:
        return without_slots(self.generic.inputs)

    @cached_property
    def input_names(self) -> set[str]:
        return {symbol.name for symbol in self.inputs}

    @cached_property
    def divisors(self) -> set[sp.Expr]:
        shared = divisors(self.generic.formulas, (self.generic.symbol, *self.members.slots))
        return shared | own_divisors(Form(self.arguments, self.members))

    @cached_property
    def _kept(self) -> dict[Any, Any]:
        return {}

    def score(self, parameter: sp.Symbol) -> sp.Expr:
        return self._once(parameter, lambda: self.generic.score(parameter))

    def xreplace(self, rule: Mapping[Any, Any]) -> SharedLaw:
        def changed() -> SharedLaw:
            generic, given = self.generic.xreplace(rule), self.arguments.xreplace(rule)
            return replace(self, generic=generic, arguments=given)

        return self._once(frozenset(rule.items()), changed)

    def _once(self, key: Any, make: Callable[[], Any]) -> Any:
        if key not in self._kept:
            self._kept[key] = make()
        return self._kept[key]


def _own(name: str) -> Any:
    return property(lambda member: getattr(member.written, name))


class Alike(Scalar):
    """One variable of a shared law: that with `law.members.rows[row]` in the slots."""

    law: SharedLaw
    row: int

    def __new__(cls, **fields: Any) -> Any:
        return Scalar(**fields) if fields else super().__new__(cls)  # for `dataclasses.replace`

    @classmethod
    def of(cls, law: SharedLaw, symbol: sp.Symbol, row: int) -> Alike:
        member = cls.__new__(cls)
        vars(member).update(law=law, symbol=symbol, row=row, discrete=law.generic.discrete)
        return member

    density, lo, hi, table = map(_own, ("density", "lo", "hi", "table"))
    constraints, handmade = _own("constraints"), _own("handmade")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Alike) and (self.law, self.symbol) == (other.law, other.symbol)

    def __hash__(self) -> int:
        return hash(self.symbol)

    @cached_property
    def _rule(self) -> dict[sp.Symbol, sp.Expr]:
        numbers = {slot: exact(x) for slot, x in self.law.members.numbers(self.row).items()}
        return {self.law.generic.symbol: self.symbol, **numbers}

    def own(self, generic: sp.Basic) -> sp.Basic:
        return generic.xreplace(self._rule)

    @cached_property
    def written(self) -> Scalar:
        return self.law.generic.xreplace(self._rule)

    @cached_property
    def log_density(self) -> sp.Expr:
        return self.own(self.law.generic.log_density)

    def score(self, parameter: sp.Symbol) -> sp.Expr:
        return self.own(self.law.score(parameter))

    @property
    def inputs(self) -> set[sp.Symbol]:
        return self.law.inputs

    @property
    def formulas(self) -> sp.Tuple:
        return self.law.generic.formulas

    @property
    def divisors(self) -> set[sp.Expr]:
        return self.law.divisors

    def xreplace(self, rule: Mapping[Any, Any]) -> Any:
        if self.symbol not in rule and all(key.is_Symbol for key in rule):
            rule = {old: new for old, new in rule.items() if old in self.inputs and old != new}
            return Alike.of(self.law.xreplace(rule), self.symbol, self.row) if rule else self
        return self.written.xreplace(rule)

    def pinned(self, pinned: Pinned) -> Any:
        return self.written.pinned(pinned) if self.inputs.intersection(dict(pinned)) else self

    def _changed(self, change: Callable[[Any], Any]) -> Any:
        return self.written._changed(change)


def apart(
    observations: Iterable[Observation],
) -> tuple[list[Observation], dict[SharedLaw, list[Alike]]]:
    """Those that stand alone, and the others by their shared laws."""
    alone: list[Observation] = []
    shared: dict[SharedLaw, list[Alike]] = defaultdict(list)
    for observation in observations:
        if isinstance(observation, Alike):
            shared[observation.law].append(observation)
        else:
            alone.append(observation)
    return alone, shared


def one_of_each(observations: Iterable[Observation]) -> list[Observation]:
    """For a check of a law's form, which its numbers cannot change."""
    alone, shared = apart(observations)
    return [*alone, *(members[0] for members in shared.values())]
