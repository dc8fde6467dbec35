"""The ordinary information of many variables that are alike.

It is derived once for their family, in its own arguments. The chain rule and the sum over the
variables are then left to linear algebra.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
import sympy as sp

from symcrb.algebra.matrices import symmetric
from symcrb.compiler.matrices.calculus import slope
from symcrb.compiler.matrices.expressions import Matrix, adjoint
from symcrb.compiler.matrices.listed import AlikeEntries, Form, Listed
from symcrb.compiler.matrices.node import TraceTable, trace
from symcrb.deadline import kept
from symcrb.errors import NoFormulaError
from symcrb.model.alike import Alike, Family, SharedLaw, apart, variable_of
from symcrb.model.matrix_gaussian import written_traces
from symcrb.model.names import Names
from symcrb.model.observation import Observation
from symcrb.moments.formula.unsolved import is_closed

Unknowns = tuple[sp.Symbol, ...]
Derive = Callable[[Sequence[Observation], sp.Basic, bool], Any]  # `Conditioned`, which calls this
_LONGEST_BRIEF = 64  # a list whose sum users see term by term


def shared_information(
    observations: Iterable[Observation], unknowns: Unknowns, derive: Derive
) -> tuple[sp.ImmutableMatrix, list[Observation]]:
    """That of the variables that can be taken together; and the observations that are left."""
    others, shared = apart(observations)
    forms, count = [], 0
    for law, members in shared.items():
        try:
            weights, slopes = _chain(law, unknowns, derive)
        except NoFormulaError:
            others += members
            continue
        forms.append((_rows_of(law, members, count), weights * slopes, slopes))
        count += len(members)
    size = len(unknowns)
    return _total(forms, count, size) if forms else sp.ImmutableMatrix.zeros(size), others


def _rows_of(law: SharedLaw, members: Sequence[Alike], first: int) -> AlikeEntries:
    places, which = first + np.arange(len(members)), np.array([each.row for each in members])
    return AlikeEntries(law.members.slots, law.members.rows, places, which)


def _chain(law: SharedLaw, unknowns: Unknowns, derive: Derive) -> tuple[sp.Matrix, sp.Matrix]:
    """The information in those arguments that have unknowns, and their gradients."""
    stand_ins = tuple(
        arg if arg.is_number else sp.Symbol(f"argument {k}", **_facts(arg))
        for k, arg in enumerate(law.arguments)
    )
    moving = [k for k, arg in enumerate(law.arguments) if arg.has(*unknowns)]
    weights, twins = _of_family(law.family, stand_ins, tuple(moving), derive)
    rule = {twins[s]: arg for s, arg in zip(stand_ins, law.arguments, strict=True) if s in twins}
    slopes = sp.Matrix(
        len(moving), len(unknowns), lambda k, p: slope(law.arguments[moving[k]], unknowns[p])
    )
    return sp.Matrix(weights.xreplace(rule)), slopes


def _facts(argument: sp.Expr) -> dict[str, bool]:
    return (
        {"integer": True, "positive": True}
        if argument.is_integer and argument.is_positive
        else {"real": True}
    )


@partial(kept, size=64)
def _of_family(
    family: Family, given: tuple[sp.Expr, ...], moving: tuple[int, ...], derive: Derive
) -> tuple[sp.ImmutableMatrix, dict[sp.Symbol, sp.Symbol]]:
    variable = variable_of(family, "x", given)
    names = Names().including(variable.inputs, variable.positive)
    law = derive([variable.read(names)], sp.true, True)
    weights = law.information(tuple(names.twins[given[k]] for k in moving))
    if law.provisos or not is_closed(weights):
        raise NoFormulaError("the family's information has no closed form")
    return weights, dict(names.twins)


def _total(
    forms: Sequence[tuple[AlikeEntries, sp.Matrix, sp.Matrix]], count: int, size: int
) -> sp.ImmutableMatrix:
    layout = Listed.of_forms(count, 1, [Form(sp.S.Zero, members) for members, *_ in forms])
    _, weighted, slopes = zip(*forms, strict=True)
    arguments = range(max(each.rows for each in slopes))

    def column(tables: Sequence[sp.Matrix], k: int, p: int) -> Matrix:
        templates = [table[k, p] if k < table.rows else sp.S.Zero for table in tables]
        is_zero = all(template == 0 for template in templates)
        return sp.ZeroMatrix(count, 1) if is_zero else layout.with_templates(templates)

    pairs = [(i, j) for j in range(size) for i in range(j + 1)]
    scalars = [
        sum(
            (trace(1, adjoint(column(slopes, k, i)), column(weighted, k, j)) for k in arguments), ()
        )
        for i, j in pairs
    ]
    table = TraceTable(scalars, partial(written_traces, scalars), count <= _LONGEST_BRIEF)
    upper = dict(zip(pairs, table.values(), strict=True))
    return symmetric(size, lambda i, j: upper[i, j])
