"""Rewrite a condition on one variable in terms of thresholds, which may be symbolic."""

from functools import reduce
from math import gcd

import sympy as sp
from sympy.logic.boolalg import Boolean

from symcrb.algebra.kinks import cases, first_kink
from symcrb.algebra.terms import depends, polynomial, tidy
from symcrb.errors import NoFormulaError
from symcrb.special.rounding import Ceiling, Floor

# Increasing functions: the inverse, and the range.
_INCREASING = {
    sp.exp: (sp.log, 0, sp.oo),
    sp.log: (sp.exp, -sp.oo, sp.oo),
    sp.sinh: (sp.asinh, -sp.oo, sp.oo),
    sp.asinh: (sp.sinh, -sp.oo, sp.oo),
    sp.tanh: (sp.atanh, -1, 1),
    sp.atanh: (sp.tanh, -sp.oo, sp.oo),
    sp.atan: (sp.tan, -sp.pi / 2, sp.pi / 2),
    sp.erf: (sp.erfinv, -1, 1),
}


class Above(Boolean):
    """The variable is at or above `args[0]`, which is an integer if the variable is."""

    def __new__(cls, threshold: sp.Expr) -> Boolean:
        if threshold.is_infinite:
            return sp.true if threshold == -sp.oo else sp.false
        return sp.Basic.__new__(cls, threshold)


def thresholds(condition: Boolean, x: sp.Expr, discrete: bool) -> Boolean:
    """The same condition with x only inside `Above`. Each side must be real wherever x lies."""
    return _InequalitySolver(x, discrete).condition(condition)


