"""Turn sympy expressions into traced values, by the kernels' rules. Equal parts are done once."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
import sympy as sp
from sympy.logic.boolalg import BooleanAtom

from symcrb.compiler.codegen.functions import OF_COMPLEX, OF_REALS, logarithm
from symcrb.compiler.codegen.inverses import Inverses
from symcrb.compiler.codegen.library.arrays import Array
from symcrb.compiler.codegen.library.number import ONE, ZERO, Number, is_nan
from symcrb.compiler.codegen.library.sensitivity import Truth, chosen, compared, estimated
from symcrb.compiler.codegen.library.uncertainty import LARGEST, UNDERFLOW, error_of, with_error
from symcrb.compiler.codegen.logs import in_logs
from symcrb.compiler.codegen.members import ArrayEntries
from symcrb.compiler.codegen.request import Inexpressible
from symcrb.compiler.codegen.totals import TOTALS, SharedTotals, separated
from symcrb.compiler.kernels.matrices import InverseEntry
from symcrb.compiler.kernels.rewrite import rewrite
from symcrb.special import InverseForm, InverseTrace, Primitive, ops, stable_tails, trace
from symcrb.special.ops import EPS, INF, NAN, Real
from symcrb.special.tails.interval import IntervalWindow

_LARGEST_MULTIPLIED_POWER = 16


class Lowering:
    """Use it while a trace is being recorded. `values` gives each free symbol's traced value."""

    def __init__(
        self,
        values: Mapping[sp.Symbol, Real],
        is_singular: Callable[[sp.ImmutableMatrix], bool],
        arrays: Mapping[str, Array] = {},
        in_total: bool = False,
    ) -> None:
        self._known: dict[Any, Any] = {symbol: Number(value) for symbol, value in values.items()}
        self._inverses, self._in_total = Inverses(self, is_singular), in_total
        self._groups: dict[sp.Symbol, SharedTotals] = {}
        self._members = ArrayEntries(self, arrays)

    def inside(self, values: Mapping[sp.Symbol, Real]) -> Lowering:
        """For an integrand or a summand."""
        return Lowering(values, lambda matrix: False, in_total=True)

    def for_member(self, values: Mapping[sp.Symbol, Real]) -> Lowering:
        """For the term of a sum over members."""
        return Lowering(values, lambda matrix: False, self._members.arrays)

    def prepared(self, exprs: sp.Tuple) -> sp.Tuple:
        """The forms to ask for, if these are to share their integrals and factorisations."""
        exprs, groups = separated(stable_tails(self._members.separated(exprs)))
        self._groups.update(groups)
        self._inverses.expect(distinct_parts(exprs))
        return exprs

    def define(self, symbol: sp.Symbol, value: Real) -> None:
        self._known[symbol] = Number(value)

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
        if atom in self._members.pending:
            self._known.update(self._members.pending[atom]())
            return self._known[atom]
        if atom is sp.I:
            return Number(ZERO, ONE)
        if not atom.is_number:
            raise Inexpressible(atom, "that is not a number")
        return Number(ZERO if atom.is_zero else with_error(*_as_double(atom)))

    def _stable(self, expr: sp.Basic) -> Number:
        if (found := in_logs(expr)) is None:
            return self._direct(expr)
        form, always_holds = found
        value = self.number(form)
        if always_holds:
            return value
        return ops.select(is_nan(value.re) | ~(error_of(value.re) < INF), self._direct(expr), value)

    def _direct(self, expr: Any) -> Number:
        if isinstance(expr, InverseTrace):
            return self._inverses.trace(*expr.args)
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
        """sympy spreads a number over a sum, but (x - y) / 3 keeps digits that x/3 - y/3 loses."""
        groups: dict[sp.Expr, list[tuple[bool, sp.Expr]]] = {}
        for number, rest in sorted((t.as_coeff_Mul() for t in terms), key=_has_minus):
            groups.setdefault(abs(number), []).append((number.is_negative, rest))
        total = Number(ZERO)
        for size, members in groups.items():
            if len(members) == 1 or size == 1:
                total = self._with_terms(total, [(minus, size * rest) for minus, rest in members])
            else:
                top, bottom = self._ratio([size])
                total = total.plus(self._with_terms(Number(ZERO), members).times(top).over(bottom))
        return total

    def _with_terms(self, total: Number, terms: list[tuple[bool, sp.Expr]]) -> Number:
        for minus, term in terms:
            total = (total.minus if minus else total.plus)(self.number(term))
        return total

    def _product(self, factors: tuple[sp.Expr, ...]) -> Number:
        exponential = next(filter(_is_real_exponential, factors), None)
        others = [factor for factor in factors if factor is not exponential]
        if exponential is None or not any(factor.free_symbols for factor in others):
            return Number.over(*self._ratio(factors))
        # In two halves, an exponential leaves the range of doubles only if the product does.
        half = self.number(_unwrapped(exponential).exp).times(Number(np.float64(0.5))).exp()
        return Number.over(*self._ratio(others)).times(half).times(half)

    def _ratio(self, factors: Sequence[sp.Expr]) -> tuple[Number, Number]:
        top, bottom, negated = [], [], False
        for factor in factors:
            if factor.is_Pow and factor.exp.is_Number and factor.exp.is_negative:
                bottom.append(self._power(factor.base, -factor.exp))
            elif factor.is_Rational and max(abs(factor.p), factor.q) < 2**53:  # so 6/3 is exact
                negated ^= factor.p < 0
                top += [self.number(sp.Integer(abs(factor.p)))] * (abs(factor.p) != 1)
                bottom += [self.number(sp.Integer(factor.q))] * (factor.q != 1)
            else:
                top.append(self.number(factor))
        above, below = (reduce(Number.times, part, Number(ONE)) for part in (top, bottom))
        return Number(ZERO).minus(above) if negated else above, below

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
            args = (self._argument(sp.S(arg)) for arg in recipe.args)
            self._known[key] = estimated(recipe.algorithm, *args)
        value = self._known[key][recipe.output]
        if isinstance(expr, IntervalWindow) and expr.step and expr.order == 2:
            value = ops.select(ops.equal(value, 0), ZERO, value)  # of one count, and no underflow
        return Number(value)

    def _argument(self, expr: sp.Expr) -> Real:
        """An algorithm is traced for the constants that it is given, which must be exact."""
        if expr.is_Number and not (constant := _as_double(expr))[1]:
            return constant[0]
        return self.real(expr)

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
            result = chosen(self._truth(condition), self.number(value), result)
        return result

    def _truth(self, condition: Any) -> Truth:
        if isinstance(condition, BooleanAtom):
            return Truth(np.bool_(bool(condition)), np.bool_(not condition))
        if condition.is_Relational:
            return compared(self.real(condition.lhs), condition.rel_op, self.real(condition.rhs))
        if isinstance(condition, sp.And | sp.Or):
            join = Truth.both if isinstance(condition, sp.And) else Truth.either
            return reduce(join, map(self._truth, condition.args))
        if isinstance(condition, sp.Not):
            return self._truth(*condition.args).negated()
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


def _as_double(atom: sp.Expr) -> tuple[Real, float]:
    """The nearest one, and its error."""
    value = np.float64(np.inf if atom is sp.zoo else float(atom))
    if not atom.is_finite:
        return value, 0.0
    if np.isinf(value):
        return value, 1 / LARGEST
    is_exact = atom.is_Number and sp.Rational(atom) == sp.Rational(float(value))
    return value, 0.0 if is_exact else EPS * abs(value) + UNDERFLOW


def _has_minus(parts: tuple[sp.Expr, sp.Expr]) -> bool:
    return bool(parts[0].is_negative)


def _unwrapped(expr: sp.Expr) -> sp.Expr:
    return expr.args[0] if isinstance(expr, sp.UnevaluatedExpr) else expr


def _is_real_exponential(factor: sp.Expr) -> bool:
    return isinstance(_unwrapped(factor), sp.exp) and not factor.has(sp.I)


def _raised(base: Number, exponent: int) -> Number:
    if exponent < 2:
        return base if exponent else Number(ONE)
    root = _raised(base, exponent // 2)
    return root.times(root).times(base if exponent % 2 else Number(ONE))
