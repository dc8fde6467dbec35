"""A design in sympy: its entries, and its columns orthogonalised from their inner products."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import sympy as sp

from symcrb.model.linear.column_space import DEPENDENT
from symcrb.model.linear.design import Design, SymbolicDesign
from symcrb.model.names import Names, exact


def entries(design: Design | SymbolicDesign) -> sp.ImmutableMatrix:
    """In real symbols, and with each float as the decimal that it prints as."""
    if design.exact is None:
        assert isinstance(design, Design)
        return _rational(design.columns(range(design.size)))
    matrix = design.exact.xreplace(Names().including(design.symbols).twins)
    return matrix.xreplace({x: sp.Rational(str(x)) for x in matrix.atoms(sp.Float)})


def _rational(table: np.ndarray) -> sp.ImmutableMatrix:
    parts = ((repr(float(x.real)), repr(float(x.imag))) for x in table.flat)
    return sp.ImmutableMatrix(
        *table.shape, [sp.Rational(a) + sp.I * sp.Rational(b) for a, b in parts]
    )


def gram(design: Design | SymbolicDesign) -> tuple[sp.ImmutableMatrix, bool]:
    """`A^H A`, and whether it has been rounded."""
    if design.exact is None:
        assert isinstance(design, Design)
        table = design.columns(range(design.size))
        if (table == table.round()).all() and design.norms.max() < 2**26:
            return _rational(table.conj().T @ table), False
        if design.orthogonal:
            return sp.diag(*(exact(sp.Float(f"{norm**2:.15g}")) for norm in design.norms)), False
        matrix = _rational(design.reduced)
    else:
        matrix = entries(design)
    return (adjoint(matrix) * matrix).applyfunc(_tidy), design.exact is None


def adjoint(matrix: sp.Matrix) -> sp.Matrix:
    """Every symbol is real, and so is a root, which sympy would not take for granted."""
    return matrix.T.xreplace({sp.I: -sp.I})


def _tidy(entry: sp.Expr) -> sp.Expr:
    entry = sp.expand(entry)
    return sp.trigsimp(entry) if entry.has(sp.sin, sp.cos) and sp.count_ops(entry) < 60 else entry


def orthogonalised(
    inner: sp.Matrix, order: Sequence[int], is_zero: Callable[[sp.Expr, int], bool]
) -> list[tuple[int, sp.Expr, list[sp.Expr]]]:
    """Gram-Schmidt. For each column that adds a direction: its position, that direction's squared
    length, and every column's coefficient on it. `inner` may have further columns."""
    rest, found = sp.Matrix(inner), []
    for m in order:
        if not is_zero(pivot := rest[m, m], m):
            row = (rest[m, :] / pivot).applyfunc(_simplified)
            found.append((m, pivot, list(row)))
            rest = (rest - rest[:, m] * row).applyfunc(_simplified)
    return found


def _simplified(entry: sp.Expr) -> sp.Expr:
    return sp.expand(entry) if entry.is_number else sp.factor(entry)


class StandIns:
    """Plain symbols for long expressions, so that a derivation works on short ones."""

    def __init__(self, stem: str) -> None:
        self.stem, self.meanings = stem, dict[sp.Symbol, sp.Expr]()

    def __call__(self, value: sp.Expr, positive: bool = False) -> sp.Expr:
        if value.has(sp.I) and not positive:
            real, imaginary = value.as_real_imag()
            return self(real) + sp.I * self(imaginary)
        if value.is_Integer:
            return value
        kind = {"positive" if positive else "real": True}
        symbol = sp.Symbol(f"_{self.stem}{len(self.meanings)}", **kind)
        self.meanings[symbol] = value
        return symbol


def triangular(
    design: Design | SymbolicDesign, order: Sequence[int]
) -> tuple[sp.Matrix, dict[sp.Symbol, Any]]:
    """R with `A^H A = R^H R`, in stand-ins, and what those stand for."""
    inner, rounded = gram(design)
    products, short = StandIns("g"), sp.Matrix(inner)
    for i, j in zip(*np.triu_indices(design.size), strict=True):
        if not inner[i, j].is_number:  # so that norms and inner products stay whole
            short[i, j] = products(inner[i, j], positive=i == j)
            short[j, i] = sp.conjugate(short[i, j])

    def is_zero(pivot: sp.Expr, m: int) -> bool:
        if rounded:
            return bool(pivot <= DEPENDENT**2 * inner[m, m])
        top = sp.numer(pivot).xreplace(products.meanings)
        return top.is_zero or (sp.count_ops(top) < 200 and sp.expand(top) == 0)

    stand_in, steps = StandIns("u"), orthogonalised(short, order, is_zero)
    lengths = sp.diag(*(stand_in(sp.sqrt(pivot), positive=True) for _, pivot, _ in steps))
    coefficients = sp.Matrix([list(map(stand_in, row)) for *_, row in steps])
    meanings = {
        symbol: value.evalf(17) if rounded else value.xreplace(products.meanings)
        for symbol, value in stand_in.meanings.items()
    }
    return lengths * coefficients, meanings
