"""What has no float64 form, as mpmath functions to evaluate a point at a time."""

from collections.abc import Callable
from typing import Any

import mpmath
import sympy as sp
from mpmath.libmp import NoConvergence
from sympy.core.function import AppliedUndef
from sympy.functions.combinatorial.factorials import CombinatorialFunction

from symcrb.compiler.kernels.arrays import holds_arrays
from symcrb.errors import ModelError
from symcrb.precision import MOST_EXTRA_BITS

# sympy evaluates these by mpmath's Hurwitz zeta, which is wrong from a little below this argument.
LEAST_HURWITZ_ARGUMENT = -16
_HURWITZ_ARGUMENTS = {
    sp.harmonic: slice(0, -1), sp.dirichlet_eta: slice(1, 2), sp.lerchphi: slice(2, 3)
}  # fmt: skip


def through_sympy(expr: sp.Basic) -> tuple[Callable[..., Any], list[sp.Expr]]:
    """An mpmath function, and the arguments at which it equals `expr`."""
    if (
        isinstance(expr, AppliedUndef | sp.Order | sp.Lambda)
        or not isinstance(expr, sp.Expr)
        or expr.is_Atom
    ):
        raise ModelError(f"a kernel cannot evaluate {expr}: substitute a formula for it first")
    slots: dict[sp.Expr, sp.Symbol] = {}

    def hollow(arg: sp.Basic) -> sp.Basic:
        if isinstance(arg, sp.Tuple):
            return sp.Tuple(*map(hollow, arg))
        return slots.setdefault(arg, sp.Dummy()) if arg.free_symbols else arg

    if isinstance(expr, sp.Function):
        template = expr.func(*map(hollow, expr.args))
    elif holds_arrays(expr):
        raise ModelError(f"a kernel cannot evaluate {expr}: only a Sum can run over an array")
    else:  # it may bind variables of its own
        template, slots = expr, {symbol: symbol for symbol in expr.free_symbols}

    def function(*values: Any) -> Any:
        numbers = dict(zip(slots.values(), map(_as_sympy, values), strict=True))
        for arg in template.args[_HURWITZ_ARGUMENTS.get(template.func, slice(0))]:
            if sp.re(arg.xreplace(numbers)) < LEAST_HURWITZ_ARGUMENT:
                raise NoConvergence
        try:
            value = template.xreplace(numbers)
            value = value.evalf(mpmath.mp.dps + 5)
            parts = value.as_real_imag()
        except (ValueError, ZeroDivisionError):  # `ball.apply` handles these
            raise
        except Exception as reason:  # sympy has no one way to say that it has no value
            raise ModelError(f"a kernel cannot evaluate {expr}: {reason}") from reason
        if value is sp.zoo:
            return mpmath.inf
        if not all(part.is_Number for part in parts):
            raise ModelError(f"a kernel cannot evaluate {expr}: sympy has no value for {value}")
        return value._to_mpmath(mpmath.mp.prec, allow_ints=False)

    is_gamma_ratio = isinstance(expr, CombinatorialFunction)
    return keeping_sums_exact(function) if is_gamma_ratio else function, list(slots)


def keeping_sums_exact(function: Callable[..., Any]) -> Callable[..., Any]:
    """mpmath's ratios of gamma functions round n + 1 and n - k, which may lose all of n or k."""

    def with_more_bits(*values: Any) -> Any:
        bits = sum(abs(mpmath.mag(x)) for x in values if mpmath.isnormal(x))
        if bits > MOST_EXTRA_BITS:
            raise NoConvergence
        with mpmath.extraprec(bits):
            return function(*values)

    return with_more_bits


def _as_sympy(value: Any) -> sp.Expr:
    """Orders and degrees must be integers. Large ones would set off exact arithmetic."""
    if isinstance(value, mpmath.mpc):
        return _as_sympy(value.real) + sp.I * _as_sympy(value.imag)
    if mpmath.isint(value) and abs(value) <= 1000:
        return sp.Integer(int(value))
    return sp.Float(value, precision=2 * mpmath.mp.prec)
