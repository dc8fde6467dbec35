"""Test identities at generic points, in such a way that no unit or offset can hide a term.

Three things could hide one:
- A small coefficient. The precision grows with the expression's own numbers, and at some point the
  smallest term must stand clear of the rounding.
- An exponential that has died away. Exponentials and logs are taken to a base near 1, which keeps
  their laws.
- A kink, or a function that has levelled off. It counts as a variable of its own.

The test may miss an identity, but what it finds holds for all values.
"""

import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, reduce
from itertools import cycle, islice, product
from operator import add, mul
from typing import Any, NamedTuple

import mpmath
import sympy as sp

from symcrb.compiler.kernels.binding import is_complex
from symcrb.compiler.kernels.opaque import through_sympy
from symcrb.errors import SymcrbError
from symcrb.special import ball
from symcrb.special.ball import Ball

Point = dict[sp.Symbol, float]

_USERS_ROUNDING = 1e-13  # of floats that came out of a computation in doubles
_MARGIN = 1e6  # by which the smallest term must stand above the rounding
_LEAST_BITS, _MOST_BITS = 256, 8192
_NEAR = (0, 0), (1, 0), (1, 1), (1, 0.5)  # decades above 1, and the chance of a minus sign
_FAR, _DECADES = 4, 60  # how many more points lie at any magnitude, and how far they reach
_LEVELLED = 8  # past this argument, a special function may have lost sight of it
_STEEP = 32  # the same for an exponent
_ELEMENTARY = {
    kind: getattr(mpmath, kind.__name__)
    for kind in (sp.sin, sp.cos, sp.tan, sp.cot, sp.asin, sp.acos, sp.atan, sp.arg)
} | {sp.sinc: mpmath.sinc, sp.re: mpmath.re, sp.im: mpmath.im, sp.conjugate: mpmath.conj}
_KINKS = (
    sp.Abs, sp.sign, sp.Heaviside, sp.DiracDelta, sp.Max, sp.Min, sp.Piecewise,
    sp.floor, sp.ceiling, sp.frac, sp.Mod, sp.KroneckerDelta,
)  # fmt: skip
_Z = sp.Dummy("z")


def points(symbols: Iterable[sp.Symbol]) -> Iterator[Point]:
    """Endless repeatable points near 1 that respect the assumptions. The first lies in (0, 1)."""
    ordered, generator = _ordered(symbols), random.Random(0)
    for spread, negative in cycle(_NEAR):
        yield {s: _draw(s, generator.uniform(0, spread), negative, generator) for s in ordered}


def _at_all_scales(symbols: Iterable[sp.Symbol], axes: bool) -> Iterator[Point]:
    """With `axes`, there are also points at which one symbol, or all, are huge or tiny."""
    ordered, generator = _ordered(symbols), random.Random(1)
    yield from islice(points(ordered), len(_NEAR) if ordered else 1)
    for _ in range(_FAR if ordered else 0):
        yield {s: _draw(s, generator.uniform(-_DECADES, _DECADES), 0.5, generator) for s in ordered}
    groups = [[s] for s in ordered] + [ordered] * (len(ordered) > 1) if axes else []
    for group, decades in product(groups, (_DECADES, -_DECADES)):
        yield {s: _draw(s, decades * (s in group), 0, generator) for s in ordered}


def _ordered(symbols: Iterable[sp.Symbol]) -> list[sp.Symbol]:
    return sorted(symbols, key=lambda s: (s.name, getattr(s, "dummy_index", 0)))


def _draw(symbol: sp.Symbol, decades: float, negative: float, generator: random.Random) -> float:
    size = 10 ** (decades + generator.uniform(-0.8, -0.1))
    if symbol.is_integer:
        size = 2 * round(min(size, 1e9)) + 2 * generator.randint(2, 9) + bool(symbol.is_odd)
        size += 0 if symbol.is_even is not None else generator.randint(0, 1)
    flipped = not symbol.is_nonnegative and generator.random() < negative
    return float(-size if symbol.is_nonpositive or flipped else size)


