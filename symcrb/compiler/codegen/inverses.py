"""Lower inverses and determinants, with one factorisation for each matrix."""

from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any

import sympy as sp

from symcrb.compiler.codegen.library import linalg
from symcrb.compiler.codegen.library.calls import helper
from symcrb.compiler.codegen.library.linalg import Square
from symcrb.compiler.codegen.library.number import ZERO, Number, total
from symcrb.compiler.codegen.request import Inexpressible
from symcrb.compiler.codegen.written import LARGEST_MATRIX
from symcrb.compiler.kernels.matrices import entries
from symcrb.special import InverseForm

_FORMS_DOC = (
    "u' inv(J) v for pairs of columns, by Cholesky's method. For singular J it is the limit from "
    "J + eps I."
)


class Inverses:
    """`lowering` gives the values of entries, and `is_singular` says if a matrix always is."""

    def __init__(self, lowering: Any, is_singular: Callable[[sp.ImmutableMatrix], bool]) -> None:
        self.lowering, self.is_singular = lowering, is_singular
        self.expected: dict[sp.ImmutableMatrix, dict[InverseForm, None]] = {}
        self.forms: dict[InverseForm, Number] = {}
        self.inverses: dict[sp.ImmutableMatrix, Square] = {}
        self.bases: dict[sp.ImmutableMatrix, tuple[Square, Square]] = {}
        self.whitened: dict[tuple[sp.ImmutableMatrix, sp.ImmutableMatrix], Square] = {}

    def expect(self, nodes: Iterable[sp.Basic]) -> None:
        """Forms that are announced together share their factors."""
        for node in nodes:
            if isinstance(node, InverseForm) and not sp.Tuple(*node.args[1:]).has(InverseForm):
                self.expected.setdefault(node.args[0], {})[node] = None

    def form(self, form: InverseForm) -> Number:
        if form not in self.forms:
            fellows = self.expected.get(form.args[0], {})
            self._solve(form.args[0], list(fellows) if form in fellows else [form])
        return self.forms[form]

    def _solve(self, matrix: sp.ImmutableMatrix, forms: list[InverseForm]) -> None:
        columns = list(dict.fromkeys(column for form in forms for column in form.args[1:]))
        pairs = [(columns.index(form.args[1]), columns.index(form.args[2])) for form in forms]
        real, singular = self.lowering.real, self.is_singular(matrix)
        nest = {
            "J": [list(map(real, row)) for row in _rows(matrix)],
            "u": [list(map(real, column)) for column in columns],
        }

        def solve(nest: Any) -> Any:
            return {"form": linalg.inverse_forms(nest["J"], nest["u"], pairs, singular)}

        values = helper("inverse_forms", _FORMS_DOC, solve, nest)(nest)["form"]
        self.forms.update(zip(forms, map(Number, values), strict=True))

    def entry(self, matrix: sp.ImmutableMatrix, u: sp.Matrix, v: sp.Matrix) -> Number:
        if matrix not in self.inverses:
            doc = "The inverse of A. It is NaN where A is singular."
            self.inverses[matrix] = self._through("inverse", doc, linalg.inverse, matrix)
        inverse, number = self.inverses[matrix], self.lowering.number
        terms = (
            number(left).times(inverse[i][j]).times(number(right))
            for i, left in enumerate(u.flat())
            if left != 0
            for j, right in enumerate(v.flat())
        )
        return reduce(Number.plus, terms, Number(ZERO))

    def trace(self, covariance: sp.ImmutableMatrix, *factors: sp.ImmutableMatrix) -> Number:
        """Of inv(R) A inv(R) B ..., in a basis that whitens R: there a strong signal cancels once
        and not twice, in the value and in its bound."""
        whole = reduce(linalg.product, (self._whitened(covariance, factor) for factor in factors))
        return Number(total(row[i].re for i, row in enumerate(whole)))

    def _whitened(self, covariance: sp.ImmutableMatrix, factor: sp.ImmutableMatrix) -> Square:
        """inv(P R P') P A P'."""
        if covariance not in self.bases:
            basis = linalg.whitener(numbers := self._numbers(covariance))
            self.bases[covariance] = basis, linalg.inverse(linalg.congruent(basis, numbers))
        if (covariance, factor) not in self.whitened:
            basis, inverse = self.bases[covariance]
            turned = linalg.congruent(basis, self._numbers(factor))
            self.whitened[covariance, factor] = linalg.product(inverse, turned)
        return self.whitened[covariance, factor]

    def _numbers(self, matrix: sp.ImmutableMatrix) -> Square:
        return [list(map(self.lowering.number, row)) for row in _rows(matrix)]

    def determinant(self, matrix: sp.Basic) -> Number:
        doc = "The determinant of A, by elimination."
        return self._through("determinant", doc, linalg.determinant, entries(matrix))

    def _through(self, name: str, doc: str, function: Callable[..., Any], matrix: Any) -> Any:
        nest = {"A": self._numbers(matrix)}
        return helper(f"matrix_{name}", doc, lambda n: {name: function(n["A"])}, nest)(nest)[name]


def _rows(matrix: sp.ImmutableMatrix) -> list[list[sp.Expr]]:
    if matrix.rows > LARGEST_MATRIX:
        reason = f"generated code inverts matrices of at most {LARGEST_MATRIX} rows"
        raise Inexpressible(sp.Inverse(sp.MatrixSymbol("A", *matrix.shape)), reason)
    return matrix.tolist()
