"""A small `InverseForm` as a quotient that has its value where the matrix is singular too."""

import sympy as sp

from symcrb.algebra.admissible import Admissible, Root
from symcrb.algebra.fractions import factored_forms, lowest_terms
from symcrb.algebra.probe import same, vanishes
from symcrb.special import InverseForm
from symcrb.special.cramer import leading_term

_MOST_ROWS, _LONGEST = 4, 60  # and operations in the quotient
_MONOTONE = sp.gamma, sp.polygamma, sp.besseli


class _Undecided(Exception):
    """It is too long, or it is not known what happens where it is singular."""


def as_quotient(form: InverseForm, admissible: Admissible) -> sp.Expr:
    """Or the form itself. Sums over data stay in it, since their determinant would cancel."""
    if form.args[0].rows > _MOST_ROWS or form.has(sp.Piecewise, sp.Sum, sp.Integral, sp.Float):
        return form
    try:
        quotient = _exact(form, admissible)
    except _Undecided:
        return form
    return quotient if sp.count_ops(quotient) <= _LONGEST and quotient is not sp.oo else form


def _exact(form: sp.Expr, admissible: Admissible) -> sp.Expr:
    if not isinstance(form, InverseForm):
        return form
    term = leading_term(form, vanishes)
    top, bottom = (_numerator(part) for part in term[:2])
    if term.order < 0:
        value, critical = sp.oo if form.args[1] == form.args[2] else sp.zoo, top
    elif forms := factored_forms(term.limit):
        value, critical = admissible.oriented(forms[0]), bottom
    else:
        raise _Undecided
    cases = []
    for factor, root in admissible.zeros(critical, edges=True):
        if root is None and factor.has(*_MONOTONE) and not factor.has(sp.sin, sp.cos):
            continue  # the determinant cannot change sign, and these do not just touch zero
        if root is None:
            # A regular matrix's determinant is a pole, unless the numerator can vanish with it.
            if term.order != 0 or admissible.zeros(top, edges=False):
                raise _Undecided
        elif not (there := _at(form, root)).has(sp.zoo, sp.nan):
            special = _exact(there, admissible)
            if not _agree(value, special, root, admissible):
                cases.append((special, sp.Eq(factor, 0) if factor.is_Atom else _equation(root)))
    if cases and any(each.has(sp.zoo) for each in (value, *(special for special, _ in cases))):
        raise _Undecided  # the sign of an infinite covariance
    return sp.Piecewise(*cases, (value, True))


def _numerator(expr: sp.Expr) -> sp.Expr:
    if (fraction := lowest_terms(expr)) is None:
        raise _Undecided
    return sp.numer(fraction)


def _at(form: InverseForm, root: Root) -> sp.Expr:
    return InverseForm(*(part.xreplace(root) for part in form.args))


def _equation(root: Root) -> sp.Eq:
    return sp.Eq(*next(iter(root.items())))


def _agree(value: sp.Expr, special: sp.Expr, root: Root, admissible: Admissible) -> bool:
    if value.is_infinite and value.is_Atom:
        return special == value
    above, below = (part.xreplace(root) for part in sp.fraction(value))
    if vanishes(below):
        return special in (sp.oo, sp.zoo) and not admissible.zeros(above, edges=False)
    return not special.has(sp.oo, sp.zoo, sp.Piecewise) and same(above / below, special)
