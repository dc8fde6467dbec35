"""Parts of derived formulas that `sympy.lambdify` and `evalf` hand to a kernel.

sympy's code for an integral takes no arrays and can miss a peak, and that for a series never ends.
"""

from functools import cache
from itertools import count
from typing import Any

import mpmath
import numpy as np
import sympy as sp

from symcrb.compiler.kernels.arrays import symbols_of
from symcrb.compiler.kernels.frontend import Kernel
from symcrb.errors import SymcrbError

_kernels: dict[int, Kernel] = {}  # lambdify's source can name one only by a number
_numbers = count()


@cache
def _number_of(part: sp.Expr) -> int:
    _kernels[number := next(_numbers)] = Kernel(part, sorted(symbols_of(part), key=str))
    return number


def symcrb_kernel(number: int, *args: Any) -> Any:
    return _kernels[number](*args)


def symcrb_precise_kernel(number: int, *args: Any) -> Any:
    given = (np.array(x.tolist()) if isinstance(x, mpmath.matrix) else x for x in args)
    return +_kernels[number].precise(mpmath.mp.dps, *given)


class ByKernel:
    """A mixin for an expression."""

    def _numpycode(self, printer: Any, function: Any = symcrb_kernel) -> str:
        number = _number_of(self)
        name = printer._module_format(f"{__name__}.{function.__name__}")
        return f"{name}({', '.join([str(number), *map(printer._print, _kernels[number].args)])})"

    def _mpmathcode(self, printer: Any) -> str:
        return self._numpycode(printer, symcrb_precise_kernel)


class _AsSympys(ByKernel):
    """Equal to the plain one, whose name gives it the same hash and the same place in an order."""

    def __eq__(self: Any, other: object) -> bool:
        is_alike = isinstance(other, sp.Basic) and type(other).__name__ == type(self).__name__
        return is_alike and self.args == other.args  # type: ignore[attr-defined]

    __hash__ = sp.Basic.__hash__
    is_number = False  # or sympy would work it out, for up to a minute, just to order a printed sum

    def _eval_evalf(self: Any, prec: int) -> sp.Expr | None:
        if self.free_symbols:
            return None
        try:
            value: Any = Kernel(self, []).precise(mpmath.libmp.prec_to_dps(prec) + 2)
        except SymcrbError:
            return None
        return sp.Float(value.real, precision=prec) + sp.I * sp.Float(value.imag, precision=prec)


class Integral(_AsSympys, sp.Integral):
    """sympy's own, in all but how it becomes a number."""


class Sum(_AsSympys, sp.Sum):
    """sympy's own, in all but how it becomes a number."""
