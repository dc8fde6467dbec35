"""Decimals in a claim: a short one is exact, and a long one counts to the digits typed."""

from decimal import Decimal
from fractions import Fraction
from typing import Any

import mpmath
import sympy as sp

from symcrb.errors import LimitError
from symcrb.verification.growth import substituted

_FEWEST_ROUNDED_DIGITS = 6
_MOST_DIGITS = 1_000
_DIGITS_OF_A_DOUBLE = range(15, 18)


class Rounded(sp.Symbol):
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
    return Rounded(text, positive=True)


def without_floats(expr: Any) -> Any:
    return substituted(expr, {number: _read_float(number) for number in expr.atoms(sp.Float)})


def as_typed(expr: Any) -> Any:
    """With each rounded decimal taken at its word, as the ends of a range are."""
    expr = without_floats(expr)
    return substituted(expr, {number: sp.Rational(number.typed) for number in expr.atoms(Rounded)})


def _read_float(number: sp.Float) -> sp.Expr:
    if number.is_zero:
        return sp.S.Zero
    digits = mpmath.libmp.prec_to_dps(number._prec)
    if number._prec == 53 and 1e-300 < abs(number) < 1e300:
        text = repr(abs(float(number)))
    else:  # the last digits of a long Float may be noise from the arithmetic that made it
        text = mpmath.libmp.to_str(abs(number)._mpf_, digits - 2 * (digits > 19))
    return sp.sign(number) * read_number(text.removesuffix(".0"))
