"""Floor and ceiling of a computed threshold on an integer variable.

`k/10 > 0.3` must leave out k = 3, although ten times the double nearest 0.3 is just below 3.
"""

from typing import Any, ClassVar

import mpmath
import sympy as sp

from symcrb.special.primitive import Primitive

_SLACK_BITS = 48  # a few roundings of a double


class _Rounded(Primitive):
    nargs, is_integer = 1, True
    plain: ClassVar[Any]
    side: ClassVar[int]

    @classmethod
    def eval(cls, level: sp.Expr) -> sp.Expr | None:
        is_exact = level.is_Rational or level.is_integer or level.is_Symbol or (-level).is_Symbol
        return cls.plain(level) if is_exact else None

    @classmethod
    def precise(cls, *args: Any) -> Any:
        level = cls.side * args[0]
        return cls.side * mpmath.floor(level + mpmath.ldexp(abs(level), -_SLACK_BITS))

    def lowered(self) -> sp.Expr:
        (level,) = self.args
        return self.plain(level + self.side * sp.Abs(level) / 2**_SLACK_BITS, evaluate=False)

    def explicit(self) -> sp.Expr:
        return self.plain(*self.args)

    def derivative(self, position: int) -> sp.Expr:
        return sp.S.Zero

    def _eval_is_nonnegative(self) -> bool | None:
        return self.explicit().is_nonnegative

    def _eval_is_positive(self) -> bool | None:
        return self.explicit().is_positive

    def _latex(self, printer: Any, exp: str | None = None) -> str:
        text = printer._print(self.explicit())
        return text if exp is None else f"{text}^{{{exp}}}"


class Floor(_Rounded):
    """Takes a level within rounding of an integer to be that integer."""

    plain, side = sp.floor, 1


class Ceiling(_Rounded):
    """Takes a level within rounding of an integer to be that integer."""

    plain, side = sp.ceiling, -1
