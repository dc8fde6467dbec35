"""Supports, and the regions that select them."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
import sympy as sp
from sympy.logic.boolalg import Boolean

from symcrb.errors import ModelError

Support = tuple[int, ...]  # sorted positions among the parameters
SupportLike: TypeAlias = sp.Symbol | int | Iterable[sp.Symbol | int]  # a support, as users write it
_MOST_NAMED = 12  # members of a support, or candidates, in a message


class _Otherwise:
    """The region that the other candidates leave."""

    def __repr__(self) -> str:
        return "otherwise"

    def __reduce__(self) -> str:
        return "otherwise"


otherwise = _Otherwise()


def read_support(members: Any, params: Sequence[sp.Symbol], what: str = "a support") -> Support:
    """Parameters or 0-based positions, in any order; one alone needs no tuple."""
    if isinstance(members, sp.Symbol | Integral | str):
        members = [members]
    positions = [_position(member, params, what) for member in members]
    if len(set(positions)) < len(positions):
        raise ModelError(f"{what} names a parameter twice: {tuple(members)}")
    return tuple(sorted(positions))


def _position(member: Any, params: Sequence[sp.Symbol], what: str) -> int:
    if isinstance(member, Integral) and not isinstance(member, bool):
        if not 0 <= int(member) < len(params):
            raise ModelError(
                f"{what} holds {member}, but positions run from 0 to {len(params) - 1}"
            )
        return int(member)
    if isinstance(member, sp.Symbol) and member in params:
        return params.index(member)
    if isinstance(member, sp.Symbol) and member.name in map(str, params):
        raise ModelError(
            f"two different symbols are named {member}: the one in {what} has other assumptions "
            "than the parameter. Make one Symbol and use it everywhere"
        )
    raise ModelError(f"{what} holds {member!r}, which is neither a parameter nor a position")


def read_condition(condition: Any, what: str) -> Boolean:
    if isinstance(condition, bool | np.bool_):
        raise ModelError(
            f"{what} is the Python value {condition}, as `x == 0` or `x != 0` would give. "
            "Write sp.Eq(x, 0) or sp.Ne(x, 0), or sp.true for a region that is everything"
        )
    if not isinstance(condition, Boolean) or condition.is_Symbol:
        raise ModelError(f"{what} must be a sympy condition such as x > c, not {condition!r}")
    return condition.replace(sp.Contains, lambda element, members: members.as_relational(element))


def read_cells(
    select: Mapping[Any, Any] | Sequence[Any], params: Sequence[sp.Symbol]
) -> list[tuple[Support, Boolean]]:
    """Each cell's support and region, in the order declared, with `otherwise` written out."""
    cells: list[tuple[Support, Any]] = []
    for cell in select.items() if isinstance(select, Mapping) else select:
        if not isinstance(cell, tuple | list) or len(cell) != 2:
            raise ModelError(f"a list for select holds pairs (support, condition), not {cell!r}")
        members, condition = cell
        support, what = read_support(members, params), f"the region of {members}"
        if isinstance(select, Mapping) and support in dict(cells):
            raise ModelError(
                f"the support {members} is listed twice: join its regions with |, or give select "
                "as a list of (support, condition) to keep them apart"
            )
        cells.append(
            (support, condition if condition is otherwise else read_condition(condition, what))
        )
    named = [condition for _, condition in cells if condition is not otherwise]
    if not cells or len(cells) - len(named) > 1:
        raise ModelError("select needs at least one support, and at most one may be `otherwise`")
    rest = sp.And(*(~condition for condition in named))
    return [(support, rest if region is otherwise else region) for support, region in cells]


def label(support: Support, params: Sequence[sp.Symbol]) -> str:
    names = [params[position].name for position in support[:_MOST_NAMED]]
    return "{" + ", ".join(names + ["..."] * (len(support) > _MOST_NAMED)) + "}"


def not_a_candidate(
    support: Support, candidates: Iterable[Support], params: Sequence[sp.Symbol]
) -> ModelError:
    known = [label(candidate, params) for candidate in islice(candidates, _MOST_NAMED + 1)]
    listed = ", ".join(known[:_MOST_NAMED] + ["..."] * (len(known) > _MOST_NAMED))
    return ModelError(f"{label(support, params)} is not a candidate support; they are {listed}")
