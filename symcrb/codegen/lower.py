"""Turn sympy expressions into traced values, by the kernels' rules. Equal parts are done once."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping
from functools import reduce
from typing import Any

import numpy as np
import sympy as sp
from sympy.logic.boolalg import BooleanAtom

from symcrb.codegen.functions import OF_COMPLEX, OF_REALS, logarithm
from symcrb.codegen.inverses import Inverses
from symcrb.codegen.library.number import ONE, ZERO, Number, is_nan
from symcrb.codegen.logs import in_logs
from symcrb.codegen.refusal import Inexpressible
from symcrb.codegen.totals import TOTALS, Group, separated
from symcrb.kernels.matrices import InverseEntry
from symcrb.kernels.rewrite import rewrite
from symcrb.special import InverseForm, Primitive, ops, stable_tails, trace
from symcrb.special.ops import NAN, Real

_RELATIONS: dict[str, Callable[[Real, Real], Real]] = {
    "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge,
    "==": ops.equal, "!=": lambda a, b: ~ops.equal(a, b),
}  # fmt: skip
_LARGEST_MULTIPLIED_POWER = 16


class Lowering:
    """Use it while a trace is being recorded. `values` gives each free symbol's traced value."""

    def __init__(
        self,
        values: Mapping[sp.Symbol, Real],
        is_singular: Callable[[sp.ImmutableMatrix], bool],
        in_total: bool = False,
    ) -> None:
        self._known: dict[Any, Any] = {symbol: Number(value) for symbol, value in values.items()}
        self._inverses, self._in_total = Inverses(self, is_singular), in_total
        self._groups: dict[sp.Symbol, Group] = {}

    def inside(self, values: Mapping[sp.Symbol, Real]) -> Lowering:
        """For an integrand or a summand."""
        return Lowering(values, lambda matrix: False, in_total=True)

    def prepared(self, exprs: sp.Tuple) -> sp.Tuple:
        """The forms to ask for, if these are to share their integrals and factorisations."""
        exprs, groups = separated(stable_tails(exprs))
        self._groups.update(groups)
        self._inverses.expect(distinct_parts(exprs))
        return exprs

    def real(self, expr: sp.Basic) -> Real:
        value = self.number(expr)
        if not value.is_real:
            raise Inexpressible(expr, "this must be real where it is used: wrap it in sympy.re")
        return value.re

    def number(self, expr: sp.Basic) -> Number:
        if expr not in self._known:
            self._known[expr] = self._atom(expr) if expr.is_Atom else self._stable(expr)
        return self._known[expr]

    def _atom(self, atom: sp.Basic) -> Number:
        if atom in self._groups:
            self._known.update(self._groups[atom].traced(self))
            return self._known[atom]
        if atom is sp.I:
            return Number(ZERO, ONE)
        if not atom.is_number:
            raise Inexpressible(atom, "that is not a number")
        return Number(np.float64(np.inf if atom is sp.zoo else float(atom)))

    def _stable(self, expr: sp.Basic) -> Number:
        if (found := in_logs(expr)) is None:
            return self._direct(expr)
        form, always_holds = found
        value = self.number(form)
        return value if always_holds else ops.select(is_nan(value.re), self._direct(expr), value)

    def _direct(self, expr: Any) -> Number:
        if (stabler := rewrite(expr)) is not None:
            return self.number(stabler)
        if expr.is_Add:
            return self._sum(expr.args)
        if expr.is_Mul:
            return self._product(expr.args)
        if expr.is_Pow:
            return self._power(*expr.args)
        if isinstance(expr, sp.Piecewise):
            return self._piecewise(expr)
        if isinstance(expr, sp.Max | sp.Min):
            extreme = ops.maximum if isinstance(expr, sp.Max) else ops.minimum
            return Number(reduce(extreme, map(self.real, expr.args)))
        if isinstance(expr, TOTALS):
            if self._in_total:
                raise Inexpressible(expr, "generated code does not nest integrals or long sums")
            return self.number(self.prepared(sp.Tuple(expr))[0])
        if isinstance(expr, InverseForm):
            return self._inverses.form(expr)
        if isinstance(expr, InverseEntry):
            return self._inverses.entry(*expr.args)
        if isinstance(expr, sp.Determinant):
            return self._inverses.determinant(expr.arg)
        return self._primitive(expr) if isinstance(expr, Primitive) else self._function(expr)

    def _sum(self, terms: tuple[sp.Expr, ...]) -> Number:
        total = Number(ZERO)
        for term in sorted(terms, key=_has_minus):
            if _has_minus(term):
                total = total.minus(self.number(sp.Mul(-term.args[0], *term.args[1:])))
            else:
                total = total.plus(self.number(term))
        return total

    def _product(self, factors: tuple[sp.Expr, ...]) -> Number:
        top, bottom, negated = [], [], False
        for factor in factors:
            if factor.is_Pow and factor.exp.is_Number and factor.exp.is_negative:
                bottom.append(self._power(factor.base, -factor.exp))
            elif factor.is_Rational and max(abs(factor.p), factor.q) < 2**53:  # so 6/3 is exact
                negated ^= factor.p < 0
                top.append(Number(np.float64(abs(factor.p))))
                bottom += [Number(np.float64(factor.q))] * (factor.q != 1)
            else:
                top.append(self.number(factor))
        product = reduce(Number.times, top, Number(ONE))
        product = Number(ZERO).minus(product) if negated else product
        return product.over(reduce(Number.times, bottom)) if bottom else product

    def _power(self, base: sp.Expr, exponent: sp.Expr) -> Number:
        value = self.number(base)
        if exponent.is_Number and abs(exponent) <= _LARGEST_MULTIPLIED_POWER:
            halves = 2 * float(exponent)
            if halves % 2 == 0 or (halves % 1 == 0 and value.is_real):
                result = _raised(value, int(abs(halves)) // 2)
                result = result.times(Number(ops.sqrt(value.re))) if halves % 2 else result
                return Number(ONE).over(result) if halves < 0 else result
        power = self.number(exponent)
        if value.is_real and power.is_real:
            return Number(trace.apply("power", value.re, power.re))
        return logarithm(value).times(power).exp()

    def _primitive(self, expr: Primitive) -> Number:
        recipe = expr.recipe()
        if recipe is None:
            lowered = expr.lowered()
            return self._function(expr) if lowered == expr else self.number(lowered)
        key = (recipe.algorithm, recipe.args)
        if key not in self._known:
            self._known[key] = recipe.algorithm(*(self.real(sp.S(arg)) for arg in recipe.args))
        return Number(self._known[key][recipe.output].value)

    def _function(self, expr: sp.Basic) -> Number:
        kind = type(expr)
        if kind not in OF_REALS and kind not in OF_COMPLEX:
            raise Inexpressible(expr, "generated code has no algorithm for that: use sc.kernel")
        args = list(map(self.number, expr.args))
        if kind in OF_REALS and all(arg.is_real for arg in args):
            return Number(OF_REALS[kind](*(arg.re for arg in args)))
        if kind not in OF_COMPLEX:
            raise Inexpressible(expr, "generated code has that for real arguments only")
        return OF_COMPLEX[kind](*args)

    def _piecewise(self, expr: sp.Piecewise) -> Number:
        result = Number(np.float64(NAN))
        for value, condition in reversed(expr.args):
            result = ops.select(self._truth(condition), self.number(value), result)
            for side in _doubtful_sides(condition):  # a comparison with NaN decides nothing
                result = result._replace(re=ops.select(is_nan(self.real(side)), NAN, result.re))
        return result

    def _truth(self, condition: Any) -> Real:
        if isinstance(condition, BooleanAtom):
            return np.bool_(bool(condition))
        if condition.is_Relational:
            return _RELATIONS[condition.rel_op](*map(self.real, condition.args))
        if isinstance(condition, sp.And | sp.Or):
            join = operator.and_ if isinstance(condition, sp.And) else operator.or_
            return reduce(join, map(self._truth, condition.args))
        if isinstance(condition, sp.Not):
            return ~self._truth(*condition.args)
        if (plainer := rewrite(condition)) is None:
            raise Inexpressible(condition, "generated code cannot test that")
        return self._truth(plainer)


def distinct_parts(expr: sp.Basic) -> Iterator[sp.Basic]:
    """Each subexpression once, in an order that does not depend on hashes."""
    seen, waiting = set(), [expr]
    while waiting:
        if (node := waiting.pop()) not in seen:
            seen.add(node)
            yield node
            waiting += reversed(node.args)


def _doubtful_sides(condition: sp.Basic) -> list[sp.Expr]:
    """Those that may be NaN. In a compound condition, the other parts may guard against that."""
    sides = condition.args if condition.is_Relational else ()
    return [side for side in sides if side.free_symbols and not side.is_polynomial()]


def _has_minus(term: sp.Expr) -> bool:
    return bool(term.is_Mul and term.args[0].is_Number and term.args[0].is_negative)


def _raised(base: Number, exponent: int) -> Number:
    if exponent < 2:
        return base if exponent else Number(ONE)
    root = _raised(base, exponent // 2)
    return root.times(root).times(base if exponent % 2 else Number(ONE))
