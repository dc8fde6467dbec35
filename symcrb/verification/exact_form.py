"""A claim's objects in exact form. A short decimal is exact; a long one counts to its digits."""

from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import Any

import mpmath
import numpy as np
import sympy as sp
from sympy.matrices.expressions.matexpr import MatrixElement
from sympy.stats.rv import RandomSymbol

from symcrb.compiler.kernels.arrays import holds_arrays
from symcrb.compiler.kernels.operations import Joint
from symcrb.errors import LimitError, ModelError
from symcrb.verification.size_limits import require_modest_size, substituted

_FEWEST_ROUNDED_DIGITS = 6
_MOST_DIGITS = 1_000
_DIGITS_OF_A_DOUBLE = range(15, 18)
Numerals = Callable[[str], sp.Expr]  # what an unsigned numeral stands for


def standard(value: Any, what: str, read: Numerals | None = None) -> Any:
    """Explicit matrices of plain symbols and exact numbers, with the derivatives taken."""
    if isinstance(value, bool | np.bool_):
        raise ModelError(
            f"{what} is the Python value {value}, as `a == b` would give. "
            "Pass the two sides separately, or write sp.Eq(a, b)"
        )
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    try:
        if isinstance(value, list | tuple | np.ndarray):  # strictly: sympy would run a string
            table = np.array(value, dtype=object)
            flat = [sp.sympify(entry, strict=True) for entry in table.flat]
            value = sp.ImmutableMatrix(len(table), table.size // len(table), flat)
        value = sp.sympify(value, strict=True)
    except (sp.SympifyError, ZeroDivisionError, TypeError):
        raise ModelError(f"{what} must be a sympy object, a number or text: {value!r}") from None
    if isinstance(value, sp.Rel):
        return value.func(*(standard(side, what, read) for side in value.args), evaluate=False)
    if isinstance(value, sp.And):
        return sp.And(*(standard(part, what, read) for part in value.args))
    require_modest_size(value)
    return without_floats(_plain(value), read or read_number)


def _plain(value: Any) -> Any:
    sealed = (node for node in value.atoms(Joint) if holds_arrays(node))
    value = value.xreplace({node: node.doit() for node in sealed})
    if isinstance(value, sp.MatrixExpr) and not isinstance(value, sp.MatrixBase):
        if not all(sp.sympify(size).is_Integer for size in value.shape):
            raise ModelError(f"{value} has a symbolic size: check the claim at a few sizes")
        value = value.as_explicit()
    value = value.replace(
        lambda node: isinstance(node, sp.Trace), lambda t: t.arg.as_explicit().trace()
    )
    value = value.replace(
        lambda node: isinstance(node, sp.Derivative), lambda d: d.doit(deep=False)
    )
    named = {rv: sp.Symbol(rv.name, real=True) for rv in value.atoms(RandomSymbol)}
    for entry in value.atoms(MatrixElement, sp.Indexed):
        if isinstance(entry.args[0], sp.MatrixSymbol | sp.IndexedBase) and all(
            index.is_Integer for index in entry.args[1:]
        ):
            named[entry] = entry_symbol(entry)
    return value.xreplace(named)


def entry_symbol(entry: sp.Indexed | MatrixElement) -> sp.Symbol:
    return sp.Symbol("_".join(map(str, entry.args)), **entry.args[0].assumptions0)


class RoundedDecimal(sp.Symbol):
    """A positive number, named by its leading digits. As a symbol, it is safe from arithmetic."""

    @property
    def typed(self) -> Fraction:
        return Fraction(Decimal(self.name))

    @property
    def interval(self) -> tuple[Fraction, Fraction]:
        """The centre and the radius of the numbers that round, or are cut off, to these digits."""
        _, digits, exponent = Decimal(self.name).as_tuple()
        unit = Fraction(10) ** int(exponent)
        computed = self.typed / 10**15 if len(digits) in _DIGITS_OF_A_DOUBLE else 0
        return self.typed + unit / 4, 3 * unit / 4 + computed


def read_number(text: str) -> sp.Expr:
    """An unsigned numeral."""
    mantissa, _, exponent = text.lower().partition("e")
    if len(text) > _MOST_DIGITS or abs(int(exponent or 0)) > _MOST_DIGITS:
        raise LimitError(f"a numeral may have {_MOST_DIGITS:,} digits, and an exponent as large")
    is_whole = "." not in mantissa.rstrip(".")
    if is_whole or len(Decimal(text).as_tuple().digits) < _FEWEST_ROUNDED_DIGITS:
        return sp.Rational(Fraction(Decimal(text)))
    return RoundedDecimal(text, positive=True)


def without_floats(expr: Any, read: Numerals = read_number) -> Any:
    return substituted(expr, {number: _read_float(number, read) for number in expr.atoms(sp.Float)})


def as_typed(expr: Any) -> Any:
    """With each rounded decimal taken at its word, as the ends of a range are."""
    expr = without_floats(expr)
    return substituted(
        expr, {number: sp.Rational(number.typed) for number in expr.atoms(RoundedDecimal)}
    )


def _read_float(number: sp.Float, read: Numerals) -> sp.Expr:
    if number.is_zero:
        return sp.S.Zero
    digits = mpmath.libmp.prec_to_dps(number._prec)
    if number._prec == 53 and 1e-300 < abs(number) < 1e300:
        text = repr(abs(float(number)))
    else:  # the last digits of a long Float may be noise from the arithmetic that made it
        text = mpmath.libmp.to_str(abs(number)._mpf_, digits - 2 * (digits > 19))
    return sp.sign(number) * read(text.removesuffix(".0"))
