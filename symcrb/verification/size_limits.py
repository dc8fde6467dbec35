"""Build expressions, but refuse those for which sympy would work out an enormous number.

A time limit is no help there: one multiplication of huge integers cannot be interrupted.
"""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import mpmath
import sympy as sp

from symcrb.errors import LimitError

MOST_DIGITS, MOST_OPERATIONS = 30_000, 200_000
_MOST_BITS = MOST_DIGITS * 10 // 3
_LARGEST_EXPONENT = 10**15
_LARGEST_COUNT = 5_000
_COUNTING = (
    sp.factorial, sp.gamma, sp.loggamma, sp.binomial, sp.beta,
    sp.lowergamma, sp.uppergamma, sp.polygamma, sp.zeta,
)  # fmt: skip


def build(function: Callable[..., Any], *args: Any) -> Any:
    if function is sp.Pow:
        _require_modest_power(*args)
    elif function is sp.exp:
        _require_modest_power(sp.E, *args)
    elif function in _COUNTING and any(a.is_Rational and abs(a) > _LARGEST_COUNT for a in args):
        raise LimitError(f"a number given to {function.__name__} may be at most {_LARGEST_COUNT:,}")
    result = function(*args)
    if isinstance(result, sp.Expr) and not result.is_Matrix:
        _require(all(_bits(number) <= _MOST_BITS for number in _coefficients(result)))
    return result


def substituted(expr: Any, rule: Mapping[Any, Any]) -> Any:
    """`expr.xreplace(rule)`, within the limits, and leaving bound variables alone."""

    @cache
    def visit(node: Any) -> Any:
        if node in rule:
            return rule[node]
        if isinstance(node, sp.MatrixBase):
            return node.applyfunc(visit)
        if bound := rule.keys() & set(getattr(node, "bound_symbols", ())):
            node = node.as_dummy() if bound & node.free_symbols else node
            return substituted(node, {key: rule[key] for key in rule if key in node.free_symbols})
        args = tuple(map(visit, node.args))
        return node if args == node.args else build(node.func, *args)

    return visit(expr) if rule else expr


def require_modest_size(value: Any) -> None:
    """Definitions that build on each other can double a formula each time."""

    @cache
    def size(node: sp.Basic) -> int:
        return 1 + sum(map(size, node.args))

    if isinstance(value, sp.Basic) and size(value) > MOST_OPERATIONS:
        raise LimitError(f"written out, a claim may have at most {MOST_OPERATIONS:,} operations")


def is_expandable(expr: Any) -> bool:
    """Whether multiplying it out needs only ordinary numbers."""
    powers = (power for power in expr.atoms(sp.Pow) if power.base != sp.E)
    logs = (power for power in expr.atoms(sp.exp) if power.has(sp.log))
    return all(abs(n.p) <= 200 for power in (*powers, *logs) for n in power.exp.atoms(sp.Rational))


def has_modest_powers(expr: Any, numbers: Any) -> bool:
    """Whether its powers stay within the limit, with any of these numbers put into their bases."""
    powers = [power for power in expr.atoms(sp.Pow) if not power.base.is_number]
    parts = sp.Tuple(*numbers, *(power.base for power in powers))
    bits = max(map(_bits, parts.atoms(sp.Rational)), default=0)
    exponents = (k for power in powers for k in power.exp.atoms(sp.Rational))
    return all(max(abs(k.p), k.q) * bits <= 10 * _MOST_BITS for k in exponents)


def as_rational(number: sp.Expr, digits: int) -> sp.Rational | None:
    """Exactly or to that many digits. None unless it is real, and of modest size."""
    if number.is_Rational:
        return number
    rounded = number.evalf(digits)
    is_modest = rounded.is_Float and abs(mpmath.mag(rounded)) <= _MOST_BITS
    return sp.Rational(rounded) if is_modest or rounded == 0 else None


def _coefficients(expr: sp.Expr) -> list[sp.Rational]:
    return [k for term in sp.Add.make_args(expr) if (k := term.as_coeff_Mul()[0]).is_Rational]


def _bits(number: sp.Expr) -> int:
    return max(abs(number.p), number.q).bit_length() - 1 if number.is_Rational else 0


def _require_modest_power(base: sp.Expr, exponent: sp.Expr) -> None:
    raised = [base, *exponent.atoms(sp.log)]  # exp(k log 9) becomes 9^k
    bits = sum(_bits(number) for part in raised for number in part.atoms(sp.Rational))
    coefficients = _coefficients(exponent)
    _require(all(abs(k.p) * bits <= _MOST_BITS for k in coefficients))
    # sympy clears a root from a denominator by raising it to nearly the root's order.
    _require(all(k.q * bits <= 10 * _MOST_BITS for k in coefficients))
    if exponent.is_number and (size := abs(exponent.evalf(3))).is_Float:
        _require(size <= _LARGEST_EXPONENT)


def _require(modest: bool) -> None:
    if not modest:
        raise LimitError(
            f"the claim holds a number or a power past the limit of {MOST_DIGITS:,} digits: "
            "compare logarithms instead"
        )
