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
from symcrb.special.primitive import Primitive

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


class _Arithmetic(_AsSympys):
    """Around moments, which may cancel, or underflow though their quotient does not."""

    is_commutative = True

    @property
    def func(self) -> Any:
        """What sympy builds from its parts is plain."""
        return type(self).__bases__[-1]

    def subs(self: Any, *args: Any, **options: Any) -> Any:
        return in_one_kernel(sp.Basic.subs(self, *args, **options))

    def _xreplace(self: Any, rule: Any) -> tuple[Any, bool]:
        """lambdify renames a symbol such as `lambda` by this."""
        found, changed = sp.Basic._xreplace(self, rule)
        return in_one_kernel(found), changed


class Add(_Arithmetic, sp.Add):
    pass


class Mul(_Arithmetic, sp.Mul):
    pass


class Pow(_Arithmetic, sp.Pow):
    pass


_ARITHMETIC = {sp.Add: Add, sp.Mul: Mul, sp.Pow: Pow}


def in_one_kernel(formula: Any) -> Any:
    """An equal formula, which hands a kernel its moments and the arithmetic around them."""
    if isinstance(formula, sp.MatrixBase):
        return formula.applyfunc(in_one_kernel)
    if not isinstance(formula, sp.Basic) or isinstance(formula, ByKernel | sp.Sum | sp.Integral):
        return formula
    if not formula.has(Integral, Sum, Primitive):
        return formula
    if kind := _ARITHMETIC.get(type(formula)):
        return sp.Expr.__new__(kind, *formula.args)
    return formula.func(*map(in_one_kernel, formula.args))