class _InequalitySolver:
    def __init__(self, x: sp.Expr, discrete: bool) -> None:
        self.x, self.discrete = x, discrete

    def condition(self, condition: Boolean) -> Boolean:
        if not depends(condition, self.x):
            return condition
        if not isinstance(condition, sp.Rel):
            if not isinstance(condition, sp.logic.boolalg.BooleanFunction):
                raise NoFormulaError(f"{condition} is not made of inequalities")
            return condition.func(*map(self.condition, condition.args))
        gap, zero = condition.lhs - condition.rhs, sp.S.Zero
        if isinstance(condition, sp.Eq | sp.Ne):
            equal = self.above(gap, zero, False) & ~self.above(gap, zero, True)
            return equal if isinstance(condition, sp.Eq) else ~equal
        if isinstance(condition, sp.Gt | sp.Ge):
            return self.above(gap, zero, isinstance(condition, sp.Gt))
        return self.below(gap, zero, isinstance(condition, sp.Lt))

    def below(self, g: sp.Expr, level: sp.Expr, strict: bool) -> Boolean:
        return ~self.above(g, level, not strict)

    def above(self, g: sp.Expr, level: sp.Expr, strict: bool) -> Boolean:
        """`g > level`, or `g >= level`."""
        x = self.x
        if not depends(g, x):
            return g > level if strict else g >= level
        if g == x:
            if self.discrete and not level.is_infinite:
                level = Floor(level) + 1 if strict else Ceiling(level)
            return Above(level)
        shift, g = g.as_independent(x, as_Add=True)
        if shift != 0:
            return self.above(g, level - shift, strict)
        scale, g = g.as_independent(x, as_Add=False)
        if scale != 1:
            return self._scaled(scale, g, level, strict)
        if isinstance(g, sp.Abs):
            return self.above(g.args[0], level, strict) | self.below(g.args[0], -level, strict)
        if g.func in _INCREASING:
            inverse, lo, hi = _INCREASING[g.func]
            ends = ((-sp.oo, level <= lo), (sp.oo, level >= hi))
            within = [end for end in ends if end[1] is not sp.false]
            return self.above(g.args[0], sp.Piecewise(*within, (inverse(level), True)), strict)
        if isinstance(g, sp.floor | sp.ceiling):
            least = sp.floor(level) + 1 if strict else sp.ceiling(level)
            rounds_up = isinstance(g, sp.ceiling)
            return self.above(g.args[0], least - int(rounds_up), rounds_up)
        if g.is_Pow:
            return self._power(g.base, g.exp, level, strict)
        if (kink := first_kink(g, x)) is not None:
            options = (
                self.condition(where) & self.above(g.xreplace({kink: value}), level, strict)
                for where, value in cases(kink)
            )
            return sp.Or(*options)
        return self._sum_or_product(g, level, strict)

    def _scaled(self, scale: sp.Expr, g: sp.Expr, level: sp.Expr, strict: bool) -> Boolean:
        options = [sp.Eq(scale, 0) & self.above(sp.S.Zero, level, strict)]
        if not scale.is_nonpositive:
            options.append((scale > 0) & self.above(g, tidy(level / scale), strict))
        if not scale.is_nonnegative:
            options.append((scale < 0) & self.below(g, tidy(level / scale), strict))
        return sp.Or(*options)

    def _power(self, base: sp.Expr, power: sp.Expr, level: sp.Expr, strict: bool) -> Boolean:
        if depends(power, self.x) and base.is_positive and not depends(base, self.x):
            return self.above(sp.exp(power * sp.log(base), evaluate=False), level, strict)
        if power.is_negative and not depends(power, self.x):
            divisor, zero, one = base**-power, sp.S.Zero, sp.S.One
            over_positive = self.below(level * divisor, one, strict)
            if not power.is_odd:
                return over_positive
            positive = self.above(base, zero, True)
            over_negative = self.above(level * divisor, one, strict)
            return (positive & over_positive) | (~positive & over_negative)
        if depends(power, self.x) or not power.is_positive:
            raise NoFormulaError(f"{base**power} has no inverse that could be written down")
        if power.is_odd:
            return self.above(base, sp.sign(level) * sp.Abs(level) ** (1 / power), strict)
        root = sp.Max(level, 0) ** (1 / power)
        size = sp.Abs(base, evaluate=False) if power.is_even is not False else base
        beyond = self.above(size, root, strict)
        return (level < 0) | beyond if self.discrete else beyond

    def _sum_or_product(self, g: sp.Expr, level: sp.Expr, strict: bool) -> Boolean:
        if (solved := self._polynomial(g, level, strict)) is not None:
            return solved
        product = g if g.is_Mul and level == 0 else sp.factor(g - level)
        factors = [factor for factor in sp.Mul.make_args(product) if depends(factor, self.x)]
        if len(factors) < 2 and not factors[0].is_Pow:
            raise NoFormulaError(f"{sp.Eq(g, level)} has no solution that could be written down")
        return self._signs(product, strict)

    def _signs(self, product: sp.Expr, strict: bool) -> Boolean:
        """`product > 0`, or `product >= 0`, from the signs of its factors."""
        positive, negative = sp.true, sp.false
        for factor in sp.Mul.make_args(product):
            up, down = self.above(factor, sp.S.Zero, True), self.below(factor, sp.S.Zero, True)
            positive, negative = (
                (positive & up) | (negative & down),
                (positive & down) | (negative & up),
            )
        return positive if strict else ~negative

    def _polynomial(self, g: sp.Expr, level: sp.Expr, strict: bool) -> Boolean | None:
        """For a polynomial in x, or in one function of x."""
        inner = {node for node in g.atoms(sp.Function) if depends(node, self.x)} or {self.x}
        if len(inner) > 1:
            return None
        y, stand_in = inner.pop(), sp.Dummy(real=True)
        found = polynomial((g - level).xreplace({y: stand_in}), stand_in)
        if found is None or any(depends(coefficient, self.x) for coefficient in found):
            return None
        step = reduce(gcd, (k for k, coefficient in enumerate(found) if coefficient != 0), 0) or 1
        y, found = y**step, found[::step]
        if len(found) < 3:
            return None if y == g else self.above(sum(found[1:]) * y, -found[0], strict)
        if len(found) == 3 and found[2].is_nonzero:
            constant, linear, square = found
            centre = tidy(-linear / (2 * square))
            level = tidy(square * centre**2 - constant)
            return self.above(square * (y - centre) ** 2, level, strict)
        if not all(coefficient.is_Rational for coefficient in found):
            return None
        roots = sp.Poly(found[::-1], stand_in).real_roots()
        factors = [y - (root.evalf(40) if root.has(sp.CRootOf) else root) for root in roots]
        return self._signs(sp.sign(found[-1]) * sp.Mul(*factors), strict)
