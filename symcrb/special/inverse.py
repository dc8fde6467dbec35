"""Scalars that hold a matrix inverse, kept unevaluated."""

from functools import lru_cache, reduce
from typing import Any

import mpmath
import numpy as np
import sympy as sp

from symcrb.errors import ModelError
from symcrb.special.ball import rounded
from symcrb.special.cramer import resolved
from symcrb.special.elimination import inverse_forms
from symcrb.special.lambdified import printed, symcrb_precise, symcrb_stacked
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

    def doit(self, **hints: Any) -> sp.Expr:
        return resolved(self)

    _eval_simplify = doit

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
            return self.precise(*_in_mpmath(self), singular=mpmath.mp.prec > prec + 2000)

        with mpmath.workprec(prec + 10):
            return sp.sympify(settled(value))

    @classmethod
    def precise(cls, *args: Any, singular: bool = True) -> Any:
        """Of lists of rows of mpmath numbers, which may each have been rounded a few times."""
        J, u, v = ([[rounded(x, bits=4) for x in row] for row in rows] for rows in args)
        columns = [[x for (x,) in column] for column in (u, v)]
        return inverse_forms(J, columns, [(0, 1)], singular=singular)[0].value

    @classmethod
    def in_numpy(cls, J: np.ndarray, u: np.ndarray, v: np.ndarray) -> np.ndarray:
        """NaN where J is singular, or too nearly so for float64. A kernel finds the limit."""
        scale = np.sqrt(np.abs(np.diagonal(J, 0, -2, -1)))[..., None]
        with np.errstate(all="ignore"):
            unit = J / scale / scale.mT
        usable = np.isfinite(unit).all(axis=(-2, -1), keepdims=True)
        levels, axes = np.linalg.eigh(np.where(usable, unit, 0.0))
        levels = np.where(levels > 1e-14, levels, np.nan)[..., None]
        with np.errstate(all="ignore"):
            return ((axes.mT @ (u / scale)) * (axes.mT @ (v / scale)) / levels).sum(axis=(-2, -1))

    def _latex(self, printer: Any, exp: str | None = None) -> str:
        J, u, v = map(printer._print, self.args)
        text = rf"{u}^{{\mathsf{{T}}}} {J}^{{-1}} {v}"
        return text if exp is None else rf"\left({text}\right)^{{{exp}}}"

    def _sympystr(self, printer: Any) -> str:
        J, u, v = self.args
        return f"InverseForm({', '.join(map(printer._print, (J.tolist(), list(u), list(v))))})"

    def _numpycode(self, printer: Any) -> str:
        return printed(printer, symcrb_stacked, type(self), *self.args)


def _in_mpmath(expr: sp.Expr) -> list[list[list[Any]]]:
    """Its matrices of numbers, at the working precision."""
    matrices = (matrix.tolist() for matrix in expr.args)
    return [[[x._to_mpmath(mpmath.mp.prec) for x in row] for row in rows] for rows in matrices]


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
            # A branch with no information gives +inf, and lambdify could not print a zoo.
            terms.append(left[0] * right[0] * (1 / part[0]).xreplace({sp.zoo: sp.oo}))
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

        with mpmath.workprec(prec + 10):
            return sp.sympify(settled(lambda: self.precise(*_in_mpmath(self))))

    @classmethod
    def precise(cls, *args: Any) -> Any:
        R, *factors = map(mpmath.matrix, args)
        inverse, product = R**-1, mpmath.eye(R.rows)
        for factor in factors:
            product = product * inverse * factor
        return mpmath.re(sum(product[i, i] for i in range(R.rows)))

    @classmethod
    def in_numpy(cls, R: np.ndarray, *factors: np.ndarray) -> np.ndarray:
        product = reduce(np.matmul, (np.linalg.solve(R, factor) for factor in factors))
        return np.asarray(np.linalg.trace(product).real)

    def _numpycode(self, printer: Any) -> str:
        return printed(printer, symcrb_stacked, type(self), *self.args)

    def _mpmathcode(self, printer: Any) -> str:
        return printed(printer, symcrb_precise, type(self), *self.args)

    def _latex(self, printer: Any, exp: str | None = None) -> str:
        R, *factors = map(printer._print, self.args)
        product = " ".join(f"{R}^{{-1}} {factor}" for factor in factors)
        return rf"\operatorname{{Re}} \operatorname{{tr}}\left({product}\right)"

    def _sympystr(self, printer: Any) -> str:
        return f"InverseTrace({', '.join(printer._print(part.tolist()) for part in self.args)})"
