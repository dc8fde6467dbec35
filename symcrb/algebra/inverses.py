"""A small `InverseForm` as a quotient that has its value where the matrix is singular too."""

import sympy as sp

from symcrb.algebra.admissible import Admissible, Root
from symcrb.algebra.fractions import arithmetic_parts, factored_forms, is_arithmetic, lowest_terms
from symcrb.algebra.probe import same, vanishes
from symcrb.special import InverseForm, Primitive
from symcrb.special.cramer import leading_term

_MOST_ROWS, _LONGEST = 4, 60  # and operations in the quotient
_MONOTONE = sp.gamma, sp.polygamma, sp.besseli


class _Undecided(Exception):
    """It is too long, or it is not known what happens where it is singular."""


def as_quotient(form: InverseForm, admissible: Admissible) -> sp.Expr:
    """Or the form itself, where a determinant of sums over data, or of moments, would cancel."""
    if form.args[0].rows > _MOST_ROWS or form.has(sp.Piecewise, sp.Sum, sp.Integral, sp.Float):
        return form
    parts = (node for matrix in form.args for entry in matrix for node in arithmetic_parts(entry))
    moments = [node for node in parts if not is_arithmetic(node) and node.has(Primitive)]
    # Moments factor out of a determinant only beside the sums of powers of a sample's index.
    if moments and not any(total.is_integer for total in form.atoms(sp.Add)):
        return form
    hidden = {m: sp.Dummy(real=True, positive=m.is_positive) for m in sp.ordered(set(moments))}
    try:
        quotient = _exact(_at(form, hidden), admissible)
    except _Undecided:
        return form
    cancels = any(node.has(*hidden.values()) for node in quotient.atoms(sp.Add, sp.Eq))
    if cancels or sp.count_ops(quotient) > _LONGEST or quotient is sp.oo:
        return form
    return quotient.xreplace({dummy: moment for moment, dummy in hidden.items()})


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
                cases.append((special, sp.Eq(*next(iter(root.items())))))
            elif special is sp.oo:
                value = _rising(value, root, admissible)
    if cases and any(each.has(sp.zoo) for each in (value, *(special for special, _ in cases))):
        raise _Undecided  # the sign of an infinite covariance
    return sp.Piecewise(*cases, (value, True))


def _numerator(expr: sp.Expr) -> sp.Expr:
    if (fraction := lowest_terms(expr)) is None:
        raise _Undecided
    return sp.numer(fraction)


def _at(form: InverseForm, root: Root) -> sp.Expr:
    return InverseForm(*(part.xreplace(root) for part in form.args))


def _rising(variance: sp.Expr, pole: Root, admissible: Admissible) -> sp.Expr:
    """With a modulus, if dividing by zero at this pole might give minus infinity."""
    factors = sp.Mul.make_args(variance)
    there = [factor.xreplace(pole) for factor in factors if not factor.atoms(sp.Dummy)]
    if not any(admissible.may_be_negative(f) for f in there if not f.has(sp.zoo, sp.oo)):
        return variance
    plain, signed = sp.sift(factors, lambda factor: bool(factor.is_nonnegative), binary=True)
    top, bottom = (
        sp.Abs(part, evaluate=False) if part != 1 else 1 for part in sp.fraction(sp.Mul(*signed))
    )
    return sp.Mul(*plain) * top / bottom


def _agree(value: sp.Expr, special: sp.Expr, root: Root, admissible: Admissible) -> bool:
    if value.is_infinite and value.is_Atom:
        return special == value
    above, below = (part.xreplace(root) for part in sp.fraction(value))
    if vanishes(below):
        return special in (sp.oo, sp.zoo) and not admissible.zeros(above, edges=False)
    return not special.has(sp.oo, sp.zoo, sp.Piecewise) and same(above / below, special)
