"""Real and imaginary parts of an expression whose symbols are all real, unless they are arrays."""

from functools import reduce

import sympy as sp

from symcrb.algebra.probe import vanishes
from symcrb.compiler.kernels.binding import is_complex

Parts = tuple[sp.Expr, sp.Expr]


def may_be_complex(expr: sp.Basic) -> bool:
    """Whether it has the imaginary unit, or an entry of a complex array other than by its parts."""
    if expr.has(sp.I):
        return True
    if not (entries := list(filter(is_complex, expr.atoms(sp.Indexed)))):
        return False
    halves = {half(entry): sp.Dummy() for entry in entries for half in (sp.re, sp.im)}
    return bool(expr.xreplace(halves).has(*entries))


def parts(expr: sp.Expr) -> Parts:
    """Unlike `as_real_imag`, it never gives a root of something real an angle."""
    if not may_be_complex(expr):
        return expr, sp.S.Zero
    if isinstance(expr, sp.Indexed):
        return sp.re(expr), sp.im(expr)
    if isinstance(expr, sp.Sum):
        real, imaginary = (
            expr.func(p, *expr.limits) if p != 0 else p for p in parts(expr.function)
        )
        return real, imaginary
    if expr.is_Add:
        real, imaginary = zip(*map(parts, expr.args), strict=True)
        return sp.Add(*real), sp.Add(*imaginary)
    if expr.is_Mul:
        several = sum(isinstance(factor, sp.exp) for factor in expr.args) > 1
        joined = sp.powsimp(expr, combine="exp") if several else expr
        return reduce(_times, map(parts, sp.Mul.make_args(joined)))
    if expr.is_Pow and expr.exp.is_Integer:
        a, b = parts(expr.base)
        factor = (a, b) if expr.exp > 0 else (a / (a**2 + b**2), -b / (a**2 + b**2))
        return (a**expr.exp, b) if b == 0 else reduce(_times, [factor] * abs(int(expr.exp)))
    if not (expr.is_Function or expr.is_Pow):
        return expr.as_real_imag()
    pairs = [parts(arg) for arg in expr.args]
    (a, b), zero = pairs[0], sp.S.Zero
    if isinstance(expr, sp.re | sp.im | sp.conjugate):
        return {sp.re: (a, zero), sp.im: (b, zero), sp.conjugate: (a, -b)}[expr.func]
    if isinstance(expr, sp.Abs | sp.arg):
        return sp.sqrt(a**2 + b**2) if isinstance(expr, sp.Abs) else sp.atan2(b, a), zero
    if all(is_nothing(imaginary) for _, imaginary in pairs):
        return expr.func(*(real for real, _ in pairs)), zero
    if isinstance(expr, sp.exp):
        return sp.exp(a) * sp.cos(b), sp.exp(a) * sp.sin(b)
    return expr.as_real_imag()


def is_nothing(imaginary: sp.Expr) -> bool:
    return vanishes(imaginary, rounding=True) or sp.expand(imaginary) == 0


def _times(left: Parts, right: Parts) -> Parts:
    (a, b), (c, d) = left, right
    return a * c - b * d, a * d + b * c