def value_at(expr: sp.Expr, point: Mapping[sp.Symbol, Any]) -> sp.Expr | None:
    """A finite number, or None where the expression has none."""
    try:
        value = sp.sympify(expr.xreplace(point)).evalf(40)
    except (ArithmeticError, TypeError, ValueError):
        return None
    parts = [value] if value.is_Number else value.as_real_imag()
    return value if value.is_number and all(p.is_Number and p.is_finite for p in parts) else None


class ProbeValues(NamedTuple):
    """Expressions at one point."""

    values: list[Ball]
    faithful: bool  # no function there has levelled off, or left the real line
    resolved: bool = False  # no term of the first, multiplied out, is lost in its rounding


def readings(exprs: Sequence[sp.Expr], rounding: bool = False) -> Iterator[ProbeValues]:
    """At each point where all have a value. `rounding` allows for that of users' own floats."""
    whole = sp.Tuple(*exprs)
    numbers = whole.atoms(sp.Rational, sp.Float)
    widest = max((max(abs(n.p), n.q).bit_length() for n in numbers if n.is_Rational), default=0)
    bits = min(_LEAST_BITS + 4 * widest, _MOST_BITS)
    for point in _at_all_scales(whole.free_symbols, any(number.is_Float for number in numbers)):
        with mpmath.workprec(bits):
            found = _Probe(point, rounding).read(exprs)
        if all(mpmath.isfinite(value) and mpmath.isfinite(error) for value, error in found.values):
            yield found


def same(left: sp.Expr, right: sp.Expr, rounding: bool = False) -> bool:
    """Whether two expressions are one function."""
    return left == right or vanishes(sp.Add(left, -right, evaluate=False), rounding)


@lru_cache(maxsize=2**12)
def vanishes(expr: sp.Expr, rounding: bool = False) -> bool:
    """Whether an expression is zero for all values."""
    if expr.is_Atom or isinstance(expr, sp.exp):
        return expr == 0 or bool(expr.is_zero)
    if expr.is_Mul:
        return any(vanishes(factor, rounding) for factor in expr.args)
    seen = confirmed = False
    for (value,), faithful, resolved in readings([expr], rounding):
        # An analytic function that is zero where it can be read is zero where it cannot.
        if not value.may_be_zero() and (faithful or not confirmed):
            return False
        seen, confirmed = seen or resolved or rounding, confirmed or faithful
    return seen


def usual_sign(expr: sp.Expr) -> int:
    """1 or -1 if it has that sign at every point, otherwise 0. That is a guess, not a proof."""
    found = (value for (value,), faithful, _ in readings([expr]) if faithful)
    signs = {int(mpmath.sign(mpmath.re(v.value))) for v in found if not v.may_be_zero()}
    return signs.pop() if len(signs) == 1 else 0


class _TooSteep(Exception):
    """An exponent is so large that the base must come closer to 1."""


