"""The base of our sympy functions: what each declares, so that kernels can evaluate it."""

from collections.abc import Callable
from functools import cache
from itertools import count
from typing import Any, ClassVar, NamedTuple

import mpmath
import sympy as sp
from sympy.core.function import ArgumentIndexError

from symcrb.errors import AccuracyError
from symcrb.precision import MOST_EXTRA_BITS, at_rising_precision
from symcrb.special.lambdified import printed, symcrb_algorithm, symcrb_precise
from symcrb.special.ops import Algorithm


class Recipe(NamedTuple):
    """A float64 form: `algorithm(*args)[output]`, where the algorithm returns a dict of `Approx`.

    Their errors are for exact arguments, and kernels add what underflow may cost. An entry
    "slopes" may bound |d output / d parameter| by parameter name. That is only a saving: for an
    inexact argument without one, a kernel runs the algorithm again with that argument moved.

    Recipes in one kernel that have the same algorithm and arguments share one run.
    """

    algorithm: Algorithm
    args: tuple[sp.Expr, ...]
    output: str


class Primitive(sp.Function):
    """A real function of real arguments, with a stable float64 form and an exact one.

    A subclass gives `precise` and `derivative`, and `recipe` or `explicit` or both. It may also
    give sympy's own `eval`, for special values.
    """

    latex_name: ClassVar[str | None] = None

    def recipe(self) -> Recipe | None:
        """Its float64 algorithm. With None, kernels evaluate `lowered()` under their guard."""
        return None

    def lowered(self) -> sp.Expr:
        """What kernels evaluate when there is no recipe."""
        return self.explicit()

    @classmethod
    def precise(cls, *args: Any) -> Any:
        """Its value at mpf arguments, to the working precision relative to the result.

        NaN where it is undefined. `settled` helps with a formula that cancels.
        """
        raise NotImplementedError

    def derivative(self, position: int) -> sp.Expr | None:
        """The partial derivative in `args[position]`, or None to leave it unevaluated."""
        return None

    def explicit(self) -> sp.Expr:
        """One level of it, as a paper would write it; itself, if papers use it as it is."""
        return self

    def logarithm(self) -> sp.Expr | None:
        """A form of `log(self)` that does not underflow, for kernels to use."""
        return None

    def minus_one(self) -> sp.Expr | None:
        """A form of `self - 1` that does not cancel, for kernels to use."""
        return None

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        if not 1 <= argindex <= len(self.args):
            raise ArgumentIndexError(self, argindex)
        known = self.derivative(argindex - 1)
        return super().fdiff(argindex) if known is None else known

    def _eval_evalf(self, prec: int) -> sp.Expr | None:
        if not all(arg.is_number and arg.is_extended_real is not False for arg in self.args):
            return None

        def value() -> Any:
            return self.precise(*(arg._to_mpmath(mpmath.mp.prec) for arg in self.args))

        exact = all(arg.is_Integer or arg.is_Float or arg.is_infinite for arg in self.args)
        with mpmath.workprec(max([prec + 10, *(arg._prec for arg in self.args if arg.is_Float)])):
            try:  # rounding an argument may cost any number of digits
                result = value() if exact and _small_integers(self.args) else settled(value)
            except (TypeError, ValueError):  # an argument turned out not to be a real number
                return None
        return sp.Float(result, precision=prec) if mpmath.isfinite(result) else sp.sympify(result)

    def _latex(self, printer: Any, exp: str | None = None) -> str:
        name = self.latex_name or rf"\operatorname{{{type(self).__name__}}}"
        power = "" if exp is None else f"^{{{exp}}}"
        return rf"{name}{power}\left({', '.join(map(printer._print, self.args))}\right)"

    def _numpycode(self, printer: Any) -> str:
        """Lets `sympy.lambdify` use the stable algorithm too, though with no guard."""
        recipe = self.recipe()
        if recipe is None:
            return f"({printer._print(self.lowered())})"
        return printed(printer, symcrb_algorithm, recipe.algorithm, recipe.output, *recipe.args)

    def _mpmathcode(self, printer: Any) -> str:
        return printed(printer, symcrb_precise, type(self), *self.args)


def _small_integers(args: tuple[sp.Expr, ...]) -> bool:
    return all(abs(arg) < 2**10 for arg in args if arg.is_Integer)


def settled(formula: Callable[[], Any], least_extra: int = 0) -> Any:
    """`formula()` to the working precision, by raising the precision until two runs agree.

    Two runs that both cancel to zero prove nothing, so a zero, an infinity or a NaN is believed
    only after 2,000 extra bits. Test for exact cases before calling this.
    """
    bits, previous = mpmath.mp.prec, mpmath.nan

    def attempt(extra: int) -> Any:
        nonlocal previous
        try:
            value = formula()
        except ZeroDivisionError:
            value = mpmath.nan
        change, previous = abs(value - previous), value
        if not mpmath.isnormal(value):
            return value if extra > 2000 + least_extra else None
        return value if change <= mpmath.ldexp(abs(value), -bits) else None

    value = at_rising_precision(attempt, bits, (least_extra + 20 * (2**k - 1) for k in count(1)))
    if value is None:
        raise AccuracyError(f"a special function did not settle with {MOST_EXTRA_BITS} extra bits")
    return +value


def explicit(expr: sp.Basic | sp.MatrixBase | complex) -> sp.Basic | sp.MatrixBase:
    """An expression or matrix in terms of `Phi`, `phi`, `MarcumQ` and sympy's own functions."""

    @cache
    def expand(node: sp.Basic) -> sp.Basic:
        if isinstance(node, Primitive) and (written := node.explicit()) != node:
            return expand(written)
        args = tuple(map(expand, node.args))
        if isinstance(node, sp.Integral | sp.Sum) and args != node.args:
            total = sp.Expr.__new__(node.func, *args)  # its own constructor reorders the branches
            total.is_commutative = True
            return total
        return _nan_last(node if args == node.args else node.func(*args))

    return expr.applyfunc(expand) if isinstance(expr, sp.MatrixBase) else expand(sp.sympify(expr))


def _nan_last(node: sp.Basic) -> sp.Basic:
    """sympy's printers sort by the first branch, and fail on comparing NaN with a number."""
    if not (isinstance(node, sp.Piecewise) and node.args[0].expr is sp.nan):
        return node
    (_, undefined), *rest = node.args
    return sp.Piecewise(*((value, ~undefined & where) for value, where in rest), (sp.nan, True))
