"""Give shorthands to the parts of a formula that repeat, or that would not fit on a line."""

from collections import Counter
from functools import partial
from typing import Any

import sympy as sp

from symcrb.notation.glossary import Glossary
from symcrb.notation.layout import LINE, width
from symcrb.notation.nodes import Equation, entrywise, is_calculation, is_name, nodes

_LEAST_SAVING = 16  # characters; a shorthand costs its reader a line
_LONGEST_PLAIN = 60  # operations and operands in a formula that needs no shorthands
_NAME = 4
_MOST_FACTORS = 8  # in a product of names; half of a shorter one would mean nothing


def shorten(value: Any, glossary: Glossary) -> Any:
    """Only a sum, or a list of conditions, is left wider than a line: they can be broken."""
    for node in nodes(value, is_calculation):
        if node.is_Pow and node.base.is_Add and not node.exp.is_integer and _is_long(node.base):
            glossary.name("shorthand", node.base)  # what stands under a root tends to come back
    return entrywise(partial(_breakable, glossary=glossary), _without_repeats(value, glossary))


def without_lone_shorthands(steps: list[list[Equation]], glossary: Glossary) -> list[sp.Expr]:
    """Put back, in place, the shorthands that are used only once and fit there; and list them."""
    rows = [row for step in steps for row in step]
    uses = Counter(node for _, value in rows for node in sp.preorder_traversal(value))
    dropped = []
    for name in (name for name in glossary.shorthands.values() if uses[name] == 1):
        everywhere = ((step, i, row) for step in steps for i, row in enumerate(step))
        places = [(step, i) for step, i, row in everywhere if sp.Tuple(*row).has_xfree({name})]
        if name not in glossary.definitions or len(places) != 2:
            continue
        (home, at), (step, i) = places
        value = step[i].value.xreplace({name: home[at].value})
        entries = value if value.is_Matrix else sp.Add.make_args(value) if value.is_Add else [value]
        if not home[at].value.is_Piecewise and max(map(width, entries)) <= LINE:
            step[i] = Equation(step[i].label, value)
            dropped.append(home.pop(at).label)
    return dropped


def _is_long(expr: sp.Expr) -> bool:
    return sp.count_ops(expr) > 3


def _without_repeats(value: Any, glossary: Glossary) -> Any:
    for part, name in glossary.shorthands.items():  # in order: a later one may hold an earlier
        if part != value and name not in glossary.being_defined:
            value = value.xreplace({part: name, -part: -name} if part.is_Add else {part: name})
    while True:
        counts: Counter[sp.Basic] = Counter()
        for entry in dict.fromkeys(value) if value.is_Matrix else [value]:
            _count(entry, counts)
        savings = {
            part: (times - 1) * (width(part) - _NAME)
            for part, times in counts.items()
            if is_calculation(part) and part.free_symbols and sp.count_ops(part) > 1
        }
        if counts.total() <= _LONGEST_PLAIN or max(savings.values(), default=0) < _LEAST_SAVING:
            return value
        best = max(savings, key=savings.__getitem__)
        value = value.xreplace({best: glossary.name("shorthand", best)})


def _count(expr: sp.Basic, counts: Counter[sp.Basic]) -> None:
    counts[expr] += 1
    if expr.is_Piecewise or is_calculation(expr):
        for part in [case.expr for case in expr.args] if expr.is_Piecewise else expr.args:
            _count(part, counts)


def _breakable(expr: sp.Basic, glossary: Glossary) -> sp.Basic:
    if expr.is_Piecewise:
        room = max(LINE - 10 - max(width(case.cond) for case in expr.args), LINE / 3)
        return sp.Piecewise(*((_fitted(v, room, glossary), where) for v, where in expr.args))
    if isinstance(expr, sp.Integral | sp.Sum):
        room = max(LINE - width(expr) + width(expr.function), LINE / 3)
        return expr.func(_fitted(expr.function, room, glossary), *expr.limits)
    if expr.is_Add or isinstance(expr, sp.And | sp.Or):
        return expr.func(*(_fitted(part, LINE - 6, glossary) for part in expr.args))
    return _fitted(expr, LINE, glossary)


def _fitted(expr: sp.Basic, room: float, glossary: Glossary) -> sp.Basic:
    """No wider than `room`, if shorthands can make it so, and with no cases inside."""
    name = partial(glossary.name, "shorthand")
    expr = expr.xreplace({n: name(n) for n in nodes(expr, is_calculation) if n.is_Piecewise})
    if isinstance(expr, sp.And | sp.Or):
        return expr.func(*(_fitted(part, room / len(expr.args), glossary) for part in expr.args))
    while width(expr) > room and (is_calculation(expr) or expr.is_Relational):
        if expr.is_Add:
            return name(expr)
        part = _widest_part(expr)
        if part is None and not (expr.is_Mul and len(expr.args) > _MOST_FACTORS):
            break
        if part is None:
            half = len(expr.args) // 2
            shorter = name(sp.Mul(*expr.args[:half])) * sp.Mul(*expr.args[half:])
        else:
            shorter = expr.xreplace({part: name(part)})
        if shorter == expr:
            break
        expr = shorter
    return expr


def _widest_part(expr: sp.Basic) -> sp.Basic | None:
    """The widest operand that is worth a name. A power gives its base, so as to stay a power."""
    operands = (arg.base if arg.is_Pow and arg.exp.is_Number else arg for arg in expr.args)
    parts = [part for part in operands if not is_name(part) and width(part) > 2 * _NAME]
    return max(parts, key=width, default=None)
