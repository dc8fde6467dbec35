"""Cramer's rule for `u' inv(J + eps I) v`, as eps falls to zero."""

from collections.abc import Callable
from typing import NamedTuple

import sympy as sp
from sympy.polys.matrices import DomainMatrix

from symcrb.deadline import TimeLimit

_MOST_ROWS = 6


class LeadingTerm(NamedTuple):
    """`eps**order * top / bottom`. Where J is regular, `bottom` is its determinant."""

    top: sp.Expr
    bottom: sp.Expr
    order: int

    @property
    def limit(self) -> sp.Expr:
        quotient = self.top / self.bottom
        return quotient if self.order == 0 else sp.S.Zero if self.order > 0 else sp.oo * self.top


def leading_term(form: sp.Expr, vanishes: Callable[[sp.Expr], bool]) -> LeadingTerm:
    """Of an InverseForm. Its entries are not multiplied out."""
    entries = (entry for part in form.args for entry in part if not entry.is_Rational)
    stand_ins = {entry: sp.Dummy() for entry in entries}
    back = {dummy: entry for entry, dummy in stand_ins.items()}
    ring = sp.QQ[tuple(back) or (sp.Dummy(),)]
    J, u, v = (
        DomainMatrix.from_Matrix(part.applyfunc(lambda e: stand_ins.get(e, e))).convert_to(ring)
        for part in form.args
    )
    # The determinant lemma: det(A + v u') - det(A) = u' adj(A) v.
    plain, moved = ((-matrix).charpoly()[::-1] for matrix in (J, J + v * u.transpose()))

    def lowest(coefficients: list) -> tuple[int, sp.Expr]:
        written = enumerate(ring.to_sympy(c).xreplace(back) for c in coefficients)
        return next(((k, c) for k, c in written if not vanishes(c)), (len(plain), sp.S.Zero))

    above, top = lowest([a - b for a, b in zip(moved, plain, strict=True)])
    below, bottom = lowest(plain)
    return LeadingTerm(top, bottom, above - below)


def resolved(form: sp.Expr) -> sp.Expr:
    """The form's value for generic symbols, or itself if that is too much work."""

    def quotient() -> sp.Expr:
        term = leading_term(form, lambda c: sp.simplify(c) == 0)
        if term.order < 0:
            return sp.oo if form.args[1] == form.args[2] else sp.factor(term.top) * sp.oo
        return min(sp.factor(term.limit), term.limit, key=sp.count_ops)

    # One branch of a Piecewise may be singular where the others are not.
    if form.args[0].rows > _MOST_ROWS or form.has(sp.Piecewise, sp.nan, sp.oo, sp.zoo):
        return form
    value = TimeLimit.FACTORING.attempt(quotient)
    return form if value is None else value
