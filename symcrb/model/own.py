"""Nuisance parameters of which each member of a sample has its own, as in `nuisance=[S[k]]`."""

from collections.abc import Sequence
from dataclasses import replace

import sympy as sp

from symcrb.algebra.parts import parts
from symcrb.errors import ModelError, RegularityError
from symcrb.model.observation import Observation
from symcrb.model.sample import Repeated


def with_own(laws: Sequence[Observation], own: Sequence[sp.Indexed]) -> tuple[Observation, ...]:
    """Each sample that mentions one of them gets them all, as real unknowns."""
    owners = [law for law in laws if any(_entries_like(entry, law) for entry in own)]
    for entry in own:
        if entry.is_integer:
            raise RegularityError(f"the parameter {entry} is an integer, so it has no score")
        if not any(entry in _entries_like(entry, law) for law in owners):
            raise ModelError(f"no observation's density depends on the parameter {entry}")
        for law in owners:
            _require_own(entry, law)
    if len({(law.index, law.size) for law in owners if isinstance(law, Repeated)}) > 1:
        raise ModelError("samples with unknowns for each member must have one index and one size")
    real = tuple(part for entry in own for part in parts(entry) if part != 0)
    return tuple(
        replace(law, own=real) if isinstance(law, Repeated) and law in owners else law
        for law in laws
    )


def _entries_like(entry: sp.Indexed, law: Observation) -> set[sp.Indexed]:
    return {other for other in law.formulas.atoms(sp.Indexed) if other.base == entry.base}


def _require_own(entry: sp.Indexed, law: Observation) -> None:
    index = law.index if isinstance(law, Repeated) else None

    def pattern(each: sp.Indexed) -> list[sp.Expr | None]:
        return [None if subscript.is_Integer else subscript for subscript in each.indices]

    for other in sp.ordered({entry} | _entries_like(entry, law)):
        if pattern(other) != pattern(entry) or [s for s in pattern(other) if s] != [index]:
            raise ModelError(
                f"{entry} is an unknown for each member, so only that member of an indexed Sample "
                f"may use it, with the index as one subscript and numbers as any others. But the "
                f"law of {law.symbols[0]} has {other}"
            )
    if not law.is_whole:
        raise ModelError(f"a member with its own unknown, {entry}, must be seen whole")
