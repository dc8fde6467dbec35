"""Scalars that hold a matrix inverse, kept unevaluated."""

from functools import lru_cache
from typing import Any

import mpmath
import sympy as sp

from symcrb.errors import ModelError
from symcrb.special.ball import rounded
from symcrb.special.elimination import inverse_forms
from symcrb.special.primitive import Primitive, settled

_LARGEST_WRITTEN_OUT = 4


class InverseForm(Primitive):
    """`u' inv(J) v`, for a symmetric positive semidefinite matrix J and columns u and v.

    For singular J it is the limit of `u' inv(J + eps I) v` as eps falls to 0. That is finite when
    u or v lies in the range of J, and +inf when u equals v and does not.
    """

    is_commutative = True

    def __new__(cls, J: Any, u: Any, v: Any, **options: Any) -> Any:
        J, u, v = (sp.ImmutableMatrix(part) for part in (J, u, v))
        if not J.is_square or u.shape != (J.rows, 1) or v.shape != u.shape:
            raise ModelError(
                "an inverse form needs a square matrix and two columns of its height, "
                f"not shapes {J.shape}, {u.shape} and {v.shape}"
            )
        if all(entry == 0 for entry in u) or all(entry == 0 for entry in v):
            return sp.S.Zero
        return sp.Expr.__new__(cls, J, *sorted((u, v), key=_quick_order))

    def explicit(self) -> sp.Expr:
        """Cramer's rule, which holds for regular J. A larger matrix stays as it is."""
        J, u, v = self.args
        if J.rows > _LARGEST_WRITTEN_OUT:
            return self
        stand_ins = {entry: sp.Dummy() for entry in J if not entry.is_Number}
        simple = J.applyfunc(lambda entry: stand_ins.get(entry, entry))
        entries = {dummy: entry for entry, dummy in stand_ins.items()}
        determinant = simple.det(method="laplace")
        if determinant == 0:
            return self
        top = u.T * simple.adjugate(method="laplace") * v
        return top[0].xreplace(entries) / determinant.xreplace(entries)

    def _eval_derivative(self, symbol: sp.Symbol) -> sp.Expr:
        J, u, v = self.args
        unit, change = sp.eye(J.rows), J.diff(symbol)
        through_matrix = (
            InverseForm(J, u, unit[:, i]) * InverseForm(J, change[:, i], v) for i in range(J.rows)
        )
        direct = InverseForm(J, u.diff(symbol), v) + InverseForm(J, u, v.diff(symbol))
        return direct - sp.Add(*through_matrix)

    @property
    def free_symbols(self) -> set[sp.Symbol]:
        return set().union(*map(_symbols_of, self.args))

    @property
    def is_number(self) -> bool:
        return not self.free_symbols

    def _eval_is_commutative(self) -> bool:
        return True

    def _eval_evalf(self, prec: int) -> sp.Expr | None:
        if self.free_symbols:
            return None

        def value() -> Any:
            J, u, v = (
                [rounded(x._to_mpmath(mpmath.mp.prec), bits=4) for x in part] for part in self.args
            )
            rows = [J[i : i + len(u)] for i in range(0, len(J), len(u))]
            (form,) = inverse_forms(rows, [u, v], [(0, 1)], singular=mpmath.mp.prec > prec + 2000)
            return form.value

        with mpmath.workprec(prec + 10):
            return sp.sympify(settled(value))

    def _latex(self, printer: Any, exp: str | None = None) -> str:
        J, u, v = map(printer._print, self.args)
        text = rf"{u}^{{\mathsf{{T}}}} {J}^{{-1}} {v}"
        return text if exp is None else rf"\left({text}\right)^{{{exp}}}"

    def _sympystr(self, printer: Any) -> str:
        J, u, v = self.args
        return f"InverseForm({', '.join(map(printer._print, (J.tolist(), list(u), list(v))))})"

    def _numpycode(self, printer: Any) -> str:
        if self.explicit() == self:
            raise ModelError("lambdify cannot write out this inverse: use symcrb.kernel")
        return f"({printer._print(self.explicit())})"


@lru_cache(maxsize=256)  # thousands of forms may share one large matrix
def _symbols_of(matrix: sp.ImmutableMatrix) -> set[sp.Symbol]:
    return matrix.free_symbols


@lru_cache(maxsize=32)
def _blocks(J: sp.ImmutableMatrix) -> list[tuple[list[int], sp.ImmutableMatrix]]:
    return [(block, J.extract(block, block)) for block in map(sorted, J.connected_components())]


def _quick_order(column: sp.ImmutableMatrix) -> list[bool]:
    """The form is symmetric, and this puts most mirror images in one order."""
    return [entry == 0 for entry in column]


def inverse_form(J: sp.MatrixBase, u: sp.MatrixBase, v: sp.MatrixBase) -> sp.Expr:
    """`u' inv(J) v`, with each diagonal block of J on its own, and 1 x 1 blocks as quotients."""
    J, u, v = (sp.ImmutableMatrix(part) for part in (J, u, v))
    terms = []
    for block, part in _blocks(J):
        left, right = u.extract(block, [0]), v.extract(block, [0])
        if len(block) > 1 or part[0] == 0:  # sympy would make zoo of a division by zero
            terms.append(InverseForm(part, left, right))
        elif left[0] != 0 and right[0] != 0:
            terms.append(left[0] * right[0] / part[0])
    return sp.Add(*terms)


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