class _Probe:
    """Ball arithmetic at one point, where exp(z) is taken as exp(rate z)."""

    def __init__(self, point: Point, rounding: bool) -> None:
        self.point, self.rounding, self.rate = point, rounding, ball.ONE
        self.generator = random.Random(str(list(point.values())))

    def read(self, exprs: Sequence[sp.Expr]) -> ProbeValues:
        for _ in range(16):
            self.known = {s: ball.of_number(value) for s, value in self.point.items()}
            for entry in (s for s in self.point if isinstance(s, sp.Indexed) and is_complex(s)):
                self.known[entry] = Ball(
                    mpmath.mpc(self.point[entry], self.generator.uniform(-1, 1))
                )
            self.faithful = True
            try:
                values = [self.value(expr) for expr in exprs]
                resolved = len(exprs) == 1 and values[0].error * _MARGIN <= self._least(exprs[0])
                return ProbeValues(values, self.faithful, resolved)
            except _TooSteep as steep:
                self.rate = Ball(mpmath.ldexp(self.rate.value, -steep.args[0]))
        return ProbeValues([ball.LOST] * len(exprs), False)

    def value(self, node: Any) -> Ball:
        if node not in self.known:
            self.known[node] = self._evaluated(node)
        return self.known[node]

    def _least(self, node: Any) -> Any:
        """The size of its smallest term, were it multiplied out."""
        if node.is_Add or node.is_Mul:
            return (min if node.is_Add else mpmath.fprod)(map(self._least, node.args))
        if node.is_Pow and node.exp.is_Integer and node.exp > 0:
            return self._least(node.base) ** int(node.exp)
        return mpmath.inf if (found := self.value(node)).may_be_zero() else abs(found.value)

    def _evaluated(self, node: Any) -> Ball:
        if node.is_Float:
            value = mpmath.mpf(node)
            share = _USERS_ROUNDING if self.rounding else mpmath.ldexp(1, 6 - node._prec)
            return Ball(value, abs(value) * share)
        if node is sp.E:
            return self._exp(self.value(sp.S.One))
        if node.is_Atom:
            return ball.of_number(node) if node.is_number and node.is_finite else ball.LOST
        if isinstance(node, sp.log) and isinstance(node.args[0], sp.Abs):  # it has no kink
            return self._log(self._applied(abs, self.value(node.args[0].args[0])))
        if isinstance(node, _KINKS):
            return self._stand_in()
        if isinstance(node, sp.functions.elementary.hyperbolic.HyperbolicFunction):
            return self.value(node.func(_Z).rewrite(sp.exp).xreplace({_Z: node.args[0]}))
        if not all(isinstance(arg, sp.Expr) and not arg.is_Matrix for arg in node.args):
            return self._stand_in()
        args = [self.value(arg) for arg in node.args]
        if any(map(ball.is_lost, args)):
            return ball.LOST
        if node.is_Add or node.is_Mul:
            return reduce(add if node.is_Add else mul, args)
        if node.is_Pow:
            return self._power(args[0], args[1], node.exp.is_Number)
        if isinstance(node, sp.exp | sp.log):
            return (self._exp if isinstance(node, sp.exp) else self._log)(args[0])
        if node.func in _ELEMENTARY:
            return self._applied(_ELEMENTARY[node.func], *args)
        return self._special(node, args)

    def _power(self, base: Ball, exponent: Ball, fixed: bool) -> Ball:
        if exponent == (2, 0):
            return base * base
        if not fixed and abs(exponent.value) > _STEEP:
            self.faithful = False
            return self._stand_in()
        if mpmath.re(exponent.value) < 0 and base.may_be_zero():
            return ball.LOST
        return self._applied(mpmath.power, base, exponent)

    def _exp(self, z: Ball) -> Ball:
        growth = self.rate * Ball(mpmath.re(z.value), z.error)
        if abs(growth.value) > _STEEP:
            raise _TooSteep(mpmath.mag(growth.value))
        if isinstance(z.value, mpmath.mpc):
            growth += Ball(mpmath.mpc(0, z.value.imag), z.error)
        return self._applied(mpmath.exp, growth)

    def _log(self, z: Ball) -> Ball:
        if z.may_be_zero():
            return ball.LOST
        return self._applied(mpmath.log, z) / self.rate

    def _special(self, node: sp.Expr, args: Sequence[Ball]) -> Ball:
        if self.rate.value == 1 and not any(_LEVELLED < abs(a.value) < mpmath.inf for a in args):
            try:
                function, slots = through_sympy(node)
                return self._applied(function, *map(self.value, slots))
            except (SymcrbError, ArithmeticError, TypeError, ValueError):
                pass
        self.faithful = False
        return self._stand_in()

    def _applied(self, function: Any, *args: Ball) -> Ball:
        result = ball.apply(function, args, smooth=True)
        if isinstance(result.value, mpmath.mpc):
            self.faithful &= any(isinstance(arg.value, mpmath.mpc) for arg in args)
        return result

    def _stand_in(self) -> Ball:
        return ball.of_number(self.generator.uniform(0.1, 0.9))
