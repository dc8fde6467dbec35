"""A bound or a risk as a sum of the cells' matrices, where its entries would be too long."""

from typing import Any

import sympy as sp
from sympy.core.symbol import Str

from symcrb.bounds.risk import Risk
from symcrb.bounds.selective import BiasedBound, UnbiasedBound
from symcrb.moments.bound import Bound
from symcrb.notation.nodes import Cited, MatrixPower, MatrixProduct, MatrixSum, OverCells

_INDEX = Cited(Str("index"))
_PI, _J, _BIAS, _GRADIENT, _SPREAD, _SELECTOR, _MISSED = (
    Cited(Str(role), _INDEX)
    for role in ("pi", "J", "bias", "gradient", "spread", "selector", "missed")
)
# What each kind needs of every cell, by the names that `--only` knows.
NEEDS: dict[type[Bound], set[str]] = {
    UnbiasedBound: {"probability", "fim"},
    BiasedBound: {"probability", "fim", "bias"},
    Risk: {"probability", "bias", "covariance"},
}
LEGEND = [
    "The sums run over the cells. ",
    _SELECTOR,
    " is the gradient of the selected parameters in the unknowns, with zero rows for the others. ",
    _MISSED,
    " holds the others, less their null values. In a cell that selects nothing, only ",
    _MISSED,
    " counts.",
]


def in_matrices(bound: Bound, kind: str) -> sp.Expr:
    if kind == "MSE":
        missed = [_outer(1, _MISSED, _MISSED)]
        if bound.estimator is not None:
            missed += [_outer(-1, _BIAS, _MISSED), _outer(-1, _MISSED, _BIAS)]
        return MatrixSum(sp.Symbol("MSSE"), _weighted(missed))
    gradient = _SELECTOR if bound.estimator is None else MatrixSum(_SELECTOR, _GRADIENT)
    least = MatrixProduct(1, gradient, MatrixPower(_J, Str("-1")), _transposed(gradient))
    squared_bias = [] if bound.estimator is None else [_outer(1, _BIAS, _BIAS)]
    return _weighted([_SPREAD if bound.is_risk else least, *squared_bias])


def _transposed(matrix: Any) -> sp.Expr:
    return MatrixPower(matrix, Str("T"))


def _outer(sign: int, left: sp.Expr, right: sp.Expr) -> sp.Expr:
    return MatrixProduct(sign, left, _transposed(right))


def _weighted(terms: list[sp.Expr]) -> sp.Expr:
    return OverCells(_INDEX, MatrixProduct(1, _PI, MatrixSum(*terms) if terms[1:] else terms[0]))
