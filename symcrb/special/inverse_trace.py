"""The trace of a product with one inverse between its factors, kept unevaluated."""

from __future__ import annotations

from typing import Any

import mpmath
import sympy as sp

from symcrb.special.primitive import settled


class InverseTrace(sp.Expr):
    """`InverseTrace(R, A, B, ...)` is the real part of `tr(inv(R) A inv(R) B ...)`.

    sympy's own Trace would invert R symbolically as soon as it is differentiated.
    """

    is_commutative = is_real = True

    def __new__(cls, R: Any, *factors: Any) -> Any:
        matrices = [sp.ImmutableMatrix(matrix) for matrix in (R, *factors)]
        if not all(matrix.todok() for matrix in matrices):
            return sp.S.Zero
        return sp.Expr.__new__(cls, *matrices)

    @property
    def is_number(self) -> bool:
        return not self.free_symbols

    def _eval_derivative(self, symbol: sp.Symbol) -> sp.Expr:
        R, *factors = self.args
        change, total = R.diff(symbol), sp.S.Zero
        for i, factor in enumerate(factors):
            before, after = factors[:i], factors[i + 1 :]
            total += InverseTrace(R, *before, factor.diff(symbol), *after)
            total -= InverseTrace(R, *before, change, factor, *after)
        return total

    def _eval_evalf(self, prec: int) -> sp.Expr | None:
        if self.free_symbols:
            return None

        def value() -> Any:
            R, *factors = (
                mpmath.matrix([[entry._to_mpmath(mpmath.mp.prec) for entry in row] for row in rows])
                for rows in map(sp.Matrix.tolist, self.args)
            )
            inverse, product = R**-1, mpmath.eye(R.rows)
            for factor in factors:
                product = product * inverse * factor
            return mpmath.re(sum(product[i, i] for i in range(R.rows)))

        with mpmath.workprec(prec + 10):
            return sp.sympify(settled(value))

    def _latex(self, printer: Any, exp: str | None = None) -> str:
        R, *factors = map(printer._print, self.args)
        product = " ".join(f"{R}^{{-1}} {factor}" for factor in factors)
        return rf"\operatorname{{Re}} \operatorname{{tr}}\left({product}\right)"

    def _sympystr(self, printer: Any) -> str:
        return f"InverseTrace({', '.join(printer._print(part.tolist()) for part in self.args)})"
