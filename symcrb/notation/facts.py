"""What is known about signs, from the stated conditions and from the branch that we are in."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from math import prod
from typing import NamedTuple

import sympy as sp
from sympy.logic.boolalg import Boolean


class Margin(NamedTuple):
    """The claim `value > 0`, or `value >= 0` if it is not strict."""

    value: sp.Expr
    strict: bool

    def negated(self) -> Margin:
        return Margin(-self.value, not self.strict)

    def condition(self) -> Boolean:
        """With no minus sign on either side."""
        terms = sp.Add.make_args(self.value)
        less = -sp.Add(*(term for term in terms if term.could_extract_minus_sign()))
        relation = (sp.Gt if self.strict else sp.Ge)(self.value + less, less)
        return relation if less.is_number or not relation.is_Relational else relation.reversed


@dataclass(frozen=True)
class Facts:
    """`spell_out` replaces named quantities by their values."""

    spell_out: Callable[[sp.Expr], sp.Expr] = field(default=lambda expr: expr, compare=False)
    known: tuple[Margin, ...] = ()

    def given(self, condition: Boolean) -> Facts:
        """Whatever is not a conjunction of inequalities is ignored, which is always safe."""
        parts = sp.And.make_args(sp.to_nnf(condition, simplify=False))
        margins = (self._reduced(margin(part)) for part in parts if is_inequality(part))
        return replace(self, known=(*self.known, *margins))

    def without(self, variables: set[sp.Symbol]) -> Facts:
        kept = (fact for fact in self.known if not fact.value.free_symbols & variables)
        return replace(self, known=tuple(kept))

    def decide(self, condition: Boolean) -> Boolean:
        """True, false, or what is left of the condition."""
        if isinstance(condition, sp.And):
            facts, kept = self, []
            for part in condition.args:
                kept.append(facts.decide(part))
                facts = facts.given(kept[-1])
            return sp.And(*kept)
        if isinstance(condition, sp.Or | sp.Not):
            return condition.func(*map(self.decide, condition.args))
        if isinstance(condition, sp.Eq | sp.Ne):
            differ = self._sign(self._reduced(Margin(condition.lhs - condition.rhs, False)).value)
            return sp.sympify(isinstance(condition, sp.Ne)) if differ else condition
        if not is_inequality(condition):
            return condition
        claim = self._reduced(margin(condition))
        if self._proves(claim) or self._proves(claim.negated()):
            return sp.sympify(self._proves(claim))
        return claim.condition() if self.spell_out(condition) == condition else condition

    def at_most(self, small: sp.Expr, large: sp.Expr) -> bool:
        return self._proves(self._reduced(Margin(large - small, False)))

    def _reduced(self, claim: Margin) -> Margin:
        """Without the factors whose sign is known."""
        factors = _factors(self.spell_out(claim.value))
        value = sp.Mul(*(self._sign(factor) or factor for factor in factors))
        if claim.strict and value.is_integer and value.is_Add:
            return Margin(value - 1, False)
        return Margin(value, claim.strict)

    def _sign(self, value: sp.Expr) -> int:
        """0 if it is unknown."""
        sign = self._sign(value.base) if value.is_Pow and value.exp.is_real else 0
        if sign > 0 or (sign and value.exp.is_Integer):
            return sign if value.exp.is_odd else 1
        if value.is_Mul and (sign := prod(map(self._sign, value.args))):
            return sign
        return next((sign for sign in (1, -1) if self._proves(Margin(sign * value, True))), 0)

    def _proves(self, claim: Margin) -> bool:
        for fact in (Margin(sp.S.Zero, False), *self.known):
            slack = claim.value - fact.value
            if slack.is_extended_positive or (
                slack.is_extended_nonnegative and fact.strict >= claim.strict
            ):
                return True
        return False


def is_inequality(condition: sp.Basic) -> bool:
    return isinstance(condition, sp.Gt | sp.Ge | sp.Lt | sp.Le)


def margin(inequality: sp.Rel) -> Margin:
    return Margin(inequality.gts - inequality.lts, isinstance(inequality, sp.Gt | sp.Lt))


@lru_cache(maxsize=4096)
def _factors(value: sp.Expr) -> tuple[sp.Expr, ...]:
    if value.has(sp.oo, -sp.oo, sp.Piecewise):
        return (value,)
    return sp.Mul.make_args(sp.factor_terms(sp.together(sp.expand_mul(value, deep=False))))
