"""The reducer for a vector whose law is kept as matrices: a few linear forms, or its energy."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
import sympy as sp

from symcrb.algebra.parts import parts
from symcrb.algebra.probe import points
from symcrb.compiler.matrices.expressions import (
    Matrix,
    inputs_of,
    is_diagonal,
    plus,
    times,
)
from symcrb.compiler.matrices.node import evaluations
from symcrb.errors import NoFormulaError
from symcrb.model.gaussian import Gaussian
from symcrb.moments.formula.independent import MOST_NESTED, Variable
from symcrb.moments.formula.latents import squared_length
from symcrb.moments.formula.law import Law
from symcrb.moments.formula.vector_residuals import GivenEnergy, GivenProjections
from symcrb.moments.formula.vector_space import Entries, Space


class Summary(NamedTuple):
    """What a condition sees of the vector, and the law of the vector given that."""

    normals: list[Gaussian]
    variables: list[Variable]
    forms: Mapping[sp.Expr, sp.Expr]  # in the symbols of those
    residual: Law
    definitions: dict[sp.Symbol, sp.Expr]


def summarised(space: Space, forms: Sequence[sp.Expr]) -> Summary:
    if any(space.polynomial(form).hessian for form in forms):
        return _by_energy(space, forms)
    return _by_projections(space, forms)


def _multiple(a: Entries, b: Entries) -> sp.Expr | None:
    """The number by which `b` must be multiplied to give `a`."""
    if not a or a.keys() != b.keys():
        return None
    first = next(iter(a))
    ratios = (sp.S.One, sp.S.NegativeOne, sp.I, -sp.I, a[first] / b[first])
    return next(
        (
            r
            for r in ratios
            if r.is_number and all(a[i] == sp.expand_mul(r * b[i]) or a[i] == r * b[i] for i in a)
        ),
        None,
    )


def _by_projections(space: Space, forms: Sequence[sp.Expr]) -> Summary:
    basis: list[Entries] = []
    outputs: list[sp.Symbol] = []
    expressed = {}
    for form in forms:
        constant, gradient, _ = space.polynomial(form)
        known = ((_multiple(gradient, each), y) for each, y in zip(basis, outputs, strict=True))
        multiple = next((r * y for r, y in known if r is not None and r.is_real), None)
        if multiple is None and gradient:
            if len(basis) > MOST_NESTED:
                raise NoFormulaError(f"the region has more than {len(basis)} linear forms")
            basis.append(gradient)
            outputs.append(multiple := sp.Dummy("y", real=True))
        expressed[form] = constant + (multiple or 0)
    directions = [space.direction(space.column(gradient)) for gradient in basis]
    _require_independent([direction.gradient for direction in directions])

    def gram(i: int, j: int) -> sp.Expr:
        if i == j:  # the two parts of one complex form have the same variance
            i = j = next(k for k in range(i + 1) if _multiple(basis[i], basis[k]) in _UNITS)
        elif _multiple(basis[i], basis[j]) in _UNITS or (
            is_diagonal(space.cov) and basis[i].keys().isdisjoint(basis[j])
        ):
            return sp.S.Zero
        return space.covariance(directions[i], directions[j])

    # Short names, in a form that is positive definite whatever their values.
    names: dict[sp.Expr, sp.Symbol] = {}
    definitions: dict[sp.Symbol, sp.Expr] = {}

    def named(value: sp.Expr, **facts: bool) -> sp.Expr:
        if value != 0 and value not in names:
            names[value] = sp.Dummy(**facts)
            definitions[names[value]] = value.xreplace(definitions)
        return names.get(value, value)

    count = len(basis)
    root = sp.zeros(count)
    for i in range(count):
        for j in range(i + 1):
            rest = gram(i, j) - sp.Add(*(root[i, k] * root[j, k] for k in range(j)))
            root[i, j] = (
                named(sp.sqrt(rest), positive=True)
                if i == j
                else named(rest / root[j, j], real=True)
            )
    means = [named(space.dot(each.gradient, space.law.location), real=True) for each in directions]
    mean, cov = sp.ImmutableMatrix(count, 1, means), sp.ImmutableMatrix(root * root.T)
    normals = [Gaussian(space.law.name, tuple(outputs), mean, cov)] if count else []
    whiten = root.lower_triangular_solve(sp.eye(count)) if count else root
    residual = GivenProjections(space, directions, whiten, sp.Matrix(count, 1, outputs) - mean)
    return Summary(normals, [], expressed, residual, definitions)


_UNITS = (sp.S.One, sp.I, -sp.I)


def _require_independent(columns: Sequence[Matrix]) -> None:
    """At a generic point. Arrays have none, and are taken on trust: a slip then gives NaN."""
    if len(columns) < 2 or sp.Tuple(*columns).has(sp.MatrixSymbol, sp.Indexed):
        return
    (point,) = islice(points(frozenset().union(*map(inputs_of, columns))), 1)
    for evaluation in evaluations(columns, {symbol.name: x for symbol, x in point.items()}):
        table = np.array([evaluation.value(column).data.ravel() for column in columns])
        table = np.hstack([table.real, table.imag]) / np.abs(table).max(axis=1, keepdims=True)
        if not np.isfinite(table).all() or np.linalg.matrix_rank(table, rtol=1e-9) < len(columns):
            raise NoFormulaError("the region's linear forms depend on one another")


def _by_energy(space: Space, forms: Sequence[sp.Expr]) -> Summary:
    """In white noise, where each form is `weight |x - centre|^2` plus a constant."""
    variance, size = _white_variance(space.cov), space.size
    centres, expressed, length = [], {}, sp.Dummy(real=True)
    for form in forms:
        constant, gradient, hessian = space.polynomial(form)
        weights = {hessian.get((i, i), 0) for i in range(size)}
        if variance is None or len(hessian) != size or len(weights) > 1 or 0 in weights:
            raise NoFormulaError("a quadratic form is not the energy of a vector in white noise")
        weight = weights.pop() / 2
        centres.append({i: -entry / (2 * weight) for i, entry in gradient.items()})
        squares = (a**2 + b**2 for a, b in map(parts, centres[-1].values()))
        expressed[form] = (
            weight * variance * length + constant - sp.Add(*(weight * s for s in squares))
        )
    if any(centre != centres[0] for centre in centres):
        raise NoFormulaError("the region has energies about two centres")
    offset = plus(space.law.location, times(sp.S.NegativeOne, space.column(centres[0])))
    energy, noncentrality = space.dot(offset, offset), sp.Dummy(nonnegative=True)
    rank, nothing = sp.Integer(size * space.parts), sp.zeros(1)
    variable, block = squared_length(
        nothing, nothing, noncentrality if energy != 0 else energy, rank
    )
    residual = GivenEnergy(space, variance, offset, block)
    expressed = {form: e.xreplace({length: variable.symbol}) for form, e in expressed.items()}
    return Summary([], [variable], expressed, residual, {noncentrality: energy / variance})


def _white_variance(matrix: Matrix) -> sp.Expr | None:
    if isinstance(matrix, sp.Identity):
        return sp.S.One
    if not isinstance(matrix, sp.MatMul | sp.MatAdd):
        return None
    found = [_white_variance(arg) if arg.is_Matrix else arg for arg in matrix.args]
    return None if None in found else (sp.Mul if matrix.is_MatMul else sp.Add)(*found)
