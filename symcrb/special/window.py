"""The base of the truncated-moment functions."""

from collections.abc import Sequence
from math import comb
from typing import Any

import sympy as sp

from symcrb.errors import ModelError
from symcrb.special.primitive import Primitive


class Window(Primitive):
    """A cumulant of a variable, given that it falls in some region. `args[0]` is the order.

    Order 0 is the log of the region's probability, order 1 the conditional mean less the
    unconditional one, order 2 the conditional variance, and order k the k-th conditional cumulant.
    An empty region gives -inf for order 0, and NaN for the others.
    """

    def __new__(cls, order: Any, *args: Any, **options: Any) -> Any:
        order = sp.sympify(order)
        if not (order.is_Number and order >= 0 and (order % 1).is_zero):
            raise ModelError(f"the order of {cls.__name__} must be 0, 1, 2, ..., not {order}")
        return super().__new__(cls, sp.Integer(order), *args, **options)

    @property
    def order(self) -> int:
        return int(self.args[0])

    def of_order(self, order: int) -> sp.Expr:
        """Another cumulant of the same variable in the same region."""
        return self.func(order, *self.args[1:])

    def edge_effect(self, deviation: sp.Expr) -> sp.Expr:
        """The change in this cumulant for each unit of conditional probability added at a point.

        `deviation` is that point less the unconditional mean. Times the conditional density
        there, this is the derivative in an upper end.
        """
        cumulants = [-self.of_order(k) for k in range(1, self.order + 1)]
        if not cumulants:
            return sp.S.One
        return moments_from_cumulants([deviation + cumulants[0], *cumulants[1:]])[-1]

    def _eval_is_extended_real(self) -> bool:
        return True

    def _eval_is_extended_nonnegative(self) -> bool | None:
        return True if self.order == 2 else None

    def _latex(self, printer: Any, exp: str | None = None) -> str:
        name = self.latex_name or rf"\mathrm{{{type(self).__name__}}}"
        head = r"\log P" if self.order == 0 else rf"\kappa_{{{self.order}}}"
        text = rf"{head}\left[{name}\left({', '.join(map(printer._print, self.args[1:]))}\right)"
        text += r"\right]"
        return text if exp is None else rf"\left({text}\right)^{{{exp}}}"


def moments_from_cumulants(cumulants: Sequence[Any]) -> list[Any]:
    """Moments 1 to n from cumulants 1 to n, in any kind of number."""
    moments: list[Any] = []
    for cumulant in cumulants:
        moments.append(cumulant + lower_terms(cumulants, moments))
    return moments


def cumulants_from_moments(moments: Sequence[Any]) -> list[Any]:
    """Cumulants 1 to n from moments 1 to n, in any kind of number."""
    cumulants: list[Any] = []
    for n, moment in enumerate(moments):
        cumulants.append(moment - lower_terms(cumulants, moments[:n]))
    return cumulants


def lower_terms(cumulants: Sequence[Any], moments: Sequence[Any]) -> Any:
    """Moment n + 1 less cumulant n + 1, from the first n of each, where n is `len(moments)`."""
    n = len(moments)
    return sum(comb(n, j) * cumulants[j] * moments[n - 1 - j] for j in range(n))
